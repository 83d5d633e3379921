//! Describing questions, and answering them.

use std::sync::Arc;

use super::error::{Error, ErrorKind};
use super::messages::{AddGrant, Allow, Answered, GrantState, QuestionState};
use super::{grants, runs};
use crate::audit::record::GrantRecord;
use crate::audit::{self, Actor};
use crate::policy::Grant;
use crate::proxy::Proxy;
use crate::state::{Approval, Hints, Question, Run};
use crate::wire::{RunId, Target};

pub(super) fn describe(proxy: &Proxy, question: &Question) -> QuestionState {
    let Question { id, run, env, target: Target { host, port }, asked, .. } = question;
    let hints = || match proxy.snapshot().config.policy.environment(env) {
        Some(environment) => {
            run.with_grants(|grants| crate::report::hints(&question.target, environment, grants))
        }
        None => Hints::default(),
    };
    QuestionState {
        id: id.clone(),
        run: run.id().clone(),
        env: env.to_string(),
        host: host.clone(),
        port: *port,
        waiting: question.waiting(),
        asked: *asked,
        expires: question.expires(),
        hints: question.hints.get_or_init(hints).clone(),
    }
}

pub(super) fn find(open: Vec<QuestionState>, id: &str) -> Result<QuestionState, Error> {
    open.into_iter().find(|question| question.id == id).ok_or_else(|| {
        ErrorKind::NotFound.because(
            "no question of that id is open: it was answered, or its time ran out; `outgate grant add` needs no question",
        )
    })
}

pub(super) async fn allow(
    proxy: &Proxy,
    question: QuestionState,
    Allow { once, ttl, raw, downloads_only, reason }: Allow,
    by: &Actor,
) -> Result<Answered, Error> {
    let QuestionState { id, run, env, host, port, waiting, .. } = question;
    if once && ttl.is_some() {
        return Err(ErrorKind::Invalid.because("give `once` or `ttl`, not both"));
    }
    let run = runs::find(proxy, &run)?;
    let environment = grants::environment_of(proxy, &env)?;
    let target = Target { host: host.clone(), port };
    if downloads_only && (raw || environment.offer_for(&target).is_none()) {
        return Err(ErrorKind::Invalid.because(
            "`downloads_only` needs a host that a preset knows and a sandbox that trusts outgate's CA, and cannot be `raw`. \
             A preset knows your registries in the runs that start after `outgate registries`",
        ));
    }
    let rule = Grant::of(&target).rule.to_string();
    let reason = reason.unwrap_or_else(|| "allowed when asked".into());
    let request = AddGrant { run: run.id().clone(), rule, reason, ttl, raw };
    let grant = GrantRecord { once, downloads_only, ..grants::check(&run, &environment, &request, by)? };
    grants::give(proxy, &run, &grant, |answers| match grant.clone() {
        grant if once => {
            answers.approvals.push(Approval { question: id.clone(), grant, for_retry: waiting == 0 })
        }
        grant => answers.grants.push(grant),
    })
    .await?;
    Ok(Answered { id, run: run.id().clone(), host, port, grant: Some(GrantState::of(run.id(), &grant)) })
}

pub(super) async fn deny(proxy: &Proxy, question: QuestionState) -> Result<(Arc<Run>, Answered), Error> {
    let QuestionState { id, run, host, port, .. } = question;
    let run = runs::find(proxy, &run)?;
    proxy.runs.amend(&run, |answers| answers.deny(&id)).await?;
    Ok((run.clone(), Answered { id, run: run.id().clone(), host, port, grant: None }))
}

/// Hands a yes that holds only once to the retry that it was kept for. It leaves the stored answers first, so
/// that it cannot serve twice.
pub(super) async fn claim(proxy: &Proxy, run: &RunId, question: &str) -> Result<(), Error> {
    let claimed = proxy
        .runs
        .amend(&*runs::find(proxy, run)?, |answers| {
            let claimed = answers.awaits_retry(question, audit::now()).cloned();
            answers.approvals.retain(|approval| Some(approval) != claimed.as_ref());
            claimed
        })
        .await?;
    if let Some(approval) = claimed {
        proxy.runs.questions.release(question, approval.rule());
    }
    Ok(())
}
