//! The order that every command keeps: what gives access is recorded first, and what takes it away is enforced first.
//!
//! So a command that takes away holds here even while the log or the store is failing, and one that gives is refused.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::OwnedMutexGuard;
use tokio::time::sleep;

use super::controller::Controller;
use super::error::Error;
use super::withdrawal::Withdrawal;
use crate::audit::{Action, Actor, Event, Why};
use crate::state::{Run, RunError};
use crate::store::{Change, Effect, StoreError, Suspension, Version};

pub(super) const RETRY: Duration = Duration::from_millis(500);
const WITHDRAWALS_AT_ONCE: usize = 32;

impl Controller {
    /// Commits `action` to the chain of `run`, and only then makes the `change`. If that fails, any `undo` is
    /// recorded. If the store may have taken the change all the same, `undo` is carried out too. The caller has the turn.
    pub(super) async fn give<T>(
        &self,
        run: &Run,
        action: &Action<'_>,
        change: impl Future<Output = Result<T, RunError>>,
        undo: Option<Withdrawal>,
    ) -> Result<T, Error> {
        self.check_log()?;
        let receipt =
            run.chain.append(Event::Control(action)).map_err(|_| RunError::Ended(run.id().clone()))?;
        let given = async {
            run.chain.commit(receipt).await?;
            change.await
        };
        match (given.await, undo) {
            (Ok(given), _) => Ok(given),
            (Err(RunError::Store(error)), Some(undo)) if error.is_in_doubt() => {
                self.take_away_later(undo);
                Err(Error::undone(error))
            }
            (Err(RunError::Store(error)), None) if error.is_in_doubt() => Err(Error::in_doubt(error)),
            (Err(error), undo) => {
                undo.inspect(|undo| self.record(undo));
                Err(error.into())
            }
        }
    }

    /// Enforces a withdrawal, and then records and stores it. It names the replicas that have not confirmed it, none
    /// of which passes traffic until it has. If the store fails, the withdrawal holds here and is tried again.
    pub(super) async fn take_away(&self, withdrawal: Withdrawal) -> Result<Vec<String>, RunError> {
        self.enforce(&withdrawal);
        let turn = self.turn_for(&withdrawal).await;
        if !self.is_recorded_last(&withdrawal) {
            self.record(&withdrawal);
        }
        let unconfirmed = match self.store(&withdrawal).await {
            Ok(version) => {
                drop(turn);
                self.spread(&withdrawal, version).await
            }
            Err(error) => {
                self.unsaved.add(withdrawal);
                return Err(error);
            }
        };
        let chain = if let Withdrawal::Grant { run, .. } = &withdrawal {
            &run.chain
        } else {
            &self.proxy.process.chain
        };
        // If the log is failing, the record stays queued, and no traffic flows until it is written.
        let _ = chain.flush().await;
        Ok(unconfirmed)
    }

    /// Enforces and records a withdrawal that nobody waits for, and leaves it to be stored soon.
    pub(super) fn take_away_later(&self, withdrawal: Withdrawal) {
        self.enforce(&withdrawal);
        if !self.is_recorded_last(&withdrawal) {
            self.record(&withdrawal);
        }
        self.unsaved.add(withdrawal);
    }

    pub(super) async fn keep_storing_withdrawals(self: Arc<Self>) {
        loop {
            self.unsaved.added.notified().await;
            let mut has_warned = false;
            while let Err(error) = self.store_unsaved().await {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        "a stop, a suspension or a revocation holds here, and is not stored yet: {error}"
                    );
                }
                sleep(RETRY).await;
            }
        }
    }

    /// Tries once to store every unsaved withdrawal.
    pub(super) async fn store_unsaved(&self) -> Result<(), RunError> {
        let retry = async |(number, withdrawal): &(u64, Arc<Withdrawal>)| {
            let turn = self.turn_for(withdrawal).await;
            let version = self.store(withdrawal).await?;
            drop(turn);
            if self.unsaved.remove(*number) && self.is_recorded_last(withdrawal) {
                self.spread(withdrawal, version).await;
            }
            Ok(())
        };
        let mut outcome = Ok(());
        for withdrawals in self.unsaved.list().chunks(WITHDRAWALS_AT_ONCE) {
            let outcomes = join_all(withdrawals.iter().map(retry)).await;
            // A store that takes none would make each further chunk wait as long.
            let is_away = outcomes
                .iter()
                .all(|outcome| matches!(outcome, Err(RunError::Store(StoreError::Database(_)))));
            outcome = outcome.and(outcomes.into_iter().collect());
            if is_away {
                break;
            }
        }
        outcome
    }

    /// A command that is given again must not pass for done while its first attempt is still unsaved.
    pub(super) async fn check_saved(
        &self,
        done: &str,
        is_it: impl Fn(&Withdrawal) -> bool,
    ) -> Result<(), Error> {
        let is_unsaved = || self.unsaved.list().iter().any(|(_, withdrawal)| is_it(withdrawal));
        if is_unsaved()
            && let Err(error) = self.store_unsaved().await
            && is_unsaved()
        {
            return Err(self.unsaved_error(done, error));
        }
        Ok(())
    }

    /// Reports a withdrawal that is in force here, and that the store has not taken.
    pub(super) fn unsaved_error(&self, done: &str, error: RunError) -> Error {
        let rest = match self.proxy.runs.store.is_shared() {
            true => "on this replica, and the others follow once the store has it",
            false => "until the next start, and that is stored as soon as it can be",
        };
        Error::after(&format!("{done} {rest}"), error)
    }

    /// Drops the suspensions of `env` that were never stored, once it has been resumed.
    pub(super) fn drop_unsaved_suspensions(&self, env: &str, by: &Actor) {
        for (_, withdrawal) in self.unsaved.list() {
            if let Withdrawal::Environment { hold, .. } = &*withdrawal
                && *hold.env == *env
            {
                self.proxy.runs.release(hold, by);
            }
        }
    }

    fn enforce(&self, withdrawal: &Withdrawal) {
        let runs = &self.proxy.runs;
        match withdrawal {
            Withdrawal::Run { run, why, .. } => {
                runs.revoke(run, *why);
                self.sweep_run(run);
            }
            Withdrawal::Revived(_) => {}
            Withdrawal::Grant { run, id, .. } => {
                runs.revoke_grant(run, id);
                self.sweep_run(run);
            }
            Withdrawal::Environment { hold, by } => {
                runs.hold(hold, by);
                self.sweep_all();
            }
        }
    }

    async fn turn_for(&self, withdrawal: &Withdrawal) -> Option<OwnedMutexGuard<()>> {
        match withdrawal {
            Withdrawal::Revived(_) => None,
            Withdrawal::Run { run, .. } | Withdrawal::Grant { run, .. } => {
                Some(run.turn.clone().lock_owned().await)
            }
            Withdrawal::Environment { .. } => Some(self.suspensions_turn.clone().lock_owned().await),
        }
    }

    /// Other replicas may decide under a grant until they hear of its revocation, and the log must not show it
    /// revoked before that.
    fn is_recorded_last(&self, withdrawal: &Withdrawal) -> bool {
        matches!(withdrawal, Withdrawal::Grant { .. }) && self.proxy.runs.store.is_shared()
    }

    fn record(&self, withdrawal: &Withdrawal) {
        let process = &self.proxy.process.chain;
        // The error is ignored, since nothing holds any more once a chain has ended.
        let _ = match withdrawal {
            Withdrawal::Run { run, by, .. } if !by.is_outgate() => process
                .append(Event::Control(&Action::RunStop { subject: run.id(), env: &run.environment(), by })),
            Withdrawal::Run { .. } | Withdrawal::Revived(_) => return,
            Withdrawal::Grant { run, id, by } => {
                run.chain.append(Event::Control(&Action::GrantRevoke { grant: id, by }))
            }
            Withdrawal::Environment { hold, by } => {
                process.append(Event::Control(&Action::EnvSuspend { env: &hold.env, by }))
            }
        };
    }

    async fn store(&self, withdrawal: &Withdrawal) -> Result<Version, RunError> {
        let runs = &self.proxy.runs;
        match withdrawal {
            Withdrawal::Run { run, why, .. } => {
                let saved = runs.store.save(Change::End(run.stored(), run.why_it_ends(*why))).await;
                runs.let_chain_end(run.id());
                self.run_ended.notify_one();
                Ok(saved?)
            }
            Withdrawal::Revived(run) => Ok(runs.store.save(Change::End(*run.clone(), Why::Stopped)).await?),
            // The run's answers lack the grant already. If the run has ended, it is its end that must spread.
            Withdrawal::Grant { run, .. } => match self.amend(run, |_| ()).await {
                Ok((version, ())) => Ok(version),
                Err(RunError::Ended(_)) => {
                    Ok(runs.store.save(Change::End(run.stored(), Why::Stopped)).await?)
                }
                Err(error) => Err(error),
            },
            Withdrawal::Environment { hold, .. } if !runs.is_held(hold) => Ok(0),
            Withdrawal::Environment { hold, by } => {
                let version = runs.store.save(Change::Suspend(hold.env.clone(), by.clone())).await?;
                let suspension =
                    Suspension { env: hold.env.clone(), is_suspended: true, by: by.clone(), version };
                runs.take_up_suspension(&suspension);
                runs.release(hold, &Actor::outgate());
                Ok(version)
            }
        }
    }

    async fn spread(&self, withdrawal: &Withdrawal, version: Version) -> Vec<String> {
        let unconfirmed = self.proxy.runs.store.spread(version, Effect::TakesAway).await;
        if self.is_recorded_last(withdrawal) {
            self.record(withdrawal);
        }
        unconfirmed
    }
}
