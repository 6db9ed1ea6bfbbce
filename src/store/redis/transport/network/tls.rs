//! TLS that trusts what Node would.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_rustls::TlsConnector;

use crate::error::{Error, Result};

/// All in PEM.
#[derive(Default)]
pub struct TlsOptions {
    /// As in Node, it replaces the default roots.
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

type Certificates = Vec<CertificateDer<'static>>;

static SYSTEM_ROOTS: LazyLock<Certificates> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// `host_roots` gives the roots, in PEM, that the host trusts beside the system's.
pub fn connector(
    options: &TlsOptions,
    host_roots: impl FnOnce() -> String,
) -> Result<TlsConnector> {
    let trusted = match &options.ca {
        Some(pem) => certificates(pem, "tls.ca")?,
        None => {
            let pem = host_roots();
            CertificateDer::pem_slice_iter(pem.as_bytes())
                .flatten()
                .chain(SYSTEM_ROOTS.iter().cloned())
                .collect()
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    // Deprecated for lack of post-quantum key exchange, but it builds with a C compiler alone.
    #[allow(deprecated)]
    let provider = Arc::new(ring::default_provider());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .map_err(|cause| {
            Error::invalid_option("tls.ca holds no usable certificate").caused_by(cause)
        })?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::invalid_option("tls could not be set up").caused_by(cause))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { chains, trusted }));
    let config = match (&options.cert, &options.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => builder.with_client_cert_resolver(identity(cert, key)?),
        _ => return Err(Error::invalid_option("tls.cert and tls.key must be given together")),
    };
    Ok(Arc::new(config).into())
}

fn certificates(pem: &str, option: &str) -> Result<Certificates> {
    let parsed =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<Vec<_>, _>>();
    parsed.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::invalid_option(format!("{option} must hold certificates in PEM, not a file's name"))
    })
}

/// The certificate is sent unread: rustls would refuse the version 1 that OpenSSL often makes.
fn identity(cert: &str, key: &str) -> Result<Arc<SingleCertAndKey>> {
    // The parser's own message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let key = key.and_then(|key| ring::sign::any_supported_type(&key).ok()).ok_or_else(|| {
        Error::invalid_option("tls.key must hold an unencrypted private key in PEM")
    })?;
    Ok(Arc::new(CertifiedKey::new(certificates(cert, "tls.cert")?, key).into()))
}

/// The standard checks, but a server may present a trusted certificate itself, as a self-signed
/// one does. Node allows that; rustls alone would not.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Certificates,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        match self.chains.verify_server_cert(presented, intermediates, name, ocsp, now) {
            // The dates were checked before this came up.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(other)))
                if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.trusted.contains(presented) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.chains.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.chains.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
