//! One run: a started one, or a process's own.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Account;
use super::terms::Terms;
use crate::audit::record::{NewPolicy, RunKind, RunStart};
use crate::audit::{
    Chain, Event, FolderError, Journal, LogUnavailable, PolicyChange, Receipt, StartMode, Totals, Why,
};
use crate::config::Config;
use crate::policy::{Environment, Grant, RunRules, Tripwire};
use crate::store::{Answers, RunLease, RunSpec, StoredRun, Version};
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
    terms: ArcSwap<Terms>,
    /// The run expires by the wall clock or by the monotonic one, which cannot be set back. A process's own
    /// run has no deadline, since the process ends it.
    deadline: Option<(Timestamp, Instant)>,
    ended: AtomicBool,
    tripwire: OnceLock<Tripwire>,
    /// These are the refusals that `stop_on.refusals` counts.
    refusals: AtomicU32,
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
        let terms = Terms::default().followed_by(environment.unwrap_or_default(), Answers::default());
        let run = Run {
            spec,
            kind,
            chain,
            account,
            turn: Arc::default(),
            version: AtomicU64::default(),
            revoked: Mutex::default(),
            terms: ArcSwap::from_pointee(terms),
            deadline,
            ended: false.into(),
            tripwire: OnceLock::new(),
            refusals: AtomicU32::default(),
        };
        Ok((Arc::new(run), receipt))
    }
}

impl Run {
    pub fn id(&self) -> &RunId {
        &self.spec.id
    }

    pub fn environment(&self) -> Arc<str> {
        self.terms.load().env.clone()
    }

    /// Gives its environment with its own rules. `None` if the policy lacks that environment.
    pub fn environment_under(&self, config: &Config) -> Option<Arc<Environment>> {
        self.terms.load().environment(config)
    }

    pub fn rules(&self) -> Option<Arc<RunRules>> {
        self.terms.load().answers.rules.clone()
    }

    pub fn lease(&self) -> Option<RunLease> {
        self.terms.load().answers.lease
    }

    pub fn answers(&self) -> Answers {
        self.terms.load().answers.clone()
    }

    pub fn stored(&self) -> StoredRun {
        let terms = self.terms.load();
        StoredRun { spec: self.spec.clone(), env: terms.env.clone(), answers: terms.answers.clone() }
    }

    pub(super) fn version(&self) -> Version {
        self.version.load(Ordering::Acquire)
    }

    pub fn awaits_proof(&self) -> bool {
        self.terms.load().answers.awaits_proof
    }

    pub fn with_grants<T>(&self, read: impl FnOnce(&[Grant]) -> T) -> T {
        read(&self.terms.load().grants)
    }

    pub fn was_denied(&self, question: &str) -> bool {
        self.terms.load().answers.denied.iter().any(|denied| denied == question)
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.ended.load(Ordering::Acquire)
            && self.deadline.is_none_or(|(wall, steady)| now < wall && Instant::now() < steady)
    }

    /// Gives the number of its refusals, this one included.
    pub fn count_refusal(&self) -> u32 {
        self.refusals.fetch_add(1, Ordering::Relaxed).saturating_add(1)
    }

    /// Refuses the run from now on. Returns false if another tripwire was first.
    pub fn trip(&self, tripwire: &Tripwire) -> bool {
        let is_first = self.tripwire.set(tripwire.clone()).is_ok();
        self.end();
        is_first
    }

    pub fn tripwire(&self) -> Option<&Tripwire> {
        self.tripwire.get()
    }

    /// A tripwire has ended the run, whoever notices that first.
    pub fn why_it_ends(&self, otherwise: Why) -> Why {
        if self.tripwire().is_some() { Why::Tripwire } else { otherwise }
    }

    /// Flushes the account and writes `run_end`, once the last open request has closed.
    pub async fn end_chain(&self, why: Why) -> Result<Totals, LogUnavailable> {
        self.chain.quiet().await;
        self.account.flush(&self.chain, None);
        self.chain.end(self.why_it_ends(why), self.tripwire()).await
    }

    pub(super) fn revoke_grant(&self, id: &str) {
        self.revoked.lock().push(id.to_owned());
        self.set_terms(self.environment(), self.answers());
    }

    pub(super) fn set_terms(&self, env: Arc<str>, mut answers: Answers) {
        self.revoked.lock().iter().for_each(|id| answers.revoke(id));
        self.terms.store(self.terms.load().followed_by(env, answers).into());
    }

    /// Whether the run has moved since these were its terms, or will have once they are.
    pub fn differs_by_a_move(&self, stored: &StoredRun) -> bool {
        let terms = self.terms.load();
        terms.env != stored.env || terms.answers.moved != stored.answers.moved
    }

    pub(super) fn record_move(&self, env: &str, terms: NewPolicy<'_>) {
        let change = PolicyChange::Move { env, from: &self.environment(), terms };
        // The error is ignored, since nothing passes once the chain has ended.
        let _ = self.chain.append_if_begun(Event::Policy(&change));
    }

    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::Release);
    }
}
