//! What holds in every mode, checked over generated sessions. A mode only supplies its messages.
//!
//! - A refused message changes nothing, and a duplicate has no effect.
//! - A final state is final.
//! - Replaying the log gives the live session, after every step.
//! - No payload causes a panic or an internal error.

mod built_in;
mod differential;

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::{Context, anyhow, ensure};
use macp_modes::Modes;
use macp_runtime::{engine::Clock, kernel::Control};
use macp_types::{
    ErrorCode, PROTOCOL_VERSION,
    canonical::Codec,
    wire::{CommitmentPayload, Envelope, PolicyDescriptor, SessionStartPayload, message_type},
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};
use prost::Message as _;
use serde_json::{Map, Value};

use crate::{InProcess, SessionView, Target, payload, target::refusal_in};

#[doc(hidden)]
pub use differential::{Comparison, Difference, Exchange};

/// The roster of every generated session. The first is its initiator.
pub const PARTICIPANTS: [&str; 3] = ["lead", "a", "b"];

const INITIATOR: &str = PARTICIPANTS[0];
const SENDERS: [&str; 7] = ["lead", "lead", "a", "a", "b", "b", "outsider"];
const SESSION_ID: &str = "a-session-under-test-0001";
const TTL_MS: i64 = 10_000;
/// Chance takes more than one round of sessions to reach the end of a long exchange.
const MAX_ROUNDS: u64 = 8;

/// A message type and a payload.
pub type Message = (String, Vec<u8>);

/// The suite for one mode.
pub struct Suite {
    modes: Modes,
    mode: String,
    rules: Vec<String>,
    messages: Vec<BoxedStrategy<Message>>,
}

#[derive(Clone, Debug)]
enum Action {
    Send(&'static str, Message),
    /// Sends an earlier envelope again.
    Retry(Index),
    Control(&'static str, Control),
    Wait(i64),
}

/// An action in its session, where a retry is just the same envelope again.
#[derive(Debug)]
enum Step {
    Send(Envelope),
    Control(&'static str, Control),
    Wait(i64),
}

impl Suite {
    pub fn new(modes: Modes, mode: &str) -> Self {
        Self { modes, mode: mode.into(), rules: vec!["{}".into()], messages: Vec::new() }
    }

    pub fn mode(&self) -> &str {
        &self.mode
    }

    /// Runs some of the sessions under a policy with these rules.
    #[must_use]
    pub fn rules(mut self, rules: &Value) -> Self {
        self.rules.push(rules.to_string());
        self
    }

    /// Adds a source of messages. Draw ids from a small set, so that messages refer to each other.
    #[must_use]
    pub fn strategy(mut self, messages: impl Strategy<Value = Message> + 'static) -> Self {
        self.messages.push(messages.boxed());
        self
    }

    /// Adds a source for each message type in `choices`, which lists the values of each field:
    /// `{"Vote": {"proposal_id": ["p1", "p2"], "vote": ["APPROVE", "REJECT"]}}`.
    pub fn choices(mut self, choices: &Value) -> anyhow::Result<Self> {
        // The same seed must give the same sessions, however `serde_json` orders maps.
        let mut choices = choices.clone();
        choices.sort_all_objects();
        for (name, fields) in choices.as_object().context("choices are an object")? {
            let message = Codec::new(&self.modes).payload_type(&self.mode, name);
            let message = message.with_context(|| format!("the mode has no {name:?}"))?;
            let mut payloads = vec![Map::new()];
            for (field, values) in fields.as_object().context("fields are an object")? {
                let values = values.as_array().context("a field's values are an array")?;
                let with = |(payload, value): (&Map<_, _>, &Value)| {
                    payload.clone().into_iter().chain([(field.clone(), value.clone())]).collect()
                };
                payloads = payloads
                    .iter()
                    .flat_map(|payload| values.iter().map(move |value| (payload, value)))
                    .map(with)
                    .collect();
            }
            let encode =
                |fields| Ok((name.clone(), payload::encode(&message, &Value::Object(fields))?));
            let messages = payloads.into_iter().map(encode).collect::<anyhow::Result<Vec<_>>>()?;
            self = self.strategy(select(messages));
        }
        Ok(self)
    }

    /// Runs the suite from fixed seeds. A failure shows the shortest session found that causes it.
    pub fn check(&self) -> anyhow::Result<()> {
        let mode = self.modes.get(&self.mode).context("no such mode")?.descriptor();
        ensure!(!self.messages.is_empty(), "the suite has no messages");
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let sessions = (select(self.rules.clone()), vec(self.actions(&mode.mode_version), 1..120));

        // Without each of these, the properties might hold only because nothing happened.
        let missed = RefCell::new(mode.message_types.iter().collect::<BTreeSet<_>>());
        for seed in 1..=MAX_ROUNDS {
            let config = Config {
                cases: 48,
                rng_seed: RngSeed::Fixed(seed),
                failure_persistence: None,
                ..Config::default()
            };
            let outcome = TestRunner::new(config).run(&sessions, |(rules, actions)| {
                let history = runtime.block_on(self.play(&mode.mode_version, rules, &actions));
                for envelope in
                    history.map_err(|error| TestCaseError::fail(format!("{error:#}")))?
                {
                    missed.borrow_mut().remove(&envelope.message_type);
                }
                Ok(())
            });
            outcome.map_err(|error| anyhow!("{error}"))?;
            if missed.borrow().is_empty() {
                return Ok(());
            }
        }
        Err(anyhow!("no generated session accepted {:?}", missed.into_inner()))
    }

    fn actions(&self, mode_version: &str) -> impl Strategy<Value = Action> + use<> {
        let commitments = [true, false].map(|outcome_positive| {
            let commitment = CommitmentPayload {
                commitment_id: "c".into(),
                action: "act".into(),
                authority_scope: "test".into(),
                reason: "generated".into(),
                mode_version: mode_version.into(),
                configuration_version: "1".into(),
                outcome_positive,
                ..Default::default()
            };
            (message_type::COMMITMENT.to_owned(), commitment.encode_to_vec())
        });
        let valid = prop_oneof![
            12 => proptest::strategy::Union::new(self.messages.clone()),
            1 => select(commitments.to_vec()),
        ];
        let mangled = (valid.clone(), any::<Index>(), vec(any::<u8>(), 0..12)).prop_map(
            |((name, mut payload), cut, junk)| {
                payload.truncate(cut.index(payload.len() + 1));
                (name, [payload, junk].concat())
            },
        );
        let sender = || select(&SENDERS[..]);
        let control = prop_oneof![1 => Just(Control::Cancel), 3 => Just(Control::Suspend), 16 => Just(Control::Resume)];
        prop_oneof![
            70 => (sender(), valid).prop_map(|(sender, message)| Action::Send(sender, message)),
            10 => (sender(), mangled).prop_map(|(sender, message)| Action::Send(sender, message)),
            5 => any::<Index>().prop_map(Action::Retry),
            10 => (sender(), control).prop_map(|(sender, control)| Action::Control(sender, control)),
            5 => (1..TTL_MS / 4).prop_map(Action::Wait),
        ]
    }

    async fn play(
        &self,
        mode_version: &str,
        rules: String,
        actions: &[Action],
    ) -> anyhow::Result<Vec<Envelope>> {
        let server = InProcess::new(self.modes.clone()).await?;
        let (policy, start) = self.opening(mode_version, "policy.generated", rules, TTL_MS);
        server.register_policy(INITIATOR, policy).await?;
        refusal_in(&server.send(INITIATOR, start.clone()).await?)?.map_or(Ok(()), Err)?;
        let mut before = server.replayed_view(INITIATOR, SESSION_ID).await?;
        for step in self.steps(start, actions) {
            let may_change = match &step {
                Step::Send(envelope) => send(&server, envelope.clone(), &before).await?,
                Step::Control(sender, control) => {
                    server.control(sender, SESSION_ID, *control).await.is_ok_and(|ack| ack.ok)
                }
                Step::Wait(millis) => {
                    server.clock.set(server.clock.now().plus(*millis));
                    true
                }
            };
            let after = server.replayed_view(INITIATOR, SESSION_ID).await?;
            ensure!(
                after == before || (may_change && !before.lifecycle.state().is_final()),
                "{step:?} changed {before:?} into {after:?}"
            );
            before = after;
        }
        let history = server.history(INITIATOR, SESSION_ID).await?;
        let mut ids: Vec<_> = history.iter().map(|envelope| envelope.message_id.clone()).collect();
        ids.sort();
        ensure!(
            ids == before.message_ids,
            "the history holds {ids:?}, not {:?}",
            before.message_ids
        );
        Ok(history)
    }

    /// What follows `start` in its session.
    fn steps(&self, start: Envelope, actions: &[Action]) -> Vec<Step> {
        let (session_id, mut sent) = (start.session_id.clone(), vec![start]);
        let step = |action: &Action| match action {
            Action::Send(sender, message) => {
                let envelope = self.envelope(sent.len(), sender, message.clone());
                let envelope = Envelope { session_id: session_id.clone(), ..envelope };
                sent.push(envelope.clone());
                Step::Send(envelope)
            }
            Action::Retry(which) => Step::Send(which.get(&sent).clone()),
            Action::Control(sender, control) => Step::Control(sender, *control),
            Action::Wait(millis) => Step::Wait(*millis),
        };
        actions.iter().map(step).collect()
    }

    /// A policy with these rules, and the start of a session under it.
    fn opening(
        &self,
        mode_version: &str,
        policy_id: &str,
        rules: String,
        ttl_ms: i64,
    ) -> (PolicyDescriptor, Envelope) {
        let policy = PolicyDescriptor {
            policy_id: policy_id.into(),
            mode: self.mode.clone(),
            schema_version: 3,
            rules,
            ..Default::default()
        };
        let start = SessionStartPayload {
            participants: PARTICIPANTS.map(String::from).into(),
            mode_version: mode_version.into(),
            configuration_version: "1".into(),
            policy_version: policy_id.into(),
            ttl_ms,
            max_suspend_ms: ttl_ms / 4,
            ..Default::default()
        };
        (
            policy,
            self.envelope(
                0,
                INITIATOR,
                (message_type::SESSION_START.into(), start.encode_to_vec()),
            ),
        )
    }

    fn envelope(&self, number: usize, sender: &str, (message_type, payload): Message) -> Envelope {
        Envelope {
            macp_version: PROTOCOL_VERSION.into(),
            mode: self.mode.clone(),
            message_type,
            message_id: format!("m{number}"),
            session_id: SESSION_ID.into(),
            sender: sender.into(),
            timestamp_unix_ms: 0,
            payload,
        }
    }
}

/// Says whether the envelope was newly accepted.
async fn send(
    server: &InProcess,
    envelope: Envelope,
    before: &SessionView,
) -> anyhow::Result<bool> {
    let known = before.message_ids.contains(&envelope.message_id);
    let ack = server.send(&envelope.sender.clone(), envelope).await?;
    let broke = refusal_in(&ack)?.is_some_and(|refusal| refusal.code == ErrorCode::InternalError);
    ensure!(ack.duplicate == known && !broke, "the answer is {ack:?}");
    Ok(ack.ok && !ack.duplicate)
}
