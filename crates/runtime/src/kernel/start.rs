//! Judging a SessionStart.

use std::collections::HashSet;

use macp_modes::ModeDef;
use macp_policy::DEFAULT_POLICY_ID;
use macp_types::{
    MAX_PARTICIPANTS, Parties, Refusal, Timestamp, ensure, is_blank, mode_id, refuse,
    wire::{Envelope, SessionStartPayload, SessionState, decode_payload},
};

use super::{Acked, Context, Plan, Session, SessionEvent, Started};
use crate::log::{Actor, Record};

/// A start's timestamp sets its deadline, so one from the future would outlive the longest TTL.
const MAX_SKEW_MS: i64 = 5 * 60 * 1000;

/// What a `max_suspend_ms` of 0 binds: seven days.
const DEFAULT_MAX_SUSPEND_MS: i64 = 7 * 24 * 60 * 60 * 1000;

/// Judges a SessionStart, given the session that already has its id, if one does.
pub(crate) fn decide_start(
    existing: Option<&Session>,
    context: Context<'_>,
    actor: &Actor,
    tenants: &[String],
    envelope: &Envelope,
) -> Plan<Acked> {
    let Some(session) = existing else {
        return Plan::or_refusal(start(context, actor, tenants, envelope));
    };
    let taken = || refuse!(SessionAlreadyExists, "session {} already exists", envelope.session_id);
    Plan::answer(session.duplicate(envelope, context.now).ok_or_else(taken))
}

fn start(
    context: Context<'_>,
    actor: &Actor,
    tenants: &[String],
    envelope: &Envelope,
) -> Result<Plan<Acked>, Refusal> {
    let (extensions, policies);
    let (mode, strict) = if let Some(mode) = context.modes.get(&envelope.mode) {
        (mode, true)
    } else {
        extensions = context.registries.extensions()?;
        extensions.for_new_session(&envelope.mode)?
    };
    ensure!(!envelope.payload.is_empty(), InvalidEnvelope, "a SessionStart needs a payload");
    let start: SessionStartPayload = decode_payload(&envelope.payload)?;
    let deadline = deadline(context, envelope, start.ttl_ms)?;
    check_terms(mode, strict, &start)?;
    let (asked, longest) = (start.max_suspend_ms, context.limits.suspend_ms);
    ensure!(
        asked <= longest,
        InvalidEnvelope,
        "`max_suspend_ms` is {asked}, over the limit of {longest}"
    );

    let named = start.policy_version.as_str();
    let policy_id = if named.is_empty() { DEFAULT_POLICY_ID } else { named };
    let policy = if let Some(built_in) = macp_policy::built_in(policy_id) {
        built_in
    } else {
        policies = context.registries.policies()?;
        policies.get(policy_id)?
    };
    ensure!(
        policy.mode == mode_id::ANY || policy.mode == mode.name(),
        InvalidPolicyDefinition,
        "policy {} is for {}, not for {}",
        policy_id,
        policy.mode,
        mode.name()
    );
    mode.check_start(&Parties::new(actor.sender.clone(), &start.participants), &policy.rules)?;
    mode.check_message_id(&envelope.message_id)?;

    let started = Started {
        envelope: envelope.clone(),
        policy: policy.clone(),
        mode: mode.descriptor().clone(),
        passthrough: mode.is_passthrough(),
        deadline_unix_ms: deadline.0,
        max_suspend_ms: if asked > 0 { asked } else { DEFAULT_MAX_SUSPEND_MS.min(longest) },
        tenants: tenants.to_vec(),
    };
    let event = SessionEvent::Started(Box::new(started));
    let reply = Acked { at: context.now, state: SessionState::Open, duplicate: false };
    Ok(Plan::record(Record { at: context.now, actor: Some(actor.clone()), event }, Ok(reply)))
}

fn deadline(context: Context<'_>, envelope: &Envelope, ttl_ms: i64) -> Result<Timestamp, Refusal> {
    let longest = context.limits.ttl_ms;
    let in_range = (1..=longest).contains(&ttl_ms);
    ensure!(in_range, InvalidEnvelope, "`ttl_ms` is {ttl_ms}, but must be from 1 to {longest}");

    let sent = if envelope.timestamp_unix_ms > 0 {
        Timestamp(envelope.timestamp_unix_ms)
    } else {
        context.now
    };
    let skew = sent.since(context.now);
    ensure!(
        skew <= MAX_SKEW_MS,
        InvalidEnvelope,
        "the timestamp is {skew} ms ahead of the server's clock, over the {MAX_SKEW_MS} ms of skew allowed"
    );
    Ok(sent.plus(ttl_ms))
}

fn check_terms(mode: &ModeDef, strict: bool, start: &SessionStartPayload) -> Result<(), Refusal> {
    let listed = start.participants.len();
    ensure!(
        listed <= MAX_PARTICIPANTS,
        InvalidEnvelope,
        "{listed} participants are over the limit of {MAX_PARTICIPANTS}"
    );
    if strict {
        ensure!(!is_blank(&start.mode_version), InvalidEnvelope, "`mode_version` is blank");
        let configuration = &start.configuration_version;
        ensure!(!is_blank(configuration), InvalidEnvelope, "`configuration_version` is blank");
        ensure!(
            listed > 0 || mode.allows_empty_roster(),
            InvalidEnvelope,
            "`participants` is empty"
        );
        let mut seen = HashSet::with_capacity(listed);
        for participant in start.participants.iter().map(|participant| participant.trim()) {
            ensure!(!participant.is_empty(), InvalidEnvelope, "a participant is blank");
            ensure!(seen.insert(participant), InvalidEnvelope, "{} is listed twice", participant);
        }
        ensure!(start.max_suspend_ms >= 0, InvalidEnvelope, "`max_suspend_ms` is negative");
    }
    let (asked, served) = (&start.mode_version, &mode.descriptor().mode_version);
    ensure!(
        asked.is_empty() || asked == served,
        ModeNotSupported,
        "{} is served in version {}, not {}",
        mode.name(),
        served,
        asked
    );
    Ok(())
}
