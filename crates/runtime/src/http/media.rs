//! The `Content-Type` and `Accept` headers.

use http::{
    HeaderMap,
    header::{ACCEPT, CONTENT_TYPE},
};
use mime::Mime;

/// The body's type in lowercase, if there is exactly one, and its `charset` is UTF-8 or not given.
pub(crate) fn content_type(headers: &HeaderMap) -> Option<String> {
    let [value] = Vec::from_iter(headers.get_all(CONTENT_TYPE))[..] else { return None };
    let media = parse(value.to_str().ok()?)?;
    let is_utf8 = media
        .params()
        .all(|(name, value)| name != mime::CHARSET || value.as_str().eq_ignore_ascii_case("utf-8"));
    is_utf8.then(|| media.essence_str().to_owned())
}

/// The most specific range that matches decides. No header at all accepts anything.
pub(crate) fn accepts_event_stream(headers: &HeaderMap) -> bool {
    let ranges = headers
        .get_all(ACCEPT)
        .iter()
        .filter_map(|header| header.to_str().ok())
        .flat_map(|text| text.split(','));
    let matching = ranges.filter_map(parse).filter_map(|range| {
        let specificity = ["*/*", "text/*", "text/event-stream"]
            .iter()
            .position(|kind| *kind == range.essence_str())?;
        Some((
            specificity,
            range.get_param("q").is_none_or(|q| q.as_str().parse().is_ok_and(|q: f32| q > 0.0)),
        ))
    });
    matching.max().map_or(!headers.contains_key(ACCEPT), |(_, accepted)| accepted)
}

/// HTTP allows space before a `;`, which the parser does not.
fn parse(text: &str) -> Option<Mime> {
    text.split(';')
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(";")
        .parse()
        .ok()
}
