//! Showing text that an agent wrote to a person who must judge it.

use std::fmt::{self, Write};

use icu_properties::{
    CodePointMapData, CodePointSetData,
    props::{
        DefaultIgnorableCodePoint, Emoji, EmojiModifier, ExtendedPictographic, GeneralCategory,
        GeneralCategoryGroup, Script,
    },
};

/// Text on one line, in which whatever is invisible, moves the cursor or changes the direction of
/// writing appears as its code point: `<U+202E>`. It is for names, logs and tables.
pub(crate) struct Visible<'a>(pub(crate) &'a str);

/// The same for running text, which keeps its lines, tabs and no-break spaces.
pub(crate) struct Prose<'a>(pub(crate) &'a str);

/// More line breaks in a row would push what follows out of sight.
const MOST_BREAKS: usize = 4;

const NON_JOINER: char = '\u{200c}';
const AS_TEXT: char = '\u{fe0e}';
const JOINER: char = '\u{200d}';
const AS_EMOJI: char = '\u{fe0f}';
const KEYCAP: char = '\u{20e3}';

impl Visible<'_> {
    pub(crate) fn deceives(&self) -> bool {
        marked(self.0).any(|(_, is_hidden)| is_hidden)
    }
}

impl Prose<'_> {
    pub(crate) fn deceives(&self) -> bool {
        self.marked().any(|(_, is_hidden)| is_hidden)
    }

    fn marked(&self) -> impl Iterator<Item = (char, bool)> {
        let is_spacing =
            |character| matches!(character, '\n' | '\t' | '\u{a0}' | '\u{202f}' | '\u{3000}');
        // Alone, a carriage return would let a line overwrite itself.
        let pieces = self.0.split("\r\n").enumerate();
        pieces
            .flat_map(|(number, piece)| {
                (number > 0).then_some(('\n', false)).into_iter().chain(marked(piece))
            })
            .scan(0, move |breaks, (character, is_hidden)| {
                *breaks = if character.is_whitespace() { *breaks } else { 0 };
                *breaks += usize::from(character == '\n');
                let is_padding = character == '\n' && *breaks > MOST_BREAKS;
                Some((character, is_padding || (is_hidden && !is_spacing(character))))
            })
    }
}

impl fmt::Display for Visible<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(marked(self.0), f)
    }
}

impl fmt::Display for Prose<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(self.marked(), f)
    }
}

fn spell(
    mut marked: impl Iterator<Item = (char, bool)>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    marked.try_for_each(|(character, is_hidden)| {
        if is_hidden {
            write!(f, "<U+{:04X}>", u32::from(character))
        } else {
            f.write_char(character)
        }
    })
}

/// Each character, and whether it is hidden. One that only shapes an emoji or a letter is not.
fn marked(text: &str) -> impl Iterator<Item = (char, bool)> {
    let is_picture =
        |character| CodePointSetData::new::<ExtendedPictographic>().contains(character);
    let (mut letters, mut before) = (text.chars().peekable(), ' ');
    // Whether an emoji ends with the character before.
    let mut follows_emoji = false;
    std::iter::from_fn(move || {
        let (character, next) = (letters.next()?, letters.peek().copied().unwrap_or(' '));
        let shapes = match character {
            AS_EMOJI => {
                is_picture(before)
                    || (next == KEYCAP && CodePointSetData::new::<Emoji>().contains(before))
            }
            AS_TEXT => is_picture(before),
            // Persian spells many words with it, and it changes the shapes of its neighbours.
            NON_JOINER => {
                [before, next].map(|it| CodePointMapData::<Script>::new().get(it))
                    == [Script::Arabic; 2]
            }
            JOINER => follows_emoji && is_picture(next),
            _ => false,
        };
        follows_emoji = !character.is_ascii()
            && ((shapes && character == AS_EMOJI)
                || is_picture(character)
                || CodePointSetData::new::<EmojiModifier>().contains(character));
        before = character;
        Some((character, !shapes && is_hidden(character)))
    })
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

    #[test]
    fn prose_keeps_its_spacing_and_its_emoji_and_nothing_that_deceives() {
        let plain = "one\n\ttwo\u{a0}€ \u{2764}\u{fe0f}\u{200d}\u{1f525} \u{1f469}\u{1f3fd}\u{200d}\u{1f4bb} 1\u{fe0f}\u{20e3} \u{263a}\u{fe0e}\n\n\n\nمی\u{200c}خواهم";
        assert_eq!((Prose(plain).to_string(), Prose(plain).deceives()), (plain.to_owned(), false));
        assert_eq!(Prose("a\r\nb").to_string(), "a\nb");
        for text in [
            "a\rb",
            "a\n \n\r\n\t\n\nb",
            "a\u{200c}b",
            "a\u{200d}b",
            "1\u{fe0f}0",
            "\u{1f525}\u{fe0f}\u{fe0f}",
            "\u{1f525}\u{200d}a",
            "\u{202e}",
            "\u{2028}",
        ] {
            assert!(Prose(text).deceives() && Prose(text).to_string().contains("<U+"), "{text:?}");
        }
    }
}
