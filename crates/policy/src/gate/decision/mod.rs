//! The life of a decision. [`Decision::judge`] says what to record, and [`Decision::apply`] folds it in.

mod judge;
mod overriding;
mod seats;

use macp_types::{
    Timestamp,
    gate::{
        Action, Actor, DecisionEvent, DecisionRecord, Deed, Reported, Review, Status, Terms, Utc,
        Verdict, View,
    },
};

pub use judge::{Change, Circumstances, Command};

use super::{Caller, KeyedHash, action};
use seats::Seats;

/// One event in a decision's history.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub at: Timestamp,
    /// Nobody, for what the server does on its own.
    pub by: Option<Actor>,
    pub event: DecisionEvent,
}

/// What a decision's events add up to.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    terms: Terms,
    status: Status,
    seats: Seats,
    approvals: Vec<Deed>,
    rejection: Option<Deed>,
    cancellation: Option<Deed>,
    redemption: Option<Deed>,
    /// The hash of the key with which it was redeemed.
    attempt: Option<String>,
    outcome: Option<Reported>,
    overridden_by: Option<String>,
    reviews: Vec<Review>,
    refusals: usize,
}

impl Decision {
    /// Advances a decision by one stored event. The first creates it. It never judges, and fails only
    /// if there is not exactly one `Decided`, at the start.
    pub fn apply(decision: &mut Option<Self>, entry: Entry) -> Result<(), &'static str> {
        match (decision, entry.event) {
            (unborn @ None, DecisionEvent::Decided(terms)) => *unborn = Some(Self::new(*terms)),
            (None, _) | (Some(_), DecisionEvent::Decided(_)) => return Err("is out of place"),
            (Some(decision), event) => decision.fold(entry.at, entry.by.as_ref(), event),
        }
        Ok(())
    }

    fn new(terms: Terms) -> Self {
        Self {
            status: match terms.record.decision {
                Verdict::Allow => Status::Allowed,
                Verdict::Deny => Status::Denied,
                Verdict::ApprovalRequired => Status::Pending,
                Verdict::Abstain => Status::Abstained,
            },
            seats: Seats::new(&terms.record.required_approvals),
            terms,
            approvals: Vec::new(),
            rejection: None,
            cancellation: None,
            redemption: None,
            attempt: None,
            outcome: None,
            overridden_by: None,
            reviews: Vec::new(),
            refusals: 0,
        }
    }

    fn fold(&mut self, at: Timestamp, by: Option<&Actor>, event: DecisionEvent) {
        let deed = |roles, reason| Deed { by: by.cloned(), utc: Utc(at), roles, reason };
        match event {
            DecisionEvent::Approved { roles, reason, complete } => {
                if let Some(approver) = by {
                    self.seats.seat(&approver.person, &roles);
                }
                self.approvals.push(deed(roles, reason));
                if complete {
                    self.status = Status::Approved;
                }
            }
            DecisionEvent::Rejected { roles, reason } => {
                (self.status, self.rejection) = (Status::Rejected, Some(deed(roles, reason)))
            }
            DecisionEvent::Cancelled { reason } => {
                (self.status, self.cancellation) =
                    (Status::Cancelled, Some(deed(Vec::new(), reason)))
            }
            DecisionEvent::Expired => self.status = Status::Expired,
            DecisionEvent::Redeemed { attempt } => {
                (self.status, self.attempt) = (Status::Redeemed, attempt);
                self.redemption = Some(deed(Vec::new(), String::new()));
            }
            DecisionEvent::Outcome { outcome, detail } => {
                self.outcome = Some(Reported { outcome, detail, utc: Utc(at) })
            }
            DecisionEvent::Overridden { by_decision_id } => {
                self.overridden_by = Some(by_decision_id)
            }
            DecisionEvent::ReviewOpened { reason, due_utc } => self.reviews.push(Review {
                destination: self.terms.record.review_path.destination.clone(),
                opened: deed(Vec::new(), reason),
                due_utc,
                overdue: false,
                closed: None,
            }),
            DecisionEvent::ReviewOverdue => {
                self.reviews.last_mut().into_iter().for_each(|it| it.overdue = true)
            }
            DecisionEvent::ReviewClosed { finding } => {
                if let Some(review) = self.reviews.last_mut() {
                    review.closed = Some(deed(Vec::new(), finding));
                }
            }
            DecisionEvent::Refused { .. } => self.refusals += 1,
            _ => {}
        }
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn id(&self) -> &str {
        &self.terms.record.decision_id
    }

    /// As recorded. An expiry may be [due](Self::due).
    pub fn status(&self) -> Status {
        self.status
    }

    pub fn overridden_by(&self) -> Option<&str> {
        self.overridden_by.as_deref()
    }

    pub fn open_review(&self) -> Option<&Review> {
        self.reviews.last().filter(|it| it.closed.is_none())
    }

    /// The first moment at which something happens without anyone doing anything.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.deadlines().map(|(at, _)| at).min()
    }

    /// What the passing of time alone has caused. It must be recorded before anything is judged.
    pub fn due(&self, now: Timestamp) -> Option<DecisionEvent> {
        self.deadlines().find(|(at, _)| *at <= now).map(|(_, event)| event)
    }

    fn deadlines(&self) -> impl Iterator<Item = (Timestamp, DecisionEvent)> {
        let expiry = self.status.is_open().then(|| (self.terms.expires(), DecisionEvent::Expired));
        let review = self.open_review().filter(|it| !it.overdue);
        expiry.into_iter().chain(review.map(|it| (it.due_utc.0, DecisionEvent::ReviewOverdue)))
    }

    pub fn is_readable_by(&self, caller: Caller<'_>) -> bool {
        let has_a_part = caller.is_executor
            || caller.is_observer
            || caller.actor.person == self.terms.requester.person
            || caller.roles.iter().any(|role| self.terms.reader_roles.contains(role));
        has_a_part && caller.has_tenant(&self.terms.action.tenant_ref)
    }

    /// Whether `action` is the one that was decided, also in what was redacted.
    pub fn is_about(&self, action: &Action, key: &dyn KeyedHash) -> bool {
        action::fingerprint(action, &self.terms.numbers, key)
            .is_ok_and(|it| it == self.terms.fingerprint)
    }

    /// The latest person to approve, reject or override.
    pub(super) fn approver(&self) -> Option<&Actor> {
        let deed = self.rejection.as_ref().or(self.approvals.last());
        deed.and_then(|it| it.by.as_ref()).or(self.terms.overrides.as_ref().map(|it| &it.by))
    }

    /// `superseded` says that the policy's version is no longer the active one.
    pub fn view(&self, superseded: bool) -> View {
        let mut view = View::new(self.terms.clone(), self.status);
        view.superseded = superseded;
        view.seats = self.seats.view();
        view.approvals.clone_from(&self.approvals);
        view.rejection.clone_from(&self.rejection);
        view.cancellation.clone_from(&self.cancellation);
        view.redemption.clone_from(&self.redemption);
        view.outcome.clone_from(&self.outcome);
        view.overridden_by.clone_from(&self.overridden_by);
        view.reviews.clone_from(&self.reviews);
        view
    }
}

pub(super) fn review_opened(
    record: &DecisionRecord,
    reason: &str,
    now: Timestamp,
) -> DecisionEvent {
    let due = now.plus(i64::from(record.review_path.sla_seconds) * 1000);
    DecisionEvent::ReviewOpened { reason: reason.to_owned(), due_utc: Utc(due) }
}
