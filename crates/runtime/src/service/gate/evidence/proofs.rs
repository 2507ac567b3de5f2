//! The proofs that the audit tree holds some evidence.

use async_stream::try_stream;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use futures_util::Stream;
use macp_policy::gate::PolicySet;
use macp_types::{
    gate::{GateError, ProvenRecord},
    tlog::SignedCheckpoint,
};
use serde_json::json;

use super::{Contents, Evidence, Proven, comma};
use crate::{
    budget::Sender,
    kernel::{Registry, proofs::is_leaf},
    log::StreamId,
    transaction::Error,
};

impl Contents {
    /// What is proven of each stream: the records after one position, up to another.
    fn proven(&self) -> Vec<(StreamId, u64, u64)> {
        let session = self.session.iter().filter(|_| self.session_has_ended);
        let chains =
            session.chain(&self.decisions).map(|end| (end.stream().clone(), 0, end.position()));
        let published = self.policies.iter().map(|version| version.position);
        let published =
            published.map(|at| (StreamId::new(PolicySet::STREAM), at.saturating_sub(1), at));
        chains.chain(published).collect()
    }
}

impl Evidence {
    pub(super) async fn checkpoint_for(
        &self,
        contents: &Contents,
        proven: Proven,
    ) -> Result<Option<SignedCheckpoint>, GateError> {
        if proven == Proven::No {
            return Ok(None);
        }
        let last: Vec<_> =
            contents.proven().into_iter().map(|(stream, _, end)| (stream, end)).collect();
        self.checkpoints.covering(&last).await.map(Some)
    }

    /// The JSON of [`Proofs`](macp_types::gate::Proofs), in pieces of one record each.
    pub(super) fn proofs<'a>(
        &'a self,
        note: &'a SignedCheckpoint,
        contents: &'a Contents,
        sender: &'a Sender,
    ) -> impl Stream<Item = Result<String, Error>> + 'a {
        try_stream! {
            yield format!(r#"{{"checkpoint":{},"records":["#, json!(note.to_string()));
            let (tree, mut count) = (&note.unverified().tree, 0);
            for (stream, after, end) in contents.proven() {
                let mut records = self.records(&stream, after, end, sender);
                while let Some(record) = records.next().await? {
                    let mut inclusion = None;
                    if is_leaf(&stream, &record) {
                        inclusion = Some(self.checkpoints.inclusion(tree, &stream, record.position).await?);
                    }
                    let proven = ProvenRecord::new(stream.to_string(), record.position, BASE64.encode(record.body), inclusion);
                    let piece = format!("{}{}", comma(count), json!(proven));
                    drop(proven);
                    yield piece;
                    count += 1;
                }
            }
            yield "]}".to_owned();
        }
    }
}
