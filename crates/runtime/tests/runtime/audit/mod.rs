//! The audit trail, as an auditor meets it: through the binary.

mod period;
mod proofs;
mod restores;
mod search;
pub(crate) mod tampering;
mod tree;
mod watcher;

use std::{fs, path::PathBuf};

use macp_conformance::{ServerProcess, refunds, sample::LEAD};
use macp_runtime::client::Gate;
use macp_types::{
    gate::View,
    tlog::{Checkpoint, SignedCheckpoint, VerifierKey},
};
use tempfile::TempDir;

use crate::{
    gate::gated_server,
    support::{Shell, web},
};

/// A server with the refund policy, whose data folder is `data` in the auditor's own folder.
struct Site {
    folder: TempDir,
    running: Option<(ServerProcess, Gate)>,
}

impl Site {
    async fn start(variables: &[(&str, &str)]) -> Self {
        let mut site = Self { folder: tempfile::tempdir().unwrap(), running: None };
        site.restart(variables).await;
        site
    }

    /// It also fetches `keys.json`.
    async fn restart(&mut self, variables: &[(&str, &str)]) {
        self.kill();
        self.running = Some(gated_server(&self.path("data"), variables).await);
        let keys = web().get(format!("{}/gate/v1/keys", self.server().http_url())).send().await;
        self.shell().write("keys.json", &keys.unwrap().text().await.unwrap());
    }

    fn kill(&mut self) {
        self.running = None;
    }

    fn server(&self) -> &ServerProcess {
        &self.running.as_ref().unwrap().0
    }

    fn gate(&self, token: &str) -> Gate {
        self.running.as_ref().unwrap().1.with_token(token)
    }

    fn shell(&self) -> Shell<'_> {
        let url = self.running.as_ref().map(|(server, _)| server.http_url());
        Shell { folder: self.folder.path(), url: url.unwrap_or_default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("data/macp.db")).unwrap()
    }

    /// Copies the store as another tool would, so that the copy has no mark.
    fn snapshot(&self, name: &str) {
        fs::create_dir(self.path(name)).unwrap();
        let copy = self.path(name).join("macp.db");
        self.database().execute("VACUUM INTO ?", [copy.to_str().unwrap()]).unwrap();
    }

    /// Stops the server, and puts the store in the folder `name` in the place of its own.
    fn put_back(&mut self, name: &str) {
        self.kill();
        for ending in ["-wal", "-shm"] {
            let _ = fs::remove_file(self.path(&format!("data/macp.db{ending}")));
        }
        fs::copy(self.path(name).join("macp.db"), self.path("data/macp.db")).unwrap();
    }

    async fn ask(&self, amount: u32) -> View {
        self.gate(LEAD).decide(&refunds::request(amount)).await.unwrap()
    }

    /// A decision of three records.
    async fn refund(&self) -> String {
        refund(&self.gate(LEAD)).await
    }
}

pub(crate) async fn refund(gate: &Gate) -> String {
    let view = gate.with_token(LEAD).decide(&refunds::request(180)).await.unwrap();
    let id = view.record.decision_id.clone();
    gate.with_token("lead").act(&id, &refunds::approve(&view)).await.unwrap();
    gate.with_token(LEAD).act(&id, &refunds::redeem(refunds::refund(180), "k")).await.unwrap();
    id
}

/// The present checkpoint, verified with the key that the server names.
pub(crate) async fn checkpoint(gate: &Gate) -> Checkpoint {
    let gate = gate.with_token("bystander");
    let key: VerifierKey = gate.checkpoint_key().await.unwrap().parse().unwrap();
    gate.checkpoint().await.unwrap().parse::<SignedCheckpoint>().unwrap().verify([key.key]).unwrap()
}

/// Checks that the present tree extends each of these, so that no two of them differ at any size.
pub(crate) async fn all_are_extended(gate: &Gate, notes: &[String]) {
    let (now, gate) = (checkpoint(gate).await, gate.with_token("bystander"));
    for note in notes {
        let note: SignedCheckpoint = note.parse().unwrap();
        let Checkpoint { origin, tree, .. } = note.unverified();
        let proof = gate.consistency_proof(tree.size, now.tree.size).await.unwrap();
        assert!(*origin == now.origin && now.tree.extends(tree, &proof.hashes), "{note}");
    }
}

/// Makes decisions and fetches checkpoints side by side, until it has `count` notes. Then it calls
/// `kill`, with requests under way.
pub(crate) async fn notes_under_load(
    gates: &[Gate],
    count: usize,
    kill: impl FnOnce(),
) -> Vec<String> {
    let mut load = tokio::task::JoinSet::new();
    let (heard, mut hearings) = tokio::sync::mpsc::unbounded_channel();
    for gate in gates.iter().cycle().take(6) {
        let (gate, heard) = (gate.with_token(LEAD), heard.clone());
        load.spawn(async move {
            while gate.decide(&refunds::request(5)).await.is_ok()
                && let Ok(note) = gate.checkpoint().await
                && heard.send(note).is_ok()
            {}
        });
    }
    drop(heard);
    let mut notes = Vec::new();
    while notes.len() < count {
        notes.push(hearings.recv().await.unwrap());
    }
    kill();
    while let Some(note) = hearings.recv().await {
        notes.push(note);
    }
    notes
}
