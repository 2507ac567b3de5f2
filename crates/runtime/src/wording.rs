//! Decisions and messages in plain words, for the console, the terminal and notifications alike.
//!
//! Nothing here is escaped. Whoever shows it must make it safe for that place.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use macp_modes::{ModeDef, Modes};
use macp_types::{
    Timestamp,
    canonical::Codec,
    gate::{Deed, PolicyDocument, Redact, Status, View},
    mode_id,
    wire::{CommitmentPayload, Envelope, decode_payload, message_type},
};
use prost_reflect::{DynamicMessage, ReflectMessage, Value as Field};
use serde_json::Value;

/// A larger payload is not decoded for show.
const MAX_PAYLOAD_BYTES: usize = 64 * 1024;
const MAX_FIELD_CHARS: usize = 2000;

/// A named value, and a remark of ours about it.
pub(crate) struct Fact {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) remark: &'static str,
}

/// Something that happened to a decision.
pub(crate) struct Step {
    pub(crate) at: Timestamp,
    pub(crate) what: String,
    /// What the person wrote, if anything.
    pub(crate) words: String,
}

impl Fact {
    pub(crate) fn plain(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.to_owned(), value: value.into(), remark: "" }
    }

    pub(crate) fn new(name: &str, value: &Value) -> Self {
        let (value, remark) = match value {
            Value::String(text) if text.trim() != text || text.is_empty() => {
                (value.to_string(), "text, in quotes to show its ends")
            }
            Value::String(text) => (text.clone(), ""),
            other => (other.to_string(), ""),
        };
        Self { name: name.to_owned(), value, remark }
    }
}

/// The members of a JSON object.
pub(crate) fn facts<'a>(members: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<Fact> {
    members.into_iter().map(|(name, value)| Fact::new(name, value)).collect()
}

/// An action's parameters, whole. With its policy, it also says which ones are withheld.
pub(crate) fn parameters(view: &View, policy: Option<&PolicyDocument>) -> Vec<Fact> {
    let mut shown = facts(&view.action.parameters);
    for (name, declared) in policy.iter().flat_map(|it| &it.parameters) {
        match (declared.redact, shown.iter_mut().find(|it| it.name == *name)) {
            (Some(Redact::Hash), Some(fact)) => {
                fact.value =
                    format!("hash {:.16}", fact.value.rsplit(':').next().unwrap_or_default());
                fact.remark = "withheld by the policy; equal values have equal hashes"
            }
            (Some(Redact::Omit), _) => {
                let remark = if declared.optional {
                    "withheld by the policy, if it was given"
                } else {
                    "withheld by the policy"
                };
                shown.push(Fact { name: name.clone(), value: String::new(), remark });
            }
            _ => {}
        }
    }
    shown
}

/// The fields of the Commitment that a decision is bound to, if it is bound to one.
pub(crate) fn commitment(view: &View) -> Vec<Fact> {
    let members = view.session.iter().filter_map(|it| it.commitment.as_object()).flatten();
    facts(members.filter(|(_, value)| !value.is_null() && *value != ""))
}

/// A few short parameters, to tell decisions apart in a list.
pub(crate) fn gist(view: &View, most: usize) -> Vec<Fact> {
    let all = view.action.parameters.iter().map(|(name, value)| Fact::new(name, value));
    all.filter(|it| it.value.len() <= 40).take(most).collect()
}

/// An agent, and the person behind it if that is someone else.
pub(crate) fn who(sender: &str, person: &str) -> String {
    if sender == person { sender.to_owned() } else { format!("{sender} (for {person})") }
}

pub(crate) fn requester(view: &View) -> String {
    who(&view.requester, &view.requester_person)
}

pub(crate) fn doer(deed: &Deed) -> String {
    deed.by.as_ref().map_or_else(|| "the server".to_owned(), |it| who(&it.sender, &it.person))
}

/// Why the policy answered as it did.
pub(crate) fn reasons(view: &View) -> Vec<String> {
    let explain = |code: &String| match code.as_str() {
        "no-applicable-policy" => "no policy covers this action".to_owned(),
        "no-matching-rule" => "no rule of the policy covers this action".to_owned(),
        "input-unavailable" => {
            "the policy lacks something that it needs to know, such as a role of the requester"
                .to_owned()
        }
        "rule-error" => "a rule of the policy could not be worked out".to_owned(),
        "override" if view.overrides.is_some() => "a person overrode the refusal".to_owned(),
        code => code.replace('-', " "),
    };
    view.record.reason_codes.iter().map(explain).collect()
}

/// The status, unless a new version of the policy has made it moot.
pub(crate) fn status(view: &View) -> &'static str {
    if view.status.is_open() && view.superseded { "superseded" } else { view.status.as_str() }
}

/// What a status means for the action.
pub(crate) fn meaning(view: &View) -> &'static str {
    match view.status {
        status if status.is_open() && view.superseded => {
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
        Some(it) => Step {
            at: issued,
            what: format!(
                "Permitted by an override of {}, citing {}",
                who(&it.by.sender, &it.by.person),
                it.evidence_refs.join(", ")
            ),
            words: it.reason.clone(),
        },
        None => Step {
            at: issued,
            what: format!("Asked for by {}", requester(view)),
            words: String::new(),
        },
    }];
    steps.extend(view.approvals.iter().map(|it| by("Approved", it)));
    for (what, deed) in [
        ("Rejected", &view.rejection),
        ("Cancelled", &view.cancellation),
        ("Redeemed", &view.redemption),
    ] {
        steps.extend(deed.iter().map(|it| by(what, it)));
    }
    let expired = view.record.expires_utc.filter(|_| view.status == Status::Expired);
    steps.extend(expired.map(|at| Step {
        at: at.0,
        what: "Expired".to_owned(),
        words: String::new(),
    }));
    steps.extend(view.outcome.iter().map(|it| Step {
        at: it.utc.0,
        what: format!("The action {}", it.outcome),
        words: it.detail.clone(),
    }));
    for review in &view.reviews {
        steps.push(by("Review opened", &review.opened));
        steps.extend(review.closed.iter().map(|it| by("Review closed", it)));
    }
    steps.sort_by_key(|it| it.at);
    steps
}

/// Whether an envelope is a Commitment to go ahead, or one not to.
pub(crate) fn is_positive(envelope: &Envelope) -> Option<bool> {
    let payload =
        (envelope.message_type == message_type::COMMITMENT).then_some(&envelope.payload)?;
    decode_payload::<CommitmentPayload>(payload).ok().map(|it| it.outcome_positive)
}

pub(crate) fn title(envelope: &Envelope) -> &str {
    if is_positive(envelope) == Some(false) {
        "Negative Commitment"
    } else {
        &envelope.message_type
    }
}

/// The fields that an envelope's payload sets. Long ones are cut, and say so.
pub(crate) fn payload(modes: &Modes, envelope: &Envelope) -> Vec<Fact> {
    let bytes = envelope.payload.as_slice();
    if bytes.len() > MAX_PAYLOAD_BYTES {
        return vec![Fact {
            name: "payload".into(),
            value: format!("{} bytes", bytes.len()),
            remark: "too large to show; it is in the evidence",
        }];
    }
    let codec = Codec::new(modes);
    let descriptor = codec.payload_type(&envelope.mode, &envelope.message_type);
    let Some(message) = descriptor.and_then(|it| DynamicMessage::decode(it, bytes).ok()) else {
        return vec![cut(of_bytes("payload", bytes))];
    };
    let json = codec.to_json(&message.descriptor(), bytes).unwrap_or_default();
    let fields = message.fields().filter_map(|(field, value)| match value {
        Field::Bytes(bytes) => Some(of_bytes(field.name(), bytes)),
        Field::List(items) if items.iter().all(|it| it.as_str().is_some()) => Some(Fact::plain(
            field.name(),
            items.iter().filter_map(Field::as_str).collect::<Vec<_>>().join(", "),
        )),
        _ => Some(Fact::new(field.name(), json.get(field.name())?)),
    });
    fields.map(cut).collect()
}

fn of_bytes(name: &str, bytes: &[u8]) -> Fact {
    match str::from_utf8(bytes) {
        Ok(text) => Fact::new(name, &text.into()),
        Err(_) => Fact {
            name: name.to_owned(),
            value: STANDARD.encode(bytes),
            remark: "bytes, in base64",
        },
    }
}

fn cut(mut fact: Fact) -> Fact {
    if let Some((end, _)) = fact.value.char_indices().nth(MAX_FIELD_CHARS) {
        fact.value.truncate(end);
        fact.remark = "cut short; all of it is in the evidence";
    }
    fact
}

/// A length of time, rounded down: `29 min`, `3 h 5 min`, `2 days`.
pub(crate) fn span(millis: i64) -> String {
    let minutes = millis.saturating_abs() / 60_000;
    match (minutes / 60, minutes % 60) {
        (0, 0) => "under a minute".to_owned(),
        (0, minutes) => format!("{minutes} min"),
        (hours @ ..48, 0) => format!("{hours} h"),
        (hours @ ..48, minutes) => format!("{hours} h {minutes} min"),
        (hours, _) => format!("{} days", hours / 24),
    }
}

/// How long an open decision has left.
pub(crate) fn time_left(view: &View, now: Timestamp) -> Option<String> {
    let expires = view.record.expires_utc.filter(|_| view.status.is_open() && !view.superseded)?;
    Some(span(expires.0.since(now).max(0)))
}

/// When an open review is due, or by how much it is late.
pub(crate) fn review_due(view: &View, now: Timestamp) -> Option<String> {
    let review = view.reviews.last().filter(|it| it.closed.is_none())?;
    let gap = span(review.due_utc.0.since(now));
    Some(if review.overdue { format!("overdue by {gap}") } else { format!("due in {gap}") })
}

/// `2026-06-23 14:30:02 UTC`
pub(crate) fn moment(at: Timestamp) -> String {
    at.whole_second().to_string().replace('T', " ").replace('Z', " UTC")
}

/// `14:30:02`
pub(crate) fn time_of_day(at: Timestamp) -> String {
    moment(at).split(' ').nth(1).unwrap_or_default().to_owned()
}

/// `decision` for `macp.mode.decision.v1`. Other names stay whole.
pub(crate) fn mode(name: &str) -> &str {
    let short = name
        .strip_prefix(mode_id::STANDARD_PREFIX)
        .or(name.strip_prefix("ext.").filter(|_| name == mode_id::MULTI_ROUND));
    short.and_then(|it| it.strip_suffix(".v1")).unwrap_or(name)
}

/// The reverse of [`mode`].
pub(crate) fn full_mode(name: &str) -> Result<String, String> {
    let modes = Modes::built_in();
    let found = modes
        .iter()
        .map(ModeDef::name)
        .find(|it| mode(it) == name)
        .or(name.contains('.').then_some(name));
    let known = || modes.iter().map(|it| mode(it.name())).collect::<Vec<_>>().join(", ");
    found.map(String::from).ok_or_else(|| format!("a mode is one of {}, or a full name", known()))
}

/// A policy with one line for each value, with its whole path, so that a changed line explains itself. Members
/// are sorted, since their order means nothing.
pub(crate) fn outline(document: Option<&Value>) -> String {
    fn walk(path: &str, value: &Value, lines: &mut String) {
        match value {
            Value::Object(members) if !members.is_empty() => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|(name, _)| *name);
                for (name, value) in members {
                    let dot = if path.is_empty() { "" } else { "." };
                    walk(&format!("{path}{dot}{}", name.escape_debug()), value, lines);
                }
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                for (number, item) in (1..).zip(items) {
                    let name =
                        ["id", "name", "role"].iter().find_map(|key| item.get(key)?.as_str());
                    walk(
                        &format!(
                            "{path}[{}]",
                            name.map_or_else(
                                || number.to_string(),
                                |it| it.escape_debug().to_string()
                            )
                        ),
                        item,
                        lines,
                    );
                }
            }
            Value::String(text) if !text.contains('\n') && text.contains('"') => {
                lines.extend([path, " = ", text, "\n"])
            }
            _ => lines.extend([path, " = ", &value.to_string(), "\n"]),
        }
    }
    let mut lines = String::new();
    walk("", document.unwrap_or(&Value::Null), &mut lines);
    lines
}
