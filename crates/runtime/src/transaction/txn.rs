//! One attempt at a transaction: what it has read, and what it will append.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use macp_types::{Refusal, refuse};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Error, Reader, Transactions,
    cache::Lease,
    folded::{Cached, Folded, Read},
};
use crate::{
    kernel::{Aggregate, Effects, Extensions, Policies, Registry, RegistryReader},
    log::{Actor, Head, IndexEntry, Record, StreamId, Unreadable},
    store::{Attachment, Write},
};

/// A page of JSON this large can take megabytes once it is parsed.
const LARGE_PAGE_BYTES: usize = 64 * 1024;

/// Refuses a caller who may not have a stream. See [`Txn::read_if`].
pub(crate) type Admit<'a, A> = dyn Fn(&A) -> Result<(), Refusal> + Sync + 'a;

#[expect(clippy::unnecessary_wraps, reason = "it is an `Admit`")]
pub(crate) fn anyone<A>(_: &A) -> Result<(), Refusal> {
    Ok(())
}

/// A handle on one attempt. See [`Transactions::run`].
#[derive(Clone)]
pub(crate) struct Txn {
    transactions: Arc<Transactions>,
    attempt: Arc<Mutex<Attempt>>,
    is_first: bool,
}

#[derive(Default)]
pub(super) struct Attempt {
    pub(super) read_set: Vec<Entry>,
    /// See [`Txn::commit_and_restart`].
    pub(super) restarts: bool,
    /// It read one stream twice, and saw two positions.
    pub(super) is_torn: bool,
    /// The answer if the store finds the attempt's quota used up.
    pub(super) over_quota: Option<Refusal>,
    large_read: Option<OwnedSemaphorePermit>,
    /// See [`Txn::read_last`].
    turns: Vec<Lease<StreamId, ()>>,
}

/// A stream that an attempt has read.
pub(super) struct Entry {
    head: Head,
    /// Until something is appended, this only asserts the position that was read.
    pub(super) write: Write,
    /// What was read is known to be all that the store held, with no need to ask.
    pub(super) is_confirmed: bool,
    pub(super) lease: Option<Lease<StreamId, Cached>>,
    /// Applies the appended records to the cached state, and tells subscribers.
    pub(super) on_commit: Option<OnCommit>,
}

type OnCommit =
    Box<dyn FnOnce(&Transactions, &mut Option<Cached>) -> Result<(), Unreadable> + Send>;

impl Txn {
    pub(super) fn new(transactions: Arc<Transactions>, is_first: bool) -> Self {
        Self { transactions, attempt: Arc::default(), is_first }
    }

    pub(super) fn end(self) -> Attempt {
        std::mem::take(&mut self.attempt.lock())
    }

    /// Reads a stream. A cached one is this transaction's alone until it ends, so read at most one
    /// of those, and only once.
    pub(crate) async fn read<A: Aggregate>(&self, stream: StreamId) -> Result<Read<A>, Error> {
        self.read_if(stream, &anyone).await
    }

    /// The same, but a long stream is loaded past its first page only if `admit` accepts its state
    /// by then. So someone who will be refused cannot make the server replay a history.
    pub(crate) async fn read_if<A: Aggregate>(
        &self,
        stream: StreamId,
        admit: &Admit<'_, A>,
    ) -> Result<Read<A>, Error> {
        self.read_with(stream, true, admit).await
    }

    /// For a stream that is about to be created: the first attempt guesses that it does not exist,
    /// which saves a read. A wrong guess is a conflict like any other.
    pub(crate) async fn read_new<A: Aggregate>(&self, stream: StreamId) -> Result<Read<A>, Error> {
        self.read_with(stream, !self.is_first, &anyone).await
    }

    /// Reads streams whose last record is their whole state, in order to append to them. Many
    /// transactions want the same ones, so those of this node take turns. Call it at most once in an
    /// attempt, since turns must be taken in one order.
    pub(crate) async fn read_last<A: Aggregate>(
        &self,
        streams: BTreeSet<StreamId>,
    ) -> Result<BTreeMap<StreamId, Read<A>>, Error> {
        let mut reads = BTreeMap::new();
        for stream in streams {
            let turn = self.transactions.locks.lease(&stream).await;
            self.attempt.lock().turns.push(turn);
            let read = self.transactions.read_one(stream.clone(), None).await?;
            self.remember(read.head().clone(), false, None);
            reads.insert(stream, read);
        }
        Ok(reads)
    }

    /// Reads one such stream, which seldom exists. It guesses as [`read_new`](Self::read_new) does, and takes no turn.
    pub(crate) async fn read_last_or_new<A: Aggregate>(
        &self,
        stream: StreamId,
    ) -> Result<Read<A>, Error> {
        if self.is_first {
            return self.read_new(stream).await;
        }
        let read = self.transactions.read_one(stream, None).await?;
        self.remember(read.head().clone(), false, None);
        Ok(read)
    }

    async fn read_with<A: Aggregate>(
        &self,
        stream: StreamId,
        must_load: bool,
        admit: &Admit<'_, A>,
    ) -> Result<Read<A>, Error> {
        let Transactions { cache, store, clock, .. } = &*self.transactions;
        let mut lease = if A::IS_CACHED { Some(cache.lease(&stream).await) } else { None };
        let cached = lease.as_ref().and_then(|lease| lease.state.as_ref());
        let current = cached.filter(|cached| !cached.needs_refresh);
        let (folded, is_confirmed) = match current.map(|cached| cached.folded.clone().downcast()) {
            Some(Ok(folded)) => (folded, !store.is_shared()),
            _ if !must_load => (Arc::new(Folded { head: Head::start(stream), state: None }), false),
            _ => {
                // It leaves the cache meanwhile, so a load that fails or is cancelled leaves nothing.
                let known = lease.as_mut().and_then(|lease| lease.state.take()?.into_folded());
                let known = known.unwrap_or(Folded { head: Head::start(stream), state: None });
                let folded = Arc::new(Box::pin(self.catch_up(known, admit)).await?);
                if let Some(lease) = &mut lease {
                    *lease.state = Cached::new(folded.clone());
                }
                // What was read before may have changed meanwhile, unless only this node writes and holds its lease.
                for earlier in &mut self.attempt.lock().read_set {
                    earlier.is_confirmed &= earlier.lease.is_some() && !store.is_shared();
                }
                (folded, true)
            }
        };
        self.remember(folded.head.clone(), is_confirmed, lease);
        Ok(Read { now: folded.head.now(clock.now()), folded })
    }

    async fn catch_up<A: Aggregate>(
        &self,
        Folded { head, mut state }: Folded<A>,
        admit: &Admit<'_, A>,
    ) -> Result<Folded<A>, Error> {
        let Transactions { store, modes, long_loads, .. } = &*self.transactions;
        let (mut reader, mut turn) = (Reader::new(head), None);
        if reader.fetch(&**store).await? > LARGE_PAGE_BYTES && !A::IS_CACHED {
            reader.refresh();
            self.take_large_turn().await;
        }
        while reader.fold_next(&**store, modes, &mut state).await? {
            if reader.needs_page() && turn.is_none() {
                state.as_ref().map_or(Ok(()), admit)?;
                if A::IS_CACHED {
                    turn = long_loads.acquire().await.ok();
                } else {
                    self.take_large_turn().await;
                }
            }
        }
        Ok(Folded { head: reader.head().clone(), state })
    }

    /// The cache cannot count what is not cached, so only one transaction at a time holds much of that.
    async fn take_large_turn(&self) {
        // One that holds a lease must not wait, since the one whose turn it is may want that lease.
        let may_wait = {
            let attempt = self.attempt.lock();
            attempt.large_read.is_none() && attempt.read_set.iter().all(|read| read.lease.is_none())
        };
        if may_wait {
            let turn = self.transactions.large_reads.clone().acquire_owned().await;
            self.attempt.lock().large_read = turn.ok();
        }
    }

    /// Reads this node's copy of a registry.
    pub(crate) fn registry<R: Registry>(&self) -> Result<Arc<R>, Error> {
        let (snapshot, is_current) = self.transactions.replica::<R>()?.snapshot();
        let state = snapshot.state.map_err(Error::Unreadable)?;
        self.remember(snapshot.head, is_current && !self.transactions.store.is_shared(), None);
        Ok(state)
    }

    fn remember(&self, head: Head, is_confirmed: bool, lease: Option<Lease<StreamId, Cached>>) {
        let attempt = &mut *self.attempt.lock();
        match attempt.read_set.iter().find(|known| known.head.stream() == head.stream()) {
            Some(known) => attempt.is_torn |= known.head.position() != head.position(),
            None => {
                let write = Write::assertion(&head);
                // Most transactions read one or two streams, and an entry is large.
                attempt.read_set.reserve_exact(1);
                attempt.read_set.push(Entry { head, write, is_confirmed, lease, on_commit: None });
            }
        }
    }

    /// Appends to a stream that was read, once in an attempt. Later reads do not show it.
    pub(crate) fn append<A: Aggregate>(
        &self,
        read: &Read<A>,
        records: Vec<Record<A::Event>>,
    ) -> Result<(), Error> {
        self.stage(read.head().stream(), read.state(), records, None).map(drop)
    }

    /// The same, and gives the stream as it will be once this commits. `after` is its state then.
    pub(crate) fn append_and_keep<A: Aggregate>(
        &self,
        read: &Read<A>,
        records: Vec<Record<A::Event>>,
        after: A,
    ) -> Result<Read<A>, Error> {
        let head = self.stage(read.head().stream(), read.state(), records, Some(&after))?;
        Ok(Read { now: head.now(read.now), folded: Arc::new(Folded { head, state: Some(after) }) })
    }

    /// Reads a stream that an earlier transaction has [kept](Self::append_and_keep). The first attempt
    /// guesses that it has not grown since, as [`read_new`](Self::read_new) does.
    pub(crate) async fn read_again<A: Aggregate>(&self, kept: &Read<A>) -> Result<Read<A>, Error> {
        if !self.is_first {
            return self.read(kept.head().stream().clone()).await;
        }
        self.remember(kept.head().clone(), false, None);
        Ok(Read {
            now: kept.head().now(self.transactions.clock.now()),
            folded: kept.folded.clone(),
        })
    }

    pub(crate) fn append_to_registry<R: Registry>(
        &self,
        actor: Option<&Actor>,
        event: R::Event,
    ) -> Result<(), Error> {
        let record = Record { at: self.transactions.clock.now(), actor: actor.cloned(), event };
        let registry = self.registry::<R>()?;
        self.stage(&StreamId::new(R::STREAM), Some(&*registry), vec![record], None).map(drop)
    }

    /// Gives the head after the records.
    fn stage<A: Aggregate>(
        &self,
        stream: &StreamId,
        state: Option<&A>,
        mut records: Vec<Record<A::Event>>,
        after: Option<&A>,
    ) -> Result<Head, Error> {
        let attempt = &mut *self.attempt.lock();
        let entry = attempt.entry(stream).filter(|entry| entry.write.records.is_empty());
        let entry = entry
            .ok_or_else(|| refuse!(InternalError, "{} cannot be appended to", stream.as_str()))?;
        let (before, mut head) = (entry.head.position(), entry.head.clone());
        let mut sealed = Vec::with_capacity(records.len());
        for record in &mut records {
            record.at = head.now(record.at);
            sealed.push(head.seal(record));
        }
        let effects = match after {
            Some(after) => A::effects_given(state, &records, after),
            None => A::effects(state, &records),
        };
        let Effects { index, announced, replaces_history, erases_attachment, valid_until } =
            effects.map_err(|fault| entry.head.fault_ahead(fault))?;
        let (assertion, attachment) =
            (Write::assertion(&entry.head), erases_attachment.then_some(Attachment::Erase));
        entry.write = Write {
            records: sealed,
            index,
            announced,
            replaces_history,
            attachment,
            valid_until,
            ..assertion
        };
        if A::IS_CACHED {
            let head = head.clone();
            entry.on_commit = Some(Box::new(move |transactions, cached| {
                let known = cached.take().and_then(Cached::into_folded::<A>);
                let mut state = known.and_then(|folded| folded.state);
                let is_whole = state.is_some() || before == 0;
                let mut applied = Ok(());
                for (position, record) in (before + 1..).zip(records) {
                    if is_whole && applied.is_ok() {
                        applied = A::apply(&mut state, position, &record, &transactions.modes);
                    }
                    if let Some(event) = A::for_subscribers(record.event) {
                        transactions.publish(head.stream(), position, event, announced);
                    }
                }
                applied.map_err(|fault| head.fault_here(fault))?;
                let state = state.filter(|state| !state.is_spent());
                *cached = Cached::new(Arc::new(Folded { head, state }));
                Ok(())
            }));
        }
        Ok(head)
    }

    /// Keeps `value` beside a stream until one of its records erases it. Call it after appending to `stream`.
    pub(crate) fn attach(&self, stream: &StreamId, value: Vec<u8>) {
        if let Some(entry) = self.attempt.lock().entry(stream) {
            entry.write.attachment = Some(Attachment::Keep(value));
        }
    }

    /// Answers with `refusal`, and appends nothing, if `limit` streams have the index entry already.
    /// Call it after appending to `stream`.
    pub(crate) fn limit(
        &self,
        stream: &StreamId,
        counted: IndexEntry,
        limit: u32,
        refusal: Refusal,
    ) {
        let attempt = &mut *self.attempt.lock();
        if let Some(entry) = attempt.entry(stream) {
            entry.write.quota = Some((counted, limit));
            attempt.over_quota = Some(refusal);
        }
    }

    /// Commits what has been appended, and runs the transaction again. Return the error that this
    /// gives. It is how an expiry is recorded before anything else is judged.
    pub(crate) fn commit_and_restart(&self) -> Error {
        self.attempt.lock().restarts = true;
        refuse!(InternalError, "the transaction is starting again").into()
    }
}

impl Attempt {
    fn entry(&mut self, stream: &StreamId) -> Option<&mut Entry> {
        self.read_set.iter_mut().find(|entry| entry.head.stream() == stream)
    }
}

impl RegistryReader for Txn {
    fn policies(&self) -> Result<Arc<Policies>, Refusal> {
        Ok(self.registry()?)
    }

    fn extensions(&self) -> Result<Arc<Extensions>, Refusal> {
        Ok(self.registry()?)
    }
}
