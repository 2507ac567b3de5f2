//! Finding decisions, and CSV.

use futures_util::future::join_all;
use macp_conformance::{refunds, sample::LEAD};
use macp_runtime::engine::{DecisionQuery, Options};
use macp_types::gate::Facet;

use super::Site;
use crate::{
    console::Browser,
    gate::{Desk, who},
    support::Counting,
};

#[tokio::test]
async fn each_filter_finds_its_decisions_and_reads_no_others() {
    let (counts, server) = Counting::server(Options::default()).await;
    let desk = Desk(server);
    desk.publish(refunds::POLICY).await;
    for _ in 0..30 {
        desk.ask(30_000).await;
    }
    desk.wait(1000);
    let (engine, then) = (&desk.0.engine, desk.0.engine.now());
    let (approved, rejected) = (desk.ask(180).await, desk.ask(180).await);
    desk.act("lead", &approved, refunds::approve(&approved)).await;
    desk.act("peer", &rejected, refunds::reject(&rejected)).await;
    desk.wait(1000);
    let mut odd = refunds::request(5);
    (odd.action.tool_ref, odd.action.resource) = ("mail.send".into(), "inbox:1".into());
    odd.action.tenant_ref = "other".into();
    let odd = engine.decide(&who("foreigner"), odd).await.unwrap().0;

    let all = DecisionQuery::default;
    let mut second = all();
    (second.from, second.to) = (Some(then), Some(then.plus(1000)));
    for (query, expected) in [
        (second.clone(), vec![&rejected, &approved]),
        (
            second.clone().with(Facet::Requester, LEAD).with(Facet::Person, "owner"),
            vec![&rejected, &approved],
        ),
        (second.with(Facet::Requester, "owner"), vec![]),
        (all().with(Facet::Person, "foreigner"), vec![&odd]),
        (all().with(Facet::Approver, "lead"), vec![&approved]),
        (all().with(Facet::Approver, "peer"), vec![&rejected]),
        (all().with(Facet::Tenant, "other"), vec![&odd]),
        (all().with(Facet::Tool, "mail.send"), vec![&odd]),
        (all().with(Facet::Resource, "inbox:1"), vec![&odd]),
        (all().with(Facet::Resource, "inbox"), vec![]),
        (all().with(Facet::Policy, &odd.record.policy_id), vec![&odd]),
        (
            all().with(Facet::Reason, "above-petty-amount").with(Facet::Policy, "refunds"),
            vec![&rejected, &approved],
        ),
    ] {
        let before = counts.reads();
        let found = engine.decisions(&who("observer"), &query).await.unwrap().decisions;
        assert!(counts.reads() - before <= 1 + expected.len(), "{query:?}");
        let found: Vec<_> = found.iter().map(|view| &view.record).collect();
        assert_eq!(
            found,
            expected.iter().map(|view| &view.record).collect::<Vec<_>>(),
            "{query:?}"
        );
    }
    let hidden = engine.decisions(&who("lead"), &all().with(Facet::Tool, "mail.send")).await;
    assert_eq!(hidden.unwrap().decisions, []);
}

#[tokio::test]
async fn an_auditor_needs_to_observe_to_see_what_no_policy_covers() {
    let (desk, mut action) = (Desk::open().await, refunds::refund(5));
    action.tool_ref = "mail.send".into();
    let (view, engine) = (desk.ask_for(action).await, &desk.0.engine);
    for (reader, reads) in
        [("owner", true), ("observer", true), ("executor", true), ("auditor", false)]
    {
        assert_eq!(
            engine.decision(&who(reader), &view.record.decision_id).await.is_ok(),
            reads,
            "{reader}"
        );
    }
    engine.gate_policy(&who("bystander"), "refunds", None).await.unwrap();
}

#[tokio::test]
async fn the_terminal_and_the_console_export_every_match_as_the_same_csv() {
    let site = Site::start(&[]).await;
    let mut request = refunds::request(5);
    request.action.resource = "=HYPERLINK(\"x\",1)\n\u{202e}".into();
    site.gate(LEAD).decide(&request).await.unwrap();
    let approved = site.refund().await;
    for _ in 0..21 {
        join_all((0..50).map(|_| site.ask(5))).await;
    }

    let filters = format!(
        "--reason petty-amount --requester {LEAD} --person owner --tool payments.refund --policy refunds --tenant acme --from 2020-01-01 --to 2200-01-01"
    );
    let text = site.shell().run("observer", &format!("decision list --csv {filters}"), 0).stdout;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let resource = reader.headers().unwrap().iter().position(|name| name == "resource").unwrap();
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[1050][resource]), (1051, "'=HYPERLINK(\"x\",1)<U+000A><U+202E>"));
    assert!(!text.contains(refunds::SECRET));
    site.shell().says("observer", "decision list --approver lead --resource order:1", 0, &approved);

    let mut browser = Browser::signed_in(&site.server().http_url(), "observer").await;
    let page = browser.get("/decisions?reason=petty-amount&from=2020-01-01T00%3A00&tool=").await;
    page.lacks(&approved).says("decisions.csv?from=2020-01-01T00%3A00&#38;reason=petty-amount");
    let exported = browser.get("/decisions.csv?from=2020-01-01T00%3A00&reason=petty-amount").await;
    assert_eq!(exported.header("content-type"), "text/csv; charset=utf-8");
    assert_eq!(exported.text, text);
    let mut stranger = Browser::signed_in(&site.server().http_url(), "foreigner").await;
    assert_eq!(stranger.get("/decisions.csv").await.text.lines().count(), 1);
}
