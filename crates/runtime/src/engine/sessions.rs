//! Sending to, controlling and reading a session.

use std::sync::Arc;

use macp_types::{
    Refusal, SessionId, ensure, refuse,
    wire::{Ack, Envelope, SessionState, WatchSignalsResponse},
};

use super::{
    Engine,
    transact::{Expect, Loaded},
};
use crate::{
    auth::Identity,
    kernel::{self, Acked, Control, Plan, Scope, Session},
};

/// A session may be suspended and resumed a thousand times, each with a reason that is stored.
const MAX_REASON_BYTES: usize = 8 * 1024;

impl Engine {
    /// Judges an envelope and, if it is accepted, stores it before answering.
    ///
    /// A failed authentication is passed in because the protocol checks the envelope's shape first.
    pub async fn send(
        self: &Arc<Self>,
        caller: Result<Arc<Identity>, Refusal>,
        envelope: Envelope,
    ) -> Ack {
        let (session_id, message_id) = (envelope.session_id.clone(), envelope.message_id.clone());
        let outcome = self.submit(caller, envelope).await;
        self.metrics.message(&outcome);
        self.ack(session_id, message_id, outcome)
    }

    /// Cancels, suspends or resumes a session. Only a state that forbids it is refused in the Ack.
    pub async fn control(
        self: &Arc<Self>,
        caller: &Identity,
        session_id: String,
        control: Control,
        reason: String,
    ) -> Result<Ack, Refusal> {
        let (size, limit) = (reason.len(), MAX_REASON_BYTES);
        ensure!(
            size <= limit,
            PayloadTooLarge,
            "the reason is {size} bytes, over the limit of {limit}"
        );
        let (id, actor) = (existing_id(&session_id)?, caller.actor.clone());
        let outcome = self.transact(&id, Expect::Stored, move |loaded, world| {
            match loaded.found().and_then(|it| it.check_owner(&actor.sender).map(|()| it)) {
                Ok(session) => session.control(world.now, &actor, control, &reason).map(Ok),
                Err(refusal) => Plan::answer(Err(refusal)),
            }
        });
        Ok(self.ack(session_id, String::new(), outcome.await?))
    }

    /// Looks at a session on behalf of one of its readers.
    pub async fn read_session<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
        look: impl Fn(&Session) -> T + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let caller = caller.clone();
        self.transact(&existing_id(session_id)?, Expect::Stored, move |loaded, _| {
            Plan::answer(loaded.readable_by(&caller).map(&look))
        })
        .await
    }

    async fn submit(
        self: &Arc<Self>,
        caller: Result<Arc<Identity>, Refusal>,
        mut envelope: Envelope,
    ) -> Result<Acked, Refusal> {
        let scope = kernel::check_envelope(&envelope, &self.limits)?;
        let caller = caller?;
        let (sender, claimed) = (caller.sender(), &mut envelope.sender);
        if claimed.is_empty() {
            claimed.push_str(sender);
        }
        ensure!(
            sender == claimed,
            Unauthenticated,
            "the credential is {}'s, not {}'s",
            sender,
            claimed
        );

        if scope != Scope::Ambient {
            caller.check_mode(&envelope.mode, scope == Scope::NewSession)?;
        }
        let now = self.now();
        let rate = if scope == Scope::NewSession { &self.start_rate } else { &self.message_rate };
        rate.count(sender, now)?;

        match scope {
            Scope::Ambient => {
                kernel::check_ambient(&envelope)?;
                let signal = WatchSignalsResponse {
                    envelope: Some(envelope),
                    sender_authenticated: !caller.is_dev,
                };
                if self.store.is_shared() {
                    self.store.relay(prost::Message::encode_to_vec(&signal));
                }
                self.signals.publish(signal);
                Ok(Acked { at: now, state: SessionState::Open, duplicate: false })
            }
            Scope::NewSession => {
                let id = SessionId::parse(&envelope.session_id)?;
                self.transact(&id, Expect::New, move |loaded, world| {
                    let (existing, quota) =
                        (loaded.session.as_ref(), caller.grants.max_open_sessions);
                    kernel::decide_start(existing, world, &caller.actor, quota, &envelope)
                })
                .await
            }
            Scope::Session => {
                let id = existing_id(&envelope.session_id)?;
                self.transact_as(Some(caller.clone()), &id, Expect::Stored, move |loaded, world| {
                    match loaded.found() {
                        Ok(session) => session.decide(world, &caller.actor, &envelope),
                        Err(refusal) => Plan::answer(Err(refusal)),
                    }
                })
                .await
            }
        }
    }

    fn ack(&self, session_id: String, message_id: String, outcome: Result<Acked, Refusal>) -> Ack {
        match outcome {
            Ok(Acked { at, state, duplicate }) => Ack {
                ok: true,
                duplicate,
                message_id,
                session_id,
                accepted_at_unix_ms: at.0,
                session_state: state.into(),
                error: None,
            },
            Err(refusal) => self.refused_ack(session_id, message_id, refusal),
        }
    }

    pub(crate) fn refused_ack(
        &self,
        session_id: String,
        message_id: String,
        refusal: Refusal,
    ) -> Ack {
        let error = Some(refusal.into_error(&session_id, &message_id));
        Ack { message_id, session_id, accepted_at_unix_ms: self.now().0, error, ..Ack::default() }
    }
}

impl Loaded {
    pub(super) fn found(&self) -> Result<&Session, Refusal> {
        let missing = || not_found(self.head.stream().session_id().as_deref().unwrap_or_default());
        self.session.as_ref().ok_or_else(missing)
    }

    pub(super) fn readable_by(&self, caller: &Identity) -> Result<&Session, Refusal> {
        let session = self.found()?;
        let reads = caller.may_read(session.parties());
        ensure!(reads, Forbidden, "{} is not a participant of this session", caller.sender());
        Ok(session)
    }
}

/// No session can have started under an id that is not valid.
pub(super) fn existing_id(session_id: &str) -> Result<SessionId, Refusal> {
    SessionId::parse(session_id).map_err(|_| not_found(session_id))
}

fn not_found(session_id: &str) -> Refusal {
    refuse!(SessionNotFound, "no session {}", session_id)
}
