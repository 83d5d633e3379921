//! What inspection adds to the path of a request: certificates, request rules and credentials.
//!
//! The rules themselves are in [`crate::policy::inspect`]. See `docs/reference/inspection.md`.

mod broker;
mod git;
mod mint;
mod secret;

use std::sync::Arc;

use broker::Broker;
use jiff::Timestamp;
use mint::Scope;
use secret::Unavailable;

use crate::config::Config;
use crate::net::ca::{Authority, CaError};
use crate::policy::Denial;
use crate::policy::inspect::{Credential, Inspection, Request, Ruling, Source};
use crate::wire::git::Access;
use crate::wire::http::{Framing, Headers, RequestHead};
use crate::wire::{Host, Reason, RunId, Target};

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
    #[error("{entry}: no secret from {from}: {why}")]
    Secret { entry: Arc<str>, from: Source, why: Unavailable },
    #[error("the policy inspects no host")]
    NothingInspected,
}

/// A request on an inspected host, before any look-up or dial.
pub struct Screening<'a> {
    /// In origin form, without hop-by-hop fields other than an upgrade.
    pub head: &'a mut RequestHead,
    pub framing: Framing,
    pub target: &'a Target,
    /// It will travel to the origin over verified TLS.
    pub secure: bool,
    pub run: &'a RunId,
    pub run_expires: Option<Timestamp>,
}

/// The start of a request's body, without its framing. All of it is sent on afterwards.
pub trait Preview {
    fn seen(&self) -> &[u8];

    /// Reads some more. False at the body's end.
    fn more(&mut self) -> impl Future<Output = Result<bool, Reason>> + Send;
}

pub struct Screened {
    pub rule: Option<Arc<str>>,
    pub brokered: bool,
    /// The response must lose its Set-Cookie fields.
    pub drop_cookies: bool,
}

impl Inspector {
    /// At start, and with the one in force at a reload.
    pub fn load(config: &Config, previous: Option<&Self>) -> Result<Self, Error> {
        let broker = Broker::load(config, previous.map(|previous| &previous.broker))?;
        let mut in_memory = previous.and_then(|previous| previous.in_memory.clone());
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

    /// Judges a request, and makes its head ready for the origin.
    pub async fn screen(
        &self,
        inspection: &Inspection,
        request: Screening<'_>,
        body: &mut impl Preview,
    ) -> Result<Screened, Denial> {
        let Screening { head: RequestHead { method, target: path, headers, .. }, target, .. } = request;
        let ruling = inspection.judge(&Request {
            method,
            target: path,
            headers,
            has_body: request.framing.has_body(),
        })?;
        limit_upgrade(headers, matches!(ruling, Ruling::Allowed { websocket: true, .. }));
        let (rule, repository, writes) = match ruling {
            Ruling::Allowed { rule, only_reads, .. } => (rule.clone(), None, !only_reads),
            Ruling::Git { rules, endpoint } => {
                let (rule, access) = git::screen(rules, &endpoint, headers, body).await?;
                (rule, Some(endpoint.repository), access == Access::Push)
            }
        };

        let mut screened = Screened { rule: Some(rule), brokered: false, drop_cookies: false };
        let Some(credential) = &inspection.credential else { return Ok(screened) };
        remove_credentials(headers, credential);
        screened.drop_cookies = true;
        if request.secure {
            let scope = Scope { run: request.run.clone(), host: target.host.clone(), repository, writes };
            let secret = self.broker.secret(credential, scope, request.run_expires).await;
            secret.ok_or(Reason::CredentialUnavailable)?.add_to(headers, credential);
            screened.brokered = true;
        }
        Ok(screened)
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
