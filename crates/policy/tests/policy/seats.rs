use std::collections::BTreeSet;

use macp_policy::gate::{Change, Command, Context, Decision, Edition, Entry};
use macp_types::{
    Timestamp,
    gate::{Ballot, Status},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::{
    case::decide,
    support::{Key, actor, caller, policy},
};

/// Hall's theorem, over roles as bits: every set of roles needs as many holders as it has seats.
fn can_be_filled(counts: [usize; 3], people: &[u8]) -> bool {
    (1..8_u8).all(|roles| {
        let seats: usize =
            (0..3).filter(|role| roles >> role & 1 == 1).map(|role| counts[role]).sum();
        people.iter().filter(|held| *held & roles != 0).count() >= seats
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_decision_is_approved_exactly_when_different_people_can_fill_its_seats(counts in [1..3_usize, 1..3, 1..3], people in vec(1..8_u8, 1..9)) {
        let seats = (0..3).map(|role| format!("{{role: r{role}, count: {}, separationOfDuties: true}}", counts[role])).collect::<Vec<_>>().join(",");
        let policy = policy(&format!("rules: [{{id: a, when: 'true', decision: approval-required, reasonCodes: [x], requiredApprovals: [{seats}]}}]"));
        let mut decision = Some(decide(&policy, "{}").unwrap());
        for (number, held) in people.iter().enumerate() {
            let (actor, tenants, before) = (actor(&number.to_string()), ["*".to_owned()], decision.clone().unwrap());
            let roles: Vec<_> = (0..3).filter(|role| held >> role & 1 == 1).map(|role| format!("r{role}")).collect();
            let context = Context { now: Timestamp(0), caller: caller(&actor, &roles, &tenants), superseded: false,
 halts: &macp_policy::gate::Halts::default(), participants: &BTreeSet::new(), session_has_ended: false, edition: Edition::CURRENT, key: &Key };
            let approve = Command::Approve(Ballot { action_digest: before.terms().action_digest.clone(), reason: String::new() });
            let Ok(Change::Record(event)) = before.judge(&approve, context) else { panic!("not recorded") };
            Decision::apply(&mut decision, &Entry { at: Timestamp(0), actor: Some(actor.clone()), event }).unwrap();
            let after = decision.as_ref().unwrap();
            prop_assert_eq!(after.judge(&approve, context), Ok(Change::None));
            prop_assert_eq!(after.status() == Status::Approved, can_be_filled(counts, &people[..=number]));
            if after.status() == Status::Approved {
                break;
            }
        }
    }
}
