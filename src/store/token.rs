//! Run tokens, and the `Proxy-Authorization` field that carries them.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use crate::audit::{random, sha256_hex};

/// 192 random bits, safe in a URL. It is shown once, and cannot be printed by accident.
pub struct Token(String);

/// All that is kept of a token. With so many random bits behind it, a plain hash is enough.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenHash(String);

/// What a client says that it is.
#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    password: TokenHash,
}

impl Token {
    pub fn generate() -> Self {
        Self(URL_SAFE_NO_PAD.encode(random::<24>()))
    }

    pub fn hash(&self) -> TokenHash {
        TokenHash::of(&self.0)
    }

    /// Takes a token that a caller has made. It goes into a URL as it is.
    pub fn chosen(text: &str) -> Result<Self, &'static str> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        match is_plain && (32..=128).contains(&text.len()) {
            true => Ok(Self(text.to_owned())),
            false => Err("a token has 32 to 128 letters, digits, dashes and underscores, chosen at random"),
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl TokenHash {
    pub fn of(token: &str) -> Self {
        Self(sha256_hex(token.as_bytes()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Compares with a hash in hex, in constant time.
    pub fn is(&self, hex: &str) -> bool {
        verify_slices_are_equal(self.0.as_bytes(), hex.as_bytes()).is_ok()
    }
}

impl Credentials {
    pub fn new(user: &str, password: &[u8]) -> Self {
        Self { user: user.to_owned(), password: TokenHash(sha256_hex(password)) }
    }

    /// Reads a field of the Basic scheme (RFC 7617).
    pub fn parse(field: &[u8]) -> Option<Self> {
        let (scheme, encoded) = str::from_utf8(field).ok()?.split_once(' ')?;
        let decoded = STANDARD_PAD_INDIFFERENT.decode(encoded.trim()).ok()?;
        let (user, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
        scheme.eq_ignore_ascii_case("basic").then(|| Self::new(user, password.as_bytes()))
    }

    /// Checks the password against a run's token, in constant time.
    pub fn prove(&self, token: &TokenHash) -> bool {
        self.password.is(&token.0)
    }
}
