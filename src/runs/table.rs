//! Who is who: live runs, ended ones, and the addresses bound to them. No I/O.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use super::{Credentials, Run, Terms, TokenHash};
use crate::wire::{Reason, RunId};

/// Past this, the oldest ended run is forgotten: its token gets `AUTH_FAILED` in place of `RUN_ENDED`.
const MAX_ENDED: usize = 100_000;

/// Whose a request is, as far as runs go.
#[derive(Clone)]
pub enum Identity {
    Run(Arc<Run>),
    Ended(RunId),
    /// No token and no bound address: the policy's `clients` decide.
    Address,
}

#[derive(Default)]
pub(super) struct Table {
    pub live: HashMap<RunId, Arc<Run>>,
    pub suspended: BTreeSet<Arc<str>>,
    ended: HashMap<RunId, TokenHash>,
    /// Ended runs that may be forgotten, oldest first. One that still holds an address may not.
    forgettable: VecDeque<RunId>,
    bound: HashMap<IpAddr, RunId>,
}

impl Identity {
    pub fn run_id(&self) -> Option<&RunId> {
        match self {
            Self::Run(run) => Some(run.id()),
            Self::Ended(id) => Some(id),
            Self::Address => None,
        }
    }
}

impl Table {
    /// A wrong token never falls back to the address.
    pub fn identify(&self, credentials: Option<&Credentials>, client: IpAddr) -> Result<Identity, Reason> {
        let Some(credentials) = credentials else {
            let of = |id| {
                self.live.get(id).cloned().map_or_else(|| Identity::Ended(RunId::clone(id)), Identity::Run)
            };
            return Ok(self.bound.get(&client).map_or(Identity::Address, of));
        };
        let user = credentials.user.as_str();
        match (self.live.get(user), self.ended.get_key_value(user)) {
            (Some(run), _) if credentials.prove(&run.terms.token_sha256) => Ok(Identity::Run(run.clone())),
            (_, Some((id, token))) if credentials.prove(token) => Ok(Identity::Ended(id.clone())),
            _ => Err(Reason::AuthFailed),
        }
    }

    pub fn knows(&self, id: &RunId) -> bool {
        self.live.contains_key(id) || self.ended.contains_key(id)
    }

    /// The live run that holds an address.
    pub fn holder(&self, client: IpAddr) -> Option<&RunId> {
        self.bound.get(&client).filter(|id| self.live.contains_key(*id))
    }

    pub fn add(&mut self, run: Arc<Run>) {
        self.bind(&run.terms);
        self.live.insert(run.id().clone(), run);
    }

    /// Notes that a run has ended, and gives the id of one that is forgotten to make room.
    pub fn retire(&mut self, terms: &Terms) -> Option<RunId> {
        self.live.remove(&terms.id);
        self.ended.insert(terms.id.clone(), terms.token_sha256.clone());
        match terms.client {
            Some(_) => self.bind(terms),
            None => self.forgettable.push_back(terms.id.clone()),
        }
        let full = self.ended.len() > MAX_ENDED;
        self.forgettable.pop_front_if(|_| full).inspect(|oldest| drop(self.ended.remove(oldest)))
    }

    fn bind(&mut self, terms: &Terms) {
        let Some(client) = terms.client.filter(|&client| self.holder(client).is_none()) else { return };
        let before = self.bound.insert(client, terms.id.clone());
        self.forgettable.extend(before.filter(|before| *before != terms.id));
    }
}
