//! Request bodies, which are read only once the request's head has passed its checks.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use macp_types::{Refusal, ensure, refuse};

use crate::{api::Call, budget::Share};

/// For how long an unwanted body is let through.
const LINGER: Duration = Duration::from_secs(10);

/// Closing a socket that has unread bytes resets it, and a client that is still sending would lose
/// the refusal. So whatever is left when this drops is read and thrown away, for a while.
pub(crate) struct Unread(pub(crate) Body);

/// A body's text. Until it is dropped, there is room to work on it.
pub(crate) struct Text {
    pub(crate) text: String,
    _shares: [Option<Share>; 2],
}

impl Unread {
    pub(crate) async fn text(mut self, call: &Call, limit: usize) -> Result<Text, Refusal> {
        let check = |size: u64| {
            ensure!(
                size <= limit as u64,
                PayloadTooLarge,
                "the body is over the limit of {limit} bytes"
            );
            Ok::<_, Refusal>(())
        };
        check(self.0.size_hint().lower())?;
        let (bytes, upload) = call.receive(&mut self.0, limit).await?;
        check(bytes.len() as u64)?;
        let text = String::from_utf8(bytes.into())
            .map_err(|_| refuse!(InvalidRequest, "the body is not UTF-8"))?;
        Ok(Text { _shares: [upload, call.admit_json(text.as_bytes()).await], text })
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if !self.0.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut rest = std::mem::take(&mut self.0);
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = rest.frame().await {}
            }));
        }
    }
}
