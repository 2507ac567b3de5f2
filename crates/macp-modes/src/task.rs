//! Task (RFC-MACP-0009): the initiator requests one task; a member takes it and reports.

use macp_types::{
    AgentId, Parties, Refusal, ensure,
    facts::{Facts, Outcome, Subject},
    mode_id, refuse,
    rules::TaskRules,
    wire::task::{
        TaskAcceptPayload, TaskCompletePayload, TaskFailPayload, TaskRejectPayload,
        TaskRequestPayload, TaskUpdatePayload,
    },
};
use serde::Serialize;

use crate::{
    Mode,
    Role::{Initiator, Member},
    Spec, Turn,
    mode::own_name,
};

#[derive(Default, Serialize)]
pub(crate) struct Task {
    #[serde(rename = "task")]
    request: Option<Request>,
    active_assignee: Option<AgentId>,
    /// At most one for each member.
    rejections: Vec<Rejection>,
    updates: Vec<Update>,
    terminal_report: Option<Report>,
}

#[derive(Serialize)]
struct Request {
    task_id: String,
    title: String,
    instructions: String,
    requested_assignee: String,
    input: Vec<u8>,
    deadline_unix_ms: i64,
    requester: AgentId,
}

#[derive(Serialize)]
struct Rejection {
    task_id: String,
    assignee: AgentId,
    reason: String,
    while_assigned: bool,
}

#[derive(Serialize)]
struct Update {
    task_id: String,
    status: String,
    progress: f64,
    message: String,
    partial_output: Vec<u8>,
    sender: AgentId,
}

#[derive(Serialize)]
enum Report {
    Complete { task_id: String, assignee: AgentId, output: Vec<u8>, summary: String },
    Fail { task_id: String, assignee: AgentId, error_code: String, reason: String, retryable: bool },
}

pub(crate) enum Message {
    Request(TaskRequestPayload),
    Accept(TaskAcceptPayload),
    Reject(TaskRejectPayload),
    Update(TaskUpdatePayload),
    Complete(TaskCompletePayload),
    Fail(TaskFailPayload),
}

impl Request {
    fn eligible(&self, agent: &AgentId) -> Result<(), Refusal> {
        let named = &self.requested_assignee;
        if named.is_empty() {
            ensure!(*agent != self.requester, Forbidden, "{} cannot answer its own request", agent);
        } else {
            ensure!(agent == named, Forbidden, "the task is for {}, not for {}", named, agent);
        }
        Ok(())
    }
}

impl Task {
    fn request(&self, id: &str) -> Result<&Request, Refusal> {
        let request = self.request.as_ref().filter(|request| request.task_id == id);
        request.ok_or_else(|| refuse!(InvalidEnvelope, "no task {} in this session", id))
    }

    fn has_not_rejected(&self, agent: &AgentId) -> Result<(), Refusal> {
        let rejected = self.rejections.iter().any(|rejection| rejection.assignee == *agent);
        ensure!(!rejected, InvalidEnvelope, "{} already rejected the task", agent);
        Ok(())
    }

    fn is_working(&self, id: &str, agent: &AgentId) -> Result<(), Refusal> {
        self.request(id)?;
        let assigned = self.active_assignee.as_ref() == Some(agent);
        ensure!(assigned, Forbidden, "{} is not the assignee of {}", agent, id);
        let unreported = self.terminal_report.is_none();
        ensure!(unreported, InvalidEnvelope, "task {} already has its final report", id);
        Ok(())
    }

    fn named_assignee_declined(&self) -> bool {
        self.request.as_ref().is_some_and(|request| {
            let named = |rejection: &Rejection| rejection.assignee == request.requested_assignee;
            self.rejections.iter().any(|rejection| named(rejection) && !rejection.while_assigned)
        })
    }
}

impl Mode for Task {
    type Rules = TaskRules;
    type Message = Message;

    fn spec() -> Spec<Message> {
        Spec::new(mode_id::TASK, "Task Mode", "One member takes on a task and reports the result.")
            .describe(|mode| {
                mode.participant_model = "orchestrated".into();
                mode.determinism_class = "structural-only".into();
            })
            .message("TaskRequest", Initiator, Message::Request)
            .message("TaskAccept", Member, Message::Accept)
            .message("TaskReject", Member, Message::Reject)
            .message("TaskUpdate", Member, Message::Update)
            .message("TaskComplete", Member, Message::Complete)
            .message("TaskFail", Member, Message::Fail)
    }

    fn check_parties(parties: &Parties) -> Result<(), Refusal> {
        let has_worker = parties.roster().iter().any(|member| member != parties.initiator());
        ensure!(has_worker, InvalidEnvelope, "a task needs a participant other than the initiator");
        Ok(())
    }

    fn decide(&self, turn: &Turn<'_, TaskRules>, message: &Message) -> Result<(), Refusal> {
        let sender = turn.sender;
        match message {
            Message::Request(TaskRequestPayload { task_id, requested_assignee: named, .. }) => {
                ensure!(
                    self.request.is_none(),
                    InvalidEnvelope,
                    "this session already has its task"
                );
                ensure!(!task_id.is_empty(), InvalidEnvelope, "`task_id` is empty");
                let known = named.is_empty() || turn.parties.is_member(named);
                ensure!(known, InvalidEnvelope, "the assignee {} is not a participant", named);
                Ok(())
            }
            Message::Accept(TaskAcceptPayload { task_id, assignee, .. }) => {
                let request = self.request(task_id)?;
                if let Some(holder) = &self.active_assignee {
                    return Err(refuse!(InvalidEnvelope, "{} already holds {}", holder, task_id));
                }
                self.has_not_rejected(sender)?;
                own_name("assignee", assignee, sender)?;
                request.eligible(sender)
            }
            Message::Reject(TaskRejectPayload { task_id, assignee, .. }) => {
                let request = self.request(task_id)?;
                own_name("assignee", assignee, sender)?;
                let Some(holder) = &self.active_assignee else {
                    request.eligible(sender)?;
                    return self.has_not_rejected(sender);
                };
                ensure!(holder == sender, InvalidEnvelope, "{} already holds {}", holder, task_id);
                ensure!(
                    turn.rules.assignment.allow_reassignment_on_reject,
                    InvalidEnvelope,
                    "handing back {} needs a policy with `allow_reassignment_on_reject`",
                    task_id
                );
                Ok(())
            }
            Message::Update(update) => self.is_working(&update.task_id, sender),
            Message::Complete(TaskCompletePayload { task_id, assignee, .. })
            | Message::Fail(TaskFailPayload { task_id, assignee, .. }) => {
                self.is_working(task_id, sender)?;
                own_name("assignee", assignee, sender)
            }
        }
    }

    fn apply(&mut self, turn: &Turn<'_, TaskRules>, message: Message) {
        let sender = turn.sender.clone();
        match message {
            Message::Request(request) => {
                self.request = Some(Request {
                    task_id: request.task_id,
                    title: request.title,
                    instructions: request.instructions,
                    requested_assignee: request.requested_assignee,
                    input: request.input,
                    deadline_unix_ms: request.deadline_unix_ms,
                    requester: sender,
                });
            }
            Message::Accept(_) => self.active_assignee = Some(sender),
            Message::Reject(TaskRejectPayload { task_id, reason, .. }) => {
                let while_assigned = self.active_assignee.take().is_some();
                self.rejections.push(Rejection {
                    task_id,
                    assignee: sender,
                    reason,
                    while_assigned,
                });
            }
            Message::Update(update) => {
                let TaskUpdatePayload { task_id, status, progress, message, partial_output } =
                    update;
                self.updates.push(Update {
                    task_id,
                    status,
                    progress,
                    message,
                    partial_output,
                    sender,
                });
            }
            Message::Complete(TaskCompletePayload { task_id, output, summary, .. }) => {
                let report = Report::Complete { task_id, assignee: sender, output, summary };
                self.terminal_report = Some(report);
            }
            Message::Fail(TaskFailPayload { task_id, error_code, reason, retryable, .. }) => {
                let report =
                    Report::Fail { task_id, assignee: sender, error_code, reason, retryable };
                self.terminal_report = Some(report);
            }
        }
    }

    fn ready(&self, _: &Turn<'_, TaskRules>, outcome: Outcome) -> Result<Facts<'_>, Refusal> {
        let declined = outcome == Outcome::Negative && self.named_assignee_declined();
        ensure!(
            self.terminal_report.is_some() || declined,
            InvalidEnvelope,
            "no TaskComplete or TaskFail has reported on the task"
        );
        let report = self.terminal_report.as_ref();
        let has_output =
            matches!(report, Some(Report::Complete { output, .. }) if !output.is_empty());
        Ok(Facts::Task { has_output })
    }

    fn subject(&self, _: &Turn<'_, TaskRules>) -> Subject<'_> {
        Ok(&self.request.as_ref().ok_or("no task has been requested")?.input)
    }
}
