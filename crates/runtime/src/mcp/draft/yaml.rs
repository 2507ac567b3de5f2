//! Writing a tool server's text into YAML, where it must stay text.

use std::fmt::{self, Write};

use serde_json::Value;

use crate::text::{Visible, is_hidden};

const COMMENT_WIDTH: usize = 100;

/// A key or a value, in quotes unless it is plainly a word.
pub(super) fn scalar(text: &str) -> String {
    const RESERVED: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && !RESERVED.contains(&&*text.to_ascii_lowercase());
    if is_word {
        return text.to_owned();
    }
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if is_hidden(character) => format!("\\U{:08X}", u32::from(character)),
        _ => character.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// A value on one line.
pub(super) fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) if !members.is_empty() => {
            let members =
                members.iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{ {} }}", members.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// All of `text`, since whoever pins it must have been shown it. Hidden characters are spelled out.
pub(super) fn comment(out: &mut String, indent: usize, text: &str) -> fmt::Result {
    for paragraph in text.lines() {
        let mut line = String::new();
        for word in paragraph.split([' ', '\t']).filter(|word| !word.is_empty()) {
            if !line.is_empty() && line.len() + word.len() >= COMMENT_WIDTH {
                writeln!(out, "{:indent$}#{}", "", std::mem::take(&mut line))?;
            }
            write!(line, " {}", Visible(word))?;
        }
        if !line.is_empty() {
            writeln!(out, "{:indent$}#{line}", "")?;
        }
    }
    Ok(())
}
