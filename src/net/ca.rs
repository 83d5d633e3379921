//! The certificate authority behind inspection, and the leaf certificates that it issues.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::num::NonZeroUsize;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SanType, SerialNumber,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::ServerSessionMemoryCache;
use time::{Duration, OffsetDateTime};
use zeroize::Zeroizing;

use crate::wire::Host;

pub const CERTIFICATE_FILE: &str = "ca.pem";
pub const KEY_FILE: &str = "ca.key";

const CA_LIFETIME: Duration = Duration::days(3650);
const LEAF_LIFETIME: Duration = Duration::hours(24);
const LEAF_RENEWAL: Duration = Duration::hours(12);
/// A sandbox's clock may be behind ours.
const BACKDATING: Duration = Duration::hours(1);
/// Under a wildcard the client chooses the names.
const MAX_LEAVES: NonZeroUsize = NonZeroUsize::new(128).expect("not zero");
const MAX_SESSIONS: usize = 64;
const MAX_FILE: u64 = 64 << 10;
/// RFC 5280 appendix A, `ub-common-name`.
const MAX_COMMON_NAME: usize = 64;

/// It has no `Debug`, since it holds private keys.
pub struct Authority {
    pem: String,
    issuer: Issuer<'static, KeyPair>,
    /// Shared by all leaves, and never stored.
    leaf_key: KeyPair,
    provider: Arc<CryptoProvider>,
}

/// One account's certificates and TLS sessions. No other account shares them, since a certificate's date and serial
/// number would tell it which names this one has asked for.
#[derive(Default)]
pub struct Leaves(Mutex<Option<Box<Cache>>>);

struct Cache {
    /// It tells the [`Authority`] that issued them from one that a reload has put in its place.
    leaf_key: Vec<u8>,
    leaves: LruCache<Host, Leaf>,
    sessions: Arc<ServerSessionMemoryCache>,
}

struct Leaf {
    config: Arc<ServerConfig>,
    issued: OffsetDateTime,
}

/// No variant quotes a file, which may hold a key.
#[derive(Debug, thiserror::Error)]
pub enum CaError {
    #[error("cannot use {} for the inspection CA: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("cannot use {} for the inspection CA: {problem}", path.display())]
    Unusable { path: PathBuf, problem: &'static str },
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

impl Authority {
    /// A CA that ends with the process.
    pub fn in_memory() -> Result<Self, CaError> {
        let key = new_key()?;
        Self::new(&self_signed(&key)?, key)
    }

    /// A CA that ends with the process, for refusals alone. Every `exec` makes one, so it must not touch aws-lc's
    /// generator, whose first use takes as long as all the rest of the start. Ed25519 signs without one.
    pub fn for_refusals() -> Result<Self, CaError> {
        let key = new_ed25519_key()?;
        Self::with_leaf_key(&self_signed_as("refusal", &key)?, key, new_ed25519_key()?)
    }

    /// A new CA's certificate and key as one text, for replicas to share.
    pub fn new_bundle() -> Result<Zeroizing<String>, CaError> {
        let key = new_key()?;
        Ok(Zeroizing::new(to_pem(&self_signed(&key)?) + &Zeroizing::new(key.serialize_pem())))
    }

    pub fn from_bundle(bundle: &str) -> Result<Self, CaError> {
        let damaged = || {
            unusable(Path::new("the store's row `inspection_ca`"), "it is damaged; delete it to get a new CA")
        };
        let certificate = CertificateDer::from_pem_slice(bundle.as_bytes()).map_err(|_| damaged())?;
        let key = PrivatePkcs8KeyDer::from_pem_slice(bundle.as_bytes()).map_err(|_| damaged())?;
        Self::new(&certificate, KeyPair::try_from(&key)?)
    }

    /// The CA in `folder`, which is made first if there is none.
    pub fn open(folder: &Path) -> Result<Self, CaError> {
        let certificate_path = folder.join(CERTIFICATE_FILE);
        let key_path = folder.join(KEY_FILE);
        // Two processes that start at once must end up with one CA.
        let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).map_err(failed(folder))?;
        lock.lock().map_err(failed(folder))?;

        let stored = read(&certificate_path)?;
        let key = match read(&key_path)? {
            Some(text) => parse_key(&text, &key_path)?,
            None if stored.is_some() => {
                return Err(unusable(
                    &key_path,
                    "it is missing; restore it, or remove ca.pem to get a new CA",
                ));
            }
            None => {
                let key = new_key()?;
                store(folder, &key_path, &Zeroizing::new(key.serialize_pem()), 0o600)?;
                key
            }
        };
        let certificate = match stored {
            Some(text) => CertificateDer::from_pem_slice(&text)
                .map_err(|_| unusable(&certificate_path, "it holds no PEM certificate"))?,
            None => {
                let certificate = self_signed(&key)?;
                store(folder, &certificate_path, &to_pem(&certificate), 0o644)?;
                certificate
            }
        };
        check(&certificate, &key).map_err(|problem| unusable(&certificate_path, problem))?;
        Self::new(&certificate, key)
    }

    /// The certificate that clients must trust.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Answers as `host`.
    pub fn server_config(&self, host: &Host, leaves: &Leaves) -> Result<Arc<ServerConfig>, CaError> {
        self.server_config_at(host, leaves, OffsetDateTime::now_utc())
    }

    fn new(certificate: &CertificateDer<'_>, key: KeyPair) -> Result<Self, CaError> {
        Self::with_leaf_key(certificate, key, new_key()?)
    }

    fn with_leaf_key(
        certificate: &CertificateDer<'_>,
        key: KeyPair,
        leaf_key: KeyPair,
    ) -> Result<Self, CaError> {
        Ok(Self {
            pem: to_pem(certificate),
            issuer: Issuer::from_ca_cert_der(certificate, key)?,
            leaf_key,
            provider: super::crypto_provider(),
        })
    }

    fn server_config_at(
        &self,
        host: &Host,
        leaves: &Leaves,
        now: OffsetDateTime,
    ) -> Result<Arc<ServerConfig>, CaError> {
        let mut cache = leaves.0.lock();
        cache.take_if(|cache| cache.leaf_key != self.leaf_key.public_key_raw());
        let cache = cache.get_or_insert_with(|| {
            Box::new(Cache {
                leaf_key: self.leaf_key.public_key_raw().to_vec(),
                leaves: LruCache::new(MAX_LEAVES),
                sessions: ServerSessionMemoryCache::new(MAX_SESSIONS),
            })
        });
        let is_fresh = |leaf: &&Leaf| (leaf.issued..leaf.issued + LEAF_RENEWAL).contains(&now);
        if let Some(leaf) = cache.leaves.get(host).filter(is_fresh) {
            return Ok(leaf.config.clone());
        }
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![self.issue(host, now)?], key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        config.session_storage = cache.sessions.clone();
        let config = Arc::new(config);
        cache.leaves.put(host.clone(), Leaf { config: config.clone(), issued: now });
        Ok(config)
    }

    fn issue(&self, host: &Host, now: OffsetDateTime) -> Result<CertificateDer<'static>, rcgen::Error> {
        let mut params = params(&host.to_string(), now, LEAF_LIFETIME)?;
        params.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            Host::Address(address) => SanType::IpAddress(*address),
        }];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&self.leaf_key, &self.issuer)?.into())
    }
}

/// What would fail every client's handshake fails the start instead.
fn check(certificate: &[u8], key: &KeyPair) -> Result<(), &'static str> {
    let (_, parsed) =
        x509_parser::parse_x509_certificate(certificate).or(Err("its certificate is damaged"))?;
    if *parsed.public_key().subject_public_key.data != *key.public_key_raw() {
        Err("it is not the certificate of ca.key; remove it to have one made")
    } else if !parsed.is_ca() {
        Err("it is not a CA's certificate; remove it to have one made")
    } else if !parsed.validity().is_valid() {
        Err("it has expired, or is not valid yet; check the clock, or remove it to have one made")
    } else {
        Ok(())
    }
}

fn self_signed(key: &KeyPair) -> Result<CertificateDer<'static>, rcgen::Error> {
    self_signed_as("inspection", key)
}

/// The name follows from the key, so two CAs in one trust store are told apart, and a certificate
/// that is made again stands for the old one.
fn self_signed_as(purpose: &str, key: &KeyPair) -> Result<CertificateDer<'static>, rcgen::Error> {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key.public_key_raw());
    let name = format!("outgate {purpose} CA {:.8}", hex::encode(digest));
    let mut params = params(&name, OffsetDateTime::now_utc(), CA_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params.self_signed(key)?.into())
}

fn params(name: &str, now: OffsetDateTime, lifetime: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "outgate");
    if name.len() <= MAX_COMMON_NAME {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params.not_before = now - BACKDATING;
    params.not_after = now + lifetime;
    // The default is a hash of the public key, which all leaves share.
    let mut serial = [0; 16];
    getrandom::fill(&mut serial).map_err(|_| rcgen::Error::RingUnspecified)?;
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    Ok(params)
}

/// rcgen's default is P-384, which makes each handshake several times slower.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn new_ed25519_key() -> Result<KeyPair, rcgen::Error> {
    /// What stands before the seed in PKCS #8 (RFC 8410 §7).
    const PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
    let mut der = Zeroizing::new([&PREFIX[..], &[0; 32]].concat());
    getrandom::fill(&mut der[PREFIX.len()..]).map_err(|_| rcgen::Error::RingUnspecified)?;
    KeyPair::from_pkcs8_der_and_sign_algo(&PrivatePkcs8KeyDer::from(&der[..]), &rcgen::PKCS_ED25519)
}

fn parse_key(text: &[u8], path: &Path) -> Result<KeyPair, CaError> {
    let file = fs::metadata(path).map_err(failed(path))?;
    // Kubernetes hands a Secret over as root's file, which a pod's group may read.
    let forbidden = if file.uid() == 0 && !rustix::process::geteuid().is_root() { 0o037 } else { 0o077 };
    if file.mode() & forbidden != 0 {
        return Err(unusable(path, "others than its owner have access to it; run `chmod 600` on it"));
    }
    let key = PrivatePkcs8KeyDer::from_pem_slice(text).ok().and_then(|der| KeyPair::try_from(&der).ok());
    key.ok_or_else(|| unusable(path, "it holds no unencrypted PKCS#8 key; `openssl pkey` writes that form"))
}

fn to_pem(certificate: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate), config)
}

/// `None` if there is no such file.
fn read(path: &Path) -> Result<Option<Zeroizing<Vec<u8>>>, CaError> {
    let mut text = Zeroizing::new(Vec::new());
    match File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut text)) {
        Ok(_) => Ok(Some(crate::wire::text::decode(&text).into_owned().into_bytes().into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(failed(path)(error)),
    }
}

/// The file appears whole or not at all, and is never readable by more than `mode` says.
fn store(folder: &Path, path: &Path, text: &str, mode: u32) -> Result<(), CaError> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(failed(path))
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> CaError {
    |error| CaError::Io { path: path.to_owned(), error }
}

fn unusable(path: &Path, problem: &'static str) -> CaError {
    CaError::Unusable { path: path.to_owned(), problem }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaf_is_reused_until_half_its_life_is_over_or_the_clock_goes_back() {
        let authority = Authority::in_memory().unwrap();
        let host = "a.test".parse().unwrap();
        let start = OffsetDateTime::now_utc();
        let leaves = Leaves::default();
        let at = |hours| authority.server_config_at(&host, &leaves, start + Duration::hours(hours)).unwrap();
        let first = at(0);
        assert!(Arc::ptr_eq(&first, &at(11)));
        let second = at(12);
        assert!(!Arc::ptr_eq(&first, &second));
        assert!(!Arc::ptr_eq(&second, &at(3)));
    }

    #[test]
    fn an_expired_certificate_is_refused() {
        let key = new_key().unwrap();
        let mut old = params("old", OffsetDateTime::now_utc() - CA_LIFETIME * 2, CA_LIFETIME).unwrap();
        old.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        assert!(check(old.self_signed(&key).unwrap().der(), &key).unwrap_err().contains("expired"));
        assert_eq!(check(&self_signed(&key).unwrap(), &key), Ok(()));
    }

    #[test]
    fn everyone_who_opens_an_empty_folder_at_once_gets_one_ca() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Authority::open(&folder.path().join("ca")).unwrap().pem().to_owned();
        let pems =
            std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(open)).map(|one| one.join().unwrap()));
        let stored = fs::read_to_string(folder.path().join("ca/ca.pem")).unwrap();
        assert!(pems.iter().all(|pem| *pem == stored));
    }
}
