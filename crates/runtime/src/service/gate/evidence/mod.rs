//! Writing signed evidence.
//!
//! A transaction fixes how far each stream goes. The records up to there never change, so they are
//! then read and written one at a time, at the client's pace and under no lock.

mod bundle;
mod period;
mod proofs;

pub(crate) use bundle::evidence_file_name;

use std::sync::Arc;

use futures_util::{TryStreamExt, stream::BoxStream};
use macp_policy::gate::{Decision, PolicySet, PolicyVersion};
use macp_types::{
    Refusal,
    gate::{GateError, evidence::Bundle},
    gate_error, refuse,
};

use super::{OpenDecisions, named};
use crate::{
    budget::{Budget, Sender},
    keys::Keys,
    log::{Head, Sealed, StreamId},
    service::{sessions::Sessions, trail::Checkpoints},
    transaction::{Error, Read, Reader, Txn},
};

pub(crate) struct Evidence {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) open: Arc<OpenDecisions>,
    pub(crate) checkpoints: Arc<Checkpoints>,
    pub(crate) keys: Arc<Keys>,
    /// The name of the issuer.
    pub(crate) runtime_id: String,
    pub(crate) answers: Budget,
}

/// Whether evidence comes with proofs that the audit tree holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proven {
    No,
    Yes,
}

/// A file, in pieces. After an error it is incomplete, and evidence then does not verify.
pub(crate) struct Download {
    /// It holds no caller's text, so it is safe in a header.
    pub(crate) file_name: String,
    pub(crate) media_type: &'static str,
    pub(crate) text: BoxStream<'static, Result<String, Refusal>>,
}

impl Download {
    pub(crate) async fn into_bundle(self) -> Result<Bundle, GateError> {
        let text: String = self.text.try_collect().await?;
        serde_json::from_str(&text)
            .map_err(|error| gate_error!(Unavailable, "the bundle is malformed: {error}"))
    }
}

/// What some evidence holds: each stream up to its head, and the policies that its decisions name.
#[derive(Default)]
struct Contents {
    session: Option<Head>,
    session_has_ended: bool,
    decisions: Vec<Head>,
    policies: Vec<Arc<PolicyVersion>>,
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

impl Evidence {
    /// The records of a stream that follow position `after`, up to `end`.
    fn records(&self, stream: &StreamId, after: u64, end: u64, sender: &Sender) -> Records<'_> {
        let mut reader = Reader::new(Head::after(stream.clone(), after));
        reader.charge_to(&self.answers, sender.clone());
        Records { evidence: self, reader, end }
    }
}

struct Records<'a> {
    evidence: &'a Evidence,
    reader: Reader,
    end: u64,
}

impl Records<'_> {
    async fn next(&mut self) -> Result<Option<Sealed>, Error> {
        if self.reader.head().position() == self.end {
            return Ok(None);
        }
        let record = self.reader.next_sealed(&*self.evidence.sessions.transactions.store).await?;
        match record.filter(|record| record.position <= self.end) {
            None => Err(refuse!(
                HistoryUnavailable,
                "the history was discarded while it was being read"
            )
            .into()),
            record => Ok(record),
        }
    }
}

fn comma(number: usize) -> &'static str {
    if number == 0 { "" } else { "," }
}
