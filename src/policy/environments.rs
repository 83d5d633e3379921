//! The environments of one policy, and which of them serves a client.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::networks::{self, Networks};
use super::{Environment, Parent, address};
use crate::wire::Reason;

/// Every environment, and what they share.
#[derive(Debug)]
pub struct Policy {
    pub environments: Vec<Arc<Environment>>,
    /// Addresses that no exception opens.
    pub block: Vec<IpNet>,
    pub parent: Option<Arc<Parent>>,
    pub(super) blocked: Networks<()>,
    pub(super) clients: Networks<Arc<Environment>>,
    /// The answer to a client that no environment serves.
    stranger: Reason,
}

impl Policy {
    /// Where two environments claim the same `clients` range, the first has it.
    pub fn new(environments: Vec<Environment>, block: Vec<IpNet>) -> Self {
        let environments: Vec<_> = environments.into_iter().map(Arc::new).collect();
        let clients = environments.iter().flat_map(|environment| {
            environment.clients.iter().flatten().map(|range| (*range, Arc::clone(environment)))
        });
        // git sends its token only after a challenge, so a client that may hold one must get a 407.
        let tokens_only = environments.iter().any(|each| each.clients.as_ref().is_some_and(Vec::is_empty));
        Self {
            blocked: block.iter().map(|range| (*range, ())).collect(),
            clients: clients.collect(),
            stranger: if tokens_only { Reason::AuthRequired } else { Reason::ClientUnknown },
            environments,
            block,
            parent: None,
        }
    }

    pub fn behind(self, parent: Option<Arc<Parent>>) -> Self {
        Self { parent, ..self }
    }

    pub fn environment(&self, name: &str) -> Option<&Arc<Environment>> {
        self.environments.iter().find(|environment| *environment.name == *name)
    }

    /// Lists every environment's service accounts, each as `NAMESPACE/NAME`.
    pub fn service_accounts(&self) -> impl Iterator<Item = &String> {
        self.environments.iter().flat_map(|each| &each.pods).flat_map(|pods| &pods.service_accounts)
    }

    /// Finds the environment of a client that belongs to no started run.
    ///
    /// `listener_of` names the environment whose own listener the client came to. That listener serves no
    /// other environment, and none but that environment's clients.
    pub fn identify(&self, client: IpAddr, listener_of: Option<&str>) -> Result<&Arc<Environment>, Reason> {
        let client = client.to_canonical();
        let found = match (self.environments.as_slice(), listener_of) {
            ([lone], _) if lone.clients.is_none() => {
                let near = matches!(
                    address::classify(client),
                    Some(Reason::AddressLoopback | Reason::AddressPrivate)
                );
                (near && listener_of.is_none_or(|name| *lone.name == *name)).then_some(lone)
            }
            (_, Some(name)) => self.environment(name).filter(|environment| {
                environment.clients.as_ref().is_none_or(|ranges| networks::contain(ranges, client))
            }),
            (_, None) => self.clients.most_specific(client).map(|(_, environment)| environment),
        };
        found.ok_or(self.stranger)
    }
}
