//! Giving a run a rule, and taking it back.

use std::sync::Arc;

use super::controller::Controller;
use super::error::{Error, ErrorKind};
use super::messages::{AddGrant, Confirmed, GrantState};
use super::runs;
use super::withdrawal::Withdrawal;
use crate::audit::record::{GrantRecord, RunKind};
use crate::audit::{self, Action, Actor};
use crate::policy::{Environment, Rule};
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
                RunKind::Run | RunKind::Exec => environment_of(proxy, &run.environment())?,
            };
            let grant = check(&run, &environment, &request, by)?;
            let version = self.give_grant(&run, &grant, |answers| answers.grants.push(grant.clone())).await?;
            drop(turn);
            let unconfirmed = proxy.runs.store.spread(version, Effect::Gives).await;
            Ok(Confirmed { reply: GrantState::of(run.id(), &grant), unconfirmed })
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

pub(super) fn environment_of(proxy: &Proxy, name: &str) -> Result<Arc<Environment>, Error> {
    let found = proxy.snapshot().config.policy.environment(name).cloned();
    found.ok_or_else(|| ErrorKind::Conflict.because("the run's environment is no longer in the policy"))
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
    Ok(GrantRecord {
        id: hex::encode(audit::random::<5>()),
        rule: rule.to_string(),
        raw: *raw,
        reason: reason.trim().to_owned(),
        by: by.clone(),
        given,
        expires: ttl.as_deref().map(runs::parse_ttl).transpose()?.map(|ttl| given + ttl),
        env: (run.kind == RunKind::Process).then(|| environment.name.clone()),
        once: false,
        downloads_only: false,
    })
}

/// Lists every grant that holds, with its run, the oldest first.
pub(super) fn list(proxy: &Proxy) -> Vec<(Arc<Run>, GrantState)> {
    let mut grants = Vec::new();
    let now = audit::now();
    for run in proxy.runs.live().into_iter().chain([proxy.process.clone()]).filter(|run| run.is_live(now)) {
        grants.extend(
            run.answers().live_grants(now).map(|grant| (run.clone(), GrantState::of(run.id(), grant))),
        );
    }
    grants.sort_by_key(|(_, grant)| grant.given);
    grants
}

fn find(proxy: &Proxy, id: &str) -> Result<(Arc<Run>, GrantState), Error> {
    let missing =
        || ErrorKind::NotFound.because("no grant of that id holds; `outgate grant list` shows those that do");
    list(proxy).into_iter().find(|(_, grant)| grant.id == id).ok_or_else(missing)
}
