//! Traffic in sessions, and what its clients were told.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
};

use anyhow::{Context, bail, ensure};
use macp_runtime::{
    engine::{Delivery, Subscription},
    kernel::Control,
    log::StreamId,
};
use macp_types::{
    ErrorCode, Refusal,
    wire::{CommitmentPayload, Envelope, SessionState, message_type::COMMITMENT},
};
use serde_json::Value;

use super::{
    gate,
    node::Node,
    world::{Tick, World},
};
use crate::{
    InProcess, Target,
    refunds::{self, WINDOW_MS, identity},
    sample::{self, DecisionSession, LEAD, VOTERS},
};

/// A Decision session about a refund, which only the gate lets resolve.
pub(super) struct Talk {
    pub(super) session: DecisionSession,
    pub(super) amount: u32,
    letters: RefCell<Vec<Rc<Letter>>>,
    /// The final state that some client was told.
    ended: Cell<Option<SessionState>>,
    /// One that is in use is not here.
    subscribers: RefCell<Vec<Subscriber>>,
}

/// An envelope, however often it is sent.
struct Letter {
    envelope: Envelope,
    first_sent: Tick,
    acknowledged: Cell<Option<Tick>>,
    /// The attempts that are not known to have been refused.
    chances: Cell<u32>,
    was_new: Cell<bool>,
}

#[derive(Default)]
struct Subscriber {
    line: Option<(Rc<Node>, Subscription)>,
    heard: Vec<Envelope>,
}

pub(super) async fn start(world: &World) -> anyhow::Result<()> {
    let session = DecisionSession {
        id: format!("simulated-session-{:08}", world.tick()),
        policy: String::new(),
        ttl_ms: world.chaos.pick(&[1000, WINDOW_MS, 4 * WINDOW_MS, 4 * WINDOW_MS]).unwrap_or(1),
    };
    let talk = Rc::new(Talk {
        session,
        amount: gate::amount(world),
        letters: RefCell::default(),
        ended: Cell::default(),
        subscribers: RefCell::default(),
    });
    world.talks.borrow_mut().push(talk.clone());
    talk.post(world, talk.session.start()).await?;
    talk.post(world, talk.proposal()?).await
}

/// A new message, which the rules may well forbid.
pub(super) async fn speak(world: &World) -> anyhow::Result<()> {
    let Some(talk) = world.chaos.recent(&world.talks.borrow()) else { return Ok(()) };
    let voter =
        world.chaos.pick(&[LEAD, VOTERS[0], VOTERS[1], VOTERS[2], "bystander"]).unwrap_or(LEAD);
    let envelope = match world.chaos.below(10) {
        0 => talk.proposal()?,
        1..6 => talk.session.vote(voter, "APPROVE"),
        _ => talk.commitment(),
    };
    talk.post_anew(world, envelope).await
}

/// Commits, gets the approvals and commits again, which chance alone would seldom do in time.
pub(super) async fn conclude(world: &World) -> anyhow::Result<()> {
    let Some(talk) = world.chaos.recent(&world.talks.borrow()) else { return Ok(()) };
    talk.post_anew(world, talk.commitment()).await?;
    gate::approve_latest(world).await?;
    talk.post_anew(world, talk.commitment()).await
}

pub(super) async fn retry(world: &World) -> anyhow::Result<()> {
    let Some(talk) = world.chaos.recent(&world.talks.borrow()) else { return Ok(()) };
    let Some(letter) = world.chaos.pick(&talk.letters.borrow()) else { return Ok(()) };
    talk.send(world, &letter).await
}

pub(super) async fn control(world: &World) -> anyhow::Result<()> {
    let (Some(talk), Some(node)) = (world.chaos.recent(&world.talks.borrow()), world.node()) else {
        return Ok(());
    };
    let controls: &[Control] = if world.chaos.one_in(3) {
        &[Control::Cancel]
    } else {
        &[Control::Suspend, Control::Resume]
    };
    for control in controls {
        let answer = node.server.control(LEAD, &talk.session.id, *control).await;
        if let Some(ack) = answer.ok().filter(|ack| ack.ok && node.is_alive()) {
            talk.told(ack.session_state())?;
        }
    }
    Ok(())
}

/// A read shows all that was acknowledged before it began, on whichever node.
pub(super) async fn read(world: &World) -> anyhow::Result<()> {
    let (Some(talk), Some(node)) = (world.chaos.recent(&world.talks.borrow()), world.node()) else {
        return Ok(());
    };
    let (acknowledged, ended) = (talk.acknowledged(), talk.ended.get());
    let view = match node.server.view(LEAD, &talk.session.id).await {
        _ if !node.is_alive() => return Ok(()),
        Err(refusal) if refusal.code == ErrorCode::InternalError || acknowledged.is_empty() => {
            return Ok(());
        }
        view => {
            view.with_context(|| format!("{} was acknowledged, and is lost", talk.session.id))?
        }
    };
    let state = view.lifecycle.state();
    ensure!(
        (acknowledged.iter().all(|id| view.message_ids.contains(id))
            || talk.may_be_discarded(world))
            && ended.is_none_or(|last| last == state),
        "a read of {} is stale: it lacks some of {acknowledged:?}, or the end {ended:?}",
        talk.session.id
    );
    talk.told(state)
}

/// A subscriber takes what there is. After a failure it subscribes again from where it was.
pub(super) async fn listen(world: &World) -> anyhow::Result<()> {
    let (Some(talk), Some(node)) = (world.chaos.recent(&world.talks.borrow()), world.node()) else {
        return Ok(());
    };
    let idle = talk.subscribers.borrow_mut().pop_if(|_| !world.chaos.one_in(4));
    let mut subscriber = idle.unwrap_or_default();
    if subscriber.drain(&talk, node).await.is_err() {
        subscriber.line = None;
    }
    talk.subscribers.borrow_mut().insert(0, subscriber);
    Ok(())
}

impl Subscriber {
    async fn drain(&mut self, talk: &Talk, node: Rc<Node>) -> anyhow::Result<()> {
        let line = match self.line.take().filter(|(node, _)| node.is_alive()) {
            Some(line) => line,
            None => {
                let after = self.heard.len() as u64;
                (
                    node.clone(),
                    node.engine().subscribe(&identity(LEAD)?, &talk.session.id, after).await?,
                )
            }
        };
        let (_, subscription) = self.line.insert(line);
        while let Some(Delivery::Envelope { envelope, .. }) = subscription.next_stored().await? {
            self.heard.push(envelope);
        }
        Ok(())
    }
}

impl Talk {
    fn commitment(&self) -> Envelope {
        let payload =
            CommitmentPayload { authority_scope: "refunds".into(), ..sample::commitment() };
        self.session.envelope(LEAD, COMMITMENT, "", &payload)
    }

    /// Posts it under a message id of its own.
    async fn post_anew(&self, world: &World, envelope: Envelope) -> anyhow::Result<()> {
        self.post(world, Envelope { message_id: format!("m{}", world.tick()), ..envelope }).await
    }

    fn may_be_discarded(&self, world: &World) -> bool {
        world.disk.may_have_discarded(&StreamId::new(format!("session/{}", self.session.id)))
    }

    /// Nothing if retention has deleted it.
    async fn history(&self, witness: &InProcess) -> anyhow::Result<Option<Vec<Envelope>>> {
        match witness.history(LEAD, &self.session.id).await {
            Err(error) if is_refusal(&error, ErrorCode::HistoryUnavailable) => Ok(None),
            history => history.map(Some),
        }
    }

    fn proposal(&self) -> anyhow::Result<Envelope> {
        Ok(self.session.proposal_with(0, serde_json::to_vec(&refunds::refund(self.amount))?))
    }

    async fn post(&self, world: &World, envelope: Envelope) -> anyhow::Result<()> {
        let letter = Rc::new(Letter {
            envelope,
            first_sent: world.tick(),
            acknowledged: Cell::default(),
            chances: Cell::default(),
            was_new: Cell::default(),
        });
        self.letters.borrow_mut().push(letter.clone());
        self.send(world, &letter).await
    }

    async fn send(&self, world: &World, letter: &Letter) -> anyhow::Result<()> {
        let Some(node) = world.node() else { return Ok(()) };
        let (envelope, was_acknowledged) =
            (letter.envelope.clone(), letter.acknowledged.get().is_some());
        letter.chances.update(|chances| chances + 1);
        let ack = node.engine().send(Ok(identity(&envelope.sender)?), envelope).await;
        match ack.error.clone().map(Refusal::from) {
            _ if !node.is_alive() => {}
            Some(refusal) if refusal.code == ErrorCode::InternalError => {}
            // Retention has deleted the ids that would show a duplicate.
            Some(_) if was_acknowledged && self.may_be_discarded(world) => {}
            Some(_) if was_acknowledged => {
                bail!("a retry of what was acknowledged is refused: {ack:?}")
            }
            Some(refusal) => {
                world.chaos.count("messages refused");
                letter.chances.update(|chances| chances - 1);
                let details: Value = serde_json::from_slice(&refusal.details).unwrap_or_default();
                if let Some(id) = details.get("decision_id").and_then(Value::as_str) {
                    gate::look_up(world, &node, id, self.amount).await?;
                }
            }
            None => {
                world.chaos.count(if ack.duplicate { "duplicates" } else { "messages accepted" });
                ensure!(ack.duplicate || !letter.was_new.replace(true), "accepted twice: {ack:?}");
                letter.acknowledged.update(|earlier| earlier.or(Some(world.tick())));
                self.told(ack.session_state())?;
            }
        }
        Ok(())
    }

    fn told(&self, state: SessionState) -> anyhow::Result<()> {
        if state.is_final()
            && let Some(before) = self.ended.replace(Some(state))
        {
            ensure!(before == state, "{} was {before:?}, and is {state:?}", self.session.id);
        }
        Ok(())
    }

    fn acknowledged(&self) -> Vec<String> {
        let letters = self.letters.borrow();
        letters
            .iter()
            .filter(|letter| letter.acknowledged.get().is_some())
            .map(|letter| letter.envelope.message_id.clone())
            .collect()
    }

    fn check_history(&self, history: &[Envelope]) -> anyhow::Result<()> {
        self.check_beginning(history)?;
        let is_lost = |id: &&String| !history.iter().any(|envelope| envelope.message_id == **id);
        match self.acknowledged().iter().find(is_lost) {
            Some(id) => bail!("{id} was acknowledged, and is lost"),
            None => Ok(()),
        }
    }

    fn check_beginning(&self, history: &[Envelope]) -> anyhow::Result<()> {
        let (letters, mut latest_sent) = (self.letters.borrow(), 0);
        let (mut ids, mut turns) = (BTreeSet::new(), BTreeSet::new());
        for envelope in history {
            let id = &envelope.message_id;
            let letter = letters
                .iter()
                .find(|letter| letter.envelope == *envelope)
                .with_context(|| format!("{id} was never sent"))?;
            ensure!(letter.chances.get() > 0, "{id} was refused, and is in the history");
            ensure!(ids.insert(id), "{id} is in the history twice");
            // Here, nobody may send two messages of one type.
            ensure!(
                turns.insert((&envelope.sender, &envelope.message_type))
                    && envelope.sender != "bystander",
                "{id} is against the rules"
            );
            ensure!(
                envelope.message_type != COMMITMENT || Some(envelope) == history.last(),
                "something follows the Commitment"
            );
            ensure!(
                letter.acknowledged.get().is_none_or(|tick| tick > latest_sent),
                "{id} comes after a message that was sent once it had been acknowledged"
            );
            latest_sent = latest_sent.max(letter.first_sent);
        }
        Ok(())
    }

    async fn check(&self, world: &World, witness: &InProcess) -> anyhow::Result<()> {
        let id = &self.session.id;
        let view = match witness.view(LEAD, id).await {
            Err(refusal) if refusal.code == ErrorCode::SessionNotFound => {
                return self.check_history(&[]);
            }
            view => view?,
        };
        let (history, state) = (self.history(witness).await?, view.lifecycle.state());
        ensure!(
            self.ended.get().is_none_or(|last| last == state),
            "it ended {:?}, and is {state:?}",
            self.ended.get()
        );
        for node in world.nodes() {
            let live = node.server.view(LEAD, id).await?;
            ensure!(live == view, "a node holds {live:?}, but the log gives {view:?}");
        }
        let Some(history) = history else {
            // A node whose clock has just jumped ahead may be early.
            let age_ms = world.latest().0 - view.metadata.started_at_unix_ms;
            let is_old = world.retention_ms.is_some_and(|kept| kept <= age_ms || world.has_skew);
            ensure!(state.is_final() && is_old, "it is discarded while {state:?}, at {age_ms} ms");
            world.chaos.count("histories discarded");
            for subscriber in self.subscribers.take() {
                self.check_beginning(&subscriber.heard)?;
            }
            return gate::check_session(world, witness, self, &[], state).await;
        };
        self.check_history(&history)?;
        for mut subscriber in self.subscribers.take() {
            subscriber.drain(self, world.node().context("no node is up")?).await?;
            ensure!(
                subscriber.heard == history,
                "a subscriber heard {:?}, but the log holds {history:?}",
                subscriber.heard
            );
            world.chaos.count("subscribers");
        }
        world.chaos.count(match state {
            SessionState::Resolved => "sessions resolved",
            SessionState::Expired => "sessions expired",
            SessionState::Cancelled => "sessions cancelled",
            _ => "sessions left open",
        });
        gate::check_session(world, witness, self, &history, state).await
    }
}

pub(super) async fn check(world: &World, witness: &InProcess) -> anyhow::Result<()> {
    let talks = world.talks.borrow().clone();
    for talk in talks {
        talk.check(world, witness).await.with_context(|| format!("in {}", talk.session.id))?;
    }
    Ok(())
}

/// Every session is over, and only without retention is any history left.
pub(super) async fn check_ended(world: &World, witness: &InProcess) -> anyhow::Result<()> {
    for talk in world.talks.take() {
        let id = &talk.session.id;
        let state = match witness.state(LEAD, id).await {
            Err(error) if is_refusal(&error, ErrorCode::SessionNotFound) => continue,
            state => state?,
        };
        let is_kept = talk.history(witness).await?.is_some();
        ensure!(state.is_final(), "{id} is still {state:?}");
        ensure!(is_kept == world.retention_ms.is_none(), "retention has passed over {id}");
    }
    Ok(())
}

fn is_refusal(error: &anyhow::Error, code: ErrorCode) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}
