//! One run: a started one, or a process's own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Account;
use crate::audit::record::{NewPolicy, RunKind, RunStart};
use crate::audit::{
    Chain, Event, FolderError, Journal, LogUnavailable, PolicyChange, Receipt, StartMode, Totals, Why,
};
use crate::policy::Grant;
use crate::store::{Answers, RunSpec, StoredRun, Version};
use crate::wire::RunId;

pub struct Run {
    pub spec: RunSpec,
    pub kind: RunKind,
    pub chain: Arc<Chain>,
    pub account: Arc<Account>,
    /// A command holds this while it changes the run, so that the log tells changes in the order of their effect.
    pub turn: Arc<tokio::sync::Mutex<()>>,
    /// This is the version that the store gave the environment and the answers.
    pub(super) version: AtomicU64,
    /// These grants never hold again, whatever the store says.
    revoked: Mutex<Vec<String>>,
    /// The answers are kept as they are stored, beside their grants as parsed rules, so that no request
    /// parses a rule.
    answers: ArcSwap<(Answers, Vec<Grant>)>,
    /// This is empty for the own run of `serve`, where each client has an environment of its own.
    environment: Mutex<Arc<str>>,
    /// The run expires by the wall clock or by the monotonic one, which cannot be set back. A process's own
    /// run has no deadline, since the process ends it.
    deadline: Option<(Timestamp, Instant)>,
    ended: AtomicBool,
}

/// A run that is about to begin, with everything that its `run_start` record holds.
pub struct NewRun<'a> {
    pub spec: RunSpec,
    pub kind: RunKind,
    pub environment: Option<Arc<str>>,
    pub policy: NewPolicy<'a>,
    pub listen: Option<&'a [SocketAddr]>,
}

impl NewRun<'_> {
    /// Opens the run's chain. The receipt is for its first record, which is only queued.
    pub fn begin(
        self,
        journal: &Journal,
        start_mode: StartMode,
        account: Arc<Account>,
    ) -> Result<(Arc<Run>, Receipt), FolderError> {
        let Self { spec, kind, environment, policy, listen } = self;
        let start = RunStart {
            version: env!("CARGO_PKG_VERSION"),
            kind,
            labels: &spec.labels,
            terms: policy,
            env: environment.as_deref(),
            expires: spec.expires,
            client: spec.client,
            listen,
        };
        let (chain, receipt) = journal.begin(&spec.id, start_mode, &start)?;
        let deadline = spec.expires.filter(|_| kind == RunKind::Run).map(|expires| {
            let left = expires.duration_since(crate::audit::now().max(spec.started));
            (expires, Instant::now() + Duration::try_from(left).unwrap_or_default())
        });
        let environment = Mutex::new(environment.unwrap_or_default());
        let run = Run {
            spec,
            kind,
            chain,
            account,
            turn: Arc::default(),
            version: AtomicU64::default(),
            revoked: Mutex::default(),
            answers: ArcSwap::default(),
            environment,
            deadline,
            ended: false.into(),
        };
        Ok((Arc::new(run), receipt))
    }
}

impl Run {
    pub fn id(&self) -> &RunId {
        &self.spec.id
    }

    pub fn environment(&self) -> Arc<str> {
        self.environment.lock().clone()
    }

    pub fn answers(&self) -> Answers {
        self.answers.load().0.clone()
    }

    pub fn stored(&self) -> StoredRun {
        StoredRun { spec: self.spec.clone(), env: self.environment(), answers: self.answers() }
    }

    pub(super) fn version(&self) -> Version {
        self.version.load(Ordering::Acquire)
    }

    pub fn awaits_proof(&self) -> bool {
        self.answers.load().0.awaits_proof
    }

    pub fn with_grants<T>(&self, read: impl FnOnce(&[Grant]) -> T) -> T {
        read(&self.answers.load().1)
    }

    pub fn was_denied(&self, question: &str) -> bool {
        self.answers.load().0.denied.iter().any(|denied| denied == question)
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.ended.load(Ordering::Acquire)
            && self.deadline.is_none_or(|(wall, steady)| now < wall && Instant::now() < steady)
    }

    /// Flushes the account and writes `run_end`, once the last open request has closed.
    pub async fn end_chain(&self, why: Why) -> Result<Totals, LogUnavailable> {
        self.chain.quiet().await;
        self.account.flush(&self.chain, None);
        self.chain.end(why).await
    }

    pub(super) fn revoke_grant(&self, id: &str) {
        self.revoked.lock().push(id.to_owned());
        self.set_answers(self.answers());
    }

    pub(super) fn set_answers(&self, mut answers: Answers) {
        self.revoked.lock().iter().for_each(|id| answers.revoke(id));
        let rules = answers.rules();
        self.answers.store(Arc::new((answers, rules)));
    }

    /// Records the move to another environment, and then makes it.
    pub(super) fn move_to(&self, environment: Arc<str>, terms: NewPolicy<'_>) {
        let change = PolicyChange::Move { env: &environment, from: &self.environment(), terms };
        // The error is ignored, since nothing passes once the chain has ended.
        let _ = self.chain.append_if_begun(Event::Policy(&change));
        *self.environment.lock() = environment;
    }

    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::Release);
    }
}
