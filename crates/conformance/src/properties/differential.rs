//! The same generated sessions, sent to two servers.

use anyhow::{Context, anyhow};
use macp_types::{
    Refusal,
    canonical::Codec,
    wire::{Ack, Envelope},
};
use proptest::{
    collection::vec,
    sample::select,
    strategy::{Strategy, ValueTree},
    test_runner::TestRunner,
};

use super::{Action, INITIATOR, Suite};
use crate::Target;

/// Nothing falls due meanwhile, since two servers share no clock.
const TTL_MS: i64 = 3_600_000;
/// A failure with none of the protocol's codes. Two of them do not agree.
const NO_ANSWER: &str = "no answer";

#[derive(Debug, Default)]
pub struct Comparison {
    /// How many pairs of answers were compared.
    pub answers: usize,
    /// How many sessions both servers resolved.
    pub resolved: usize,
    /// At most one for each session, which means nothing after it.
    pub differences: Vec<Difference>,
}

#[derive(Debug)]
pub struct Difference {
    /// The type of the message, or the name of the request.
    pub about: String,
    pub answers: [String; 2],
    /// What each server said beside its answer.
    pub words: [String; 2],
    /// The session up to here.
    pub transcript: Vec<String>,
}

/// What a program sees of an answer, and what a person reads.
type Answer = (String, String);

struct Pair<'a> {
    targets: [&'a dyn Target; 2],
    transcript: Vec<String>,
    compared: usize,
}

impl Suite {
    /// Compares each answer, and then the state and the history. The sessions are the same in every run.
    pub async fn compare(
        &self,
        targets: [&dyn Target; 2],
        sessions: usize,
    ) -> anyhow::Result<Comparison> {
        let version =
            &self.modes.get(&self.mode).context("no such mode")?.descriptor().mode_version;
        let timeless: Vec<_> =
            self.rules.iter().filter(|it| !it.contains("timeout_ms")).cloned().collect();
        let (strategy, mut runner) =
            ((select(timeless), vec(self.actions(version), 1..120)), TestRunner::deterministic());
        let mut comparison = Comparison::default();
        for _ in 0..sessions {
            let (rules, actions) =
                strategy.new_tree(&mut runner).map_err(|it| anyhow!("{it}"))?.current();
            let mut pair = Pair {
                targets,
                transcript: vec![format!("{} under {rules}", self.mode)],
                compared: 0,
            };
            comparison
                .differences
                .extend(self.play_on_both(&mut pair, version, rules, &actions).await.err());
            comparison.resolved += usize::from(
                pair.transcript.iter().any(|it| it.ends_with("=> accepted, resolved ")),
            );
            comparison.answers += pair.compared;
        }
        Ok(comparison)
    }

    async fn play_on_both(
        &self,
        pair: &mut Pair<'_>,
        version: &str,
        rules: String,
        actions: &[Action],
    ) -> Result<(), Difference> {
        let id = uuid::Uuid::new_v4().to_string();
        let (policy, start) = self.opening(version, &format!("policy.{id}"), rules, TTL_MS);
        let done = |()| ("done".to_owned(), String::new());
        pair.ask("RegisterPolicy", "", async |it| {
            it.register_policy(INITIATOR, policy.clone()).await.map(done)
        })
        .await?;

        let mut sent = vec![Envelope { session_id: id.clone(), ..start }];
        for action in [None].into_iter().chain(actions.iter().map(Some)) {
            let envelope = match action {
                None => sent.first().cloned().unwrap_or_default(),
                Some(Action::Send(sender, message)) => {
                    let envelope = Envelope {
                        session_id: id.clone(),
                        ..self.envelope(sent.len(), sender, message.clone())
                    };
                    sent.push(envelope.clone());
                    envelope
                }
                Some(Action::Retry(which)) => which.get(&sent).clone(),
                Some(Action::Control(sender, control)) => {
                    pair.ask(&format!("{control:?}"), sender, async |it| {
                        it.control(sender, &id, *control).await.map(acked)
                    })
                    .await?;
                    continue;
                }
                Some(Action::Wait(_)) => continue,
            };
            let deliver = async |it: &dyn Target| {
                it.send(&envelope.sender, envelope.clone()).await.map(acked)
            };
            pair.ask(&envelope.message_type, &self.describe(&envelope), deliver).await?;
        }

        let plain = |text: String| (text, String::new());
        pair.ask("GetSession", "", async |it| {
            Ok(plain(it.state(INITIATOR, &id).await?.word().into()))
        })
        .await?;
        pair.ask("history", "", async |it| {
            let history = it.history(INITIATOR, &id).await?;
            Ok(plain(history.iter().map(|it| self.describe(it)).collect::<Vec<_>>().join("; ")))
        })
        .await
    }

    fn describe(
        &self,
        Envelope { mode, message_type, message_id, sender, payload, .. }: &Envelope,
    ) -> String {
        let codec = Codec::new(&self.modes);
        let json =
            codec.payload_type(mode, message_type).and_then(|it| codec.to_json(&it, payload));
        format!("{message_id} of {sender}: {} ({})", json.unwrap_or_default(), hex::encode(payload))
    }
}

impl Pair<'_> {
    async fn ask(
        &mut self,
        about: &str,
        details: &str,
        request: impl AsyncFn(&dyn Target) -> anyhow::Result<Answer>,
    ) -> Result<(), Difference> {
        let answer = async |target| {
            request(target).await.unwrap_or_else(|error| match error.downcast::<Refusal>() {
                Ok(refusal) => refused(refusal),
                Err(error) => (NO_ANSWER.to_owned(), format!("{error:#}")),
            })
        };
        let [ours, theirs] = self.targets;
        let ((ours, our_words), (theirs, their_words)) = (answer(ours).await, answer(theirs).await);
        self.compared += 1;
        self.transcript.push(format!("{about} {details} => {ours} {our_words}"));
        if ours == theirs && ours != NO_ANSWER {
            return Ok(());
        }
        Err(Difference {
            about: about.to_owned(),
            answers: [ours, theirs],
            words: [our_words, their_words],
            transcript: std::mem::take(&mut self.transcript),
        })
    }
}

fn acked(ack: Ack) -> Answer {
    let kind = if ack.duplicate { "duplicate" } else { "accepted" };
    let accepted = (format!("{kind}, {}", ack.session_state().word()), String::new());
    ack.error.map_or(accepted, |it| (it.code, it.message))
}

fn refused(refusal: Refusal) -> Answer {
    (refusal.code.to_string(), refusal.message)
}
