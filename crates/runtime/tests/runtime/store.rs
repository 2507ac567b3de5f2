//! What every store must do.

use std::sync::Arc;

use futures_util::future::join_all;
use macp_runtime::{
    log::{Sealed, StreamId},
    store::{Index, Page, Store, StoreError, Write},
};
use macp_types::Timestamp;

pub(crate) async fn suite(store: Arc<dyn Store>) {
    appends_are_conditional(&*store).await;
    appends_are_atomic_across_streams(&*store).await;
    a_conflict_spares_its_neighbours(&*store).await;
    long_streams_are_read_in_pages(&*store).await;
    deadlines_are_indexed(&*store).await;
}

pub(crate) fn write(stream: &str, expected: u64, bodies: &[&str]) -> Write {
    let sealed = |(position, body): (u64, &&str)| Sealed {
        position,
        hash: [7; 32],
        body: body.as_bytes().into(),
    };
    let records = (expected + 1..).zip(bodies).map(sealed).collect();
    Write { stream: StreamId::new(stream), expected, records, index: None }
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
        Page { records: write("a", 1, &["2", "3"]).records, end: 3 }
    );
    assert_eq!(read(store, "a", 3).await, Page { records: vec![], end: 3 });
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
    assert_eq!(outcomes.iter().filter(|it| it.is_ok()).count(), 20);
    assert!(outcomes.iter().all(|it| !matches!(it, Err(StoreError::Failed(_)))));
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
        let index = Some(Index { due: due.map(Timestamp) });
        store.append(vec![Write { index, ..write(stream, expected, &["x"]) }])
    };
    let due = async |now, limit| {
        let due = store.due(Timestamp(now), limit).await.unwrap();
        due.iter().map(StreamId::as_str).collect::<Vec<_>>().join(" ")
    };
    due_at("late", 0, Some(20)).await.unwrap();
    due_at("soon", 0, Some(10)).await.unwrap();
    store.append(vec![write("soon", 1, &["keeps its entry"])]).await.unwrap();
    assert_eq!([due(9, 9).await, due(20, 9).await, due(20, 1).await], ["", "soon late", "soon"]);

    store.postpone(&StreamId::new("soon"), Timestamp(30)).await.unwrap();
    due_at("late", 1, None).await.unwrap();
    assert_eq!([due(29, 9).await, due(30, 9).await], ["", "soon"]);
}
