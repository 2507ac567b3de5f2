//! One decision and its history, with no server around it.

use std::collections::BTreeSet;

use macp_policy::gate::{
    Caller, Change, Command, Context, Decision, Edition, Entry, Format, Made, Policy, PolicySet,
    Publication, Published, Question, Recheck,
};
use macp_types::{
    Problems, Timestamp,
    gate::{
        Action, ActionOutcome, Ballot, DecisionEvent, Deed, Finding, GateError, Halt, HaltRequest,
        OutcomeReport, OverrideRequest, PolicyOrigin, RedeemRequest, Remark, SessionBinding,
        Totals, Utc, View,
    },
};
use serde_json::{Value, json};

use crate::support::{Key, action, actor, merged};

/// The values of the parameter `n`, by what the policy answers.
pub(crate) const ALLOWED: u8 = 1;
pub(crate) const PENDING: u8 = 2;
pub(crate) const DENIED: u8 = 3;
pub(crate) const ABSTAINED: u8 = 4;

/// How long a decision lasts, in milliseconds.
pub(crate) const WINDOW: i64 = 60_000;

/// The policy, with these members in the place of its own.
pub(crate) fn publication(changes: &Value) -> Publication {
    let document = json!({
        "policyId": "p",
        "policyVersion": "1",
        "scope": { "taskTypes": ["t"], "tenantRefs": ["n"], "toolRefs": ["x"] },
        "parameters": { "n": { "type": "integer" } },
        "inputs": { "n": { "from": "parameter", "parameter": "n" } },
        "rules": rules(&json!([seats("lead", 1)])),
        "expiresAfterSeconds": WINDOW / 1000,
        "overridePolicy": { "allowed": true, "authorityRefs": ["role:boss"], "requiresReason": true },
        "reviewPath": { "available": true, "destination": "queue:audit", "slaSeconds": 300 },
        "reviewerRoles": ["auditor"],
    });
    Publication::check(&merged(document, changes).to_string(), Format::Json).unwrap()
}

pub(crate) fn rules(approvals: &Value) -> Value {
    json!([
        { "id": "a", "when": "context.n == 1", "decision": "allow", "reasonCodes": ["small"] },
        { "id": "b", "when": "context.n == 2", "decision": "approval-required", "reasonCodes": ["large"], "requiredApprovals": approvals },
        { "id": "c", "when": "context.n == 3", "decision": "deny", "reasonCodes": ["huge"] },
    ])
}

pub(crate) fn seats(role: &str, count: u32) -> Value {
    json!({ "role": role, "count": count, "separationOfDuties": true })
}

/// A rule that gives every action this verdict.
pub(crate) fn always(verdict: &str) -> Value {
    json!([{ "id": "a", "when": "true", "decision": verdict, "reasonCodes": ["always"] }])
}

pub(crate) fn numbered(n: u8) -> Action {
    action(&json!({ "n": n }).to_string()).unwrap()
}

/// `who` is a name that is also its holder's role, or else `NAME as ROLE`.
pub(crate) fn as_caller<T>(who: &str, work: impl FnOnce(Caller<'_>) -> T) -> T {
    let (name, role) = who.split_once(" as ").unwrap_or((who, who));
    work(Caller {
        actor: &actor(name),
        roles: &[role.to_owned()],
        tenants: &["n".to_owned()],
        is_executor: role == "executor",
        is_observer: role == "observer",
    })
}

pub(crate) fn deed() -> Deed {
    Deed { by: Some(actor("admin")), utc: Utc(Timestamp(0)), roles: vec![], reason: String::new() }
}

/// What a question has beside its action.
#[derive(Default)]
pub(crate) struct Asking<'a> {
    pub(crate) justification: Option<&'a str>,
    pub(crate) tool_definition: Option<&'a str>,
    pub(crate) session: Option<SessionBinding>,
    pub(crate) totals: Totals,
}

impl Asking<'_> {
    fn put_to(self, policy: &Policy, digest: String, action: &Action) -> Result<Made, Problems> {
        let Self { justification, tool_definition, session, totals } = self;
        let made = as_caller("requester", |requester| {
            let question = Question {
                decision_id: "d",
                action,
                justification,
                tool_definition,
                requester,
                session,
                now: Timestamp(0),
                totals,
            };
            question.answer(Some((policy, policy.origin(digest, actor("admin")))), &Key)
        })?;
        // A server indexes a new decision as it was made, and a reindex as its entries fold.
        let mut folded = None;
        made.entries.iter().for_each(|entry| Decision::apply(&mut folded, entry).unwrap());
        assert_eq!(folded.as_ref(), Some(&made.decision));
        Ok(made)
    }
}

/// A policy's decision on an action with these parameters.
pub(crate) fn decide(policy: &Policy, parameters: &str) -> Result<Decision, Problems> {
    Ok(Asking::default().put_to(policy, String::new(), &action(parameters)?)?.decision)
}

/// Each version that was published, and the decision that the first made at the time 0.
#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) policies: PolicySet,
    pub(crate) documents: Vec<Value>,
    pub(crate) action: Action,
    pub(crate) decision: Decision,
    pub(crate) entries: Vec<Entry>,
    pub(crate) temporary: Option<String>,
    pub(crate) overriding: Option<Box<Self>>,
    pub(crate) now: Timestamp,
    pub(crate) session_has_ended: bool,
}

impl Case {
    pub(crate) fn new(n: u8) -> Self {
        Self::under(&json!({}), n)
    }

    pub(crate) fn under(changes: &Value, n: u8) -> Self {
        Self::asked(changes, numbered(n), Asking::default())
    }

    pub(crate) fn asked(changes: &Value, action: Action, asking: Asking<'_>) -> Self {
        let (publication, mut policies, now) =
            (publication(changes), PolicySet::default(), Timestamp(0));
        policies.add(&Published::from(&publication), Some(actor("admin")), now, 1);
        let made = asking.put_to(&publication.policy, publication.digest(), &action).unwrap();
        Self {
            policies,
            documents: vec![publication.document],
            action,
            decision: made.decision,
            entries: made.entries,
            temporary: made.temporary,
            overriding: None,
            now,
            session_has_ended: false,
        }
    }

    /// Publishes the next version, with `keepOpen`.
    pub(crate) fn publish(&mut self, mut changes: Value) {
        let number = self.documents.len() + 1;
        changes["policyVersion"] = number.to_string().into();
        let publication = publication(&changes);
        let published = Published { keep_open: true, ..Published::from(&publication) };
        self.policies.add(&published, Some(actor("admin")), self.now, number as u64);
        self.documents.push(publication.document);
    }

    pub(crate) fn place_halt(&mut self, request: HaltRequest) {
        self.policies.halts.place(Halt::new("halt:1".into(), request, deed()));
    }

    pub(crate) fn active(&self) -> (&Policy, PolicyOrigin) {
        let active = self.policies.active_version("p").unwrap();
        let policy = active.compiled().unwrap();
        (policy, active.version.origin(policy).unwrap())
    }

    /// What the active version makes of the open decision.
    pub(crate) fn reconsidered(&self) -> DecisionEvent {
        let (original, view) = (Policy::load(&self.documents[0]).unwrap(), self.view());
        let (policy, origin) = self.active();
        let retrial = policy.retrial(&view, Some(original.document()), &Key);
        self.decision.keep_under(policy, origin, retrial.ok())
    }

    /// What the active version says of redeeming it now.
    pub(crate) fn rechecked(&self) -> Result<Option<DecisionEvent>, GateError> {
        let ((policy, origin), participants) = (self.active(), &BTreeSet::new());
        let (action, totals, now) = (&self.action, Totals::new(), self.now);
        self.decision.recheck(Recheck { policy, origin, action, totals, now, participants }, &Key)
    }

    pub(crate) fn view(&self) -> View {
        self.decision.clone().into_view(false)
    }

    /// Adds an event of the server's own, which nothing judges.
    pub(crate) fn record(&mut self, event: DecisionEvent) {
        self.record_by(None, event);
    }

    pub(crate) fn record_by(&mut self, who: Option<&str>, event: DecisionEvent) {
        let actor = who.map(|who| as_caller(who, |caller| caller.actor.clone()));
        let entry = Entry { at: self.now, actor, event };
        self.decision.fold(&entry).unwrap();
        self.entries.push(entry);
    }

    /// The status that follows, `unchanged`, or the code of the refusal.
    pub(crate) fn act(&mut self, who: &str, command: &Command) -> &'static str {
        let judged = as_caller(who, |caller| {
            let context = Context {
                now: self.now,
                caller,
                superseded: self.policies.supersedes(&self.decision),
                halts: &self.policies.halts,
                participants: &BTreeSet::new(),
                session_has_ended: self.session_has_ended,
                edition: Edition::CURRENT,
                key: &Key,
            };
            self.decision.judge(command, context)
        });
        match judged {
            Err(refusal) => return refusal.code.as_str(),
            Ok(Change::None) => return "unchanged",
            Ok(Change::Record(event)) => self.record_by(Some(who), event),
            Ok(Change::Override(link, decision, entries)) => {
                self.overriding =
                    Some(Box::new(Self { decision: *decision, entries, ..self.clone() }));
                self.record_by(Some(who), link);
            }
        }
        self.decision.status().as_str()
    }

    /// The same, for a command that is named by a word.
    pub(crate) fn does(&mut self, who: &str, verb: &str) -> &'static str {
        let (action_digest, reason) = (self.decision.terms().action_digest.clone(), "why".into());
        let command = match verb {
            "approve" => Command::Approve(Ballot { action_digest, reason }),
            "reject" => Command::Reject(Ballot { action_digest, reason }),
            "cancel" => Command::Cancel(Remark { reason }),
            "redeem" => Command::Redeem(RedeemRequest {
                action: self.action.clone(),
                idempotency_key: "k".into(),
            }),
            "report" => {
                Command::Report(OutcomeReport { outcome: ActionOutcome::Succeeded, detail: reason })
            }
            "override" => overrule(self.now.plus(1000)),
            "review" => Command::OpenReview(Remark { reason }),
            "close" => Command::CloseReview(Finding { finding: reason }),
            _ => panic!("{verb} is no command"),
        };
        self.act(who, &command)
    }

    /// The case after something has been done to it.
    pub(crate) fn then(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// The case after a command, which must be recorded.
    #[track_caller]
    pub(crate) fn after(mut self, who: &str, verb: &str) -> Self {
        let before = self.entries.len();
        let answer = self.does(who, verb);
        assert_eq!(self.entries.len(), before + 1, "{answer}");
        self
    }

    pub(crate) fn at(self, millis: i64) -> Self {
        Self { now: Timestamp(millis), ..self }
    }
}

pub(crate) fn overrule(until: Timestamp) -> Command {
    let (reason, evidence_refs) = ("why".to_owned(), vec!["ticket:1".to_owned()]);
    Command::Override(OverrideRequest { reason, expires_utc: Utc(until), evidence_refs })
}

pub(crate) fn in_session(n: u8) -> Case {
    let session = SessionBinding {
        session_id: "s".into(),
        commitment: json!({ "action": "go" }),
        participants: [].into(),
    };
    Case::asked(&json!({}), numbered(n), Asking { session: Some(session), ..Asking::default() })
}

pub(crate) fn digest(digit: &str) -> String {
    format!("sha256:{}", digit.repeat(64))
}

pub(crate) fn pinned() -> Value {
    json!({ "tools": { "x": { "definition": digest("a") } } })
}

pub(crate) fn call(changes: &Value, action: Action, definition: &str) -> Case {
    let tool_definition = Some(&*digest(definition));
    Case::asked(changes, action, Asking { tool_definition, ..Asking::default() })
}

/// The policy's inputs, and a `shift` that is `early` for the first minute of a day.
pub(crate) fn timed_inputs() -> Value {
    json!({
        "n": { "from": "parameter", "parameter": "n" },
        "shift": { "from": "time", "zone": "UTC", "classes": [{ "name": "early", "hours": "00:00-00:01" }, { "name": "late" }] },
    })
}

pub(crate) fn forget(case: &mut Case) {
    case.decision.forget("asked").for_each(|event| case.record(event));
}

pub(crate) fn halt(case: &mut Case) {
    case.place_halt(HaltRequest::new("stop"));
}
