//! One decision: what an approver is shown, and what they can do about it.

use askama::Template;
use macp_policy::gate::{Command, HaltRight};
use macp_types::{
    Timestamp,
    gate::{
        Ballot, Contract, Finding, GateCode, GateError, OverrideRequest, PolicyDocument, Remark,
        Status, Utc, Verdict, View,
    },
    gate_ensure, gate_error,
};
use serde_json::json;

use super::{
    page::{self, Frame},
    visit::{Answer, Visitor, query},
};
use crate::{
    service::gate::Proven,
    text::is_hidden,
    wording::{self, Fact},
};

const UNKNOWN_OUTCOME: &str =
    "It is not known whether this took effect, so look at the decision before you try again";

#[derive(Template)]
#[template(path = "decision.html")]
struct Page<'a> {
    frame: Frame,
    visitor: &'a Visitor,
    view: View,
    parameters: Vec<Fact>,
    commitment: Vec<Fact>,
    has_hidden_characters: bool,
    has_policy: bool,
    reads_session: bool,
    offers: Offers,
    /// The longest that an override may last.
    window_seconds: u32,
    now: Timestamp,
    error: Option<&'a GateError>,
}

/// What the visitor can do now.
struct Offers {
    approve: Offer,
    reject: Offer,
    cancel: Offer,
    overrule: Offer,
    open_review: Offer,
    close_review: Offer,
}

#[derive(PartialEq)]
enum Offer {
    Yes,
    /// It is worth saying why not.
    Barred(String),
    No,
}

impl Offer {
    fn new(applies: bool, refusal: Option<GateError>) -> Self {
        match refusal {
            _ if !applies => Self::No,
            None => Self::Yes,
            Some(refusal) => Self::Barred(refusal.message),
        }
    }

    fn is_open(&self) -> bool {
        *self == Self::Yes
    }
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    if !visitor.is_post {
        return show(&visitor, None).await;
    }
    let done = async {
        visitor.engine().decisions.act(&visitor.identity, &visitor.id, &command(&visitor)?).await
    };
    match done.await {
        Ok(view) => Ok(visitor.redirect(&format!("/decisions/{}", view.record.decision_id))),
        // With the store away, the decision cannot be shown either, and the error must still be told.
        Err(error) => match show(&visitor, Some(&error)).await {
            Ok(page) => Ok(page::refused(page, &error)),
            Err(_) if error.code == GateCode::Unavailable => {
                Err(GateError { message: format!("{UNKNOWN_OUTCOME}: {}", error.message), ..error })
            }
            Err(other) => Err(other),
        },
    }
}

pub(super) async fn evidence(visitor: Visitor) -> Answer {
    page::download(
        &visitor,
        visitor.engine().evidence.of_decision(&visitor.identity, &visitor.id, Proven::No).await?,
    )
}

/// Reads a form under the same contract as the API's bodies.
fn command(form: &Visitor) -> Result<Command, GateError> {
    let (verb, reason) = (form.field("verb"), form.field("reason"));
    gate_ensure!(
        !reason.is_empty() || verb == "approve",
        ContractValidationFailed,
        "give a reason, for those who read this later"
    );
    let ballot =
        || Ballot::from_json(&json!({ "actionDigest": form.field("digest"), "reason": reason }));
    let remark = || Remark::from_json(&json!({ "reason": reason }));
    Ok(match verb {
        "approve" => Command::Approve(ballot()?),
        "reject" => Command::Reject(ballot()?),
        "cancel" => Command::Cancel(remark()?),
        "open-review" => Command::OpenReview(remark()?),
        "close-review" => Command::CloseReview(Finding::from_json(&json!({ "finding": reason }))?),
        "override" => {
            let seconds: u32 = form.parsed("seconds")?.unwrap_or_default();
            let expires = Utc(form.engine().now().plus(i64::from(seconds) * 1000));
            let evidence: Vec<_> = form
                .field("evidence")
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .collect();

            Command::Override(OverrideRequest::from_json(
                &json!({ "reason": reason, "expiresUtc": expires, "evidenceRefs": evidence }),
            )?)
        }
        _ => {
            return Err(gate_error!(
                ContractValidationFailed,
                "the form asks for nothing that can be done"
            ));
        }
    })
}

async fn show(visitor: &Visitor, error: Option<&GateError>) -> Answer {
    let (engine, identity) = (visitor.engine(), &visitor.identity);
    let view = engine.decisions.view(identity, &visitor.id).await?;
    let policy = match engine
        .policies
        .get(identity, &view.record.policy_id, Some(&view.record.policy_version))
        .await
    {
        Err(error) if error.code == GateCode::NotFound => None,
        policy => {
            policy?.document.and_then(|document| PolicyDocument::from_checked(&document).ok())
        }
    };
    let reads_session = match &view.session {
        Some(session) => engine.sessions.read(identity, &session.session_id, |_| ()).await.is_ok(),
        None => false,
    };
    let parameters = wording::parameters(&view, policy.as_ref());
    let commitment = wording::commitment(&view);
    let action = &view.action;
    let written = parameters.iter().chain(&commitment).map(|fact| &fact.value).chain([
        &action.resource,
        &action.tool_ref,
        &action.task_type,
    ]);
    let has_hidden_characters = written.flat_map(|text| text.chars()).any(is_hidden);
    page::show(&Page {
        frame: Frame::of(visitor, "Decisions"),
        has_hidden_characters,
        has_policy: policy.is_some(),
        window_seconds: policy.map_or(0, |document| document.expires_after_seconds),
        offers: offers(visitor, &view).await?,
        now: engine.now(),
        visitor,
        view,
        parameters,
        commitment,
        reads_session,
        error,
    })
}

/// Asks the engine what would come of each command, so that page and API cannot disagree.
async fn offers(visitor: &Visitor, view: &View) -> Result<Offers, GateError> {
    let (engine, identity) = (visitor.engine(), &visitor.identity);
    let ballot = Ballot { action_digest: view.action_digest.clone(), reason: String::new() };
    let expires_utc = Utc(engine.now().plus(1000));
    let commands = [
        Command::Approve(ballot.clone()),
        Command::Reject(ballot),
        Command::Cancel(Remark::default()),
        Command::Override(OverrideRequest {
            reason: String::new(),
            expires_utc,
            evidence_refs: Vec::new(),
        }),
        Command::OpenReview(Remark::default()),
        Command::CloseReview(Finding { finding: String::new() }),
    ];
    let [approve, reject, cancel, overrule, open_review, close_review] =
        engine.decisions.dry_run(identity, &visitor.id, &commands).await?;
    let approve = match approve {
        Ok(false) => Some(gate_error!(
            Forbidden,
            "you have approved already, and each seat takes a different person"
        )),
        other => other.err(),
    };
    let is_refused = matches!(view.status, Status::Denied | Status::Abstained | Status::Rejected);
    let may_override = view
        .record
        .override_policy
        .roles()
        .any(|role| identity.grants.roles.iter().any(|held| held == role));
    let in_review = macp_policy::gate::open_review(&view.reviews).is_some();
    Ok(Offers {
        approve: Offer::new(view.status == Status::Pending, approve),
        reject: Offer::new(true, reject.err()),
        cancel: Offer::new(true, cancel.err()),
        overrule: Offer::new(
            is_refused && may_override && view.overridden_by.is_none(),
            overrule.err(),
        ),
        open_review: Offer::new(!in_review, open_review.err()),
        close_review: Offer::new(in_review, close_review.err()),
    })
}

impl Page<'_> {
    /// A commit that fails may still have been made.
    fn consequence(error: &GateError) -> &'static str {
        if error.code == GateCode::Unavailable { UNKNOWN_OUTCOME } else { "Nothing was changed" }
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
        let shorter =
            [300, 900, 3600, 28_800].into_iter().filter(|seconds| *seconds < self.window_seconds);
        shorter
            .chain([self.window_seconds])
            .map(|seconds| (seconds, wording::span(i64::from(seconds) * 1000)))
            .collect()
    }

    /// What was typed into a form that was then refused.
    fn typed(&self, verbs: &str, field: &str) -> &str {
        let is_that_form =
            self.visitor.is_post && verbs.split(' ').any(|verb| verb == self.visitor.field("verb"));
        if is_that_form { self.visitor.field(field) } else { "" }
    }
}
