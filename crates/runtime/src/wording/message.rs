//! A refusal's message, which is written for programmers, as a sentence for anyone.

use macp_types::Timestamp;

use super::moment;

/// It has quotation marks for backticks, a field's name for a JSON Pointer, and times as pages show them.
pub(crate) fn message(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, (quoted, after))) =
        rest.split_once('`').and_then(|(before, after)| Some((before, unquote(after)?)))
    {
        plain.push_str(&with_moments(before));
        plain.push_str(&field(&quoted).unwrap_or_else(|| format!("“{quoted}”")));
        rest = after;
    }
    plain + &with_moments(rest)
}

/// The text up to the closing backtick, and what follows that.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut quoted, mut letters) = (String::new(), text.chars());
    loop {
        match letters.next()? {
            '`' => return Some((quoted, letters.as_str())),
            '\\' if letters.as_str().starts_with(['`', '\\']) => quoted.extend(letters.next()),
            letter => quoted.push(letter),
        }
    }
}

/// `/evidenceRefs/2` is "line 3 of the evidence", and `/parameters/amount` is "the amount".
fn field(pointer: &str) -> Option<String> {
    let mut steps = pointer.strip_prefix('/')?.rsplit('/').peekable();
    let line =
        steps.next_if(|step| step.parse::<u32>().is_ok()).and_then(|step| step.parse::<u64>().ok());
    let name = match steps
        .next()
        .filter(|name| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric()))?
    {
        "evidenceRefs" => "evidence",
        "expiresUtc" => "expiry",
        "tenantRef" => "tenant",
        "toolRef" => "tool",
        other => other,
    };
    Some(
        line.map_or_else(
            || format!("the {name}"),
            |index| format!("line {} of the {name}", index + 1),
        ),
    )
}

fn with_moments(text: &str) -> String {
    let word = |word: &str| {
        let bare = word.trim_end_matches([' ', ',', ';', '.']);
        Timestamp::parse(bare)
            .map_or_else(|| word.to_owned(), |time| word.replacen(bare, &moment(time), 1))
    };
    text.split_inclusive(' ').map(word).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_of_the_programmers_notation_is_left() {
        for (written, shown) in [
            ("`a\\`b` had a hand", "“a`b” had a hand"),
            (
                "`/evidenceRefs/2` is too long; `/reason` is blank",
                "line 3 of the evidence is too long; the reason is blank",
            ),
            (
                "it expired at 2026-06-23T14:30:02.123Z; ask again",
                "it expired at 2026-06-23 14:30:02 UTC; ask again",
            ),
            (
                "`2026-06-23T14:30:02Z` and `/a b` and `open",
                "“2026-06-23T14:30:02Z” and “/a b” and `open",
            ),
        ] {
            assert_eq!(super::message(written), shown);
        }
    }
}
