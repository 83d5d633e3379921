//! A run's own rules: whether it may have them, and replacing them.

use std::sync::Arc;

use futures_util::future::join;

use super::controller::Controller;
use super::error::{Error, ErrorKind, TOO_WIDE};
use super::messages::{Confirmed, MoveRun, Moved};
use super::runs::find_environment;
use crate::audit::record::RunKind;
use crate::audit::{self, Action, Actor, Event};
use crate::config::run_rules::{Extended, Objection};
use crate::policy::{Environment, RunRules};
use crate::proxy::PolicySnapshot;
use crate::store::Effect;
use crate::wire::RunId;

impl Controller {
    /// A move may both give and take away. It is recorded first, and every replica is waited for.
    pub async fn move_run(
        &self,
        id: &RunId,
        request: MoveRun,
        by: &Actor,
    ) -> Result<Confirmed<Moved>, Error> {
        self.command("run_move", by, async {
            let MoveRun { env, mut rules } = request;
            let runs = &self.proxy.runs;
            if self.proxy.process.kind == RunKind::Exec {
                return Err(ErrorKind::Conflict
                    .because("an exec's sandbox was built for its environment; use `outgate grant add`"));
            }
            runs.store.catch_up().await?;
            let run = runs.find(id)?;
            let turn = run.turn.lock().await;
            let snapshot = self.proxy.snapshot();
            let environment = find_environment(&snapshot, env.as_deref().unwrap_or(&run.environment()))?;
            let env = &environment.name;
            // Tripwires stay unless the move names others, so that no change of phase disarms them by an oversight.
            rules.stop_on = rules.stop_on.or_else(|| run.rules()?.stop_on.clone());
            let (rules, warnings) = self.check_rules(&snapshot, &environment, rules)?;
            let moving = self.amend(&run, |stored| {
                let ended: Vec<_> =
                    stored.answers.revocable(audit::now()).map(|grant| grant.id.clone()).collect();
                stored.env = env.clone();
                stored.answers.replace_rules(rules.clone(), audit::now());
                ended
            });
            let action = Action::RunMove { subject: id, env, by };
            let (version, ended) = self.give(&self.proxy.process, &action, moving, None).await?;
            drop(turn);
            // If the log is failing, the run's own records stay queued.
            let (unconfirmed, _) =
                join(runs.store.spread(version, Effect::TakesAway), run.chain.flush()).await;
            // Other replicas may have decided under these grants until now.
            for grant in &ended {
                let _ = run.chain.append(Event::Control(&Action::GrantRevoke { grant, by }));
            }
            let run = self.status().run(id).await.map_err(|error| Error::after("the run is moved", error))?;
            Ok(Confirmed { reply: Moved { run, warnings }, unconfirmed })
        })
        .await
    }

    /// Gives the rules as they are to be stored, and the warnings about them.
    pub(super) fn check_rules(
        &self,
        snapshot: &PolicySnapshot,
        environment: &Arc<Environment>,
        mut rules: RunRules,
    ) -> Result<(Option<Arc<RunRules>>, Vec<String>), Error> {
        rules.stop_on.take_if(|tripwires| tripwires.is_empty());
        if rules.is_empty() {
            return Ok((None, Vec::new()));
        }
        if self.fleet.iter().any(|fleet| fleet.peers().iter().any(|peer| !peer.has_run_rules)) {
            return Err(ErrorKind::Conflict.because(
                "a replica of an older release would ignore the run's own rules; replace it first",
            ));
        }
        rules.only |= environment.ceiling.is_none() && !(rules.allow.is_empty() && rules.presets.is_empty());
        let bad_rule = |problem| ErrorKind::Invalid.because("bad rule").quoting(problem);
        let Extended { objections, warnings, .. } =
            snapshot.config.blueprints.extend(environment, &rules).map_err(bad_rule)?;
        match objections.into_iter().next() {
            None => Ok((Some(rules.into()), warnings)),
            Some(Objection::NoEffect(problem)) => Err(bad_rule(problem)),
            Some(Objection::TooWide(problem)) => Err(ErrorKind::Forbidden
                .because("the run's rules are too wide")
                .quoting(problem)
                .with_code(TOO_WIDE)),
        }
    }
}
