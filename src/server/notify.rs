//! What follows when a question opens: a single yes that was kept for it, or else the operator's `ask.notify`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::audit;
use crate::control::Controller;
use crate::control::messages::QuestionState;
use crate::state::Question;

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
                && question.run.answers().awaits_retry(&question.id, audit::now()).is_some()
            {
                // After a failure the request goes on waiting, and the next look tries again.
                let _ = controller.claim_approval(&question.run, &question.id).await;
                continue;
            }
            let words =
                proxy.snapshot().config.policy.environment(&question.env).map(|each| each.ask.notify.clone());
            let came_first = |other: &QuestionState| other.id == question.id && other.asked < question.asked;
            if !known.contains(&key)
                && !controller.status().questions_elsewhere().iter().any(came_first)
                && commands.len() < MAX_QUEUED
                && let Some(words) = words.filter(|words| !words.is_empty())
            {
                commands.spawn(notify(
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

async fn notify(words: Vec<String>, socket: Option<PathBuf>, question: Arc<Question>, turns: Arc<Semaphore>) {
    let _turn = turns.acquire().await;
    let Question { id, run, env, target, .. } = &*question;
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
    let mut command = tokio::process::Command::new(&words[0]);
    command
        .args(words[1..].iter().map(|word| fill_in(word, &facts)))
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
    tracing::warn!("ask.notify: {} failed: {problem}", words[0]);
}

/// Replaces the placeholders in one argument. A host may begin with a hyphen, and must not pass for an option
/// then.
fn fill_in(word: &str, facts: &[(&str, String)]) -> String {
    let filled =
        facts.iter().fold(word.to_owned(), |word, (name, value)| word.replace(&format!("{{{name}}}"), value));
    if filled.starts_with('-') && !word.starts_with('-') { format!(" {filled}") } else { filled }
}
