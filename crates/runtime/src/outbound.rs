//! Requests that the server makes, always to addresses that its operator configured.

use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use url::Url;

use crate::web_client::{builder, is_loopback};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1024 * 1024;

/// Refuses plain HTTP, unless it stays on this machine or the operator has opted out of TLS.
pub(crate) fn check_url(url: &Url, insecure: bool) -> anyhow::Result<()> {
    let plain_allowed = url.scheme() == "http" && (insecure || is_loopback(url));
    ensure!(url.scheme() == "https" || plain_allowed, "it must be an https URL");
    Ok(())
}

/// A client for `url` that follows no redirect.
pub(crate) fn client(url: &Url) -> reqwest::Result<reqwest::Client> {
    builder(url).timeout(TIMEOUT).build()
}

/// The body of a successful response. No error repeats the URL, which may hold a secret.
pub(crate) async fn text(request: reqwest::RequestBuilder) -> anyhow::Result<String> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    Ok(String::from_utf8(body(response).await?)?)
}

pub(crate) async fn body(mut response: reqwest::Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_RESPONSE_BYTES, "its answer is over {MAX_RESPONSE_BYTES} bytes");
    }
    Ok(body)
}

/// Takes the place of a tool server or a webhook's receiver, in a simulation.
#[async_trait]
pub trait StandIn: Send + Sync {
    /// An error is what a broken connection would give.
    async fn answer(&self, message: String) -> anyhow::Result<Option<String>>;
}
