//! One run: a started one, or a process's own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Account, Answers, RunSpec};
use crate::audit::record::{NewPolicy, RunKind, RunStart};
use crate::audit::{
    Chain, ChainEnded, Event, FolderError, Journal, LogUnavailable, PolicyChange, Receipt, StartMode, Totals,
    Why,
};
use crate::policy::Grant;
use crate::wire::RunId;

pub struct Run {
    pub spec: RunSpec,
    pub kind: RunKind,
    pub chain: Arc<Chain>,
    pub account: Arc<Account>,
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

    /// Returns true the first time that the run is found to have expired, so that only one caller ends it.
    pub fn notice_expiry(&self, now: Timestamp) -> bool {
        !self.is_live(now) && !self.ended.swap(true, Ordering::AcqRel)
    }

    /// Flushes the account and writes `run_end`, once the last open request has closed.
    pub async fn end_chain(&self, why: Why) -> Result<Totals, LogUnavailable> {
        self.chain.quiet().await;
        self.account.flush(&self.chain, None);
        self.chain.end(why).await
    }

    pub(super) fn set_answers(&self, answers: Answers) {
        let rules = answers.rules();
        self.answers.store(Arc::new((answers, rules)));
    }

    /// Moves the run to another environment, after recording the move with `append`.
    pub(super) fn move_to(
        &self,
        environment: Arc<str>,
        terms: NewPolicy<'_>,
        append: fn(&Chain, Event<'_>) -> Result<Receipt, ChainEnded>,
    ) -> Result<(), ChainEnded> {
        append(
            &self.chain,
            Event::Policy(&PolicyChange::Move { env: &environment, from: &self.environment(), terms }),
        )?;
        *self.environment.lock() = environment;
        Ok(())
    }

    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::Release);
    }
}
