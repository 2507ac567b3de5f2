use std::{path::Path, process::Command, time::Duration};

use macp_conformance::{InProcess, ServerProcess, Target};
use macp_modes::Modes;
use macp_types::{
    ErrorCode, Refusal, mode_id,
    wire::{Ack, Envelope, PolicyDescriptor},
};

pub(crate) async fn engine() -> InProcess {
    InProcess::new(Modes::built_in()).await.unwrap()
}

pub(crate) fn serve(data: &Path) -> Command {
    ServerProcess::command(env!("CARGO_BIN_EXE_macp"), data)
}

/// Sends as the envelope's sender.
pub(crate) async fn send(target: &impl Target, envelope: Envelope) -> Result<Ack, Refusal> {
    let ack = target.send(&envelope.sender.clone(), envelope).await.unwrap();
    ack.error.clone().map_or(Ok(ack), |error| Err(error.into()))
}

pub(crate) async fn accept(target: &impl Target, envelopes: impl IntoIterator<Item = Envelope>) {
    for envelope in envelopes {
        assert!(!send(target, envelope).await.unwrap().duplicate);
    }
}

#[track_caller]
pub(crate) fn code<T>(outcome: Result<T, Refusal>) -> ErrorCode {
    outcome.err().expect("a refusal").code
}

/// Fails a test that would otherwise hang. It is no measure of speed.
pub(crate) async fn eventually<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_mins(1), work).await.expect("it never happened")
}

/// A Decision policy under which everyone must approve.
pub(crate) fn unanimous(id: &str) -> PolicyDescriptor {
    PolicyDescriptor {
        policy_id: id.into(),
        mode: mode_id::DECISION.into(),
        schema_version: 3,
        rules: r#"{"voting":{"algorithm":"unanimous"}}"#.into(),
        ..Default::default()
    }
}
