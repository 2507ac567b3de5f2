//! Finds conditions that Cedar would expand beyond reason.
//!
//! Cedar rewrites `x is T in y` as `x is T && x in y`, so each such test doubles its left side, and
//! twenty nested ones take gigabytes. Its depth limit does not see that, so the text is checked
//! before Cedar gets it.

/// A condition can then grow to at most eight times its size.
pub(super) const MAX_NESTED_TYPE_TESTS: usize = 3;

/// One pair of brackets.
#[derive(Clone, Copy, Default)]
struct Group {
    /// How deep `is` nests in the operand that is being read.
    in_operand: usize,
    deepest: usize,
}

/// How deep `is` nests in a condition. For text that is no expression, any answer will do.
pub(super) fn nested_type_tests(condition: &str) -> usize {
    let (mut group, mut outer, mut deepest) = (Group::default(), Vec::new(), 0);
    let mut rest = condition;
    while let Some((token, after)) = next_token(rest) {
        rest = after;
        match token {
            "(" | "[" | "{" => outer.push(std::mem::take(&mut group)),
            ")" | "]" | "}" => {
                let inner = std::mem::replace(&mut group, outer.pop().unwrap_or_default());
                group.in_operand = group.in_operand.max(inner.deepest);
            }
            "&" | "|" | "," | "then" | "else" => group.in_operand = 0,
            "is" => group.in_operand += 1,
            _ => continue,
        }
        group.deepest = group.deepest.max(group.in_operand);
        deepest = deepest.max(group.deepest);
    }
    deepest
}

/// A word, a string, a comment or else one character, as Cedar's lexer reads them; and what follows.
fn next_token(text: &str) -> Option<(&str, &str)> {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let length = match text.chars().next()? {
        '/' if text.starts_with("//") => text.find(['\n', '\r']),
        '"' => {
            let mut escaped = false;
            let closing = text.bytes().skip(1).position(|byte| {
                let ends = byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                ends
            });
            closing.map(|inside| inside + 2)
        }
        // A number ends where its digits do, so `1is` is two tokens.
        '0'..='9' => text.find(|letter: char| !letter.is_ascii_digit()),
        first if is_word(first) => text.find(|letter| !is_word(letter)),
        other => Some(other.len_utf8()),
    };
    text.split_at_checked(length.unwrap_or(text.len()))
}
