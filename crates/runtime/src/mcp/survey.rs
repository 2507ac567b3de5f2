//! Asking a tool server for its tools, as a caller of the gateway would be shown them.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail};
use async_trait::async_trait;
use macp_types::gate::{CoveredTools, GateError};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    gate::Gate,
    outlet::Inlet,
    relay::{Answer, Question},
    settings::{Address, Rules},
    wire::{Message, Method, Object, Revision, RpcError},
    wrapper::Host,
};

/// Stands in for the gate: it covers every tool, and notes the digests that the relay has seen.
#[derive(Default)]
struct Survey(Mutex<BTreeMap<String, String>>);

#[async_trait]
impl Gate for Survey {
    async fn ask(&self, question: &Question) -> Result<Answer, GateError> {
        let mut covered = CoveredTools::default();
        if let Question::Cover(offer) = question {
            covered.tool_refs.extend(offer.tools.keys().cloned());
            self.0.lock().clone_from(&offer.tools);
        }
        Ok(Answer::Covered(covered))
    }
}

/// Each tool's definition, and the digests of those by `toolRef`.
pub(crate) async fn survey(
    rules: Rules,
    address: Address,
) -> anyhow::Result<(Vec<Value>, BTreeMap<String, String>)> {
    let gate = Arc::new(Survey::default());
    let (mut host, mut inlet) = Host::new(rules, address, gate.clone(), String::new())?;
    let listed = list(&mut host, &mut inlet).await;
    host.leave().await;
    Ok((listed?, std::mem::take(&mut gate.0.lock())))
}

/// Some servers have further tools for a client that can be asked, so this says that it can.
async fn list(host: &mut Host, inlet: &mut Inlet) -> anyhow::Result<Vec<Value>> {
    let capabilities =
        json!({ "sampling": {}, "elicitation": { "form": {}, "url": {} }, "roots": {} });
    let greeting = json!({ "protocolVersion": Revision::LAST_WITH_SESSIONS.name(), "capabilities": capabilities });
    let mut result = Object::default();
    for (id, method, params) in
        [(1, Method::Initialize, Object::of(&greeting)), (2, Method::ListTools, Object::default())]
    {
        host.receive(Message::request(id, method.name(), params));
        result = loop {
            let outgoing = inlet.next().await.context("the tool server has gone")?;
            let message = Message::parse(&outgoing.line).unwrap_or_default();
            match message.rest.read::<RpcError>("error") {
                Some(error) => bail!(error.message),
                None if outgoing.is_last() => break message.rest.object("result"),
                None if message.is("roots/list") => {
                    host.receive(Message::result(message.id, &json!({ "roots": [] })))
                }
                None if message.is_request() => host.receive(Message::error(
                    message.id,
                    &RpcError::internal("nobody is here to answer"),
                )),
                None => {}
            }
        };
    }
    result.read("tools").context("the tools' definitions cannot be read")
}
