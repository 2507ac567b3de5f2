//! A session's state and its clocks, which are the same in every mode.

use macp_types::{Timestamp, wire::SessionState};

use super::{Reason, Resumed, SessionEvent, TimerEvent};
use crate::log::Record;

/// One more resume than this expires a session, which bounds the records that take no ordinal.
pub const MAX_RESUMES: u32 = 1024;

/// A request to change a session's state from outside its history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Cancel,
    Suspend,
    Resume,
}

/// Small enough to copy, so the effect of a record can be known before it is appended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifecycle {
    state: SessionState,
    /// While suspended, the deadline from before, which cannot fire.
    deadline: Timestamp,
    /// When the mode's timer fires. A suspension moves it as it moves the deadline.
    timer: Option<Timestamp>,
    suspended_at: Timestamp,
    /// How much longer the session may spend suspended, as of the last resume.
    suspension_left_ms: i64,
    resumes: u32,
}

pub(super) enum Due {
    Expiry(SessionEvent),
    Timer(Timestamp),
}

impl Lifecycle {
    pub fn state(&self) -> SessionState {
        self.state
    }

    pub fn deadline(&self) -> Timestamp {
        self.deadline
    }

    /// The first moment at which something happens without anyone sending anything.
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        let timer = self.timer.filter(|_| self.state == SessionState::Open);
        self.expires().into_iter().chain(timer).min()
    }

    pub(crate) fn apply(&mut self, record: &Record<SessionEvent>) {
        self.state = record.event.state();
        match &record.event {
            SessionEvent::Started(started) => {
                self.deadline = Timestamp(started.deadline_unix_ms);
                self.suspension_left_ms = started.max_suspend_ms;
            }
            SessionEvent::Accepted(accepted) => match &accepted.timer {
                Some(TimerEvent::Set(timer)) => self.timer = Some(record.at.plus(timer.after_ms)),
                Some(TimerEvent::Cleared(())) => self.timer = None,
                None => {}
            },
            SessionEvent::Suspended(_) => self.suspended_at = record.at,
            SessionEvent::Resumed(resumed) => {
                let pause = record.at.since(self.suspended_at);
                self.deadline = record.at.plus(resumed.banked_ms);
                self.timer = self.timer.map(|timer| timer.plus(pause));
                self.suspension_left_ms = self.suspension_left_ms.saturating_sub(pause);
                self.resumes += 1;
            }
            SessionEvent::Discarded(summary) => {
                self.deadline = Timestamp(summary.metadata.expires_at_unix_ms)
            }
            SessionEvent::Cancelled(_)
            | SessionEvent::Expired(_)
            | SessionEvent::ReceiptIssued(_)
            | SessionEvent::GateAsked(_)
            | SessionEvent::GateRefused(_) => {}
        }
    }

    /// Expiry comes first: a session that is past its deadline accepts nothing, even from the server.
    pub(super) fn due(&self, now: Timestamp) -> Option<Due> {
        if self.expires().is_some_and(|expires| now >= expires) {
            return Some(Due::Expiry(expired(match self.state {
                SessionState::Suspended => "suspended for longer than `max_suspend_ms`",
                _ => "the TTL ran out",
            })));
        }
        self.timer.filter(|timer| self.state == SessionState::Open && now >= *timer).map(Due::Timer)
    }

    /// The event that `control` causes, if the state allows it.
    pub(super) fn control(&self, control: Control, reason: &str) -> Option<SessionEvent> {
        let reason = reason.to_owned();
        match (self.state, control) {
            (SessionState::Open | SessionState::Suspended, Control::Cancel) => {
                Some(SessionEvent::Cancelled(Reason { reason }))
            }
            (SessionState::Open, Control::Suspend) => {
                Some(SessionEvent::Suspended(Reason { reason }))
            }
            (SessionState::Suspended, Control::Resume) if self.resumes >= MAX_RESUMES => {
                Some(expired("resumed too many times"))
            }
            (SessionState::Suspended, Control::Resume) => {
                let banked_ms = self.deadline.since(self.suspended_at);
                Some(SessionEvent::Resumed(Resumed { reason, banked_ms }))
            }
            _ => None,
        }
    }

    /// Both limits are inclusive, so a session expires a millisecond after either.
    pub(crate) fn expires(&self) -> Option<Timestamp> {
        match self.state {
            SessionState::Open => Some(self.deadline.plus(1)),
            SessionState::Suspended => {
                Some(self.suspended_at.plus(self.suspension_left_ms).plus(1))
            }
            _ => None,
        }
    }
}

fn expired(reason: &str) -> SessionEvent {
    SessionEvent::Expired(Reason { reason: reason.to_owned() })
}
