//! A sealed-bid auction. Every participant reads every message, so a bid is a hash until bidding closes.
//!
//! ```text
//! Lot -> Bid... -> Close -> Reveal... -> (Lapse) -> Award -> Commitment
//! ```

use std::{cmp::Reverse, collections::BTreeMap, num::NonZeroU32};

use macp_modes::{Mode, Role, Spec, Timer, TimerChange, Turn};
use macp_types::{
    AgentId, Refusal, ensure,
    facts::{Facts, Outcome, Subject},
    refuse,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use wire::{AwardPayload, BidPayload, ClosePayload, LapsePayload, LotPayload, RevealPayload};

/// The messages of `auction.proto`.
#[allow(clippy::pedantic, clippy::expect_used, clippy::unwrap_used)]
pub mod wire {
    const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    include!(concat!(env!("OUT_DIR"), "/example.auction.v1.rs"));
}

pub const MODE: &str = "ext.auction.v1";
const LAPSE_ID: &str = "auction:lapse";

/// What a bidder sends in place of an amount. It covers the bidder's name, so nobody can copy it.
/// The salt must be random and used once, or others can guess the amount.
pub fn seal(bidder: &str, amount: u64, salt: &str) -> String {
    hex::encode(Sha256::digest(format!("{bidder}\n{amount}\n{salt}\n")))
}

/// What a policy for this mode may say.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// The winner pays the next best bid, or else the reserve.
    second_price: bool,
    /// After the close, a bidder who stays silent holds up the others for this long. A minute, if absent.
    reveal_ms: Option<NonZeroU32>,
}

pub enum Message {
    Lot(LotPayload),
    Bid(BidPayload),
    Close(ClosePayload),
    Reveal(RevealPayload),
    Lapse(LapsePayload),
    Award(AwardPayload),
}

/// The state of one session.
#[derive(Default, Serialize)]
pub struct Auction {
    phase: Phase,
    item: String,
    reserve: u64,
    bids: BTreeMap<AgentId, Bid>,
    /// The sale, as an action for the gate.
    award: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
enum Phase {
    #[default]
    Waiting,
    Bidding,
    Revealing,
    Lapsed,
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
            .message("Lapse", Role::Initiator, Message::Lapse)
            .message("Award", Role::Initiator, Message::Award)
            .reserve_message_ids(LAPSE_ID)
    }

    fn decide(&self, turn: &Turn<'_, Rules>, message: &Message) -> Result<(), Refusal> {
        let (sender, is_open) = (turn.sender, self.phase == Phase::Bidding);
        match message {
            Message::Lot(lot) => {
                ensure!(
                    self.phase == Phase::Waiting,
                    InvalidEnvelope,
                    "this session already has its lot"
                );
                ensure!(!lot.item.is_empty(), InvalidEnvelope, "`item` is empty");
            }
            Message::Bid(BidPayload { seal }) => {
                ensure!(sender != turn.parties.initiator(), Forbidden, "the seller may not bid");
                ensure!(is_open, InvalidEnvelope, "bidding is not open");
                ensure!(
                    !self.bids.contains_key(sender),
                    InvalidEnvelope,
                    "{} has already bid",
                    sender
                );
                let is_hash = hex::decode(seal)
                    .is_ok_and(|bytes| bytes.len() == 32 && hex::encode(bytes) == *seal);
                ensure!(is_hash, InvalidEnvelope, "`seal` is not a SHA-256 in lowercase hex");
            }
            Message::Close(_) => ensure!(is_open, InvalidEnvelope, "bidding is not open"),
            Message::Reveal(RevealPayload { amount, salt }) => {
                ensure!(
                    self.phase == Phase::Revealing,
                    InvalidEnvelope,
                    "it is not the time to reveal"
                );
                let sealed = self.bids.get(sender).filter(|bid| bid.amount.is_none());
                let matches = sealed.is_some_and(|bid| bid.seal == seal(sender, *amount, salt));
                ensure!(matches, InvalidEnvelope, "{} has no sealed bid that this opens", sender);
            }
            Message::Lapse(_) => return Err(refuse!(Forbidden, "only the server sends a Lapse")),
            Message::Award(award) => {
                ensure!(self.award.is_none(), InvalidEnvelope, "the lot is already awarded");
                let unsold = || refuse!(InvalidEnvelope, "no bid has met the reserve");
                let (winner, price) = self.sale(turn.rules)?.ok_or_else(unsold)?;
                let is_right = *winner == award.winner && price == award.price;
                ensure!(is_right, InvalidEnvelope, "the lot goes to {} for {price}", winner);
            }
        }
        Ok(())
    }

    fn apply(&mut self, turn: &Turn<'_, Rules>, message: Message) {
        match message {
            Message::Lot(LotPayload { item, reserve }) => {
                (self.phase, self.item, self.reserve) = (Phase::Bidding, item, reserve)
            }
            Message::Bid(BidPayload { seal }) => {
                let bid = Bid { seal, place: self.bids.len(), amount: None };
                self.bids.insert(turn.sender.clone(), bid);
            }
            Message::Close(_) => self.phase = Phase::Revealing,
            Message::Reveal(reveal) => {
                self.bids
                    .entry(turn.sender.clone())
                    .and_modify(|bid| bid.amount = Some(reveal.amount));
            }
            Message::Lapse(_) => self.phase = Phase::Lapsed,
            Message::Award(AwardPayload { winner, price }) => {
                let action = json!({
                    "taskType": "sale", "tenantRef": turn.sender, "toolRef": "auction.settle",
                    "resource": self.item, "parameters": { "winner": winner, "price": price },
                });
                self.award = Some(action.to_string());
            }
        }
    }

    /// A timer stands still during a suspension, so the seller cannot use one to shut a bidder out.
    fn timer(turn: &Turn<'_, Rules>, message: &Message) -> Option<TimerChange> {
        match message {
            Message::Close(_) => Some(TimerChange::Set(Timer {
                after_ms: turn.rules.reveal_ms.map_or(60_000, |millis| millis.get().into()),
                sender: turn.sender.clone(),
                message_type: "Lapse",
                message_id: LAPSE_ID.into(),
                payload: Vec::new(),
            })),
            Message::Award(_) => Some(TimerChange::Clear),
            _ => None,
        }
    }

    fn ready(&self, turn: &Turn<'_, Rules>, outcome: Outcome) -> Result<Facts<'_>, Refusal> {
        match outcome {
            Outcome::Positive => {
                ensure!(self.award.is_some(), InvalidEnvelope, "the lot is not awarded")
            }
            Outcome::Negative => ensure!(
                self.sale(turn.rules)?.is_none(),
                InvalidEnvelope,
                "a bid has met the reserve"
            ),
        }
        Ok(Facts::None)
    }

    fn subject(&self, _: &Turn<'_, Rules>) -> Subject<'_> {
        self.award.as_deref().map(str::as_bytes).ok_or("the lot is not awarded")
    }
}

impl Auction {
    /// Who wins and what they pay, once that can no longer change.
    fn sale(&self, rules: &Rules) -> Result<Option<(&AgentId, u64)>, Refusal> {
        let all_revealed =
            self.phase == Phase::Revealing && self.bids.values().all(|bid| bid.amount.is_some());
        ensure!(
            all_revealed || self.phase == Phase::Lapsed,
            InvalidEnvelope,
            "some bids are yet to be made or revealed"
        );
        let good = |(bidder, bid): (_, &Bid)| {
            Some((bid.amount.filter(|amount| *amount >= self.reserve)?, Reverse(bid.place), bidder))
        };
        let mut ranked: Vec<_> = self.bids.iter().filter_map(good).collect();
        ranked.sort();
        Ok(ranked.pop().map(|(best, _, winner)| {
            let next = ranked.last().map_or(self.reserve, |(amount, ..)| *amount);
            (winner, if rules.second_price { next } else { best })
        }))
    }
}
