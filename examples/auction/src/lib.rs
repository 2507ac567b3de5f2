//! A sealed-bid auction. Every participant reads every message, so a bid is a hash until bidding closes.
//!
//! ```text
//! Lot -> Bid... -> Close -> Reveal... -> Award -> Commitment
//! ```

use std::{cmp::Reverse, collections::BTreeMap};

use macp_modes::{Mode, Role, Spec, Turn};
use macp_types::{
    AgentId, Refusal, Timestamp, ensure,
    facts::{Facts, Outcome},
    refuse,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use wire::{AwardPayload, BidPayload, ClosePayload, LotPayload, RevealPayload};

/// The messages of `auction.proto`.
#[allow(clippy::pedantic, clippy::expect_used, clippy::unwrap_used)]
pub mod wire {
    const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    include!(concat!(env!("OUT_DIR"), "/example.auction.v1.rs"));
}

pub const MODE: &str = "ext.auction.v1";

/// What a bidder sends in place of an amount. It covers the bidder's name, so nobody can copy it.
pub fn seal(bidder: &str, amount: u64, salt: &str) -> String {
    hex::encode(Sha256::digest(format!("{bidder}\n{amount}\n{salt}\n")))
}

/// What a policy for this mode may say.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rules {
    /// The winner pays the next best bid, or else the reserve.
    second_price: bool,
    /// After the close, a bidder who stays silent holds up the others for this long.
    reveal_ms: u32,
}

impl Default for Rules {
    fn default() -> Self {
        Self { second_price: false, reveal_ms: 60_000 }
    }
}

pub enum Message {
    Lot(LotPayload),
    Bid(BidPayload),
    Close(ClosePayload),
    Reveal(RevealPayload),
    Award(AwardPayload),
}

/// The state of one session.
#[derive(Default, Serialize)]
pub struct Auction {
    /// Nothing until the lot is offered.
    reserve: Option<u64>,
    bids: BTreeMap<AgentId, Bid>,
    closed_at: Option<Timestamp>,
    winner: Option<String>,
}

#[derive(Serialize)]
struct Bid {
    seal: String,
    /// The earlier of two equal bids wins.
    place: usize,
    amount: Option<u64>,
}

impl Mode for Auction {
    type Rules = Rules;
    type Message = Message;

    fn spec() -> Spec<Message> {
        Spec::new(MODE, "Sealed-bid auction", "The best of some secret bids wins a lot.")
            .message("Lot", Role::Initiator, Message::Lot)
            .message("Bid", Role::Member, Message::Bid)
            .message("Close", Role::Initiator, Message::Close)
            .message("Reveal", Role::Member, Message::Reveal)
            .message("Award", Role::Initiator, Message::Award)
    }

    fn decide(&self, turn: &Turn<'_, Rules>, message: &Message) -> Result<(), Refusal> {
        let (sender, is_open) = (turn.sender, self.reserve.is_some() && self.closed_at.is_none());
        match message {
            Message::Lot(_) => {
                ensure!(self.reserve.is_none(), InvalidEnvelope, "this session already has its lot")
            }
            Message::Bid(bid) => {
                ensure!(sender != turn.parties.initiator(), Forbidden, "the seller may not bid");
                ensure!(is_open, InvalidEnvelope, "bidding is not open");
                ensure!(
                    !self.bids.contains_key(sender),
                    InvalidEnvelope,
                    "{} has already bid",
                    sender
                );
                ensure!(bid.seal.len() == 64, InvalidEnvelope, "`seal` is not a SHA-256 in hex");
            }
            Message::Close(_) => ensure!(is_open, InvalidEnvelope, "bidding is not open"),
            Message::Reveal(RevealPayload { amount, salt }) => {
                ensure!(self.is_revealing(turn), InvalidEnvelope, "it is not the time to reveal");
                let sealed = self.bids.get(sender).filter(|it| it.amount.is_none());
                let matches = sealed.is_some_and(|it| it.seal == seal(sender, *amount, salt));
                ensure!(matches, InvalidEnvelope, "{} has no sealed bid that this opens", sender);
            }
            Message::Award(award) => {
                ensure!(self.winner.is_none(), InvalidEnvelope, "the lot is already awarded");
                let unsold = || refuse!(InvalidEnvelope, "no bid has met the reserve");
                let (winner, price) = self.sale(turn)?.ok_or_else(unsold)?;
                let is_right = *winner == award.winner && price == award.price;
                ensure!(is_right, InvalidEnvelope, "the lot goes to {} for {price}", winner);
            }
        }
        Ok(())
    }

    fn apply(&mut self, turn: &Turn<'_, Rules>, message: Message) {
        match message {
            Message::Lot(lot) => self.reserve = Some(lot.reserve),
            Message::Bid(BidPayload { seal }) => {
                let bid = Bid { seal, place: self.bids.len(), amount: None };
                self.bids.insert(turn.sender.clone(), bid);
            }
            Message::Close(_) => self.closed_at = Some(turn.at),
            Message::Reveal(reveal) => {
                self.bids
                    .entry(turn.sender.clone())
                    .and_modify(|it| it.amount = Some(reveal.amount));
            }
            Message::Award(award) => self.winner = Some(award.winner),
        }
    }

    fn ready(&self, turn: &Turn<'_, Rules>, outcome: Outcome) -> Result<Facts<'_>, Refusal> {
        match outcome {
            Outcome::Positive => {
                ensure!(self.winner.is_some(), InvalidEnvelope, "the lot is not awarded")
            }
            Outcome::Negative => {
                ensure!(self.sale(turn)?.is_none(), InvalidEnvelope, "a bid has met the reserve")
            }
        }
        Ok(Facts::None)
    }
}

impl Auction {
    fn is_revealing(&self, turn: &Turn<'_, Rules>) -> bool {
        let in_time =
            self.closed_at.is_some_and(|it| turn.at < it.plus(turn.rules.reveal_ms.into()));
        in_time && self.bids.values().any(|it| it.amount.is_none())
    }

    /// Who wins and what they pay, once that can no longer change.
    fn sale(&self, turn: &Turn<'_, Rules>) -> Result<Option<(&AgentId, u64)>, Refusal> {
        let is_settled = self.closed_at.is_some() && !self.is_revealing(turn);
        ensure!(is_settled, InvalidEnvelope, "some bids are yet to be made or revealed");
        let reserve = self.reserve.unwrap_or_default();
        let good = |(bidder, bid): (_, &Bid)| {
            Some((bid.amount.filter(|it| *it >= reserve)?, Reverse(bid.place), bidder))
        };
        let mut ranked: Vec<_> = self.bids.iter().filter_map(good).collect();
        ranked.sort();
        Ok(ranked.pop().map(|(best, _, winner)| {
            let next = ranked.last().map_or(reserve, |(amount, ..)| *amount);
            (winner, if turn.rules.second_price { next } else { best })
        }))
    }
}
