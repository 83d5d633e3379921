//! Waiting, unresolved, for an operator's answer.

use std::pin::pin;

use tokio::time::{Instant, sleep_until};

use super::identify::RequestContext;
use crate::state::{Petitioner, Question};
use crate::wire::{Reason, Target};

/// Returns once the request is to be judged again: after a yes, or after any change that leaves nothing to ask.
/// `client_left` ends when the client has given up.
pub(super) async fn wait(
    context: &mut RequestContext<'_>,
    target: &Target,
    client_left: impl Future<Output = ()>,
) -> Result<(), Reason> {
    let client = context.client;
    let proxy = &client.proxy;
    let environment = context.open_environment()?.clone();
    let run = proxy.run_of(&context.identity).clone();
    let from = Petitioner::new(&run, &environment.name, client.connection.peer.ip());
    let id = from.question_id(target);
    if run.was_denied(&id) {
        return Err(Reason::ApprovalDenied);
    }
    let deadline = Instant::now() + environment.ask.timeout;
    let stays = |question: &Question| proxy.is_unsettled(question);
    let waiter = proxy.runs.questions.join(&from, target, environment.ask.timeout, stays)?;
    let question = waiter.question.clone();
    let answer = async {
        loop {
            let changed = proxy.changed.notified();
            context.approval = question.approval().cloned();
            context.refresh()?;
            if run.was_denied(&id) {
                return Err(Reason::ApprovalDenied);
            }
            if !context.judge(context.open_environment()?, |judge| judge.would_ask(target)) {
                return Ok(());
            }
            changed.await;
        }
    };
    let answer = pin!(answer);
    let outcome = tokio::select! {
        biased;
        outcome = client.switch().unless_cut(answer) => outcome,
        () = sleep_until(deadline) => Err(Reason::ApprovalTimeout),
        () = client_left => return Err(Reason::ApprovalTimeout),
    };
    waiter.finish();
    outcome
}
