//! Intersecting sorted lists, from the top down. Each group of lists jumps straight to where another
//! has got to, so the cost follows how often they take turns, and not how long they are.

use std::collections::{BinaryHeap, binary_heap::PeekMut};

use rusqlite::Result;

use crate::log::IndexEntry;

pub(super) type Place = (i64, i64);

/// Where a list stands until it is first read.
const UNREAD: Place = (i64::MAX, i64::MAX);

pub(super) enum Step {
    /// Each group has a list with this place.
    Found(Place),
    Moved,
    Ended,
}

pub(super) struct Leapfrog {
    /// Each list with its highest place that has not been passed.
    groups: Vec<BinaryHeap<(Place, IndexEntry)>>,
    turn: usize,
    /// How many groups in a row have had `bound`.
    agreeing: usize,
    bound: Place,
}

impl Leapfrog {
    /// It finds `bound` and what lies below.
    pub(super) fn new(bound: Place) -> Self {
        Self { groups: Vec::new(), turn: 0, agreeing: 0, bound }
    }

    /// From now on, a place must also be in one of these lists.
    pub(super) fn require(&mut self, any_of: impl IntoIterator<Item = IndexEntry>) {
        self.groups.push(any_of.into_iter().map(|list| (UNREAD, list)).collect());
        self.agreeing = 0;
    }

    /// Passes over every place above `bound`.
    pub(super) fn skip_to(&mut self, bound: Place) {
        (self.bound, self.agreeing) = (self.bound.min(bound), 0);
    }

    /// Gives the next group its turn. `seek` finds a list's highest place up to a bound.
    pub(super) fn step(
        &mut self,
        mut seek: impl FnMut(IndexEntry, Place) -> Result<Option<Place>>,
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
        self.skip_to((place.0, place.1.saturating_sub(1)));
        Ok(Step::Found(place))
    }
}
