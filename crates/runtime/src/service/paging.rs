//! Pages of a search, and the tokens that lead from one to the next.

use std::{num::NonZeroU32, ops::Range};

use futures_util::{Stream, TryStreamExt, stream};
use macp_types::{Refusal, Timestamp, refuse};

use crate::{
    log::{IndexEntry, StreamId},
    store::{Search, SearchHit, Store},
    transaction::Error,
};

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

/// Every stream that a [`Search`] finds, the newest first.
pub(super) fn all_hits(
    store: &dyn Store,
    all_of: Vec<Vec<IndexEntry>>,
    began: Range<Timestamp>,
) -> impl Stream<Item = Result<StreamId, Error>> + Send + use<'_> {
    let pages = stream::try_unfold(None, move |after| {
        let search = Search {
            all_of: all_of.clone(),
            began: began.clone(),
            after,
            limit: MAX_SIZE,
            series: None,
        };
        async move {
            let hits = store.search(search).await?;
            let after = hits.last().map(|last| last.place);
            let streams: Vec<_> = hits.into_iter().map(|hit| Ok(hit.stream)).collect();
            Ok::<_, Error>(after.map(|after| (stream::iter(streams), Some(after))))
        }
    });
    pages.try_flatten()
}
