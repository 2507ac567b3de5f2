//! The gate: its API, the life of a decision, Commitments and evidence.

mod api;
mod authority;
mod commitments;
mod conditions;
mod evidence;
mod halts;
mod life;
mod queues;
mod shared;
mod temporary;
mod versions;

use std::{path::Path, sync::Arc};

use macp_conformance::{
    InProcess, ServerProcess, assistant,
    refunds::{self, POLICY},
    sample::LEAD,
};
use macp_policy::gate::{Command, Format};
use macp_runtime::{auth::Identity, client::Gate};
use macp_types::gate::{Action, DecisionRequest, View, evidence::Bundle};

use crate::support::{engine, serve, tokens};

pub(crate) fn who(sender: &str) -> Arc<Identity> {
    refunds::identity(sender).unwrap()
}

/// An engine under the refund policy.
pub(crate) struct Desk(pub(crate) InProcess);

impl Desk {
    pub(crate) async fn open() -> Self {
        let desk = Self(engine().await);
        desk.publish(POLICY).await;
        desk
    }

    /// Under the assistant's policy too.
    pub(crate) async fn assisting() -> Self {
        let desk = Self::open().await;
        desk.publish(assistant::POLICY).await;
        desk
    }

    pub(crate) async fn ask_for(&self, action: Action) -> View {
        self.0
            .engine
            .decide(&who(LEAD), DecisionRequest::new(uuid::Uuid::new_v4(), action))
            .await
            .unwrap()
            .0
    }

    /// Asks, and tries to redeem.
    pub(crate) async fn run(&self, action: Action) -> View {
        let view = self.ask_for(action.clone()).await;
        self.act(LEAD, &view, refunds::redeem(action, "k")).await;
        view
    }

    /// The decision as it is now, once its evidence has verified.
    pub(crate) async fn verified(&self, view: &View) -> View {
        let (id, engine) = (&view.record.decision_id, &self.0.engine);
        let text =
            serde_json::to_string(&engine.evidence(&who("observer"), id).await.unwrap()).unwrap();
        assert!(!text.contains(refunds::SECRET), "{text}");
        macp_policy::gate::verify(&Bundle::open(&text, engine.keys().public()).unwrap()).unwrap();
        self.read(id).await
    }

    pub(crate) async fn publish(&self, policy: &str) {
        self.0
            .engine
            .publish_gate_policy(&who("admin"), policy.into(), Format::Yaml)
            .await
            .unwrap();
    }

    pub(crate) async fn ask(&self, amount: u32) -> View {
        self.0.engine.decide(&who(LEAD), refunds::request(amount)).await.unwrap().0
    }

    pub(crate) async fn read(&self, id: &str) -> View {
        self.0.engine.decision(&who("observer"), id).await.unwrap()
    }

    /// The status that follows, or the code of the refusal.
    pub(crate) async fn act(&self, sender: &str, view: &View, command: Command) -> &'static str {
        let outcome = self.0.engine.act(&who(sender), &view.record.decision_id, command).await;
        outcome.map_or_else(|error| error.code.as_str(), |view| view.status.as_str())
    }

    pub(crate) fn wait(&self, millis: i64) {
        self.0.clock.set(self.0.engine.now().plus(millis));
    }
}

/// The binary, with the cast's tokens and the refund policy. It logs all that it can.
pub(crate) async fn gated_server(data: &Path, variables: &[(&str, &str)]) -> (ServerProcess, Gate) {
    let mut command = serve(data);
    command
        .env("MACP_AUTH_TOKENS_JSON", tokens(&refunds::cast()))
        .env("MACP_LOG_LEVEL", "debug")
        .envs(variables.iter().copied());
    let server = ServerProcess::start(&mut command).unwrap();
    let gate = Gate::new(&server.http_url(), None).unwrap();
    gate.with_token("admin").publish(POLICY, Format::Yaml).await.unwrap();
    (server, gate)
}
