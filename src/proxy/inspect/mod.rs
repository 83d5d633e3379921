//! What inspection adds to the path of a request: certificates, request rules and credentials.
//!
//! The rules themselves are in [`crate::policy::inspect`]. See `docs/reference/inspection.md`.

mod broker;
mod git;
mod mint;
mod reply;
mod secret;

use std::sync::Arc;

use broker::{Broker, NoSecret};
pub use git::Preview;
pub use mint::{Order, Scope};
pub use reply::Reply;
pub use secret::Secret;
pub(super) use secret::{Unavailable, basic};

use crate::config::Config;
use crate::net::ca::{Authority, CaError};
use crate::policy::Denial;
use crate::policy::inspect::{Credential, Inspection, Request, Ruling};
use crate::wire::git::Access;
use crate::wire::http::{Headers, RequestHead};
use crate::wire::{Host, Reason, RunId};

/// The CA and the secrets of one policy.
pub struct Inspector {
    authority: Option<Arc<Authority>>,
    /// Kept through every reload, since nothing could replace it in the clients that trust it.
    in_memory: Option<Arc<Authority>>,
    broker: Broker,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Ca(#[from] CaError),
    #[error(transparent)]
    Secret(#[from] NoSecret),
    #[error("the policy inspects no host")]
    NothingInspected,
}

/// What the request rules found.
pub struct Screened {
    pub rule: Arc<str>,
    pub repository: Option<String>,
    pub writes: bool,
}

impl Inspector {
    /// At start, and with the one in force at a reload. `shared` is a fleet's CA, for a policy that names none.
    pub fn load(config: &Config, previous: Option<&Self>, shared: Option<Authority>) -> Result<Self, Error> {
        let broker = Broker::load(config, previous.map(|previous| &previous.broker))?;
        let mut in_memory = shared.map(Arc::new).or_else(|| previous?.in_memory.clone());
        let inspects = config.policy.environments.iter().any(|environment| !environment.inspect.is_empty());
        let authority = match (&config.tls.ca, &in_memory) {
            _ if !inspects => None,
            (Some(folder), _) => Some(Arc::new(Authority::open(folder)?)),
            (None, Some(kept)) => Some(kept.clone()),
            (None, None) => Some(in_memory.insert(Arc::new(Authority::in_memory()?)).clone()),
        };
        Ok(Self { authority, in_memory, broker })
    }

    /// The certificate that clients must trust, if any host is inspected.
    pub fn ca_pem(&self) -> Option<&str> {
        self.authority.as_deref().map(Authority::pem)
    }

    pub fn server_config(&self, host: &Host) -> Result<Arc<rustls::ServerConfig>, Error> {
        Ok(self.authority.as_ref().ok_or(Error::NothingInspected)?.server_config(host)?)
    }

    /// Judges a request, and takes the client's credentials off it. `head` is in origin form.
    pub async fn screen(
        inspection: &Inspection,
        RequestHead { method, target, headers, .. }: &mut RequestHead,
        has_body: bool,
        body: &mut impl Preview,
    ) -> Result<Screened, Denial> {
        let ruling = inspection.judge(&Request { method, target, headers, has_body })?;
        limit_upgrade(headers, matches!(ruling, Ruling::Allowed { websocket: true, .. }));
        let (rule, repository, writes) = match ruling {
            Ruling::Allowed { rule, only_reads, .. } => (rule.clone(), None, !only_reads),
            Ruling::Git { rules, endpoint } => {
                let (rule, access) = git::screen(rules, &endpoint, headers, body).await?;
                (rule, Some(endpoint.repository), access == Access::Push)
            }
        };
        if let Some(credential) = &inspection.credential {
            remove_credentials(headers, credential);
        }
        Ok(Screened { rule, repository, writes })
    }

    pub async fn add_credential(
        &self,
        credential: &Credential,
        order: Order<'_>,
        headers: &mut Headers,
    ) -> Result<(), Reason> {
        self.broker.secret(credential, order).await?.add_to(headers, credential);
        Ok(())
    }

    /// Drops the tokens that were minted for a run that has ended.
    pub fn forget(&self, run: &RunId) {
        self.broker.forget(run);
    }
}

/// What follows an upgrade is not judged, so the origin is offered an allowed WebSocket and nothing else.
fn limit_upgrade(headers: &mut Headers, websocket: bool) {
    if !headers.contains("upgrade") {
        return;
    }
    headers.remove("upgrade");
    if websocket {
        headers.push("Upgrade", b"websocket");
    } else {
        headers.remove("connection");
    }
}

/// A session cookie is a credential too, but SDKs return cookies unasked, so it is dropped and not refused.
fn remove_credentials(headers: &mut Headers, credential: &Credential) {
    let names = headers.iter().map(|(name, _)| name).filter(|name| credential.is_key_field(name));
    for name in names.map(|name| String::from_utf8_lossy(name).into_owned()).collect::<Vec<_>>() {
        headers.remove(&name);
    }
    headers.remove("cookie");
}
