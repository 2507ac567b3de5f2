use std::sync::Arc;

use macp_policy::gate::{Caller, HaltRight};
use macp_types::{AgentId, Parties, Refusal, ensure, gate::PolicyScope, is_blank};
use serde::{Deserialize, Serialize};

use crate::{kernel::Session, log::Actor};

/// Rate windows and every record hold a sender's name.
const MAX_NAME_BYTES: usize = 512;

/// What a credential allows: the options of a static token, or a JWT's `macp_scopes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "they are independent, and the format is fixed")]
pub struct Grants {
    /// All, if absent.
    pub allowed_modes: Option<Vec<String>>,
    pub can_start_sessions: bool,
    pub max_open_sessions: Option<u32>,
    pub can_manage_mode_registry: bool,
    /// If absent, governance policies go with the mode registry, as on the reference server.
    pub can_manage_policies: Option<bool>,
    /// Reads everything, and nothing more.
    pub is_observer: bool,
    /// An observer then reads only the sessions begun by credentials whose tenants are all its own.
    pub confine_to_tenants: bool,
    pub roles: Vec<String>,
    /// `*` is all.
    pub tenants: Vec<String>,
    /// The person behind an agent.
    pub acts_for: Option<String>,
    /// Redeems decisions that others requested.
    pub can_redeem: bool,
    /// Places halts in its own tenants.
    pub can_halt: bool,
}

impl Default for Grants {
    fn default() -> Self {
        Self {
            allowed_modes: None,
            can_start_sessions: true,
            max_open_sessions: None,
            can_manage_mode_registry: false,
            can_manage_policies: None,
            is_observer: false,
            confine_to_tenants: false,
            roles: Vec::new(),
            tenants: Vec::new(),
            acts_for: None,
            can_redeem: false,
            can_halt: false,
        }
    }
}

/// A caller whose credential has been verified. Authority comes from nowhere else.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    pub actor: Actor,
    pub grants: Grants,
    /// Its name was taken on trust.
    pub is_dev: bool,
}

impl Identity {
    pub fn new(sender: &str, grants: Grants) -> Result<Arc<Self>, Refusal> {
        let person = grants.acts_for.as_deref().unwrap_or(sender);
        for (what, name) in [("the sender", sender), ("`acts_for`", person)] {
            check_name(what, name)?;
            // It would look like the same person, and count as another.
            ensure!(name.trim() == name, Unauthenticated, "{what} has space around it");
        }
        let actor = Actor { sender: AgentId::new(sender), person: AgentId::new(person) };
        Ok(Arc::new(Self { actor, grants, is_dev: false }))
    }

    /// What a token means in dev mode: it is the sender, manages everything and holds no role.
    pub fn dev(sender: &str) -> Arc<Self> {
        let sender = AgentId::new(sender);
        let grants = Grants {
            can_manage_mode_registry: true,
            can_manage_policies: Some(true),
            tenants: vec!["*".into()],
            ..Grants::default()
        };
        Arc::new(Self { actor: Actor { person: sender.clone(), sender }, grants, is_dev: true })
    }

    pub fn sender(&self) -> &AgentId {
        &self.actor.sender
    }

    /// `tenants` are those of the credential that began the session. It could be about any of them,
    /// so a confined observer needs them all.
    pub(crate) fn may_read(&self, parties: &Parties, tenants: &[String]) -> bool {
        let are_own = || {
            !tenants.is_empty() && tenants.iter().all(|tenant| self.at_gate().has_tenant(tenant))
        };
        parties.includes(self.sender())
            || self.observes_all()
            || (self.grants.is_observer && are_own())
    }

    pub(crate) fn check_reads(&self, session: &Session) -> Result<(), Refusal> {
        let reads = self.may_read(session.parties(), session.tenants());
        ensure!(reads, Forbidden, "{} is not a participant of this session", self.sender());
        Ok(())
    }

    /// Whether lists and watches show it every session.
    pub(crate) fn lists_all(&self) -> bool {
        self.observes_all() || self.is_dev
    }

    fn observes_all(&self) -> bool {
        self.grants.is_observer
            && (!self.grants.confine_to_tenants || self.at_gate().has_tenant(PolicyScope::ANY))
    }

    pub(crate) fn at_gate(&self) -> Caller<'_> {
        let Grants { roles, tenants, can_redeem, is_observer, .. } = &self.grants;
        Caller {
            actor: &self.actor,
            roles,
            tenants,
            is_executor: *can_redeem,
            is_observer: *is_observer,
        }
    }

    /// Managing modes never extends to the gate, as it does to governance policies.
    pub(crate) fn manages_gate(&self) -> bool {
        self.grants.can_manage_policies == Some(true)
    }

    pub(crate) fn halt_right(&self) -> HaltRight {
        match self.grants.can_halt {
            _ if self.manages_gate() => HaltRight::All,
            true => HaltRight::OwnTenants,
            false => HaltRight::None,
        }
    }

    pub(crate) fn check_mode(&self, mode: &str, starts: bool) -> Result<(), Refusal> {
        let Grants { can_start_sessions, allowed_modes, .. } = &self.grants;
        ensure!(
            *can_start_sessions || !starts,
            Forbidden,
            "{} lacks `can_start_sessions`",
            self.sender()
        );
        let allowed =
            allowed_modes.as_ref().is_none_or(|modes| modes.iter().any(|allowed| allowed == mode));
        ensure!(
            allowed,
            Forbidden,
            "{} is not among the `allowed_modes` of {}",
            mode,
            self.sender()
        );
        Ok(())
    }

    pub(crate) fn check_manages_modes(&self) -> Result<(), Refusal> {
        ensure!(
            self.grants.can_manage_mode_registry,
            Forbidden,
            "{} lacks `can_manage_mode_registry`",
            self.sender()
        );
        Ok(())
    }

    pub(crate) fn check_manages_governance(&self) -> Result<(), Refusal> {
        let allowed =
            self.grants.can_manage_policies.unwrap_or(self.grants.can_manage_mode_registry);
        ensure!(allowed, Forbidden, "{} lacks `can_manage_policies`", self.sender());
        Ok(())
    }
}

pub(super) fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    ensure!(!is_blank(name), Unauthenticated, "{what} is blank");
    ensure!(name.len() <= MAX_NAME_BYTES, Unauthenticated, "{what} is over {MAX_NAME_BYTES} bytes");
    Ok(())
}
