//! Tells an open page when to fetch itself again. A tick carries nothing, so every look at the
//! data passes the same checks as the first.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::visit::{Answer, Visitor};
use crate::{api::Call, http::sse};

/// The browser then connects again, which checks its sign-in and renews the times on the page.
const LIFETIME: Duration = Duration::from_secs(25);

pub(super) async fn ticks(visitor: Visitor) -> Answer {
    let session = Some(visitor.field("session")).filter(|it| !it.is_empty());
    let changes = visitor.engine().clone().changes(visitor.identity.clone(), session).await?;
    let call = Call { api: visitor.console.api.clone(), caller: Ok(visitor.identity.clone()) };
    let ticks = changes.map_ok(|()| (None, Value::Null)).take_until(tokio::time::sleep(LIFETIME));
    Ok(sse::respond(&call, String::new(), ticks)?)
}
