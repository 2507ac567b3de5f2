//! Reading tallies, and adding to them.

use std::{collections::BTreeMap, sync::Arc};

use macp_policy::gate::{Count, Window};
use macp_types::{Timestamp, gate::Totals};

use crate::{
    kernel::gate::{Tally, TallyEvent},
    log::{Fault, Record, StreamId},
    transaction::{Error, Read, Transactions, Txn},
};

/// The totals that actions with these `counts` would reach. Asking promises nothing about them, so
/// they stay out of the read set, where each redemption would make every request start again.
pub(super) async fn peek(
    transactions: &Transactions,
    counts: &[Count],
    now: Timestamp,
) -> Result<Totals, Error> {
    let mut totals = Totals::new();
    for count in counts {
        let last = transactions.read_one(StreamId::tally(&count.key), None).await?;
        totals.extend([count.total_after(&window(transactions, &last, count, now).await?.total())]);
    }
    Ok(totals)
}

/// The tallies of one redemption. Its commit holds only if none of them has grown.
pub(super) struct Held {
    transactions: Arc<Transactions>,
    now: Timestamp,
    reads: BTreeMap<StreamId, Read<Tally>>,
    /// What each will get.
    records: BTreeMap<StreamId, Record<TallyEvent>>,
}

impl Held {
    pub(super) async fn read(
        transactions: &Arc<Transactions>,
        txn: &Txn,
        counts: &[Vec<Count>],
        now: Timestamp,
    ) -> Result<Self, Error> {
        let streams = counts.iter().flatten().map(|count| StreamId::tally(&count.key)).collect();
        let reads = txn.read_last(streams).await?;
        Ok(Self { transactions: transactions.clone(), now, reads, records: BTreeMap::new() })
    }

    /// The totals with the decision's action. A tally that two versions of a policy share counts it once.
    pub(super) async fn count(
        &mut self,
        decision_id: &str,
        counts: &[Count],
    ) -> Result<Totals, Error> {
        let mut totals = Totals::new();
        for count in counts {
            let stream = StreamId::tally(&count.key);
            let Some(last) = self.reads.get(&stream) else { continue };
            let window = window(&self.transactions, last, count, self.now).await?;
            totals.extend([count.total_after(&window.total())]);
            let at = last.head().now(self.now);
            let event = TallyEvent::Counted(window.count(decision_id, &count.amount, at));
            self.records.insert(stream, Record { at, actor: None, event });
        }
        Ok(totals)
    }

    pub(super) fn append(mut self, txn: &Txn) -> Result<(), Error> {
        self.reads.iter().try_for_each(|(stream, read)| {
            txn.append(read, Vec::from_iter(self.records.remove(stream)))
        })
    }
}

async fn window(
    transactions: &Transactions,
    last: &Read<Tally>,
    count: &Count,
    now: Timestamp,
) -> Result<Window, Error> {
    let (head, cutoff) = (last.head(), now.plus(-count.window_ms));
    let Some(Tally(record)) = last.state() else { return Ok(Window::empty()) };
    let window = Window::ending_in(head.position(), record.at, &record.event, cutoff);
    let mut window = window.ok_or_else(|| head.fault_here(Fault::Undecodable))?;
    while let Some(position) = window.wanted() {
        let earlier = transactions.read_one(head.stream().clone(), Some(position)).await?;
        let seen = earlier
            .state()
            .and_then(|Tally(record)| window.see(position, record.at, &record.event));
        seen.ok_or_else(|| earlier.head().fault_here(Fault::Undecodable))?;
    }
    Ok(window)
}
