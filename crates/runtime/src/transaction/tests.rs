use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use macp_types::{AgentId, Timestamp};
use parking_lot::Mutex;

use super::*;
use crate::{
    budget::Budget, clock::ManualClock, kernel::SessionEvent, log::Record, store::SqliteStore,
};

/// How many records a stream has.
#[derive(Clone, Default)]
struct Count<const IS_CACHED: bool>(u64);

const SPENT_AT: u64 = 10;

type Plain = Count<false>;
type Kept = Count<true>;

impl<const IS_CACHED: bool> Aggregate for Count<IS_CACHED> {
    type Event = SessionEvent;
    const IS_CACHED: bool = IS_CACHED;

    fn apply(
        state: &mut Option<Self>,
        position: u64,
        _: &Record<SessionEvent>,
        _: &Modes,
    ) -> Result<(), Fault> {
        let Self(count) = state.get_or_insert_default();
        *count += 1;
        if *count == position { Ok(()) } else { Err(Fault::OutOfPlace) }
    }

    fn is_spent(&self) -> bool {
        self.0 >= SPENT_AT
    }

    fn weight(&self) -> usize {
        100
    }
}

impl Registry for Plain {
    const STREAM: &str = "registry/count";
}

async fn node_on(store: Arc<dyn Store>) -> Arc<Transactions> {
    let clock = Arc::new(NodeClock::new(Arc::new(ManualClock::default())));
    let (cache, replicas) =
        (CacheSize { idle_bytes: 150, busy_bytes: 0 }, vec![Replica::boxed(Plain::default())]);
    Transactions::open(store, Modes::empty(), clock, cache, replicas).await.unwrap()
}

async fn node() -> Arc<Transactions> {
    node_on(Arc::new(SqliteStore::in_memory().unwrap())).await
}

fn records(count: usize, bytes: usize) -> Vec<Record<SessionEvent>> {
    let event = || SessionEvent::GateRefused("x".repeat(bytes));
    (0..count).map(|_| Record { at: Timestamp(0), actor: None, event: event() }).collect()
}

async fn grow(node: &Arc<Transactions>, name: &str, count: usize, bytes: usize) {
    let append = |txn: Txn| async move {
        txn.append(&txn.read::<Plain>(StreamId::new(name)).await?, records(count, bytes))
    };
    node.run(append).await.unwrap();
}

async fn count<const IS_CACHED: bool>(node: &Arc<Transactions>, name: &str) -> u64 {
    let read = |txn: Txn| async move { txn.read::<Count<IS_CACHED>>(StreamId::new(name)).await };
    node.run(read).await.unwrap().state().map_or(0, |count| count.0)
}

#[tokio::test]
async fn an_attempt_that_fails_stores_nothing() {
    let node = node().await;
    let outcome = node.run(|txn| async move {
        txn.append(&txn.read::<Plain>(StreamId::new("a")).await?, records(1, 1))?;
        Err::<(), _>(Error::from(refuse!(InternalError, "on second thoughts")))
    });
    assert!(outcome.await.is_err());
    assert_eq!(count::<false>(&node, "a").await, 0);
}

#[tokio::test]
async fn conflicts_are_limited_and_restarts_are_not() {
    let (node, attempts) = (&node().await, &AtomicU64::new(0));
    let overtaken = node.run(|txn| async move {
        let read = txn.read::<Plain>(StreamId::new("a")).await?;
        if attempts.fetch_add(1, SeqCst) < 100 {
            grow(node, "a", 1, 1).await;
        }
        txn.append(&read, records(1, 1))
    });
    assert!(overtaken.await.unwrap_err().to_string().contains("kept changing"));
    assert_eq!(attempts.load(SeqCst), MAX_CONFLICTS as u64);

    let restarting = node.run(|txn| async move {
        let read = txn.read::<Plain>(StreamId::new("b")).await?;
        txn.append(&read, records(1, 1))?;
        if read.head().position() < 100 { Err(txn.commit_and_restart()) } else { Ok(()) }
    });
    restarting.await.unwrap();
    assert_eq!(count::<false>(node, "b").await, 101);
}

#[tokio::test]
async fn an_attempt_that_saw_two_states_of_one_stream_runs_again() {
    let node = &node().await;
    let seen = node.run(|txn| async move {
        let first = txn.read::<Plain>(StreamId::new("a")).await?.head().position();
        if first == 0 {
            grow(node, "a", 1, 1).await;
        }
        Ok::<_, Error>((first, txn.read::<Plain>(StreamId::new("a")).await?.head().position()))
    });
    assert_eq!(seen.await.unwrap(), (1, 1));
}

#[tokio::test]
async fn two_streams_are_never_seen_as_they_never_were_together() {
    let node = &node().await;
    let seen = node.run(|txn| async move {
        let first = txn.read::<Plain>(StreamId::new("a")).await?.head().position();
        if first == 0 {
            grow(node, "a", 1, 1).await;
            grow(node, "b", 1, 1).await;
        }
        Ok::<_, Error>((first, txn.read::<Plain>(StreamId::new("b")).await?.head().position()))
    });
    assert_eq!(seen.await.unwrap(), (1, 1));
}

#[tokio::test]
async fn a_first_attempt_guesses_and_a_wrong_guess_is_never_the_answer() {
    let (node, seen) = (node().await, &Mutex::new(Vec::new()));
    let see = |read: Read<Plain>| {
        seen.lock().push(read.head().position());
        read
    };
    grow(&node, "a", 1, 1).await;
    let new = node.run(|txn| async move {
        let guessed = txn.read_new(StreamId::new("a")).await.map(see);
        // Going to the store for another stream says nothing of this one.
        txn.read::<Plain>(StreamId::new("b")).await.and(guessed)
    });
    let kept = &new.await.unwrap();
    grow(&node, "a", 1, 1).await;
    node.run(|txn| async move { txn.read_again(kept).await.map(see) }).await.unwrap();
    assert_eq!(*seen.lock(), [0, 1, 1, 2]);
}

#[tokio::test]
async fn a_large_stream_that_the_cache_cannot_count_is_read_by_one_transaction_at_a_time() {
    let node = &node().await;
    for (name, count, bytes) in [("small", 1, 1), ("wide", 1, 100_000), ("long", 2, 200_000)] {
        grow(node, name, count, bytes).await;
    }
    grow(node, "late", 1, 1).await;
    grow(node, "late", 1, 300_000).await;
    for (cached, plain, has_turn) in [
        (None, &["small"][..], false),
        (None, &["wide"], true),
        (None, &["late"], true),
        (None, &["long", "wide"], true),
        (Some("wide"), &[], false),
        // Whoever has the turn may be waiting for this lease.
        (Some("small"), &["long"], false),
    ] {
        let permits = node.run(|txn| async move {
            if let Some(name) = cached {
                txn.read::<Kept>(StreamId::new(name)).await?;
            }
            for name in plain {
                txn.read::<Plain>(StreamId::new(*name)).await?;
            }
            Ok::<_, Error>(node.large_reads.available_permits())
        });
        assert_eq!(permits.await.unwrap() == 0, has_turn, "{cached:?} {plain:?}");
    }
}

#[tokio::test]
async fn the_cache_keeps_what_was_committed_within_its_weight() {
    let node = node().await;
    let cached = async |name| {
        let folded = node.cache.lease(&StreamId::new(name)).await.state.as_ref()?.folded.clone();
        Some(folded.downcast::<Folded<Kept>>().ok()?.state.as_ref()?.0)
    };
    for name in ["a", "b", "b"] {
        let append = |txn: Txn| async move {
            txn.append(&txn.read::<Kept>(StreamId::new(name)).await?, records(2, 1))
        };
        node.run(append).await.unwrap();
    }
    assert_eq!((cached("b").await, cached("a").await), (Some(4), None));

    // While an earlier reader holds the state, a commit cannot advance it, and must not start anew.
    let read = |txn: Txn| async move { txn.read::<Kept>(StreamId::new("b")).await };
    let _held = node.run(read).await.unwrap();
    let append = |txn: Txn| async move { txn.append(&read(txn.clone()).await?, records(1, 1)) };
    node.run(append).await.unwrap();
    assert_eq!(count::<true>(&node, "b").await, 5);
}

#[tokio::test]
async fn a_stream_that_is_spent_leaves_the_cache_until_it_is_read_again() {
    let (node, stream) = (node().await, &StreamId::new("a"));
    let is_cached = async || node.cache.lease(stream).await.state.is_some();
    let append = |txn: Txn| async move {
        txn.append(&txn.read::<Kept>(stream.clone()).await?, records(1, 1))
    };
    for position in 1..=SPENT_AT {
        node.run(append).await.unwrap();
        assert_eq!(is_cached().await, position < SPENT_AT, "{position}");
    }
    assert_eq!((count::<true>(&node, "a").await, is_cached().await), (SPENT_AT, true));
}

#[tokio::test]
async fn a_node_knows_its_own_change_to_a_registry_and_catches_up_with_anothers() {
    let one = node().await;
    let other = node_on(one.store.clone()).await;
    let change = |txn: Txn| async move {
        txn.append_to_registry::<Plain>(None, records(1, 1).remove(0).event)
    };
    one.run(change).await.unwrap();
    let known = |node: &Transactions| node.known::<Plain>().unwrap().0;
    assert_eq!((known(&one), known(&other)), (1, 0));
    other.refresh_registries().await.unwrap();
    assert_eq!(known(&other), 1);
}

#[tokio::test]
async fn a_reader_pays_for_its_page_and_can_skip_ahead() {
    const LIMIT: usize = 1 << 20;
    let (node, budget) = (node().await, Budget::new("bytes", LIMIT, LIMIT));
    grow(&node, "a", 3, 100_000).await;
    let mut reader = Reader::from_start(StreamId::new("a"));
    reader.charge_to(&budget, Some(AgentId::new("reader")));
    let has_room_beside = |bytes| {
        let _other = budget.charge(&None, bytes);
        budget.try_take(&Some(AgentId::new("third")), 1).is_ok()
    };

    let left = LIMIT - 2 * reader.fetch(&*node.store).await.unwrap();
    assert!(has_room_beside(left - 1) && !has_room_beside(left));
    reader.skip_to(3);
    assert!(has_room_beside(LIMIT - 1));
    assert!(reader.next_sealed(&*node.store).await.unwrap().is_none());
}

#[test]
fn only_damage_is_taken_for_a_missing_stream() {
    let passes = |fault| {
        let unreadable = Head::start(StreamId::new("a")).fault_ahead(fault);
        unless_damaged::<()>(Err(Error::Unreadable(unreadable))).is_ok()
    };
    assert!(passes(Fault::WrongHash) && !passes(Fault::NewerRelease));
}
