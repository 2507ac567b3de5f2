//! The receipt of a resolved session.

use macp_types::{
    Timestamp,
    receipt::{self, Resolution},
    refuse,
    signing::Signer,
};

use super::Session;
use crate::{
    kernel::{Plan, SessionEvent},
    log::Record,
};

impl Session {
    /// The first request records the receipt, and later ones get the same text.
    pub(crate) fn receipt(
        &self,
        now: Timestamp,
        runtime_id: &str,
        signer: &Signer,
    ) -> Plan<String> {
        if let Some(receipt) = &self.receipt {
            return Plan::answer(Ok(receipt.clone()));
        }
        let Some(payload) = &self.resolution else {
            let state = self.state().word();
            return Plan::answer(Err(refuse!(
                ReceiptUnavailable,
                "session {} is {state}, not resolved",
                self.id
            )));
        };
        let resolution = Resolution { session_id: &self.id, mode: self.mode.name(), payload };
        let Some(text) = receipt::issue(resolution, runtime_id, now, signer) else {
            let cause = refuse!(
                ReceiptUnavailable,
                "the Commitment has a field that its hash does not cover"
            );
            return Plan::answer(Err(cause));
        };
        Plan::record(
            Record { at: now, actor: None, event: SessionEvent::ReceiptIssued(text.clone()) },
            Ok(text),
        )
    }
}
