//! One decision: what an approver is shown, and what they can do about it.

mod forms;
mod offers;

use askama::Template;
use macp_policy::gate::HaltRight;
use macp_types::{
    Timestamp,
    gate::{GateCode, GateError, PolicyDocument, Verdict, View},
};

use super::{
    page::{self, Frame},
    rows::policy_of,
    visit::{Answer, Visitor, query},
};
use crate::{
    text::{Prose, Visible},
    wording::{self, Fact},
};
use offers::{Approval, Offer, Offers};

#[derive(Template)]
#[template(path = "decision.html")]
struct Page<'a> {
    frame: Frame,
    visitor: &'a Visitor,
    view: View,
    policy: Option<PolicyDocument>,
    /// The refusal that this decision overrides.
    original: Option<View>,
    parameters: Vec<Fact>,
    commitment: Vec<Fact>,
    reads_session: bool,
    offers: Offers,
    now: Timestamp,
    error: Option<&'a GateError>,
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    if !visitor.is_post {
        return show(&visitor, None).await;
    }
    match forms::submit(&visitor).await {
        Ok(id) => Ok(visitor.redirect(&format!("/decisions/{id}"))),
        // With the store away, the decision cannot be shown either, and the error must still be told.
        Err(error) => match show(&visitor, Some(&error)).await {
            Ok(page) => Ok(page::refused(page, &error)),
            Err(_) if error.code == GateCode::Unavailable => Err(GateError {
                message: format!("{}: {}", page::consequence(&error), error.message),
                ..error
            }),
            Err(other) => Err(other),
        },
    }
}

pub(super) async fn evidence(visitor: Visitor) -> Answer {
    let evidence = visitor.engine().evidence.of_decision(
        &visitor.identity,
        &visitor.id,
        page::proven(&visitor),
    );
    page::download(&visitor, evidence.await?)
}

async fn show(visitor: &Visitor, error: Option<&GateError>) -> Answer {
    let (engine, identity) = (visitor.engine(), &visitor.identity);
    let view = engine.decisions.view(identity, &visitor.id).await?;
    let policy = policy_of(visitor, &view.record).await?;
    let reads_session = match &view.session {
        Some(session) => engine.sessions.read(identity, &session.session_id, |_| ()).await.is_ok(),
        None => false,
    };
    let original = match &view.overrides {
        Some(made) => engine.decisions.view(identity, &made.decision_id).await.ok(),
        None => None,
    };
    page::show(&Page {
        frame: Frame::of(visitor, "Decisions"),
        parameters: wording::parameters(&view, policy.as_ref()),
        commitment: wording::commitment(&view),
        offers: engine.decisions.dry_run(identity, &visitor.id, &Offers::of).await?,
        now: engine.now(),
        visitor,
        view,
        policy,
        original,
        reads_session,
        error,
    })
}

impl Page<'_> {
    /// A name has no use for a line break or an odd space, so there those deceive too.
    fn deceives(&self) -> bool {
        let (action, facts) =
            (&self.view.action, || self.parameters.iter().chain(&self.commitment));
        let mut names = facts().map(|fact| &fact.name).chain([
            &action.resource,
            &action.tool_ref,
            &action.task_type,
        ]);
        names.any(|name| Visible(name).deceives())
            || facts().any(|fact| Prose(&fact.value).deceives())
    }

    /// Whether the tool's definition was the one that the policy pins, if it pins one.
    fn fits_pin(&self) -> Option<bool> {
        let pin =
            self.policy.as_ref()?.tools.get(&self.view.action.tool_ref)?.definition.as_ref()?;
        Some(self.view.tool_definition.as_ref() == Some(pin))
    }

    /// What was typed into a form that was refused, and that the page no longer has.
    fn unsent(&self) -> Vec<String> {
        let Offers { approve, reject, cancel, overrule, open_review, close_review, .. } =
            &self.offers;
        let is_in_its_form = match self.visitor.field("verb") {
            "approve" | "reject" => *approve == Approval::Awaited || reject.is_open(),
            "cancel" => cancel.is_open(),
            "override" => overrule.is_open(),
            "open-review" => open_review.is_open(),
            _ => close_review.is_open() && self.is_about_this_review(),
        };
        if is_in_its_form { Vec::new() } else { self.visitor.unsent() }
    }

    fn is_about_this_review(&self) -> bool {
        self.visitor.field("reviews") == self.view.reviews.len().to_string()
    }

    /// The way to the form for a halt, filled in for the requester.
    fn halt_query(&self) -> Option<String> {
        let fields =
            [("tenantRef", self.view.action.tenant_ref.as_str()), ("sender", &self.view.requester)];
        (self.visitor.identity.halt_right() != HaltRight::None).then(|| query(fields))
    }

    fn why(&self) -> &'static str {
        match self.view.record.decision {
            Verdict::ApprovalRequired => "Why approval is needed",
            Verdict::Allow => "Why it is allowed",
            Verdict::Deny | Verdict::Abstain => "Why it is not permitted",
        }
    }

    /// For how long an override can be given, in seconds and in words.
    fn durations(&self) -> Vec<(u32, String)> {
        let longest = self.policy.as_ref().map_or(0, |policy| policy.expires_after_seconds);
        let shorter = [300, 900, 3600, 28_800].into_iter().filter(|seconds| *seconds < longest);
        shorter
            .chain([longest])
            .map(|seconds| (seconds, wording::span(i64::from(seconds) * 1000)))
            .collect()
    }

    /// What was typed into a form that was then refused, escaped.
    fn typed(&self, verbs: &str, field: &str) -> String {
        let is_that_form =
            self.visitor.is_post && verbs.split(' ').any(|verb| verb == self.visitor.field("verb"));
        page::verbatim(if is_that_form { self.visitor.field(field) } else { "" })
    }
}
