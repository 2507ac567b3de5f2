mod in_process;
mod remote;

use async_trait::async_trait;
use macp_runtime::kernel::Control;
use macp_types::{
    Refusal,
    wire::{Ack, Envelope, PolicyDescriptor, SessionState},
};

pub use in_process::{InProcess, SessionView};
pub use remote::Remote;

/// A server under test. Each call names the agent who makes it.
///
/// An error that is a [`Refusal`] is the server's answer. Any other is a failure to get one.
#[async_trait]
pub trait Target: Sync {
    /// Also succeeds if the same policy is there from an earlier run.
    async fn register_policy(&self, agent: &str, policy: PolicyDescriptor) -> anyhow::Result<()>;

    async fn send(&self, agent: &str, envelope: Envelope) -> anyhow::Result<Ack>;

    async fn control(&self, agent: &str, session_id: &str, control: Control)
    -> anyhow::Result<Ack>;

    async fn state(&self, agent: &str, session_id: &str) -> anyhow::Result<SessionState>;

    /// Every accepted envelope, from the SessionStart on.
    async fn history(&self, agent: &str, session_id: &str) -> anyhow::Result<Vec<Envelope>>;

    /// The way to the server's clock and insides, if there is one.
    fn in_process(&self) -> Option<&InProcess> {
        None
    }
}

/// The refusal in an Ack, if it has one.
pub(crate) fn refusal_in(ack: &Ack) -> anyhow::Result<Option<Refusal>> {
    anyhow::ensure!(ack.ok == ack.error.is_none(), "`ok` contradicts `error` in {ack:?}");
    Ok(ack.error.clone().map(Refusal::from))
}
