//! One started run.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Account, TokenHash};
use crate::audit::{Chain, LogUnavailable, Totals, Why};
use crate::wire::RunId;

pub struct Run {
    pub spec: RunSpec,
    pub chain: Arc<Chain>,
    pub account: Arc<Account>,
    environment: Mutex<Arc<str>>,
    /// The expiry by a clock that cannot be set back.
    deadline: Instant,
    ended: AtomicBool,
}

/// What is fixed when a run starts.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunSpec {
    #[serde(rename = "run")]
    pub id: RunId,
    pub token_sha256: TokenHash,
    pub started: Timestamp,
    pub expires: Timestamp,
    pub client: Option<IpAddr>,
    pub labels: BTreeMap<String, String>,
}

impl Run {
    pub(super) fn new(
        spec: RunSpec,
        environment: Arc<str>,
        chain: Arc<Chain>,
        account: Arc<Account>,
    ) -> Arc<Self> {
        let left = spec.expires.duration_since(crate::audit::now().max(spec.started));
        let deadline = Instant::now() + Duration::try_from(left).unwrap_or_default();
        let environment = Mutex::new(environment);
        Arc::new(Self { spec, chain, account, environment, deadline, ended: AtomicBool::new(false) })
    }

    pub fn id(&self) -> &RunId {
        &self.spec.id
    }

    pub fn environment(&self) -> Arc<str> {
        self.environment.lock().clone()
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.ended.load(Ordering::Acquire) && now < self.spec.expires && Instant::now() < self.deadline
    }

    /// True once: the first time that the run is found to have outlived its time.
    pub fn notice_expiry(&self, now: Timestamp) -> bool {
        !self.is_live(now) && !self.ended.swap(true, Ordering::AcqRel)
    }

    /// Flushes the account and writes `run_end`, once the last open request has closed.
    pub async fn end_chain(&self, why: Why) -> Result<Totals, LogUnavailable> {
        self.chain.quiet().await;
        self.account.flush(&self.chain, None);
        self.chain.end(why).await
    }

    pub(super) fn move_to(&self, environment: Arc<str>) {
        *self.environment.lock() = environment;
    }

    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::Release);
    }
}
