//! The roots that origins and DNS servers are verified against: the system's, and `tls.trust`.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

pub struct Trust {
    extra: RootCertStore,
    /// Reading the system's roots takes longer than the rest of a start, and tunnels never need them.
    for_http: OnceLock<[Arc<ClientConfig>; 2]>,
}

#[derive(Debug, thiserror::Error)]
#[error("tls.trust: {}: {problem}; name a PEM file of root certificates", path.display())]
pub struct TrustError {
    path: PathBuf,
    problem: String,
}

impl TrustError {
    /// Describes the error for roots that another key than `tls.trust` names.
    pub fn problem(&self) -> String {
        format!("{}: {}; name a PEM file of root certificates", self.path.display(), self.problem)
    }
}

impl Trust {
    pub fn load(paths: &[PathBuf]) -> Result<Self, TrustError> {
        let mut extra = RootCertStore::empty();
        for path in paths {
            add_roots(&mut extra, path)
                .map_err(|problem| TrustError { path: path.clone(), problem: problem.to_string() })?;
        }
        Ok(Self { extra, for_http: OnceLock::new() })
    }

    /// Gives the roots that were loaded, without the system's.
    pub fn into_extra(self) -> RootCertStore {
        self.extra
    }

    /// Offers HTTP/1.1 only.
    pub fn for_http1(&self) -> Arc<ClientConfig> {
        self.for_http()[0].clone()
    }

    /// Offers HTTP/2 as well.
    pub fn for_either_http(&self) -> Arc<ClientConfig> {
        self.for_http()[1].clone()
    }

    fn for_http(&self) -> &[Arc<ClientConfig>; 2] {
        self.for_http.get_or_init(|| {
            let config = self.client_config();
            [&["http/1.1"][..], &["h2", "http/1.1"]].map(|protocols| {
                let mut config = config.clone();
                config.alpn_protocols =
                    protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
                Arc::new(config)
            })
        })
    }

    /// Trusts no root, which suits a client that will open no TLS.
    pub fn nobody() -> ClientConfig {
        trusting(RootCertStore::empty())
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut roots = self.extra.clone();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            tracing::warn!(
                "found no root certificates, so no origin can be verified; name some in tls.trust"
            );
        }
        trusting(roots)
    }
}

fn trusting(roots: RootCertStore) -> ClientConfig {
    ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .expect("the provider serves TLS 1.2 and 1.3")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

fn add_roots(roots: &mut RootCertStore, path: &std::path::Path) -> Result<(), Box<dyn std::error::Error>> {
    let before = roots.len();
    for certificate in CertificateDer::pem_slice_iter(crate::config::text::read(path)?.as_bytes()) {
        roots.add(certificate?)?;
    }
    if roots.len() == before { Err("it holds no certificate".into()) } else { Ok(()) }
}

/// The one provider of TLS's cryptography. Its first key exchange is the post-quantum X25519MLKEM768.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
