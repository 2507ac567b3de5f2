//! Running one scenario against one target.

use std::{collections::HashSet, fmt::Write as _};

use anyhow::{Context, bail, ensure};
use macp_modes::Modes;
use macp_runtime::engine::{Clock, SystemClock};
use macp_types::{
    PROTOCOL_VERSION, Refusal, Timestamp,
    canonical::Codec,
    wire::{Envelope, SessionStartPayload, SessionState, message_type},
};
use prost::Message;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    Scenario, Target, payload,
    scenario::{Entry, Expect, Step},
    target::refusal_in,
};

#[derive(Debug)]
pub struct Run {
    pub outcome: Outcome,
    /// Each step and its answer, a line each. It is the same on every transport.
    pub transcript: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Everything that the target can show was as expected.
    Passed(Vec<Unverified>),
    Failed(String),
    /// It needs a clock that can be set, and did not run.
    NeedsClock,
}

/// An expectation that only a target in this process can check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unverified {
    ModeState,
    Replay,
}

impl Scenario {
    /// Runs the scenario in a new session. `modes` tells how payloads are encoded.
    pub async fn run(&self, target: &dyn Target, modes: &Modes) -> Run {
        if self.needs_clock() && target.in_process().is_none() {
            return Run { outcome: Outcome::NeedsClock, transcript: String::new() };
        }
        let mut runner = Runner {
            scenario: self,
            target,
            modes,
            session_id: Uuid::new_v4().to_string(),
            sent: HashSet::new(),
            transcript: String::new(),
        };
        let outcome = match runner.run().await {
            Ok(unverified) => Outcome::Passed(unverified),
            Err(error) => Outcome::Failed(format!("{error:#}")),
        };
        Run { outcome, transcript: runner.transcript.replace(&runner.session_id, "<session>") }
    }
}

struct Runner<'a> {
    scenario: &'a Scenario,
    target: &'a dyn Target,
    modes: &'a Modes,
    session_id: String,
    /// The ids of the envelopes that were accepted from steps.
    sent: HashSet<String>,
    transcript: String,
}

impl Runner<'_> {
    async fn run(&mut self) -> anyhow::Result<Vec<Unverified>> {
        self.start().await.context("starting the session")?;
        for (number, step) in (1..).zip(&self.scenario.messages) {
            self.step(number, step).await.with_context(|| format!("step {number}"))?;
        }
        self.check_end().await?;
        self.check_insides().await
    }

    async fn start(&self) -> anyhow::Result<()> {
        let scenario = self.scenario;
        self.set_clock(scenario.needs_clock().then_some(0));
        if let Some(policy) = &scenario.policy {
            self.target.register_policy(&scenario.initiator, policy.clone().into()).await?;
        }
        let start = SessionStartPayload {
            intent: "conformance".into(),
            participants: scenario.participants.clone(),
            mode_version: scenario.mode_version.clone(),
            configuration_version: scenario.configuration_version.clone(),
            policy_version: scenario.policy_version.clone(),
            ttl_ms: scenario.ttl_ms,
            max_suspend_ms: scenario.max_suspend_ms,
            ..Default::default()
        };
        let envelope = Envelope {
            payload: start.encode_to_vec(),
            ..self.envelope(0, &scenario.initiator, message_type::SESSION_START)
        };
        let ack = self.target.send(&scenario.initiator, envelope).await?;
        refusal_in(&ack)?.map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    async fn step(&mut self, number: u32, step: &Step) -> anyhow::Result<()> {
        self.set_clock(step.accepted_at_ms);
        let (what, answer) = if let Some(control) = step.control {
            let answer = self.target.control(&step.sender, &self.session_id, control.into()).await;
            (format!("({control:?})"), answer)
        } else {
            let envelope = self.step_envelope(number, step)?;
            (step.message_type.clone(), self.target.send(&step.sender, envelope).await)
        };
        let answer = match answer {
            Ok(ack) => refusal_in(&ack)?.map_or(Ok(ack), Err),
            Err(error) if step.control.is_some() => Err(error.downcast::<Refusal>()?),
            Err(error) => return Err(error),
        };
        let (outcome, shown) = match &answer {
            Ok(ack) if ack.duplicate => {
                (Expect::Duplicate, format!("duplicate, {}", ack.session_state().word()))
            }
            Ok(ack) => (Expect::Accept, ack.session_state().word().to_owned()),
            Err(refusal) => (Expect::Reject, refusal.to_string()),
        };
        writeln!(self.transcript, "{:<16} {what:<16} => {shown}", step.sender)?;
        ensure!(outcome == step.expect, "expected {:?}, but got: {shown}", step.expect);

        match answer {
            Ok(ack) => {
                let state = ack.session_state();
                let expected = step.expected_state.map_or(state, SessionState::from);
                ensure!(state == expected, "expected {}, but got: {shown}", expected.word());
                if !ack.duplicate {
                    self.sent.insert(ack.message_id);
                }
            }
            Err(refusal) => {
                let expected = step.expected_error_code.unwrap_or(refusal.code);
                ensure!(refusal.code == expected, "expected {expected}, but got: {shown}");
                if let Some(expected) = &step.expected_denials {
                    let denials = denial_codes(&refusal).context("the details hold no denials")?;
                    ensure!(denials == *expected, "expected {expected:?}, but got {denials:?}");
                }
            }
        }
        Ok(())
    }

    async fn check_end(&self) -> anyhow::Result<()> {
        let (scenario, reader) = (self.scenario, &self.scenario.initiator);
        let state = self.target.state(reader, &self.session_id).await?;
        let expected = SessionState::from(scenario.expected_final_state);
        ensure!(state == expected, "the session ends {}, not {}", state.word(), expected.word());

        let history = self.target.history(reader, &self.session_id).await?;
        let resolution =
            history.last().filter(|envelope| envelope.message_type == message_type::COMMITMENT);
        if let Some(expected) = scenario.expect_resolution_present {
            ensure!(
                resolution.is_some() == expected,
                "`expect_resolution_present` is not {expected}"
            );
        }
        if let Some(expected) = &scenario.expected_resolution {
            let resolution = resolution.context("the session has no resolution")?;
            self.check_payload(expected, resolution).context("the resolution")?;
        }
        if let Some(expected) = &scenario.expected_history {
            let after_start = history.get(1..).context("the history is empty")?;
            let (found, wanted) = (after_start.len(), expected.len());
            ensure!(
                found == wanted,
                "the history has {found} envelopes after the start, not {wanted}"
            );
            for (number, (entry, envelope)) in (1..).zip(expected.iter().zip(after_start)) {
                self.check_entry(entry, envelope)
                    .with_context(|| format!("history entry {number}"))?;
            }
        }
        Ok(())
    }

    async fn check_insides(&self) -> anyhow::Result<Vec<Unverified>> {
        let (scenario, reader) = (self.scenario, &self.scenario.initiator);
        let replay = scenario.verify_replay_equivalence.unwrap_or(true);
        let Some(inside) = self.target.in_process() else {
            let mode_state = scenario.expected_mode_state.as_ref().map(|_| Unverified::ModeState);
            return Ok(mode_state
                .into_iter()
                .chain(replay.then_some(Unverified::Replay))
                .collect());
        };
        let view = if replay {
            inside.replayed_view(reader, &self.session_id).await?
        } else {
            inside.view(reader, &self.session_id).await?
        };
        if let Some(expected) = &scenario.expected_mode_state {
            payload::check_subset(expected, &view.mode_state).context("the mode's state")?;
        }
        Ok(Vec::new())
    }

    fn check_entry(&self, entry: &Entry, envelope: &Envelope) -> anyhow::Result<()> {
        let Envelope { message_type, sender, message_id, timestamp_unix_ms: time, .. } = envelope;
        let synthetic = !self.sent.contains(message_id);
        ensure!(
            (&entry.message_type, &entry.sender, entry.synthetic)
                == (message_type, sender, synthetic)
                && entry.message_id.as_ref().is_none_or(|id| id == message_id)
                && entry.timestamp_unix_ms.is_none_or(|expected| expected == *time),
            "found {message_type} {message_id:?} from {sender:?} at {time}, synthetic: {synthetic}"
        );
        entry.payload.as_ref().map_or(Ok(()), |expected| self.check_payload(expected, envelope))
    }

    fn check_payload(&self, expected: &Value, envelope: &Envelope) -> anyhow::Result<()> {
        let message = Codec::new(self.modes).payload_type(&envelope.mode, &envelope.message_type);
        payload::check(&message.context("its type is not known")?, expected, &envelope.payload)
    }

    fn step_envelope(&self, number: u32, step: &Step) -> anyhow::Result<Envelope> {
        let payload = match (&step.payload_type, &step.payload, &step.payload_hex) {
            (Some(name), Some(fields), None) => {
                payload::encode(&payload::named(self.modes, name)?, fields)?
            }
            (None, None, Some(digits)) => hex::decode(digits).context("`payload_hex`")?,
            _ => bail!("a message has `payload_type` and `payload`, or else `payload_hex`"),
        };
        let usual = self.envelope(number, &step.sender, &step.message_type);
        let own = step.envelope.clone().unwrap_or_default();
        let session_id = own.session_id.unwrap_or(usual.session_id);
        Ok(Envelope {
            macp_version: own.macp_version.unwrap_or(usual.macp_version),
            mode: own.mode.unwrap_or(usual.mode),
            message_type: usual.message_type,
            message_id: own.message_id.unwrap_or(usual.message_id),
            session_id: if session_id == "$fresh" {
                format!("{}-{number}", self.session_id)
            } else {
                session_id
            },
            sender: own.sender.unwrap_or(usual.sender),
            timestamp_unix_ms: own.timestamp_unix_ms.unwrap_or(usual.timestamp_unix_ms),
            payload,
        })
    }

    fn envelope(&self, number: u32, sender: &str, message_type: &str) -> Envelope {
        let now =
            self.target.in_process().map_or_else(|| SystemClock.now(), |local| local.clock.now());
        Envelope {
            macp_version: PROTOCOL_VERSION.into(),
            mode: self.scenario.mode.clone(),
            message_type: message_type.into(),
            message_id: format!("m{number}"),
            session_id: self.session_id.clone(),
            sender: sender.into(),
            timestamp_unix_ms: if self.scenario.needs_clock() { 0 } else { now.0 },
            payload: Vec::new(),
        }
    }

    fn set_clock(&self, now: Option<i64>) {
        if let Some((inside, now)) = self.target.in_process().zip(now) {
            inside.clock.set(Timestamp(now));
        }
    }
}

fn denial_codes(refusal: &Refusal) -> Option<Vec<String>> {
    let details: Value = serde_json::from_slice(&refusal.details).ok()?;
    let denials = details.get("denials")?.as_array()?.iter();
    denials.map(|denial| Some(denial.get("code")?.as_str()?.to_owned())).collect()
}
