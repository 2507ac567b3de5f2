//! Notifications, to a receiver on loopback.

use std::{
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use macp_conformance::{
    ServerProcess,
    refunds::{self, SECRET},
    sample::LEAD,
};
use macp_policy::gate::Format;
use serde_json::{Value, json};

use crate::{
    gate::gated_server,
    support::{mock, serve, until},
};

const KEY: [u8; 32] = [9; 32];

#[derive(Default)]
pub(crate) struct Receiver {
    is_down: AtomicBool,
    /// Each attempt, and whether it was accepted.
    attempts: Mutex<Vec<(HeaderMap, String, bool)>>,
}

impl Receiver {
    /// Also gives a webhooks file that names it.
    pub(crate) async fn start(mut entry: Value) -> (Arc<Self>, tempfile::NamedTempFile) {
        let receiver = Arc::new(Self::default());
        let shared = receiver.clone();
        let url = mock(move |head, body| {
            let is_up = !shared.is_down.load(Ordering::SeqCst);
            shared.attempts.lock().unwrap().push((
                head.headers,
                String::from_utf8(body).unwrap(),
                is_up,
            ));
            (if is_up { 200 } else { 503 }, String::new())
        });
        (entry["url"], entry["name"]) = (format!("{}/{SECRET}", url.await).into(), "ops".into());
        entry["secret"] = format!("whsec_{}", STANDARD.encode(KEY)).into();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, json!({ "webhooks": [entry] }).to_string()).unwrap();
        (receiver, file)
    }

    /// Waits for this many different notices, and gives them in order.
    pub(crate) async fn accepted(&self, count: usize) -> Vec<Value> {
        let bodies = || {
            let (attempts, mut seen) =
                (self.attempts.lock().unwrap(), std::collections::HashSet::new());
            let first = attempts.iter().filter(|(headers, _, accepted)| {
                *accepted && seen.insert(headers["webhook-id"].clone())
            });
            first.map(|(_, body, _)| body.parse().unwrap()).collect::<Vec<_>>()
        };
        until(async || bodies().len() >= count).await;
        bodies()
    }
}

#[tokio::test]
async fn notices_are_signed_redacted_and_in_order() {
    let ((receiver, file), data) = (Receiver::start(json!({})).await, tempfile::tempdir().unwrap());
    let (server, gate) =
        gated_server(data.path(), &[("MACP_WEBHOOKS_FILE", file.path().to_str().unwrap())]).await;
    gate.with_token("admin")
        .publish(&refunds::policy_version(2).replace("172800", "1"), Format::Yaml)
        .await
        .unwrap();
    let ask =
        async |amount: u32| gate.with_token(LEAD).decide(&refunds::request(amount)).await.unwrap();
    let (_allowed, pending, denied) = (ask(1).await, ask(5000).await, ask(99_999).await);
    for approver in ["lead", "finance"] {
        gate.with_token(approver)
            .act(&pending.record.decision_id, &refunds::approve(&pending))
            .await
            .unwrap();
    }
    let overrule = refunds::overrule(denied.record.expires_utc.unwrap().0);
    gate.with_token("controller").act(&denied.record.decision_id, &overrule).await.unwrap();

    let notices = receiver.accepted(4).await;
    let told: Vec<_> = notices
        .iter()
        .map(|notice| {
            [&notice["type"], &notice["data"]["status"]].map(|word| word.as_str().unwrap())
        })
        .collect();
    assert_eq!(
        told,
        [
            ["approval.needed", "pending"],
            ["decision.closed", "approved"],
            ["review.opened", "allowed"],
            ["review.overdue", "allowed"]
        ]
    );
    assert_eq!(
        notices[0]["data"]["url"],
        format!("{}/console/decisions/{}", server.http_url(), pending.record.decision_id)
    );
    assert_eq!(notices[0]["data"]["action"]["parameters"]["amount"], 5000);
    for (headers, body, _) in receiver.attempts.lock().unwrap().iter() {
        let [id, time] =
            ["webhook-id", "webhook-timestamp"].map(|name| headers[name].to_str().unwrap());
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&KEY)
            .unwrap()
            .chain_update(format!("{id}.{time}.{body}"));
        assert_eq!(
            headers["webhook-signature"],
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
        );
        assert!(!body.contains(SECRET), "{body}");
    }
}

#[tokio::test]
async fn a_notice_waits_out_a_failing_receiver_and_a_killed_server() {
    let ((receiver, file), data) = (
        Receiver::start(json!({ "events": ["approval.needed"] })).await,
        tempfile::tempdir().unwrap(),
    );
    let variables = [("MACP_WEBHOOKS_FILE", file.path().to_str().unwrap())];
    let ask = async |gate: &macp_runtime::client::Gate| {
        gate.with_token(LEAD).decide(&refunds::request(100)).await.unwrap()
    };
    let (server, gate) = gated_server(data.path(), &[]).await;
    ask(&gate).await;
    drop(server);

    receiver.is_down.store(true, Ordering::SeqCst);
    let (server, gate) = gated_server(data.path(), &variables).await;
    let first = ask(&gate).await;
    gate.with_token("lead").act(&first.record.decision_id, &refunds::reject(&first)).await.unwrap();
    let second = ask(&gate).await;
    until(async || server.log().contains("tried again in 1s: it answered 503")).await;
    assert!(!server.log().contains(SECRET), "a URL can be a secret");
    drop(server);

    receiver.is_down.store(false, Ordering::SeqCst);
    let _server = gated_server(data.path(), &variables).await;
    let ids: Vec<_> = receiver
        .accepted(2)
        .await
        .iter()
        .map(|notice| notice["data"]["decisionId"].clone())
        .collect();
    assert_eq!(
        ids,
        [first, second].map(|view| view.record.decision_id),
        "and not the one from before the webhook"
    );
    let attempts = receiver.attempts.lock().unwrap();
    let ((refused_headers, refused, _), (headers, body, _)) =
        (&attempts[0], attempts.iter().find(|attempt| attempt.2).unwrap());
    assert_eq!(refused_headers["webhook-id"], headers["webhook-id"]);
    assert!(refused.contains(r#""status":"pending""#) && body.contains(r#""status":"pending""#));
}

#[tokio::test]
async fn in_chat_an_agents_text_cannot_mention_link_or_format() {
    let ((receiver, file), data) = (
        Receiver::start(json!({ "format": "slack", "tenants": ["acme"] })).await,
        tempfile::tempdir().unwrap(),
    );
    let (server, gate) =
        gated_server(data.path(), &[("MACP_WEBHOOKS_FILE", file.path().to_str().unwrap())]).await;
    let mut request = refunds::request(100);
    request.action.resource = "`<!channel>\n<https://evil.example|ok>".into();
    let id = gate.with_token(LEAD).decide(&request).await.unwrap().record.decision_id;

    let notice = receiver.accepted(1).await.remove(0);
    let own = format!(
        "*Approval needed*: <{}/console/decisions/{id}|open in the console>",
        server.http_url()
    );
    assert_eq!([&notice["text"], &notice["blocks"][0]["text"]["text"]], [&own, &own]);
    let sections = notice["blocks"].as_array().unwrap().iter().skip(1);
    let fields: Vec<_> =
        sections.flat_map(|section| section["fields"].as_array().unwrap()).collect();
    assert!(fields.iter().all(|field| field["type"] == "plain_text" && field["emoji"] == false));
    assert_eq!(
        fields[..6].iter().map(|field| field["text"].as_str().unwrap()).collect::<Vec<_>>(),
        [
            "Tool: payments.refund",
            "Resource: `&lt;!channel&gt;&lt;U+000A&gt;&lt;https://evil.example|ok&gt;",
            "Tenant: acme",
            "Asked for by agent://lead (for owner)",
            "Needs support-lead within 30 min",
            "• amount: 100",
        ]
    );
    assert!(!notice.to_string().contains(SECRET));
}

#[test]
fn a_bad_file_stops_the_server_and_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let slack = json!({ "name": "a", "url": "https://chat.example", "format": "slack" });
    for (entries, cause) in [
        (json!([{ "name": "a", "url": "https://a.example" }]), "webhook `a`: it needs a `secret`"),
        (
            json!([{ "name": "a", "url": "https://a.example", "secret": "whsec_c2hvcnQ=" }]),
            "at least 24 bytes",
        ),
        (
            json!([{ "name": "a", "url": "https://a.example", "event": [] }]),
            "unknown field `event`",
        ),
        (json!([{ "name": "a", "url": "ftp://a.example" }]), "`url`: it must be an https URL"),
        (json!([slack, slack]), "two webhooks are named `a`"),
    ] {
        fs::write(folder.path().join("hooks.json"), json!({ "webhooks": entries }).to_string())
            .unwrap();
        let error = ServerProcess::start(
            serve(folder.path()).env("MACP_WEBHOOKS_FILE", folder.path().join("hooks.json")),
        )
        .err()
        .unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_webhook_picks_its_roles_and_policies_and_gets_new_kinds_only_by_name() {
    use macp_conformance::assistant::{credit, mail, policy_version};
    use macp_types::gate::{DecisionRequest, HaltRequest, Remark};
    let kinds = [
        "approval.needed",
        "approval.reminder",
        "decision.closed",
        "decision.redeemed",
        "halt.changed",
    ];
    let entries = [
        json!({}),
        json!({ "events": kinds, "roles": ["support-deputy"], "policies": ["assistant"] }),
    ];
    let [(plain, first), (picky, second)] =
        [Receiver::start(entries[0].clone()).await, Receiver::start(entries[1].clone()).await];
    let read = |file| {
        serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["webhooks"][0].take()
    };
    let mut both = [read(&first), read(&second)];
    both[1]["name"] = "picky".into();
    fs::write(&first, json!({ "webhooks": both }).to_string()).unwrap();
    let data = tempfile::tempdir().unwrap();
    let (_server, gate) =
        gated_server(data.path(), &[("MACP_WEBHOOKS_FILE", first.path().to_str().unwrap())]).await;
    let admin = gate.with_token("admin");
    admin
        .publish(
            &policy_version(1).replace("remindAfterSeconds: 600", "remindAfterSeconds: 1"),
            Format::Yaml,
        )
        .await
        .unwrap();
    let ask = async |action| {
        gate.with_token(LEAD)
            .decide(&DecisionRequest::new(uuid::Uuid::new_v4(), action))
            .await
            .unwrap()
    };

    let sent = ask(mail("a@example.com")).await;
    picky.accepted(2).await;
    gate.with_token("deputy")
        .act(&sent.record.decision_id, &refunds::approve(&sent))
        .await
        .unwrap();
    gate.with_token(LEAD)
        .act(&sent.record.decision_id, &refunds::redeem(mail("a@example.com"), "k"))
        .await
        .unwrap();
    admin.publish(&policy_version(2), Format::Yaml).await.unwrap();
    for action in [refunds::refund(180), credit(500), mail("b@example.com")] {
        ask(action).await;
    }
    admin.publish(&(policy_version(3) + "enforcement: observe\n"), Format::Yaml).await.unwrap();
    let (told, _) = (plain.accepted(7).await, picky.accepted(6).await);
    ask(mail("c@example.com")).await;
    let halt = admin.halt(&HaltRequest::new("an incident")).await.unwrap();
    admin.lift_halt(&halt.halt_id, &Remark::default()).await.unwrap();

    let words = |notices: Vec<Value>| {
        let each = notices.iter().map(|notice| {
            let state = notice["data"]["status"]
                .as_str()
                .unwrap_or(if notice["data"]["lifted"].is_null() { "holds" } else { "lifted" });
            format!("{} {state}", notice["type"].as_str().unwrap())
        });
        each.collect::<Vec<_>>().join(", ")
    };
    assert_eq!(
        words(picky.accepted(8).await),
        "approval.needed pending, approval.reminder pending, decision.closed approved, decision.redeemed redeemed, \
         approval.needed pending, decision.closed superseded, halt.changed holds, halt.changed lifted"
    );
    assert_eq!(plain.accepted(7).await, told);
    assert_eq!(
        words(told),
        "approval.needed pending, decision.closed approved, approval.needed pending, approval.needed pending, \
         approval.needed pending, decision.closed superseded, decision.closed superseded"
    );
}

#[tokio::test]
async fn a_notice_about_a_commitment_counts_down_to_its_sessions_end() {
    use macp_conformance::{
        Remote,
        sample::{self, DecisionSession},
    };
    let ((receiver, file), data) =
        (Receiver::start(json!({ "format": "slack" })).await, tempfile::tempdir().unwrap());
    let (server, _) =
        gated_server(data.path(), &[("MACP_WEBHOOKS_FILE", file.path().to_str().unwrap())]).await;
    let (remote, session) = (
        Remote::connect(&server.grpc_url()).await.unwrap(),
        DecisionSession { ttl_ms: 50_000, ..DecisionSession::random() },
    );
    let subject = json!(refunds::refund(180)).to_string();
    crate::support::accept(
        &remote,
        sample::agreement(&session, macp_types::mode_id::DECISION, subject.as_bytes()).unwrap(),
    )
    .await;
    crate::support::send(&remote, session.commitment()).await.unwrap_err();
    let text = receiver.accepted(1).await[0]["blocks"].to_string();
    assert!(text.contains("within a minute"), "{text}");
}
