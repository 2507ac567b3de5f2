//! Intersecting sorted lists, from the top down. Each group of lists jumps straight to where another
//! has got to, so the cost follows how often they take turns, and not how long they are.

use std::collections::{BinaryHeap, binary_heap::PeekMut};

use rusqlite::Result;

pub(super) type Place = (i64, i64);

/// Where a list stands until it is first read.
const UNREAD: Place = (i64::MAX, i64::MAX);

pub(super) enum Step {
    /// Each group has a list with this place.
    Found(Place),
    Moved,
    Ended,
}

pub(super) struct Leapfrog<List> {
    /// Each list with its highest place that has not been passed.
    groups: Vec<BinaryHeap<(Place, List)>>,
    turn: usize,
    /// How many groups in a row have had `bound`.
    agreeing: usize,
    bound: Place,
}

impl<List: Copy + Ord> Leapfrog<List> {
    /// It finds `bound` and what lies below.
    pub(super) fn new(bound: Place) -> Self {
        Self { groups: Vec::new(), turn: 0, agreeing: 0, bound }
    }

    /// From now on, a place must also be in one of these lists.
    pub(super) fn require(&mut self, any_of: impl IntoIterator<Item = List>) {
        self.groups.push(any_of.into_iter().map(|list| (UNREAD, list)).collect());
        self.agreeing = 0;
    }

    /// Gives the next group its turn. `seek` finds a list's highest place up to a bound.
    pub(super) fn step(
        &mut self,
        mut seek: impl FnMut(List, Place) -> Result<Option<Place>>,
    ) -> Result<Step> {
        let Some(group) = self.groups.get_mut(self.turn) else { return Ok(Step::Ended) };
        let place = loop {
            let Some(mut highest) = group.peek_mut() else { return Ok(Step::Ended) };
            let (place, list) = *highest;
            if place <= self.bound {
                break place;
            }
            match seek(list, self.bound)? {
                Some(place) => highest.0 = place,
                None => drop(PeekMut::pop(highest)),
            }
        };
        self.turn = (self.turn + 1) % self.groups.len();
        self.agreeing = if place == self.bound { self.agreeing + 1 } else { 1 };
        self.bound = place;
        if self.agreeing < self.groups.len() {
            return Ok(Step::Moved);
        }
        (self.bound.1, self.agreeing) = (place.1.saturating_sub(1), 0);
        Ok(Step::Found(place))
    }
}
