//! What every store must do.

use std::sync::Arc;

use futures_util::future::join_all;
use macp_runtime::{
    log::{IndexEntry, IndexUpdate, Leaf, Sealed, StreamId},
    store::{ActiveQuery, Expiring, Page, Search, Store, StoreError, Write},
};
use macp_types::Timestamp;

pub(crate) async fn suite(store: Arc<dyn Store>) {
    appends_are_conditional(&*store).await;
    appends_are_atomic_across_streams(&*store).await;
    a_conflict_spares_its_neighbours(&*store).await;
    long_streams_are_read_in_pages(&*store).await;
    deadlines_are_indexed(&*store).await;
    the_feed_holds_what_is_announced(&*store).await;
    one_of_many_writers_adds_each_leaf(&*store).await;
    a_quota_holds_under_a_race(&*store).await;
    history_can_be_replaced(&*store).await;
    listings_agree_with_a_filter(&*store).await;
    crate::series::searches_by_series_agree_with_a_filter(&*store).await;
    a_repair_leaves_a_stream_alone_that_has_grown(&*store).await;
    housekeeping_is_swapped_and_lapses(&*store).await;
}

pub(crate) fn write(stream: &str, expected: u64, bodies: &[&str]) -> Write {
    let sealed = |(position, body): (u64, &&str)| Sealed {
        position,
        hash: [7; 32],
        body: body.as_bytes().into(),
    };
    let records = (expected + 1..).zip(bodies).map(sealed).collect();
    Write {
        stream: StreamId::new(stream),
        expected,
        records,
        index: None,
        announced: false,
        replaces_history: false,
        attachment: None,
        quota: None,
        valid_until: None,
    }
}

async fn read(store: &dyn Store, stream: &str, after: u64) -> Page {
    store.read(&StreamId::new(stream), after).await.unwrap()
}

fn conflict(stream: &str) -> Result<(), StoreError> {
    Err(StoreError::Conflict(StreamId::new(stream)))
}

async fn appends_are_conditional(store: &dyn Store) {
    assert_eq!(read(store, "a", 0).await, Page::default());
    assert_eq!(store.append(vec![write("a", 1, &["x"])]).await, conflict("a"));
    store.append(vec![write("a", 0, &["1", "2"])]).await.unwrap();
    for stale in [0, 1, 3] {
        assert_eq!(store.append(vec![write("a", stale, &["x"])]).await, conflict("a"));
    }
    store.append(vec![write("a", 2, &["3"])]).await.unwrap();
    assert_eq!(
        read(store, "a", 1).await,
        Page { records: write("a", 1, &["2", "3"]).records, end: 3, discarded: 0 }
    );
    assert_eq!(read(store, "a", 3).await, Page { records: vec![], end: 3, discarded: 0 });
}

async fn appends_are_atomic_across_streams(store: &dyn Store) {
    store
        .append(vec![write("b", 0, &["1"]), write("c", 0, &["1"]), write("absent", 0, &[])])
        .await
        .unwrap();
    assert_eq!(
        store.append(vec![write("b", 1, &["2"]), write("c", 0, &["x"])]).await,
        conflict("c")
    );
    assert_eq!(store.append(vec![write("b", 1, &["2"]), write("c", 0, &[])]).await, conflict("c"));
    assert_eq!(store.ends(&["c", "absent", "a"].map(StreamId::new)).await, Ok(vec![1, 0, 3]));
    assert_eq!(read(store, "b", 0).await.end, 1);

    store.append(vec![write("b", 1, &["2"]), write("c", 1, &[])]).await.unwrap();
    for (stream, end) in [("b", 2), ("c", 1), ("absent", 0)] {
        assert_eq!(read(store, stream, 0).await.end, end, "{stream}");
    }
}

async fn a_conflict_spares_its_neighbours(store: &dyn Store) {
    let racers =
        (0..200).map(|n| store.append(vec![write(&format!("race-{}", n % 20), 0, &["won"])]));
    let outcomes = join_all(racers).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 20);
    assert!(outcomes.iter().all(|outcome| !matches!(outcome, Err(StoreError::Failed(_)))));
}

async fn long_streams_are_read_in_pages(store: &dyn Store) {
    let body = "x".repeat(100_000);
    let written = write("long", 0, &[body.as_str(); 20]);
    store.append(vec![written.clone()]).await.unwrap();
    let mut records = Vec::new();
    while records.len() < 20 {
        let page = read(store, "long", records.len() as u64).await;
        assert!((1..10).contains(&page.records.len()) && page.end == 20);
        records.extend(page.records);
    }
    assert!(records == written.records);
}

async fn deadlines_are_indexed(store: &dyn Store) {
    let due_at = |stream, expected, due: Option<i64>| {
        let index = Some(IndexUpdate { due: due.map(Timestamp), ..IndexUpdate::default() });
        store.append(vec![Write { index, ..write(stream, expected, &["x"]) }])
    };
    let due = async |now, limit| {
        let due = store.due("", Timestamp(now), limit).await.unwrap();
        due.iter().map(StreamId::as_str).collect::<Vec<_>>().join(" ")
    };
    due_at("late", 0, Some(20)).await.unwrap();
    due_at("soon", 0, Some(10)).await.unwrap();
    store.append(vec![write("soon", 1, &["keeps its entry"])]).await.unwrap();
    assert_eq!([due(9, 9).await, due(20, 9).await, due(20, 1).await], ["", "soon late", "soon"]);

    assert_eq!(store.due("la", Timestamp(20), 9).await, Ok(vec![StreamId::new("late")]));

    store.postpone(&StreamId::new("soon"), Timestamp(30)).await.unwrap();
    due_at("late", 1, None).await.unwrap();
    assert_eq!([due(29, 9).await, due(30, 9).await], ["", "soon"]);
}

async fn one_of_many_writers_adds_each_leaf(store: &dyn Store) {
    let (start, stream) = (store.feed_end().await.unwrap(), StreamId::new("audited"));
    store
        .append(vec![Write { announced: true, ..write("audited", 0, &["a", "b", "c"]) }])
        .await
        .unwrap();
    let announced = store.feed(start).await.unwrap().records;
    let leaves = |writer: u8| -> Vec<_> {
        let leaf = |(index, announced): (u64, &macp_runtime::store::Announced)| Leaf {
            index,
            sequence: announced.cursor.0,
            stream: stream.clone(),
            position: index + 1,
            record_hash: [writer; 32],
            subtrees: vec![writer],
        };
        (0..).zip(&announced).map(leaf).take(2).collect()
    };
    assert_eq!(store.last_leaf().await, Ok(None));
    let added = join_all((0..8).map(|writer| store.add_leaves(leaves(writer)))).await;
    let winners: Vec<_> = (0..).zip(added).filter(|(_, added)| added.clone().unwrap()).collect();
    let [(winner, _)] = winners[..] else { panic!("{winners:?}") };

    let mut stored = store.leaves(vec![1, 0, 2]).await.unwrap();
    stored.sort_by_key(|leaf| leaf.index);
    assert_eq!(stored, leaves(winner));
    assert_eq!(store.last_leaf().await, Ok(stored.pop()));
    assert_eq!(
        (store.leaf_of(&stream, 2).await, store.leaf_of(&stream, 3).await),
        (Ok(Some(1)), Ok(None))
    );
}

async fn the_feed_holds_what_is_announced(store: &dyn Store) {
    let (mut cursor, large) = (store.feed_end().await.unwrap(), "x".repeat(200_000));
    for position in 0..6 {
        let write = Write { announced: position != 2, ..write("news", position, &[&large]) };
        store.append(vec![write]).await.unwrap();
    }
    let mut positions = Vec::new();
    while positions.len() < 5 {
        let page = store.feed(cursor).await.unwrap();
        assert!(page.records.len() < 5 && page.next >= cursor);
        positions.extend(page.records.iter().map(|announced| announced.record.position));
        cursor = page.next;
    }
    assert_eq!(positions, [1, 2, 4, 5, 6]);
    assert_eq!(store.feed(cursor).await.unwrap().records, []);
}

async fn a_quota_holds_under_a_race(store: &dyn Store) {
    let label = IndexEntry::new("test", "scarce");
    let take = |n| {
        let index = Some(IndexUpdate { added: vec![label], ..IndexUpdate::default() });
        store.append(vec![Write {
            index,
            quota: Some((label, 3)),
            ..write(&format!("quota-{n}"), 0, &["x"])
        }])
    };
    let outcomes = join_all((0..20).map(take)).await;
    assert_eq!(
        outcomes.iter().filter(|outcome| **outcome == Err(StoreError::QuotaReached(3))).count(),
        17
    );

    assert_eq!((store.count(label, 9).await, store.count(label, 2).await), (Ok(3), Ok(2)));

    let winner = format!("quota-{}", outcomes.iter().position(Result::is_ok).unwrap());
    let index = Some(IndexUpdate { removed: vec![label], ..IndexUpdate::default() });
    store.append(vec![Write { index, ..write(&winner, 1, &["x"]) }]).await.unwrap();
    take(20).await.unwrap();
}

async fn history_can_be_replaced(store: &dyn Store) {
    let index = Some(IndexUpdate { active_until: Some(Timestamp(-5)), ..IndexUpdate::default() });
    store.append(vec![Write { index, ..write("old", 0, &["1", "2"]) }]).await.unwrap();
    assert_eq!(store.inactive(Timestamp(-5), 9).await, Ok(vec![]));
    assert_eq!(store.inactive(Timestamp(0), 9).await, Ok(vec![StreamId::new("old")]));

    let summary = Write {
        index: Some(IndexUpdate::default()),
        replaces_history: true,
        ..write("old", 2, &["3"])
    };
    store.append(vec![summary.clone()]).await.unwrap();
    assert_eq!(
        read(store, "old", 0).await,
        Page { records: summary.records, end: 3, discarded: 2 }
    );
    assert_eq!(store.inactive(Timestamp(0), 9).await, Ok(vec![]));
}

/// Stream `n` began at `n / 3`, was active until `n`, and has a label for each of its divisors.
async fn listings_agree_with_a_filter(store: &dyn Store) {
    const DIVISORS: [i64; 5] = [1, 2, 3, 7, 199];
    let name = |n: i64| format!("listed-{:04}", n * 7919 % 1009);
    let label = |divisor: &i64| IndexEntry::new("divisor", &divisor.to_string());
    let writes = (1..1000).map(|n| {
        let added = DIVISORS.iter().filter(|divisor| n % **divisor == 0).map(label).collect();
        let index = IndexUpdate {
            began: Timestamp(n / 3),
            active_until: Some(Timestamp(n)),
            added,
            ..IndexUpdate::default()
        };
        Write { index: Some(index), ..write(&name(n), 0, &["x"]) }
    });
    store.append(writes.collect()).await.unwrap();

    for all_of in
        [&[&[1][..]][..], &[&[2], &[3]], &[&[7, 199], &[2], &[1]], &[&[7], &[199]], &[&[]]]
    {
        let matches = |n: &i64| {
            (30..900).contains(n)
                && all_of.iter().all(|any| any.iter().any(|divisor| n % divisor == 0))
        };
        let (mut found, mut after) = (Vec::new(), None);
        loop {
            let all_of = all_of.iter().map(|any| any.iter().map(label).collect()).collect();
            let page = store
                .search(Search {
                    all_of,
                    began: Timestamp(10)..Timestamp(300),
                    after,
                    limit: 50,
                    series: None,
                })
                .await
                .unwrap();
            found.extend(page.iter().map(|hit| hit.stream.to_string()));
            let Some(last) = page.last() else { break };
            after = Some(last.place);
        }
        assert_eq!(
            found,
            (1..1000).rev().filter(matches).map(name).collect::<Vec<_>>(),
            "{all_of:?}"
        );
    }

    for (since, divisor) in
        [(1, None), (990, None), (1, Some(199)), (500, Some(7)), (995, Some(2)), (5000, None)]
    {
        let mut expected: Vec<_> =
            (since..1000).filter(|n| n % divisor.unwrap_or(1) == 0).map(name).collect();
        expected.sort();
        let mut found = vec![String::new()];
        loop {
            let after = StreamId::new(found.last().unwrap());
            let page = store
                .active(ActiveQuery {
                    since: Timestamp(since),
                    entry: divisor.as_ref().map(label),
                    after,
                    limit: 4,
                })
                .await
                .unwrap();
            found.extend(page.iter().map(|(stream, _)| stream.to_string()));
            if page.len() < 4 {
                break;
            }
        }
        assert_eq!(found[1..], expected, "{since} {divisor:?}");
    }
}

async fn housekeeping_is_swapped_and_lapses(store: &dyn Store) {
    let note = |value: u8| Some(Expiring { value: vec![value], expires: Timestamp(10) });
    let outcomes =
        join_all((0..20).map(|value| store.compare_and_swap("n", None, note(value), Timestamp(0))))
            .await;
    let winners: Vec<u8> =
        (0..20).filter(|value| outcomes[usize::from(*value)] == Ok(true)).collect();
    assert_eq!((winners.len(), store.get("n", Timestamp(9)).await), (1, Ok(Some(winners.clone()))));

    assert_eq!(store.compare_and_swap("n", Some(vec![99]), note(1), Timestamp(0)).await, Ok(false));
    assert_eq!(store.compare_and_swap("n", Some(winners), note(50), Timestamp(0)).await, Ok(true));
    assert_eq!(store.get("n", Timestamp(10)).await, Ok(None));
    assert_eq!(
        store.compare_and_swap("n", Some(vec![50]), note(1), Timestamp(10)).await,
        Ok(false)
    );
    assert_eq!(store.compare_and_swap("n", None, note(51), Timestamp(10)).await, Ok(true));
    assert_eq!(store.compare_and_swap("n", Some(vec![51]), None, Timestamp(0)).await, Ok(true));
    assert_eq!(store.get("n", Timestamp(0)).await, Ok(None));
}

async fn a_repair_leaves_a_stream_alone_that_has_grown(store: &dyn Store) {
    let scan = async || store.scan_indexes(0, 10_000).await.unwrap().pop().unwrap();
    store.append(vec![write("repaired", 0, &["1"])]).await.unwrap();
    let stale = scan().await;
    let mut wanted = stale.index.clone();
    (wanted.entries, wanted.announced) = (vec![(IndexEntry(1), wanted.began)], vec![1]);
    store.append(vec![write("repaired", 1, &["2"])]).await.unwrap();
    assert_eq!(store.replace_indexes(vec![(stale.clone(), wanted.clone())]).await, Ok(1));
    assert_eq!(scan().await.index, stale.index);
    assert_eq!(store.replace_indexes(vec![(scan().await, wanted.clone())]).await, Ok(0));
    assert_eq!(scan().await.index, wanted);
}
