//! How far the database's certificate is checked.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{files, web_client::crypto};

pub(super) const REMEDY: &str = "name the database's authority with `sslrootcert=FILE` in the URL, and its host as \
    its certificate does; or, to encrypt without that check, use `sslmode=require` and MACP_DATABASE_TLS_UNVERIFIED=1";

pub(super) struct Wishes {
    /// `sslmode` and `sslrootcert`.
    pub(super) mode: Option<String>,
    pub(super) authority: Option<String>,
    pub(super) is_local: bool,
    pub(super) allows_unverified: bool,
}

/// The certificate and its name are checked, unless the operator has opted out. TLS is left out only
/// when the URL says so or the database is on this machine.
pub(super) fn choose(wishes: &Wishes) -> anyhow::Result<(SslMode, MakeRustlsConnect)> {
    let (mode, authority) = (wishes.mode.as_deref(), wishes.authority.as_deref());
    let secure = match mode {
        Some("disable") => false,
        None | Some("allow" | "prefer") => !wishes.is_local || authority.is_some(),
        Some("require" | "verify-ca" | "verify-full") => true,
        Some(_) => bail!("`sslmode` must be disable, prefer, require, verify-ca or verify-full"),
    };
    let roots = if secure { roots(authority)? } else { RootCertStore::empty() };
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()?;
    let builder = if wishes.allows_unverified
        && mode == Some("require")
        && authority != Some("system")
    {
        let unchecked = if authority.is_some() {
            "name in the database's certificate"
        } else {
            "database's certificate"
        };
        tracing::warn!(
            "MACP_DATABASE_TLS_UNVERIFIED is set, so the {unchecked} is not checked: someone on the network could pose as the database"
        );
        let algorithms = crypto().signature_verification_algorithms;
        let verifier = AsLibpqRequires { roots: authority.map(|_| roots), algorithms };
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
    } else {
        builder.with_root_certificates(roots)
    };
    let mut tls = builder.with_no_client_auth();
    tls.alpn_protocols = vec![b"postgresql".into()];
    Ok((if secure { SslMode::Require } else { SslMode::Disable }, MakeRustlsConnect::new(tls)))
}

fn roots(authority: Option<&str>) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let Some(path) = authority.filter(|path| *path != "system") else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(roots);
    };
    let pem = files::read_text(path.as_ref()).context("`sslrootcert`")?;
    let certificates =
        CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
    ensure!(
        roots.add_parsable_certificates(certificates.flatten()).0 > 0,
        "`sslrootcert` holds no certificate in PEM"
    );
    Ok(roots)
}

/// libpq's `require`: it checks the chain if an authority is named, and never the name.
#[derive(Debug)]
struct AsLibpqRequires {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AsLibpqRequires {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
