//! What an auditor asks the gate. None of it is checked here: see [`macp_types::tlog`].

use std::{ops::Range, time::Duration};

use futures_util::{Stream, StreamExt};
use macp_types::{
    Timestamp,
    gate::{ConsistencyProof, RestoreList, evidence::ProvenBundle},
    tlog::MAX_NOTE_BYTES,
};
use url::Url;

use super::{Answer, Gate, parse, transport};

/// A server that stalls must not keep its auditor from noticing.
const PATIENCE: Duration = Duration::from_mins(1);

impl Gate {
    /// The signed note for the present audit tree.
    pub async fn checkpoint(&self) -> Answer<String> {
        self.short_text(self.url(&["checkpoint"])).await
    }

    /// The key that the server says it signs checkpoints with.
    pub async fn checkpoint_key(&self) -> Answer<String> {
        self.short_text(self.url(&["checkpoint", "key"])).await
    }

    /// Shows that the tree of `to` leaves extends that of `from`.
    pub async fn consistency_proof(&self, from: u64, to: u64) -> Answer<ConsistencyProof> {
        parse(self.consistency_proof_text(from, to).await?.as_bytes())
    }

    pub(crate) async fn consistency_proof_text(&self, from: u64, to: u64) -> Answer<String> {
        let mut url = self.url(&["checkpoint", "proof"]);
        url.set_query(Some(&format!("from={from}&to={to}")));
        self.short_text(url).await
    }

    pub async fn restores(&self) -> Answer<RestoreList> {
        parse(self.short_text(self.url(&["checkpoint", "restores"])).await?.as_bytes())
    }

    pub async fn proven_evidence(&self, decision_id: &str) -> Answer<ProvenBundle> {
        self.proven(self.url(&["decisions", decision_id, "evidence"])).await
    }

    pub async fn proven_session_evidence(&self, session_id: &str) -> Answer<ProvenBundle> {
        self.proven(self.url(&["sessions", session_id, "evidence"])).await
    }

    /// The bytes of a [period's evidence](macp_types::gate::period), as they arrive.
    pub async fn period_evidence(
        &self,
        times: Range<Timestamp>,
        with_proofs: bool,
    ) -> Answer<impl Stream<Item = Answer<Vec<u8>>> + Unpin + use<>> {
        let mut url = self.url(&["evidence"]);
        url.query_pairs_mut()
            .append_pair("from", &times.start.to_string())
            .append_pair("to", &times.end.to_string())
            .extend_pairs(with_proofs.then_some(("proofs", "true")));
        let pieces = self.accepted(self.client.get(url)).await?.bytes_stream();
        Ok(pieces.map(|piece| piece.map(Vec::from).map_err(transport)))
    }

    async fn proven(&self, mut url: Url) -> Answer<ProvenBundle> {
        url.set_query(Some("proofs=true"));
        self.send(self.client.get(url)).await
    }

    /// It stops reading once the text is too long for a note, which its parser then refuses.
    async fn short_text(&self, url: Url) -> Answer<String> {
        let mut response = self.accepted(self.client.get(url).timeout(PATIENCE)).await?;
        let mut bytes = Vec::new();
        while bytes.len() <= MAX_NOTE_BYTES
            && let Some(piece) = response.chunk().await.map_err(transport)?
        {
            bytes.extend(piece);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
