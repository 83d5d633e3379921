//! Slowing a client that asks again and again for what it has just been refused.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Instant;

use super::identify::RequestContext;
use crate::audit::record::RunKind;
use crate::policy::Denial;
use crate::state::Repeat;
use crate::wire::http::Method;
use crate::wire::{Limit, Reason, Target, Verdict};

/// Its keys are secret, so no client can make a new refusal pass for an old one.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// `None` unless the account has had this very refusal, or failure, too often in a row.
pub(super) fn note(
    context: &RequestContext<'_>,
    method: Option<Method>,
    target: Option<&Target>,
    denial: &Denial,
) -> Option<Repeat> {
    match denial.reason {
        // These have a count of their own.
        Reason::OverLimit(Limit::Connections | Limit::RequestsPerSecond) => None,
        // The policy expects the first, and after the others there is nobody to slow.
        Reason::BackgroundCall | Reason::ClientReset | Reason::Shutdown => None,
        reason => {
            let environment = context.environment.as_ref().ok().map(|environment| &environment.name);
            let request = (context.identity.run_id(), environment, method, target);
            let grounds = (reason, &denial.rule, denial.address, &denial.offered);
            context.account.repeats.lock().note(HASHER.hash_one((request, grounds)), Instant::now())
        }
    }
}

/// Tells the operator, and keeps the client waiting for its denial.
pub(super) async fn slow_down(
    context: RequestContext<'_>,
    target: Option<&Target>,
    denial: Denial,
    repeat: Repeat,
) -> Denial {
    // git is challenged ahead of every request, also of those that are then allowed.
    if denial.reason == Reason::AuthRequired {
        return denial;
    }
    if repeat.is_news {
        let warning = warning(&context, target, denial.reason, repeat.count);
        // Standard error may be a pipe that nobody reads, and a worker must not wait for that.
        tokio::task::spawn_blocking(move || tracing::warn!("{warning}"));
    }
    // Connections that are kept waiting must leave room for the client's allowed ones.
    let limits = context.snapshot.limits_of(context.environment.as_ref().ok());
    let has_room = context.account.connections() <= limits.connections / 2;
    let client = context.client;
    // The run can end meanwhile.
    drop(context);
    if has_room {
        let delay = async {
            tokio::time::sleep(repeat.delay).await;
            Ok::<_, Reason>(())
        };
        // A cut only ends the wait early.
        let _ = client.switch().unless_cut(pin!(delay)).await;
    }
    Denial { is_repeated: true, ..denial }
}

fn warning(context: &RequestContext<'_>, target: Option<&Target>, reason: Reason, count: u32) -> String {
    let run = context.run();
    let client = match run.kind {
        RunKind::Exec => "the command".into(),
        RunKind::Run => format!("run {}", run.id()),
        RunKind::Process => format!("the client {}", context.client.connection.peer.ip()),
    };
    let outcome = if reason.verdict() == Verdict::Deny { "been refused" } else { "failed to reach" };
    let what = target.map_or("a request".into(), Target::to_string);
    let mut text =
        format!("{client} has {outcome} {what} {count} times in a row ({reason}), and is being slowed");
    if let Some(target) = target
        && matches!(reason, Reason::HostNotAllowed | Reason::PortNotAllowed | Reason::IpLiteralNotAllowed)
    {
        let remedy = if run.kind == RunKind::Exec { "add --allow" } else { "allow" };
        text += &format!("; if the task needs it, {remedy} {target}");
    }
    text
}
