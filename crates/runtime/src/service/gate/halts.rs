//! Placing, listing and lifting halts.

use std::sync::Arc;

use futures_util::TryStreamExt;
use macp_policy::gate::{HaltRight, PolicySet};
use macp_types::{
    gate::{Deed, GateError, Halt, HaltList, HaltRequest, PolicyScope, Remark, Utc},
    gate_ensure, json,
};

use super::OpenDecisions;
use crate::{
    auth::Identity, kernel::gate::GateEvent, service::registries::Registries, transaction::Error,
};

pub(crate) struct Halts {
    pub(crate) registries: Arc<Registries>,
    pub(crate) open: Arc<OpenDecisions>,
}

impl Halts {
    /// It also says whether the halt is new, and not a retry's.
    pub(crate) async fn place(
        &self,
        caller: &Identity,
        request: &HaltRequest,
    ) -> Result<(Halt, bool), GateError> {
        let placed = self.registries.change_for(caller, |policies: &PolicySet| {
            let deed = self.deed(caller, "");
            let (halt, is_new) = policies.halts.check_placing(
                request,
                caller.at_gate(),
                caller.halt_right(),
                deed,
            )?;
            let event = is_new.then(|| GateEvent::Halted(json::of(&halt).to_string()));
            Ok::<_, GateError>((event, (halt, is_new)))
        });
        let (halt, is_new) = placed.await?;
        self.cancel_open(&halt).await?;
        Ok((halt, is_new))
    }

    pub(crate) async fn list(&self, caller: &Identity) -> Result<HaltList, GateError> {
        let policies = self.registries.transactions.registry::<PolicySet>().await?;
        Ok(policies.halts.list(caller.at_gate(), caller.halt_right()))
    }

    pub(crate) async fn lift(
        &self,
        caller: &Identity,
        id: &str,
        remark: &Remark,
    ) -> Result<Halt, GateError> {
        gate_ensure!(
            caller.halt_right() == HaltRight::All,
            Forbidden,
            "lifting a halt takes `can_manage_policies`, which {} lacks",
            caller.sender()
        );
        // Its node may have died before it had cancelled them all, and the rest must not come back to life.
        let policies = self.registries.transactions.registry::<PolicySet>().await?;
        self.cancel_open(policies.halts.get(id)?).await?;
        let lifted = self.registries.change_for(caller, |policies: &PolicySet| {
            let mut halt = policies.halts.get(id)?.clone();
            let holds = halt.lifted.is_none();
            halt.lifted.get_or_insert_with(|| self.deed(caller, &remark.reason));
            Ok((holds.then(|| GateEvent::Lifted(json::of(&halt).to_string())), halt))
        });
        lifted.await
    }

    /// Reading an open decision records its cancellation.
    async fn cancel_open(&self, halt: &Halt) -> Result<(), Error> {
        if !halt.cancel_open || halt.lifted.is_some() {
            return Ok(());
        }
        let tenant = halt.target.tenant_ref.as_deref().unwrap_or(PolicyScope::ANY).to_owned();
        self.open.of_tenants(&[tenant]).try_for_each(async |_| Ok(())).await
    }

    fn deed(&self, caller: &Identity, reason: &str) -> Deed {
        let utc = Utc(self.registries.transactions.clock.now());
        Deed { by: Some(caller.actor.clone()), utc, roles: Vec::new(), reason: reason.to_owned() }
    }
}
