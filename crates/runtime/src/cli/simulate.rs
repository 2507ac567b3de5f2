//! `macp policy simulate`: a candidate policy, put to the questions of the past.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    num::NonZeroU32,
};

use macp_policy::gate::{Policy, Reconsidered};
use macp_types::gate::{Contract, GateCode, PolicyDocument, RequiredApproval, Verdict, View};
use serde::Serialize;

use super::output;
use crate::{
    client::{ClientError, Gate},
    query::DecisionQuery,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    same: u64,
    different: Vec<Difference>,
    unjudged: Vec<Unjudged>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Difference {
    decision_id: String,
    resource: String,
    was: Answer,
    would_be: Answer,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Unjudged {
    decision_id: String,
    resource: String,
    /// What the candidate needs, and redaction has removed.
    redacted: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    /// Absent if the candidate would refuse the request as invalid.
    decision: Option<Verdict>,
    required_approvals: Vec<RequiredApproval>,
    reasons: Vec<String>,
}

/// Goes through every decision that the caller may read, in the candidate's scope or under its id.
pub(super) async fn run(gate: &Gate, candidate: &Policy) -> anyhow::Result<Report> {
    let (mut report, mut originals, counter) =
        (Report::default(), HashMap::new(), super::progress_counter("Decisions read"));
    let mut query = DecisionQuery { page_size: NonZeroU32::new(1000), ..DecisionQuery::default() };
    loop {
        let page = gate.decisions(&query).await?;
        for past in &page.decisions {
            counter.inc(1);
            let (record, document) = (&past.record, candidate.document());
            // An override is a person's answer, and its original is counted.
            if past.overrides.is_some()
                || !(document.scope.covers(&past.action) || record.policy_id == document.policy_id)
            {
                continue;
            }
            let original =
                match originals.entry((record.policy_id.clone(), record.policy_version.clone())) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(original(gate, past).await?),
                };
            report.add(candidate, past, original.as_ref());
        }
        if page.next_page_token.is_empty() {
            return Ok(report);
        }
        query.page_token = page.next_page_token;
    }
}

/// The policy that answered, which tells what it redacted. A decision may have had none.
async fn original(gate: &Gate, past: &View) -> anyhow::Result<Option<PolicyDocument>> {
    match gate.policy(&past.record.policy_id, Some(&past.record.policy_version)).await {
        Err(ClientError::Refused(error)) if error.code == GateCode::NotFound => Ok(None),
        found => Ok(found?.document.as_ref().map(PolicyDocument::from_checked).transpose()?),
    }
}

impl Report {
    fn add(&mut self, candidate: &Policy, past: &View, original: Option<&PolicyDocument>) {
        let (decision_id, resource) =
            (past.record.decision_id.clone(), past.action.resource.clone());
        let was = Answer::new(
            Some(past.record.decision),
            past.record.required_approvals.clone(),
            past.record.reason_codes.clone(),
        );
        let in_scope = candidate.document().scope.covers(&past.action);
        let would_be = match in_scope.then(|| candidate.reconsider(past, original)) {
            None => Answer::new(Some(Verdict::Abstain), Vec::new(), vec!["out of scope".into()]),
            Some(Reconsidered::Ruled(ruling)) => {
                Answer::new(Some(ruling.verdict), ruling.required_approvals, ruling.reason_codes)
            }
            Some(Reconsidered::Invalid(problems)) => {
                Answer::new(None, Vec::new(), problems.iter().map(ToString::to_string).collect())
            }
            Some(Reconsidered::Redacted(redacted)) => {
                return self.unjudged.push(Unjudged { decision_id, resource, redacted });
            }
            Some(other) => Answer::new(None, Vec::new(), vec![format!("{other:?}")]),
        };
        if (was.decision, &was.required_approvals)
            == (would_be.decision, &would_be.required_approvals)
        {
            self.same += 1;
        } else {
            self.different.push(Difference { decision_id, resource, was, would_be });
        }
    }

    pub(super) fn is_all_the_same(&self) -> bool {
        self.same > 0 && self.different.is_empty() && self.unjudged.is_empty()
    }

    pub(super) fn print(&self) -> io::Result<()> {
        if !self.different.is_empty() {
            let row = |difference: &Difference| {
                [
                    difference.decision_id.clone(),
                    difference.resource.clone(),
                    difference.was.words(),
                    difference.would_be.words(),
                    difference.would_be.reasons.join("; "),
                ]
            };
            output::table(
                ["DECISION", "RESOURCE", "WAS", "WOULD BE", "BECAUSE"],
                self.different.iter().map(row),
                "",
            )?;
            output::line("")?;
        }
        if !self.unjudged.is_empty() {
            let row = |unjudged: &Unjudged| {
                [
                    unjudged.decision_id.clone(),
                    unjudged.resource.clone(),
                    unjudged.redacted.join(", "),
                ]
            };
            output::table(
                ["CANNOT BE JUDGED", "RESOURCE", "NEEDS WHAT WAS REDACTED"],
                self.unjudged.iter().map(row),
                "",
            )?;
            output::line("")?;
        }
        let (same, different, unjudged) = (self.same, self.different.len(), self.unjudged.len());
        output::line(format!(
            "Different: {different}. The same: {same}. Cannot be judged: {unjudged}."
        ))?;
        eprintln!(
            "This covers the decisions that your token may read. An observer of the policy's tenants reads all."
        );
        Ok(())
    }
}

impl Answer {
    fn new(
        decision: Option<Verdict>,
        mut required_approvals: Vec<RequiredApproval>,
        reasons: Vec<String>,
    ) -> Self {
        required_approvals.sort_by(|one, other| one.role.cmp(&other.role));
        Self { decision, required_approvals, reasons }
    }

    fn words(&self) -> String {
        let seat = |approval: &RequiredApproval| {
            format!(
                "{} {}{}",
                approval.count,
                approval.role,
                if approval.separation_of_duties { "" } else { " (may be the requester)" }
            )
        };
        match self.decision {
            None => "invalid".to_owned(),
            Some(Verdict::ApprovalRequired) => format!(
                "needs {}",
                self.required_approvals.iter().map(seat).collect::<Vec<_>>().join(", ")
            ),
            Some(verdict) => verdict.to_string(),
        }
    }
}
