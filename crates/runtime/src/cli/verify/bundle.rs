//! Checking a bundle of evidence.

use std::io::{self, Write};

use macp_types::{
    Problems,
    gate::{
        View,
        evidence::{Bundle, ProvenBundle},
    },
    signing::TrustedKeys,
    tlog::Checkpoint,
};

use crate::{kernel::proofs, text::Visible};

pub(in crate::cli) struct Verified {
    bundle: Bundle,
    decisions: Vec<View>,
    /// That of its proofs, if it has them.
    checkpoint: Option<Checkpoint>,
}

/// Checks a bundle's signature and chains, that its decisions follow from their policies, and its proofs.
pub(in crate::cli) fn open(text: &str, keys: &TrustedKeys) -> Result<Verified, Problems> {
    let ProvenBundle { bundle, proofs, .. } = ProvenBundle::open(text, keys)?;
    let decisions = macp_policy::gate::verify(&bundle)?;
    let check = |proofs| proofs::check(proofs, bundle.session.as_ref(), &bundle.decisions, keys);
    let checkpoint = proofs.as_ref().map(check).transpose()?;
    Ok(Verified { bundle, decisions, checkpoint })
}

impl Verified {
    pub(in crate::cli) fn describe(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { bundle, decisions, checkpoint } = self;
        let (about, issuer) = (Visible(&bundle.about), Visible(&bundle.issuer));
        writeln!(
            out,
            "Verified: the evidence about {about}, as {issuer} signed it at {}",
            Visible(&bundle.issued_utc)
        )?;
        if let Some(session) = &bundle.session {
            writeln!(out, "  the session has {} events", session.events.len())?;
        }
        for View { record, status, action, approvals, overrides, .. } in decisions {
            let approvers = approvals
                .iter()
                .filter_map(|approval| approval.by.as_ref())
                .map(|approver| format!(", approved by {}", approver.person));
            let answer = overrides.as_ref().map_or_else(
                || record.decision.to_string(),
                |made| format!("by an override of {}", made.by.person),
            );
            let line = format!(
                "{} is {status}: {} on {}, {answer} under {} {}{}",
                record.decision_id,
                action.tool_ref,
                action.resource,
                record.policy_id,
                record.policy_version,
                approvers.collect::<String>()
            );
            writeln!(out, "  {}", Visible(&line))?;
        }

        if let Some(Checkpoint { origin, tree, .. }) = checkpoint {
            let is_open = bundle.session.as_ref().is_some_and(|chain| !proofs::has_ended(chain));
            let what = if is_open {
                "its decisions, but not yet the session, which has not ended"
            } else {
                "all of it"
            };
            writeln!(
                out,
                "  the audit tree of {} with {} leaves holds {what}",
                Visible(origin),
                tree.size
            )?;
        }
        Ok(())
    }
}
