//! Who fills which seat. A person with several roles moves over when that lets one more sit down.

use macp_types::{
    AgentId,
    gate::{RequiredApproval, Seat},
};

/// Always a largest matching of people to seats, so the order of arrival does not matter.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seats(Vec<(String, Option<Occupant>)>);

#[derive(Clone, Debug, PartialEq)]
struct Occupant {
    person: AgentId,
    roles: Vec<String>,
}

impl Seats {
    pub(super) fn new(required: &[RequiredApproval]) -> Self {
        Self(
            required
                .iter()
                .flat_map(|approval| (0..approval.count).map(|_| (approval.role.clone(), None)))
                .collect(),
        )
    }

    /// Says whether one more seat is filled. Someone who fills none now is never needed later.
    pub(super) fn seat(&mut self, person: &AgentId, roles: &[String]) -> bool {
        self.place(
            &Occupant { person: person.clone(), roles: roles.to_vec() },
            &mut vec![false; self.0.len()],
        )
    }

    /// Kuhn's search for an augmenting path.
    fn place(&mut self, occupant: &Occupant, tried: &mut [bool]) -> bool {
        let fits = |role: &String| occupant.roles.contains(role);
        if let Some((_, free)) =
            self.0.iter_mut().find(|(role, taken)| taken.is_none() && fits(role))
        {
            *free = Some(occupant.clone());
            return true;
        }
        for index in 0..self.0.len() {
            let Some((_, Some(sitting))) = self.0.get(index).filter(|(role, _)| fits(role)) else {
                continue;
            };
            if tried.get_mut(index).is_some_and(|tried| !std::mem::replace(tried, true))
                && self.place(&sitting.clone(), tried)
                && let Some((_, seat)) = self.0.get_mut(index)
            {
                *seat = Some(occupant.clone());
                return true;
            }
        }
        false
    }

    pub(super) fn are_filled(&self) -> bool {
        self.0.iter().all(|(_, occupant)| occupant.is_some())
    }

    pub(super) fn view(&self) -> Vec<Seat> {
        let seat = |(role, occupant): &(String, Option<Occupant>)| Seat {
            role: role.clone(),
            filled_by: occupant.as_ref().map(|occupant| occupant.person.clone()),
        };
        self.0.iter().map(seat).collect()
    }
}
