//! The evidence of every decision of a period, in one file.

use std::{collections::BTreeSet, ops::Range, pin::pin, sync::Arc};

use async_stream::try_stream;
use futures_util::{StreamExt, TryStreamExt};
use macp_policy::gate::PolicySet;
use macp_types::{
    Refusal, Timestamp,
    gate::{
        GateError,
        evidence::Chain,
        period::{self, Period, REMEMBERED_POLICY_BYTES},
    },
    gate_ensure, json, refuse,
};
use serde_json::{Value, json};

use super::{Contents, Download, Evidence, Proven};
use crate::{
    auth::Identity,
    kernel::ChainWriter,
    log::StreamId,
    query::DecisionQuery,
    service::{
        gate::listing::index_entries,
        paging::{LOOKUPS, all_hits},
    },
    transaction::{Error, unless_unreadable},
};

/// Lines are sent once there are this many bytes of them.
const PIECE_BYTES: usize = 32 * 1024;

/// What the lines so far have told their reader.
#[derive(Default)]
struct Written {
    contents: period::Contents,
    /// The policy versions that the reader remembers, by their position in the registry.
    policies: BTreeSet<u64>,
    policy_bytes: usize,
}

impl Evidence {
    /// The decisions that were made in `times` and that the caller may read, the newest first.
    pub(crate) async fn of_period(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        times: Range<Timestamp>,
        proven: Proven,
    ) -> Result<Download, GateError> {
        gate_ensure!(
            times.start < times.end,
            ContractValidationFailed,
            "`from` must be before `to`"
        );
        self.sessions.rates.count_request(caller)?;
        let (transactions, reader) = (&self.sessions.transactions, caller.at_gate());
        let policies = transactions.registry::<PolicySet>().await?;
        let (all_of, _) = index_entries(&DecisionQuery::default(), reader, &policies);
        let mut period =
            Period::new(&self.runtime_id, transactions.clock.now(), times.start, times.end);
        period.tenants = reader.tenants.to_vec();
        (period.reader, period.reads_all) = (caller.sender().to_string(), reader.reads_all());

        let (evidence, caller) = (self.clone(), caller.clone());
        let text = try_stream! {
            let (mut text, mut written) = (format!("{}\n", json::of(&period)), Written::default());
            let hits = all_hits(&*evidence.sessions.transactions.store, all_of, times);
            let mut hits = pin!(hits.try_chunks(LOOKUPS));
            while let Some(streams) = hits.try_next().await.map_err(|failed| failed.1)? {
                // These end before anything is sent, so a client that stops reading holds no lock.
                let lookups = streams.iter().map(|stream| evidence.contents_of(&caller, stream));
                let found = futures_util::future::try_join_all(lookups.collect::<Vec<_>>()).await?;
                for (stream, contents) in streams.iter().zip(found) {
                    let Some(contents) = contents else { continue };
                    text += &evidence.item(&caller, stream, &contents, proven, &mut written).await?;
                    if text.len() >= PIECE_BYTES {
                        yield std::mem::take(&mut text);
                    }
                }
            }
            yield format!("{text}{}\n", json::of(&written.contents.sign(period, evidence.keys.signer())));
        };
        let file_name = "evidence.jsonl".to_owned();
        Ok(Download { file_name, media_type: "application/jsonl", text: text.boxed() })
    }

    /// Nothing if the caller may not read the decision. One that is damaged has empty contents, so
    /// that the file shows the gap.
    async fn contents_of(
        &self,
        caller: &Identity,
        stream: &StreamId,
    ) -> Result<Option<Contents>, Error> {
        let contents = self.sessions.transactions.run(|txn| async move {
            let read = self.open.current(&txn, stream.clone()).await?;
            if !read.state().is_some_and(|decision| decision.is_readable_by(caller.at_gate())) {
                return Ok(None);
            }
            let mut contents = Contents::default();
            contents.add(&txn, &read).await.map(|()| Some(contents))
        });
        Ok(unless_unreadable(contents.await.map(Some))?.unwrap_or(Some(Contents::default())))
    }

    /// The line of an [`Item`](period::Item).
    async fn item(
        &self,
        caller: &Identity,
        about: &StreamId,
        contents: &Contents,
        proven: Proven,
        written: &mut Written,
    ) -> Result<String, Refusal> {
        let (about, sender) =
            (about.decision_id().unwrap_or_default(), Some(caller.sender().clone()));
        let mut line = format!(r#"{{"about":{}"#, json!(about));
        if written.policy_bytes > REMEMBERED_POLICY_BYTES {
            (written.policies, written.policy_bytes) = (BTreeSet::new(), 0);
            line += r#","forgetPolicies":true"#;
        }
        let mut policies = Vec::<Value>::new();
        for version in &contents.policies {
            if written.policies.insert(version.position) {
                policies.push(self.open.versions.document(version).await?);
            }
        }
        written.policy_bytes += period::policy_bytes(&policies);

        let mut chains = Vec::new();
        for end in &contents.decisions {
            let mut chain = Chain::new(end.stream().decision_id().unwrap_or_default());
            let mut records = self.records(end.stream(), 0, end.position(), &sender);
            let mut writer = ChainWriter::new(end.stream().clone());
            while let Some(record) = records.next().await? {
                chain.events.push(writer.push(&record)?);
            }
            chains.push(chain);
        }
        written.contents.add(about, &chains, &policies);
        let text = |json: serde_json::Result<String>| json.unwrap_or_default();
        line.extend([r#","decisions":"#, &text(serde_json::to_string(&chains))]);
        line.extend([r#","policies":"#, &text(serde_json::to_string(&policies))]);

        let note = self.checkpoint_for(contents, proven).await;
        if let Some(note) = note.map_err(|error| refuse!(InternalError, "{}", error.message))? {
            line += r#","proofs":"#;
            line += &self.proofs(&note, contents, &sender).try_collect::<String>().await?;
        }
        Ok(line + "}\n")
    }
}
