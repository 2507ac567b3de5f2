//! Moments, and lengths of time.

use macp_types::Timestamp;

/// A length of time, rounded down: `29 min`, `3 h 5 min`, `2 days`.
pub(crate) fn span(millis: i64) -> String {
    let minutes = millis.saturating_abs() / 60_000;
    match (minutes / 60, minutes % 60) {
        (0, 0) => "under a minute".to_owned(),
        (0, minutes) => format!("{minutes} min"),
        (hours @ ..48, 0) => format!("{hours} h"),
        (hours @ ..48, minutes) => format!("{hours} h {minutes} min"),
        (hours, _) => format!("{} days", hours / 24),
    }
}

/// `2026-06-23 14:30:02 UTC`
pub(crate) fn moment(at: Timestamp) -> String {
    at.whole_second().to_string().replace('T', " ").replace('Z', " UTC")
}

/// `14:30:02`
pub(crate) fn time_of_day(at: Timestamp) -> String {
    moment(at).split(' ').nth(1).unwrap_or_default().to_owned()
}
