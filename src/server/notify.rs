//! Telling people: of a question, unless a single yes was kept for it, and of a run that a tripwire has ended.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::audit;
use crate::audit::record::RunKind;
use crate::control::Controller;
use crate::control::messages::QuestionState;
use crate::proxy::Proxy;
use crate::state::{Petitioner, Question, Run};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A flood of requests wakes this task no more often.
const PAUSE: Duration = Duration::from_millis(20);
const MAX_COMMANDS: usize = 4;
/// Past this, a question gets no message. It is still listed.
const MAX_QUEUED: usize = 256;
const COMMAND_TIME: Duration = Duration::from_secs(30);

pub(super) async fn tend_questions(controller: Arc<Controller>) {
    let proxy = &controller.proxy;
    let turns = Arc::new(Semaphore::new(MAX_COMMANDS));
    let mut announced = HashSet::new();
    let mut commands = JoinSet::new();
    loop {
        // The wait has a timeout, since a question also closes when its time runs out.
        let _ = timeout(LOOK_EVERY, proxy.runs.questions.changed.notified()).await;
        while commands.try_join_next().is_some() {}
        let known = std::mem::take(&mut announced);
        for question in proxy.questions() {
            let key = (question.id.clone(), question.asked);
            if question.waiting() > 0
                && question.from.run.answers().awaits_retry(&question.id, audit::now()).is_some()
            {
                // After a failure the request goes on waiting, and the next look tries again.
                let _ = controller.claim_approval(&question.from.run, &question.id).await;
                continue;
            }
            let words = proxy
                .snapshot()
                .config
                .policy
                .environment(&question.from.env)
                .map(|each| each.ask.notify.clone());
            let came_first = |other: &QuestionState| other.id == question.id && other.asked < question.asked;
            if !known.contains(&key)
                && !controller.status().questions_elsewhere().iter().any(came_first)
                && commands.len() < MAX_QUEUED
                && let Some(words) = words.filter(|words| !words.is_empty())
            {
                commands.spawn(tell_of_question(
                    words,
                    proxy.snapshot().config.control.clone(),
                    question,
                    turns.clone(),
                ));
            }
            announced.insert(key);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Stores the end of each started run that has tripped. `exec` ends its own run, and tells of it before it exits.
pub(super) async fn tend_tripwires(controller: Arc<Controller>) {
    let turns = Arc::new(Semaphore::new(MAX_COMMANDS));
    let mut commands = JoinSet::new();
    loop {
        let runs = controller.proxy.tripped_runs().await;
        while commands.try_join_next().is_some() {}
        for run in runs.into_iter().filter(|run| run.kind == RunKind::Run) {
            controller.end_if_tripped(&run);
            let proxy = controller.proxy.clone();
            let turns = turns.clone();
            commands.spawn(async move {
                let _turn = turns.acquire().await;
                tell_of_tripwire(&proxy, &run).await;
            });
        }
    }
}

pub(super) async fn tell_of_tripwire(proxy: &Proxy, run: &Run) {
    let env = run.environment();
    let words = proxy.snapshot().config.policy.environment(&env).map(|own| own.stop_on.notify.clone());
    let Some((tripwire, words)) = run.tripwire().zip(words.filter(|words| !words.is_empty())) else { return };
    let facts = [
        ("run", run.id().to_string()),
        ("env", env.to_string()),
        ("key", tripwire.key.clone()),
        ("value", tripwire.value.clone()),
        ("reason", tripwire.reason.to_string()),
        ("host", tripwire.host.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("message", format!("The run {} was ended by the tripwire {tripwire}.", run.id())),
    ];
    run_command("stop_on.notify", &words, &facts).await;
}

async fn tell_of_question(
    words: Vec<String>,
    socket: Option<PathBuf>,
    question: Arc<Question>,
    turns: Arc<Semaphore>,
) {
    let _turn = turns.acquire().await;
    let Question { id, from: Petitioner { run, env, .. }, target, .. } = &*question;
    let flag = socket.map(|path| format!(" --control {}", path.display())).unwrap_or_default();
    let advice = format!("To allow it: outgate ask allow {id}{flag}");
    let facts = [
        ("id", id.clone()),
        ("run", run.id().to_string()),
        ("env", env.to_string()),
        ("host", target.host.to_string()),
        ("port", target.port.to_string()),
        ("message", format!("The run {} asks for {target}. {advice}", run.id())),
    ];
    run_command("ask.notify", &words, &facts).await;
}

async fn run_command(key: &str, words: &[String], facts: &[(&str, String)]) {
    let mut command = tokio::process::Command::new(&words[0]);
    command
        .args(words[1..].iter().map(|word| fill_in(word, facts)))
        .envs(facts.iter().map(|(name, value)| (format!("OUTGATE_{}", name.to_uppercase()), value)))
        // Under `exec` the sandbox shares our terminal, and may write to our working folder.
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .kill_on_drop(true);
    let problem = match timeout(COMMAND_TIME, command.status()).await {
        Ok(Ok(status)) if status.success() => return,
        Ok(Ok(status)) => status.to_string(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not end in time".into(),
    };
    tracing::warn!("{key}: {} failed: {problem}", words[0]);
}

/// Replaces the placeholders in one argument. A host may begin with a hyphen, and must not pass for an option
/// then.
fn fill_in(word: &str, facts: &[(&str, String)]) -> String {
    let filled =
        facts.iter().fold(word.to_owned(), |word, (name, value)| word.replace(&format!("{{{name}}}"), value));
    if filled.starts_with('-') && !word.starts_with('-') { format!(" {filled}") } else { filled }
}
