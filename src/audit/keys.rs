//! Ed25519 keys and their PEM files.
//!
//! The files are those of RFC 8410, so OpenSSL reads outgate's keys and outgate reads OpenSSL's.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use zeroize::Zeroizing;

use crate::wire::text;

/// A key file is about 120 bytes. This leaves room for notes around it.
const MAX_FILE: usize = 64 << 10;

const PRIVATE_LABEL: &str = "PRIVATE KEY";
const PUBLIC_LABEL: &str = "PUBLIC KEY";

/// The DER that precedes the 32-byte seed (RFC 8410 §7). This is PKCS#8 version 1, since
/// OpenSSL 3.0 cannot read version 2.
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// The DER that precedes the 32-byte public key (RFC 8410 §4).
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// The private half, which signs `seal` and `run_end` records.
pub struct SigningKey {
    pair: Ed25519KeyPair,
    public: PublicKey,
}

/// The public half, which is all that an auditor needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the key {}: {problem}", path.display())]
pub struct KeyError {
    path: PathBuf,
    problem: Problem,
}

/// Why a key file cannot be used. No variant quotes the file, which may hold a secret.
#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than 64 KiB, so it is not a key file")]
    TooLarge,
    #[error("it holds no whole PEM block; `outgate keygen FILE` writes a key to FILE and FILE.pub")]
    NotPem,
    #[error("it is a public key, and signing needs the private one: the file without `.pub`")]
    Public,
    #[error("it is a private key, which should stay with the proxy; give the `.pub` file beside it")]
    Private,
    #[error("it is encrypted; decrypt it with `openssl pkey -in FILE -out NEW`")]
    Encrypted,
    #[error("it is not an Ed25519 key in PKCS#8 or SPKI form; `outgate keygen FILE` writes one")]
    Algorithm,
    #[error("it holds several keys; give each a file of its own")]
    Several,
}

impl SigningKey {
    pub fn load(path: &Path) -> Result<Self, KeyError> {
        load(path, as_utf8, |label, der| match label {
            PRIVATE_LABEL => Self::from_der(der).ok_or(Problem::Algorithm),
            PUBLIC_LABEL => Err(Problem::Public),
            "ENCRYPTED PRIVATE KEY" => Err(Problem::Encrypted),
            _ => Err(Problem::Algorithm),
        })
    }

    /// A new key, with the text of its file. Fails only if the system has no random numbers.
    pub fn generate() -> io::Result<(Self, Zeroizing<String>)> {
        let failed = || io::Error::other("the system gave no random numbers");
        let seed = aws_lc_rs::rand::generate::<[u8; 32]>(&aws_lc_rs::rand::SystemRandom::new());
        let seed = Zeroizing::new(seed.map_err(|_| failed())?.expose());
        let der = Zeroizing::new([PRIVATE_PREFIX, seed.as_slice()].concat());
        let key = Self::from_der(&der).ok_or_else(failed)?;
        Ok((key, Zeroizing::new(to_pem(PRIVATE_LABEL, &der))))
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        let mut signature = [0; 64];
        signature.copy_from_slice(self.pair.sign(message).as_ref());
        signature
    }

    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// Gives the public key as the `key` field of `run_start` holds it.
    pub fn public_base64(&self) -> String {
        self.public.to_string()
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        // "Unchecked" means only that version 1 has no public half to compare with the seed.
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok()?;
        let public = PublicKey(pair.public_key().as_ref().try_into().ok()?);
        Some(Self { pair, public })
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({})", self.public)
    }
}

impl PublicKey {
    pub fn load(path: &Path) -> Result<Self, KeyError> {
        // A public key reaches its auditor by mail or through an editor, which may save it as UTF-16.
        load(
            path,
            |bytes| Ok(text::decode(bytes)),
            |label, der| match label {
                PUBLIC_LABEL => {
                    let bytes = der.strip_prefix(PUBLIC_PREFIX).and_then(|bytes| bytes.try_into().ok());
                    bytes.map(Self).ok_or(Problem::Algorithm)
                }
                _ if label.ends_with(PRIVATE_LABEL) => Err(Problem::Private),
                _ => Err(Problem::Algorithm),
            },
        )
    }

    /// Reads the form that `Display` writes and that the log holds.
    pub fn from_base64(text: &str) -> Option<Self> {
        BASE64.decode(text).ok()?.try_into().ok().map(Self)
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }

    pub fn to_pem(self) -> String {
        to_pem(PUBLIC_LABEL, &[PUBLIC_PREFIX, &self.0].concat())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE64.encode(self.0))
    }
}

/// Hands the label and the DER of the file's one PEM block to `parse`.
fn load<K>(
    path: &Path,
    decode: fn(&[u8]) -> Result<Cow<'_, str>, Problem>,
    parse: impl FnOnce(&str, &[u8]) -> Result<K, Problem>,
) -> Result<K, KeyError> {
    let key = read(path).and_then(|bytes| match pem::parse_many(decode(&bytes)?.as_bytes()).as_deref() {
        Ok([block]) => parse(block.tag(), block.contents()),
        Ok([_, _, ..]) => Err(Problem::Several),
        Ok([]) | Err(_) => Err(Problem::NotPem),
    });
    key.map_err(|problem| KeyError { path: path.to_owned(), problem })
}

fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>, Problem> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_FILE + 1));
    File::open(path)?.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE {
        return Err(Problem::TooLarge);
    }
    Ok(bytes)
}

fn as_utf8(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    str::from_utf8(bytes).map(Cow::Borrowed).or(Err(Problem::NotPem))
}

fn to_pem(label: &str, der: &[u8]) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), unix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_key_comes_back_from_its_files() {
        let dir = tempfile::tempdir().unwrap();
        let private = dir.path().join("k");
        let public = dir.path().join("k.pub");
        let (key, pem) = SigningKey::generate().unwrap();
        std::fs::write(&private, pem.as_bytes()).unwrap();
        std::fs::write(&public, key.public().to_pem()).unwrap();

        let signature = SigningKey::load(&private).unwrap().sign(b"line");
        let loaded = PublicKey::load(&public).unwrap();
        assert!(loaded.verifies(b"line", &signature));
        assert!(!loaded.verifies(b"lime", &signature));
        assert_eq!(PublicKey::from_base64(&key.public_base64()), Some(loaded));

        assert!(matches!(SigningKey::load(&public).unwrap_err().problem, Problem::Public));
        assert!(matches!(PublicKey::load(&private).unwrap_err().problem, Problem::Private));

        std::fs::write(&private, pem.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
        assert!(matches!(SigningKey::load(&private).unwrap_err().problem, Problem::NotPem));
    }
}
