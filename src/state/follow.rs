//! Taking up what other replicas have changed.

use std::sync::Arc;

use super::shared_store::RunRow;
use super::store::StoredRun;
use super::{Run, RunError, RunPolicy, Runs, SharedStore, Usage};
use crate::audit::{Action, Actor, Chain, Event, StartMode, Why};

impl Runs {
    /// Applies every change after `revision`, and advances it. The runs whose chains must be ended are added
    /// to `ended`, so that the caller learns of them even if a later page of changes fails.
    pub async fn follow<'a>(
        &self,
        store: &SharedStore,
        revision: &mut i64,
        policy: impl Fn(Arc<str>) -> RunPolicy<'a>,
        ended: &mut Vec<(Arc<Run>, Why)>,
    ) -> Result<(), RunError> {
        let is_first = *revision == 0;
        let reached = store.database.revision().await?;
        if reached == *revision {
            return Ok(());
        }
        let mut seen = *revision;
        while let rows @ [.., last] = &store.changes(seen, is_first).await?[..] {
            seen = last.revision;
            for row in rows {
                ended.extend(self.take_up(row, &policy(row.run.env.clone()))?);
            }
        }
        let suspensions = store.suspensions().await?;
        let before =
            std::mem::replace(&mut self.table.write().suspended, suspensions.keys().cloned().collect());
        let outgate = Actor::outgate();
        let mut actions = Vec::new();
        actions.extend(
            suspensions
                .iter()
                .filter(|(env, _)| !before.contains(*env))
                .map(|(env, by)| (env, Action::EnvSuspend { env, by })),
        );
        // The replica that took the command has recorded who gave it.
        let resumed = before.iter().filter(|env| !suspensions.contains_key(*env));
        actions.extend(resumed.map(|env| (env, Action::EnvResume { env, by: &outgate })));
        actions.iter().for_each(|(env, action)| self.tell_runs_in(env, action));
        *revision = reached;
        Ok(())
    }

    pub fn tell_runs_in(&self, environment: &str, action: &Action<'_>) {
        for run in self.live().iter().filter(|run| *run.environment() == *environment) {
            // The error is ignored, since a live run's chain has ended only if the process is shutting down.
            let _ = run.chain.append_if_begun(Event::Control(action));
        }
    }

    /// Brings one run in line with its stored row. A row that this replica wrote itself changes nothing.
    fn take_up(&self, row: &RunRow, policy: &RunPolicy<'_>) -> Result<Option<(Arc<Run>, Why)>, RunError> {
        let StoredRun { spec, env, answers } = &row.run;
        let run = match (self.find(&spec.id), row.ended) {
            (Ok(run), Some(why)) => {
                run.end();
                self.retire(spec);
                return Ok(Some((run, why)));
            }
            (Err(RunError::Unknown(_)), Some(_)) => {
                self.retire(spec);
                return Ok(None);
            }
            (Err(RunError::Ended(_)), _) if self.table.read().has_ended(spec) => return Ok(None),
            (Err(_), Some(_)) => return Ok(None),
            // The run is new to this replica. Its id may be known, since an id can be reused once its first
            // run has been pruned.
            (Err(_), None) => {
                let (run, _) = self.open(spec.clone(), policy, StartMode::OnFirstRecord, Usage::default())?;
                self.table.write().add(run.clone());
                run
            }
            (Ok(run), None) => run,
        };
        if run.environment() != *env {
            // The error is ignored, since a live run's chain has ended only if the process is shutting down.
            let _ = run.move_to(env.clone(), policy.record(spec), Chain::append_if_begun);
        }
        self.set_answers(&run, answers.clone());
        Ok(None)
    }
}
