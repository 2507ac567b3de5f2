//! What has happened to a decision.

use macp_types::{
    Timestamp,
    gate::{Deed, Status, View},
};

use super::{doer, message, requester, who};

/// Something that happened to a decision.
pub(crate) struct Step {
    pub(crate) at: Timestamp,
    pub(crate) what: String,
    /// What the person wrote, if anything.
    pub(crate) words: String,
}

/// A decision's life so far, in order.
pub(crate) fn history(view: &View) -> Vec<Step> {
    let issued = view.record.issued_utc.0;
    let by = |what: &str, deed: &Deed| {
        let roles = if deed.roles.is_empty() {
            String::new()
        } else {
            format!(" as {}", deed.roles.join(", "))
        };
        Step {
            at: deed.utc.0,
            what: format!("{what} by {}{roles}", doer(deed)),
            // The server gives a refusal's message as its reason.
            words: if deed.by.is_some() { deed.reason.clone() } else { message(&deed.reason) },
        }
    };
    let mut steps = vec![match &view.overrides {
        Some(made) => Step {
            at: issued,
            what: format!(
                "Permitted by an override of {}, citing {}",
                who(&made.by.sender, &made.by.person),
                made.evidence_refs.join(", ")
            ),
            words: made.reason.clone(),
        },
        None => Step {
            at: issued,
            what: format!("Asked for by {}", requester(view)),
            words: String::new(),
        },
    }];
    steps.extend(view.approvals.iter().map(|deed| by("Approved", deed)));
    for (what, deed) in [
        ("Rejected", &view.rejection),
        ("Cancelled", &view.cancellation),
        ("Redeemed", &view.redemption),
        ("Claimed", &view.claim),
        ("Forgotten", &view.temporary.as_ref().and_then(|temporary| temporary.forgotten.clone())),
    ] {
        steps.extend(deed.iter().map(|deed| by(what, deed)));
    }
    let expired = view.record.expires_utc.filter(|_| view.status == Status::Expired);
    steps.extend(expired.map(|at| Step {
        at: at.0,
        what: "Expired".to_owned(),
        words: String::new(),
    }));
    steps.extend(view.outcome.iter().map(|reported| Step {
        at: reported.utc.0,
        what: format!("The action {}", reported.outcome),
        words: reported.detail.clone(),
    }));
    steps.extend(view.refused.iter().map(|refused| {
        let by = refused
            .by
            .as_ref()
            .map_or_else(|| "Someone".to_owned(), |actor| who(&actor.sender, &actor.person));
        let what = format!(
            "{by} tried to {} it, and was refused: {}",
            refused.attempt,
            refused.code.replace('-', " ")
        );
        Step { at: refused.utc.0, what, words: String::new() }
    }));
    for review in &view.reviews {
        steps.push(by("Review opened", &review.opened));
        steps.extend(review.closed.iter().map(|deed| by("Review closed", deed)));
    }
    steps.sort_by_key(|step| step.at);
    steps
}
