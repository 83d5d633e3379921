//! Verifying the store's certificate, and showing it one of outgate's own.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use zeroize::Zeroizing;

use super::error::PostgresError;
use crate::config::store::{ClientCertificate, StoreSettings};
use crate::config::text;
use crate::net::{Trust, crypto_provider};

/// Checks who issued a certificate, and not whom it names, as `sslmode=verify-ca` asks. Its roots are only those of
/// `sslrootcert`, since anyone can get a certificate from one of the system's.
#[derive(Debug)]
struct IssuerOnly {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Makes the settings that verify the server.
pub(super) fn client_config(settings: &StoreSettings) -> Result<ClientConfig, PostgresError> {
    if !settings.uses_tls() {
        return Ok(Trust::nobody());
    }
    let trust =
        Trust::load(&settings.roots).map_err(|error| PostgresError::Tls("sslrootcert", error.problem()))?;
    if settings.checks_name {
        return Ok(trust.client_config());
    }
    let verifier = IssuerOnly {
        roots: trust.into_extra(),
        algorithms: crypto_provider().signature_verification_algorithms,
    };
    let mut config = Trust::nobody();
    config.dangerous().set_certificate_verifier(Arc::new(verifier));
    Ok(config)
}

/// Adds the client's certificate. Call it for each connection, since the files may be rotated.
pub(super) fn identify(
    config: &mut ClientConfig,
    ClientCertificate { cert, key }: &ClientCertificate,
) -> Result<(), PostgresError> {
    let unusable = |parameter, path: &Path, problem: &dyn std::fmt::Display| {
        PostgresError::Tls(parameter, format!("{}: {problem}", path.display()))
    };
    let pem = text::read(cert).map_err(|error| unusable("sslcert", cert, &error))?;
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty());
    let chain =
        chain.ok_or_else(|| unusable("sslcert", cert, &"it holds no certificate; name a PEM file"))?;

    let pem: Zeroizing<String> =
        text::read_utf8(key).map_err(|error| unusable("sslkey", key, &error))?.into();
    let der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    let signer = der.and_then(|der| crypto_provider().key_provider.load_private_key(der).ok());
    let signer = signer.ok_or_else(|| {
        unusable("sslkey", key, &"it holds no private key; name a PEM file that is not encrypted")
    })?;
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, signer)));
    Ok(())
}

impl ServerCertVerifier for IssuerOnly {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(end_entity)?;
        verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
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
