//! `macp policy simulate`: a candidate policy, put to the questions of the past.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    num::NonZeroU32,
};

use macp_policy::gate::{Amount, Count, NoKey, Policy, Reconsidered};
use macp_types::{
    Timestamp,
    gate::{Contract, GateCode, Input, PolicyDocument, RequiredApproval, Verdict, View},
};
use serde::Serialize;

use super::output;
use crate::{
    client::{ClientError, Gate},
    query::DecisionQuery,
    wording,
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

/// What had been redeemed, as the candidate's tallies would have counted it: for each tally, the
/// time of each redemption and the running total.
#[derive(Default)]
struct History(HashMap<String, Vec<(Timestamp, Amount)>>);

impl History {
    fn add_up(&mut self) {
        for redemptions in self.0.values_mut() {
            redemptions.sort();
            redemptions.iter_mut().fold(Amount::default(), |before, (_, amount)| {
                *amount = &before + amount;
                amount.clone()
            });
        }
    }

    /// What the window held just before `now`.
    fn so_far(&self, count: &Count, now: Timestamp) -> Amount {
        let redemptions = self.0.get(&count.key).map_or(&[][..], Vec::as_slice);
        let until = |end: Timestamp| {
            let last = redemptions.partition_point(|(at, _)| *at <= end).checked_sub(1);
            last.and_then(|last| redemptions.get(last))
                .map(|(_, total)| total.clone())
                .unwrap_or_default()
        };
        &until(now.plus(-1)) - &until(now.plus(-count.window_ms))
    }
}

pub(super) async fn run(gate: &Gate, candidate: &Policy) -> anyhow::Result<Report> {
    let (mut report, mut history) = (Report::default(), History::default());
    if candidate.document().inputs.values().any(|input| matches!(input, Input::Tally(_))) {
        let counted = each_decision(gate, candidate, |past, original| {
            let Some(redemption) = &past.redemption else { return };
            let retrial = candidate
                .retrial(past, original, &NoKey)
                .ok()
                .filter(|_| candidate.document().scope.covers(&past.action));
            for count in retrial.into_iter().flat_map(|retrial| retrial.counts) {
                history.0.entry(count.key).or_default().push((redemption.utc.0, count.amount));
            }
        });
        counted.await?;
        history.add_up();
    }
    let judged = each_decision(gate, candidate, |past, original| {
        // An override is a person's answer, and its original is counted.
        if past.overrides.is_none() {
            report.add(candidate, past, original, &history);
        }
    });
    judged.await?;
    if !candidate.document().enforcement.enforces() {
        eprintln!("The policy {}. These are the answers that it would record.", wording::OBSERVES);
    }
    Ok(report)
}

/// Goes through every decision that the caller may read, in the candidate's scope or under its id.
async fn each_decision(
    gate: &Gate,
    candidate: &Policy,
    mut visit: impl FnMut(&View, Option<&PolicyDocument>),
) -> anyhow::Result<()> {
    let (mut originals, counter) = (HashMap::new(), super::progress_counter("Decisions read"));
    let mut query = DecisionQuery { page_size: NonZeroU32::new(1000), ..DecisionQuery::default() };
    loop {
        let page = gate.decisions(&query).await?;
        for past in &page.decisions {
            counter.inc(1);
            let (record, document) = (&past.record, candidate.document());
            if !(document.scope.covers(&past.action) || record.policy_id == document.policy_id) {
                continue;
            }
            let original =
                match originals.entry((record.policy_id.clone(), record.policy_version.clone())) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(original(gate, past).await?),
                };
            visit(past, original.as_ref());
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        query.page_token = page.next_page_token;
    }
}

/// A tally that the decision did not record is worked out from the history.
fn reconsider(
    candidate: &Policy,
    past: &View,
    original: Option<&PolicyDocument>,
    history: &History,
) -> Reconsidered {
    let mut retrial = match candidate.retrial(past, original, &NoKey) {
        Ok(retrial) => retrial,
        Err(cannot) => return cannot,
    };
    for count in &retrial.counts {
        let (input, total) = count.total_after(&history.so_far(count, past.record.issued_utc.0));
        retrial.totals.entry(input).or_insert(total);
    }
    Reconsidered::Ruled(candidate.rule_on(&retrial.inputs()))
}

/// The policy that answered, which tells what it redacted. A decision may have had none.
async fn original(gate: &Gate, past: &View) -> anyhow::Result<Option<PolicyDocument>> {
    match gate.policy(&past.record.policy_id, Some(&past.record.policy_version)).await {
        Err(ClientError::Refused(error)) if error.code == GateCode::NotFound => Ok(None),
        found => Ok(found?.document.as_ref().map(PolicyDocument::from_checked).transpose()?),
    }
}

impl Report {
    fn add(
        &mut self,
        candidate: &Policy,
        past: &View,
        original: Option<&PolicyDocument>,
        history: &History,
    ) {
        let (decision_id, resource) =
            (past.record.decision_id.clone(), past.action.resource.clone());
        let mut was = Answer::new(
            Some(past.record.decision),
            past.record.required_approvals.clone(),
            past.record.reason_codes.clone(),
        );
        let in_scope = candidate.document().scope.covers(&past.action);
        let mut would_be = match in_scope.then(|| reconsider(candidate, past, original, history)) {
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
        // Between two policies that observe, what counts is what they record, which has no seats.
        let observed =
            past.would_be.as_ref().filter(|_| !candidate.document().enforcement.enforces());
        if let Some(observed) = observed {
            was =
                Answer::new(observed.decision.verdict(), Vec::new(), observed.reason_codes.clone());
            would_be.required_approvals.clear();
        }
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
            Some(Verdict::ApprovalRequired) if !self.required_approvals.is_empty() => format!(
                "needs {}",
                self.required_approvals.iter().map(seat).collect::<Vec<_>>().join(", ")
            ),
            Some(verdict) => verdict.to_string(),
        }
    }
}
