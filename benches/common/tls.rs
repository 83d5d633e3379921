//! Real TLS, for inspected hosts.

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A new root as PEM, and a server whose certificate for `host` it signed.
pub fn server(host: &str) -> io::Result<(String, TlsAcceptor)> {
    attempt(|| {
        let mut root = CertificateParams::default();
        root.distinguished_name.push(DnType::CommonName, "benchmark root");
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let root =
            CertifiedIssuer::self_signed(root, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)?;

        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let leaf = CertificateParams::new([host.into()])?.signed_by(&key, &root)?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], key.serialize_der().try_into()?)?;
        Ok((root.pem(), Arc::new(config).into()))
    })
}

/// A certificate for `host` that is its own root, and then its key, as HAProxy takes them.
pub fn self_signed(host: &str) -> io::Result<String> {
    attempt(|| {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(CertificateParams::new([host.into()])?.self_signed(&key)?.pem() + &key.serialize_pem())
    })
}

/// A client that trusts only the certificate in `ca_file`.
pub fn client(ca_file: &Path) -> io::Result<TlsConnector> {
    attempt(|| {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca_file)?)?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    })
}

fn attempt<T>(work: impl FnOnce() -> Result<T, Box<dyn Error + Send + Sync>>) -> io::Result<T> {
    work().map_err(io::Error::other)
}

fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
