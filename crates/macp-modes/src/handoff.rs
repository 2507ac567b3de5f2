//! Handoff (RFC-MACP-0010): the initiator offers a responsibility to one member at a time.

use std::collections::BTreeMap;

use macp_types::{
    AgentId, Parties, Refusal, Timestamp, ensure,
    facts::{Facts, Outcome, Subject},
    mode_id, refuse,
    rules::HandoffRules,
    wire::handoff::{
        HandoffAcceptPayload, HandoffContextPayload, HandoffDeclinePayload, HandoffOfferPayload,
    },
};
use prost::Message as _;
use serde::Serialize;

use crate::{
    Mode,
    Role::{Initiator, Member},
    Spec, Timer, TimerChange, Turn,
    mode::own_name,
};

const ACCEPT: &str = "HandoffAccept";
const IMPLICIT_ID_PREFIX: &str = "implicit-accept:";

#[derive(Default, Serialize)]
pub(crate) struct Handoff {
    /// At most one for each member, since nobody is asked again after declining.
    offers: BTreeMap<String, Offer>,
    contexts: BTreeMap<String, Vec<Context>>,
    /// The accepted offer, and how many contexts it had by then.
    #[serde(skip)]
    accepted: Option<(String, usize)>,
}

#[derive(Serialize)]
struct Offer {
    handoff_id: String,
    target_participant: AgentId,
    scope: String,
    reason: String,
    offered_by: AgentId,
    disposition: Disposition,
    accepted_by: Option<AgentId>,
    declined_by: Option<AgentId>,
    outcome_reason: Option<String>,
    offered_at_ms: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
enum Disposition {
    Offered,
    Accepted,
    Declined,
}

#[derive(Serialize)]
struct Context {
    content_type: String,
    #[serde(rename = "context")]
    content: Vec<u8>,
    sender: AgentId,
}

pub(crate) enum Message {
    Offer(HandoffOfferPayload),
    Context(HandoffContextPayload),
    Accept(HandoffAcceptPayload),
    Decline(HandoffDeclinePayload),
}

impl Handoff {
    fn offer(&self, id: &str) -> Result<&Offer, Refusal> {
        self.offers
            .get(id)
            .ok_or_else(|| refuse!(InvalidEnvelope, "no offer {} in this session", id))
    }

    fn none_standing(&self) -> Result<(), Refusal> {
        for Offer { handoff_id: id, disposition, .. } in self.offers.values() {
            ensure!(
                *disposition != Disposition::Offered,
                InvalidEnvelope,
                "offer {} is pending",
                id
            );
            ensure!(
                *disposition != Disposition::Accepted,
                InvalidEnvelope,
                "offer {} was accepted",
                id
            );
        }
        Ok(())
    }

    fn may_answer(
        &self,
        id: &str,
        sender: &AgentId,
        field: &str,
        named: &str,
    ) -> Result<(), Refusal> {
        let Offer { target_participant: target, disposition, .. } = self.offer(id)?;
        ensure!(target == sender, Forbidden, "offer {} is for {}, not for {}", id, target, sender);
        own_name(field, named, sender)?;
        let pending = *disposition == Disposition::Offered;
        ensure!(pending, InvalidEnvelope, "offer {} was already answered", id);
        Ok(())
    }
}

impl Mode for Handoff {
    type Rules = HandoffRules;
    type Message = Message;

    fn spec() -> Spec<Message> {
        Spec::new(mode_id::HANDOFF, "Handoff Mode", "A responsibility passes to another member.")
            .describe(|mode| {
                mode.participant_model = "delegated".into();
                mode.determinism_class = "context-frozen".into();
            })
            .message("HandoffOffer", Initiator, Message::Offer)
            .message("HandoffContext", Member, Message::Context)
            .message(ACCEPT, Member, Message::Accept)
            .message("HandoffDecline", Member, Message::Decline)
            .reserve_message_ids(IMPLICIT_ID_PREFIX)
    }

    fn check_parties(parties: &Parties) -> Result<(), Refusal> {
        ensure!(
            parties.is_member(parties.initiator()) && parties.roster().len() >= 2,
            InvalidEnvelope,
            "a handoff needs the initiator and at least one other among its participants"
        );
        Ok(())
    }

    fn decide(&self, turn: &Turn<'_, HandoffRules>, message: &Message) -> Result<(), Refusal> {
        let sender = turn.sender;
        match message {
            Message::Offer(HandoffOfferPayload {
                handoff_id: id,
                target_participant: target,
                ..
            }) => {
                ensure!(!id.is_empty(), InvalidEnvelope, "`handoff_id` is empty");
                ensure!(
                    !self.offers.contains_key(id),
                    InvalidEnvelope,
                    "offer {} already exists",
                    id
                );
                let other = turn.parties.is_member(target) && sender != target;
                ensure!(other, InvalidEnvelope, "the target {} is not another participant", target);
                self.none_standing()?;
                let asked = self.offers.values().any(|offer| offer.target_participant == *target);
                ensure!(!asked, InvalidEnvelope, "{} already declined an offer", target);
                Ok(())
            }
            Message::Context(HandoffContextPayload { handoff_id: id, .. }) => {
                let owner = &self.offer(id)?.offered_by;
                ensure!(owner == sender, Forbidden, "only {} may add context to {}", owner, id);
                Ok(())
            }
            Message::Accept(accept) => {
                ensure!(!accept.implicit, InvalidEnvelope, "only the server may set `implicit`");
                self.may_answer(&accept.handoff_id, sender, "accepted_by", &accept.accepted_by)
            }
            Message::Decline(decline) => {
                self.may_answer(&decline.handoff_id, sender, "declined_by", &decline.declined_by)
            }
        }
    }

    fn apply(&mut self, turn: &Turn<'_, HandoffRules>, message: Message) {
        let sender = turn.sender.clone();
        match message {
            Message::Offer(HandoffOfferPayload {
                handoff_id,
                target_participant,
                scope,
                reason,
            }) => {
                let offer = Offer {
                    handoff_id: handoff_id.clone(),
                    target_participant: AgentId::new(target_participant),
                    scope,
                    reason,
                    offered_by: sender,
                    disposition: Disposition::Offered,
                    accepted_by: None,
                    declined_by: None,
                    outcome_reason: None,
                    offered_at_ms: turn.at,
                };
                self.offers.insert(handoff_id, offer);
            }
            Message::Context(HandoffContextPayload { handoff_id, content_type, context }) => {
                let context = Context { content_type, content: context, sender };
                self.contexts.entry(handoff_id).or_default().push(context);
            }
            Message::Accept(accept) => {
                let contexts = self.contexts.get(&accept.handoff_id).map_or(0, Vec::len);
                self.accepted = Some((accept.handoff_id.clone(), contexts));
                if let Some(offer) = self.offers.get_mut(&accept.handoff_id) {
                    offer.disposition = Disposition::Accepted;
                    offer.accepted_by = Some(sender);
                    offer.outcome_reason = Some(accept.reason);
                }
            }
            Message::Decline(decline) => {
                if let Some(offer) = self.offers.get_mut(&decline.handoff_id) {
                    offer.disposition = Disposition::Declined;
                    offer.declined_by = Some(sender);
                    offer.outcome_reason = Some(decline.reason);
                }
            }
        }
    }

    fn ready(&self, _: &Turn<'_, HandoffRules>, outcome: Outcome) -> Result<Facts<'_>, Refusal> {
        match outcome {
            Outcome::Positive => {
                ensure!(self.accepted.is_some(), InvalidEnvelope, "no offer has been accepted");
            }
            Outcome::Negative => self.none_standing()?,
        }
        Ok(Facts::None)
    }

    fn candidate_subjects(&self) -> Vec<&[u8]> {
        self.contexts.values().flatten().map(|context| context.content.as_slice()).collect()
    }

    fn subject(&self, _: &Turn<'_, HandoffRules>) -> Subject<'_> {
        let (id, contexts) = self.accepted.as_ref().ok_or("no offer has been accepted")?;
        let last = contexts.checked_sub(1).and_then(|last| self.contexts.get(id)?.get(last));
        Ok(&last.ok_or("the offer had no context when it was accepted")?.content)
    }

    fn timer(turn: &Turn<'_, HandoffRules>, message: &Message) -> Option<TimerChange> {
        let timeout = turn.rules.acceptance.implicit_accept_timeout_ms;
        match message {
            _ if timeout == 0 => None,
            Message::Offer(offer) => Some(TimerChange::Set(implicit_accept(offer, timeout))),
            Message::Accept(_) | Message::Decline(_) => Some(TimerChange::Clear),
            Message::Context(_) => None,
        }
    }
}

fn implicit_accept(offer: &HandoffOfferPayload, timeout_ms: u64) -> Timer {
    let accept = HandoffAcceptPayload {
        handoff_id: offer.handoff_id.clone(),
        accepted_by: offer.target_participant.clone(),
        reason: "implicit accept (timeout)".into(),
        implicit: true,
    };
    Timer {
        after_ms: timeout_ms.try_into().unwrap_or(i64::MAX),
        sender: AgentId::new(&offer.target_participant),
        message_type: ACCEPT,
        message_id: format!("{IMPLICIT_ID_PREFIX}{}", offer.handoff_id),
        payload: accept.encode_to_vec(),
    }
}
