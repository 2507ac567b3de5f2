//! `macp checkpoint`.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use macp_types::json;

use super::Site;
use crate::support::{Shell, mock};

#[tokio::test]
async fn a_new_key_is_refused_until_it_is_accepted() {
    let mut site = Site::start(&[]).await;
    let id = site.refund().await;
    site.shell().says("bystander", "checkpoint note", 0, "with 5 leaves: it is the first");
    site.shell().run("observer", &format!("decision export {id} --proofs -o before.json"), 0);
    let (old_note, old_key) = (site.shell().read("note"), site.shell().read("note.key"));
    assert_eq!(old_key, site.gate("bystander").checkpoint_key().await.unwrap());

    let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().serialize_pem();
    site.restart(&[("MACP_RECEIPT_SIGNING_KEY", &pem), ("MACP_RECEIPT_SIGNING_KID", "k2")]).await;
    let (shell, key) = (site.shell(), site.gate("bystander").checkpoint_key().await.unwrap());
    let accept = format!("--accept-key {}", key.trim());
    shell.says("bystander", "checkpoint note", 1, &accept);
    shell.says(
        "bystander",
        &format!("checkpoint note --accept-key {}", old_key.trim()),
        1,
        "another key",
    );
    assert_eq!(shell.read("note"), old_note);
    shell.says(
        "bystander",
        &format!("checkpoint note {accept}"),
        0,
        "with 6 leaves: it extends the one with 5",
    );

    // As after a crash between keeping the key and keeping the note.
    shell.write("note", &old_note);
    shell.run("bystander", "checkpoint note", 0);
    shell.run("", "verify data --checkpoint note", 0);
    shell.says("", "verify before.json --keys keys.json", 0, "holds all of it");
}

#[tokio::test]
async fn a_kept_note_that_is_damaged_cut_or_foreign_is_called_so_and_left_alone() {
    let (site, other) = (Site::start(&[]).await, Site::start(&[]).await);
    let shell = site.shell();
    shell.run("bystander", "checkpoint note", 0);
    let note = shell.read("note");
    for (text, fault) in [
        (note.replace("\n2\n", "\n1\n"), "the note note is damaged: its signature does not match"),
        ("{\n\"a\":\n1\n}\n".into(), "the note note is damaged"),
        (note.split_at(note.len() - 9).0.into(), "the note note is cut short"),
        (String::new(), "the note note is cut short"),
        (other.gate("bystander").checkpoint().await.unwrap(), "the note note is foreign"),
    ] {
        shell.write("note", &text);
        shell.says("bystander", "checkpoint note", 1, fault);
        shell.says("", "verify data --checkpoint note", 1, fault);
        assert_eq!(shell.read("note"), text);
    }
    shell.write("note", &format!("\u{feff}{}", note.replace('\n', "\r\n")));
    shell.run("bystander", "checkpoint note", 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_servers_note_or_proof_that_is_damaged_cut_or_foreign_is_called_so() {
    let site = Site::start(&[]).await;
    site.ask(5).await;
    site.shell().run("bystander", "checkpoint note", 0);
    site.refund().await;
    let (gate, kept) = (site.gate("bystander"), site.shell().read("note"));
    let (note, key) = (gate.checkpoint().await.unwrap(), gate.checkpoint_key().await.unwrap());
    let proof = gate.consistency_proof(3, 6).await.unwrap();
    let with = |hashes: &[_]| serde_json::json!({ "hashes": hashes }).to_string();
    let (whole, hashes) = (json::of(&proof).to_string(), proof.hashes);
    for (note, proof, fault) in [
        (note.replace("\n6\n", "\n7\n"), whole.clone(), "the server's note is damaged"),
        (note.split_at(50).0.into(), whole.clone(), "the server's note is cut short"),
        ("x".repeat(200_000), whole.clone(), "the server's note is damaged: it is longer"),
        (note.clone(), whole.split_at(30).0.into(), "the server's proof is cut short"),
        (note.clone(), with(&hashes[1..]), "the server's proof is cut short"),
        (note.clone(), whole.replace('=', "!"), "the server's proof is damaged"),
        (note.clone(), with(&hashes.repeat(2)), "the server's proof is foreign"),
        (
            note.clone(),
            with(&hashes.iter().copied().rev().collect::<Vec<_>>()),
            "or the proof is damaged",
        ),
    ] {
        let key = key.clone();
        let url = mock(move |head, _| match head.uri.path().rsplit('/').next() {
            Some("key") => (200, key.clone()),
            Some("proof") => (200, proof.clone()),
            _ => (200, note.clone()),
        });
        let shell = Shell { url: url.await, ..site.shell() };
        tokio::task::block_in_place(|| shell.says("bystander", "checkpoint note", 1, fault));
        assert_eq!(shell.read("note"), kept);
    }
}

#[tokio::test]
async fn evidence_from_a_history_that_was_shown_to_someone_else_is_foreign() {
    let mut site = Site::start(&[]).await;
    site.snapshot("fork");
    let export = async |site: &Site, name: &str| {
        let id = site.refund().await;
        for (what, ending) in
            [(id.as_str(), "json"), ("--from 2020-01-01 --to 2200-01-01", "jsonl")]
        {
            site.shell().run(
                "observer",
                &format!("decision export {what} --proofs -o {name}.{ending}"),
                0,
            );
        }
    };
    export(&site, "other").await;
    site.put_back("fork");
    site.restart(&[]).await;
    export(&site, "own").await;
    site.refund().await;
    for ending in ["json", "jsonl"] {
        let check = |name| format!("checkpoint note --evidence {name}.{ending}");
        site.shell().says("observer", &check("own"), 0, "it extends the tree of the evidence");
        site.shell().says("observer", &check("other"), 1, "is foreign");
    }
    site.shell().says("observer", "checkpoint note --evidence keys.json", 1, "has no proofs");
}

#[tokio::test]
async fn with_every_it_goes_on_also_while_the_server_is_away() {
    let mut site = Site::start(&[]).await;
    let (said, says) = std::io::pipe().unwrap();
    let mut watcher = Command::new(env!("CARGO_BIN_EXE_macp"))
        .args([
            "checkpoint",
            "note",
            "--every=1",
            "--token=bystander",
            "--server",
            &site.shell().url,
        ])
        .current_dir(site.path(""))
        .env_clear()
        .stdin(Stdio::null())
        .stdout(says.try_clone().unwrap())
        .stderr(says)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(said).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with("it is the first"));
    site.refund().await;
    assert!(lines.any(|line| line.contains("with 5 leaves")));
    site.kill();
    assert_eq!(lines.filter(|line| line.starts_with("warning: ")).take(2).count(), 2);
    watcher.kill().unwrap();
    watcher.wait().unwrap();
}
