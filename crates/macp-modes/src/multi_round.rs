//! Multi-round: members revise their values until all are equal.

use std::collections::BTreeMap;

use macp_types::{
    AgentId, Parties, Refusal, ensure,
    facts::{Facts, Outcome, Subject},
    mode_id,
    wire::{decode_payload, multi_round::ContributePayload},
};
use prost::Message as _;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Mode, NoRules, Role::Member, Score, Spec, Turn, mode::members};

#[derive(Default, Serialize)]
pub(crate) struct MultiRound {
    round: u64,
    contributions: BTreeMap<AgentId, String>,
    converged: bool,
    /// Values that their senders have since revised. The gate still goes by them.
    #[serde(skip)]
    replaced: Vec<String>,
}

/// Reads a contribution from protobuf, or from the older JSON form `{"value": "..."}`.
///
/// Some protobuf encodings are also valid JSON, because a tag and a length can read as whitespace
/// or `{`. Bytes that are exactly a canonical encoding are therefore protobuf.
fn contribution(bytes: &[u8]) -> Result<String, Refusal> {
    #[derive(Deserialize)]
    struct Json {
        value: String,
    }

    ensure!(!bytes.is_empty(), InvalidEnvelope, "a contribution cannot be empty");
    let protobuf = decode_payload::<ContributePayload>(bytes);
    let canonical = protobuf.as_ref().is_ok_and(|payload| payload.encode_to_vec() == bytes);
    if !canonical
        && bytes.trim_ascii_start().starts_with(b"{")
        && let Ok(Json { value }) = serde_json::from_slice(bytes)
    {
        return Ok(value);
    }
    Ok(protobuf?.value)
}

impl Mode for MultiRound {
    type Rules = NoRules;
    type Message = String;

    fn spec() -> Spec<String> {
        Spec::new(mode_id::MULTI_ROUND, "Multi-Round Mode", "Members converge on one value.")
            .decoded_by::<ContributePayload>("Contribute", Member, contribution)
    }

    fn decide(&self, _: &Turn<'_, NoRules>, _: &String) -> Result<(), Refusal> {
        ensure!(!self.converged, InvalidEnvelope, "the session has converged on its value");
        Ok(())
    }

    fn apply(&mut self, turn: &Turn<'_, NoRules>, value: String) {
        if self.contributions.get(turn.sender) == Some(&value) {
            return;
        }
        let agrees =
            |member| member == turn.sender || self.contributions.get(member) == Some(&value);
        self.converged = turn.parties.roster().iter().all(agrees);
        self.replaced.extend(self.contributions.insert(turn.sender.clone(), value));
        self.round += 1;
    }

    fn ready(&self, _: &Turn<'_, NoRules>, _: Outcome) -> Result<Facts<'_>, Refusal> {
        ensure!(
            self.converged,
            InvalidEnvelope,
            "the participants have not converged on one value"
        );
        Ok(Facts::None)
    }

    fn candidate_subjects(&self) -> Vec<&[u8]> {
        self.contributions.values().chain(&self.replaced).map(String::as_bytes).collect()
    }

    fn subject(&self, _: &Turn<'_, NoRules>) -> Subject<'_> {
        let value = self.contributions.values().next().filter(|_| self.converged);
        value.map(String::as_bytes).ok_or("the participants have not converged")
    }

    fn scores(&self, parties: &Parties, _: &NoRules) -> Vec<Score> {
        let mut backers = BTreeMap::<&String, usize>::new();
        for value in self.contributions.values() {
            *backers.entry(value).or_default() += 1;
        }
        let needed = Some(parties.roster().len() as u64);
        let score = |(value, approvals): (&String, _)| Score {
            option: value.clone(),
            approvals,
            needed,
            ..Score::default()
        };
        backers.into_iter().map(score).collect()
    }

    fn derived(&self, parties: &Parties, _: &NoRules) -> Map<String, Value> {
        members([
            ("participants", json!(parties.roster())),
            ("convergence_type", "all_equal".into()),
        ])
    }
}
