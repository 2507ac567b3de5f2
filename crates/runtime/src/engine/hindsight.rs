//! Looking back at a session: its receipt, and what another policy would have made of it.

use std::sync::Arc;

use macp_types::{
    Refusal, ensure, mode_id, refuse,
    wire::{PolicyDescriptor, WhatIfReplayResponse},
};

use super::{
    Engine,
    sessions::existing_id,
    transact::{Expect, reported},
};
use crate::{
    auth::Identity,
    kernel::{Plan, WhatIf},
    log::{Event, Head, Record, StreamId},
};

impl Engine {
    /// The session's receipt, as JSON text.
    pub async fn receipt(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
    ) -> Result<String, Refusal> {
        self.read_session(caller, session_id, |_| ()).await?;
        self.count_request(caller)?;
        let (engine, caller) = (self.clone(), caller.clone());
        self.transact(&existing_id(session_id)?, Expect::Stored, move |loaded, world| {
            let session = loaded.readable_by(&caller);
            Plan::or_refusal(
                session.map(|it| it.receipt(world.now, &engine.runtime_id, engine.keys.signer())),
            )
        })
        .await
    }

    pub async fn what_if(
        self: &Arc<Self>,
        caller: &Arc<Identity>,
        session_id: &str,
        candidate: Option<PolicyDescriptor>,
    ) -> Result<WhatIfReplayResponse, Refusal> {
        let mode = self.read_session(caller, session_id, |it| it.mode().to_owned()).await?;
        self.count_request(caller)?;
        let candidate =
            candidate.ok_or_else(|| refuse!(InvalidRequest, "the request has no `candidate`"))?;
        macp_policy::admit_candidate(&candidate)?;
        ensure!(
            candidate.mode == mode_id::ANY || candidate.mode == mode,
            InvalidPolicyDefinition,
            "the candidate is for {}, not for {}",
            candidate.mode,
            mode
        );
        let _turn = self.long_loads.acquire().await;
        let mut what_if = WhatIf::new(&self.modes, candidate);
        self.replay(StreamId::session(&existing_id(session_id)?), |_, record| {
            what_if.replay(record)
        })
        .await?;
        what_if.finish()
    }

    /// Hands each record of a stream to `each`, a page at a time, with the head just past it.
    pub(super) async fn replay<E: Event>(
        &self,
        stream: StreamId,
        mut each: impl FnMut(&Head, Record<E>) -> Result<(), Refusal>,
    ) -> Result<Head, Refusal> {
        let mut head = Head::start(stream);
        loop {
            let page = self.store.read(head.stream(), head.position()).await?;
            let mut outcome = Ok(());
            let more = page.open(&mut head, |head, record| {
                if outcome.is_ok() {
                    outcome = each(head, record);
                }
                Ok(())
            });
            outcome?;
            if !more.map_err(reported)? {
                return Ok(head);
            }
        }
    }
}
