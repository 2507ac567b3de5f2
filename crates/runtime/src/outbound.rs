//! Requests that the server makes, always to addresses that its operator configured.

use std::time::Duration;

use anyhow::ensure;
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1024 * 1024;

/// Libraries that make their own TLS connections look for a default provider.
pub(crate) fn install_crypto() {
    // It fails only if there is one already.
    let _ = crypto().install_default();
}

#[expect(
    deprecated,
    reason = "`ring` has no post-quantum key exchange, but builds with a C compiler alone"
)]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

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

pub(crate) fn builder(url: &Url) -> reqwest::ClientBuilder {
    install_crypto();
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(TIMEOUT)
        .user_agent(concat!("macp/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    // Plain HTTP must work on a machine that has no root certificates.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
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

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
