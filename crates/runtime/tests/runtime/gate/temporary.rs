//! Values that readers see for a time, and that are then erased.

use std::{fs, path::Path, time::Duration};

use macp_conformance::{
    assistant::{self, action, mail, policy_version},
    refunds::{self, SECRET, approve, redeem},
    sample::LEAD,
};
use macp_policy::gate::Format;
use macp_types::gate::{Ask, Contract, DecisionRequest, Remark, Status};
use serde_json::json;

use super::{Desk, gated_server, who};
use crate::{console::Browser, webhooks::Receiver};

const OUTSIDER: &str = "buyer@example.com";

fn justified(action: macp_types::gate::Action) -> Ask {
    let mut ask = Ask::from(DecisionRequest::new(uuid::Uuid::new_v4(), action));
    ask.justification = Some(format!("because {SECRET}"));
    ask
}

fn files_hold(folder: &Path, marker: &str) -> bool {
    let mut files =
        fs::read_dir(folder).unwrap().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    files.any(|bytes| String::from_utf8_lossy(&bytes).contains(marker))
}

#[tokio::test]
async fn readers_see_the_values_until_they_are_forgotten_and_no_file_keeps_them() {
    let ((receiver, hooks), data) =
        (Receiver::start(json!({})).await, tempfile::tempdir().unwrap());
    let (server, gate) =
        gated_server(data.path(), &[("MACP_WEBHOOKS_FILE", hooks.path().to_str().unwrap())]).await;
    let (admin, requester) = (gate.with_token("admin"), gate.with_token(LEAD));
    admin.publish(assistant::POLICY, Format::Yaml).await.unwrap();
    // Enough of many sizes for SQLite to move rows between pages, among others that stay.
    let mut ids = Vec::new();
    for number in 0..60 {
        let text = |word: &str| {
            action(
                "mail.send",
                &json!({ "to": [OUTSIDER], "text": word.repeat(1 + number * number) }),
            )
        };
        requester.decide(&DecisionRequest::new(number.to_string(), text("STAYING"))).await.unwrap();
        ids.push(requester.ask(&justified(text(SECRET))).await.unwrap().record.decision_id);
    }
    let view = gate.with_token("deputy").decision(&ids[0], Duration::ZERO).await.unwrap();
    assert_eq!(
        (&view.action.parameters["text"], view.justification),
        (&json!(SECRET), Some(format!("because {SECRET}")))
    );
    let (mut browser, page) =
        (Browser::signed_in(&server.http_url(), "lead").await, format!("/decisions/{}", ids[0]));
    browser
        .get(&page)
        .await
        .says(&format!("because {SECRET}"))
        .says("This is its own claim")
        .says("kept for a time");
    let bundle = requester.evidence(&ids[0]).await.unwrap();
    assert!(!json!([bundle, receiver.accepted(120).await]).to_string().contains(SECRET));
    assert!(files_hold(data.path(), SECRET));

    for id in &ids {
        admin.forget(id, &Remark::default()).await.unwrap();
    }
    assert!(!files_hold(data.path(), SECRET) && files_hold(data.path(), "STAYING"));
    browser.get(&page).await.lacks(SECRET).says("it has been erased").says("Forgotten by admin");
    macp_policy::gate::verify(&requester.evidence(&ids[0]).await.unwrap()).unwrap();
}

#[tokio::test]
async fn a_manager_of_the_tenant_forgets_and_that_cancels_what_is_open() {
    let desk = Desk::assisting().await;
    let (view, _) = desk.0.engine.ask(&who(LEAD), &justified(mail(OUTSIDER))).await.unwrap();
    let manager = |tenant: &str| {
        let grants =
            serde_json::from_value(json!({ "can_manage_policies": true, "tenants": [tenant] }))
                .unwrap();
        macp_runtime::auth::Identity::new("manager", grants).unwrap()
    };
    for (caller, outcome) in [
        (who(LEAD), "forbidden"),
        (who("bystander"), "not-found"),
        (manager("other"), "not-found"),
        (manager("acme"), "done"),
        (manager("acme"), "done"),
    ] {
        let answer =
            desk.0.engine.forget(&caller, &view.record.decision_id, &Remark::default()).await;
        assert_eq!(answer.map_or_else(|error| error.code.as_str(), |_| "done"), outcome);
    }
    assert_eq!(desk.act("lead", &view, approve(&view)).await, "decision-closed");
    let after = desk.verified(&view).await;
    assert!(after.status == Status::Cancelled && !json!(after).to_string().contains(SECRET));

    let mut long = json!(justified(mail(OUTSIDER)));
    long["justification"] = "é".repeat(1025).into();
    assert_eq!(
        Ask::from_json(&long).unwrap_err().to_string(),
        "`/justification` must be at most 2048 bytes"
    );
}

#[tokio::test]
async fn time_forgets_too_and_an_override_shares_its_originals_values() {
    let desk = Desk::assisting().await;
    let redeemed = desk.ask_for(mail(OUTSIDER)).await;
    desk.act("lead", &redeemed, approve(&redeemed)).await;
    assert_eq!(desk.act(LEAD, &redeemed, redeem(mail(OUTSIDER), "k")).await, "redeemed");
    for (wait, is_kept) in [(30 * 86_400_000 - 1, true), (1, false)] {
        desk.wait(wait);
        desk.0.engine.handle_deadlines().await.unwrap();
        assert_eq!(json!(desk.verified(&redeemed).await).to_string().contains(SECRET), is_kept);
    }

    let more = "forgetAfterSeconds: 60\noverridePolicy: {allowed: true, authorityRefs: ['role:controller'], requiresReason: true}\n";
    desk.publish(&(policy_version(2) + more)).await;
    let (rejected, waiting) =
        (desk.ask_for(mail(OUTSIDER)).await, desk.ask_for(mail(OUTSIDER)).await);
    desk.act("lead", &rejected, refunds::reject(&rejected)).await;
    let command = refunds::overrule(desk.0.engine.now().plus(99_000));
    let new =
        desk.0.engine.act(&who("controller"), &rejected.record.decision_id, command).await.unwrap();
    assert_eq!(new.action, mail(OUTSIDER));
    desk.0.engine.forget(&who("admin"), &new.record.decision_id, &Remark::default()).await.unwrap();
    desk.wait(60_000);
    for (view, status) in
        [(rejected, Status::Rejected), (new, Status::Cancelled), (waiting, Status::Cancelled)]
    {
        let after = desk.verified(&view).await;
        assert!(after.status == status && after.temporary.unwrap().forgotten.is_some());
    }
}

#[tokio::test]
async fn a_value_that_was_changed_in_the_store_is_not_shown() {
    let data = tempfile::tempdir().unwrap();
    let (_server, gate) = gated_server(data.path(), &[]).await;
    gate.with_token("admin").publish(assistant::POLICY, Format::Yaml).await.unwrap();
    let id =
        gate.with_token(LEAD).ask(&justified(mail(OUTSIDER))).await.unwrap().record.decision_id;
    let db = rusqlite::Connection::open(data.path().join("macp.db")).unwrap();
    db.execute_batch(
        "UPDATE attachments SET value = CAST(replace(CAST(value AS TEXT), 'Dear', 'Nice') AS BLOB)",
    )
    .unwrap();
    let view = gate.with_token("lead").decision(&id, Duration::ZERO).await.unwrap();
    assert!(!json!(view).to_string().contains(SECRET) && view.temporary.unwrap().is_lost);
}
