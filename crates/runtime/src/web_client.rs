//! How every outgoing connection is set up, the clients' and the server's own.

use std::time::Duration;

use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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

pub(crate) fn builder(url: &Url) -> reqwest::ClientBuilder {
    install_crypto();
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("macp/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    // Plain HTTP must work on a machine that has no root certificates.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The fault of TLS that is behind an error, if one is.
#[cfg(feature = "server")]
pub(crate) fn tls_error<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a rustls::Error> {
    // An I/O error's `source` passes over the error that it wraps.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
    let inner = wrapped.map(|inner| inner as &dyn std::error::Error).or_else(|| error.source());
    error.downcast_ref().or_else(|| tls_error(inner?))
}
