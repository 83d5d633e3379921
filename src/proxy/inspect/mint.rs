//! Running a command that mints short-lived tokens, and caching what it gives.

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use lru::LruCache;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::secret::{MAX_SECRET, Secret, Unavailable};
use crate::wire::{Host, Reason, RunId};

const MAX_COMMANDS: usize = 8;
/// How long a request waits for its turn. That is no part of the command's own time.
const MAX_WAIT: Duration = Duration::from_mins(5);
/// Under a repository pattern the client chooses the scopes.
const MAX_TOKENS: NonZeroUsize = NonZeroUsize::new(4096).expect("not zero");
/// How long a token is used if it does not say when it expires.
const ASSUMED_LIFETIME: SignedDuration = SignedDuration::from_mins(5);
/// A token is renewed this much before it expires, or a tenth of its life if that is less.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);

/// What a token is for. One is never used outside its scope.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub run: RunId,
    pub host: Host,
    pub repository: Option<String>,
    pub writes: bool,
}

/// One request's need for a token.
pub struct Order<'a> {
    pub scope: Scope,
    pub run_expires: Option<Timestamp>,
    /// The requester's share of the commands, so that a flood from one run leaves room for the others.
    pub share: &'a Semaphore,
    /// Puts the mint on record. The command runs only once this has succeeded.
    pub record: BoxFuture<'a, Result<(), Reason>>,
}

/// A credential command.
pub struct Program<'a> {
    pub words: &'a [String],
    pub folder: &'a Path,
    pub timeout: Duration,
}

pub struct Mint {
    slots: Mutex<LruCache<(Vec<String>, Scope), Slot>>,
    commands: Semaphore,
}

/// Locked while its command runs, so that requests which arrive together share one token.
type Slot = Arc<tokio::sync::Mutex<Option<Outcome>>>;

enum Outcome {
    Minted { secret: Secret, until: Timestamp },
    Failed(Instant),
}

/// The reply of GitHub's installation tokens, or of an OAuth token endpoint.
#[derive(Deserialize)]
struct MintedToken {
    token: Option<String>,
    access_token: Option<String>,
    expires_at: Option<Timestamp>,
    expires_in: Option<u32>,
}

/// A running command. If it is given up on, all that it started is killed with it.
struct Running(Child);

impl Scope {
    pub fn access(&self) -> &'static str {
        if self.writes { "write" } else { "read" }
    }
}

impl Mint {
    pub fn new() -> Self {
        Self { slots: Mutex::new(LruCache::new(MAX_TOKENS)), commands: Semaphore::new(MAX_COMMANDS) }
    }

    pub async fn token(&self, program: &Program<'_>, order: Order<'_>) -> Result<Secret, Unavailable> {
        let asked = Instant::now();
        let key = (program.words.to_vec(), order.scope.clone());
        let slot = self.slots.lock().get_or_insert(key, Slot::default).clone();
        let mut outcome = timeout(MAX_WAIT, slot.lock()).await.or(Err(Unavailable::Busy))?;
        match &*outcome {
            Some(Outcome::Minted { secret, until }) if Timestamp::now() < *until => return Ok(secret.clone()),
            Some(Outcome::Failed(at)) if *at > asked => return Err(Unavailable::JustFailed),
            _ => {}
        }
        let turn = async { (order.share.acquire().await, self.commands.acquire().await) };
        let _turn =
            timeout(MAX_WAIT.saturating_sub(asked.elapsed()), turn).await.or(Err(Unavailable::Busy))?;
        order.record.await.map_err(Unavailable::Denied)?;
        let output =
            timeout(program.timeout, program.run(&order.scope)).await.unwrap_or(Err(Unavailable::TimedOut));
        let minted = output.and_then(|output| parse(&output, Timestamp::now()));
        *outcome = Some(match &minted {
            Ok((secret, until)) => {
                let until = order.run_expires.map_or(*until, |end| end.min(*until));
                Outcome::Minted { secret: secret.clone(), until }
            }
            Err(_) => Outcome::Failed(Instant::now()),
        });
        minted.map(|(secret, _)| secret)
    }

    pub fn forget(&self, run: &RunId) {
        let mut slots = self.slots.lock();
        let keys = slots.iter().map(|(key, _)| key).filter(|(_, scope)| scope.run == *run);
        for key in keys.cloned().collect::<Vec<_>>() {
            slots.pop(&key);
        }
    }
}

impl Program<'_> {
    async fn run(&self, scope: &Scope) -> Result<Zeroizing<Vec<u8>>, Unavailable> {
        let (program, arguments) = self.words.split_first().ok_or(Unavailable::Unset)?;
        let Scope { run, host, repository, .. } = scope;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.folder)
            .env("OUTGATE_RUN", run.as_str())
            .env("OUTGATE_HOST", host.to_string())
            .env("OUTGATE_REPOSITORY", repository.as_deref().unwrap_or_default())
            .env("OUTGATE_ACCESS", scope.access())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            // A trace or an error may quote the secret, and under `exec` the sandbox shares our terminal.
            .stderr(Stdio::null())
            .process_group(0);
        let mut running = Running(command.spawn()?);

        let mut output = Zeroizing::new(Vec::new());
        if let Some(stdout) = running.0.stdout.take() {
            stdout.take(MAX_SECRET as u64 + 1).read_to_end(&mut output).await?;
        }
        if output.len() > MAX_SECRET {
            return Err(Unavailable::TooLong);
        }
        let status = running.0.wait().await?;
        if status.success() { Ok(output) } else { Err(Unavailable::Failed(status)) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // There is no id once the child has been reaped, so this cannot hit a stranger.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // This fails only if the group has ended.
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }
}

/// The token in a command's output, and until when it may be used again.
fn parse(output: &[u8], now: Timestamp) -> Result<(Secret, Timestamp), Unavailable> {
    let text = str::from_utf8(output).or(Err(Unavailable::Unprintable))?;
    let (secret, lifetime) = if text.trim_start().starts_with('{') {
        let reply: MintedToken = serde_json::from_str(text).or(Err(Unavailable::Json))?;
        let token = Zeroizing::new(reply.token.or(reply.access_token).ok_or(Unavailable::Json)?);
        let until_then = reply.expires_at.map(|end| end.duration_since(now));
        let lifetime =
            until_then.or(reply.expires_in.map(|seconds| SignedDuration::from_secs(seconds.into())));
        (Secret::new(token.as_bytes())?, lifetime)
    } else {
        (Secret::new(output)?, None)
    };
    let lifetime = lifetime.unwrap_or(ASSUMED_LIFETIME);
    if !lifetime.is_positive() {
        return Err(Unavailable::Expired);
    }
    Ok((secret, now.checked_add(lifetime - MARGIN.min(lifetime / 10)).unwrap_or(Timestamp::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_shortly_before_it_expires() {
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let seconds =
            |output: &str| parse(output.as_bytes(), now).map(|(_, end)| end.as_second() - now.as_second());
        assert_eq!(seconds("token\n").unwrap(), 270);
        assert_eq!(seconds(r#"{"token":"t","expires_at":"2030-01-01T01:00:00Z","more":1}"#).unwrap(), 3540);
        assert_eq!(seconds(r#"{"access_token":"t","expires_in":100}"#).unwrap(), 90);
        assert!(matches!(seconds(r#"{"token":"t","expires_in":0}"#), Err(Unavailable::Expired)));
        assert!(matches!(seconds(r#"{"message":"Bad credentials"}"#), Err(Unavailable::Json)));
        assert!(matches!(seconds(r#"{"token":"t\r\nX: y"}"#), Err(Unavailable::Unprintable)));
    }
}
