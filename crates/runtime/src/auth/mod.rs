//! Who is calling, and what their credential allows.

use std::sync::Arc;

use http::HeaderMap;
use macp_types::{AgentId, Parties, Refusal, ensure, refuse};

use crate::log::Actor;

/// A caller whose credential has been verified. Authority comes from nowhere else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub actor: Actor,
    /// Manages the registries.
    pub is_admin: bool,
    /// Reads any session, and nothing more.
    pub is_observer: bool,
}

impl Identity {
    /// What a token means in dev mode: it is the sender, and may manage the registries.
    pub fn dev(sender: &str) -> Arc<Self> {
        let sender = AgentId::new(sender);
        let actor = Actor { person: sender.clone(), sender };
        Arc::new(Self { actor, is_admin: true, is_observer: false })
    }

    pub fn sender(&self) -> &AgentId {
        &self.actor.sender
    }

    pub fn may_read(&self, session: &Parties) -> bool {
        self.is_observer || session.includes(self.sender())
    }

    pub(crate) fn check_admin(&self) -> Result<(), Refusal> {
        ensure!(self.is_admin, Forbidden, "{} lacks `can_manage_mode_registry`", self.sender());
        Ok(())
    }
}

/// Turns credentials into identities.
#[derive(Debug)]
pub enum Authenticator {
    /// Believes any token: it names the sender.
    Dev,
}

impl Authenticator {
    pub(crate) fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Identity>, Refusal> {
        let text = |name| headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        let bearer = text("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let token =
            bearer.or_else(|| text("x-macp-token")).filter(|token| !token.trim().is_empty());
        let token = token.ok_or_else(|| {
            refuse!(Unauthenticated, "no credential; send `authorization: Bearer <token>`")
        })?;
        match self {
            Self::Dev => Ok(Identity::dev(token)),
        }
    }
}
