//! Giving a run a rule, and taking it back.

use std::sync::Arc;

use super::controller::Controller;
use super::error::{Error, ErrorKind, TOO_WIDE};
use super::messages::{AddGrant, Confirmed, GrantState};
use super::runs;
use super::withdrawal::Withdrawal;
use crate::audit::record::{GrantRecord, RunKind};
use crate::audit::{self, Action, Actor};
use crate::config::exposure::is_open_to_all;
use crate::config::run_rules::denied_all_the_same;
use crate::policy::{Environment, Grant, Rule};
use crate::proxy::Proxy;
use crate::state::Run;
use crate::store::{Answers, Effect, MAX_GRANTS, Version};
use crate::wire::text::is_unprintable;

const MAX_TEXT: usize = 1024;

impl Controller {
    pub async fn add_grant(&self, request: AddGrant, by: &Actor) -> Result<Confirmed<GrantState>, Error> {
        self.command("grant", by, async {
            let proxy = &self.proxy;
            proxy.runs.store.catch_up().await?;
            let run = runs::find(proxy, &request.run)?;
            if !proxy.takes_grants(&run) {
                return Err(ErrorKind::Conflict
                    .because("a replica's own run is no one sandbox's; grant to a started run"));
            }
            let turn = run.turn.lock().await;
            // A stop may have had the turn first.
            runs::find(proxy, &request.run)?;
            let environment = match run.kind {
                RunKind::Process => proxy.snapshot().config.environment(None).cloned().map_err(|_| {
                    ErrorKind::Conflict
                        .because("the proxy's own run spans several environments; grant to a started run")
                })?,
                RunKind::Run | RunKind::Exec => {
                    run.environment_under(&proxy.snapshot().config).ok_or_else(no_environment)?
                }
            };
            let grant = check(&run, &environment, &request, by)?;
            let version = self.give_grant(&run, &grant, |answers| answers.grants.push(grant.clone())).await?;
            drop(turn);
            let unconfirmed = proxy.runs.store.spread(version, Effect::Gives).await;
            let reply =
                GrantState { warnings: warnings(&environment, &grant), ..GrantState::of(run.id(), &grant) };
            Ok(Confirmed { reply, unconfirmed })
        })
        .await
    }

    pub async fn revoke_grant(&self, id: &str, by: &Actor) -> Result<Confirmed<GrantState>, Error> {
        self.command("grant_revoke", by, async {
            let is_it = |unsaved: &Withdrawal| matches!(unsaved, Withdrawal::Grant { id: revoked, .. } if revoked == id);
            self.check_saved("the grant is revoked", is_it).await?;
            // The store is asked only if need be, since a revocation must hold here while it is away.
            if find(&self.proxy, id).is_err() {
                self.proxy.runs.store.catch_up().await?;
            }
            let (run, grant) = find(&self.proxy, id)?;
            let taken = self.take_away(Withdrawal::Grant { run, id: id.to_owned(), by: by.clone() }).await;
            let unconfirmed = taken.map_err(|error| self.unsaved_error("the grant is revoked", error))?;
            Ok(Confirmed { reply: grant, unconfirmed })
        })
        .await
    }

    /// Revokes what `grants: false` or a ceiling forbids, so that it does not come back with the next policy.
    pub(super) fn end_grants_that_cannot_hold(&self) {
        let snapshot = self.proxy.snapshot();
        for run in self.proxy.runs.live().into_iter().chain([self.proxy.process.clone()]) {
            let cannot_hold = |grant: &&Grant| {
                let env = grant.environment.clone().unwrap_or_else(|| run.environment());
                snapshot.config.policy.environment(&env).is_some_and(|own| !own.takes_grant(&grant.rule))
            };
            let ended: Vec<String> = run
                .with_grants(|all| all.iter().filter(cannot_hold).map(|grant| grant.id().into()).collect());
            for id in ended {
                self.take_away_later(Withdrawal::Grant { run: run.clone(), id, by: Actor::outgate() });
            }
        }
    }

    /// Records the grant, and then has `put` add it to the run's answers. The caller has the run's turn.
    pub(super) async fn give_grant(
        &self,
        run: &Arc<Run>,
        grant: &GrantRecord,
        put: impl Fn(&mut Answers),
    ) -> Result<Version, Error> {
        let undo = Withdrawal::Grant { run: run.clone(), id: grant.id.clone(), by: Actor::outgate() };
        let adding = self.amend(run, |stored| put(&mut stored.answers));
        Ok(self.give(run, &Action::Grant(grant), adding, Some(undo)).await?.0)
    }
}

pub(super) fn no_environment() -> Error {
    ErrorKind::Conflict.because("the run's environment is no longer in the policy")
}

/// Says what the operator may not have meant.
fn warnings(environment: &Environment, grant: &GrantRecord) -> Vec<String> {
    let Ok((rule, of_rule)) = Rule::parse(&grant.rule, "".into()) else { return Vec::new() };
    let is_wide = is_open_to_all(&rule.pattern).then(|| format!("anyone can get a name that {rule} matches"));
    of_rule
        .iter()
        .map(ToString::to_string)
        .chain(is_wide)
        .chain(denied_all_the_same(environment, &rule))
        .collect()
}

/// Turns a request into a grant, if the run may have it.
pub(super) fn check(
    run: &Run,
    environment: &Environment,
    AddGrant { rule, reason, ttl, raw, .. }: &AddGrant,
    by: &Actor,
) -> Result<GrantRecord, Error> {
    let invalid = |message: &str| ErrorKind::Invalid.because(message);
    let given = audit::now();
    if !environment.grants {
        let name = &environment.name;
        return Err(ErrorKind::Conflict.because(format_args!("the environment {name} has `grants: false`")));
    }
    if run.answers().live_grants(given).count() >= MAX_GRANTS {
        return Err(
            ErrorKind::TooMany.because(format_args!("a run may have {MAX_GRANTS} grants; revoke some"))
        );
    }
    if reason.trim().is_empty() || rule.len().max(reason.len()) > MAX_TEXT || reason.contains(is_unprintable)
    {
        return Err(invalid(
            "a grant needs a reason on one line, and its rule and its reason may have 1 KiB each",
        ));
    }
    let (rule, _) = Rule::parse(rule, "".into()).map_err(|error| invalid("bad rule").quoting(error))?;
    if *raw && rule.ports.is_none() {
        return Err(invalid("a raw grant needs its port; write HOST:PORT, as github.com:22"));
    }
    if !environment.takes_grant(&Rule { raw: *raw, ..rule.clone() }) {
        let beyond = ErrorKind::Forbidden
            .because(format_args!("the rule is not within the `ceiling` of {}", environment.name));
        return Err(beyond.with_code(TOO_WIDE));
    }
    Ok(GrantRecord {
        id: hex::encode(audit::random::<5>()),
        rule: rule.to_string(),
        raw: *raw,
        reason: reason.trim().to_owned(),
        by: by.clone(),
        given,
        expires: ttl.as_deref().map(runs::parse_ttl).transpose()?.map(|ttl| given + ttl),
        env: (run.kind == RunKind::Process).then(|| environment.name.clone()),
        client: None,
        once: false,
        downloads_only: false,
    })
}

/// Lists every grant that holds, with its run, the oldest first. A single yes that has been used may still have a tunnel.
pub(super) fn list(proxy: &Proxy, with_used: bool) -> Vec<(Arc<Run>, GrantState)> {
    let mut grants = Vec::new();
    let now = audit::now();
    for run in proxy.runs.live().into_iter().chain([proxy.process.clone()]).filter(|run| run.is_live(now)) {
        let answers = run.answers();
        let singles = answers.approvals.iter().filter(|each| with_used || each.awaits_retry(now));
        let own = answers.live_grants(now).chain(singles.map(|approval| &approval.grant));
        grants.extend(own.map(|grant| (run.clone(), GrantState::of(run.id(), grant))));
    }
    grants.sort_by_key(|(_, grant)| grant.given);
    grants
}

fn find(proxy: &Proxy, id: &str) -> Result<(Arc<Run>, GrantState), Error> {
    let missing =
        || ErrorKind::NotFound.because("no grant of that id holds; `outgate grant list` shows those that do");
    list(proxy, true).into_iter().find(|(_, grant)| grant.id == id).ok_or_else(missing)
}
