//! Suspending and resuming an environment.

use std::sync::Arc;

use super::controller::Controller;
use super::error::Error;
use super::messages::{Confirmed, EnvironmentState};
use super::runs::find_environment;
use super::withdrawal::Withdrawal;
use crate::audit::{Action, Actor};
use crate::state::Hold;
use crate::store::{Change, Effect, Suspension};

impl Controller {
    pub async fn suspend(&self, name: &str, by: &Actor) -> Result<Confirmed<EnvironmentState>, Error> {
        self.command("env_suspend", by, async {
            let env = self.suspendable(name)?;
            let taken = self
                .take_away(Withdrawal::Environment { hold: Hold::new(env.clone()), by: by.clone() })
                .await;
            self.proxy.journal.maintain();
            let unconfirmed =
                taken.map_err(|error| self.unsaved_error("the environment is suspended", error))?;
            Ok(Confirmed { reply: EnvironmentState { env: env.to_string(), suspended: true }, unconfirmed })
        })
        .await
    }

    pub async fn resume(&self, name: &str, by: &Actor) -> Result<Confirmed<EnvironmentState>, Error> {
        self.command("env_resume", by, async {
            let runs = &self.proxy.runs;
            let turn = self.suspensions_turn.lock().await;
            runs.store.catch_up().await?;
            let env = self.suspendable(name)?;
            let undo = Withdrawal::Environment { hold: Hold::new(env.clone()), by: Actor::outgate() };
            let saving = async { Ok(runs.store.save(Change::Resume(env.clone(), by.clone())).await?) };
            let action = Action::EnvResume { env: &env, by };
            let version = self
                .give(&self.proxy.process, &action, saving, runs.is_suspended(&env).then_some(undo))
                .await?;
            runs.take_up_suspension(&Suspension {
                env: env.clone(),
                is_suspended: false,
                by: by.clone(),
                version,
            });
            self.drop_unsaved_suspensions(&env, by);
            drop(turn);
            self.sweep_all();
            self.proxy.journal.maintain();
            let unconfirmed = runs.store.spread(version, Effect::Gives).await;
            Ok(Confirmed { reply: EnvironmentState { env: env.to_string(), suspended: false }, unconfirmed })
        })
        .await
    }

    /// An environment that a reload has removed can still be resumed.
    fn suspendable(&self, name: &str) -> Result<Arc<str>, Error> {
        match self.proxy.runs.is_suspended(name) {
            true => Ok(name.into()),
            false => find_environment(&self.proxy.snapshot(), name).map(|found| found.name.clone()),
        }
    }
}
