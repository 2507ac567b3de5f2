use std::fmt;

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch. Arithmetic saturates, because clients choose the operands.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    #[must_use]
    pub fn plus(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// The milliseconds from `earlier` to this time.
    pub fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    #[must_use]
    pub fn whole_second(self) -> Self {
        self.plus(-self.0.rem_euclid(1000))
    }

    /// Reads an RFC 3339 time. Digits past the millisecond are cut.
    pub fn parse(text: &str) -> Option<Self> {
        // The parser also takes the compact and shortened forms of ISO 8601, which RFC 3339 does not.
        let separators = [(4, "-"), (7, "-"), (13, ":"), (16, ":")];
        let extended = separators.iter().all(|&(at, mark)| text.get(at..=at) == Some(mark));
        let time =
            text.parse::<jiff::Timestamp>().ok().filter(|_| extended && !text.contains('['))?;
        time.as_nanosecond().div_euclid(1_000_000).try_into().ok().map(Self)
    }
}

/// RFC 3339 in UTC. A client may send any 64-bit time; one out of range shows as the nearest in it.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const YEAR_1: i64 = -62_135_596_800_000;
        let millis = self.0.clamp(YEAR_1, jiff::Timestamp::MAX.as_millisecond());
        let time = jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX);
        let digits = if millis % 1000 == 0 { 0 } else { 3 };
        write!(f, "{time:.digits$}")
    }
}

impl std::str::FromStr for Timestamp {
    type Err = &'static str;

    /// Reads a time as a person types one: RFC 3339, or a date, which is its first moment in UTC.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = Self::parse(text).or_else(|| Self::parse(&format!("{text}T00:00:00Z")));
        time.ok_or("must be a date such as 2026-06-23, or a time such as 2026-06-23T14:30:00Z")
    }
}
