//! Checks the events in which a policy answers: a decision, and each time that it is judged again.

use super::{Verifier, events::judged, require};
use crate::gate::{
    Change, Circumstances, Command, Decision, Entry, Policy, Ruling,
    parameters::{Declarations, is_valid_as_shown},
    terms,
    tool_call::TOOL_CHANGED,
};
use macp_types::{
    Timestamp,
    gate::{Addendum, Answer, OverrideRequest, Reassessment, Terms, Utc},
};
use std::collections::BTreeSet;

impl Verifier {
    pub(super) fn decided(
        &self,
        terms: &Terms,
        addendum: &Addendum,
        entry: &Entry,
    ) -> Result<(), String> {
        require(
            terms.action_digest == terms.digest(),
            "has an `actionDigest` that does not cover its terms",
        )?;
        if terms.overrides.is_some() {
            return self.overrides(terms, addendum, entry);
        }
        let record = &terms.record;
        let policy = terms.policy.as_ref().map(|origin| self.policy(&origin.digest)).transpose()?;
        let is_invalid =
            addendum.would_be.as_ref().is_some_and(|would_be| would_be.decision == Answer::Invalid);
        let seen = addendum.tool_definition.as_deref();
        let is_changed =
            policy.is_some_and(|policy| policy.is_changed(&terms.action.tool_ref, seen));
        let ruling = if is_changed {
            Some(Ruling::abstain(TOOL_CHANGED))
        } else {
            policy.filter(|_| !is_invalid).map(|policy| policy.rule_on(&record.inputs))
        };
        let (derived, reader_roles, added) = terms::derive(
            policy,
            &record.decision_id,
            &terms.action,
            record.inputs.clone(),
            ruling,
            entry.at,
        );
        require(
            derived == *record,
            &format!("has a record that is not the policy's answer, which is {}", derived.decision),
        )?;
        let forget_utc = terms::forget_utc(policy.map(Policy::document), entry.at);
        require(
            (reader_roles, added.would_be, added.deputies, added.remind_utc)
                == (
                    terms.reader_roles.clone(),
                    addendum.would_be.clone(),
                    addendum.deputies.clone(),
                    addendum.remind_utc,
                )
                && addendum.forget_utc == addendum.temporary.as_ref().map(|_| forget_utc),
            "has readers or an addendum that do not follow from its policy",
        )?;
        let Some(policy) = policy else { return Ok(()) };
        require(
            policy.document.scope.covers(&terms.action),
            "has an action outside its policy's scope",
        )?;
        let declared = Declarations::of(&policy.document, &terms.action.tool_ref);
        let circumstances = Circumstances {
            roles: &terms.requester_roles,
            now: Some(entry.at),
            totals: &addendum.tallies,
        };
        let follows = if is_invalid || is_changed {
            terms.action.parameters.is_empty() && record.inputs.is_empty()
        } else {
            is_valid_as_shown(declared, &terms.action.parameters)
                && policy.inputs.follow_from(declared, &terms.action, circumstances, &record.inputs)
        };
        require(follows, "has inputs that do not follow from its action")
    }

    fn policy(&self, digest: &str) -> Result<&Policy, String> {
        Ok(self.policies.get(digest).ok_or("names a policy that is not in the bundle")?)
    }

    /// The version that judged a decision again, once the inputs that it saw at `now` are checked.
    fn reassessor(
        &self,
        decision: &Decision,
        seen: &Reassessment,
        now: Timestamp,
    ) -> Result<&Policy, String> {
        let (terms, policy) = (decision.terms(), self.policy(&seen.policy.digest)?);
        let own = self.policy(terms.policy.as_ref().map_or("", |origin| &origin.digest))?;
        let document = &policy.document;
        require(
            (&document.policy_id, &document.policy_version)
                == (&terms.record.policy_id, &seen.policy_version)
                && document.scope.covers(&terms.action),
            "names a policy that is not the decision's",
        )?;
        let circumstances =
            Circumstances { roles: &terms.requester_roles, now: Some(now), totals: &seen.tallies };
        require(
            policy.could_have_seen(
                &decision.clone().into_view(false),
                &own.document,
                circumstances,
                &seen.inputs,
            ),
            "has inputs that do not follow from the decision's action",
        )?;
        Ok(policy)
    }

    pub(super) fn kept(&self, decision: &Decision, kept: &Reassessment) -> Result<(), String> {
        let terms = decision.terms();
        let policy = self.reassessor(decision, kept, terms.record.issued_utc.0)?;
        require(
            decision.status().is_open()
                && decision.version().is_some()
                && decision.is_answered_alike(policy, &policy.rule_on(&kept.inputs))
                && kept.deputies == terms::deputies(&policy.document, &terms.reader_roles),
            "keeps a decision open that its new policy does not answer alike",
        )
    }

    pub(super) fn rechecked(
        &self,
        decision: &Decision,
        seen: &Reassessment,
        now: Timestamp,
    ) -> Result<(), String> {
        let ruling = self.reassessor(decision, seen, now)?.rule_on(&seen.inputs);
        (decision.check_satisfies(&ruling, &BTreeSet::new()))
            .map_err(|error| format!("should have been refused: {}", error.message))
    }

    /// `rechecked` has the digest of each policy that judged it again, and the time.
    pub(super) fn redeemed(
        &self,
        decision: &Decision,
        rechecked: &[(String, Timestamp)],
        now: Timestamp,
    ) -> Result<(), String> {
        (decision.check_redeemable(now, decision.is_recorded_as_superseded()))
            .map_err(|error| format!("was not permitted: {}", error.message))?;
        let own = decision.terms().policy.as_ref().map(|origin| origin.digest.as_str());
        for digest in own.into_iter().chain(decision.version().map(|(_, digest)| digest)) {
            require(
                !decision.is_rechecked_by(self.policy(digest)?)
                    || rechecked.contains(&(digest.to_owned(), now)),
                "was not judged again at its time",
            )?;
        }
        Ok(())
    }

    fn overrides(&self, terms: &Terms, addendum: &Addendum, entry: &Entry) -> Result<(), String> {
        let Some(by) = &terms.overrides else { return Ok(()) };
        let original = self
            .verified
            .iter()
            .find(|verified| verified.decision.id() == by.decision_id)
            .and_then(|verified| verified.overridden.as_ref());
        let (original, link) = original.ok_or(
            "overrides a decision that is not before it in the bundle, or does not name it",
        )?;
        require(
            !macp_types::is_blank(&by.reason) && !by.evidence_refs.is_empty(),
            "is an override without a reason or evidence",
        )?;
        let request = OverrideRequest {
            reason: by.reason.clone(),
            expires_utc: Utc(terms.expires()),
            evidence_refs: by.evidence_refs.clone(),
        };
        match judged(original, &Command::Override(request), entry, &by.by, &by.roles)? {
            Change::Override(event, allowed, _)
                if event == link.event
                    && allowed.terms() == terms
                    && allowed.addendum() == addendum =>
            {
                Ok(())
            }
            _ => Err("is not the override that its original allows".into()),
        }
    }
}
