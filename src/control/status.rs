//! What an operator can read of a running proxy, and of its fleet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::controller::Controller;
use super::error::Error;
use super::fleet::Fleet;
use super::messages::{
    ConnectionList, ConnectionState, GrantList, QuestionList, QuestionState, ReplicaState, RunFilter,
    RunList, RunState,
};
use super::{grants, runs};
use crate::audit::sha256_hex;
use crate::policy::Local;
use crate::proxy::Proxy;
use crate::report::Hinter;
use crate::state::{Hints, InForce, Petitioner, Question, Run};
use crate::store::Usage;
use crate::wire::{RunId, Target};

#[derive(Clone, Copy)]
pub struct Status<'a> {
    proxy: &'a Proxy,
    fleet: Option<&'a Fleet>,
    hinter: &'a Hinter,
}

impl Controller {
    pub fn status(&self) -> Status<'_> {
        Status { proxy: &self.proxy, fleet: self.fleet.as_ref(), hinter: &self.hinter }
    }

    pub(super) fn describe_replica(&self, fleet: &Fleet) -> ReplicaState {
        let proxy = &self.proxy;
        let snapshot = proxy.snapshot();
        let Local { listeners, addresses } = self.host.lock().local(&[]);
        ReplicaState {
            replica: fleet.replica.name().to_string(),
            run: proxy.process.id().to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            rules: snapshot.rules_name().into(),
            tokens: snapshot.config.console.as_ref().map(|console| InForce::name_of(&console.access())),
            key: proxy.journal.public_key().map(|key| key.to_string()),
            ca_sha256: snapshot.inspector.ca_pem().map(|pem| sha256_hex(pem.as_bytes())),
            connections: proxy.connections(),
            addresses,
            listeners,
            questions: self.status().own_questions(),
            has_run_rules: true,
        }
    }
}

impl Status<'_> {
    pub async fn runs(self, filter: &RunFilter) -> Result<RunList, Error> {
        let mut runs = self.describe(&runs::sandboxes(self.proxy, filter)).await?;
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

    pub fn grants(self, with_used: bool) -> GrantList {
        GrantList {
            grants: grants::list(self.proxy, with_used).into_iter().map(|(_, grant)| grant).collect(),
        }
    }

    /// Lists the open questions, the oldest first. One that is open on several replicas is listed once.
    pub fn questions(self) -> QuestionList {
        let mut by_id = BTreeMap::<String, QuestionState>::new();
        for question in self.own_questions().into_iter().chain(self.questions_elsewhere()) {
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
        let is_open = |QuestionState { run, env, client, host, port, expires, .. }: &&QuestionState| {
            let target = Target { host: host.clone(), port: *port };
            let would_ask = |run| {
                self.proxy.would_ask(&Petitioner { run, env: env.as_str().into(), client: *client }, &target)
            };
            crate::audit::now() < *expires && self.proxy.runs.find(run).is_ok_and(would_ask)
        };
        let peers = self.fleet.map(Fleet::peers).unwrap_or_default();
        peers.iter().flat_map(|peer| &peer.questions).filter(is_open).cloned().collect()
    }

    fn own_questions(self) -> Vec<QuestionState> {
        self.proxy.questions().iter().map(|question| self.describe_question(question)).collect()
    }

    fn describe_question(self, question: &Question) -> QuestionState {
        let Question {
            id, from: Petitioner { run, env, client }, target: Target { host, port }, asked, ..
        } = question;
        let hints = || match self.proxy.snapshot().config.policy.environment(env) {
            Some(environment) => {
                run.with_grants(|grants| self.hinter.hints(&question.target, environment, grants))
            }
            None => Hints::default(),
        };
        QuestionState {
            id: id.clone(),
            run: run.id().clone(),
            env: env.to_string(),
            client: *client,
            host: host.clone(),
            port: *port,
            waiting: question.waiting(),
            asked: *asked,
            expires: question.expires(),
            hints: question.hints.get_or_init(hints).clone(),
        }
    }

    async fn describe(self, runs: &[Arc<Run>]) -> Result<Vec<RunState>, Error> {
        let ids: Vec<_> = runs.iter().map(|run| run.id().clone()).collect();
        let elsewhere = self.proxy.runs.store.spent_elsewhere(&ids).await?;
        let none = Usage::default();
        Ok(runs
            .iter()
            .map(|run| runs::describe(self.proxy, run, elsewhere.get(run.id()).unwrap_or(&none)))
            .collect())
    }
}
