//! Loading the policy again. Either all of it takes effect, or none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prometheus::IntCounterVec;
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use tracing::{error, info, warn};

use super::confined::{Guarded, confine};
use super::listeners::{BindError, Listeners, Plan};
use super::policy_files::{LoadError, PolicyFiles};
use crate::audit::keys::SigningKey;
use crate::audit::{Actor, Event, PolicyChange};
use crate::config::Config;
use crate::control::messages::Reloaded;
use crate::control::{self, Controller, Reload};
use crate::net::trust_folder;
use crate::proxy::{PolicySnapshot, SnapshotError};

const WATCH_EVERY: Duration = Duration::from_millis(500);
/// The most bytes of a failure's message that go into the log. Standard error gets them all.
const MAX_RECORDED_ERROR: usize = 4096;

pub struct Reloader {
    pub(super) controller: Arc<Controller>,
    pub(super) listeners: Arc<Listeners>,
    /// Locked for a whole reload, so that an older version never replaces a newer one.
    pub(super) files: Mutex<PolicyFiles>,
    pub(super) counter: IntCounterVec,
    /// This is set under `exec`, where a reload may add nothing that the sandbox was not built to guard.
    pub(super) guarded: Option<Guarded>,
    /// A reload may bring a CA or other roots, so this folder is written again.
    pub(super) trust_dir: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("the reload failed, so the old policy stays in force:\n{0}")]
pub struct ReloadFailed(ReloadError);

#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("`{0}` cannot change in a reload; undo that, or restart")]
    Fixed(&'static str),
    #[error("{} holds another key than the one that signs the log; restart to use it, or put the old one back", .0.display())]
    KeyReplaced(PathBuf),
    #[error(
        "the policy now has {0}, which the running sandbox was not built for; undo that, or use `outgate grant add`"
    )]
    Unguarded(&'static str),
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("{0}")]
    Refused(control::Error),
    #[error("loading the policy crashed, which is a fault in outgate")]
    Crashed,
}

/// What an operator should know of a policy that is about to be served.
pub fn warnings(config: &Config) -> Vec<String> {
    let mut warnings: Vec<_> = config.lint(crate::audit::now()).iter().map(ToString::to_string).collect();
    if config.store.is_some() && config.log.dir.is_some() {
        warnings.push("`log.dir` is not used, since the log is in the store".to_owned());
    }
    if config.tls.ca.is_none()
        && config.store.is_none()
        && config.policy.environments.iter().any(|each| each.inspect.iter().any(|entry| !entry.is_preset))
    {
        warnings.push(
            "the inspection CA lives in memory, so clients must fetch /ca.pem after each start; set tls.ca to keep it"
                .to_owned(),
        );
    }
    warnings
}

impl Reloader {
    /// Reloads the policy. Besides returning the result, it tells standard error, the log and the metrics.
    pub async fn reload(self: Arc<Self>, by: Actor) -> Result<Reloaded, ReloadFailed> {
        let mut files = self.files.lock().await;
        let outcome =
            self.try_reload(&mut files, &by).await.inspect_err(|error| self.record_failure(error, &by));
        self.counter.with_label_values(&[if outcome.is_ok() { "ok" } else { "failed" }]).inc();
        outcome.map_err(ReloadFailed).inspect_err(|failure| error!("{failure}"))
    }

    /// Reloads whenever the policy's files have changed.
    pub(super) async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WATCH_EVERY).await;
            let mut files = self.files.lock().await;
            if block_in_place(move || files.have_changed()) {
                // The reload reports its own failure.
                let _ = self.clone().reload(Actor::outgate()).await;
            }
        }
    }

    async fn try_reload(&self, files: &mut PolicyFiles, by: &Actor) -> Result<Reloaded, ReloadError> {
        let loaded = block_in_place(|| catch_unwind(AssertUnwindSafe(|| self.load(files))));
        let (snapshot, mut warnings) = loaded.unwrap_or(Err(ReloadError::Crashed))?;
        let policy = snapshot.in_force.name.clone();
        let before = self.listening();
        // The listeners of `exec` are its sandbox's, and no policy names them.
        let plan = self.guarded.is_none().then(|| self.listeners.plan(&snapshot.config)).transpose()?;
        let reload =
            Reload { snapshot: Arc::new(snapshot), listeners: plan.iter().flat_map(Plan::owners).collect() };
        self.controller.reload(reload, by).await.map_err(ReloadError::Refused)?;
        if let Some(plan) = plan {
            self.listeners.accept_on(plan, &self.controller.proxy);
        }
        if let Some(folder) = &self.trust_dir {
            let now = self.controller.proxy.snapshot();
            let publish = || trust_folder::publish(folder, now.inspector.ca_pem(), &now.config.tls.trust);
            warnings.extend(block_in_place(publish).err());
        }
        warnings.iter().for_each(|warning| warn!("{warning}"));
        self.listening().iter().filter(|each| !before.contains(each)).for_each(|added| info!("{added}"));
        info!("reloaded: policy {policy} is in force");
        Ok(Reloaded { policy, warnings })
    }

    /// Gives the new snapshot, and its warnings.
    fn load(&self, files: &mut PolicyFiles) -> Result<(PolicySnapshot, Vec<String>), ReloadError> {
        let mut config = files.load()?;
        let current = self.controller.proxy.snapshot();
        if let Some(guarded) = &self.guarded {
            confine(&mut config, current.config.console.is_some());
            if let Some(what) =
                guarded.lacks(&Guarded::of(&config, &self.controller.proxy.process.environment()))
            {
                return Err(ReloadError::Unguarded(what));
            }
        }
        let console =
            |config: &Config| config.console.as_ref().map(|console| (console.listen, console.tls.clone()));
        let fixed = [
            ("log", config.log != current.config.log),
            ("store", config.store != current.config.store),
            ("kubernetes", config.kubernetes != current.config.kubernetes),
            ("control", config.control != current.config.control),
            ("transparent", config.transparent != current.config.transparent),
            ("metrics", config.metrics != current.config.metrics),
            ("console.listen` or `console.tls", console(&config) != console(&current.config)),
        ];
        if let Some((key, _)) = fixed.into_iter().find(|(_, changed)| *changed) {
            return Err(ReloadError::Fixed(key));
        }
        let mut warnings = if self.guarded.is_some() { Vec::new() } else { warnings(&config) };
        warnings.extend(config.notes.iter().filter(|note| !current.config.notes.contains(note)).cloned());
        // A key that came through a pipe, or was removed after the start, has not been replaced.
        if let Some(path) = config.log.key.as_ref().filter(|path| path.is_file()) {
            match SigningKey::load(path) {
                Ok(key) if Some(key.public()) == self.controller.proxy.journal.public_key() => {}
                Ok(_) => return Err(ReloadError::KeyReplaced(path.clone())),
                Err(error) => {
                    warnings.push(format!("the log is still signed with the key from the start: {error}"))
                }
            }
        }
        Ok((PolicySnapshot::new(config, Some(&current))?, warnings))
    }

    fn listening(&self) -> Vec<String> {
        self.controller.listeners().iter().map(ToString::to_string).collect()
    }

    fn record_failure(&self, error: &ReloadError, by: &Actor) {
        let proxy = &self.controller.proxy;
        let message = error.to_string();
        let error = &message[..message.floor_char_boundary(MAX_RECORDED_ERROR)];
        let change = PolicyChange::ReloadFailed { by, policy: &proxy.snapshot().in_force.name, error };
        // After a shutdown has ended the chain, standard error alone tells of it.
        let _ = proxy.process.chain.append(Event::Policy(&change));
        proxy.journal.maintain();
    }
}
