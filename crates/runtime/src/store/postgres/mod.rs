//! The store that many nodes share.

mod connect;
mod copy;
mod maintenance;
mod news;
mod parameters;
mod pool;
mod schema;
mod standby;
mod tls;
mod tree;
mod writer;

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use connect::Database;
pub use connect::DatabaseUrl;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use macp_types::Timestamp;
use news::Outbox;
use parking_lot::Mutex;
use pool::{Pool, Values};
use postgres_types::ToSql;
use tokio::{sync::mpsc, task::JoinSet};
use tokio_postgres::Row;
use writer::Writer;

use super::{
    ActiveQuery, Announced, Attachments, Cluster, Cursor, Expiring, Feed, FeedPage, Housekeeping,
    Indexes, News, PAGE_BYTES, Page, Records, Search, SearchHit, SeriesSearch, Store, StoreError,
    Write,
};
use crate::log::{IndexEntry, Sealed, SeriesNumber, StreamId};

/// Bulletins that wait to be handled. More are dropped.
const UNREAD_NEWS: usize = 64;

pub struct PostgresStore {
    pool: Pool,
    writer: Writer,
    outbox: Outbox,
    news: Mutex<Option<mpsc::Receiver<News>>>,
    runtime_id: String,
    /// It was opened without migrating it, and has neither a tree nor series.
    is_format_1: bool,
    /// They end when the store is dropped.
    tasks: JoinSet<()>,
}

impl PostgresStore {
    /// Connects, and makes or migrates the schema. It uses up to two connections beside the pool's.
    pub async fn open(url: impl Into<DatabaseUrl>, pool_size: usize) -> anyhow::Result<Self> {
        let database = Database::at(&url.into()).await?;
        let mut client = pool::unhurried(&database).await?;
        check_usable(&client).await?;
        let transaction = client.transaction().await?;
        schema::migrate(&transaction, &super::new_runtime_id()).await?;
        transaction.commit().await?;

        let mut store =
            Self::new(&database, pool_size, schema::meta(&*client, "runtime_id").await?)?;
        let (heard, news) = mpsc::channel(UNREAD_NEWS);
        store.news = Mutex::new(Some(news));
        store.tasks.spawn(standby::watch(store.pool.clone()));
        store.tasks.spawn(store.outbox.clone().send(store.pool.clone()));
        store.tasks.spawn(store.outbox.clone().listen(database, heard));
        Ok(store)
    }

    /// Connects to a store that exists, without migrating it or hearing of other nodes.
    pub async fn open_existing(url: impl Into<DatabaseUrl>) -> anyhow::Result<Self> {
        let database = Database::at(&url.into()).await?;
        Self::found_in(&database).await?.context("it holds no store")
    }

    /// The same, but a database in which a server could make a store is no error.
    pub(crate) async fn inspect(url: &DatabaseUrl) -> anyhow::Result<Option<Self>> {
        let database = Database::at(url).await?;
        check_usable(&*pool::unhurried(&database).await?).await?;
        Self::found_in(&database).await
    }

    async fn found_in(database: &Arc<Database>) -> anyhow::Result<Option<Self>> {
        let client = pool::unhurried(database).await?;
        let format = schema::format(&*client).await?;
        if format == 0 {
            return Ok(None);
        }
        let store = Self::new(database, 4, schema::meta(&*client, "runtime_id").await?)?;
        Ok(Some(Self { is_format_1: format == 1, ..store }))
    }

    fn new(database: &Arc<Database>, pool_size: usize, runtime_id: String) -> anyhow::Result<Self> {
        let outbox = Outbox::new();
        // Its own connection, so that no crowd of readers holds up a commit.
        let writer = Writer::start(Pool::new(database, 1)?, outbox.clone());
        Ok(Self {
            pool: Pool::new(database, pool_size)?,
            writer,
            outbox,
            news: Mutex::default(),
            runtime_id,
            is_format_1: false,
            tasks: JoinSet::new(),
        })
    }

    async fn rows<T>(
        &self,
        sql: &str,
        values: Values<'_>,
        read: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>, StoreError> {
        Ok(self.pool.query(sql, values).await?.iter().map(read).collect::<Result<_, _>>()?)
    }

    /// Each row is a record, or nulls, and then where its stream ends and up to where it was discarded.
    async fn page(&self, sql: &str, values: Values<'_>) -> Result<Page, StoreError> {
        let mut page = Page::default();
        for row in self.pool.query(sql, values).await? {
            (page.end, page.discarded) = (position(&row, 3)?, position(&row, 4)?);
            if row.try_get::<_, Option<i64>>(0)?.is_some() {
                page.records.push(sealed(&row)?);
            }
        }
        Ok(page)
    }

    async fn number(&self, sql: &str, values: Values<'_>) -> Result<i64, StoreError> {
        let numbers = self.rows(sql, values, |row| row.try_get(0)).await?;
        numbers
            .first()
            .copied()
            .ok_or_else(|| StoreError::Failed("PostgreSQL gave no answer".into()))
    }
}

async fn check_usable(client: &tokio_postgres::Client) -> anyhow::Result<()> {
    schema::check_rights(client).await?;
    Ok(standby::check(client).await?)
}

impl Store for PostgresStore {}

#[async_trait]
impl Records for PostgresStore {
    async fn append(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.writer.append(writes).await
    }

    async fn read(&self, stream: &StreamId, after: u64) -> Result<Page, StoreError> {
        let sql = "
            SELECT r.position, r.hash, r.body, s.position, s.discarded FROM macp.streams s LEFT JOIN LATERAL (
                SELECT *, sum(length(body)) OVER (ORDER BY position) AS bytes
                FROM macp.records WHERE stream = s.key AND position > $2 ORDER BY position LIMIT 1024
            ) r ON r.bytes <= $3 OR r.bytes = length(r.body)
            WHERE s.name = $1 ORDER BY r.position";
        self.page(sql, &[&stream.as_str(), &after.cast_signed(), &i64::from(PAGE_BYTES)]).await
    }

    async fn read_one(&self, stream: &StreamId, position: Option<u64>) -> Result<Page, StoreError> {
        let sql = "
            SELECT r.position, r.hash, r.body, s.position, s.discarded FROM macp.streams s LEFT JOIN LATERAL (
                SELECT * FROM macp.records WHERE stream = s.key AND position = coalesce($2, s.position) LIMIT 1
            ) r ON true WHERE s.name = $1";
        self.page(sql, &[&stream.as_str(), &position.map(u64::cast_signed)]).await
    }

    async fn ends(&self, streams: &[StreamId]) -> Result<Vec<u64>, StoreError> {
        let sql = r#"
            SELECT coalesce((SELECT position FROM macp.streams WHERE name = wanted COLLATE "C"), 0)
            FROM unnest($1::text[]) WITH ORDINALITY AS it (wanted, place) ORDER BY place"#;
        self.rows(sql, &[&streams.iter().map(StreamId::as_str).collect::<Vec<_>>()], |row| {
            position(row, 0)
        })
        .await
    }

    fn runtime_id(&self) -> &str {
        &self.runtime_id
    }
}

#[async_trait]
impl Attachments for PostgresStore {
    async fn attachment(&self, stream: &StreamId) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT value FROM macp.attachments WHERE stream = $1";
        Ok(self.rows(sql, &[&stream.as_str()], |row| row.try_get(0)).await?.pop())
    }
}

#[async_trait]
impl Indexes for PostgresStore {
    async fn due(
        &self,
        prefix: &'static str,
        now: Timestamp,
        limit: u32,
    ) -> Result<Vec<StreamId>, StoreError> {
        self.rows(
            "SELECT name FROM macp.streams WHERE due_at <= $1 AND strpos(name, $3) = 1 ORDER BY due_at LIMIT $2",
 &[&now.0, &i64::from(limit), &prefix],
            name,
        )
        .await
    }

    async fn postpone(&self, stream: &StreamId, until: Timestamp) -> Result<(), StoreError> {
        let sql = "
            UPDATE macp.streams SET
                due_at = CASE WHEN due_at < $1 THEN $1 ELSE due_at END,
                active_until = CASE WHEN active_until < $1 THEN $1 ELSE active_until END
            WHERE name = $2";
        Ok(self.pool.query(sql, &[&until.0, &stream.as_str()]).await.map(drop)?)
    }

    async fn search(&self, search: Search) -> Result<Vec<SearchHit>, StoreError> {
        let ((began, key), series) = (search.bound(), search.useful_series());
        let values: Values<'_> = &[
            &groups(&search.all_of),
            &search.began.start.0,
            &began,
            &key,
            &i64::from(search.limit),
            &series.map(|series| groups(&series.all_of)),
            &series.map(|series| series.scope.entry(SeriesNumber(0)).0),
            &SeriesNumber::MAX.0,
            &i64::from(SeriesSearch::PATIENCE),
        ];
        let sql = "SELECT * FROM macp.search($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        self.rows(sql, values, |row| {
            Ok(SearchHit {
                stream: name(row)?,
                place: (Timestamp(row.try_get(1)?), row.try_get(2)?),
                due: row.try_get::<_, Option<_>>(3)?.map(Timestamp),
            })
        })
        .await
    }

    async fn count(&self, entry: IndexEntry, limit: u32) -> Result<u32, StoreError> {
        let sql =
            "SELECT count(*) FROM (SELECT FROM macp.labels WHERE label = $1 LIMIT $2) counted";
        Ok(self.number(sql, &[&entry.0, &i64::from(limit)]).await?.try_into().unwrap_or(limit))
    }

    async fn active(&self, query: ActiveQuery) -> Result<Vec<(StreamId, Cursor)>, StoreError> {
        // Which index is best depends on the values, so the planner gets to see them.
        let filter = match query.entry {
            Some(_) => {
                "EXISTS (SELECT FROM macp.labels WHERE label = $4 AND began = s.began AND stream = s.key)"
            }
            None => "$4::bigint IS NULL",
        };
        let sql = format!(
            "SELECT name, key FROM macp.streams s WHERE active_until >= $1 AND name > $2 AND {filter} ORDER BY name LIMIT $3"
        );
        let rows = self
            .pool
            .query_afresh(
                &sql,
                &[
                    &query.since.0,
                    &query.after.as_str(),
                    &i64::from(query.limit),
                    &query.entry.map(|entry| entry.0),
                ],
            )
            .await?;
        rows.iter().map(|row| Ok((name(row)?, Cursor(row.try_get(1)?)))).collect()
    }

    async fn inactive(&self, cutoff: Timestamp, limit: u32) -> Result<Vec<StreamId>, StoreError> {
        self.rows(
            "SELECT name FROM macp.streams WHERE active_until < $1 ORDER BY active_until LIMIT $2",
            &[&cutoff.0, &i64::from(limit)],
            name,
        )
        .await
    }
}

#[async_trait]
impl Feed for PostgresStore {
    /// A cursor only ever names a committed record: after a crash, other numbers can be drawn again.
    async fn feed(&self, after: Cursor) -> Result<FeedPage, StoreError> {
        let sql = "
            SELECT position, hash, body, (SELECT name FROM macp.streams WHERE key = stream), sequence FROM (
                SELECT *, sum(length(body)) OVER (ORDER BY sequence) - length(body) AS bytes_before
                FROM macp.records WHERE announced AND sequence > $1 AND sequence <= $2 ORDER BY sequence LIMIT 512
            ) r WHERE bytes_before < $3 ORDER BY sequence";
        // Finding what is settled scans all the database's locks, and most reads find nothing new.
        let if_new = "
            SELECT CASE WHEN max(sequence) > $1 THEN macp.settled() ELSE $1 END FROM macp.records WHERE announced";
        let settled = self.number(if_new, &[&after.0]).await?;
        let mut page = FeedPage { records: Vec::new(), next: after };
        if settled <= after.0 {
            return Ok(page);
        }
        for row in self.pool.query(sql, &[&after.0, &settled, &i64::from(PAGE_BYTES)]).await? {
            page.next = Cursor(row.try_get(4)?);
            if let Some(stream) = row.try_get::<_, Option<&str>>(3)? {
                let (stream, record) = (StreamId::new(stream), sealed(&row)?);
                page.records.push(Announced { cursor: page.next, stream, record });
            }
        }
        Ok(page)
    }

    async fn feed_end(&self) -> Result<Cursor, StoreError> {
        let settled = self.number("SELECT macp.settled()", &[]).await?;
        self.number("SELECT coalesce(max(sequence), 0) FROM macp.records WHERE announced AND sequence <= $1", &[&settled]).await.map(Cursor)
    }
}

#[async_trait]
impl Housekeeping for PostgresStore {
    async fn get(&self, name: &str, now: Timestamp) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self
            .rows(
                "SELECT value FROM macp.notes WHERE name = $1 AND expires > $2",
                &[&name, &now.0],
                |row| row.try_get(0),
            )
            .await?
            .pop())
    }

    async fn compare_and_swap(
        &self,
        name: &str,
        expected: Option<Vec<u8>>,
        new: Option<Expiring>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        let sweep = "DELETE FROM macp.notes WHERE name IN (SELECT name FROM macp.notes WHERE expires <= $1 FOR UPDATE SKIP LOCKED)";
        self.pool.query(sweep, &[&now.0]).await?;
        // A removed note is one that has expired, until the next sweep.
        let Expiring { value, expires } =
            new.unwrap_or(Expiring { value: Vec::new(), expires: Timestamp::MIN });
        let sql = if expected.is_some() {
            "UPDATE macp.notes SET value = $2, expires = $3 WHERE name = $1 AND expires > $4 AND value = $5 RETURNING 1"
        } else {
            "INSERT INTO macp.notes VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET value = $2, expires = $3
             WHERE notes.expires <= $4 AND $5::bytea IS NULL RETURNING 1"
        };
        Ok(!self.pool.query(sql, &[&name, &value, &expires.0, &now.0, &expected]).await?.is_empty())
    }
}

#[async_trait]
impl Cluster for PostgresStore {
    fn is_shared(&self) -> bool {
        true
    }

    async fn now(&self) -> Result<Option<Timestamp>, StoreError> {
        self.number("SELECT macp.now()", &[]).await.map(|millis| Some(Timestamp(millis)))
    }

    fn news(&self) -> BoxStream<'static, News> {
        let mut news = self.news.lock().take();
        stream::poll_fn(move |context| {
            news.as_mut().map_or(std::task::Poll::Pending, |receiver| receiver.poll_recv(context))
        })
        .boxed()
    }

    fn relay(&self, signal: Vec<u8>) {
        self.outbox.signal(signal);
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "any_of")]
struct AnyOf {
    labels: Vec<i64>,
}

fn groups(all_of: &[Vec<IndexEntry>]) -> Vec<AnyOf> {
    all_of.iter().map(|any_of| AnyOf { labels: any_of.iter().map(|it| it.0).collect() }).collect()
}

fn name(row: &Row) -> Result<StreamId, tokio_postgres::Error> {
    row.try_get::<_, &str>(0).map(StreamId::new)
}

fn position(row: &Row, column: usize) -> Result<u64, tokio_postgres::Error> {
    row.try_get(column).map(i64::cast_unsigned)
}

/// A hash of the wrong length is left for the chain to report as damage.
fn sealed(row: &Row) -> Result<Sealed, tokio_postgres::Error> {
    Ok(Sealed {
        position: position(row, 0)?,
        hash: row.try_get::<_, &[u8]>(1)?.try_into().unwrap_or_default(),
        body: row.try_get(2)?,
    })
}
