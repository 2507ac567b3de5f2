//! Making a store safe to serve after it was put back to an earlier state.

use std::sync::Arc;

use futures_util::TryStreamExt;
use macp_policy::gate::{Decision, PolicySet};
use macp_types::{
    Timestamp,
    gate::{DecisionEvent, Restore, Utc},
    json,
};

use super::{AuditTree, origin};
use crate::{
    kernel::gate::{GateEvent, index},
    keys::random_token,
    log::{Record, StreamId},
    service::{audit, paging::all_hits},
    store::{Expiring, RESTORE_MARK, Store, StoreError},
    transaction::{Error, Transactions, unless_damaged},
};

/// How many decisions are cancelled at once, and so share a commit.
const AT_ONCE: usize = 256;
const REASON: &str =
    "the store was restored from a backup, and this permission may have been used since";
/// The mark never lapses, so the time does not matter.
const ANY_TIME: Timestamp = Timestamp(0);

/// Gives a store the mark that a backup has.
pub(crate) async fn mark_restored(store: &dyn Store) -> Result<(), StoreError> {
    let mark = Expiring { value: Vec::new(), expires: Timestamp::MAX };
    store.compare_and_swap(RESTORE_MARK, None, Some(mark), ANY_TIME).await.map(drop)
}

/// If the store is marked, cancels every open decision and starts a new origin, and says so in a
/// warning. The mark goes last, so after a crash the next start does it all again.
pub(crate) async fn record_restore(
    transactions: &Arc<Transactions>,
    tree: &AuditTree,
) -> Result<Option<String>, Error> {
    let store = &*transactions.store;
    let Some(mark) = store.get(RESTORE_MARK, ANY_TIME).await? else { return Ok(None) };
    // A decision that the index has lost would stay open.
    audit::reindex(store, &transactions.modes, || ()).await?;
    // The lost history took these same records next, so they do not count as lost.
    let size = tree.catch_up().await?;

    let open = all_hits(store, vec![index::open()], Timestamp::MIN..Timestamp::MAX);
    let cancelled =
        open.map_ok(|stream| cancel(transactions, stream)).try_buffer_unordered(AT_ONCE);
    let cancelled = cancelled.try_fold(0, async |count, one| Ok(count + u64::from(one))).await?;

    // It is random, since one backup can be restored twice.
    let new_origin = &format!("{}/{:.16}", store.runtime_id(), random_token()?);
    let recorded = transactions.run(|txn| async move {
        let previous = origin(&*txn.registry()?, store.runtime_id()).to_owned();
        let restore =
            Restore::new(Utc(transactions.clock.now()), previous, new_origin.clone(), size);
        txn.append_to_registry::<PolicySet>(
            None,
            GateEvent::Restored(json::of(&restore).to_string()),
        )
    });
    recorded.await?;
    store.compare_and_swap(RESTORE_MARK, Some(mark), None, ANY_TIME).await?;
    Ok(Some(format!(
        "the store was restored, so its {cancelled} open decisions are cancelled and its audit tree goes on as \
         {new_origin}. Halts placed and budgets spent after the backup are forgotten: place those halts again"
    )))
}

/// One that is damaged is passed over, since it permits nothing.
async fn cancel(transactions: &Arc<Transactions>, stream: StreamId) -> Result<bool, Error> {
    let stream = &stream;
    let cancelled = transactions.run(|txn| async move {
        let read = txn.read::<Decision>(stream.clone()).await?;
        if !read.state().is_some_and(|decision| decision.status().is_open()) {
            return Ok(None);
        }
        let event = DecisionEvent::Cancelled { reason: REASON.to_owned() };
        txn.append(&read, vec![Record { at: read.now, actor: None, event }]).map(Some)
    });
    Ok(unless_damaged(cancelled.await)?.is_some())
}
