//! Decisions and messages in plain words, for the console, the terminal and notifications alike.
//!
//! Nothing here is escaped, except in [`csv`]. Whoever shows it must make it safe for that place.

pub(crate) mod csv;

mod decision;
mod outline;
mod parameters;
mod session;
mod time;

use serde_json::Value;

pub(crate) use decision::*;
pub(crate) use outline::outline;
pub(crate) use parameters::parameters;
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
            Value::String(text) if text.trim() != text || text.is_empty() => {
                (value.to_string(), "text, in quotes to show its ends")
            }
            Value::String(text) => (text.clone(), ""),
            other => (other.to_string(), ""),
        };
        Self { name: name.to_owned(), value, remark }
    }
}

/// The members of a JSON object.
pub(crate) fn facts<'a>(members: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<Fact> {
    members.into_iter().map(|(name, value)| Fact::new(name, value)).collect()
}

/// An agent, and the person behind it if that is someone else.
pub(crate) fn who(sender: &str, person: &str) -> String {
    if sender == person { sender.to_owned() } else { format!("{sender} (for {person})") }
}
