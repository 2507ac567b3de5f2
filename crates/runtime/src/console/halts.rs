//! The halts that hold, and the forms that place and lift one.

use askama::Template;
use macp_policy::gate::HaltRight;
use macp_types::{
    gate::{Contract, GateError, HaltList, HaltRequest, Remark},
    gate_ensure,
};
use serde_json::{Map, Value, json};

use super::{
    page::{self, Frame},
    visit::{Answer, Visitor},
};
use crate::wording;

const TARGET: [(&str, &str); 4] =
    [("tenantRef", "Tenant"), ("person", "Person"), ("sender", "Agent"), ("toolRef", "Tool")];

#[derive(Template)]
#[template(path = "halts.html")]
struct Page<'a> {
    frame: Frame,
    visitor: &'a Visitor,
    list: HaltList,
    right: HaltRight,
    error: Option<&'a GateError>,
}

pub(super) async fn page(visitor: Visitor) -> Answer {
    if !visitor.is_post {
        return show(&visitor, None).await;
    }
    match act(&visitor).await {
        Ok(()) => Ok(visitor.redirect("/halts")),
        Err(error) => Ok(page::refused(show(&visitor, Some(&error)).await?, &error)),
    }
}

/// Reads a form under the same contract as the API's bodies.
async fn act(form: &Visitor) -> Result<(), GateError> {
    let (halts, reason) = (&form.engine().halts, form.field("reason"));
    if !form.field("lift").is_empty() {
        let remark = Remark::from_json(&json!({ "reason": reason }))?;
        let lifted = halts.lift(&form.identity, form.field("lift"), &remark).await?.lifted;
        gate_ensure!(
            lifted.is_some_and(|deed| form.has_done(&deed)),
            DecisionClosed,
            "that halt had been lifted already"
        );
        return Ok(());
    }
    let named = TARGET.iter().map(|(name, _)| ((*name).to_owned(), form.field(name).into()));
    let mut request: Map<_, Value> = named.filter(|(_, value)| value != "").collect();
    request.insert("reason".to_owned(), reason.into());
    request.insert("cancelOpen".to_owned(), (!form.field("cancelOpen").is_empty()).into());
    halts.place(&form.identity, &HaltRequest::from_json(&request.into())?).await.map(drop)
}

async fn show(visitor: &Visitor, error: Option<&GateError>) -> Answer {
    let list = visitor.engine().halts.list(&visitor.identity).await?;
    let right = visitor.identity.halt_right();
    page::show(&Page { frame: Frame::of(visitor, "Halts"), visitor, list, right, error })
}

impl Page<'_> {
    /// A link may fill in whom to stop, but only the visitor says why.
    fn typed_reason(&self) -> &str {
        let is_retyped = self.visitor.is_post && self.visitor.field("lift").is_empty();
        if is_retyped { self.visitor.field("reason") } else { "" }
    }
}
