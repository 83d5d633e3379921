//! What operators have given and refused one run, which is all that can change of it but its environment. No I/O.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::audit::record::GrantRecord;
use crate::policy::{Grant, Rule, RunRules};

pub const MAX_GRANTS: usize = 256;
/// Past this, the oldest no is forgotten, and its question may be asked again.
const MAX_DENIED: usize = 1024;
/// How long a single yes waits for the retry of a client that had given up.
const RETRY_TIME: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answers {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Arc<RunRules>>,
    /// By this a replica can tell a move that has left the environment and the rules as they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<RunLease>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<GrantRecord>,
    /// The ids of the questions that got a no.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Approval>,
    /// This is set for a pod's run until the pod has proven its boundary. No host is dialled meanwhile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_proof: bool,
}

/// The run ends unless whoever started it keeps renewing this.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RunLease {
    pub length: SignedDuration,
    pub ends: Timestamp,
}

/// An operator's yes that holds only once. It stays stored after its use, so that revoking it cuts its tunnel.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub question: String,
    pub grant: GrantRecord,
    /// This is set if no request was waiting when the yes came, so that the next one may claim it.
    pub for_retry: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_claimed: bool,
}

impl Answers {
    pub fn deny(&mut self, question: &str) {
        if self.denied.len() >= MAX_DENIED {
            self.denied.remove(0);
        }
        self.denied.push(question.to_owned());
    }

    /// Past [`MAX_GRANTS`], the oldest single yes ends.
    pub fn approve(&mut self, approval: Approval) {
        if self.approvals.len() >= MAX_GRANTS {
            self.approvals.remove(0);
        }
        self.approvals.push(approval);
    }

    /// Marks the yes that was kept for a retry as used, and gives it.
    pub fn claim(&mut self, question: &str, now: Timestamp) -> Option<Approval> {
        let kept =
            self.approvals.iter_mut().find(|each| each.question == question && each.awaits_retry(now))?;
        kept.is_claimed = true;
        kept.for_retry = false;
        Some(kept.clone())
    }

    /// Puts other rules in the place of the run's own, and ends its grants and answers.
    pub fn replace_rules(&mut self, rules: Option<Arc<RunRules>>, now: Timestamp) {
        *self = Self {
            rules,
            moved: Some(now),
            lease: self.lease,
            awaits_proof: self.awaits_proof,
            ..Self::default()
        };
    }

    /// Lists the grants that have not expired, and every single yes.
    pub fn revocable(&self, now: Timestamp) -> impl Iterator<Item = &GrantRecord> {
        self.live_grants(now).chain(self.approvals.iter().map(|approval| &approval.grant))
    }

    pub fn revoke(&mut self, grant: &str) {
        self.grants.retain(|each| each.id != grant);
        self.approvals.retain(|each| each.grant.id != grant);
    }

    pub fn live_grants(&self, now: Timestamp) -> impl Iterator<Item = &GrantRecord> {
        self.grants.iter().filter(move |grant| grant.expires.is_none_or(|expires| now < expires))
    }

    pub fn awaits_retry(&self, question: &str, now: Timestamp) -> Option<&Approval> {
        self.approvals.iter().find(|each| each.question == question && each.awaits_retry(now))
    }

    pub fn drop_expired(&mut self, now: Timestamp) {
        self.grants = self.live_grants(now).cloned().collect();
        self.approvals.retain(|each| !each.for_retry || each.awaits_retry(now));
    }

    pub fn parsed_grants(&self) -> Vec<Grant> {
        self.grants
            .iter()
            .chain(self.approvals.iter().map(|approval| &approval.grant))
            .filter_map(rule_of)
            .collect()
    }
}

impl Approval {
    pub fn rule(&self) -> Option<Arc<Grant>> {
        rule_of(&self.grant).map(Arc::new)
    }

    pub fn awaits_retry(&self, now: Timestamp) -> bool {
        self.for_retry && now < self.grant.given + RETRY_TIME
    }
}

/// A stored rule that does not parse allows nothing.
fn rule_of(record: &GrantRecord) -> Option<Grant> {
    let (rule, _) = Rule::parse(&record.rule, format!("grant:{}", record.id).into()).ok()?;
    let rule = Rule { raw: record.raw, ..rule };
    Some(Grant {
        rule,
        expires: record.expires,
        environment: record.env.clone(),
        client: record.client,
        once: record.once,
        downloads_only: record.downloads_only,
    })
}
