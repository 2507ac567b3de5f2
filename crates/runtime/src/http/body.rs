//! Request bodies, which are read only once the request's head has passed its checks.

use axum::body::{Body, HttpBody};
use macp_types::{Refusal, ensure, refuse};

use crate::{api::Call, budget::Share};

/// A body's text. Until it is dropped, there is room to work on it.
pub(crate) struct Text {
    pub(crate) text: String,
    _shares: [Option<Share>; 2],
}

pub(crate) async fn text(mut body: Body, call: &Call, limit: usize) -> Result<Text, Refusal> {
    let check = |size: u64| {
        ensure!(
            size <= limit as u64,
            PayloadTooLarge,
            "the body is over the limit of {limit} bytes"
        );
        Ok::<_, Refusal>(())
    };
    check(body.size_hint().lower())?;
    let (bytes, upload) = call.receive(&mut body, limit).await?;
    check(bytes.len() as u64)?;
    let text = String::from_utf8(bytes.into())
        .map_err(|_| refuse!(InvalidRequest, "the body is not UTF-8"))?;
    Ok(Text { _shares: [upload, call.admit_json(text.as_bytes()).await], text })
}
