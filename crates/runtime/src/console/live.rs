//! Tells an open page when to fetch itself again. A tick carries nothing, so every look at the
//! data passes the same checks as the first.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::{
    page,
    visit::{Answer, Visitor},
};
use crate::{http::sse, service::changes::changes};

/// The browser then connects again, which renews the times on the page.
const LIFETIME: Duration = Duration::from_secs(25);

pub(super) async fn ticks(visitor: Visitor) -> Answer {
    let session = Some(visitor.field("session")).filter(|id| !id.is_empty());
    let changes =
        changes(visitor.engine().decisions.clone(), visitor.identity.clone(), session).await;
    let changes = page::unless_forbidden(visitor.field("session"), changes)?;
    let ticks = changes.map_ok(|()| (None, Value::Null)).take_until(tokio::time::sleep(LIFETIME));
    Ok(sse::respond(&visitor.call(), String::new(), visitor.until_signed_out(ticks))?)
}
