//! The life of a decision. [`Decision::judge`] says what to record, and [`Decision::apply`] folds it in.

mod deadlines;
mod facets;
mod judge;
mod overriding;
mod reassess;
mod redeeming;
mod refusals;
mod reviews;
mod seats;
mod view;

use std::sync::Arc;

use macp_types::{
    Record, Timestamp,
    gate::{
        Action, Actor, Addendum, DecisionEvent, Deed, Deputies, Reported, Review, Status, Terms,
        Utc, Verdict,
    },
};

pub use judge::{Change, Command, Context};

pub use reassess::Recheck;

use super::{
    Caller, Edition, KeyedHash, open_review, parameters::Fingerprint, policy::INPUT_UNAVAILABLE,
};
use reassess::seat_roles;
use refusals::Refusals;
pub(super) use reviews::new_review;
use reviews::opening;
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
    addendum: Arc<Addendum>,
    /// Those of the version that it was made or last kept under.
    deputies: Deputies,
    /// Each later version under which it was kept open, and its digest.
    kept_under: Vec<(String, String)>,
    /// The log says so. Its version may have been replaced before that was recorded.
    is_superseded: bool,
    was_reminded: bool,
    /// With the hash of the claim's key.
    claim: Option<(Deed, String)>,
    forgotten: Option<Deed>,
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
    /// How often its tool has been called again, with answers that it asked for.
    rounds: u32,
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
    pub(super) fn begin(
        terms: Terms,
        addendum: Addendum,
        by: &Actor,
        review: Option<Review>,
    ) -> (Self, Vec<Entry>) {
        let at = terms.record.issued_utc.0;
        let event = DecisionEvent::Decided(Box::new(terms.clone()));
        let mut entries = vec![Entry { at, actor: Some(by.clone()), event }];
        let added = (addendum != Addendum::default())
            .then(|| DecisionEvent::Addendum(Box::new(addendum.clone())));
        let further = added.into_iter().chain(review.as_ref().map(opening));
        entries.extend(further.map(|event| Entry { at, actor: None, event }));
        let (reviews, deputies) = (Vec::from_iter(review), addendum.deputies.clone());
        (Self { reviews, deputies, addendum: Arc::new(addendum), ..Self::new(terms, at) }, entries)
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
            addendum: Arc::default(),
            deputies: Deputies::new(),
            kept_under: Vec::new(),
            is_superseded: false,
            was_reminded: false,
            claim: None,
            forgotten: None,
            approvals: Vec::new(),
            rejection: None,
            cancellation: None,
            redemption: None,
            attempt: None,
            rounds: 0,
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
                    self.seats.seat(&approver.person, &seat_roles(&self.deputies, &roles));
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
            DecisionEvent::Refused { attempt, code } => {
                self.refusals.add(by, Utc(at), attempt, code)
            }
            DecisionEvent::Addendum(addendum) => {
                self.deputies.clone_from(&addendum.deputies);
                self.addendum = addendum.into();
            }
            DecisionEvent::Reminded => self.was_reminded = true,
            DecisionEvent::Superseded => self.is_superseded = true,
            DecisionEvent::Kept(kept) => {
                self.kept_under.push((kept.policy_version, kept.policy.digest));
                self.deputies = kept.deputies;
            }
            // It is evidence for the redemption that follows.
            DecisionEvent::Rechecked(_) => {}
            DecisionEvent::Claimed { attempt } => {
                self.claim = Some((deed(Vec::new(), String::new()), attempt))
            }
            DecisionEvent::Forgotten { reason } => self.forgotten = Some(deed(Vec::new(), reason)),
            DecisionEvent::Continued { round } => self.rounds = round,
            _ => return Err(FoldError::UnknownEvent),
        }
        self.changed = at;
        Ok(())
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn addendum(&self) -> &Addendum {
        &self.addendum
    }

    /// The version of its policy that must be the active one for it to be used, and its digest. One
    /// that no policy made has none, and nor has one that is recorded as superseded.
    pub fn version(&self) -> Option<(&str, &str)> {
        let own = self
            .terms
            .policy
            .as_ref()
            .map(|origin| (self.terms.record.policy_version.as_str(), origin.digest.as_str()));
        let kept =
            self.kept_under.last().map(|(version, digest)| (version.as_str(), digest.as_str()));
        kept.or(own).filter(|_| !self.is_superseded)
    }

    /// Whether its own log says so. [`PolicySet::supersedes`](super::PolicySet::supersedes) may know sooner.
    pub fn is_recorded_as_superseded(&self) -> bool {
        self.is_superseded
    }

    /// The later versions under which it was kept open.
    pub fn kept_under(&self) -> impl Iterator<Item = &String> {
        self.kept_under.iter().map(|(version, _)| version)
    }

    /// The roles that read it, deputies included.
    pub fn reader_roles(&self) -> impl Iterator<Item = &String> {
        self.terms.reader_roles.iter().chain(self.deputies.values().flatten())
    }

    /// Whether its rules gave no answer, since an input could not be worked out.
    pub fn lacks_an_input(&self) -> bool {
        let observed = self.addendum.would_be.as_ref().map(|would_be| &would_be.reason_codes);
        *observed.unwrap_or(&self.terms.record.reason_codes) == [INPUT_UNAVAILABLE]
    }

    pub fn forgotten(&self) -> Option<&Deed> {
        self.forgotten.as_ref()
    }

    /// The decision beside which its temporary values are kept, until they are forgotten.
    pub fn temporary_holder(&self) -> Option<&str> {
        let original = self.terms.overrides.as_ref().map(|made| made.decision_id.as_str());
        (self.addendum.temporary.is_some() && self.forgotten.is_none())
            .then(|| original.unwrap_or(self.id()))
    }

    /// The events that forget it. Nobody may approve what they can no longer read, so it is cancelled first.
    pub fn forget(&self, reason: &str) -> impl Iterator<Item = DecisionEvent> + use<> {
        let cancelled = self
            .status
            .is_open()
            .then(|| DecisionEvent::Cancelled { reason: "its values were forgotten".to_owned() });
        let forgotten = self
            .forgotten
            .is_none()
            .then(|| DecisionEvent::Forgotten { reason: reason.to_owned() });
        cancelled.into_iter().chain(forgotten)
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

    /// Whether a review of it has been closed.
    pub fn was_reviewed(&self) -> bool {
        self.reviews.iter().any(|review| review.closed.is_some())
    }

    /// The oldest first. Only the last can be open.
    pub fn reviews(&self) -> &[Review] {
        &self.reviews
    }

    pub fn is_readable_by(&self, caller: Caller<'_>) -> bool {
        let has_a_part = caller.reads_all()
            || caller.actor.person == self.terms.requester.person
            || self.reader_roles().any(|role| caller.roles.contains(role));
        has_a_part && caller.has_tenant(&self.terms.action.tenant_ref)
    }

    /// Whether `action` is the one that was decided, also in what was redacted.
    pub fn is_about(&self, action: &Action, key: &dyn KeyedHash) -> bool {
        let Fingerprint { hash, problems } =
            Fingerprint::new(action, &self.terms.numbers, &self.addendum.numbers, key);
        // A policy that only observes lets invalid parameters pass.
        (problems.is_empty() || self.addendum.would_be.is_some())
            && hash == Edition::of(&self.terms).1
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
}

/// Whether an entry moves its decision towards running, and so must be stored before that expires.
pub fn grants(entry: &Entry) -> bool {
    use DecisionEvent::*;
    matches!(entry.event, Approved { .. } | Redeemed { .. } | Overridden { .. })
}
