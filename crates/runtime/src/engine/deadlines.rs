//! Records expiries and fires timers in sessions that nobody is touching.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use macp_types::Refusal;

use super::{Engine, transact::Expect};
use crate::{kernel::Plan, log::StreamId};

/// Well inside the second within which a deadline is recorded and published.
const TICK: Duration = Duration::from_millis(100);

/// How many deadlines are handled at once, and so share a commit.
const BATCH: u16 = 256;

/// A stream that cannot be handled, such as a damaged one, is left alone for this long.
const RETRY_AFTER_MS: i64 = 30_000;

impl Engine {
    /// Handles deadlines as they fall due. It never returns.
    pub async fn keep_deadlines(self: Arc<Self>) {
        loop {
            if let Err(refusal) = self.handle_deadlines().await {
                tracing::error!("deadlines cannot be handled: {}", refusal.message);
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Handles every deadline that is due now.
    pub async fn handle_deadlines(self: &Arc<Self>) -> Result<(), Refusal> {
        loop {
            let due = self.store.due(self.clock.now(), BATCH.into()).await?;
            let more = due.len() == usize::from(BATCH);
            let handled = stream::iter(due).map(|stream| self.handle(stream));
            let handled: Vec<_> = handled.buffer_unordered(BATCH.into()).collect().await;
            handled.into_iter().collect::<Result<(), _>>()?;
            if !more {
                return Ok(());
            }
        }
    }

    async fn handle(self: &Arc<Self>, stream: StreamId) -> Result<(), Refusal> {
        // Every transaction first records what is due, so this one need do nothing more.
        if let Some(id) = stream.session_id()
            && self.transact(&id, Expect::Stored, |_, _| Plan::answer(Ok(()))).await.is_ok()
        {
            return Ok(());
        }
        Ok(self.store.postpone(&stream, self.clock.now().plus(RETRY_AFTER_MS)).await?)
    }
}
