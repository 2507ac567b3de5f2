//! Signals, and Progress outside a session. They are never stored, and reach only who is watching.

use std::{collections::VecDeque, sync::Arc};

use async_stream::try_stream;
use futures_util::Stream;
use macp_types::{
    ErrorCode, Refusal, refuse,
    wire::{SignalPayload, WatchSignalsResponse, decode_payload, message_type},
};
use prost::Message;
use tokio::sync::watch;

use super::sessions::Sessions;
use crate::{auth::Identity, store::Store};

/// The latest signals are kept once for all watchers. One who needs an older signal is ended.
const KEPT: usize = 256;
const KEPT_BYTES: usize = 16 * 1024 * 1024;

pub(crate) struct Signals {
    store: Arc<dyn Store>,
    recent: watch::Sender<Recent>,
}

#[derive(Default)]
struct Recent {
    signals: VecDeque<Arc<WatchSignalsResponse>>,
    bytes: usize,
    /// How many came before those that are kept.
    dropped: usize,
}

impl Signals {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, recent: watch::Sender::default() }
    }

    /// To the watchers on every node.
    pub(super) fn send(&self, signal: WatchSignalsResponse) {
        if self.store.is_shared() {
            self.store.relay(signal.encode_to_vec());
        }
        self.publish(signal);
    }

    /// To the watchers on this node.
    pub(super) fn publish(&self, signal: WatchSignalsResponse) {
        if self.recent.is_closed() {
            return;
        }
        self.recent.send_modify(|recent| {
            while (recent.signals.len() >= KEPT || recent.bytes > KEPT_BYTES)
                && let Some(oldest) = recent.signals.pop_front()
            {
                recent.bytes -= oldest.encoded_len();
                recent.dropped += 1;
            }
            recent.bytes += signal.encoded_len();
            recent.signals.push_back(Arc::new(signal));
        });
    }

    /// Signals from now on, except those about a session that `caller` may not read.
    pub(crate) fn watch(
        &self,
        sessions: Arc<Sessions>,
        caller: Arc<Identity>,
    ) -> impl Stream<Item = Result<WatchSignalsResponse, Refusal>> + use<> {
        let mut recent = self.recent.subscribe();
        let end = |recent: &Recent| recent.dropped + recent.signals.len();
        let first = end(&recent.borrow());
        try_stream! {
            for number in first.. {
                let signal = recent.wait_for(|recent| end(recent) > number).await.ok().and_then(|recent| {
                    recent.signals.get(number.checked_sub(recent.dropped)?).cloned()
                });
                let signal = signal.ok_or_else(|| refuse!(StreamLagged, "the watcher fell behind, and missed signals"))?;
                if may_hear(&sessions, &caller, &signal).await {
                    yield Arc::unwrap_or_clone(signal);
                }
            }
        }
    }
}

async fn may_hear(sessions: &Sessions, caller: &Identity, signal: &WatchSignalsResponse) -> bool {
    let Some(envelope) = &signal.envelope else { return false };
    if caller.lists_all()
        || *caller.sender() == envelope.sender
        || envelope.message_type != message_type::SIGNAL
    {
        return true;
    }
    let Ok(about) = decode_payload::<SignalPayload>(&envelope.payload)
        .map(|payload| payload.correlation_session_id)
    else {
        return false;
    };
    let read = sessions.read(caller, &about, |_| ()).await;
    read.err().is_none_or(|refusal| refusal.code == ErrorCode::SessionNotFound)
}
