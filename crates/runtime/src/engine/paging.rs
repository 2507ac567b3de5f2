//! Pages of a search, and the tokens that lead from one to the next.

use std::num::NonZeroU32;

use macp_types::{Refusal, Timestamp, refuse};

use crate::store::Found;

const DEFAULT_SIZE: u32 = 100;
const MAX_SIZE: u32 = 1000;
/// A page ends early past this size, which keeps it under a gRPC client's default limit.
pub(super) const PAGE_BYTES: usize = 2 * 1024 * 1024;
/// How many of a page's streams are read at once.
pub(super) const LOOKUPS: usize = 8;

pub(super) struct Paging {
    pub(super) size: u32,
    pub(super) after: Option<(Timestamp, i64)>,
}

impl Paging {
    pub(super) fn new(size: Option<NonZeroU32>, token: &str) -> Result<Self, Refusal> {
        let place = || {
            let (began, number) = token.split_once('.')?;
            Some((Timestamp(began.parse().ok()?), number.parse().ok()?))
        };
        let foreign =
            || refuse!(InvalidRequest, "`pageToken` is not one that this server gave out");
        Ok(Self {
            size: size.map_or(DEFAULT_SIZE, NonZeroU32::get).min(MAX_SIZE),
            after: if token.is_empty() { None } else { Some(place().ok_or_else(foreign)?) },
        })
    }

    /// A search asks for one more than a page, to learn whether another follows.
    pub(super) fn candidates(&self, found: &[Found]) -> Vec<Found> {
        found.iter().take(self.size as usize).cloned().collect()
    }

    /// What leads on from the last one that was looked at. It is empty if no more were found.
    pub(super) fn token(last: Option<Found>, found: &[Found]) -> String {
        let last = last.filter(|it| Some(it) != found.last());
        last.map(|Found { place: (began, number), .. }| format!("{}.{number}", began.0))
            .unwrap_or_default()
    }
}
