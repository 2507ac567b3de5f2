//! Which refused attempts a decision keeps as evidence. Its history is read whole for each request,
//! so there is a bound; but nobody may use that up to hide someone else's attempt.

use macp_types::gate::{Actor, Attempt, GateCode, RefusedAttempt, Utc};

/// Up to this many, every refusal is kept.
const MAX_REPEATED: usize = 32;
/// Past that, the first of each person, attempt and code is kept, up to this many from readers who
/// had no right to try, and as many again from those who had.
const MAX_DISTINCT: usize = 128;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Refusals(Vec<(Option<Actor>, Utc, Attempt, GateCode)>);

impl Refusals {
    pub(super) fn add(&mut self, by: Option<&Actor>, at: Utc, attempt: Attempt, code: GateCode) {
        self.0.push((by.cloned(), at, attempt, code));
    }

    pub(super) fn into_view(self) -> Vec<RefusedAttempt> {
        self.0
            .into_iter()
            .map(|(by, at, attempt, code)| RefusedAttempt::new(attempt, code, by, at))
            .collect()
    }

    pub(super) fn has_room_for(&self, by: &Actor, attempt: Attempt, code: GateCode) -> bool {
        let had_no_right =
            |code| matches!(code, GateCode::Forbidden | GateCode::OverrideNotAllowed);
        let alike = self.0.iter().filter(|(.., kept)| had_no_right(*kept) == had_no_right(code));
        let is_repeat = self.0.iter().any(|(earlier, _, tried, answer)| {
            earlier.as_ref().is_some_and(|earlier| earlier.person == by.person)
                && (*tried, *answer) == (attempt, code)
        });
        // Someone who may not even read the decision leaves no trace in it.
        code != GateCode::NotFound
            && alike.count() < if is_repeat { MAX_REPEATED } else { MAX_DISTINCT }
    }
}
