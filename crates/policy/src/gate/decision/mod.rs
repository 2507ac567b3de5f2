//! The life of a decision. [`Decision::judge`] says what to record, and [`Decision::apply`] folds it in.

mod judge;
mod overriding;
mod refusals;
mod seats;

use std::sync::Arc;

use macp_types::{
    Record, Timestamp,
    gate::{
        Action, Actor, DecisionEvent, DecisionRecord, Deed, Reported, Review, Status, Terms, Utc,
        Verdict, View,
    },
};

pub use judge::{Change, Command, Context};

use super::{Caller, Edition, KeyedHash, action, open_review};
use refusals::Refusals;
use seats::Seats;

/// One event in a decision's history.
pub type Entry = Record<DecisionEvent>;

/// Why an entry cannot be applied. It completes "record 3 ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FoldError {
    /// A history has exactly one `Decided`, at its start.
    #[error("is out of place")]
    OutOfPlace,
    #[error("is not an event that this release knows")]
    UnknownEvent,
}

/// What a decision's events add up to.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// Shared between copies, since it holds the action.
    terms: Arc<Terms>,
    /// When the last entry was made.
    changed: Timestamp,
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
    refusals: Refusals,
}

impl Decision {
    /// Advances a decision by one stored entry. The first creates it. It never judges.
    pub fn apply(decision: &mut Option<Self>, entry: &Entry) -> Result<(), FoldError> {
        match (decision, &entry.event) {
            (Some(decision), _) => decision.fold(entry),
            (unborn @ None, DecisionEvent::Decided(terms)) => {
                *unborn = Some(Self::new(Terms::clone(terms), entry.at));
                Ok(())
            }
            (None, _) => Err(FoldError::OutOfPlace),
        }
    }

    /// A new decision and its first entries. The server opens the review, so that has no author.
    pub(super) fn begin(terms: Terms, by: &Actor, review: Option<Review>) -> (Self, Vec<Entry>) {
        let at = terms.record.issued_utc.0;
        let event = DecisionEvent::Decided(Box::new(terms.clone()));
        let mut entries = vec![Entry { at, actor: Some(by.clone()), event }];
        entries.extend(review.as_ref().map(|review| Entry {
            at,
            actor: None,
            event: opening(review),
        }));
        (Self { reviews: Vec::from_iter(review), ..Self::new(terms, at) }, entries)
    }

    fn new(terms: Terms, at: Timestamp) -> Self {
        Self {
            changed: at,
            status: match terms.record.decision {
                Verdict::Allow => Status::Allowed,
                Verdict::Deny => Status::Denied,
                Verdict::ApprovalRequired => Status::Pending,
                Verdict::Abstain => Status::Abstained,
            },
            seats: Seats::new(&terms.record.required_approvals),
            terms: Arc::new(terms),
            approvals: Vec::new(),
            rejection: None,
            cancellation: None,
            redemption: None,
            attempt: None,
            outcome: None,
            overridden_by: None,
            reviews: Vec::new(),
            refusals: Refusals::default(),
        }
    }

    /// Advances a decision that exists by one entry.
    pub fn fold(&mut self, entry: &Entry) -> Result<(), FoldError> {
        let (at, by) = (entry.at, entry.actor.as_ref());
        let deed = |roles, reason| Deed { by: by.cloned(), utc: Utc(at), roles, reason };
        match entry.event.clone() {
            DecisionEvent::Decided(_) => return Err(FoldError::OutOfPlace),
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
            DecisionEvent::ReviewOpened { reason, due_utc } => {
                let opened = deed(Vec::new(), reason);
                self.reviews.push(Review {
                    opened,
                    due_utc,
                    ..new_review(&self.terms.record, "", at)
                });
            }
            DecisionEvent::ReviewOverdue => {
                self.reviews.last_mut().into_iter().for_each(|review| review.overdue = true)
            }
            DecisionEvent::ReviewClosed { finding } => {
                if let Some(review) = self.reviews.last_mut() {
                    review.closed = Some(deed(Vec::new(), finding));
                }
            }
            DecisionEvent::Refused { attempt, code } => self.refusals.add(by, attempt, code),
            _ => return Err(FoldError::UnknownEvent),
        }
        self.changed = at;
        Ok(())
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
        open_review(&self.reviews)
    }

    /// The time to judge by: the clock's, unless the clock has gone back since the last entry.
    fn time(&self, clock: Timestamp) -> Timestamp {
        clock.max(self.changed)
    }

    /// The first moment at which something happens without anyone doing anything.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.deadlines().map(|(at, _)| at).min()
    }

    /// What the passing of time alone has caused. It must be recorded before anything is judged.
    pub fn due(&self, now: Timestamp) -> Option<DecisionEvent> {
        self.deadlines().find(|(at, _)| *at <= self.time(now)).map(|(_, event)| event)
    }

    fn deadlines(&self) -> impl Iterator<Item = (Timestamp, DecisionEvent)> {
        let expiry = self.status.is_open().then(|| (self.terms.expires(), DecisionEvent::Expired));
        let review = self.open_review().filter(|review| !review.overdue);
        expiry
            .into_iter()
            .chain(review.map(|review| (review.due_utc.0, DecisionEvent::ReviewOverdue)))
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
            .is_ok_and(|hash| hash == Edition::of(&self.terms).1)
    }

    /// The latest person to approve, reject or override.
    pub(super) fn approver(&self) -> Option<&Actor> {
        let deed = self.rejection.as_ref().or(self.approvals.last());
        deed.and_then(|deed| deed.by.as_ref()).or(self
            .terms
            .overrides
            .as_ref()
            .map(|made| &made.by))
    }

    /// `superseded` says that the policy's version is no longer the active one.
    pub fn into_view(self, superseded: bool) -> View {
        let mut view = View::new(Arc::unwrap_or_clone(self.terms), self.status);
        view.superseded = superseded;
        view.seats = self.seats.view();
        view.approvals = self.approvals;
        view.rejection = self.rejection;
        view.cancellation = self.cancellation;
        view.redemption = self.redemption;
        view.outcome = self.outcome;
        view.overridden_by = self.overridden_by;
        view.reviews = self.reviews;
        view
    }
}

/// Whether an entry moves its decision towards running, and so must be stored before that expires.
pub fn grants(entry: &Entry) -> bool {
    use DecisionEvent::*;
    matches!(entry.event, Approved { .. } | Redeemed { .. } | Overridden { .. })
}

/// A review that the server opens now.
pub(super) fn new_review(record: &DecisionRecord, reason: &str, now: Timestamp) -> Review {
    Review {
        destination: record.review_path.destination.clone(),
        opened: Deed { by: None, utc: Utc(now), roles: Vec::new(), reason: reason.to_owned() },
        due_utc: Utc(now.plus(i64::from(record.review_path.sla_seconds) * 1000)),
        overdue: false,
        closed: None,
    }
}

fn opening(review: &Review) -> DecisionEvent {
    DecisionEvent::ReviewOpened { reason: review.opened.reason.clone(), due_utc: review.due_utc }
}
