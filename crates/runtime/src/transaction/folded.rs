//! A stream that has been folded, as transactions and the cache hold it.

use std::{any::Any, sync::Arc};

use macp_types::Timestamp;

use super::cache::Weigh;
use crate::{kernel::Aggregate, log::Head};

/// The cache's copy of a [`Folded`] aggregate.
pub(super) struct Cached {
    pub(super) folded: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    /// The log is ahead, or may be because an append's outcome is unknown.
    pub(super) needs_refresh: bool,
}

/// A stream's records, folded up to `head`.
pub(super) struct Folded<A> {
    pub(super) head: Head,
    pub(super) state: Option<A>,
}

/// A stream as a transaction has read it.
pub(crate) struct Read<A> {
    pub(super) folded: Arc<Folded<A>>,
    /// The time to judge it by, which is never before its last record.
    pub(crate) now: Timestamp,
}

impl<A> Clone for Read<A> {
    fn clone(&self) -> Self {
        Self { folded: self.folded.clone(), now: self.now }
    }
}

impl<A> Read<A> {
    /// Nothing if the stream does not exist.
    pub(crate) fn state(&self) -> Option<&A> {
        self.folded.state.as_ref()
    }

    pub(crate) fn head(&self) -> &Head {
        &self.folded.head
    }
}

impl Weigh for Cached {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Cached {
    /// A stream that does not exist is not worth remembering.
    pub(super) fn new<A: Aggregate>(folded: Arc<Folded<A>>) -> Option<Self> {
        let bytes = folded.state.as_ref()?.weight();
        Some(Self { folded, bytes, needs_refresh: false })
    }

    /// Nothing if a reader from an earlier transaction still has it. It is then loaded again.
    pub(super) fn into_folded<A: Aggregate>(self) -> Option<Folded<A>> {
        Arc::into_inner(self.folded.downcast().ok()?)
    }
}
