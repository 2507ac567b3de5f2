//! Carrying out what a form on a decision's page asks for.

use macp_policy::gate::{Command, Decision};
use macp_types::{
    gate::{Ballot, Contract, Finding, GateError, OverrideRequest, Remark, Utc, View},
    gate_ensure, gate_error,
};
use serde_json::json;

use crate::console::visit::Visitor;

/// Far less than lies between two of the durations that the form offers.
const SAME_DURATION_MS: u64 = 10_000;

/// Gives the id of the decision that shows the result.
pub(super) async fn submit(form: &Visitor) -> Result<String, GateError> {
    let (command, reviews_shown) = (command(form)?, form.parsed::<usize>("reviews")?);
    // A second click must not be recorded as a refused attempt.
    if let Some(id) = done_before(form, &command).await? {
        return Ok(id);
    }
    let is_as_shown = |decision: &Decision| match command {
        Command::OpenReview(_) | Command::CloseReview(_) => {
            let is_same = reviews_shown.is_none_or(|shown| shown == decision.reviews().len());
            let is_moot =
                matches!(command, Command::OpenReview(_)) && decision.open_review().is_some();
            gate_ensure!(
                is_same && !is_moot,
                DecisionClosed,
                "another review was opened after this page was shown"
            );
            Ok(())
        }
        _ => Ok(()),
    };
    match form.engine().decisions.act_if(&form.identity, &form.id, &command, &is_as_shown).await {
        Ok(view) => Ok(view.record.decision_id),
        // The first click may have landed just now.
        Err(error) => done_before(form, &command).await.ok().flatten().ok_or(error),
    }
}

/// If this visitor has done this very thing already, the decision that shows it.
async fn done_before(form: &Visitor, command: &Command) -> Result<Option<String>, GateError> {
    let decisions = &form.engine().decisions;
    let view = decisions.view(&form.identity, &form.id).await?;
    let shown = form.parsed::<usize>("reviews")?.unwrap_or(view.reviews.len());
    let deed = match (command, &view.overridden_by) {
        (Command::Reject(_), _) => view.rejection.as_ref(),
        (Command::Cancel(_), _) => view.cancellation.as_ref(),
        (Command::OpenReview(_), _) => view.reviews.get(shown).map(|review| &review.opened),
        (Command::CloseReview(_), _) => {
            view.reviews.iter().take(shown).next_back().and_then(|review| review.closed.as_ref())
        }
        (Command::Override(asked), Some(id)) => {
            let View { overrides, record, .. } = decisions.view(&form.identity, id).await?;
            let wanted_ms = asked.expires_utc.0.since(form.engine().now());
            let lasts_as_long = record.expires_utc.is_some_and(|expiry| {
                expiry.0.since(record.issued_utc.0).abs_diff(wanted_ms) < SAME_DURATION_MS
            });
            let is_same = overrides.is_some_and(|made| {
                (made.by, made.reason, &made.evidence_refs)
                    == (form.identity.actor.clone(), asked.reason.clone(), &asked.evidence_refs)
            });
            return Ok((is_same && lasts_as_long).then(|| id.clone()));
        }
        _ => None,
    };
    Ok(deed.is_some_and(|deed| form.has_done(deed)).then(|| form.id.clone()))
}

/// Reads a form under the same contract as the API's bodies.
fn command(form: &Visitor) -> Result<Command, GateError> {
    let (verb, reason) = (form.field("verb"), form.field("reason"));
    gate_ensure!(
        !reason.is_empty() || verb == "approve",
        ContractValidationFailed,
        "give a reason, for those who read this later"
    );
    let ballot =
        || Ballot::from_json(&json!({ "actionDigest": form.field("digest"), "reason": reason }));
    let remark = || Remark::from_json(&json!({ "reason": reason }));
    Ok(match verb {
        "approve" => Command::Approve(ballot()?),
        "reject" => Command::Reject(ballot()?),
        "cancel" => Command::Cancel(remark()?),
        "open-review" => Command::OpenReview(remark()?),
        "close-review" => Command::CloseReview(Finding::from_json(&json!({ "finding": reason }))?),
        "override" => {
            let seconds: u32 = form.parsed("seconds")?.unwrap_or_default();
            let expires = Utc(form.engine().now().plus(i64::from(seconds) * 1000));
            let evidence: Vec<_> = form
                .field("evidence")
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .collect();

            Command::Override(OverrideRequest::from_json(
                &json!({ "reason": reason, "expiresUtc": expires, "evidenceRefs": evidence }),
            )?)
        }
        _ => {
            return Err(gate_error!(
                ContractValidationFailed,
                "the form asks for nothing that can be done"
            ));
        }
    })
}
