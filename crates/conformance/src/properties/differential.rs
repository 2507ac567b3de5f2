//! The same generated sessions, sent to two servers.

use std::fmt;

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

use super::{Action, INITIATOR, Step, Suite};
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

/// A session up to a request that the servers answered differently.
#[derive(Debug)]
pub struct Difference {
    pub agreed: Vec<Exchange>,
    pub last: Exchange,
}

/// One request, and what each server made of it.
#[derive(Debug)]
pub struct Exchange {
    /// The type of the message, or the name of the request.
    pub about: String,
    pub details: String,
    pub answers: [String; 2],
    /// What each server said beside its answer.
    pub words: [String; 2],
}

impl Exchange {
    /// The answer to the Commitment that ends a session.
    pub const RESOLVED: &str = "accepted, resolved";

    /// By the first server, and not as a duplicate.
    pub fn was_accepted(&self) -> bool {
        let [ours, _] = &self.answers;
        ours.starts_with("accepted")
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { about, details, answers: [ours, theirs], words: [our_words, their_words] } =
            self;
        write!(f, "{about} {details} => {ours} {our_words}")?;
        if ours == theirs { Ok(()) } else { write!(f, "; the other says {theirs} {their_words}") }
    }
}

/// What a program sees of an answer, and what a person reads.
type Answer = (String, String);

struct Pair<'a> {
    targets: [&'a dyn Target; 2],
    agreed: Vec<Exchange>,
}

impl Suite {
    /// Compares each answer, and then the state and the history. The sessions are the same in every run.
    #[doc(hidden)]
    pub async fn compare(
        &self,
        targets: [&dyn Target; 2],
        sessions: usize,
    ) -> anyhow::Result<Comparison> {
        let version =
            &self.modes.get(&self.mode).context("no such mode")?.descriptor().mode_version;
        let timeless: Vec<_> =
            self.rules.iter().filter(|rules| !rules.contains("timeout_ms")).cloned().collect();
        let (strategy, mut runner) =
            ((select(timeless), vec(self.actions(version), 1..120)), TestRunner::deterministic());
        let mut comparison = Comparison::default();
        for _ in 0..sessions {
            let (rules, actions) =
                strategy.new_tree(&mut runner).map_err(|error| anyhow!("{error}"))?.current();
            let mut pair = Pair { targets, agreed: Vec::new() };
            let differing = self.play_on_both(&mut pair, version, rules, &actions).await.err();
            let Pair { agreed, .. } = pair;
            comparison.answers += agreed.len() + usize::from(differing.is_some());
            comparison.resolved += usize::from(
                agreed.iter().any(|exchange| exchange.answers == [Exchange::RESOLVED; 2]),
            );
            comparison.differences.extend(differing.map(|last| Difference { agreed, last: *last }));
        }
        Ok(comparison)
    }

    async fn play_on_both(
        &self,
        pair: &mut Pair<'_>,
        version: &str,
        rules: String,
        actions: &[Action],
    ) -> Result<(), Box<Exchange>> {
        let id = uuid::Uuid::new_v4().to_string();
        let (policy, start) = self.opening(version, &format!("policy.{id}"), rules, TTL_MS);
        let done = |()| ("done".to_owned(), String::new());
        pair.ask("RegisterPolicy", &policy.rules, async |server| {
            server.register_policy(INITIATOR, policy.clone()).await.map(done)
        })
        .await?;

        let start = Envelope { session_id: id.clone(), ..start };
        for step in [Step::Send(start.clone())].into_iter().chain(self.steps(start, actions)) {
            match step {
                Step::Send(envelope) => {
                    let deliver = async |server: &dyn Target| {
                        server.send(&envelope.sender, envelope.clone()).await.map(acked)
                    };
                    pair.ask(&envelope.message_type, &self.describe(&envelope), deliver).await?;
                }
                Step::Control(sender, control) => {
                    let ask = async |server: &dyn Target| {
                        server.control(sender, &id, control).await.map(acked)
                    };
                    pair.ask(&format!("{control:?}"), sender, ask).await?;
                }
                Step::Wait(_) => {}
            }
        }

        let plain = |text: String| (text, String::new());
        pair.ask("GetSession", "", async |server| {
            Ok(plain(server.state(INITIATOR, &id).await?.word().into()))
        })
        .await?;
        pair.ask("history", "", async |server| {
            let history = server.history(INITIATOR, &id).await?;
            Ok(plain(
                history
                    .iter()
                    .map(|envelope| self.describe(envelope))
                    .collect::<Vec<_>>()
                    .join("; "),
            ))
        })
        .await
    }

    fn describe(
        &self,
        Envelope { mode, message_type, message_id, sender, payload, .. }: &Envelope,
    ) -> String {
        let codec = Codec::new(&self.modes);
        let json = codec
            .payload_type(mode, message_type)
            .and_then(|descriptor| codec.to_json(&descriptor, payload));
        format!("{message_id} of {sender}: {} ({})", json.unwrap_or_default(), hex::encode(payload))
    }
}

impl Pair<'_> {
    async fn ask(
        &mut self,
        about: &str,
        details: &str,
        request: impl AsyncFn(&dyn Target) -> anyhow::Result<Answer>,
    ) -> Result<(), Box<Exchange>> {
        let answer = async |target| {
            request(target).await.unwrap_or_else(|error| match error.downcast::<Refusal>() {
                Ok(refusal) => refused(refusal),
                Err(error) => (NO_ANSWER.to_owned(), format!("{error:#}")),
            })
        };
        let [ours, theirs] = self.targets;
        let ((ours, our_words), (theirs, their_words)) = (answer(ours).await, answer(theirs).await);
        let do_agree = ours == theirs && ours != NO_ANSWER;
        let exchange = Exchange {
            about: about.to_owned(),
            details: details.to_owned(),
            answers: [ours, theirs],
            words: [our_words, their_words],
        };
        if !do_agree {
            return Err(exchange.into());
        }
        self.agreed.push(exchange);
        Ok(())
    }
}

fn acked(ack: Ack) -> Answer {
    let kind = if ack.duplicate { "duplicate" } else { "accepted" };
    let accepted = (format!("{kind}, {}", ack.session_state().word()), String::new());
    ack.error.map_or(accepted, |error| (error.code, error.message))
}

fn refused(refusal: Refusal) -> Answer {
    (refusal.code.to_string(), refusal.message)
}
