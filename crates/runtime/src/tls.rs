//! The server's certificate, which follows its files.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::reload::Reloading;

pub(crate) struct Tls(Reloading<ServerConfig>);

impl Tls {
    pub(crate) fn load(certificate: &Path, key: &Path) -> anyhow::Result<Self> {
        let files =
            [("MACP_TLS_CERT_PATH", certificate.to_owned()), ("MACP_TLS_KEY_PATH", key.to_owned())];
        Reloading::from_files(files, configure).map(Self)
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        TlsAcceptor::from(self.0.current())
    }
}

fn configure(texts: &[String; 2]) -> anyhow::Result<ServerConfig> {
    let [chain, key] = texts.each_ref().map(|text| text.trim_start_matches('\u{feff}').as_bytes());
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .context("the certificate is not in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("the key is not in PEM, or is encrypted")?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(crate::web_client::crypto()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("the key and the certificate cannot be used together")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}
