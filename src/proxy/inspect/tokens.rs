//! Tokens that an origin issues in a reply: an LFS server's for a transfer, a container registry's for a pull.
//!
//! The sandbox gets each one sealed, with a key that never leaves this process. It is opened again when it comes
//! back, in the same run and at the place that it is for, so nothing need be remembered.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;
use zeroize::Zeroizing;

use crate::audit::random;
use crate::policy::inspect::{Credential, KEY_FIELDS, SEALED};
use crate::wire::http::Headers;
use crate::wire::{Host, Reason, RunId, spelling};

static KEY: LazyLock<LessSafeKey> = LazyLock::new(|| {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, &random::<32>()).expect("the key has its length"))
});

/// A field that the origin wants back. It has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub field: String,
    pub value: String,
    pub audience: Audience,
}

/// What a token may be sent to.
#[derive(Serialize, Deserialize)]
pub enum Audience {
    /// It is for one action of an LFS batch. The path is in its canonical spelling.
    Transfer { host: String, path: String },
    /// `login` is the host that gave it, in return for the credential with this [`fingerprint`].
    Registry { login: String, credential: Option<u64> },
}

/// A registry has told the account to log in at this host.
#[derive(Hash)]
pub struct NamedLogin<'a> {
    pub registry: &'a Host,
    pub login: &'a str,
}

/// Seals the tokens in the reply to one request.
pub struct Sealer {
    pub issuer: Issuer,
    /// If the request is not known to issue tokens, only a reply that may be JSON is searched.
    pub is_expected: bool,
    pub run: RunId,
    pub host: String,
}

#[derive(Clone, Copy)]
pub enum Issuer {
    Lfs,
    Registry { credential: Option<u64> },
}

/// It is the same for the credentials that have the same source.
pub fn fingerprint(credential: &Credential) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(&credential.from)
}

impl IssuedToken {
    /// The one that a request brings. `None` also if it is another run's, or another process's.
    pub fn in_request(fields: &Headers, run: &RunId) -> Option<Self> {
        let sealed = fields
            .iter()
            .find_map(|(_, value)| value.strip_prefix(b"Bearer ")?.strip_prefix(SEALED.as_bytes()))?;
        let mut bytes = Zeroizing::new(URL_SAFE_NO_PAD.decode(sealed).ok()?);
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        serde_json::from_slice(
            KEY.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(run.as_str()), sealed).ok()?,
        )
        .ok()
    }

    /// The token without its scheme, as an origin might quote it.
    pub fn secret(&self) -> &str {
        self.value.rsplit(' ').next().unwrap_or_default()
    }
}

impl Sealer {
    /// `None` if the reply is no login after all. It may then have a digest, and so must stay as it is.
    pub fn seal_in(&self, mut reply: Value) -> Result<Option<Value>, Reason> {
        match self.issuer {
            Issuer::Lfs => self.seal_batch(&mut reply).map(|()| Some(reply)),
            Issuer::Registry { credential } => Ok(self.seal_login(reply, credential)),
        }
    }

    /// A pull needs only the tokens that are sealed, so any other is taken out.
    fn seal_login(&self, mut reply: Value, credential: Option<u64>) -> Option<Value> {
        let is_token = |name: &str| name.to_ascii_lowercase().ends_with("token");
        let is_for_pulls = |name: &str| name == "token" || name == "access_token";
        // An artifact's own file can have a key such as `eos_token`.
        let shows_login = |name: &str| if self.is_expected { is_token(name) } else { is_for_pulls(name) };
        let fields = reply.as_object_mut().filter(|fields| fields.keys().any(|name| shows_login(name)))?;
        fields.retain(|name, _| !is_token(name) || is_for_pulls(name));
        for (_, token) in fields.iter_mut().filter(|(name, _)| is_for_pulls(name)) {
            let value = format!("Bearer {}", token.as_str().unwrap_or_default());
            let audience = Audience::Registry { login: self.host.clone(), credential };
            *token = self.seal("Authorization", &value, audience).into();
        }
        Some(reply)
    }

    /// Older servers call an object's actions `_links`.
    fn seal_batch(&self, reply: &mut Value) -> Result<(), Reason> {
        let objects = reply.get_mut("objects").and_then(Value::as_array_mut).into_iter().flatten();
        let members = objects.filter_map(Value::as_object_mut).flatten();
        let actions = members.filter(|(name, _)| *name == "actions" || *name == "_links");
        for action in
            actions.filter_map(|(_, actions)| actions.as_object_mut()).flat_map(|all| all.values_mut())
        {
            self.seal_action(action)?;
        }
        Ok(())
    }

    fn seal_action(&self, action: &mut Value) -> Result<(), Reason> {
        let own = Url::parse(&format!("https://{}/", self.host)).ok();
        let url =
            action["href"].as_str().and_then(|href| Url::options().base_url(own.as_ref()).parse(href).ok());
        let fields = action.get_mut("header").and_then(Value::as_object_mut).into_iter().flatten();
        for (name, value) in
            fields.filter(|(name, _)| KEY_FIELDS.iter().any(|key| key.eq_ignore_ascii_case(name)))
        {
            let url = url.as_ref().ok_or(Reason::UpstreamUnreadable)?;
            let host = url.host_str().unwrap_or_default().to_owned();
            let audience = Audience::Transfer { host, path: spelling::canonical(url.path()).into() };
            *value =
                format!("Bearer {}", self.seal(name, value.as_str().unwrap_or_default(), audience)).into();
        }
        Ok(())
    }

    fn seal(&self, field: &str, value: &str, audience: Audience) -> String {
        // A line break would let the origin write other fields.
        let value = value.chars().filter(|character| matches!(character, ' '..='~')).collect();
        let token = IssuedToken { field: field.into(), value, audience };
        let nonce = random::<NONCE_LEN>();
        let mut bytes = serde_json::json!(token).to_string().into_bytes();
        KEY.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(self.run.as_str()),
            &mut bytes,
        )
        .expect("a token is far shorter than the cipher's limit");
        format!("{SEALED}{}", URL_SAFE_NO_PAD.encode([&nonce[..], &bytes].concat()))
    }
}
