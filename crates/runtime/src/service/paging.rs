//! Pages of a search, and the tokens that lead from one to the next.

use std::num::NonZeroU32;

use macp_types::{Refusal, Timestamp, refuse};

use crate::store::SearchHit;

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

    /// What leads on once `read` of `hits` have been looked at. A search asks for one more hit than it
    /// will look at, so if none is left, this was the last page and the token is empty.
    pub(super) fn token(hits: &[SearchHit], read: usize) -> String {
        let last = hits.get(..read).and_then(<[_]>::last).filter(|_| read < hits.len());
        last.map(|SearchHit { place: (began, key), .. }| format!("{}.{key}", began.0))
            .unwrap_or_default()
    }
}
