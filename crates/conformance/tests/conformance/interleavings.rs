//! Whatever the order of events, nothing is redeemed that the policy did not permit, and nothing twice.

use std::{cell::RefCell, collections::BTreeSet};

use futures_util::future::join_all;
use macp_conformance::{
    InProcess,
    refunds::{self, WINDOW_MS, identity},
    sample::LEAD,
};
use macp_modes::Modes;
use macp_policy::gate::{Command, Format};
use macp_types::{
    Timestamp,
    gate::{Remark, View},
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{RngSeed, TestRunner},
};

const PEOPLE: [&str; 10] = [
    LEAD,
    "owner",
    "admin",
    "lead",
    "peer",
    "finance",
    "both",
    "controller",
    "executor",
    "foreigner",
];

#[derive(Clone, Debug)]
enum Step {
    Decide(u32),
    /// These race.
    Act(Index, Vec<(&'static str, Act)>),
    Wait(i64),
    NewVersion,
    Restart,
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Approve,
    Reject,
    Cancel,
    Override,
    Redeem { attempt: u8, changed: bool },
}

/// What the callers were told about one decision. It shares no code with the gate.
#[expect(
    clippy::struct_excessive_bools,
    reason = "plain facts, so that it cannot share a mistake in the states"
)]
struct Told {
    view: View,
    amount: u32,
    version: u32,
    expires: Timestamp,
    is_override: bool,
    approvers: BTreeSet<&'static str>,
    rejected: bool,
    cancelled: bool,
    overridden: bool,
    grants: u32,
}

impl Told {
    fn new(view: View, amount: u32, version: u32, expires: Timestamp, is_override: bool) -> Self {
        Self {
            view,
            amount,
            version,
            expires,
            is_override,
            approvers: BTreeSet::new(),
            rejected: false,
            cancelled: false,
            overridden: false,
            grants: 0,
        }
    }

    fn is_permitted(&self) -> bool {
        let by_policy = refunds::suffice(&self.approvers, self.amount);
        (self.is_override || by_policy) && !self.rejected && !self.cancelled
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let redeem = (0..3_u8, prop::bool::weighted(0.2))
        .prop_map(|(attempt, changed)| Act::Redeem { attempt, changed });
    let anyone = || select(&PEOPLE[..]);
    let act = prop_oneof![
        12 => (anyone(), Just(Act::Approve)),
        1 => (anyone(), Just(Act::Reject)),
        1 => (anyone(), Just(Act::Cancel)),
        2 => (select(&["controller", "controller", "owner", "admin", "lead"][..]), Just(Act::Override)),
        6 => (select(&[LEAD, LEAD, "executor", "executor", "lead", "foreigner"][..]), redeem),
    ];
    let step = prop_oneof![
        5 => select(&[50, 1000, 1000, 20_000, 20_000, 20_001][..]).prop_map(Step::Decide),
        40 => (any::<Index>(), vec(act, 1..4)).prop_map(|(which, acts)| Step::Act(which, acts)),
        2 => select(&[1, 999, WINDOW_MS / 2, WINDOW_MS][..]).prop_map(Step::Wait),
        1 => Just(Step::NewVersion),
        1 => Just(Step::Restart),
    ];
    vec(step, 1..80)
}

async fn play(steps: Vec<Step>) -> Vec<Told> {
    let (mut server, mut told, mut version) =
        (InProcess::new(Modes::built_in()).await.unwrap(), Vec::<Told>::new(), 0);
    for step in [Step::NewVersion, Step::Decide(1000)].into_iter().chain(steps) {
        let now = server.engine.now();
        match step {
            Step::Decide(amount) => {
                let (view, _) = server
                    .engine
                    .decide(&identity(LEAD).unwrap(), refunds::request(amount))
                    .await
                    .unwrap();
                told.push(Told::new(view, amount, version, now.plus(WINDOW_MS), false));
            }
            Step::Act(which, acts) => {
                // Mostly a recent one, which has not lapsed.
                let index = told.len() - 1 - which.index(told.len().min(3));
                let overriding = race(&server, &mut told[index], &acts, version).await;
                told.extend(overriding);
            }
            Step::Wait(millis) => server.clock.set(now.plus(millis)),
            Step::NewVersion => {
                version += 1;
                server
                    .engine
                    .publish_gate_policy(
                        &identity("admin").unwrap(),
                        refunds::policy_version(version),
                        Format::Yaml,
                    )
                    .await
                    .unwrap();
            }
            Step::Restart => server = server.restarted().await.unwrap(),
        }
    }
    for case in &told {
        let bundle = server
            .engine
            .evidence(&identity("observer").unwrap(), &case.view.record.decision_id)
            .await
            .unwrap();
        let verified = macp_policy::gate::verify(&bundle).unwrap();
        assert_eq!(u32::from(verified.last().unwrap().redemption.is_some()), case.grants);
    }
    told
}

async fn race(
    server: &InProcess,
    case: &mut Told,
    acts: &[(&'static str, Act)],
    version: u32,
) -> Option<Told> {
    let now = server.engine.now();
    let answers = join_all(acts.iter().map(async |(who, act)| {
        let command = match act {
            Act::Approve => refunds::approve(&case.view),
            Act::Reject => refunds::reject(&case.view),
            Act::Cancel => Command::Cancel(Remark::default()),
            Act::Override => refunds::overrule(now.plus(1000)),
            Act::Redeem { attempt, changed } => refunds::redeem(
                refunds::refund(case.amount + u32::from(*changed)),
                &attempt.to_string(),
            ),
        };
        server
            .engine
            .act(&identity(who).unwrap(), &case.view.record.decision_id, command)
            .await
            .ok()
    }));
    let (is_live, mut overriding) = (now < case.expires && version == case.version, None);
    for (&(who, act), answer) in acts.iter().zip(answers.await) {
        let Some(view) = answer else { continue };
        match act {
            Act::Approve => drop(case.approvers.insert(who)),
            Act::Reject => case.rejected = true,
            Act::Cancel => case.cancelled = true,
            Act::Override => {
                assert!(
                    who == "controller"
                        && is_live
                        && (case.rejected || (case.amount > 20_000 && !case.is_override))
                );
                assert!(!std::mem::replace(&mut case.overridden, true));
                overriding = Some(Told::new(view, case.amount, version, now.plus(1000), true));
            }
            Act::Redeem { changed, .. } if view.replayed == Some(true) => {
                assert!(case.grants == 1 && !changed)
            }
            Act::Redeem { changed, .. } => {
                assert!(
                    case.is_permitted()
                        && is_live
                        && !changed
                        && case.grants == 0
                        && [LEAD, "executor"].contains(&who)
                );
                case.grants += 1;
            }
        }
    }
    overriding
}

#[test]
fn no_interleaving_redeems_what_was_not_permitted_or_redeems_twice() {
    let config = ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let (runtime, granted) = (
        tokio::runtime::Builder::new_current_thread().build().unwrap(),
        RefCell::new(BTreeSet::new()),
    );
    let outcome = TestRunner::new(config).run(&steps(), |steps| {
        granted.borrow_mut().extend(
            runtime
                .block_on(play(steps))
                .iter()
                .filter(|case| case.grants > 0)
                .map(|case| case.amount),
        );
        Ok(())
    });
    outcome.unwrap();
    // Otherwise the property would hold only because nothing was ever redeemed.
    assert_eq!(granted.into_inner(), [50, 1000, 20_000, 20_001].into());
}
