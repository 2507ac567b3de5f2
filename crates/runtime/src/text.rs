//! Showing text that an agent wrote to a person who must judge it.

use std::fmt::{self, Write};

use icu_properties::{
    CodePointMapData, CodePointSetData,
    props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup},
};

/// Text on one line, in which whatever is invisible, moves the cursor or changes the direction of
/// writing appears as its code point: `<U+202E>`.
pub(crate) struct Visible<'a>(pub(crate) &'a str);

impl fmt::Display for Visible<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            if is_hidden(character) {
                write!(f, "<U+{:04X}>", u32::from(character))
            } else {
                f.write_char(character)
            }
        })
    }
}

pub(crate) fn is_hidden(character: char) -> bool {
    const BRAILLE_BLANK: char = '\u{2800}';
    if character.is_ascii() {
        return character.is_ascii_control();
    }
    let category = CodePointMapData::<GeneralCategory>::new().get(character);
    GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator).contains(category)
        || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
        || character == BRAILLE_BLANK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_spelled_out_and_the_rest_is_kept() {
        let text = "pay\u{202e}01\u{200b}\u{1b}[2K\n\u{a0}\u{e0041}\u{3164} été 支付 שלום";
        let shown =
            "pay<U+202E>01<U+200B><U+001B>[2K<U+000A><U+00A0><U+E0041><U+3164> été 支付 שלום";
        assert_eq!(Visible(text).to_string(), shown);
    }
}
