//! The `requestState` with which a stateless caller comes back for a further round.
//!
//! It is always the relay's own. Its signature binds it to the requester, the request and a deadline,
//! and the gate's record of the round makes it good for one use.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use macp_types::{Timestamp, gate::CallAnswer, json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::{Exchange, Relay};
use crate::mcp::wire::{Object, RpcError};

/// How long a person has to answer a tool's question.
pub(super) const ANSWER_MS: i64 = 10 * 60 * 1000;

/// How far a request has got, if its server asks for input.
#[derive(Default)]
pub(super) struct Round {
    /// The first is 0.
    pub(super) number: u32,
    /// What the next request to the server carries.
    pub(super) server_state: Option<String>,
    pub(super) responses: Object,
    /// It goes on with a call that the server still has, and that was parked under `state`.
    pub(super) is_parked: bool,
    pub(super) state: String,
    /// The gate has been told the call's outcome.
    pub(super) is_reported: bool,
    /// Only for a request that can have further rounds.
    subject: Option<Subject>,
}

/// What a request was about when it came.
struct Subject {
    name: Option<String>,
    /// Those of the resume tool, which are replaced by the recalled ones.
    arguments: Option<Value>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    decision: Option<CallAnswer>,
    round: u32,
    deadline: i64,
    /// The keys of the input that was asked for.
    keys: Vec<String>,
    server_state: Option<String>,
    /// With the relay's number, so that no two states are alike.
    parked_as: Option<u64>,
}

impl Relay {
    /// The state for the round after an exchange's present one.
    pub(super) fn issue_state(
        &self,
        exchange: &Exchange,
        keys: Vec<String>,
        server_state: Option<String>,
        parked_as: Option<u64>,
    ) -> String {
        let (round, deadline) = (exchange.round.number + 1, self.now.plus(ANSWER_MS).0);
        let claims = Claims {
            decision: exchange.decision().cloned(),
            round,
            deadline,
            keys,
            server_state,
            parked_as,
        };
        let payload = URL_SAFE_NO_PAD.encode(json::of(&claims).to_string());
        format!("{payload}.{}", self.signature(exchange, &payload))
    }

    /// Takes the state and the input out of a new request. Input that was not asked for is dropped,
    /// since nobody has judged it, and it could be roots.
    pub(super) fn open_state(&self, exchange: &mut Exchange) -> Result<(), RpcError> {
        let is_resumption = self.is_resumption(exchange);
        let params = &mut exchange.request.params;
        let (state, responses) = (params.take("requestState"), params.take("inputResponses"));
        let arguments = is_resumption.then(|| params.read("arguments")).flatten();
        exchange.round.subject =
            exchange.method.subject().map(|key| Subject { name: params.read(key), arguments });
        let Some(state) = state else { return Ok(()) };

        let state: String = serde_json::from_str(state.get()).unwrap_or_default();
        let is_signed = |(payload, signature): &(&str, &str)| {
            self.signature(exchange, payload).as_bytes().ct_eq(signature.as_bytes()).into()
        };
        let payload = state
            .split_once('.')
            .filter(is_signed)
            .and_then(|(payload, _)| URL_SAFE_NO_PAD.decode(payload).ok());
        let claims = payload.and_then(|payload| serde_json::from_slice::<Claims>(&payload).ok());
        let claims = claims.ok_or_else(|| {
            RpcError::params("`requestState` was not issued to this caller for this very request")
        })?;
        if Timestamp(claims.deadline) <= self.now {
            return Err(RpcError::params(
                "`requestState` has expired; the tool may have done part of its work",
            ));
        }
        let responses = responses.map(|raw| serde_json::from_str::<Object>(raw.get())).transpose();
        let mut responses = responses
            .map_err(|_| RpcError::params("`inputResponses` must be an object"))?
            .unwrap_or_default();
        responses.retain(|key| claims.keys.iter().any(|asked| asked == key));
        if let Some(call) = &mut exchange.call {
            call.decision = claims.decision;
        }
        let round = &mut exchange.round;
        (round.number, round.server_state, round.responses) =
            (claims.round, claims.server_state, responses);
        (round.is_parked, round.state) = (claims.parked_as.is_some(), state);
        Ok(())
    }

    fn signature(&self, exchange: &Exchange, payload: &str) -> String {
        let subject = exchange.round.subject.as_ref();
        let arguments = subject
            .and_then(|subject| subject.arguments.clone())
            .or_else(|| exchange.request.params.read("arguments"));
        let rules = &self.setting.rules;
        let name = subject.map(|subject| &subject.name);
        let bound = json!([
            self.requester,
            rules.tenant,
            rules.name,
            exchange.method.name(),
            name,
            arguments.unwrap_or_else(|| json!({})),
            payload
        ]);
        self.setting.key.hash("mcp-request-state", &json::canonical(&bound))
    }
}
