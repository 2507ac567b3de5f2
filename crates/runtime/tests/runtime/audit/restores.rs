//! A restored store never grants again.

use macp_conformance::{refunds, sample::LEAD};
use macp_runtime::client::ClientError;
use macp_types::gate::{GateCode, Status};

use super::{Site, checkpoint};

#[tokio::test]
async fn the_first_start_on_a_backup_cancels_what_was_open_and_starts_a_new_origin() {
    let mut site = Site::start(&[]).await;
    let (allowed, pending) = (site.ask(5).await, site.ask(180).await);
    let (done, first) = (site.refund().await, checkpoint(&site.gate("")).await);
    site.shell().run("", "backup copy --data-dir data", 0);
    let redeem = refunds::redeem(refunds::refund(5), "k");
    site.gate(LEAD).act(&allowed.record.decision_id, &redeem).await.unwrap();
    site.refund().await;
    site.shell().run("observer", "checkpoint note", 0);
    site.shell().run("", "verify copy", 0);
    // In WAL mode it would need side files, which read-only storage cannot take.
    assert_eq!(std::fs::read(site.path("copy/macp.db")).unwrap()[18..20], [1, 1]);
    assert_eq!(std::fs::read_dir(site.path("copy")).unwrap().count(), 1);
    site.snapshot("abandoned");

    site.put_back("copy");
    site.restart(&[]).await;
    let log = site.server().log();
    assert!(log.contains("WARN") && log.contains("its 2 open decisions are cancelled"), "{log}");
    assert!(log.contains("Halts placed and budgets spent after the backup are forgotten"));
    let Err(ClientError::Refused(error)) =
        site.gate(LEAD).act(&allowed.record.decision_id, &redeem).await
    else {
        panic!("it was granted again")
    };
    assert_eq!(error.code, GateCode::NotPermitted);
    let shell = site.shell();
    for (id, status) in
        [(&pending.record.decision_id, Status::Cancelled), (&done, Status::Redeemed)]
    {
        shell.run("observer", &format!("decision export {id} --proofs -o bundle.json"), 0);
        shell.says("", "verify bundle.json --keys keys.json", 0, &format!("is {status}"));
    }

    let (second, kept) = (checkpoint(&site.gate("")).await, shell.read("note"));
    assert_ne!(second.origin, first.origin);
    let lost =
        "the store was restored, and by its own account 4 of the 11 witnessed leaves were lost";
    shell.says("observer", "checkpoint note", 1, lost);
    shell.says("", "verify data --checkpoint note", 1, "its operator recorded a restore");
    let accepted = shell.run("observer", "checkpoint note --accept-restore", 0).stdout;
    assert!(accepted.contains(lost), "{accepted}");
    assert_eq!(shell.read(accepted.trim().rsplit(' ').next().unwrap()), kept);
    shell.run("", "verify data --checkpoint note", 0);

    // A restart is no restore, and the same backup restored again is another.
    let open = site.ask(5).await.record.decision_id;
    site.restart(&[]).await;
    site.gate(LEAD).act(&open, &redeem).await.unwrap();
    site.shell().says("observer", "checkpoint note", 0, &second.origin);
    site.put_back("abandoned");
    site.restart(&[]).await;
    site.shell().says(
        "observer",
        "checkpoint note --accept-restore",
        1,
        "back at its earlier origin",
    );
    site.put_back("copy");
    site.restart(&[]).await;
    assert!(![first.origin, second.origin].contains(&checkpoint(&site.gate("")).await.origin));
    site.shell().says("observer", "checkpoint note", 1, "at least 6 of the 13 witnessed leaves");
}

#[tokio::test]
async fn store_restored_does_the_same_for_a_copy_without_a_mark() {
    let mut site = Site::start(&[]).await;
    let id = site.ask(5).await.record.decision_id;
    site.shell().run("observer", "checkpoint note", 0);
    site.snapshot("copy");
    site.shell().says("", "store restored --data-dir data", 1, "another macp server is using it");

    site.put_back("copy");
    // It must not depend on the index.
    let delete = |table| site.database().execute(&format!("DELETE FROM {table}"), []).unwrap();
    assert!(delete("labels") + delete("backlog") > 0);
    site.shell().says(
        "",
        "store restored --data-dir data",
        0,
        "its 1 open decisions are cancelled",
    );
    site.restart(&[]).await;
    assert_eq!(site.gate("observer").restores().await.unwrap().restores.len(), 1);
    site.shell().says("observer", &format!("decision show {id}"), 0, "restored from a backup");
    site.shell().says("observer", "checkpoint note", 1, "0 of the 3 witnessed leaves were lost");
    site.shell().run("", "verify data --checkpoint note", 0);
}
