//! What nodes tell each other through LISTEN and NOTIFY. All of it may be lost.
//!
//! NOTIFY holds a global lock until its commit, so it is never part of an append. Its payload is
//! text of under 8000 bytes, so a bulletin goes in parts, which one transaction keeps together.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine as _, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};
use tokio_postgres::AsyncMessage;

use super::{
    connect::{Database, PATIENCE},
    pool::Pool,
};
use crate::{log::StreamId, store::News};

/// A multiple of 3, so that its base64 is 7800 characters.
const PART_BYTES: usize = 5850;
/// What is said within this time shares a bulletin.
const PACE: Duration = Duration::from_millis(5);
/// More than this, waiting to be sent, is dropped.
const MAX_STREAMS: usize = 16_384;
const MAX_SIGNAL_BYTES: usize = 16 * 1024 * 1024;

#[derive(Message)]
struct Bulletin {
    #[prost(string, repeated, tag = 1)]
    changed: Vec<String>,
    #[prost(bytes, repeated, tag = 2)]
    signals: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub(super) struct Outbox(Arc<Shared>);

struct Shared {
    /// Lets a node pass over its own bulletins.
    node: String,
    unsent: Mutex<Unsent>,
    has_news: Notify,
}

#[derive(Default)]
struct Unsent {
    changed: HashSet<StreamId>,
    signals: Vec<Vec<u8>>,
    signal_bytes: usize,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self(Arc::new(Shared {
            node: uuid::Uuid::new_v4().simple().to_string(),
            unsent: Mutex::default(),
            has_news: Notify::new(),
        }))
    }

    pub(super) fn changed(&self, streams: impl Iterator<Item = StreamId>) {
        let mut unsent = self.0.unsent.lock();
        let room = MAX_STREAMS.saturating_sub(unsent.changed.len());
        unsent.changed.extend(streams.take(room));
        self.0.has_news.notify_one();
    }

    pub(super) fn signal(&self, signal: Vec<u8>) {
        let mut unsent = self.0.unsent.lock();
        if unsent.signal_bytes < MAX_SIGNAL_BYTES {
            unsent.signal_bytes += signal.len();
            unsent.signals.push(signal);
            self.0.has_news.notify_one();
        }
    }

    /// Sends until it is dropped.
    pub(super) async fn send(self, pool: Pool) {
        loop {
            self.0.has_news.notified().await;
            let Unsent { changed, signals, .. } = std::mem::take(&mut *self.0.unsent.lock());
            let bytes =
                Bulletin { changed: changed.iter().map(StreamId::to_string).collect(), signals }
                    .encode_to_vec();
            // Each part says how many follow, which also keeps PostgreSQL from folding equal ones.
            let parts = bytes.chunks(PART_BYTES).rev().enumerate().rev();
            let parts: Vec<_> = parts
                .map(|(left, part)| format!("{} {left} {}", self.0.node, STANDARD.encode(part)))
                .collect();
            if let Err(error) = pool
                .query(
                    "SELECT count(pg_notify('macp', part)) FROM unnest($1::text[]) part",
                    &[&parts],
                )
                .await
            {
                tracing::debug!(%error, "other nodes were not notified");
            }
            sleep(PACE).await;
        }
    }

    /// Listens until it is dropped, and connects again as often as it must.
    pub(super) async fn listen(self, database: Arc<Database>, news: mpsc::Sender<News>) {
        loop {
            if let Err(error) = self.listen_once(&database, &news).await {
                tracing::debug!("other nodes cannot be heard: {error:#}");
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn listen_once(
        &self,
        database: &Database,
        news: &mpsc::Sender<News>,
    ) -> anyhow::Result<()> {
        let (client, mut connection) = database.connect().await?;
        let hear = async {
            let (mut messages, mut bytes) =
                (stream::poll_fn(|context| connection.poll_message(context)), Vec::new());
            loop {
                let AsyncMessage::Notification(message) =
                    messages.next().await.context("the connection closed")??
                else {
                    continue;
                };
                let mut words = message.payload().split(' ');
                if let (Some(node), Some(left), Some(part)) =
                    (words.next(), words.next(), words.next())
                    && node != self.0.node
                {
                    STANDARD.decode_vec(part, &mut bytes)?;
                    if left == "0" {
                        let Bulletin { changed, signals } =
                            Bulletin::decode(std::mem::take(&mut bytes).as_slice())?;
                        let _ = news.try_send(News {
                            changed: changed.into_iter().map(StreamId::new).collect(),
                            signals,
                        });
                    }
                }
            }
        };
        // Saying it again is how a connection that has silently gone is found out.
        let ask = async {
            loop {
                timeout(PATIENCE, client.batch_execute("LISTEN macp")).await??;
                sleep(PATIENCE).await;
            }
        };
        tokio::select! {
            failed = hear => failed,
            failed = ask => failed,
        }
    }
}
