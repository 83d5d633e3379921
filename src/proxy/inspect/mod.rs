//! What inspection adds to the path of a request: certificates, request rules and credentials.
//!
//! The rules themselves are in [`crate::policy::inspect`]. See `docs/reference/inspection.md`.

mod broker;
pub mod filters;
mod judges;
mod links;
mod mint;
mod needles;
mod outgoing;
mod screen;
mod secret;
mod secret_file;
mod tokens;

use std::sync::Arc;

use broker::{Broker, NoSecret};
pub use judges::{Asker, Fetcher};
pub use mint::{Order, Scope};
pub use needles::Needles;
pub use outgoing::Outgoing;
pub use screen::{Screened, screen};
pub use secret::Secret;
pub(super) use secret::{Unavailable, basic};

use crate::config::Config;
use crate::net::ca::{Authority, CaError, Leaves};
use crate::wire::{Host, RunId};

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

impl Inspector {
    /// At start, and with the one in force at a reload. `shared` is a fleet's CA, for a policy that names none.
    pub fn load(config: &Config, previous: Option<&Self>, shared: Option<Authority>) -> Result<Self, Error> {
        let broker = Broker::load(config, previous.map(|previous| &previous.broker))?;
        let mut in_memory = shared.map(Arc::new).or_else(|| previous?.in_memory.clone());
        let inspects = config.blueprints.may_inspect()
            || config.policy.environments.iter().any(|environment| environment.inspects());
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

    pub fn server_config(&self, host: &Host, leaves: &Leaves) -> Result<Arc<rustls::ServerConfig>, Error> {
        Ok(self.authority.as_ref().ok_or(Error::NothingInspected)?.server_config(host, leaves)?)
    }

    /// Drops the tokens that were minted for a run that has ended.
    pub fn forget(&self, run: &RunId) {
        self.broker.forget(run);
    }
}
