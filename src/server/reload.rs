//! Swapping the policy. Either all of it takes effect, or none.

use std::sync::Arc;

use super::listeners::{BindError, Plan};
use super::{Server, Shared};
use crate::audit::record::PolicyChange;
use crate::config::{self, Config, Sources};
use crate::proxy::{Setup, SetupError};

/// The most bytes of a failure's message that go into the log. Standard error gets them all.
const MAX_RECORDED_ERROR: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("{0}")]
    Policy(config::Errors),
    #[error("`{0}` cannot change in a reload; undo that, or restart")]
    Fixed(&'static str),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("loading the policy crashed, which is a fault in outgate")]
    Crashed,
}

impl Server {
    /// Loads the policy again, and cuts the connections that it refuses.
    pub async fn reload(&self, sources: &Sources) -> Result<Arc<Setup>, ReloadError> {
        let shared = &self.shared;
        let (sources, current) = (sources.clone(), shared.proxy.setup());
        let loading = tokio::task::spawn_blocking(move || load(&sources, &current));
        let loaded = loading.await.unwrap_or(Err(ReloadError::Crashed));

        let _turn = shared.turn.lock().await;
        let planned =
            loaded.and_then(|setup| Ok((shared.listeners.lock().plan(&setup.config)?, Arc::new(setup))));
        shared.metrics.reloaded(planned.is_ok());
        let outcome = match planned {
            Ok((plan, setup)) => {
                shared.swap(plan, &setup);
                Ok(setup)
            }
            Err(error) => {
                let mut message = error.to_string();
                message.truncate(message.floor_char_boundary(MAX_RECORDED_ERROR));
                let failure = PolicyChange::ReloadFailed {
                    policy: &shared.proxy.setup().in_force.name,
                    error: &message,
                };
                let _the_process_is_ending = shared.proxy.process.chain.append("policy", &failure);
                Err(error)
            }
        };
        shared.proxy.journal.maintain();
        outcome
    }
}

impl Shared {
    /// The records come first, so that no decision names a policy that its chain has not shown.
    fn swap(&self, plan: Plan, setup: &Arc<Setup>) {
        let (proxy, before) = (&self.proxy, self.proxy.setup());
        let mut listeners = self.listeners.lock();
        for run in proxy.runs.live() {
            let [old, new] = [&before, setup].map(|setup| setup.grant(run.environment()).to(&run.terms));
            if (old.policy, old.tokenless) != (new.policy, new.tokenless) {
                let _ended_meanwhile = run.chain.append("policy", &PolicyChange::Reload { terms: new });
            }
        }
        let whole = PolicyChange::Reload { terms: setup.in_force.record() };
        let _the_process_is_ending = proxy.process.chain.append("policy", &whole);
        self.learn_local(&plan.addresses(), proxy.local().addresses.clone());
        proxy.replace_setup(setup.clone());
        listeners.apply(plan, proxy);
        drop(listeners);
        self.enforce();
    }
}

fn load(sources: &Sources, current: &Setup) -> Result<Setup, ReloadError> {
    let config = config::load(sources).map_err(ReloadError::Policy)?;
    match changed_fixture(&current.config, &config) {
        Some(key) => Err(ReloadError::Fixed(key)),
        None => Ok(Setup::new(config, Some(current))?),
    }
}

fn changed_fixture(old: &Config, new: &Config) -> Option<&'static str> {
    let changes = [
        ("log", old.log != new.log),
        ("control", old.control != new.control),
        ("metrics", old.metrics != new.metrics),
    ];
    changes.into_iter().find_map(|(key, changed)| changed.then_some(key))
}
