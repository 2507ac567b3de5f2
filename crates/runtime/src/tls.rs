//! The server's certificate, which follows its files.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use macp_types::Timestamp;
use rustls::{
    ServerConfig,
    client::verify_server_name,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::{Certificate, der::Decode, ext::pkix::BasicConstraints};

use crate::{
    clock::{Clock, SystemClock},
    reload::Reloading,
};

pub(crate) struct Tls(Reloading<Loaded>);

struct Loaded {
    config: Arc<ServerConfig>,
    /// The server's own, which is the first of the chain.
    certificate: CertificateDer<'static>,
}

impl Tls {
    pub(crate) fn load(certificate: &Path, key: &Path) -> anyhow::Result<Self> {
        let files =
            [("MACP_TLS_CERT_PATH", certificate.to_owned()), ("MACP_TLS_KEY_PATH", key.to_owned())];
        Reloading::from_files(files, configure).map(Self)
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        TlsAcceptor::from(self.0.current().config.clone())
    }

    /// When the certificate expires, or else why clients refuse it already.
    pub(crate) fn valid_until(&self) -> anyhow::Result<Timestamp> {
        let certificate = Certificate::from_der(&self.0.current().certificate)?.tbs_certificate;
        let [from, until] =
            [certificate.validity.not_before, certificate.validity.not_after].map(|time| {
                Timestamp(time.to_unix_duration().as_millis().try_into().unwrap_or(i64::MAX))
            });
        ensure!(from <= SystemClock.now(), "it is not valid before {from}");
        ensure!(SystemClock.now() <= until, "it expired at {until}");
        let is_authority =
            certificate.get::<BasicConstraints>()?.is_some_and(|(_, limits)| limits.ca);
        ensure!(!is_authority, "it is an authority's (CA:TRUE), and not a server's");
        Ok(until)
    }

    pub(crate) fn is_for(&self, host: &str) -> bool {
        let loaded = self.0.current();
        let certificate = ParsedCertificate::try_from(&loaded.certificate).ok();
        let name = ServerName::try_from(host.trim_matches(['[', ']'])).ok();
        certificate
            .zip(name)
            .is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}

fn configure(texts: &[String; 2]) -> anyhow::Result<Loaded> {
    let [chain, key] = texts.each_ref().map(|text| text.trim_start_matches('\u{feff}').as_bytes());
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.unwrap_or_default();
    let certificate = chain.first().context("the certificate is not in PEM")?.clone();
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("the key is not in PEM, or is encrypted")?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(crate::web_client::crypto()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("the key and the certificate cannot be used together")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Loaded { config: Arc::new(config), certificate })
}
