//! Swapping the policy. Either all of it takes effect, or none.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tracing::{error, info, warn};

use super::control::api::Reloaded;
use super::listeners::{BindError, Plan};
use super::policy_files::{LoadError, PolicyFiles};
use super::{Server, Shared};
use crate::audit::keys::{PublicKey, SigningKey};
use crate::audit::record::PolicyChange;
use crate::config::Config;
use crate::proxy::{PolicySnapshot, SnapshotError};

const WATCH_EVERY: Duration = Duration::from_millis(500);
/// Each run's record of a reload holds all its rules. They are written whenever this much has gathered.
const MAX_QUEUED_BYTES: u64 = 1 << 20;
/// The most bytes of a failure's message that go into the log. Standard error gets them all.
const MAX_RECORDED_ERROR: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("the reload failed, so the old policy stays in force:\n{0}")]
pub struct ReloadFailed(ReloadError);

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("{} holds another key than the one that signs the log; restart to use it, or put the old one back", .0.display())]
    KeyReplaced(PathBuf),
    #[error("the proxy is shutting down")]
    Stopping,
    #[error("`{0}` cannot change in a reload; undo that, or restart")]
    Fixed(&'static str),
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("loading the policy crashed, which is a fault in outgate")]
    Crashed,
}

/// What an operator should know of a policy that is about to be served.
pub fn warnings(config: &Config) -> Vec<String> {
    let mut warnings: Vec<_> = config.lint(crate::audit::now()).iter().map(ToString::to_string).collect();
    if config.tls.ca.is_none() && config.policy.environments.iter().any(|each| !each.inspect.is_empty()) {
        warnings.push(
            "the inspection CA lives in memory, so clients must fetch /ca.pem after each start; set tls.ca to keep it"
                .to_owned(),
        );
    }
    warnings
}

impl Server {
    /// Reloads in the background, and reports on standard error.
    pub fn request_reload(&self) {
        let shared = self.shared.clone();
        tokio::spawn(async move { shared.reload().await });
    }
}

/// Reloads whenever the policy's files have changed.
pub(super) async fn watch(shared: Arc<Shared>) {
    let Some(files) = &shared.files else { return };
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        let mut files = files.lock().await;
        if tokio::task::block_in_place(|| files.have_changed()) {
            drop(files);
            // The reload reports its own failure.
            let _ = shared.reload().await;
        }
    }
}

impl Shared {
    /// Loads the policy again, and cuts the connections that it refuses.
    pub(super) async fn reload(&self) -> Result<Reloaded, ReloadFailed> {
        let Some(files) = &self.files else { return Err(ReloadFailed(ReloadError::Fixed("the policy"))) };
        let mut files = files.lock().await;
        let (current, key) = (self.proxy.snapshot(), self.proxy.journal.public_key());
        let loading = std::panic::AssertUnwindSafe(|| load(&mut files, &current, key));
        let loaded = tokio::task::block_in_place(|| std::panic::catch_unwind(loading));

        let _turn = self.turn.lock().await;
        let planned = loaded.unwrap_or(Err(ReloadError::Crashed)).and_then(|loaded| {
            if self.is_stopping() {
                return Err(ReloadError::Stopping);
            }
            Ok((self.listeners.lock().plan(&loaded.0.config, &self.activated)?, loaded))
        });
        let outcome = match planned {
            Ok((plan, (snapshot, warnings))) => {
                let (before, policy) = (self.listeners.lock().listening(), snapshot.in_force.name.clone());
                self.swap(plan, &Arc::new(snapshot)).await;
                warnings.iter().for_each(|warning| warn!("{warning}"));
                let now = self.listeners.lock().listening();
                now.iter().filter(|each| !before.contains(each)).for_each(|added| info!("{added}"));
                info!("reloaded: policy {policy} is in force");
                Ok(Reloaded { policy, warnings })
            }
            Err(error) => {
                let mut message = error.to_string();
                message.truncate(message.floor_char_boundary(MAX_RECORDED_ERROR));
                let failure = PolicyChange::ReloadFailed { policy: &current.in_force.name, error: &message };
                // This fails only once the process has ended its chain.
                let _ = self.proxy.process.chain.append("policy", &failure);
                Err(ReloadFailed(error)).inspect_err(|failure| error!("{failure}"))
            }
        };
        self.metrics.reloaded(outcome.is_ok());
        self.proxy.journal.maintain();
        outcome
    }

    /// The records come first, so that no decision names a policy that its chain has not shown.
    async fn swap(&self, plan: Plan, snapshot: &Arc<PolicySnapshot>) {
        let (proxy, before) = (&self.proxy, self.proxy.snapshot());
        let (mut queued, mut queued_bytes) = (Vec::new(), 0);
        for run in proxy.runs.live() {
            let [old, new] =
                [&before, snapshot].map(|snapshot| snapshot.grant(run.environment()).to(&run.terms));
            if (old.policy, old.tokenless) != (new.policy, new.tokenless)
                && let Ok(receipt) = run.chain.append("policy", &PolicyChange::Reload { terms: new })
            {
                queued_bytes += receipt.len;
                queued.push(async move { run.chain.commit(receipt).await });
            }
            if queued_bytes >= MAX_QUEUED_BYTES {
                futures_util::future::join_all(std::mem::take(&mut queued)).await;
                queued_bytes = 0;
            }
        }
        let whole = PolicyChange::Reload { terms: snapshot.in_force.record() };
        // This fails only once the process has ended its chain.
        let _ = proxy.process.chain.append("policy", &whole);
        let mut listeners = self.listeners.lock();
        self.learn_local(&plan.addresses(), proxy.local().addresses.clone());
        proxy.replace_snapshot(snapshot.clone());
        listeners.apply(plan, proxy);
        if self.is_stopping() {
            listeners.close();
        }
        drop(listeners);
        self.enforce();
    }
}

/// Gives the new snapshot, and its warnings.
fn load(
    files: &mut PolicyFiles,
    current: &PolicySnapshot,
    signing: Option<PublicKey>,
) -> Result<(PolicySnapshot, Vec<String>), ReloadError> {
    let config = files.load()?;
    if let Some(key) = changed_fixture(&current.config, &config) {
        return Err(ReloadError::Fixed(key));
    }
    let mut warnings = warnings(&config);
    // A key that came through a pipe, or was removed after the start, has not been replaced.
    if let Some(path) = config.log.key.as_ref().filter(|path| path.is_file()) {
        match SigningKey::load(path) {
            Ok(key) if Some(key.public()) == signing => {}
            Ok(_) => return Err(ReloadError::KeyReplaced(path.clone())),
            Err(error) => {
                warnings.push(format!("the log is still signed with the key from the start: {error}"))
            }
        }
    }
    Ok((PolicySnapshot::new(config, Some(current))?, warnings))
}

fn changed_fixture(old: &Config, new: &Config) -> Option<&'static str> {
    let changes = [
        ("log", old.log != new.log),
        ("control", old.control != new.control),
        ("metrics", old.metrics != new.metrics),
    ];
    changes.into_iter().find_map(|(key, changed)| changed.then_some(key))
}
