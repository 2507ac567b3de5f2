//! A tally's history, in which each record holds the running total.
//!
//! What a window holds is then the difference between two records, however many lie between. Each
//! record also remembers where its own window began, so the next search is short, or not needed.

use macp_types::Timestamp;
use prost::Message;

use super::Amount;

/// A redemption, as its tally's stream holds it, so its tags never change.
#[derive(Clone, PartialEq, Message)]
pub struct Counted {
    #[prost(string, tag = 1)]
    pub decision_id: String,
    /// The sum of this and all earlier redemptions.
    #[prost(string, tag = 2)]
    running_total: String,
    /// The last record that was outside this one's window, and the first that was inside.
    #[prost(message, repeated, tag = 3)]
    edge: Vec<StoredMark>,
}

#[derive(Clone, PartialEq, Message)]
struct StoredMark {
    #[prost(uint64, tag = 1)]
    position: u64,
    #[prost(int64, tag = 2)]
    at_unix_ms: i64,
    #[prost(string, tag = 3)]
    running_total: String,
}

/// One record's place and running total. Times never go back along a stream.
#[derive(Clone, Debug)]
struct Mark {
    position: u64,
    at: Timestamp,
    running_total: Amount,
}

impl Mark {
    fn start() -> Self {
        Self { position: 0, at: Timestamp::MIN, running_total: Amount::default() }
    }

    fn of(position: u64, at: Timestamp, running_total: &str) -> Option<Self> {
        Some(Self { position, at, running_total: Amount::parse(running_total)? })
    }

    fn stored(&self) -> StoredMark {
        let running_total = self.running_total.to_string();
        StoredMark { position: self.position, at_unix_ms: self.at.0, running_total }
    }
}

/// The search for where a window begins. Its methods give nothing for a record that makes no sense.
#[derive(Clone, Debug)]
pub struct Window {
    /// What was redeemed at this time or earlier is outside.
    cutoff: Timestamp,
    last: Mark,
    /// The latest record that is known to be outside, and the earliest that is known to be inside.
    outside: Mark,
    inside: Option<Mark>,
    stride: u64,
}

impl Window {
    /// For a tally that has counted nothing.
    pub fn empty() -> Self {
        let start = Mark::start();
        Self { cutoff: start.at, last: start.clone(), outside: start, inside: None, stride: 1 }
    }

    /// For a tally whose last record is this one.
    pub fn ending_in(
        position: u64,
        at: Timestamp,
        last: &Counted,
        cutoff: Timestamp,
    ) -> Option<Self> {
        let mut window =
            Self { cutoff, last: Mark::of(position, at, &last.running_total)?, ..Self::empty() };
        window.narrow(window.last.clone());
        for mark in &last.edge {
            window.narrow(Mark::of(
                mark.position,
                Timestamp(mark.at_unix_ms),
                &mark.running_total,
            )?);
        }
        Some(window)
    }

    /// The position of the record to [see](Self::see) next, until the search is over. The steps
    /// double, so their number grows with the logarithm of how far the window has moved.
    pub fn wanted(&self) -> Option<u64> {
        let gap = self.inside.as_ref()?.position.saturating_sub(self.outside.position);
        (gap > 1).then(|| self.outside.position + self.stride.min(gap / 2))
    }

    pub fn see(&mut self, position: u64, at: Timestamp, record: &Counted) -> Option<()> {
        self.narrow(Mark::of(position, at, &record.running_total)?);
        self.stride = self.stride.saturating_mul(2);
        Some(())
    }

    fn narrow(&mut self, mark: Mark) {
        if mark.at <= self.cutoff {
            if mark.position > self.outside.position {
                self.outside = mark;
            }
        } else if self.inside.as_ref().is_none_or(|inside| mark.position < inside.position) {
            self.inside = Some(mark);
        }
    }

    /// What was redeemed in the window.
    pub fn total(&self) -> Amount {
        &self.last.running_total - &self.outside.running_total
    }

    /// The record that adds `amount` at `now`, which is not before the last.
    pub fn count(&self, decision_id: &str, amount: &Amount, now: Timestamp) -> Counted {
        let running_total = &self.last.running_total + amount;
        let new = Mark { position: self.last.position + 1, at: now, running_total };
        Counted {
            decision_id: decision_id.to_owned(),
            running_total: new.running_total.to_string(),
            edge: vec![self.outside.stored(), self.inside.as_ref().unwrap_or(&new).stored()],
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// The total, the window, and how many records were read beside the last.
    fn search(log: &[(Timestamp, Counted)], cutoff: Timestamp) -> (Window, usize) {
        let Some((at, last)) = log.last() else { return (Window::empty(), 0) };
        let mut window = Window::ending_in(log.len() as u64, *at, last, cutoff).unwrap();
        let mut reads = 0;
        while let Some(position) = window.wanted() {
            let (at, record) = &log[usize::try_from(position).unwrap() - 1];
            window.see(position, *at, record).unwrap();
            reads += 1;
        }
        (window, reads)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_window_holds_what_adding_up_gives(steps in prop::collection::vec((0..4_i64, 0..60_i64, 0..9_u32), 0..80)) {
            let (mut log, mut plain, mut now) = (Vec::new(), Vec::new(), Timestamp(0));
            for (pause, length, amount) in steps {
                now = now.plus(pause);
                let (window, _) = search(&log, now.plus(-length));
                let inside = plain.iter().filter(|(at, _)| *at > now.plus(-length));
                prop_assert_eq!(window.total().to_string(), inside.map(|(_, amount)| amount).sum::<u32>().to_string());
                log.push((now, window.count("d", &Amount::parse(&amount.to_string()).unwrap(), now)));
                plain.push((now, amount));
            }
        }
    }

    #[test]
    fn the_reads_do_not_grow_with_what_the_window_holds() {
        let mut log = Vec::new();
        for now in (0..20_000).map(Timestamp) {
            let (window, reads) = search(&log, now.plus(-10_000));
            assert!(reads <= 1, "{reads} reads at {now:?}");
            log.push((now, window.count("d", &Amount::one(), now)));
        }
        let (window, reads) = search(&log, Timestamp(17_000));
        assert!(window.total().to_string() == "2999" && reads <= 28, "{reads}");
    }
}
