//! Halts, which stop asking and redeeming whatever any policy says.

use std::collections::VecDeque;

use macp_types::{
    Problem, Quoted,
    gate::{Action, Actor, Deed, GateError, Halt, HaltList, HaltRequest, HaltTarget, Restore},
    gate_ensure, gate_error,
};

use super::{Caller, Edition};

/// Each request looks through all halts that hold. Policy managers may place as many again, so that
/// nobody else can use up their room.
const MAX_HALTS: usize = 500;
/// How many lifted halts are remembered, for lists and for a retry of the lifting.
const MAX_LIFTED: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Halts {
    holding: Vec<Halt>,
    lifted: VecDeque<Halt>,
    placed: u64,
    /// The oldest first. Each stops what was under way when its backup was taken.
    restores: Vec<Restore>,
}

/// What lets a caller place a halt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HaltRight {
    None,
    /// `can_halt`.
    OwnTenants,
    /// `can_manage_policies`, which also lifts.
    All,
}

impl Halts {
    /// Folds in a halt.
    pub fn place(&mut self, halt: Halt) {
        self.placed += 1;
        self.holding.push(halt);
    }

    /// Folds in a halt that has been lifted.
    pub fn lift(&mut self, halt: Halt) {
        self.holding.retain(|holding| holding.halt_id != halt.halt_id);
        self.lifted.push_back(halt);
        self.lifted.drain(..self.lifted.len().saturating_sub(MAX_LIFTED));
    }

    /// Folds in a restore.
    pub fn restore(&mut self, restore: Restore) {
        self.restores.push(restore);
    }

    pub fn restores(&self) -> &[Restore] {
        &self.restores
    }

    /// Refuses what follows a redemption that a restore came after. It may have been granted
    /// already, in the history that was lost.
    pub(super) fn check_not_restored_since(
        &self,
        redemption: Option<&Deed>,
    ) -> Result<(), GateError> {
        let times = redemption.zip(self.restores.last());
        gate_ensure!(
            times.is_none_or(|(redemption, restore)| restore.utc < redemption.utc),
            AlreadyRedeemed,
            "the store was restored after this decision was redeemed, so its action may have run already"
        );
        Ok(())
    }

    /// Judges a request. It gives the halt and whether that is new, since a retry finds its own.
    pub fn check_placing(
        &self,
        request: &HaltRequest,
        caller: Caller<'_>,
        right: HaltRight,
        placed: Deed,
    ) -> Result<(Halt, bool), GateError> {
        let sender = &caller.actor.sender;
        gate_ensure!(
            right != HaltRight::None,
            Forbidden,
            "{} has neither `can_halt` nor `can_manage_policies`",
            sender
        );
        let names_own_tenant =
            request.target.tenant_ref.as_ref().is_some_and(|tenant| caller.has_tenant(tenant));
        if right == HaltRight::OwnTenants && !names_own_tenant {
            let refusal = gate_error!(
                Forbidden,
                "with `can_halt`, {} must name one of its own tenants",
                sender
            );
            return Err(refusal.at("/tenantRef"));
        }
        let is_same = |halt: &&Halt| {
            (&halt.reason, &halt.target, halt.cancel_open, &halt.placed.by)
                == (&request.reason, &request.target, request.cancel_open, &placed.by)
        };
        if let Some(known) = self.holding.iter().find(is_same) {
            return Ok((known.clone(), false));
        }
        let limit = if right == HaltRight::All { 2 * MAX_HALTS } else { MAX_HALTS };
        if self.holding.len() >= limit {
            let full = format!("does not fit: {limit} halts hold already; have some lifted");
            return Err(Problem::new("", full).into());
        }
        Ok((Halt::new(format!("halt:{}", self.placed + 1), request.clone(), placed), true))
    }

    /// A halt that holds, or was lifted lately.
    pub fn get(&self, id: &str) -> Result<&Halt, GateError> {
        let found = self.holding.iter().chain(&self.lifted).find(|halt| halt.halt_id == id);
        found.ok_or_else(|| gate_error!(NotFound, "no halt {}", id))
    }

    /// Whoever a halt could stop may read it.
    pub fn list(&self, caller: Caller<'_>, right: HaltRight) -> HaltList {
        let is_readable = |halt: &&Halt| {
            right == HaltRight::All
                || halt
                    .target
                    .tenant_ref
                    .as_ref()
                    .map_or(!caller.tenants.is_empty(), |tenant| caller.has_tenant(tenant))
        };
        let mut list = HaltList::default();
        list.halts.extend(self.holding.iter().filter(is_readable).cloned());
        list.lifted.extend(self.lifted.iter().filter(is_readable).cloned());
        list
    }

    /// Refuses an action if a halt stops it for any of `actors`.
    pub fn check(&self, action: &Action, actors: &[&Actor]) -> Result<(), GateError> {
        self.refuse_by(|target| actors.iter().any(|actor| fits(target, action, actor)))
    }

    /// The same for an action that cannot be read, and so could be for any tool in any of its sender's tenants.
    pub(super) fn check_unknown(&self, sender: Caller<'_>) -> Result<(), GateError> {
        self.refuse_by(|target| {
            target.tenant_ref.as_ref().is_none_or(|tenant| sender.has_tenant(tenant))
                && names(target, sender.actor)
        })
    }

    fn refuse_by(&self, stops: impl Fn(&HaltTarget) -> bool) -> Result<(), GateError> {
        match self.holding.iter().find(|halt| stops(&halt.target)) {
            Some(Halt { halt_id, reason, .. }) => {
                let reason = Quoted(reason);
                Err(gate_error!(Halted, "{halt_id} stops this action until it is lifted: {reason}"))
            }
            None => Ok(()),
        }
    }

    /// The halt that cancels an open decision, if one does.
    pub(super) fn cancelling(&self, action: &Action, requester: &Actor) -> Option<&Halt> {
        self.holding.iter().find(|halt| halt.cancel_open && fits(&halt.target, action, requester))
    }
}

fn fits(target: &HaltTarget, action: &Action, actor: &Actor) -> bool {
    let is = |named: &Option<String>, name: &str| named.as_ref().is_none_or(|named| named == name);
    is(&target.tenant_ref, &action.tenant_ref)
        && is(&target.tool_ref, &action.tool_ref)
        && names(target, actor)
}

/// A halt bars someone, so another spelling of the name is stopped too.
fn names(target: &HaltTarget, actor: &Actor) -> bool {
    let is = |named: &Option<String>, name: &str| {
        named.as_ref().is_none_or(|named| Edition::CURRENT.is_same_person(named, name))
    };
    is(&target.person, &actor.person) && is(&target.sender, &actor.sender)
}
