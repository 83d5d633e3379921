//! The run of a Kubernetes pod that has shown who it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::{Error, ErrorKind};
use super::messages::{Joined, StartRun};
use super::runs;
use crate::audit::record::{Check, Phase};
use crate::audit::{Event, LogUnavailable};
use crate::proxy::Proxy;
use crate::state::{Run, RunError, TokenHash};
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

/// Starts the pod's run or finds it, and says whether it is new. The pod makes its token and keeps it, so a
/// join that is repeated changes nothing.
pub(super) async fn join(proxy: &Proxy, pod: &Pod, token: TokenHash) -> Result<(Joined, bool), Error> {
    let (run, is_new) = match proxy.runs.find(&pod.run) {
        Ok(run) if run.spec.token_sha256.is(token.as_str()) => (run, false),
        Ok(_) => {
            return Err(
                ErrorKind::Conflict.because("this pod has joined with another token, and a pod gets one run")
            );
        }
        Err(RunError::Unknown(_)) => (start(proxy, pod, token).await?, true),
        Err(ended) => return Err(ended.into()),
    };
    let snapshot = proxy.snapshot();
    let roots = crate::net::roots::in_files(&snapshot.config.tls.trust)
        .inspect_err(|error| tracing::warn!("a pod gets none of the roots of `tls.trust`: {error}"));
    let joined = Joined {
        run: run.id().clone(),
        env: run.environment().to_string(),
        expires: run.spec.expires,
        advertise: snapshot.config.advertise.clone(),
        port: snapshot.config.listen.first().map(|address| address.port()),
        ca: snapshot.inspector.ca_pem().map(str::to_owned),
        roots: roots.unwrap_or_default(),
    };
    Ok((joined, is_new))
}

/// Records a pod's proof of its boundary in the run's log.
pub(super) async fn record_proof(
    proxy: &Proxy,
    run: &Run,
    held: bool,
    checks: &[Check],
) -> Result<(), Error> {
    let snapshot = proxy.snapshot();
    let limit = snapshot.config.policy.environment(&run.environment()).map_or(0, |own| own.limits.log);
    if !run.account.quota.has_log_room(limit) {
        return Err(ErrorKind::TooMany.because("the run has used up its `limits.log`"));
    }
    let receipt =
        run.chain.append(Event::Probe { phase: Phase::Before, held, checks }).or(Err(LogUnavailable))?;
    run.account.quota.add_log(receipt.len);
    Ok(run.chain.commit(receipt).await?)
}

async fn start(proxy: &Proxy, pod: &Pod, token: TokenHash) -> Result<Arc<Run>, Error> {
    let snapshot = proxy.snapshot();
    let account = pod.account();
    let listed = snapshot.config.policy.environments.iter().find_map(|environment| {
        environment
            .pods
            .as_ref()
            .filter(|pods| pods.service_accounts.contains(&account))
            .map(|pods| (environment, pods))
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
        client: None,
        labels: pod.labels(),
    };
    runs::begin(proxy, request, token).await
}
