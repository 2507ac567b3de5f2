//! Rolling a policy out: observing first, deputies, and keeping decisions open across versions.

use macp_conformance::{
    assistant::{action, credit, mail, policy_version},
    refunds::{SECRET, approve, redeem},
    sample::LEAD,
};
use macp_policy::gate::Format;
use macp_runtime::engine::DecisionQuery;
use macp_types::gate::{Answer, PublishOptions, Status};
use serde_json::json;

use super::{Desk, who};

const OUTSIDER: &str = "buyer@example.com";

impl Desk {
    /// How many open decisions are kept, and how many are superseded.
    pub(crate) async fn republish(
        &self,
        text: String,
        keep_open: bool,
        dry_run: bool,
    ) -> (u64, u64) {
        let mut options = PublishOptions::default();
        (options.keep_open, options.dry_run) = (keep_open, dry_run);
        let admin = who("admin");
        let published = self.0.engine.publish_gate_policy_with(&admin, text, Format::Yaml, options);
        let open = published.await.unwrap().0.open_decisions.unwrap();
        (open.kept, open.superseded)
    }

    async fn awaiting(&self, sender: &str) -> usize {
        let mut query = DecisionQuery::default();
        query.awaiting_me = true;
        self.0.engine.decisions(&who(sender), &query).await.unwrap().decisions.len()
    }
}

/// The example's tests would stand in the way of most changes.
fn untested(version: u32) -> String {
    policy_version(version).split("\ntests:").next().unwrap().to_owned()
}

#[tokio::test]
async fn a_policy_that_observes_allows_everything_and_says_what_it_would_do() {
    let desk = Desk::assisting().await;
    desk.publish(&(policy_version(2) + "enforcement: observe\n")).await;
    let save = |path: &str| action("files.save", &json!({ "path": path }));
    for (action, answer, reason) in [
        (credit(100), Answer::Allow, "within-budget"),
        (credit(1), Answer::ApprovalRequired, "over-budget"),
        (save("/a.pem"), Answer::Deny, "key-file"),
        (save("/a"), Answer::Abstain, "no-matching-rule"),
        (
            action("shop.credit", &json!({ "amount": SECRET, "n": u64::MAX })),
            Answer::Invalid,
            "invalid-parameters",
        ),
    ] {
        let view = desk.verified(&desk.run(action).await).await;
        assert_eq!(
            (view.status, &view.record.reason_codes),
            (Status::Redeemed, &vec!["observe-only".to_owned()])
        );
        assert_eq!(json!(view.would_be), json!({ "decision": answer, "reasonCodes": [reason] }));
        assert!(!json!(view).to_string().contains(SECRET));
        let mut query = DecisionQuery::default();
        query.would_be = Some(answer);
        assert_eq!(
            desk.0.engine.decisions(&who("observer"), &query).await.unwrap().decisions,
            [view]
        );
    }
}

#[tokio::test]
async fn a_deputy_reads_and_fills_the_seat_in_its_own_role() {
    let desk = Desk::assisting().await;
    let (for_lead, for_finance) =
        (desk.ask_for(mail(OUTSIDER)).await, desk.ask_for(credit(500)).await);
    assert_eq!(desk.awaiting("deputy").await, 1);
    assert_eq!(desk.act("deputy", &for_finance, approve(&for_finance)).await, "not-found");
    assert_eq!(desk.act("deputy", &for_lead, approve(&for_lead)).await, "approved");
    assert_eq!(desk.act(LEAD, &for_lead, redeem(mail(OUTSIDER), "k")).await, "redeemed");
    let view = desk.verified(&for_lead).await;
    assert_eq!(
        json!([view.seats, view.approvals[0].roles]),
        json!([[{ "role": "support-lead", "filledBy": "deputy" }], ["support-deputy"]])
    );
}

#[tokio::test]
async fn a_new_version_keeps_open_what_it_answers_alike() {
    let desk = Desk::assisting().await;
    let (letter, partner) =
        (desk.ask_for(mail(OUTSIDER)).await, desk.ask_for(mail("a@partner.example")).await);
    let (small, large) = (desk.ask_for(credit(10)).await, desk.ask_for(credit(500)).await);
    let next = untested(2)
        .replace(r#"["*@acme.example"]"#, r#"["*@acme.example", "*@partner.example"]"#)
        .replace("role: finance, count: 1", "role: finance, count: 2")
        .replace("[support-deputy]", "[auditor]");
    assert_eq!(desk.republish(next.clone(), false, true).await, (0, 4));
    assert_eq!(desk.republish(next.clone(), true, true).await, (2, 2));
    assert_eq!((desk.awaiting("deputy").await, desk.awaiting("auditor").await), (2, 0));
    assert_eq!(desk.republish(next, true, false).await, (2, 2));
    assert_eq!((desk.awaiting("deputy").await, desk.awaiting("auditor").await), (0, 1));
    assert_eq!(desk.act("auditor", &letter, approve(&letter)).await, "approved");
    assert_eq!(desk.act("lead", &partner, approve(&partner)).await, "policy-superseded");
    assert_eq!(desk.act(LEAD, &letter, redeem(mail(OUTSIDER), "k")).await, "redeemed");

    // Going back revives nothing.
    assert_eq!(desk.republish(untested(3), true, false).await, (1, 0));
    assert_eq!(desk.act("finance", &large, approve(&large)).await, "policy-superseded");
    assert_eq!(desk.act(LEAD, &small, redeem(credit(10), "k")).await, "redeemed");
    assert_eq!(desk.ask_for(credit(0)).await.tallies["credited"], "10");
    for (view, kept_under) in
        [(letter, Some("2")), (partner, None), (small, Some("3")), (large, None)]
    {
        assert_eq!(desk.verified(&view).await.kept_under.as_deref(), kept_under);
    }
}

#[tokio::test]
async fn a_kept_decision_is_judged_under_both_versions_and_needs_its_values() {
    let desk = Desk::assisting().await;
    let views = [desk.ask_for(credit(30)).await, desk.ask_for(credit(30)).await];
    assert_eq!(
        desk.republish(untested(2).replace("upTo: 100", "upTo: 50"), true, false).await,
        (2, 0)
    );
    assert_eq!(desk.act(LEAD, &views[0], redeem(credit(30), "k")).await, "redeemed");
    assert_eq!(desk.act(LEAD, &views[1], redeem(credit(30), "k")).await, "conditions-changed");

    // A temporary value was kept, and a hashed one was not.
    let (letter, payment) =
        (desk.ask_for(mail("a@acme.example")).await, desk.ask_for(credit(1)).await);
    let reads = |name| {
        format!("  {name}: {{from: parameter, parameter: {name}, classes: [{{name: any}}]}}\n")
    };
    let nosy = untested(3)
        .replace("inputs:\n", &format!("inputs:\n{}{}", reads("text"), reads("account.holder")));
    assert_eq!(desk.republish(nosy, true, false).await, (1, 1));
    assert_eq!(desk.act(LEAD, &payment, redeem(credit(1), "k")).await, "policy-superseded");
    assert_eq!(desk.act(LEAD, &letter, redeem(mail("a@acme.example"), "k")).await, "redeemed");
    desk.verified(&letter).await;

    // One version without it, or a retirement, is enough to supersede.
    let unread = desk.ask_for(credit(1)).await;
    desk.publish(&untested(4)).await;
    desk.republish(untested(5), true, false).await;
    assert_eq!(desk.act(LEAD, &unread, redeem(credit(1), "k")).await, "policy-superseded");
    let unread = desk.ask_for(credit(1)).await;
    desk.0.engine.retire_gate_policy(&who("admin"), "assistant").await.unwrap();
    desk.republish(untested(6), true, false).await;
    assert_eq!(desk.act(LEAD, &unread, redeem(credit(1), "k")).await, "policy-superseded");
}

#[tokio::test]
async fn keeping_open_neither_records_a_temporary_value_nor_counts_a_former_deputy() {
    let desk = Desk::assisting().await;
    let (by_deputy, by_lead) =
        (desk.ask_for(mail(OUTSIDER)).await, desk.ask_for(mail(OUTSIDER)).await);
    desk.act("deputy", &by_deputy, approve(&by_deputy)).await;
    desk.act("lead", &by_lead, approve(&by_lead)).await;
    assert_eq!(
        desk.republish(untested(2).replace("[support-deputy]", "[auditor]"), true, false).await,
        (1, 1)
    );
    assert!(desk.verified(&by_deputy).await.superseded);

    let in_clear = untested(3)
        .replace(", redact: temporary, rule: erase-mail", "")
        .replace("inputs:\n", "inputs:\n  text: {from: parameter, parameter: text}\n");
    assert_eq!(desk.republish(in_clear, true, false).await, (0, 1));
    desk.verified(&by_lead).await;
}
