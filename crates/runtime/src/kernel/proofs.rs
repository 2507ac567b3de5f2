//! Which records the audit tree holds, and checking that some evidence is made of them.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use macp_policy::gate::PolicySet;
use macp_types::{
    Pointer, Problem, Quoted,
    gate::{
        Proofs, ProvenRecord,
        evidence::{Chain, policy_digest},
    },
    json,
    signing::TrustedKeys,
    tlog::{Checkpoint, SignedCheckpoint, TreeHead},
};

use super::{ChainWriter, Registry, SessionEvent, gate::GateEvent, session};
use crate::log::{Head, Sealed, StreamId, leaf_data};

/// Whether a record of the feed becomes a leaf. A session's do from its end on, since each record
/// holds the hash of the one before. One that cannot be read does, so that its damage stays in view.
pub(crate) fn is_leaf(stream: &StreamId, record: &Sealed) -> bool {
    let is_final = || {
        Head::open_alone::<SessionEvent>(stream, record)
            .map_or(true, |record| record.event.state().is_final())
    };
    !stream.as_str().starts_with(StreamId::SESSION_PREFIX) || (record.position > 1 && is_final())
}

/// Checks that each chain, and each policy version that they name, is in the tree of the proofs'
/// checkpoint. A session that has not ended is not in it yet.
pub(crate) fn check(
    proofs: &Proofs,
    session: Option<&Chain>,
    decisions: &[Chain],
    keys: &TrustedKeys,
) -> Result<Checkpoint, Problem> {
    let note = proofs.checkpoint.parse::<SignedCheckpoint>();
    let checkpoint = note.and_then(|note| note.verify(keys.0.values().copied()));
    let checkpoint =
        checkpoint.map_err(|fault| Problem::new("/proofs/checkpoint", fault.to_string()))?;

    let ended = session.filter(|chain| has_ended(chain));
    let ended =
        ended.map(|chain| (StreamId::new([StreamId::SESSION_PREFIX, &chain.id].concat()), chain));
    let chains = decisions.iter().map(|chain| (StreamId::decision(&chain.id), chain)).chain(ended);
    let mut chains: BTreeMap<_, _> = chains
        .map(|(stream, chain)| (stream.clone(), (chain, ChainWriter::new(stream), false)))
        .collect();
    let mut unpublished: BTreeSet<_> = decisions.iter().flat_map(Chain::policy_digests).collect();

    for (index, proven) in proofs.records.iter().enumerate() {
        let fault = |fault: &str| Problem::new(Pointer::new("/proofs/records").join(index), fault);
        let (stream, record) = included(proven, &checkpoint.tree).map_err(fault)?;
        if let Some((_, writer, is_proven)) = chains.get_mut(&stream) {
            writer.push(&record).map_err(|unreadable| fault(&unreadable.fault.to_string()))?;
            *is_proven = proven.inclusion.is_some();
        } else if !published(&stream, &record).is_some_and(|digest| unpublished.remove(&*digest)) {
            return Err(fault("is foreign: it is no record of this evidence"));
        }
    }
    let lacking = |what: String| Err(Problem::new("/proofs/records", what));
    for (chain, writer, is_proven) in chains.values() {
        if !is_proven || chain.head() != Some(writer.hash()) {
            return lacking(format!(
                "are cut short or differ: they do not give the events of {}",
                Quoted(&chain.id)
            ));
        }
    }
    match unpublished.first() {
        Some(digest) => {
            lacking(format!("are cut short: none published the policy version {digest}"))
        }
        None => Ok(checkpoint),
    }
}

pub(crate) fn has_ended(session: &Chain) -> bool {
    session.events.last().is_some_and(session::is_final_evidence)
}

fn included(proven: &ProvenRecord, tree: &TreeHead) -> Result<(StreamId, Sealed), &'static str> {
    let stream = StreamId::new(&proven.stream);
    let body = BASE64.decode(&proven.body).map_err(|_| "is damaged: its `body` is not base64")?;
    let record = Sealed::new(&stream, proven.position, body);
    let data = leaf_data(&stream, record.position, &record.hash);
    match &proven.inclusion {
        Some(proof) if !tree.includes(&data, proof.index, &proof.hashes) => {
            Err("is damaged: its proof does not lead to the checkpoint's root")
        }
        None if is_leaf(&stream, &record) => Err("is cut short: it has no proof of inclusion"),
        _ => Ok((stream, record)),
    }
}

/// The digest of the policy version that a record published.
fn published(stream: &StreamId, record: &Sealed) -> Option<String> {
    let record =
        Head::open_alone(stream, record).ok().filter(|_| stream.as_str() == PolicySet::STREAM)?;
    let GateEvent::Published(published) = record.event else { return None };
    json::parse(&published.document).ok().map(|document| policy_digest(&document))
}
