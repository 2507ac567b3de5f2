//! The audit trail: its present checkpoint, its restores, and a period's evidence.

use askama::Template;
use macp_types::{
    gate::{GateCode, GateError, Restore},
    gate_error,
    tlog::{SignedCheckpoint, VerifierKey},
};

use super::{
    page::{self, Frame},
    visit::{Answer, Visitor},
};
use crate::wording;

#[derive(Template)]
#[template(path = "audit.html")]
struct Page {
    frame: Frame,
    /// The error says that the tree is damaged, or has gone back.
    note: Result<SignedCheckpoint, GateError>,
    key: VerifierKey,
    restores: Vec<Restore>,
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    let checkpoints = &visitor.engine().checkpoints;
    let note = match checkpoints.latest(&visitor.identity).await {
        Err(error) if error.code != GateCode::HistoryRewritten => return Err(error),
        note => note,
    };
    let (key, restores) = (checkpoints.key().await?, checkpoints.restores().await?.restores);
    page::show(&Page { frame: Frame::of(&visitor, "Audit"), note, key, restores })
}

pub(super) async fn evidence(visitor: Visitor) -> Answer {
    let period = visitor.time("from")?.zip(visitor.time("to")?);
    let (from, to) = period
        .ok_or_else(|| gate_error!(ContractValidationFailed, "a period needs both of its dates"))?;
    let evidence =
        visitor.engine().evidence.of_period(&visitor.identity, from..to, page::proven(&visitor));
    page::download(&visitor, evidence.await?)
}
