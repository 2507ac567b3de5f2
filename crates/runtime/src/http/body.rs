//! Request bodies, which are read only once the request's head has passed its checks.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use macp_types::{Refusal, refuse};

/// How much of an unwanted body is let through, and for how long.
const LINGER_BYTES: usize = 8 * 1024 * 1024;
const LINGER: Duration = Duration::from_secs(1);

/// Closing a socket that has unread bytes resets it, and a client that is still sending would lose
/// the refusal. So whatever is left when this drops is read and thrown away, within bounds.
pub(crate) struct Unread(pub(crate) Body);

impl Unread {
    pub(crate) async fn text(mut self, limit: usize) -> Result<String, Refusal> {
        let too_large = || refuse!(PayloadTooLarge, "the body is over the limit of {limit} bytes");
        if self.0.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let bytes = Limited::new(&mut self.0, limit).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                too_large()
            } else {
                refuse!(InvalidRequest, "the body was cut short")
            }
        })?;
        String::from_utf8(bytes.to_bytes().into())
            .map_err(|_| refuse!(InvalidRequest, "the body is not UTF-8"))
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if !self.0.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut rest = Limited::new(std::mem::take(&mut self.0), LINGER_BYTES);
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = rest.frame().await {}
            }));
        }
    }
}
