use std::time::Duration;

use macp_conformance::{
    Remote,
    refunds::{self, POLICY, SECRET},
    sample::{self, DecisionSession, LEAD, VOTERS},
};
use macp_policy::gate::Format;
use macp_types::{
    gate::{Status, View},
    json,
    wire::CommitmentPayload,
};

use super::Browser;
use crate::{
    gate::gated_server,
    support::{accept, send},
};

const ROW: &str = r#"<a class="row" href="/console"#;

fn path(view: &View) -> String {
    format!("/decisions/{}", view.record.decision_id)
}

#[tokio::test]
async fn the_inbox_holds_what_i_can_approve_and_the_soonest_expiry_is_first() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[]).await;
    let hasty =
        POLICY.replace("refunds", "hasty").replace("[refund]", "[hasty]").replace("1800", "100");
    gate.with_token("admin").publish(&hasty, Format::Yaml).await.unwrap();
    let mut asked = Vec::new();
    for (task, amount) in [("refund", 100), ("hasty", 100), ("refund", 5000), ("refund", 1)] {
        let mut request = refunds::request(amount);
        request.action.task_type = task.into();
        asked.push(gate.with_token(LEAD).decide(&request).await.unwrap());
    }
    let inbox =
        async |who| Browser::signed_in(&server.http_url(), who).await.get("").await.after(ROW);
    assert_eq!(inbox("lead").await, [1, 0, 2].map(|index| path(&asked[index])));
    assert_eq!(inbox("finance").await, [path(&asked[2])]);
    for nobody in ["owner", "foreigner", "bystander"] {
        assert_eq!(inbox(nobody).await, [""; 0], "{nobody}");
    }
}

#[tokio::test]
async fn a_decision_is_approved_by_others_only_and_shows_no_secret() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[]).await;
    let mut request = refunds::request(5000);
    request.action.resource = "<img src=x>\u{202e}1".into();
    let view = gate.with_token(LEAD).decide(&request).await.unwrap();
    let (page, approve) = (&path(&view), [("verb", "approve"), ("digest", &view.action_digest)]);
    let as_ = async |who| Browser::signed_in(&server.http_url(), who).await;

    let mut owner = as_("owner").await;
    owner
        .get(page)
        .await
        .says("You cannot approve this: “owner” had a hand")
        .lacks(r#"value="approve""#);
    assert_eq!(owner.submit(page, &approve).await.says("separation-of-duties").status, 403);
    assert_eq!(as_("foreigner").await.get(page).await.status, 404);

    let mut lead = as_("lead").await;
    lead.get(page)
        .await
        .says("&#60;img src=x&#62;&#60;U+202E&#62;1")
        .says("turn text around")
        .says("withheld by the policy")
        .says("large amount");
    for shown in ["", "/decisions", page, &format!("{page}/evidence")] {
        lead.get(shown).await.says("5000").lacks(SECRET);
    }
    lead.submit(page, &[("verb", "approve"), ("digest", "other"), ("reason", "kept\r\nhere")])
        .await
        .says("action-mismatch")
        .says(">kept\nhere<");
    lead.submit(page, &[("verb", "reject"), approve[1]]).await.says("give a reason");
    lead.get(&format!("{page}?verb=approve&digest={}", view.action_digest))
        .await
        .lacks("filled by");
    assert_eq!(lead.submit(page, &approve).await.status, 303);
    lead.get(page).await.says("filled by <bdi>lead").says("Recorded; waiting for finance");
    as_("finance").await.submit(page, &approve).await;
    assert_eq!(
        gate.with_token(LEAD)
            .decision(&view.record.decision_id, Duration::ZERO)
            .await
            .unwrap()
            .status,
        Status::Approved
    );
}

#[tokio::test]
async fn an_override_goes_to_the_review_queue_where_it_falls_overdue() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = gated_server(data.path(), &[]).await;
    gate.with_token("admin")
        .publish(&refunds::policy_version(2).replace("172800", "1"), Format::Yaml)
        .await
        .unwrap();
    let denied = path(&gate.with_token(LEAD).decide(&refunds::request(99_999)).await.unwrap());
    let as_ = async |who| Browser::signed_in(&server.http_url(), who).await;
    as_("admin")
        .await
        .get(&denied)
        .await
        .says("You cannot override this: “admin” published the policy");
    as_("auditor").await.get(&denied).await.lacks("Override");

    let form = [
        ("verb", "override"),
        ("reason", "urgent"),
        ("evidence", "ticket:1\r\n\r\nticket:2"),
        ("seconds", "1800"),
    ];
    let permitted = as_("controller")
        .await
        .submit(&denied, &form)
        .await
        .header("location")
        .replace("/console", "");
    let mut auditor = as_("auditor").await;
    auditor.get(&permitted).await.says("citing ticket:1, ticket:2");
    crate::support::until(async || auditor.get("/reviews").await.text.contains("overdue by")).await;
    assert_eq!(auditor.get("/reviews").await.after(ROW), [permitted.as_str()]);
    auditor.submit(&permitted, &[("verb", "close-review"), ("reason", "fine")]).await;
    auditor.get("/reviews").await.says("No review is open");

    let policy = auditor.get("/policy?id=refunds").await;
    policy
        .says("<del>reviewPath.slaSeconds = 172800</del>")
        .says("<ins>reviewPath.slaSeconds = 1</ins>");
    assert_eq!(policy.text.matches("<ins>").count(), 2, "and the version");
}

#[tokio::test]
async fn the_archive_is_searched_and_a_session_shows_its_tally_and_its_denied_commitment() {
    let data = tempfile::tempdir().unwrap();
    let (server, _) = gated_server(data.path(), &[("MACP_SESSION_RETENTION_SECS", "0")]).await;
    let (remote, [ended, held]) = (
        Remote::connect(&server.grpc_url()).await.unwrap(),
        [(); 2].map(|()| DecisionSession::random()),
    );
    let negative = CommitmentPayload {
        action: "decision.rejected".into(),
        outcome_positive: false,
        ..sample::commitment()
    };
    accept(
        &remote,
        [ended.start(), ended.proposal(0), ended.envelope(LEAD, "Commitment", "c", &negative)],
    )
    .await;
    let subject = json::of(&refunds::refund(100)).to_string().into();
    let votes = VOTERS
        .into_iter()
        .zip(["APPROVE", "APPROVE", "REJECT"])
        .map(|(voter, vote)| held.vote(voter, vote));
    accept(&remote, [held.start(), held.proposal_with(0, subject)].into_iter().chain(votes)).await;
    let commitment =
        CommitmentPayload { authority_scope: "refunds".into(), ..sample::commitment() };
    send(&remote, held.envelope(LEAD, "Commitment", "c", &commitment)).await.unwrap_err();

    let mut observer = Browser::signed_in(&server.http_url(), "observer").await;
    let [ended, held] = &[ended, held].map(|session| format!("/sessions/{}", session.id));
    for (query, expected) in [
        ("", vec![held, ended]),
        (
            "state=resolved&mode=decision&participant=agent://b&from=2020-01-01T00:00&until=",
            vec![ended],
        ),
        ("mode=quorum", vec![]),
        ("participant=agent://z", vec![]),
        ("until=2020-01-01", vec![]),
    ] {
        assert_eq!(
            observer.get(&format!("/sessions?{query}")).await.after(ROW).iter().collect::<Vec<_>>(),
            expected,
            "{query}"
        );
    }
    observer.get("/sessions?from=soon").await.says("“from” is not valid");
    observer.get(ended).await.says("Negative Commitment").lacks("turn good");
    let picture = observer.get(held).await;
    picture
        .says("2 for, 1 against")
        .says("Commitment held for approval")
        .says("Its decision</a> is pending");
    assert_eq!(
        (
            picture.text.matches("<article").count(),
            picture.text.matches(r#"scope="col"><bdi>"#).count()
        ),
        (6, 4)
    );
    assert!(
        observer
            .get(&format!("{held}/evidence"))
            .await
            .header("content-disposition")
            .starts_with("attachment")
    );

    let mut stranger = Browser::signed_in(&server.http_url(), "lead").await;
    stranger.get("/sessions").await.says("No sessions yet");
    for page in
        [held.clone(), format!("{held}/evidence"), held.replace("/sessions/", "/live?session=")]
    {
        assert_eq!(stranger.get(&page).await.status, 404, "{page}");
    }
}

#[tokio::test]
async fn a_long_session_and_a_long_archive_come_in_pages() {
    let server = crate::support::TestServer::start(&[]).await;
    let long = DecisionSession::random();
    accept(
        &server.grpc,
        [long.start()].into_iter().chain((0..150).map(|number| long.proposal(number))),
    )
    .await;
    accept(&server.grpc, (0..55).map(|_| DecisionSession::random().start())).await;
    let mut browser = Browser::signed_in(&server.url(""), "anyone").await;

    let page = format!("/sessions/{}", long.id);
    browser
        .get(&page)
        .await
        .says("<bdi>p149</bdi>")
        .says("<bdi>p50</bdi>")
        .lacks("<bdi>p49</bdi>")
        .says("?before=52");
    browser
        .get(&format!("{page}?before=52"))
        .await
        .says("<bdi>p49</bdi>")
        .lacks("<bdi>p50</bdi>")
        .says("SessionStart")
        .lacks("Earlier");
    let first = browser.get("/sessions").await;
    let rest = browser.get(&format!("/sessions{}", first.after(r#"rel="next" href=""#)[0])).await;
    assert_eq!((first.after(ROW).len(), rest.lacks(r#"rel="next""#).after(ROW).len()), (50, 6));
}

#[tokio::test]
async fn a_failed_commit_is_not_said_to_have_changed_nothing() {
    let data = tempfile::tempdir().unwrap();
    let (server, gate) = crate::gate::gated_server(data.path(), &[]).await;
    let view =
        gate.with_token(LEAD).decide(&macp_conformance::refunds::request(180)).await.unwrap();
    let mut browser = Browser::signed_in(&server.http_url(), "lead").await;
    let path = format!("/decisions/{}", view.record.decision_id);
    browser
        .submit(&path, &[("verb", "approve"), ("digest", "wrong")])
        .await
        .says("Nothing was changed");

    let failing =
        "CREATE TRIGGER failing BEFORE INSERT ON records BEGIN SELECT RAISE(ABORT, 'no'); END";
    rusqlite::Connection::open(data.path().join("macp.db"))
        .unwrap()
        .execute_batch(failing)
        .unwrap();
    let page = browser.submit(&path, &[("verb", "approve"), ("digest", &view.action_digest)]).await;
    page.says("It is not known whether this took effect").lacks("Nothing was changed");
}
