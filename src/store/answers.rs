//! What operators have given and refused one run. No I/O.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::audit::record::GrantRecord;
use crate::policy::{Grant, Rule};

pub const MAX_GRANTS: usize = 256;
/// Past this, the oldest no is forgotten, and its question may be asked again.
const MAX_DENIED: usize = 1024;
/// How long a single yes waits for the retry of a client that had given up.
const RETRY_TIME: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answers {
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

/// An operator's yes that holds only once. It is stored until it reaches the requests that it is for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub question: String,
    pub grant: GrantRecord,
    /// This is set if no request was waiting when the yes came, so that the next one may claim it.
    pub for_retry: bool,
}

impl Answers {
    pub fn deny(&mut self, question: &str) {
        if self.denied.len() >= MAX_DENIED {
            self.denied.remove(0);
        }
        self.denied.push(question.to_owned());
    }

    pub fn revoke(&mut self, grant: &str) {
        self.grants.retain(|each| each.id != grant);
        self.approvals.retain(|each| each.grant.id != grant);
    }

    pub fn live_grants(&self, now: Timestamp) -> impl Iterator<Item = &GrantRecord> {
        self.grants.iter().filter(move |grant| grant.expires.is_none_or(|expires| now < expires))
    }

    pub fn awaits_retry(&self, question: &str, now: Timestamp) -> Option<&Approval> {
        self.approvals.iter().find(|each| each.for_retry && each.question == question && each.is_fresh(now))
    }

    pub fn drop_expired(&mut self, now: Timestamp) {
        self.grants = self.live_grants(now).cloned().collect();
        self.approvals.retain(|approval| approval.is_fresh(now));
    }

    pub fn rules(&self) -> Vec<Grant> {
        self.grants.iter().filter_map(rule_of).collect()
    }
}

impl Approval {
    pub fn rule(&self) -> Option<Arc<Grant>> {
        rule_of(&self.grant).map(Arc::new)
    }

    fn is_fresh(&self, now: Timestamp) -> bool {
        now < self.grant.given + RETRY_TIME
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
        downloads_only: record.downloads_only,
    })
}
