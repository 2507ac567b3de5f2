//! The evidence about one decision or one session.

use std::{collections::BTreeMap, sync::Arc};

use async_stream::try_stream;
use futures_util::StreamExt;
use macp_types::{
    gate::{GateError, evidence::Bundle},
    gate_ensure,
};
use serde_json::{Value, json};

use super::{Contents, Download, Evidence, Proven, comma};
use crate::{
    auth::Identity,
    kernel::ChainWriter,
    service::{
        gate::{commitments::read_linked, decisions::readable, named},
        sessions::{existing_id, found},
    },
};

impl Evidence {
    /// A decision's history and its policy. An override's bundle holds the original too.
    pub(crate) async fn of_decision(
        self: &Arc<Self>,
        caller: &Identity,
        id: &str,
        proven: Proven,
    ) -> Result<Download, GateError> {
        let contents = self.sessions.transactions.run(|txn| async move {
            let mut contents = Contents::default();
            contents.add(&txn, &readable(&self.open, &txn, caller, id).await?.0).await?;
            Ok::<_, GateError>(contents)
        });
        self.bundle(caller, id, contents.await?, proven).await
    }

    /// A session's history, with those of its decisions that the caller may read.
    pub(crate) async fn of_session(
        self: &Arc<Self>,
        caller: &Identity,
        session_id: &str,
        proven: Proven,
    ) -> Result<Download, GateError> {
        let id = &existing_id(session_id)?;
        let contents = self.sessions.transactions.run(|txn| async move {
            let read =
                self.sessions.current(&txn, id, &|session| caller.check_reads(session)).await?;
            let session = found(&read)?;
            // Proofs hold the records as they are stored, and the first names the initiator's tenants.
            let gate_caller = caller.at_gate();
            let knows_tenants = gate_caller.is_observer
                || session.parties().initiator() == caller.sender()
                || session.tenants().iter().all(|tenant| gate_caller.has_tenant(tenant));
            gate_ensure!(
                proven == Proven::No || knows_tenants,
                Forbidden,
                "a session's proofs show its initiator's tenants, so they take those tenants or `is_observer`"
            );
            let mut contents = Contents {
                session: Some(read.head().clone()),
                session_has_ended: session.state().is_final(),
                ..Contents::default()
            };
            for id in session.asked().iter().map(String::as_str).chain(session.redeemed()) {
                let (decision, overriding) = read_linked(&txn, id).await?;
                if named(&decision)?.is_readable_by(caller.at_gate()) {
                    for read in [&decision].into_iter().chain(overriding.as_ref()) {
                        contents.add(&txn, read).await?;
                    }
                }
            }
            Ok::<_, GateError>(contents)
        });
        self.bundle(caller, session_id, contents.await?, proven).await
    }

    async fn bundle(
        self: &Arc<Self>,
        caller: &Identity,
        about: &str,
        contents: Contents,
        proven: Proven,
    ) -> Result<Download, GateError> {
        self.sessions.rates.count_request(caller)?;
        let note = self.checkpoint_for(&contents, proven).await?;
        let mut bundle =
            Bundle::new(about, &self.runtime_id, self.sessions.transactions.clock.now());
        let (evidence, sender) = (self.clone(), Some(caller.sender().clone()));
        let text = try_stream! {
            let mut text = opening(&bundle);
            let mut heads = BTreeMap::new();
            let chains = [("session", contents.session.as_slice()), ("decisions", &contents.decisions)];
            for (member, ends) in chains {
                // A bundle has a list of decisions, and one session or none.
                let (open, close) = if member == "session" { ("", "") } else { ("[", "]") };
                if ends.is_empty() && open.is_empty() {
                    continue;
                }
                text.extend([",\n\"", member, "\":", open]);
                for (number, end) in ends.iter().enumerate() {
                    let id = end.stream().decision_id().unwrap_or(&bundle.about);
                    text.extend([comma(number), r#"{"id":"#, &json!(id).to_string(), r#","events":["#]);
                    let mut records = evidence.records(end.stream(), 0, end.position(), &sender);
                    let mut chain = ChainWriter::new(end.stream().clone());
                    for number in 0.. {
                        let event = records.next().await?.map(|record| chain.push(&record));
                        let Some(event) = event.transpose()?.map(|event| Value::Object(event).to_string()) else { break };
                        yield line(&mut text, number, event);
                    }
                    text += "\n]}";
                    heads.insert(id.to_owned(), chain.hash().to_owned());
                }
                text += close;
            }
            text += ",\n\"policies\":[";
            for (number, version) in contents.policies.iter().enumerate() {
                let document = evidence.open.versions.document(version).await?.to_string();
                yield line(&mut text, number, document);
            }
            text += "]";
            if let Some(note) = &note {
                text += ",\n\"proofs\":";
                for await piece in evidence.proofs(note, &contents, &sender) {
                    yield std::mem::take(&mut text) + &piece?;
                }
            }
            bundle.sign_heads(heads, evidence.keys.signer());
            let (heads, signature) = (json!(bundle.heads), json!(bundle.signature));
            yield format!("{text},\n\"heads\":{heads},\n\"signature\":{signature}}}\n");
        };
        // The id has been checked.
        let file_name = evidence_file_name(about);
        Ok(Download { file_name, media_type: "application/json", text: text.boxed() })
    }
}

/// A bundle's JSON up to its chains.
fn opening(Bundle { format, issuer, issued_utc, about, .. }: &Bundle) -> String {
    let members =
        json!({ "format": format, "issuer": issuer, "issuedUtc": issued_utc, "about": about });
    members.to_string().trim_end_matches('}').to_owned()
}

/// An item of a list on a line of its own, after the text that has not been sent yet. It takes the
/// item, which would otherwise stay in memory while the client reads.
#[expect(clippy::needless_pass_by_value, reason = "see above")]
fn line(unsent: &mut String, number: usize, item: String) -> String {
    [&std::mem::take(unsent), comma(number), "\n", &item].concat()
}

/// `about` is the id of a decision or of a session.
pub(crate) fn evidence_file_name(about: &str) -> String {
    format!("evidence-{}.json", about.replace(':', "-"))
}
