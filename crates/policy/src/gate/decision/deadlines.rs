//! What the passing of time alone does to a decision.

use macp_types::{
    Timestamp,
    gate::{DecisionEvent, Status},
};

use super::Decision;

impl Decision {
    /// The time to judge by: the clock's, unless the clock has gone back since the last entry.
    pub(super) fn time(&self, clock: Timestamp) -> Timestamp {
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
        let overdue = review.map(|review| (review.due_utc.0, DecisionEvent::ReviewOverdue));
        let forgetting = (self.addendum.forget_utc)
            .and_then(|at| Some((at.0, self.forget("the policy keeps them no longer").next()?)));
        let awaits_reminder =
            self.status == Status::Pending && !self.is_superseded && !self.was_reminded;
        let reminder = self
            .addendum
            .remind_utc
            .filter(|_| awaits_reminder)
            .map(|at| (at.0, DecisionEvent::Reminded));
        [expiry, overdue, forgetting, reminder].into_iter().flatten()
    }
}
