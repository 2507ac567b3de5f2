//! Waiting for decisions, and having many of them.

use std::{pin::pin, sync::Arc};

use futures_util::{FutureExt, future::join_all};
use macp_conformance::{InProcess, refunds::*, sample::LEAD};
use macp_policy::gate::Command;
use macp_runtime::{
    auth::Identity,
    engine::{DecisionQuery, Options},
    store::SqliteStore,
};
use macp_types::gate::{GateCode, Remark, Status};
use serde_json::json;

use super::{Desk, who};
use crate::support::{Counting, eventually};

async fn desk_with_limit(pending_decisions: u32) -> Desk {
    let options = Options { pending_decisions, ..Options::default() };
    let desk =
        Desk(InProcess::on(Arc::new(SqliteStore::in_memory().unwrap()), options).await.unwrap());
    desk.publish(POLICY).await;
    desk
}

#[tokio::test]
async fn publishing_and_retiring_wake_a_waiter() {
    let (desk, lead) = (Desk::open().await, who(LEAD));
    for retires in [false, true] {
        let id = desk.ask(180).await.record.decision_id;
        let mut waiting = pin!(desk.0.engine.await_decision(&lead, &id, std::future::pending()));
        // Once another read has been answered, the waiter has had its own.
        for _ in 0..3 {
            tokio::select! {
                biased;
                _ = &mut waiting => panic!("it did not wait"),
                _ = desk.read(&id) => {}
            }
        }
        if retires {
            desk.0.engine.retire_gate_policy(&who("admin"), "refunds").await.unwrap();
        } else {
            desk.publish(&policy_version(2)).await;
        }
        let view = eventually(waiting).await.unwrap();
        assert_eq!((view.status, view.superseded), (Status::Pending, true));
    }
}

#[tokio::test]
async fn superseded_decisions_cost_the_inbox_nothing() {
    let (counts, server) = Counting::server(Options::default()).await;
    let desk = Desk(server);
    desk.publish(POLICY).await;
    join_all((0..250).map(|_| desk.ask(180))).await;
    desk.publish(&policy_version(2)).await;
    let live = desk.ask(180).await;

    let mut query = DecisionQuery::default();
    query.awaiting_me = true;
    let before = counts.reads();
    let page = desk.0.engine.decisions(&who("lead"), &query).await.unwrap();
    assert_eq!((page.decisions, page.next_page_token.as_str()), (vec![live], ""));
    assert_eq!(counts.reads() - before, 2, "one search, and one decision");
}

#[tokio::test]
async fn a_page_of_the_inbox_is_filled_past_ones_own_requests() {
    let desk = Desk::open().await;
    let theirs = desk.0.engine.decide(&who("admin"), request(180)).await.unwrap().0;
    join_all((0..150).map(|_| desk.ask(180))).await;
    let mut query = DecisionQuery::default();
    query.awaiting_me = true;
    assert_eq!(desk.0.engine.decisions(&who("owner"), &query).await.unwrap().decisions, [theirs]);
}

#[tokio::test]
async fn a_person_has_a_limit_of_pending_decisions_whichever_agent_asks() {
    let desk = desk_with_limit(3).await;
    let grants = json!({ "roles": ["support"], "tenants": ["acme"], "acts_for": "OWNER" });
    let twin = Identity::new("twin", serde_json::from_value(grants).unwrap()).unwrap();
    let first = request(180);
    let view = desk.0.engine.decide(&twin, first.clone()).await.unwrap().0;
    let ask = async |agent: &Arc<Identity>, amount: u32| {
        desk.0.engine.decide(agent, request(amount)).await.map(drop).map_err(|error| error.code)
    };
    let lead = who(LEAD);
    let raced = join_all((0..20).map(|_| ask(&lead, 180))).await;
    assert_eq!(raced.iter().filter(|outcome| **outcome == Err(GateCode::RateLimited)).count(), 18);

    assert_eq!((ask(&lead, 1).await, ask(&who("admin"), 180).await), (Ok(()), Ok(())));
    assert_eq!(desk.0.engine.decide(&twin, first).await.unwrap(), (view.clone(), false));
    desk.act("lead", &view, Command::Cancel(Remark::default())).await;
    assert_eq!(
        (ask(&lead, 180).await, ask(&lead, 180).await),
        (Ok(()), Err(GateCode::RateLimited))
    );
}

/// Far from the limit, the pending decisions are counted only now and then.
#[tokio::test]
async fn a_high_limit_of_pending_decisions_is_exact_too() {
    let (desk, lead) = (desk_with_limit(2400).await, who(LEAD));
    let mut made = 0;
    for _ in 0..25 {
        let outcomes = join_all((0..100).map(|_| desk.0.engine.decide(&lead, request(180)))).await;
        made += outcomes.iter().flatten().count();
    }
    assert_eq!(made, 2400);
}

#[tokio::test]
async fn a_large_policy_is_compiled_away_from_the_thread_that_serves() {
    let (counts, server) = Counting::server(Options::default()).await;
    let rule = |number| {
        format!(
            "  - {{ id: r{number}, when: 'context.size == \"excessive\"', decision: deny, reasonCodes: [no] }}\n"
        )
    };
    let rules: String = (0..200).map(rule).collect();
    let desk = Desk(server);
    desk.publish(&POLICY.replace("\nrules:\n", &format!("\nrules:\n{rules}"))).await;
    // An allowed action waits for nothing else before its append.
    for is_compiled in [false, true] {
        let (before, mut asking) = (counts.appends(), pin!(desk.ask(1)));
        let answered = asking.as_mut().now_or_never();
        assert_eq!(counts.appends() > before, is_compiled);
        let view = if let Some(view) = answered { view } else { asking.await };
        assert_eq!(view.status, Status::Allowed);
    }
}
