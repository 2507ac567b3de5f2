//! The one way to read a stream: a page at a time, with each record checked against the chain.

use std::collections::VecDeque;

use macp_modes::Modes;

use super::Error;
use crate::{
    budget::{Budget, Sender, Share},
    kernel::Aggregate,
    log::{Event, Fault, Head, Record, Sealed, StreamId},
    store::Records,
};

/// What is set aside for a page before its size is known.
const EXPECTED_PAGE_BYTES: usize = 1024 * 1024;
/// A page is counted together with the answer that is made from it.
const COPIES: usize = 2;

pub(crate) struct Reader {
    head: Head,
    page: VecDeque<Sealed>,
    /// The position of the stream's last record, when the last page was read.
    end: Option<u64>,
    payer: Option<(Budget, Sender)>,
    page_share: Option<Share>,
}

impl Reader {
    /// Reads the records that follow `head`.
    pub(crate) fn new(head: Head) -> Self {
        Self { head, page: VecDeque::new(), end: None, payer: None, page_share: None }
    }

    pub(crate) fn from_start(stream: StreamId) -> Self {
        Self::new(Head::start(stream))
    }

    /// Makes each page wait for room in `budget`. It is for reading at a client's pace, since a
    /// client that stops leaves the page in memory.
    pub(crate) fn charge_to(&mut self, budget: &Budget, sender: Sender) {
        self.payer = Some((budget.clone(), sender));
    }

    /// Just past the record that was returned last.
    pub(crate) fn head(&self) -> &Head {
        &self.head
    }

    /// Whether the next record has to come from the store.
    pub(crate) fn needs_page(&self) -> bool {
        self.page.is_empty() && self.end.is_none_or(|end| self.head.position() < end)
    }

    /// Forgets the page and where the stream ended, so that it goes on with what the store has now.
    pub(crate) fn refresh(&mut self) {
        (self.page, self.end, self.page_share) = (VecDeque::new(), None, None);
    }

    /// Moves past records that were had from elsewhere.
    pub(crate) fn skip_to(&mut self, position: u64) {
        self.refresh();
        self.head = Head::after(self.head.stream().clone(), position);
        self.end = Some(position);
    }

    /// Fetches the next page if one is needed, and gives its size.
    pub(crate) async fn fetch(&mut self, store: &dyn Records) -> Result<usize, Error> {
        if !self.needs_page() {
            return Ok(0);
        }
        self.page_share = None;
        let mut share = match &self.payer {
            Some((budget, sender)) => Some(budget.take(sender, COPIES * EXPECTED_PAGE_BYTES).await),
            None => None,
        };
        let page = store.read(self.head.stream(), self.head.position()).await?;
        if self.head.position() < page.discarded {
            self.head = Head::after(self.head.stream().clone(), page.discarded);
        }
        let last = page.records.last().map_or(self.head.position(), |record| record.position);
        if last > page.end {
            return Err(Head::after(self.head.stream().clone(), last)
                .fault_here(Fault::PastEnd)
                .into());
        }
        if last < page.end && page.records.is_empty() {
            return Err(self.head.fault_ahead(Fault::Missing).into());
        }
        let bytes = page.records.iter().map(|record| record.body.len()).sum();
        if let Some(share) = &mut share {
            share.resize(COPIES * bytes);
        }
        (self.page, self.end, self.page_share) = (page.records.into(), Some(page.end), share);
        Ok(bytes)
    }

    /// Nothing at the end of the stream. Safe to cancel.
    pub(crate) async fn next<E: Event>(
        &mut self,
        store: &dyn Records,
    ) -> Result<Option<Record<E>>, Error> {
        Ok(self.next_both(store).await?.map(|(record, _)| record))
    }

    /// The next record as the store holds it.
    pub(crate) async fn next_sealed(
        &mut self,
        store: &dyn Records,
    ) -> Result<Option<Sealed>, Error> {
        Ok(self.next_both::<()>(store).await?.map(|(_, sealed)| sealed))
    }

    async fn next_both<E: Event>(
        &mut self,
        store: &dyn Records,
    ) -> Result<Option<(Record<E>, Sealed)>, Error> {
        self.fetch(store).await?;
        let Some(sealed) = self.page.front() else {
            self.page_share = None;
            return Ok(None);
        };
        let record = self.head.open(sealed)?;
        Ok(self.page.pop_front().map(|sealed| (record, sealed)))
    }

    /// Applies the next record to `state`, and says whether there was one.
    pub(crate) async fn fold_next<A: Aggregate>(
        &mut self,
        store: &dyn Records,
        modes: &Modes,
        state: &mut Option<A>,
    ) -> Result<bool, Error> {
        let Some(record) = self.next(store).await? else { return Ok(false) };
        self.apply(state, &record, modes).map(|()| true)
    }

    /// Applies the record that was returned last.
    pub(crate) fn apply<A: Aggregate>(
        &self,
        state: &mut Option<A>,
        record: &Record<A::Event>,
        modes: &Modes,
    ) -> Result<(), Error> {
        A::apply(state, self.head.position(), record, modes)
            .map_err(|fault| self.head.fault_here(fault).into())
    }
}
