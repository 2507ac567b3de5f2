//! The gate's methods, beside those of the first release.

use macp_policy::gate::{Format, Publication};
use macp_types::gate::{
    Ask, CallAnswer, ConsistencyProof, Forgotten, GateError, Halt, HaltList, HaltRequest,
    PolicyView, PublishOptions, Remark, ToolCall, View,
};
use macp_types::tlog::SignedCheckpoint;

use super::Engine;
use crate::auth::Identity;

impl Engine {
    /// Like [`decide`](Self::decide), perhaps with a justification.
    pub async fn ask(&self, caller: &Identity, ask: &Ask) -> Result<(View, bool), GateError> {
        self.decisions.decide(caller, ask).await
    }

    /// Like [`publish_gate_policy`](Self::publish_gate_policy), with a say on the open decisions.
    pub async fn publish_gate_policy_with(
        &self,
        caller: &Identity,
        text: String,
        format: Format,
        options: PublishOptions,
    ) -> Result<(PolicyView, bool), GateError> {
        self.policies.publish(caller, text, format, options).await
    }

    /// The same, for a policy that has been checked.
    #[doc(hidden)]
    pub async fn publish_checked_with(
        &self,
        caller: &Identity,
        publication: &Publication,
        options: PublishOptions,
    ) -> Result<(PolicyView, bool), GateError> {
        self.policies.publish_checked(caller, publication, options).await
    }

    /// Finds or makes the decision for a live call of an MCP tool. Only an answer that is `granted` permits it.
    pub async fn call_tool(
        &self,
        caller: &Identity,
        call: &ToolCall,
    ) -> Result<CallAnswer, GateError> {
        Ok(self.decisions.call(caller, call).await?.0)
    }

    /// Erases a decision's temporary values, and cancels it if it is open.
    pub async fn forget(
        &self,
        caller: &Identity,
        id: &str,
        remark: &Remark,
    ) -> Result<Forgotten, GateError> {
        self.decisions.forget(caller, id, remark).await
    }

    /// Places a halt, and says whether it is new and not a retry's.
    pub async fn halt(
        &self,
        caller: &Identity,
        request: &HaltRequest,
    ) -> Result<(Halt, bool), GateError> {
        self.halts.place(caller, request).await
    }

    /// The signed checkpoint of the audit tree, once that holds all that has been written.
    pub async fn checkpoint(&self, caller: &Identity) -> Result<SignedCheckpoint, GateError> {
        self.checkpoints.latest(caller).await
    }

    /// Shows that the audit tree of `to` leaves extends that of `from`.
    pub async fn consistency_proof(
        &self,
        caller: &Identity,
        from: u64,
        to: u64,
    ) -> Result<ConsistencyProof, GateError> {
        self.checkpoints.consistency(caller, from, to).await
    }

    pub async fn halts(&self, caller: &Identity) -> Result<HaltList, GateError> {
        self.halts.list(caller).await
    }

    pub async fn lift_halt(
        &self,
        caller: &Identity,
        id: &str,
        remark: &Remark,
    ) -> Result<Halt, GateError> {
        self.halts.lift(caller, id, remark).await
    }
}
