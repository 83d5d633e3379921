//! Tokens that an origin issues in a reply: an LFS server's for a transfer, a container registry's for a pull.
//!
//! The sandbox gets each one sealed, with a key that never leaves this process. It is opened again when it comes
//! back, in the same run and for the same host, so nothing need be remembered.

use std::sync::LazyLock;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Uri;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::audit::random;
use crate::policy::inspect::{KEY_FIELDS, SEALED};
use crate::wire::http::Headers;
use crate::wire::{Host, RunId, Target};

static KEY: LazyLock<LessSafeKey> = LazyLock::new(|| {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, &random::<32>()).expect("the key has its length"))
});

/// A field that the origin wants back. It has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub field: String,
    pub value: String,
    pub issuer: String,
    /// An LFS token serves only LFS, and a registry's only a registry.
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Lfs,
    Registry,
}

/// Seals the tokens in the reply to one request.
pub struct Sealer {
    pub kind: Kind,
    pub run: RunId,
    pub host: Host,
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

    /// A registry may log clients in on another host of its domain. Its own word on where it does is no evidence,
    /// since any registry could name another's.
    pub fn is_for(&self, kind: Kind, host: &Host) -> bool {
        let is_sibling = |name: &str| {
            psl::domain_str(name).is_some_and(|domain| psl::domain_str(&self.issuer) == Some(domain))
        };
        let may_differ =
            kind == Kind::Registry && matches!(host, Host::Name(name) if is_sibling(name.as_str()));
        self.kind == kind && (self.issuer == host.to_string() || may_differ)
    }

    /// The token without its scheme, as an origin might quote it.
    pub fn secret(&self) -> &str {
        self.value.rsplit(' ').next().unwrap_or_default()
    }
}

impl Sealer {
    /// `None` if no client would take a token from the reply, which can then stay as it is.
    pub fn seal_in(&self, body: &[u8]) -> Option<Vec<u8>> {
        let mut reply: Value = serde_json::from_slice(body).ok()?;
        match self.kind {
            Kind::Lfs => {
                let objects = reply.get_mut("objects")?.as_array_mut()?.iter_mut();
                let actions = objects.filter_map(|object| object.get_mut("actions")?.as_object_mut());
                actions
                    .flat_map(|actions| actions.values_mut())
                    .for_each(|action| _ = self.seal_action(action));
            }
            Kind::Registry => {
                let fields = reply.as_object_mut()?;
                fields.keys().find(|name| name.ends_with("token"))?;
                fields.remove("refresh_token");
                for (_, token) in
                    fields.iter_mut().filter(|(name, _)| ["token", "access_token"].contains(&name.as_str()))
                {
                    *token = self
                        .seal("Authorization", &format!("Bearer {}", token.as_str().unwrap_or_default()))
                        .into();
                }
            }
        }
        Some(reply.to_string().into_bytes())
    }

    /// A token for another host stays as it is, since outgate may never see that transfer.
    fn seal_action(&self, action: &mut Value) -> Option<()> {
        let url: Uri = action.get("href")?.as_str()?.parse().ok()?;
        let is_here = url
            .host()
            .is_none_or(|host| Target::parse(host, Some(443)).is_ok_and(|target| target.host == self.host));
        let fields = action.get_mut("header")?.as_object_mut().filter(|_| is_here)?;
        for (name, value) in
            fields.iter_mut().filter(|(name, _)| KEY_FIELDS.iter().any(|key| key.eq_ignore_ascii_case(name)))
        {
            *value = format!("Bearer {}", self.seal(name, value.as_str().unwrap_or_default())).into();
        }
        Some(())
    }

    fn seal(&self, field: &str, value: &str) -> String {
        // A line break would let the origin write other fields.
        let value = value.chars().filter(|character| matches!(character, ' '..='~')).collect();
        let token =
            IssuedToken { field: field.into(), value, issuer: self.host.to_string(), kind: self.kind };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registrys_token_opens_at_another_host_and_only_within_its_domain() {
        let opens = |kind, host: &str| {
            let field = String::new();
            let value = String::new();
            let issuer = "auth.example.com".into();
            let host = Target::parse(host, Some(443)).expect("a host").host;
            IssuedToken { field, value, issuer, kind }.is_for(kind, &host)
        };
        assert!(opens(Kind::Lfs, "auth.example.com") && opens(Kind::Registry, "registry.example.com"));
        assert!(!opens(Kind::Lfs, "registry.example.com") && !opens(Kind::Registry, "auth.example.net"));
    }
}
