use std::sync::Arc;

use anyhow::ensure;
use async_trait::async_trait;
use macp_modes::Modes;
use macp_runtime::{
    auth::Identity,
    engine::{Delivery, Engine, ManualClock, Options},
    kernel::{Control, Lifecycle, Session},
    keys::Keys,
    store::{SqliteStore, Store},
};
use macp_types::{
    Refusal, Timestamp,
    wire::{Ack, Envelope, PolicyDescriptor, SessionMetadata, SessionState},
};
use serde_json::Value;

use super::Target;

/// The real engine on a clock that moves only when it is set, with fixed keys and no rate limits.
pub struct InProcess {
    pub engine: Arc<Engine>,
    pub clock: Arc<ManualClock>,
    store: Arc<dyn Store>,
    keys: Arc<Keys>,
    options: Options,
}

/// All there is to see of a session.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SessionView {
    pub metadata: SessionMetadata,
    pub lifecycle: Lifecycle,
    pub mode_state: Value,
    pub resolution: Option<Vec<u8>>,
    pub message_ids: Vec<String>,
}

impl InProcess {
    /// Where the clock starts.
    pub const EPOCH: Timestamp = Timestamp(1_800_000_000_000);

    /// An engine on an empty store in memory.
    pub async fn new(modes: Modes) -> anyhow::Result<Self> {
        Self::on(Arc::new(SqliteStore::in_memory()?), Options { modes, ..Options::default() }).await
    }

    #[doc(hidden)]
    pub async fn on(store: Arc<dyn Store>, options: Options) -> anyhow::Result<Self> {
        let clock = Arc::new(ManualClock::default());
        clock.set(Self::EPOCH);
        let options = Options {
            clock: clock.clone(),
            starts_per_minute: u32::MAX,
            messages_per_minute: u32::MAX,
            ..options
        };
        let keys = Arc::new(Keys::from_secrets(&[1; 32], &[2; 32])?);
        let engine = Engine::open(store.clone(), keys.clone(), options.clone()).await?;
        Ok(Self { engine, clock, store, keys, options })
    }

    /// Another engine on the same store and clock, which knows only what the log holds.
    pub async fn restarted(&self) -> Result<Self, Refusal> {
        self.beside(self.store.clone(), |_| ()).await
    }

    /// The same, with a way of its own to the store, and other options.
    pub(crate) async fn beside(
        &self,
        store: Arc<dyn Store>,
        change: impl FnOnce(&mut Options),
    ) -> Result<Self, Refusal> {
        let (keys, mut options) = (self.keys.clone(), self.options.clone());
        change(&mut options);
        let engine = Engine::open(store.clone(), keys.clone(), options.clone()).await?;
        Ok(Self { engine, clock: self.clock.clone(), store, keys, options })
    }

    pub async fn view(&self, agent: &str, session_id: &str) -> Result<SessionView, Refusal> {
        let view = |session: &Session| SessionView {
            metadata: session.metadata(),
            lifecycle: session.lifecycle(),
            mode_state: session.mode_view(),
            resolution: session.resolution().map(Vec::from),
            message_ids: session.seen_message_ids().into_iter().map(String::from).collect(),
        };
        self.engine.read_session(&Identity::dev(agent), session_id, view).await
    }

    /// The view, once it is found equal to that of the session rebuilt from its log.
    pub async fn replayed_view(
        &self,
        agent: &str,
        session_id: &str,
    ) -> anyhow::Result<SessionView> {
        let live = self.view(agent, session_id).await?;
        let replayed = self.restarted().await?.view(agent, session_id).await?;
        ensure!(live == replayed, "replay gives {replayed:?}, but the live session is {live:?}");
        Ok(live)
    }
}

#[async_trait]
impl Target for InProcess {
    async fn register_policy(&self, agent: &str, policy: PolicyDescriptor) -> anyhow::Result<()> {
        Ok(self.engine.register_policy(&Identity::dev(agent), policy).await?)
    }

    async fn send(&self, agent: &str, envelope: Envelope) -> anyhow::Result<Ack> {
        Ok(self.engine.send(Ok(Identity::dev(agent)), envelope).await)
    }

    async fn control(
        &self,
        agent: &str,
        session_id: &str,
        control: Control,
    ) -> anyhow::Result<Ack> {
        let caller = Identity::dev(agent);
        Ok(self.engine.control(&caller, session_id.to_owned(), control, String::new()).await?)
    }

    async fn state(&self, agent: &str, session_id: &str) -> anyhow::Result<SessionState> {
        Ok(self.engine.read_session(&Identity::dev(agent), session_id, Session::state).await?)
    }

    async fn history(&self, agent: &str, session_id: &str) -> anyhow::Result<Vec<Envelope>> {
        let mut subscription = self.engine.subscribe(&Identity::dev(agent), session_id, 0).await?;
        let mut history = Vec::new();
        while let Some(Delivery::Envelope { envelope, .. }) = subscription.next_stored().await? {
            history.push(envelope);
        }
        Ok(history)
    }

    fn in_process(&self) -> Option<&InProcess> {
        Some(self)
    }
}
