//! The methods that programs which embed a server were given. Each only calls a service.

use std::sync::Arc;

use futures_util::Stream;
use macp_policy::gate::{Command, Format, Publication};
use macp_types::{
    Refusal, SessionId,
    gate::{
        DecisionPage, DecisionRequest, GateError, PolicyList, PolicyView, PublishOptions, View,
        evidence::Bundle,
    },
    wire::*,
};

use super::{DecisionQuery, Engine, SessionQuery, Subscription};
use crate::{
    auth::Identity,
    kernel::{Control, Session},
    service::gate::Proven,
};

/// Sessions.
impl Engine {
    /// Judges an envelope and, if it is accepted, stores it before answering.
    ///
    /// A failed authentication is passed in because the protocol checks the envelope's shape first.
    pub async fn send(
        self: &Arc<Self>,
        caller: Result<Arc<Identity>, Refusal>,
        envelope: Envelope,
    ) -> Ack {
        self.sessions.send(caller.as_deref().map_err(Clone::clone), envelope).await
    }

    /// Cancels, suspends or resumes a session. Only a state that forbids it is refused in the Ack.
    pub async fn control(
        self: &Arc<Self>,
        caller: &Identity,
        session_id: String,
        control: Control,
        reason: String,
    ) -> Result<Ack, Refusal> {
        self.sessions.control(caller, session_id, control, &reason).await
    }

    /// Looks at a session on behalf of one of its readers.
    pub async fn read_session<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
        look: impl Fn(&Session) -> T + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        self.sessions.read(caller, session_id, look).await
    }

    /// Replays the envelopes after ordinal `after` to one of a session's readers, then goes live.
    pub async fn subscribe(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
        after: u64,
    ) -> Result<Subscription, Refusal> {
        Subscription::replaying(&self.sessions, caller, session_id, after).await
    }

    /// Follows a session from now on, for a caller who is about to send to it. It need not exist yet.
    pub async fn follow(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        id: &SessionId,
    ) -> Result<Subscription, Refusal> {
        Subscription::live(&self.sessions, caller, id).await
    }

    /// Live and lately ended sessions after `after`, by id; and the id to go on after, if more follow.
    pub async fn list_sessions(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        after: Option<&SessionId>,
        size: u32,
    ) -> Result<(Vec<SessionMetadata>, Option<SessionId>), Refusal> {
        self.session_listing.list(caller, after, size).await
    }

    /// A page of the sessions that the caller may list, the newest first, and the next page's token.
    pub async fn search_sessions(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        query: &SessionQuery,
    ) -> Result<(Vec<SessionMetadata>, String), Refusal> {
        self.session_listing.search(caller, query).await
    }

    /// One `CREATED` for each session that would be listed, then every change of state.
    pub async fn watch_sessions(
        self: Arc<Self>,
        caller: Arc<Identity>,
    ) -> Result<impl Stream<Item = Result<SessionLifecycleEvent, Refusal>>, Refusal> {
        self.session_listing.clone().watch(caller).await
    }

    /// Signals from now on, except those about a session that `caller` may not read.
    pub fn watch_signals(
        self: Arc<Self>,
        caller: Arc<Identity>,
    ) -> impl Stream<Item = Result<WatchSignalsResponse, Refusal>> {
        self.signals.watch(self.sessions.clone(), caller)
    }

    /// The session's receipt, as JSON text.
    pub async fn receipt(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
    ) -> Result<String, Refusal> {
        self.history.receipt(caller, session_id).await
    }

    /// What another governance policy would have made of the session.
    pub async fn what_if(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
        candidate: Option<PolicyDescriptor>,
    ) -> Result<WhatIfReplayResponse, Refusal> {
        self.history.what_if(caller, session_id, candidate).await
    }
}

/// Governance policies and modes.
impl Engine {
    pub async fn register_policy(
        self: &Arc<Self>,
        caller: &Identity,
        policy: PolicyDescriptor,
    ) -> Result<(), Refusal> {
        self.registries.register_policy(caller, &policy).await
    }

    pub async fn unregister_policy(
        self: &Arc<Self>,
        caller: &Identity,
        id: String,
    ) -> Result<(), Refusal> {
        self.registries.unregister_policy(caller, &id).await
    }

    pub async fn get_policy(&self, id: &str) -> Result<PolicyDescriptor, Refusal> {
        self.registries.policy(id).await
    }

    /// The policies that can bind in `mode`, or all if it is empty, sorted by id.
    pub async fn list_policies(&self, mode: &str) -> Result<Vec<PolicyDescriptor>, Refusal> {
        self.registries.policies(mode).await
    }

    /// Every policy, now and after each change.
    pub fn watch_policies(
        &self,
    ) -> impl Stream<Item = Result<Vec<PolicyDescriptor>, Refusal>> + use<> {
        self.registries.watch_policies()
    }

    pub async fn register_mode(
        self: &Arc<Self>,
        caller: &Identity,
        mode: ModeDescriptor,
    ) -> Result<(), Refusal> {
        self.registries.register_mode(caller, &mode).await
    }

    pub async fn unregister_mode(
        self: &Arc<Self>,
        caller: &Identity,
        name: String,
    ) -> Result<(), Refusal> {
        self.registries.unregister_mode(caller, &name).await
    }

    pub async fn promote_mode(
        self: &Arc<Self>,
        caller: &Identity,
        name: String,
        new_name: String,
    ) -> Result<(), Refusal> {
        self.registries.promote_mode(caller, &name, &new_name).await
    }

    /// The standard modes and then the promoted ones; and the other extensions.
    pub async fn list_modes(&self) -> Result<(Vec<ModeDescriptor>, Vec<ModeDescriptor>), Refusal> {
        self.registries.modes().await
    }

    /// Yields now, and after each change.
    pub fn watch_modes(&self) -> impl Stream<Item = ()> + use<> {
        self.registries.watch_modes()
    }
}

/// The gate.
impl Engine {
    /// Answers whether an action may run, and says whether the decision is new and not a retry's.
    pub async fn decide(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        request: DecisionRequest,
    ) -> Result<(View, bool), GateError> {
        self.decisions.decide(caller, &request.into()).await
    }

    pub async fn decision(&self, caller: &Identity, id: &str) -> Result<View, GateError> {
        self.decisions.view(caller, id).await
    }

    /// The decision once it is not pending or is superseded, or else as it is when `give_up` completes.
    pub async fn await_decision(
        &self,
        caller: &Identity,
        id: &str,
        give_up: impl Future<Output = ()>,
    ) -> Result<View, GateError> {
        self.decisions.wait(caller, id, give_up).await
    }

    /// Carries out a command, and returns the decision as it then is. For an override, that is the new one.
    pub async fn act(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        id: &str,
        command: Command,
    ) -> Result<View, GateError> {
        self.decisions.act(caller, id, &command).await
    }

    /// The newest first.
    pub async fn decisions(
        &self,
        caller: &Identity,
        query: &DecisionQuery,
    ) -> Result<DecisionPage, GateError> {
        self.decision_listing.list(caller, query).await
    }

    /// A decision's history and its policy. An override's bundle holds the original too.
    pub async fn evidence(&self, caller: &Identity, id: &str) -> Result<Bundle, GateError> {
        self.evidence.of_decision(caller, id, Proven::No).await?.into_bundle().await
    }

    /// A session's history, with those of its decisions that the caller may read.
    pub async fn session_evidence(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
    ) -> Result<Bundle, GateError> {
        self.evidence.of_session(caller, session_id, Proven::No).await?.into_bundle().await
    }

    /// Checks a policy, runs its tests and makes it the active version. Says whether it was new.
    pub async fn publish_gate_policy(
        self: &Arc<Self>,
        caller: &Identity,
        text: String,
        format: Format,
    ) -> Result<(PolicyView, bool), GateError> {
        self.policies.publish(caller, text, format, PublishOptions::default()).await
    }

    /// The same, for a policy that has been checked.
    #[doc(hidden)]
    pub async fn publish_checked(
        self: &Arc<Self>,
        caller: &Identity,
        publication: Publication,
    ) -> Result<(PolicyView, bool), GateError> {
        self.policies.publish_checked(caller, &publication, PublishOptions::default()).await
    }

    /// Leaves the policy with no active version. Its authority scopes stay gated.
    pub async fn retire_gate_policy(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
    ) -> Result<PolicyView, GateError> {
        self.policies.retire(caller, id).await
    }

    /// Lets Commitments claim, ungated, an authority scope that has lost its policy.
    pub async fn release_authority_scope(
        self: &Arc<Self>,
        caller: &Identity,
        scope: &str,
    ) -> Result<PolicyList, GateError> {
        self.policies.release(caller, scope).await
    }

    /// The last version of each policy that the caller may read.
    pub async fn gate_policies(&self, caller: &Identity) -> Result<PolicyList, GateError> {
        self.policies.list(caller).await
    }

    /// The newest first.
    pub async fn gate_policy_versions(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<PolicyList, GateError> {
        self.policies.versions(caller, id).await
    }

    /// One version with its document, or else the last.
    pub async fn gate_policy(
        &self,
        caller: &Identity,
        id: &str,
        version: Option<&str>,
    ) -> Result<PolicyView, GateError> {
        self.policies.get(caller, id, version).await
    }
}
