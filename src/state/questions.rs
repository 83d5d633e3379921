//! The questions that wait for an operator. No I/O.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::Run;
use crate::audit::record::RunKind;
use crate::audit::{self, sha256_hex};
use crate::policy::Grant;
use crate::store::Answers;
use crate::wire::{Limit, RunId, Target};

/// One run may have this many open questions. More would bury the operator.
const MAX_QUESTIONS: usize = 16;
/// How long a question stays open after its last client has given up, so that a retry can succeed.
const LINGER: Duration = Duration::from_mins(2);
const ID_LEN: usize = 10;

#[derive(Default)]
pub struct Questions {
    open: Mutex<BTreeMap<RunId, Vec<Arc<Question>>>>,
    /// This is notified whenever a request begins or ceases to wait.
    pub changed: Notify,
}

/// Whose a question is. The own run of `serve` stands for many clients, in several environments.
#[derive(Clone)]
pub struct Petitioner {
    pub run: Arc<Run>,
    pub env: Arc<str>,
    /// This is set only for that run.
    pub client: Option<IpAddr>,
}

/// All the requests of one petitioner for one host and port.
pub struct Question {
    pub id: String,
    pub from: Petitioner,
    pub target: Target,
    pub asked: Timestamp,
    pub hints: OnceLock<Hints>,
    /// A yes that holds only once is put here, for the requests that were waiting when it came.
    approval: OnceLock<Arc<Grant>>,
    /// This holds the number of waiting requests, and the time at which the question closes.
    demand: Mutex<(usize, Timestamp)>,
}

/// Facts about a host that help an operator to answer a question.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hints {
    /// The presets that have the host.
    pub presets: Vec<String>,
    /// How the host can take data out of a sandbox, if it is known to.
    pub uploads: Option<String>,
    /// An allowed name that the host could be mistaken for.
    pub looks_like: Option<String>,
    /// The host can be opened for downloads only.
    #[serde(default)]
    pub downloads_only: bool,
}

/// One request's place at a question. Dropping it leaves the question open for a retry.
pub struct Waiter<'a> {
    questions: &'a Questions,
    pub question: Arc<Question>,
    linger: Duration,
}

impl Questions {
    /// Joins the question for `target`, which is opened if there is none. A question that
    /// [`retain`](Self::retain) would close with `stays` does not count against the run's limit.
    pub fn join(
        &self,
        from: &Petitioner,
        target: &Target,
        timeout: Duration,
        stays: impl Fn(&Question) -> bool,
    ) -> Result<Waiter<'_>, Limit> {
        let id = from.question_id(target);
        let now = audit::now();
        let mut open = self.open.lock();
        let of_run = open.entry(from.run.id().clone()).or_default();
        if of_run.len() >= MAX_QUESTIONS {
            close_unwanted(of_run, now, stays);
        }
        let question = match of_run.iter().find(|question| question.id == id) {
            Some(question) => question.clone(),
            None if of_run.len() >= MAX_QUESTIONS => return Err(Limit::Questions),
            None => {
                let question = Question {
                    id,
                    from: from.clone(),
                    target: target.clone(),
                    asked: now,
                    hints: OnceLock::new(),
                    approval: OnceLock::new(),
                    demand: Mutex::new((0, now)),
                };
                of_run.push_mut(Arc::new(question)).clone()
            }
        };
        let mut demand = question.demand.lock();
        *demand = (demand.0 + 1, demand.1.max(now + timeout));
        drop(demand);
        self.changed.notify_one();
        Ok(Waiter { questions: self, question, linger: LINGER })
    }

    pub fn list(&self) -> Vec<Arc<Question>> {
        self.open.lock().values().flatten().cloned().collect()
    }

    /// Closes the questions that `stays` refuses, and those that nobody has asked for a while.
    pub fn retain(&self, stays: impl Fn(&Question) -> bool) {
        let now = audit::now();
        self.open.lock().retain(|_, of_run| {
            close_unwanted(of_run, now, &stays);
            !of_run.is_empty()
        });
    }

    /// Gives a single yes to the requests that wait now. Later ones ask afresh.
    pub fn release(&self, id: &str, approval: Option<Arc<Grant>>) {
        self.retain(|question| {
            if let Some(approval) = approval.clone().filter(|_| question.id == id) {
                question.approval.get_or_init(|| approval);
            }
            question.id != id
        });
    }

    /// Closes the questions that a run's `new` answers have settled with a single yes.
    pub(super) fn settle(&self, old: &Answers, new: &Answers) {
        for approval in new.approvals.iter().filter(|each| !each.is_claimed && !old.approvals.contains(each))
        {
            match approval.for_retry {
                true => self.retain(|question| question.id != approval.question || question.waiting() > 0),
                false => self.release(&approval.question, approval.rule()),
            }
        }
    }
}

impl Petitioner {
    pub fn new(run: &Arc<Run>, env: &Arc<str>, client: IpAddr) -> Self {
        let client = (run.kind == RunKind::Process).then(|| client.to_canonical());
        Self { run: run.clone(), env: env.clone(), client }
    }

    /// Derives an id that is the same on every replica, and differs for any other petitioner, host or port. A late
    /// answer can therefore only apply to what its operator saw.
    pub fn question_id(&self, target: &Target) -> String {
        let Self { run, env, client } = self;
        let place = client.map(|client| format!("{env} {client}")).unwrap_or_default();
        let mut id = sha256_hex(format!("{} {} {place} {target}", run.id(), run.spec.started).as_bytes());
        id.truncate(ID_LEN);
        id
    }
}

impl Question {
    pub fn waiting(&self) -> usize {
        self.demand.lock().0
    }

    pub fn expires(&self) -> Timestamp {
        self.demand.lock().1
    }

    pub fn approval(&self) -> Option<&Arc<Grant>> {
        self.approval.get()
    }
}

impl Waiter<'_> {
    /// Stops waiting because the request has its outcome. No retry is expected, so the question need not stay
    /// open.
    pub fn finish(mut self) {
        self.linger = Duration::ZERO;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut demand = self.question.demand.lock();
        let waiting = demand.0 - 1;
        *demand = (waiting, if waiting == 0 { audit::now() + self.linger } else { demand.1 });
        drop(demand);
        self.questions.changed.notify_one();
    }
}

fn close_unwanted(questions: &mut Vec<Arc<Question>>, now: Timestamp, stays: impl Fn(&Question) -> bool) {
    questions.retain(|question| (question.waiting() > 0 || now < question.expires()) && stays(question));
}
