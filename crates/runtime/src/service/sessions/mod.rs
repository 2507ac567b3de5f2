//! Sending to, controlling and reading one session.

mod history;
mod listing;
mod subscription;

use std::sync::Arc;

use macp_types::{
    Refusal, SessionId, ensure, refuse,
    wire::{Ack, Envelope, SessionState, WatchSignalsResponse},
};

pub(crate) use history::SessionHistory;
pub(crate) use listing::{Listed, SessionListing};
pub use subscription::{Delivery, Subscription};

use super::{gate::Commitments, rate::RateLimits, signals::Signals};
use crate::{
    auth::Identity,
    kernel::{self, Acked, Context, Control, Limits, Plan, Scope, Session, SessionEvent, index},
    log::{Record, StreamId},
    transaction::{Admit, Error, Read, Transactions, Txn, anyone},
};

/// A session may be suspended and resumed a thousand times, each with a reason that is stored.
const MAX_REASON_BYTES: usize = 8 * 1024;

pub(crate) struct Sessions {
    pub(crate) transactions: Arc<Transactions>,
    pub(crate) commitments: Commitments,
    pub(crate) signals: Arc<Signals>,
    pub(crate) rates: Arc<RateLimits>,
    pub(crate) limits: Limits,
}

impl Sessions {
    /// Judges an envelope and, if it is accepted, stores it before answering.
    ///
    /// A failed authentication is passed in because the protocol checks the envelope's shape first.
    pub(crate) async fn send(&self, caller: Result<&Identity, Refusal>, envelope: Envelope) -> Ack {
        let (session_id, message_id) = (envelope.session_id.clone(), envelope.message_id.clone());
        let outcome = self.submit(caller, envelope).await;
        self.transactions.metrics.message(match &outcome {
            Ok(acked) if acked.duplicate => "duplicate",
            Ok(_) => "accepted",
            Err(refusal) => refusal.code.as_str(),
        });
        self.ack(session_id, message_id, outcome)
    }

    /// Cancels, suspends or resumes a session. Only a state that forbids it is refused in the Ack.
    pub(crate) async fn control(
        &self,
        caller: &Identity,
        session_id: String,
        control: Control,
        reason: &str,
    ) -> Result<Ack, Refusal> {
        let (size, limit) = (reason.len(), MAX_REASON_BYTES);
        ensure!(
            size <= limit,
            PayloadTooLarge,
            "the reason is {size} bytes, over the limit of {limit}"
        );
        self.rates.count_request(caller)?;
        let id = &existing_id(&session_id)?;
        let outcome = self.transactions.run(|txn| async move {
            let read =
                self.current(&txn, id, &|session| session.check_owner(caller.sender())).await?;
            let plan = found(&read)?.control(read.now, &caller.actor, control, reason);
            self.carry_out(&txn, &read, None, plan).await
        });
        let outcome = outcome.await?;
        Ok(self.ack(session_id, String::new(), outcome))
    }

    /// Looks at a session on behalf of one of its readers.
    pub(crate) async fn read<T>(
        &self,
        caller: &Identity,
        session_id: &str,
        look: impl Fn(&Session) -> T + Sync,
    ) -> Result<T, Refusal> {
        let look = |read: &Read<Session>| found(read).map(&look);
        self.read_as(caller, session_id, &look).await
    }

    /// The same, with the session's place in its stream.
    async fn read_as<T>(
        &self,
        caller: &Identity,
        session_id: &str,
        look: &(dyn Fn(&Read<Session>) -> Result<T, Refusal> + Sync),
    ) -> Result<T, Refusal> {
        let id = existing_id(session_id)?;
        self.look(&id, &|session| caller.check_reads(session), look).await?
    }

    /// Looks at a session, if there is one, unless `admit` refuses it.
    pub(super) async fn look<T>(
        &self,
        id: &SessionId,
        admit: &Admit<'_, Session>,
        look: &(dyn Fn(&Read<Session>) -> T + Sync),
    ) -> Result<T, Error> {
        self.transactions
            .run(|txn| async move { Ok(look(&self.current(&txn, id, admit).await?)) })
            .await
    }

    /// Reads a session once whatever is due in it has been recorded.
    ///
    /// `admit` may go only by what is fixed at the start, since it also sees a session half loaded.
    pub(super) async fn current(
        &self,
        txn: &Txn,
        id: &SessionId,
        admit: &Admit<'_, Session>,
    ) -> Result<Read<Session>, Error> {
        let read = txn.read_if(StreamId::session(id), admit).await?;
        read.state().map_or(Ok(()), admit)?;
        self.record_due(txn, &read).await.map(|()| read)
    }

    async fn record_due(&self, txn: &Txn, read: &Read<Session>) -> Result<(), Error> {
        let Some(due) = read.state().and_then(|session| session.due(read.now)) else {
            return Ok(());
        };
        Box::pin(self.append(txn, read, None, due)).await??;
        Err(txn.commit_and_restart())
    }

    async fn submit(
        &self,
        caller: Result<&Identity, Refusal>,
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
        if scope == Scope::NewSession {
            self.rates.count_start(caller)?;
            return self.start(caller, &envelope).await;
        }
        self.rates.count_request(caller)?;
        if scope == Scope::Ambient {
            kernel::check_ambient(&envelope)?;
            let sender_authenticated = !caller.is_dev;
            self.signals
                .send(WatchSignalsResponse { envelope: Some(envelope), sender_authenticated });
            let at = self.transactions.clock.now();
            return Ok(Acked { at, state: SessionState::Open, duplicate: false });
        }
        let (id, envelope) = (&existing_id(&envelope.session_id)?, &envelope);
        let acked = self.transactions.run(|txn| async move {
            let read = self.current(&txn, id, &anyone).await?;
            let plan = found(&read)?.decide(self.context(&txn, &read), &caller.actor, envelope);
            self.carry_out(&txn, &read, Some(caller), plan).await
        });
        acked.await?
    }

    async fn start(&self, caller: &Identity, envelope: &Envelope) -> Result<Acked, Refusal> {
        let stream = &StreamId::session(&SessionId::parse(&envelope.session_id)?);
        let (actor, grants) = (&caller.actor, &caller.grants);
        let acked = self.transactions.run(|txn| async move {
            let read = txn.read_new(stream.clone()).await?;
            self.record_due(&txn, &read).await?;
            let context = self.context(&txn, &read);
            let plan =
                kernel::decide_start(read.state(), context, actor, &grants.tenants, envelope);
            let reply = self.carry_out(&txn, &read, None, plan).await?;
            if let Some(limit) = grants.max_open_sessions {
                let full = refuse!(
                    RateLimited,
                    "the sender is at its limit of {limit} open sessions, suspended ones included"
                );
                txn.limit(stream, index::opened_by(&actor.sender), limit, full);
            }
            Ok::<_, Error>(reply)
        });
        acked.await?
    }

    fn context<'a>(&'a self, txn: &'a Txn, read: &Read<Session>) -> Context<'a> {
        Context {
            now: read.now,
            limits: &self.limits,
            modes: &self.transactions.modes,
            registries: txn,
        }
    }

    /// Appends a plan's record, and gives its reply, or else the gate's refusal.
    async fn carry_out<Reply>(
        &self,
        txn: &Txn,
        read: &Read<Session>,
        sender: Option<&Identity>,
        Plan { reply, record }: Plan<Reply>,
    ) -> Result<Result<Reply, Refusal>, Error> {
        let Some(record) = record else { return Ok(reply) };
        Ok(self.append(txn, read, sender, record).await?.and(reply))
    }

    /// Every record of a session is appended here, so none can end it without the gate's say.
    async fn append(
        &self,
        txn: &Txn,
        read: &Read<Session>,
        sender: Option<&Identity>,
        record: Record<SessionEvent>,
    ) -> Result<Result<(), Refusal>, Error> {
        let ends =
            |session: &&Session| record.event.state().is_final() && !session.state().is_final();
        let (record, admitted) = match read.state().filter(ends) {
            Some(session) => Box::pin(self.commitments.admit(txn, session, sender, record)).await?,
            None => (Some(record), Ok(())),
        };
        if let Some(record) = record {
            txn.append(read, vec![record])?;
        }
        Ok(admitted)
    }

    pub(crate) fn ack(
        &self,
        session_id: String,
        message_id: String,
        outcome: Result<Acked, Refusal>,
    ) -> Ack {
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
            Err(refusal) => {
                let error = Some(refusal.into_error(&session_id, &message_id));
                let accepted_at_unix_ms = self.transactions.clock.now().0;
                Ack { message_id, session_id, accepted_at_unix_ms, error, ..Ack::default() }
            }
        }
    }
}

pub(super) fn found(read: &Read<Session>) -> Result<&Session, Refusal> {
    let missing = || not_found(read.head().stream().session_id().as_deref().unwrap_or_default());
    read.state().ok_or_else(missing)
}

/// No session can have started under an id that is not valid.
pub(super) fn existing_id(session_id: &str) -> Result<SessionId, Refusal> {
    SessionId::parse(session_id).map_err(|_| not_found(session_id))
}

fn not_found(session_id: &str) -> Refusal {
    refuse!(SessionNotFound, "no session {}", session_id)
}
