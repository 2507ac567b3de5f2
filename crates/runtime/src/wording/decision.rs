//! A decision: its action, its reasons and its life.

use macp_policy::gate::{Standing, open_review};
use macp_types::{
    Timestamp,
    gate::{Deed, Halt, Status, View},
};

use super::{Fact, facts, span, who};

/// It stands wherever a policy with `enforcement: observe` is shown.
pub(crate) const OBSERVES: &str = "only observes, and enforces nothing";

/// Something that happened to a decision.
pub(crate) struct Step {
    pub(crate) at: Timestamp,
    pub(crate) what: String,
    /// What the person wrote, if anything.
    pub(crate) words: String,
}

/// Each tally's total with this action.
pub(crate) fn tallies(view: &View) -> Vec<Fact> {
    let fact = |(name, total): (&String, &String)| Fact {
        remark: "in all, with this action",
        ..Fact::plain(name, total)
    };
    view.tallies.iter().map(fact).collect()
}

/// Who may stand in for a role, as the end of a seat's line.
pub(crate) fn deputies(view: &View, role: &str) -> String {
    view.deputies
        .get(role)
        .map(|deputies| format!(" (or {})", deputies.join(", ")))
        .unwrap_or_default()
}

/// What a halt stops.
pub(crate) fn halted(halt: &Halt) -> String {
    let target = &halt.target;
    let parts = [
        ("the tool", &target.tool_ref),
        ("by", &target.sender),
        ("for", &target.person),
        ("in", &target.tenant_ref),
    ];
    let named = parts.iter().filter_map(|(word, name)| Some(format!("{word} {}", name.as_ref()?)));
    let all = target.tool_ref.is_none().then(|| "all actions".to_owned());
    all.into_iter().chain(named).collect::<Vec<_>>().join(" ")
}

/// The fields of the Commitment that a decision is bound to, if it is bound to one.
pub(crate) fn commitment(view: &View) -> Vec<Fact> {
    let members =
        view.session.iter().filter_map(|binding| binding.commitment.as_object()).flatten();
    facts(members.filter(|(_, value)| !value.is_null() && *value != ""))
}

/// A few short parameters, to tell decisions apart in a list.
pub(crate) fn gist(view: &View, most: usize) -> Vec<Fact> {
    let all = view.action.parameters.iter().map(|(name, value)| Fact::new(name, value));
    all.filter(|fact| fact.value.len() <= 40).take(most).collect()
}

pub(crate) fn requester(view: &View) -> String {
    who(&view.requester, &view.requester_person)
}

pub(crate) fn doer(deed: &Deed) -> String {
    deed.by
        .as_ref()
        .map_or_else(|| "the server".to_owned(), |actor| who(&actor.sender, &actor.person))
}

/// Why the policy answered as it did.
pub(crate) fn reasons(view: &View) -> Vec<String> {
    let explain = |code: &String| match code.as_str() {
        "no-applicable-policy" => "no policy covers this action".to_owned(),
        "no-matching-rule" => "no rule of the policy covers this action".to_owned(),
        "input-unavailable" if !view.unavailable_inputs.is_empty() => {
            let each = view
                .unavailable_inputs
                .iter()
                .map(|(name, cause)| format!("the input {name} is unavailable, since {cause}"));
            each.collect::<Vec<_>>().join("; ")
        }
        "input-unavailable" => {
            "the policy lacks something that it needs to know, such as a role of the requester"
                .to_owned()
        }
        "tool-changed" if view.tool_definition.is_some() => {
            "the tool's definition is no longer the one that the policy pins".to_owned()
        }
        "rule-error" => "a rule of the policy could not be worked out".to_owned(),
        "override" if view.overrides.is_some() => "a person overrode the refusal".to_owned(),
        code => code.replace('-', " "),
    };
    let Some(would_be) = &view.would_be else {
        return view.record.reason_codes.iter().map(explain).collect();
    };
    let reasons: Vec<_> = would_be.reason_codes.iter().map(explain).collect();
    vec![format!(
        "the policy {OBSERVES}; its answer would be {} ({})",
        would_be.decision,
        reasons.join("; ")
    )]
}

/// The status, unless a new version of the policy has made it moot.
pub(crate) fn status(view: &View) -> &'static str {
    if Standing::of(view) == Standing::Superseded { "superseded" } else { view.status.as_str() }
}

/// What a status means for the action.
pub(crate) fn meaning(view: &View) -> &'static str {
    match view.status {
        _ if Standing::of(view) == Standing::Superseded => {
            "Its policy has changed, so it can no longer run. It must be asked for again."
        }
        Status::Pending => "It runs only if every seat is filled in time.",
        Status::Allowed | Status::Approved => "It may run once, before it expires.",
        Status::Redeemed => "The permission has been used, and cannot be used again.",
        Status::Denied => "The policy does not permit it.",
        Status::Abstained => "The policy has no answer, so it is not permitted.",
        Status::Rejected => "An approver said no, which is final.",
        Status::Cancelled => "It was withdrawn before it ran.",
        Status::Expired => "Its time ran out before it ran.",
    }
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
            words: deed.reason.clone(),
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
    for review in &view.reviews {
        steps.push(by("Review opened", &review.opened));
        steps.extend(review.closed.iter().map(|deed| by("Review closed", deed)));
    }
    steps.sort_by_key(|step| step.at);
    steps
}

/// When an open decision closes: at its expiry, or when its session ends before that.
pub(crate) fn closes(view: &View) -> Option<Timestamp> {
    let expires = view.record.expires_utc.filter(|_| Standing::of(view).is_live())?;
    Some(view.session_ends_utc.map_or(expires, |end| end.min(expires)).0)
}

/// How long an open decision has left.
pub(crate) fn time_left(view: &View, now: Timestamp) -> Option<String> {
    Some(span(closes(view)?.since(now).max(0)))
}

/// When an open review is due, or by how much it is late.
pub(crate) fn review_due(view: &View, now: Timestamp) -> Option<String> {
    let review = open_review(&view.reviews)?;
    let gap = span(review.due_utc.0.since(now));
    Some(if review.overdue { format!("overdue by {gap}") } else { format!("due in {gap}") })
}
