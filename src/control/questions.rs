//! Answering questions.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::controller::Controller;
use super::error::{Error, ErrorKind};
use super::messages::{AddGrant, Allow, Answered, Confirmed, GrantState, QuestionState};
use super::{grants, runs};
use crate::audit::record::GrantRecord;
use crate::audit::{self, Action, Actor, Event};
use crate::policy::Grant;
use crate::state::{Petitioner, Run};
use crate::store::{Answers, Approval, Effect};
use crate::wire::Target;

impl Controller {
    pub async fn allow(&self, question: &str, how: Allow, by: &Actor) -> Result<Confirmed<Answered>, Error> {
        self.command("ask_allow", by, async {
            let Allow { once, ttl, raw, downloads_only, reason } = how;
            let (QuestionState { id, env, client, host, port, waiting, .. }, run, turn) = self.take_question(question).await?;
            if once && ttl.is_some() {
                return Err(ErrorKind::Invalid.because("give `once` or `ttl`, not both"));
            }
            let from = Petitioner { run: run.clone(), env: env.into(), client };
            let environment = self.proxy.snapshot().environment_of(&from).ok_or_else(grants::no_environment)?;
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
            let grant = GrantRecord { client, once, downloads_only, ..grants::check(&run, &environment, &request, by)? };
            let put = |answers: &mut Answers| match grant.clone() {
                grant if once => {
                    answers.approve(Approval { question: id.clone(), grant, for_retry: waiting == 0, is_claimed: false })
                }
                grant => answers.grants.push(grant),
            };
            let version = self.give_grant(&run, &grant, put).await?;
            drop(turn);
            let unconfirmed = self.proxy.runs.store.spread(version, Effect::Gives).await;
            let grant = Some(GrantState::of(run.id(), &grant));
            Ok(Confirmed { reply: Answered { id, run: run.id().clone(), host, port, grant }, unconfirmed })
        })
        .await
    }

    /// A no takes nothing away, since the request has not left.
    pub async fn deny(&self, question: &str, by: &Actor) -> Result<Confirmed<Answered>, Error> {
        self.command("ask_deny", by, async {
            let (QuestionState { id, host, port, .. }, run, turn) = self.take_question(question).await?;
            let (version, ()) = self.amend(&run, |stored| stored.answers.deny(&id)).await?;
            if let Ok(receipt) = run.chain.append(Event::Control(&Action::AskDeny { host: &host, port, by }))
            {
                // If the log is failing, the record stays queued.
                let _ = run.chain.commit(receipt).await;
            }
            drop(turn);
            let unconfirmed = self.proxy.runs.store.spread(version, Effect::Gives).await;
            Ok(Confirmed {
                reply: Answered { id, run: run.id().clone(), host, port, grant: None },
                unconfirmed,
            })
        })
        .await
    }

    /// Hands a yes that holds only once to the retry that it was kept for. It is stored as used first, so
    /// that it cannot serve twice.
    pub async fn claim_approval(&self, run: &Arc<Run>, question: &str) -> Result<(), Error> {
        self.command("ask_allow", &Actor::outgate(), async {
            let _turn = run.turn.lock().await;
            let claiming = self.amend(run, |stored| stored.answers.claim(question, audit::now()));
            if let (_, Some(approval)) = claiming.await? {
                self.proxy.runs.questions.release(question, approval.rule());
                self.proxy.next_epoch();
            }
            Ok(())
        })
        .await
    }

    /// Finds an open question, which may have opened on another replica just now, and takes its run's turn.
    async fn take_question(&self, id: &str) -> Result<(QuestionState, Arc<Run>, OwnedMutexGuard<()>), Error> {
        let closed = || {
            ErrorKind::NotFound.because(
                "no question of that id is open: it was answered, or its time ran out; `outgate grant add` needs no question",
            )
        };
        let find = || {
            self.status()
                .questions()
                .requests
                .into_iter()
                .find(|question| question.id == id)
                .ok_or_else(closed)
        };
        self.catch_up().await?;
        let run = runs::find(&self.proxy, &find()?.run).map_err(|_| closed())?;
        let turn = run.turn.clone().lock_owned().await;
        // Another command may have answered it meanwhile.
        Ok((find()?, run, turn))
    }
}
