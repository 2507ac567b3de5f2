use std::fmt::{self, Write};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quoted;

/// Reporting more would only let a small document cause a large answer.
const MAX_PROBLEMS: usize = 100;

/// A JSON Pointer (RFC 6901). The default one is the whole document.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Pointer(String);

impl Pointer {
    /// The pointer with this text, in which keys are already escaped.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// One step further in, to a member or an item.
    #[must_use]
    pub fn join(&self, step: impl fmt::Display) -> Self {
        // Every member of every request passes here, so the usual case allocates once.
        let mut text = String::with_capacity(self.0.len() + 24);
        text.extend([self.0.as_str(), "/"]);
        let start = text.len();
        let _ = write!(text, "{step}");
        if text.get(start..).is_some_and(|step| step.contains(['~', '/'])) {
            let escaped = text.split_off(start).replace('~', "~0").replace('/', "~1");
            text += &escaped;
        }
        Self(text)
    }

    pub fn steps(&self) -> impl Iterator<Item = String> {
        self.0.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
    }

    /// Whether it points at `other`, or at something inside it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(&other.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Pointer {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

/// One thing that is wrong with a document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub path: Pointer,
    /// It completes "this member ...", and never repeats the member's value.
    pub message: String,
}

impl Problem {
    pub fn new(path: impl Into<Pointer>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }

    /// The same problem, in a document that holds this one at `outer`.
    #[must_use]
    pub fn under(self, outer: &str) -> Self {
        Self { path: Pointer(format!("{outer}{}", self.path.0)), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => write!(f, "the document {}", self.message),
            path => write!(f, "{} {}", Quoted(path), self.message),
        }
    }
}

impl std::error::Error for Problem {}

/// What is wrong with a document, in the order it was found, up to 100 problems.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn add(&mut self, path: impl Into<Pointer>, message: impl Into<String>) {
        self.extend([Problem::new(path, message)]);
    }

    /// Adds a problem unless `holds`.
    pub fn require(&mut self, holds: bool, path: impl Into<Pointer>, message: impl Into<String>) {
        if !holds {
            self.add(path, message);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PROBLEMS
    }

    /// `value`, if there are no problems.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl std::ops::Deref for Problems {
    type Target = [Problem];

    fn deref(&self) -> &[Problem] {
        &self.0
    }
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        let room = MAX_PROBLEMS.saturating_sub(self.0.len());
        self.0.extend(problems.into_iter().take(room));
    }
}

impl FromIterator<Problem> for Problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        Self(problems.into_iter().take(MAX_PROBLEMS).collect())
    }
}

impl IntoIterator for Problems {
    type Item = Problem;
    type IntoIter = std::vec::IntoIter<Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for Problems {}

/// The name among `known` that `typed` most likely stands for.
pub fn intended<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing lengths first keeps a very long name cheap.
    let near = known.into_iter().filter(|name| name.len().abs_diff(typed.len()) <= 2);
    let distances = near.map(|name| {
        (strsim::damerau_levenshtein(&name.to_lowercase(), &typed.to_lowercase()), name)
    });
    distances.filter(|(distance, _)| *distance <= 2).min().map(|(_, name)| name)
}

/// The [`intended`] name as the end of a message, or nothing if none is near.
pub fn spelling_hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let meant = intended(typed, known);
    meant.map(|meant| format!("; did you mean {}?", crate::Quoted(meant))).unwrap_or_default()
}
