//! Group commit: the appends that queue during one commit share the next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use macp_types::Timestamp;
use postgres_types::ToSql;
use tokio::sync::{mpsc, oneshot};

use super::{
    news::Outbox,
    pool::{Failure, Pool},
};
use crate::{
    log::{IndexEntry, IndexUpdate, Series, StreamId},
    store::{Attachment, StoreError, Write},
};

const QUEUE: usize = 512;
/// Each takes a slot of the database's lock table for each of its streams.
const BATCH_APPENDS: usize = 128;
const BATCH_BYTES: usize = 8 * 1024 * 1024;

type Outcome = Result<(), StoreError>;
/// Keys of advisory locks, in the order that they are taken, and whether each is exclusive.
type Locks = BTreeMap<i64, bool>;

pub(super) struct Writer(mpsc::Sender<Job>);

struct Job {
    writes: Vec<Write>,
    locks: Locks,
    done: oneshot::Sender<Outcome>,
}

#[derive(Debug, ToSql)]
#[postgres(name = "lock")]
struct LockRow {
    key: i64,
    exclusive: bool,
}

/// `first_record`, like a record's `write`, counts from 1, as the database's arrays do.
#[derive(Debug, ToSql)]
#[postgres(name = "write")]
struct WriteRow<'a> {
    append: i32,
    name: &'a str,
    expected: i64,
    records: i32,
    first_record: i32,
    indexed: bool,
    began: i64,
    due_at: Option<i64>,
    active_until: Option<i64>,
    added: Vec<i64>,
    removed: Vec<i64>,
    replaces_history: bool,
    quota_label: Option<i64>,
    quota: Option<i64>,
    valid_until: Option<i64>,
}

#[derive(Debug, ToSql)]
#[postgres(name = "new_record")]
struct RecordRow<'a> {
    write: i32,
    position: i64,
    announced: bool,
    hash: &'a [u8],
    body: &'a [u8],
}

#[derive(Debug, ToSql)]
#[postgres(name = "attachment")]
struct AttachmentRow<'a> {
    write: i32,
    value: Option<&'a [u8]>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, ToSql)]
#[postgres(name = "series")]
pub(super) struct SeriesRow {
    label: i64,
    number: i64,
}

/// Each row once, since the streams of a batch are mostly alike.
pub(super) fn series_rows<'a>(all: impl IntoIterator<Item = &'a Series>) -> Vec<SeriesRow> {
    let rows = all.into_iter().flat_map(|series| {
        series.entries.iter().map(|entry| SeriesRow { label: entry.0, number: series.number.0 })
    });
    rows.collect::<BTreeSet<_>>().into_iter().collect()
}

impl Writer {
    /// It ends when it is dropped and the queue is empty.
    pub(super) fn start(pool: Pool, outbox: Outbox) -> Self {
        let (queue, mut jobs) = mpsc::channel::<Job>(QUEUE);
        tokio::spawn(async move {
            let mut waiting = VecDeque::new();
            loop {
                if waiting.is_empty() {
                    let Some(job) = jobs.recv().await else { return };
                    waiting.push_back(job);
                }
                waiting.extend(
                    std::iter::from_fn(|| jobs.try_recv().ok())
                        .take(QUEUE.saturating_sub(waiting.len())),
                );
                let batch = take_batch(&mut waiting);
                let outcomes = commit(&pool, &batch).await;
                for (job, outcome) in batch.into_iter().zip(outcomes) {
                    if outcome.is_ok() {
                        outbox.changed(
                            job.writes
                                .into_iter()
                                .filter(|write| !write.records.is_empty())
                                .map(|write| write.stream),
                        );
                    }
                    let _ = job.done.send(outcome);
                }
            }
        });
        Self(queue)
    }

    pub(super) async fn append(&self, writes: Vec<Write>) -> Outcome {
        let mut locks = Locks::new();
        for write in &writes {
            *locks.entry(lock_key(&write.stream)).or_default() |= !write.records.is_empty();
            locks.extend(write.quota.map(|(label, _)| (label.0 | i64::MIN, true)));
        }
        let (stopped, (done, outcome)) =
            (|| StoreError::Failed("its writer has stopped".into()), oneshot::channel());
        self.0.send(Job { writes, locks, done }).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

/// Negative keys keep clear of the schema's other locks. A lock, unlike a row, can also stand for a
/// stream that does not exist yet.
pub(super) fn lock_key(stream: &StreamId) -> i64 {
    IndexEntry::new("lock", stream.as_str()).0 | i64::MIN
}

/// The oldest appends that do not depend on each other. The rest keep their turn for the next batch.
fn take_batch(waiting: &mut VecDeque<Job>) -> Vec<Job> {
    let (mut batch, mut claimed, mut bytes) = (Vec::new(), Locks::new(), 0);
    for job in std::mem::take(waiting) {
        let clashes = job
            .locks
            .iter()
            .any(|(key, exclusive)| claimed.get(key).is_some_and(|other| *other || *exclusive));
        merge(&mut claimed, &job.locks);
        if clashes || batch.len() == BATCH_APPENDS || bytes > BATCH_BYTES {
            waiting.push_back(job);
        } else {
            bytes += job
                .writes
                .iter()
                .flat_map(|write| &write.records)
                .map(|record| record.body.len())
                .sum::<usize>();
            batch.push(job);
        }
    }
    batch
}

fn merge(locks: &mut Locks, more: &Locks) {
    for (key, exclusive) in more {
        *locks.entry(*key).or_default() |= exclusive;
    }
}

async fn commit(pool: &Pool, batch: &[Job]) -> Vec<Outcome> {
    let failure = match together(pool, batch).await {
        Ok(outcomes) => return outcomes,
        Err(failure) => failure,
    };
    // Bad data or a broken constraint rolled the batch back, and only one append is to blame.
    let code = if let Failure::Postgres(error) = &failure {
        error.code().map_or("", |state| state.code())
    } else {
        ""
    };
    if batch.len() > 1 && ["22", "23", "XX"].iter().any(|class| code.starts_with(class)) {
        let mut outcomes = Vec::new();
        for alone in batch.chunks(1) {
            outcomes.extend(Box::pin(commit(pool, alone)).await);
        }
        return outcomes;
    }
    let error = StoreError::from(failure);
    tracing::debug!(%error, appends = batch.len(), "a commit failed");
    vec![Err(error); batch.len()]
}

async fn together(pool: &Pool, batch: &[Job]) -> Result<Vec<Outcome>, Failure> {
    let (mut locks, mut writes, mut records, mut origins) =
        (Locks::new(), Vec::new(), Vec::new(), Vec::new());
    let mut attachments = Vec::new();
    for (number, job) in batch.iter().enumerate() {
        merge(&mut locks, &job.locks);
        for write in &job.writes {
            origins.push((number, write));
            writes.push(WriteRow::new(number, write, records.len() + 1));
            attachments.extend(write.attachment.as_ref().map(|change| AttachmentRow {
                write: small(writes.len()),
                value: match change {
                    Attachment::Keep(value) => Some(value),
                    Attachment::Erase => None,
                },
            }));
            records.extend(write.records.iter().map(|record| RecordRow {
                write: small(writes.len()),
                position: record.position.cast_signed(),
                announced: write.announced,
                hash: &record.hash,
                body: &record.body,
            }));
        }
    }
    let locks: Vec<_> =
        locks.into_iter().map(|(key, exclusive)| LockRow { key, exclusive }).collect();
    let mut outcomes = vec![Ok(()); batch.len()];
    let series =
        series_rows(origins.iter().filter_map(|(_, write)| write.index.as_ref()?.series.as_ref()));
    let refusals = if attachments.is_empty() && series.is_empty() {
        pool.query("SELECT * FROM macp.append_batch($1, $2, $3)", &[&locks, &writes, &records])
            .await?
    } else {
        let sql = "SELECT * FROM macp.append_with($1, $2, $3, $4, $5)";
        pool.query(sql, &[&locks, &writes, &records, &attachments, &series]).await?
    };
    for row in refusals {
        let refused = usize::try_from(row.try_get::<_, i32>(0)? - 1)
            .ok()
            .and_then(|index| origins.get(index));
        let Some((outcome, write)) =
            refused.and_then(|(number, write)| Some((outcomes.get_mut(*number)?, write)))
        else {
            continue;
        };
        // A conflict comes first, since deciding again may make the rest moot.
        if !matches!(outcome, Err(StoreError::Conflict(_))) {
            *outcome = Err(match (row.try_get(1)?, write.quota) {
                ("lapsed", _) => StoreError::Lapsed(Timestamp(row.try_get(2)?)),
                ("quota", Some((_, limit))) => StoreError::QuotaReached(limit),
                _ => StoreError::Conflict(write.stream.clone()),
            });
        }
    }
    Ok(outcomes)
}

impl<'a> WriteRow<'a> {
    fn new(append: usize, write: &'a Write, first_record: usize) -> Self {
        let unindexed = IndexUpdate::default();
        let IndexUpdate { began, due, active_until, added, removed, series: _ } =
            write.index.as_ref().unwrap_or(&unindexed);
        Self {
            append: small(append),
            name: write.stream.as_str(),
            expected: write.expected.cast_signed(),
            records: small(write.records.len()),
            first_record: small(first_record),
            indexed: write.index.is_some(),
            began: began.0,
            due_at: due.map(|time| time.0),
            active_until: active_until.map(|time| time.0),
            added: added.iter().map(|entry| entry.0).collect(),
            removed: removed.iter().map(|entry| entry.0).collect(),
            replaces_history: write.replaces_history,
            quota_label: write.quota.map(|(label, _)| label.0),
            quota: write.quota.map(|(_, limit)| limit.into()),
            valid_until: write.valid_until.map(|time| time.0),
        }
    }
}

/// A batch's bounds keep its counts far below this type's.
fn small(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
