//! Who is who: live runs, ended ones, and the addresses bound to them. No I/O.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use super::Run;
use super::suspensions::Suspensions;
use crate::store::{Credentials, RunSpec, TokenHash};
use crate::wire::{Reason, RunId};

/// Past this, the oldest ended run is forgotten: its token gets `AUTH_FAILED` in place of `RUN_ENDED`.
const MAX_ENDED: usize = 100_000;

/// The run that a request belongs to, if any.
#[derive(Clone)]
pub enum Identity {
    Run(Arc<Run>),
    Ended(RunId),
    /// The client has no token and no bound address, so the policy's `clients` decide.
    Address,
}

#[derive(Default)]
pub(super) struct RunTable {
    pub live: HashMap<RunId, Arc<Run>>,
    /// These runs are not served yet, since their start is still being stored.
    pub starting: HashMap<RunId, Arc<Run>>,
    pub suspensions: Suspensions,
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

impl RunTable {
    /// Finds a client's run by its token, or by its address if it sent none. A wrong token never falls back
    /// to the address.
    pub fn identify(&self, credentials: Option<&Credentials>, client: IpAddr) -> Result<Identity, Reason> {
        let Some(credentials) = credentials else {
            let of = |id| {
                self.live.get(id).cloned().map_or_else(|| Identity::Ended(RunId::clone(id)), Identity::Run)
            };
            return Ok(self.bound.get(&client).map_or(Identity::Address, of));
        };
        let user = credentials.user.as_str();
        match (self.live.get(user), self.ended.get_key_value(user)) {
            (Some(run), _) if credentials.prove(&run.spec.token_sha256) => Ok(Identity::Run(run.clone())),
            (_, Some((id, token))) if credentials.prove(token) => Ok(Identity::Ended(id.clone())),
            _ => Err(Reason::AuthFailed),
        }
    }

    pub fn knows(&self, id: &RunId) -> bool {
        self.live.contains_key(id) || self.ended.contains_key(id)
    }

    /// Whether this very run has ended, and not an earlier one of its id.
    pub fn has_ended(&self, spec: &RunSpec) -> bool {
        self.ended.get(&spec.id).is_some_and(|token| token.is(spec.token_sha256.as_str()))
    }

    /// Finds this very run among those that are live or starting.
    pub fn get(&self, spec: &RunSpec) -> Option<&Arc<Run>> {
        [&self.live, &self.starting]
            .into_iter()
            .filter_map(|runs| runs.get(&spec.id))
            .find(|run| run.spec.is_same_run(spec))
    }

    pub fn stop_starting(&mut self, spec: &RunSpec) -> Option<Arc<Run>> {
        self.starting.get(&spec.id).filter(|run| run.spec.is_same_run(spec))?;
        self.starting.remove(&spec.id)
    }

    /// The live run that holds an address.
    pub fn holder(&self, client: IpAddr) -> Option<&RunId> {
        self.bound.get(&client).filter(|id| self.live.contains_key(*id))
    }

    pub fn add(&mut self, run: Arc<Run>) {
        self.ended.remove(run.id());
        self.bind(&run.spec);
        self.live.insert(run.id().clone(), run);
    }

    /// Notes that a run has ended, and gives the id of one that is forgotten to make room.
    pub fn retire(&mut self, spec: &RunSpec) -> Option<RunId> {
        self.stop_starting(spec);
        if self.live.get(&spec.id).is_some_and(|other| !other.spec.is_same_run(spec)) {
            return None;
        }
        self.live.remove(&spec.id);
        self.ended.insert(spec.id.clone(), spec.token_sha256.clone());
        match spec.client {
            Some(_) => self.bind(spec),
            None => self.forgettable.push_back(spec.id.clone()),
        }
        let full = self.ended.len() > MAX_ENDED;
        self.forgettable.pop_front_if(|_| full).inspect(|oldest| drop(self.ended.remove(oldest)))
    }

    fn bind(&mut self, spec: &RunSpec) {
        let Some(client) = spec.client.filter(|&client| self.holder(client).is_none()) else { return };
        let before = self.bound.insert(client, spec.id.clone());
        self.forgettable.extend(before.filter(|before| *before != spec.id));
    }
}
