//! The evidence of a case, and ways to tamper with it.

use macp_policy::gate::{Decision, Entry, evidence_of, verify};
use macp_types::gate::evidence::{Bundle, Chain};
use serde_json::{Value, json};

use crate::case::Case;

pub(crate) fn chain(entries: &[Entry]) -> Chain {
    let (mut decision, mut events) = (None, Vec::new());
    for (position, entry) in (1..).zip(entries) {
        // A forger goes on past an entry that cannot be folded.
        let _ = Decision::apply(&mut decision, entry);
        events.push(evidence_of(decision.as_ref().unwrap(), position, entry));
    }
    let mut chain = Chain::new(decision.unwrap().id());
    for event in events {
        chain.push(event);
    }
    chain
}

pub(crate) fn bundle(case: &Case) -> Bundle {
    let mut bundle = Bundle::new("d", "runtime", case.now);
    let cases = [case].into_iter().chain(case.overriding.as_deref());
    bundle.decisions = cases.map(|case| chain(&case.entries)).collect();
    bundle.policies.clone_from(&case.documents);
    bundle
}

#[track_caller]
pub(crate) fn assert_found(bundle: &Bundle, fault: &str) {
    let problems = verify(bundle).map(drop).expect_err(fault).to_string();
    assert!(problems.contains(fault), "{problems}, and not {fault}");
}

/// Sets one member of an entry's event, in a history that verified before.
#[track_caller]
pub(crate) fn bent(mut case: Case, index: usize, pointer: &str, value: Value) -> Case {
    verify(&bundle(&case)).unwrap();
    bend(&mut case.entries[index], pointer, value);
    case
}

pub(crate) fn bend(entry: &mut Entry, pointer: &str, value: Value) {
    let (mut event, (parent, name)) = (json!(entry.event), pointer.rsplit_once('/').unwrap());
    event.pointer_mut(parent).unwrap()[name] = value;
    entry.event = serde_json::from_value(event).unwrap();
}
