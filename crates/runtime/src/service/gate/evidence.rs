//! Writing signed bundles of evidence.
//!
//! A transaction fixes how far each stream goes. The records up to there never change, so they are
//! then read and written one at a time, at the client's pace and under no lock.

use std::{collections::BTreeMap, sync::Arc};

use async_stream::try_stream;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use macp_policy::gate::{self, Decision, PolicySet, PolicyVersion};
use macp_types::{
    Refusal,
    gate::{
        DecisionEvent, GateError,
        evidence::{Bundle, Chain},
    },
    gate_error, refuse,
};
use serde_json::{Map, Value, json};

use super::{OpenDecisions, commitments::read_linked, decisions::readable, named};
use crate::{
    auth::Identity,
    budget::{Budget, Sender},
    kernel,
    keys::Keys,
    log::{Head, StreamId},
    service::sessions::{Sessions, existing_id, found},
    transaction::{Error, Read, Reader, Txn},
};

pub(crate) struct Evidence {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) open: Arc<OpenDecisions>,
    pub(crate) keys: Arc<Keys>,
    /// The name of the issuer.
    pub(crate) runtime_id: String,
    pub(crate) answers: Budget,
}

/// A bundle's JSON, in pieces. After an error it is incomplete, and does not verify.
pub(crate) struct Download {
    pub(crate) about: String,
    pub(crate) text: BoxStream<'static, Result<String, Refusal>>,
}

/// What a bundle holds: each stream up to its head, and the policies that its decisions name.
#[derive(Default)]
struct Contents {
    session: Option<Head>,
    decisions: Vec<Head>,
    policies: Vec<Arc<PolicyVersion>>,
}

impl Evidence {
    /// A decision's history and its policy. An override's bundle holds the original too.
    pub(crate) async fn of_decision(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
    ) -> Result<Download, GateError> {
        let contents = self.sessions.transactions.run(|txn| async move {
            let mut contents = Contents::default();
            contents.add(&txn, &readable(&self.open, &txn, caller, id).await?.0).await?;
            Ok::<_, GateError>(contents)
        });
        self.download(caller, id, contents.await?)
    }

    /// A session's history, with those of its decisions that the caller may read.
    pub(crate) async fn of_session(
        self: &Arc<Self>,
        caller: &Identity,
        session_id: &str,
    ) -> Result<Download, GateError> {
        let id = &existing_id(session_id)?;
        let contents = self.sessions.transactions.run(|txn| async move {
            let read =
                self.sessions.current(&txn, id, &|session| caller.check_reads(session)).await?;
            let session = found(&read)?;
            let mut contents =
                Contents { session: Some(read.head().clone()), ..Contents::default() };
            for id in session.asked().iter().map(String::as_str).chain(session.redeemed()) {
                let (decision, overriding) = read_linked(&txn, id).await?;
                if named(&decision)?.is_readable_by(caller.at_gate()) {
                    for read in [&decision].into_iter().chain(overriding.as_ref()) {
                        contents.add(&txn, read).await?;
                    }
                }
            }
            Ok::<_, Error>(contents)
        });
        self.download(caller, session_id, contents.await?)
    }

    fn download(
        self: &Arc<Self>,
        caller: &Identity,
        about: &str,
        contents: Contents,
    ) -> Result<Download, GateError> {
        self.sessions.rates.count_request(caller)?;
        let mut bundle =
            Bundle::new(about, &self.runtime_id, self.sessions.transactions.clock.now());
        let (evidence, sender) = (self.clone(), Some(caller.sender().clone()));
        let text = try_stream! {
            let mut text = opening(&bundle);
            let mut heads = BTreeMap::new();
            let chains = [("session", contents.session.as_slice()), ("decisions", &contents.decisions)];
            for (member, ends) in chains {
                // A bundle has a list of decisions, and one session or none.
                let (open, close) = if member == "session" { ("", "") } else { ("[", "]") };
                if ends.is_empty() && open.is_empty() {
                    continue;
                }
                text.extend([",\n\"", member, "\":", open]);
                for (number, end) in ends.iter().enumerate() {
                    let id = end.stream().decision_id().unwrap_or(&bundle.about);
                    text.extend([comma(number), r#"{"id":"#, &json!(id).to_string(), r#","events":["#]);
                    let mut chain = evidence.chain(end, sender.clone());
                    for number in 0.. {
                        let Some(event) = chain.next_event(&evidence).await? else { break };
                        yield line(&mut text, number, event);
                    }
                    text += "\n]}";
                    heads.insert(id.to_owned(), chain.hash.unwrap_or_default());
                }
                text += close;
            }
            text += ",\n\"policies\":[";
            for (number, version) in contents.policies.iter().enumerate() {
                let document = evidence.open.versions.document(version).await?.to_string();
                yield line(&mut text, number, document);
            }
            bundle.sign_heads(heads, evidence.keys.signer());
            let (heads, signature) = (json!(bundle.heads), json!(bundle.signature));
            yield format!("{text}],\n\"heads\":{heads},\n\"signature\":{signature}}}\n");
        };
        Ok(Download { about: about.to_owned(), text: text.boxed() })
    }

    fn chain(&self, end: &Head, sender: Sender) -> ChainWriter {
        let mut reader = Reader::from_start(end.stream().clone());
        reader.charge_to(&self.answers, sender);
        ChainWriter { reader, end: end.position(), decision: None, hash: None }
    }
}

/// A bundle's JSON up to its chains.
fn opening(Bundle { format, issuer, issued_utc, about, .. }: &Bundle) -> String {
    let members =
        json!({ "format": format, "issuer": issuer, "issuedUtc": issued_utc, "about": about });
    members.to_string().trim_end_matches('}').to_owned()
}

fn comma(number: usize) -> &'static str {
    if number == 0 { "" } else { "," }
}

/// An item of a list on a line of its own, after the text that has not been sent yet. It takes the
/// item, which would otherwise stay in memory while the client reads.
#[expect(clippy::needless_pass_by_value, reason = "see above")]
fn line(unsent: &mut String, number: usize, item: String) -> String {
    [&std::mem::take(unsent), comma(number), "\n", &item].concat()
}

impl Download {
    pub(crate) async fn collect(self) -> Result<Bundle, GateError> {
        let text: String = self.text.try_collect().await?;
        serde_json::from_str(&text)
            .map_err(|error| gate_error!(Unavailable, "the bundle is malformed: {error}"))
    }
}

impl Contents {
    /// Adds a decision, after the one that it overrides.
    async fn add(&mut self, txn: &Txn, read: &Read<Decision>) -> Result<(), Error> {
        let terms = named(read)?.terms();
        let original = match &terms.overrides {
            Some(made) => Some(txn.read(StreamId::decision(&made.decision_id)).await?),
            None => None,
        };
        for read in original.iter().chain([read]) {
            named(read)?;
            if self.decisions.iter().all(|head| head.stream() != read.head().stream()) {
                self.decisions.push(read.head().clone());
            }
        }
        let policies = txn.registry::<PolicySet>()?;
        let names = [&terms.record.policy_version].into_iter().chain(named(read)?.kept_under());
        for version in names.filter_map(|name| policies.version(&terms.record.policy_id, name)) {
            if self.policies.iter().all(|known| known.position != version.position) {
                self.policies.push(version.clone());
            }
        }
        Ok(())
    }
}

/// Turns one stream's records into a chain of evidence.
struct ChainWriter {
    reader: Reader,
    end: u64,
    decision: Option<Decision>,
    /// That of the last event.
    hash: Option<String>,
}

impl ChainWriter {
    async fn next_event(&mut self, evidence: &Evidence) -> Result<Option<String>, Error> {
        if self.reader.head().position() == self.end {
            return Ok(None);
        }
        let transactions = &evidence.sessions.transactions;
        let (store, reader) = (&*transactions.store, &mut self.reader);
        let event = if reader.head().stream().decision_id().is_none() {
            reader.next(store).await?.map(|record| kernel::evidence_of(reader.head(), &record))
        } else if let Some(mut entry) = reader.next::<DecisionEvent>(store).await? {
            // No later event repeats the parameters, so they need not stay in memory.
            let parameters = swap_parameters(&mut entry.event, Map::new());
            reader.apply(&mut self.decision, &entry, &transactions.modes)?;
            swap_parameters(&mut entry.event, parameters);
            let position = reader.head().position();
            self.decision.as_ref().map(|decision| gate::evidence_of(decision, position, &entry))
        } else {
            None
        };
        let mut event =
            event.filter(|_| reader.head().position() <= self.end).ok_or_else(|| {
                refuse!(HistoryUnavailable, "the history was discarded while it was being read")
            })?;
        self.hash = Some(Chain::link(&mut event, self.hash.as_deref()));
        Ok(Some(Value::Object(event).to_string()))
    }
}

fn swap_parameters(event: &mut DecisionEvent, new: Map<String, Value>) -> Map<String, Value> {
    match event {
        DecisionEvent::Decided(terms) => std::mem::replace(&mut terms.action.parameters, new),
        _ => new,
    }
}
