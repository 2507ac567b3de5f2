//! The messages and rules that exercise each built-in mode.

use macp_modes::Modes;
use macp_types::mode_id;
use serde_json::{Value, json};

use super::Suite;

impl Suite {
    /// One for each of [`Modes::built_in`].
    pub fn built_in() -> anyhow::Result<Vec<Self>> {
        [decision(), proposal(), task(), handoff(), quorum(), multi_round()].into_iter().collect()
    }
}

fn suite(mode: &str, rules: &[Value], choices: &Value) -> anyhow::Result<Suite> {
    Ok(rules.iter().fold(Suite::new(Modes::built_in(), mode).choices(choices)?, Suite::rules))
}

fn decision() -> anyhow::Result<Suite> {
    let rules = [
        json!({"voting": {"algorithm": "majority"}, "commitment": {"authority": "any_participant"}}),
        json!({"voting": {"algorithm": "weighted", "weights": {"a": 2, "b": 0.5}},
               "objection_handling": {"critical_severity_vetoes": true},
               "evaluation": {"required_before_voting": true, "minimum_confidence": 0.5}}),
    ];
    let choices = json!({
        "Proposal": {"proposal_id": ["p1", "p2", " "], "option": ["x"]},
        "Evaluation": {"proposal_id": ["p1", "p2"], "recommendation": ["APPROVE", "REVIEW"], "confidence": [0.2, 1, "NaN"]},
        "Objection": {"proposal_id": ["p1", "p2"], "severity": ["low", "critical"]},
        "Vote": {"proposal_id": ["p1", "p2"], "vote": ["APPROVE", "REJECT", "ABSTAIN", "approve"]},
    });
    suite(mode_id::DECISION, &rules, &choices)
}

fn proposal() -> anyhow::Result<Suite> {
    let rules = [
        json!({"acceptance": {"criterion": "counterparty"}, "counter_proposal": {"max_rounds": 1}}),
        json!({"acceptance": {"criterion": "initiator"}, "rejection": {"terminal_on_any_reject": true}}),
    ];
    let choices = json!({
        "Proposal": {"proposal_id": ["p1", "p2"]},
        "CounterProposal": {"proposal_id": ["p2", "p3"], "supersedes_proposal_id": ["p1", "p2"]},
        "Accept": {"proposal_id": ["p1", "p2", "p3"]},
        "Reject": {"proposal_id": ["p1", "p2"], "terminal": [true, false]},
        "Withdraw": {"proposal_id": ["p1", "p2"]},
    });
    suite(mode_id::PROPOSAL, &rules, &choices)
}

fn task() -> anyhow::Result<Suite> {
    let rules = [
        json!({"assignment": {"allow_reassignment_on_reject": true}, "completion": {"require_output": true}}),
    ];
    let by_someone = json!({"task_id": ["t"], "assignee": ["", "a"]});
    let choices = json!({
        "TaskRequest": {"task_id": ["t"], "requested_assignee": ["", "a", "outsider"]},
        "TaskAccept": by_someone, "TaskReject": by_someone, "TaskFail": by_someone,
        "TaskUpdate": {"task_id": ["t", "other"], "progress": [0.5, "Infinity"]},
        "TaskComplete": {"task_id": ["t"], "output": ["", "done"]},
    });
    suite(mode_id::TASK, &rules, &choices)
}

fn handoff() -> anyhow::Result<Suite> {
    let rules = [1, 1500, u64::MAX]
        .map(|timeout| json!({"acceptance": {"implicit_accept_timeout_ms": timeout}}));
    let choices = json!({
        "HandoffOffer": {"handoff_id": ["h1", "h2"], "target_participant": ["a", "b", "lead"]},
        "HandoffContext": {"handoff_id": ["h1", "h2"], "context": ["notes"]},
        "HandoffAccept": {"handoff_id": ["h1", "h2"], "implicit": [false, true]},
        "HandoffDecline": {"handoff_id": ["h1", "h2"]},
    });
    suite(mode_id::HANDOFF, &rules, &choices)
}

fn quorum() -> anyhow::Result<Suite> {
    let rules = [
        json!({"threshold": {"type": "percentage", "value": 67}}),
        json!({"threshold": {"value": 9}}),
    ];
    let ballot = json!({"request_id": ["r", "other"]});
    let choices = json!({
        "ApprovalRequest": {"request_id": ["r"], "required_approvals": [0, 1, 2, 3, 4]},
        "Approve": ballot, "Reject": ballot, "Abstain": ballot,
    });
    suite(mode_id::QUORUM, &rules, &choices)
}

fn multi_round() -> anyhow::Result<Suite> {
    suite(mode_id::MULTI_ROUND, &[], &json!({"Contribute": {"value": ["x", "y", ""]}}))
}
