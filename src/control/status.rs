//! What an operator can read of a running proxy, and of its fleet.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::error::Error;
use super::fleet::Fleet;
use super::messages::{
    ConnectionList, ConnectionState, GrantList, QuestionList, QuestionState, RunList, RunState,
};
use super::{grants, questions, runs};
use crate::proxy::Proxy;
use crate::state::{Run, Usage};
use crate::wire::{RunId, Target};

#[derive(Clone, Copy)]
pub struct Status<'a> {
    pub(super) proxy: &'a Proxy,
    pub(super) fleet: Option<&'a Fleet>,
}

impl Status<'_> {
    pub async fn runs(self) -> Result<RunList, Error> {
        let mut runs = self.describe(&runs::sandboxes(self.proxy)).await?;
        runs.sort_by(|a, b| (a.started, &a.run).cmp(&(b.started, &b.run)));
        Ok(RunList { runs })
    }

    pub async fn run(self, id: &RunId) -> Result<RunState, Error> {
        Ok(self.describe(&[runs::find_sandbox(self.proxy, id)?]).await?.remove(0))
    }

    /// Lists the run's connections through this replica, the longest open first.
    pub fn connections(self, id: &RunId) -> Result<ConnectionList, Error> {
        let mut flows = self.proxy.flows_of(runs::find(self.proxy, id)?.id());
        flows.sort_by_key(|(_, age, _)| std::cmp::Reverse(*age));
        let describe =
            |(Target { host, port }, age, [bytes_up, bytes_down]): (Target, Duration, [u64; 2])| {
                ConnectionState { host, port, duration_ms: age.as_millis() as u64, bytes_up, bytes_down }
            };
        Ok(ConnectionList { connections: flows.into_iter().map(describe).collect() })
    }

    pub fn grants(self) -> GrantList {
        GrantList { grants: grants::list(self.proxy).into_iter().map(|(_, grant)| grant).collect() }
    }

    /// Lists the open questions, the oldest first. One that is open on several replicas is listed once.
    pub fn questions(self) -> QuestionList {
        let own = self.proxy.questions().into_iter().map(|each| questions::describe(self.proxy, &each));
        let mut by_id = BTreeMap::<String, QuestionState>::new();
        for question in own.chain(self.questions_elsewhere()) {
            let merge = |known: &mut QuestionState| {
                known.waiting += question.waiting;
                known.asked = known.asked.min(question.asked);
                known.expires = known.expires.max(question.expires);
            };
            by_id.entry(question.id.clone()).and_modify(merge).or_insert(question);
        }
        let mut requests: Vec<_> = by_id.into_values().collect();
        requests.sort_by_key(|question| question.asked);
        QuestionList { requests }
    }

    /// Lists the questions of other replicas, without those that have been answered since their last
    /// heartbeat.
    pub fn questions_elsewhere(self) -> Vec<QuestionState> {
        let is_open = |QuestionState { run, env, host, port, expires, .. }: &&QuestionState| {
            let target = Target { host: host.clone(), port: *port };
            let would_ask = |run: Arc<Run>| self.proxy.would_ask(&run, &env.as_str().into(), &target);
            crate::audit::now() < *expires && self.proxy.runs.find(run).is_ok_and(would_ask)
        };
        let peers = self.fleet.map(Fleet::peers).unwrap_or_default();
        peers.iter().flat_map(|peer| &peer.questions).filter(is_open).cloned().collect()
    }

    async fn describe(self, runs: &[Arc<Run>]) -> Result<Vec<RunState>, Error> {
        let elsewhere = match self.fleet {
            Some(fleet) => {
                fleet.store.leases.spent_elsewhere(&Vec::from_iter(runs.iter().map(|run| run.id()))).await?
            }
            None => HashMap::new(),
        };
        let none = Usage::default();
        let describe = |run: &Arc<Run>| {
            runs::describe(self.proxy, run, elsewhere.get(run.id().as_str()).unwrap_or(&none))
        };
        Ok(runs.iter().map(describe).collect())
    }
}
