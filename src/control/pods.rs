//! The run of a Kubernetes pod that has shown who it is.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::controller::Controller;
use super::error::{Error, ErrorKind};
use super::messages::{Join, Joined, StartRun};
use super::withdrawal::Withdrawal;
use crate::audit::record::{Check, Phase};
use crate::audit::{Actor, Event, LogUnavailable, Why};
use crate::state::{Run, RunError};
use crate::store::{Effect, TokenHash};
use crate::wire::RunId;

const NAMESPACE: &str = "k8s.namespace";
const SERVICE_ACCOUNT: &str = "k8s.service_account";

/// A pod, as its cluster vouches for it.
pub struct Pod {
    pub run: RunId,
    pub namespace: String,
    pub service_account: String,
    pub name: String,
    pub node: Option<String>,
    pub node_addresses: Vec<IpAddr>,
}

impl Pod {
    /// The pod's own id makes its run's, so no pod can have two.
    pub fn run_id(uid: &str) -> Option<RunId> {
        format!("pod-{uid}").parse().ok()
    }

    /// Gives the service account as `NAMESPACE/NAME`, if the run belongs to a pod.
    pub fn account_of(run: &Run) -> Option<String> {
        let labels = Some(&run.spec.labels).filter(|_| run.id().as_str().starts_with("pod-"))?;
        Some(format!("{}/{}", labels.get(NAMESPACE)?, labels.get(SERVICE_ACCOUNT)?))
    }

    pub fn account(&self) -> String {
        format!("{}/{}", self.namespace, self.service_account)
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let labels =
            [(NAMESPACE, &self.namespace), (SERVICE_ACCOUNT, &self.service_account), ("k8s.pod", &self.name)];
        let node = self.node.as_ref().map(|node| ("k8s.node", node));
        labels.into_iter().chain(node).map(|(key, value)| (key.to_owned(), value.clone())).collect()
    }
}

impl Controller {
    /// Starts the pod's run or finds it. The pod makes its token and keeps it, so a join that is repeated gives
    /// the same run.
    pub async fn join(&self, pod: &Pod, request: Join, by: &Actor) -> Result<Joined, Error> {
        let Join { token_sha256: token, proves_anew } = request;
        self.command("run_join", by, async {
            self.check_not_draining()?;
            self.proxy.runs.store.catch_up().await?;
            let run = match self.proxy.runs.find(&pod.run) {
                Ok(run) if run.spec.token_sha256.is(token.as_str()) => {
                    if proves_anew {
                        self.set_awaits_proof(&run, true).await?;
                    }
                    run
                }
                Ok(_) => {
                    return Err(ErrorKind::Conflict
                        .because("this pod has joined with another token, and a pod gets one run"));
                }
                Err(RunError::Unknown(_)) => self.start_pod(pod, token, by).await?,
                Err(ended) => return Err(ended.into()),
            };
            let snapshot = self.proxy.snapshot();
            let roots = crate::net::roots::in_files(&snapshot.config.tls.trust)
                .inspect_err(|error| tracing::warn!("a pod gets none of the roots of `tls.trust`: {error}"));
            Ok(Joined {
                run: run.id().clone(),
                env: run.environment().to_string(),
                expires: run.spec.expires,
                advertise: snapshot.config.advertise.clone(),
                port: snapshot.config.listen.first().map(|address| address.port()),
                ca: snapshot.inspector.ca_pem().map(str::to_owned),
                roots: roots.unwrap_or_default(),
                node: pod.node_addresses.clone(),
            })
        })
        .await
    }

    /// Records a pod's proof of its boundary. The run is served once one has held, and ends if one has not.
    pub async fn record_proof(&self, run: &RunId, checks: &[Check], by: &Actor) -> Result<(), Error> {
        self.command("probe", by, async {
            let runs = &self.proxy.runs;
            runs.store.catch_up().await?;
            let run = runs.find(run)?;
            let held = !checks.is_empty() && !checks.iter().any(|check| check.status.fails());
            let recorded = self.write_proof(&run, held, checks).await;
            if !held {
                let taken = self
                    .take_away(Withdrawal::Run { run, why: Why::ProofFailed, by: Actor::outgate() })
                    .await;
                return taken.map(drop).map_err(|error| self.unsaved_error("the run has ended", error));
            }
            recorded?;
            self.set_awaits_proof(&run, false).await
        })
        .await
    }

    /// Ends the runs of pods that are gone, unless they have ended.
    pub async fn end_pods(&self, ids: &[RunId]) -> Result<(), Error> {
        if !ids.is_empty() {
            self.proxy.runs.store.catch_up().await?;
        }
        for run in ids.iter().filter_map(|id| self.proxy.runs.find(id).ok()) {
            self.take_away_later(Withdrawal::Run { run, why: Why::Exited, by: Actor::outgate() });
        }
        Ok(())
    }

    async fn set_awaits_proof(&self, run: &Arc<Run>, awaits_proof: bool) -> Result<(), Error> {
        let turn = run.turn.lock().await;
        let (version, ()) = self.amend(run, |stored| stored.answers.awaits_proof = awaits_proof).await?;
        drop(turn);
        let effect = if awaits_proof { Effect::TakesAway } else { Effect::Gives };
        self.proxy.runs.store.spread(version, effect).await;
        Ok(())
    }

    async fn write_proof(&self, run: &Run, held: bool, checks: &[Check]) -> Result<(), Error> {
        let snapshot = self.proxy.snapshot();
        let limit = snapshot.config.policy.environment(&run.environment()).map_or(0, |own| own.limits.log);
        if !run.account.quota.has_log_room(limit) {
            return Err(ErrorKind::TooMany.because("the run has used up its `limits.log`"));
        }
        let receipt =
            run.chain.append(Event::Probe { phase: Phase::Before, held, checks }).or(Err(LogUnavailable))?;
        run.account.quota.add_log(receipt.len);
        Ok(run.chain.commit(receipt).await?)
    }

    async fn start_pod(&self, pod: &Pod, token: TokenHash, by: &Actor) -> Result<Arc<Run>, Error> {
        let snapshot = self.proxy.snapshot();
        let account = pod.account();
        let listed = snapshot.config.policy.environments.iter().find_map(|environment| {
            let pods = environment.pods.as_ref().filter(|pods| pods.service_accounts.contains(&account));
            pods.map(|pods| (environment, pods))
        });
        let (environment, pods) = listed.ok_or_else(|| {
            ErrorKind::Forbidden
                .because(format_args!("no environment lists {account} under `kubernetes.service_accounts`"))
        })?;
        let ttl = pods.ttl.map(|ttl| format!("{}s", ttl.as_secs()));
        let request = StartRun {
            env: environment.name.to_string(),
            id: Some(pod.run.clone()),
            ttl,
            labels: pod.labels(),
            ..StartRun::default()
        };
        let (mut run, _) = self.check_start(request, token)?;
        run.answers.awaits_proof = true;
        Ok(self.begin(run, by).await?.0)
    }
}
