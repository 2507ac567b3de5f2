//! Searches by entries that each have many streams, and few together.

use std::sync::Arc;

use macp_conformance::{InProcess, refunds, sample::LEAD};
use macp_runtime::{
    engine::{DecisionQuery, Options},
    log::{IndexEntry, IndexUpdate, Scope, Series, SeriesNumber},
    store::{Maintenance, Records, Search, SeriesSearch, SqliteStore, Store, Write},
};
use macp_types::{
    Timestamp,
    gate::{Facet, Status},
};

use crate::{
    gate::{Desk, who},
    store::write,
};

/// The lowest scope and the highest, where arithmetic would overflow.
fn scopes() -> [Scope; 2] {
    [i64::MIN, i64::MAX].map(|entry| Scope::around(IndexEntry(entry)))
}

fn entry(column: usize, value: u64) -> IndexEntry {
    IndexEntry::new("column", &format!("{column}:{value}"))
}

/// Repeatable noise.
fn noise(seed: u64, below: u64) -> u64 {
    IndexEntry::new("noise", &seed.to_string()).0.unsigned_abs() % below
}

/// Three values that are mostly equal. One scope holds all rows, and the other every third.
struct Row {
    number: u64,
    values: [u64; 3],
}

impl Row {
    fn new(number: u64, version: u64) -> Self {
        let seed = (number * 2 + version) * 8;
        let values = [1, 2, 3].map(|column| {
            if noise(seed + column, 40) == 0 { noise(seed + column + 3, 3) } else { noise(seed, 3) }
        });
        Self { number, values }
    }

    fn name(&self) -> String {
        format!("row-{}", self.number)
    }

    fn began(&self) -> Timestamp {
        Timestamp((self.number / 2).cast_signed())
    }

    /// Different series share numbers here, and the lowest number is among them.
    fn series(&self) -> Series {
        let [a, b, c] = self.values;
        let entries = self.values.iter().enumerate().map(|(column, it)| entry(column, *it));
        let number = SeriesNumber(((a * 9 + b * 3 + c) % 17).cast_signed());
        Series { number, entries: entries.collect() }
    }

    fn entries(&self) -> Vec<IndexEntry> {
        let (Series { number, mut entries }, [all, some]) = (self.series(), scopes());
        entries.push(all.entry(number));
        if self.number.is_multiple_of(3) {
            entries.extend([entry(3, 0), some.entry(number)]);
        }
        entries
    }

    fn write(&self, before: Option<&Self>) -> Write {
        let index = IndexUpdate {
            began: self.began(),
            added: self.entries(),
            removed: before.map(Self::entries).unwrap_or_default(),
            series: Some(self.series()),
            ..IndexUpdate::default()
        };
        Write { index: Some(index), ..write(&self.name(), before.is_some().into(), &["x"]) }
    }
}

async fn all_pages(store: &dyn Store, mut search: Search) -> Vec<String> {
    let mut found = Vec::new();
    loop {
        let page = store.search(search.clone()).await.unwrap();
        found.extend(page.iter().map(|hit| hit.stream.to_string()));
        assert!(page.len() <= search.limit as usize);
        match page.last() {
            Some(last) if page.len() == search.limit as usize => search.after = Some(last.place),
            _ => return found,
        }
    }
}

/// Part of what every store must do.
pub(crate) async fn searches_by_series_agree_with_a_filter(store: &dyn Store) {
    // It matches, but is in no series. So only a walk along all the rows would come to it.
    let added = vec![entry(0, 0), entry(1, 1)];
    let index = Some(IndexUpdate { began: Timestamp(-1), added, ..IndexUpdate::default() });
    store.append(vec![Write { index, ..write("row-outside", 0, &["x"]) }]).await.unwrap();

    let mut rows: Vec<_> = (0..1200).map(|number| Row::new(number, 0)).collect();
    store.append(rows.iter().map(|row| row.write(None)).collect()).await.unwrap();
    // Few enough that SQLite leaves them in its backlog.
    let changes = rows.iter_mut().step_by(7).map(|row| {
        let before = std::mem::replace(row, Row::new(row.number, 1));
        row.write(Some(&before))
    });
    store.append(changes.collect()).await.unwrap();

    let mut total = 0;
    for case in 0..81 {
        let [a, b, c, shape] = [1, 3, 9, 27].map(|digit| case / digit % 3);
        let (scope, own) = match shape {
            0 => (scopes()[1], Some(vec![entry(3, 0)])),
            _ => (scopes()[0], None),
        };
        let mut shared = vec![vec![entry(0, a)], vec![entry(1, b), entry(2, c)]];
        shared.extend((shape == 1).then(|| vec![entry(2, c)]));
        let search = Search {
            all_of: shared.iter().cloned().chain(own).collect(),
            began: Timestamp(20 * c.cast_signed())..Timestamp(590),
            after: None,
            limit: [3, 7, 1000][usize::try_from(noise(case, 3)).unwrap()],
            series: Some(SeriesSearch { scope, all_of: shared }),
        };
        let matches = |row: &&Row| {
            let entries = row.entries();
            search.began.contains(&row.began())
                && search.all_of.iter().all(|any_of| any_of.iter().any(|it| entries.contains(it)))
        };
        let expected: Vec<_> = rows.iter().rev().filter(matches).map(Row::name).collect();
        total += expected.len();
        assert_eq!(all_pages(store, search).await, expected, "case {case}");
    }
    assert!(total > 1000, "{total}");

    let all_of = vec![vec![entry(0, 0)], vec![entry(1, 1)]];
    let series = |all_of| Some(SeriesSearch { scope: scopes()[0], all_of });
    let mut found = Vec::new();
    for series in [None, series(all_of.clone()), series(Vec::new())] {
        let (all_of, began) = (all_of.clone(), Timestamp::MIN..Timestamp::MAX);
        let search = Search { all_of, began, after: None, limit: 1000, series };
        found.push(all_pages(store, search).await);
    }
    assert_eq!(found[0], found[2]);
    assert_eq!(found[0].pop().unwrap(), "row-outside");
    assert_eq!(found[0], found[1]);
}

#[tokio::test]
async fn a_series_whose_commit_failed_is_written_with_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let (store, row) = (SqliteStore::open(folder.path()).unwrap(), Row::new(0, 0));
    let db = rusqlite::Connection::open(folder.path().join("macp.db")).unwrap();
    let fail = "CREATE TRIGGER fail BEFORE INSERT ON records BEGIN SELECT raise(ABORT, 'no'); END";
    db.execute_batch(fail).unwrap();
    store.append(vec![row.write(None)]).await.unwrap_err();
    assert_eq!(store.holds_series(&row.series()).await, Ok(false));
    db.execute_batch("DROP TRIGGER fail").unwrap();
    store.append(vec![row.write(None)]).await.unwrap();
    assert_eq!(store.holds_series(&row.series()).await, Ok(true));
}

#[tokio::test]
async fn decisions_behind_many_that_half_match_are_found_by_their_series() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(SqliteStore::open(folder.path()).unwrap());
    let desk = Desk(InProcess::on(store, Options::default()).await.unwrap());
    desk.publish(refunds::POLICY).await;
    let ask = async |requester: &str, amount: u32, resource: &str| {
        let mut request = refunds::request(amount);
        request.action.resource = resource.into();
        desk.wait(1);
        desk.0.engine.decide(&who(requester), request).await.unwrap().0
    };
    let (rejected, pending) = (ask("admin", 180, "rare").await, ask("admin", 180, "rare").await);
    desk.act("lead", &rejected, refunds::reject(&rejected)).await;
    for _ in 0..60 {
        ask("admin", 5, "rare").await;
        let other = ask(LEAD, 180, "other").await;
        desk.act("lead", &other, refunds::reject(&other)).await;
        ask(LEAD, 180, "other").await;
    }

    let by = |facet, value| DecisionQuery::default().with(facet, value);
    let (mut waiting, mut inbox) = (by(Facet::Person, "admin"), by(Facet::Resource, "rare"));
    (waiting.status, inbox.awaiting_me) = (Some(Status::Pending), true);
    let cases = [
        ("observer", by(Facet::Requester, "admin").with(Facet::Approver, "lead"), &rejected),
        ("auditor", by(Facet::Resource, "rare").with(Facet::Approver, "lead"), &rejected),
        ("auditor", by(Facet::Person, "admin").with(Facet::Approver, "lead"), &rejected),
        ("observer", waiting, &pending),
        ("peer", inbox, &pending),
    ];
    let found = async |reader, query| -> Vec<_> {
        let page = desk.0.engine.decisions(&who(reader), query).await.unwrap();
        page.decisions.into_iter().map(|view| view.record).collect()
    };
    for (reader, query, expected) in &cases {
        assert_eq!(found(reader, query).await, std::slice::from_ref(&expected.record), "{query:?}");
    }
    // This shows that no search walked past all the others.
    let db = rusqlite::Connection::open(folder.path().join("macp.db")).unwrap();
    db.execute_batch("DELETE FROM series").unwrap();
    for (reader, query, _) in &cases {
        assert_eq!(found(reader, query).await, [], "{query:?}");
    }
}
