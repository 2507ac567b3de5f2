//! A decision: its action, its reasons and its life.

use macp_policy::gate::{Standing, open_review};
use macp_types::{
    Timestamp,
    gate::{ActionOutcome, Deed, Halt, Status, View},
};

use super::{Fact, as_amount, facts, span, who};

/// It stands wherever a policy with `enforcement: observe` is shown.
pub(crate) const OBSERVES: &str = "only observes, and enforces nothing";

/// Each tally's total with this action.
pub(crate) fn tallies(view: &View) -> Vec<Fact> {
    let fact = |(name, total): (&String, &String)| Fact {
        remark: "in all, with this action",
        ..Fact::plain(name, as_amount(total))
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

/// The word that heads a decision. What has become of it matters more than its status.
pub(crate) fn headline(view: &View) -> &'static str {
    if view.overridden_by.is_some() {
        "overridden"
    } else if has_failed(view) {
        "failed"
    } else {
        status(view)
    }
}

fn has_failed(view: &View) -> bool {
    view.outcome.as_ref().is_some_and(|reported| reported.outcome == ActionOutcome::Failed)
}

/// What a seat that nobody has filled is called.
pub(crate) fn empty_seat(view: &View) -> &'static str {
    if Standing::of(view) == Standing::AwaitsApproval { "open" } else { "not filled" }
}

/// The roles of the seats that are still open.
pub(crate) fn awaited(view: &View) -> String {
    let open = view.seats.iter().filter(|seat| seat.filled_by.is_none());
    let mut roles: Vec<_> = open.map(|seat| seat.role.as_str()).collect();
    roles.dedup();
    roles.join(" and ")
}

/// What a status means for the action.
pub(crate) fn meaning(view: &View) -> &'static str {
    match view.status {
        _ if Standing::of(view) == Standing::Superseded => {
            "Its policy has changed, so it can no longer run. It must be asked for again."
        }
        Status::Rejected if view.overridden_by.is_some() => {
            "An approver said no, and someone else overrode that."
        }
        _ if view.overridden_by.is_some() => {
            "The policy did not permit it, and someone overrode that."
        }
        _ if has_failed(view) => {
            "It was permitted and carried out, and it failed. The permission is used up."
        }
        Status::Pending => "It runs only if every seat is filled in time.",
        Status::Allowed | Status::Approved => "It may run once, before it expires.",
        Status::Redeemed => "The permission has been used, and cannot be used again.",
        Status::Denied => "The policy does not permit it.",
        Status::Abstained => "The policy has no answer, so it is not permitted.",
        Status::Rejected => "An approver said no, so it does not run.",
        Status::Cancelled => "It was withdrawn before it ran.",
        Status::Expired => "Its time ran out before it ran.",
    }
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
