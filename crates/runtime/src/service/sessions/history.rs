//! What follows from a session's stored records.

use std::sync::Arc;

use macp_types::{
    Refusal, SessionId, ensure, mode_id, refuse,
    wire::{PolicyDescriptor, WhatIfReplayResponse},
};

use super::{Sessions, existing_id, found};
use crate::{
    auth::Identity,
    kernel::{Plan, SessionEvent, WhatIf},
    keys::Keys,
    log::{Head, Record, StreamId},
    transaction::{Error, Reader, anyone},
};

pub(crate) struct SessionHistory {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) keys: Arc<Keys>,
    /// The name in receipts.
    pub(crate) runtime_id: String,
}

impl SessionHistory {
    /// The session's receipt, as JSON text.
    pub(crate) async fn receipt(
        &self,
        caller: &Identity,
        session_id: &str,
    ) -> Result<String, Refusal> {
        let sessions = &*self.sessions;
        sessions.read(caller, session_id, |_| ()).await?;
        sessions.rates.count_request(caller)?;
        let id = &existing_id(session_id)?;
        let receipt = sessions.transactions.run(|txn| async move {
            let read = sessions.current(&txn, id, &|session| caller.check_reads(session)).await?;
            let plan = found(&read)?.receipt(read.now, &self.runtime_id, self.keys.signer());
            sessions.carry_out(&txn, &read, None, plan).await
        });
        receipt.await?
    }

    /// What another governance policy would have made of the session.
    pub(crate) async fn what_if(
        &self,
        caller: &Identity,
        session_id: &str,
        candidate: Option<PolicyDescriptor>,
    ) -> Result<WhatIfReplayResponse, Refusal> {
        let (sessions, transactions) = (&self.sessions, &self.sessions.transactions);
        let mode = sessions.read(caller, session_id, |session| session.mode().to_owned()).await?;
        sessions.rates.count_request(caller)?;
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
        let _turn = transactions.long_loads.acquire().await;
        let mut what_if = WhatIf::new(&transactions.modes, candidate);
        let mut reader = Reader::from_start(StreamId::session(&existing_id(session_id)?));
        while let Some(record) = reader.next(&*transactions.store).await? {
            what_if.replay(record)?;
        }
        what_if.finish()
    }

    /// Shows `look` up to `count` records of a session, with their positions: the last ones, or those
    /// just before the position `before`.
    pub(crate) async fn records(
        &self,
        caller: &Identity,
        session_id: &str,
        before: Option<u64>,
        count: u64,
        mut look: impl FnMut(u64, Record<SessionEvent>),
    ) -> Result<(), Refusal> {
        let transactions = &self.sessions.transactions;
        let head = self
            .sessions
            .read_as(caller, session_id, &|read| found(read).map(|_| read.head().clone()));
        let head = head.await?;
        let last = head.position().min(before.map_or(u64::MAX, |before| before.saturating_sub(1)));
        let mut reader =
            Reader::new(Head::after(head.stream().clone(), last.saturating_sub(count)));
        let _turn = transactions.long_loads.acquire().await;
        while let Some(record) = reader.next(&*transactions.store).await?
            && reader.head().position() <= last
        {
            look(reader.head().position(), record);
        }
        Ok(())
    }

    /// Replaces the history of a session that has ended by its summary. False if it has not ended.
    pub(in crate::service) async fn discard(&self, id: &SessionId) -> Result<bool, Error> {
        let sessions = &*self.sessions;
        let discarded = sessions.transactions.run(|txn| async move {
            let read = sessions.current(&txn, id, &anyone).await?;
            let record = read.state().and_then(|session| session.discard(read.now));
            sessions
                .carry_out(&txn, &read, None, Plan { reply: Ok(record.is_some()), record })
                .await
        });
        Ok(discarded.await??)
    }
}
