//! Decisions and messages in plain words, for the console, the terminal and notifications alike.
//!
//! Nothing here is escaped, except in [`csv`]. Whoever shows it must make it safe for that place.

pub(crate) mod csv;

mod decision;
mod history;
mod message;
mod outline;
mod parameters;
mod session;
mod time;

use serde_json::Value;

pub(crate) use decision::*;
pub(crate) use history::history;
pub(crate) use message::message;
pub(crate) use outline::outline;
pub(crate) use parameters::{gist, parameters};
pub(crate) use session::*;
pub(crate) use time::*;

/// A named value, and a remark of ours about it.
pub(crate) struct Fact {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) remark: &'static str,
}

impl Fact {
    pub(crate) fn plain(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.to_owned(), value: value.into(), remark: "" }
    }

    pub(crate) fn new(name: &str, value: &Value) -> Self {
        let (value, remark) = match value {
            Value::String(text) if text.trim() == text && !text.is_empty() => (text.clone(), ""),
            Value::String(text) if text.contains('\n') => {
                let only_ends_its_line = text.lines().count() == text.trim().lines().count()
                    && text.trim_end_matches(['\r', '\n']) == text.trim();
                (
                    text.clone(),
                    if only_ends_its_line { "" } else { "it begins or ends with blank space" },
                )
            }
            Value::String(_) => (value.to_string(), "text, in quotes to show its ends"),
            // As JSON, a thousand that was sent as `1e3` would read `1000.0`.
            Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
                Some(double) => (double.to_string(), ""),
                None => (number.to_string(), ""),
            },
            other => (other.to_string(), ""),
        };
        Self { name: name.to_owned(), value, remark }
    }
}

/// The members of a JSON object.
pub(crate) fn facts<'a>(members: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<Fact> {
    members.into_iter().map(|(name, value)| Fact::new(name, value)).collect()
}

/// The log keeps a number's value and not its spelling, and 180.5 is not how anyone writes an amount.
fn as_amount(digits: &str) -> String {
    let has_one_place = digits.split_once('.').is_some_and(|(_, places)| places.len() == 1);
    [digits, if has_one_place { "0" } else { "" }].concat()
}

/// An agent, and the person behind it if that is someone else.
pub(crate) fn who(sender: &str, person: &str) -> String {
    if sender == person { sender.to_owned() } else { format!("{sender} (for {person})") }
}
