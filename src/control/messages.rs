//! What commands carry and replies hold. As JSON, these are the bodies of the control API.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::record::GrantRecord;
use crate::audit::{Actor, Totals};
use crate::policy::RunRules;
use crate::state::Hints;
use crate::store::TokenHash;
use crate::wire::{Host, Limit, RunId};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartRun {
    pub env: String,
    pub id: Option<RunId>,
    /// This is how long the run may last, such as `90m`.
    pub ttl: Option<String>,
    pub client: Option<IpAddr>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The run ends this long after its start or its last renewal, such as `30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    /// With an id and a token of the caller's own, a start that is repeated gets the same run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    #[serde(flatten)]
    pub rules: RunRules,
}

/// A run must meet all that this names.
#[derive(Default)]
pub struct RunFilter {
    pub labels: Vec<(String, String)>,
    pub env: Option<String>,
    pub phase: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct StoppedList {
    pub runs: Vec<Confirmed<Stopped>>,
}

/// The reply to the start of a run. It is the only place where the run's token is ever shown.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub run: RunId,
    pub env: String,
    pub proxy_url: String,
    pub expires: Timestamp,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Stopped {
    pub run: RunId,
    pub totals: Totals,
    /// A replica's crash or a failover may have cost records, so the totals may be too low.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

/// The reply to a command that concerns every replica of a fleet.
#[derive(Serialize, Deserialize)]
pub struct Confirmed<T> {
    #[serde(flatten)]
    pub reply: T,
    /// These replicas have not said that the change is in force there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveRun {
    /// Without one, the run stays in its environment.
    pub env: Option<String>,
    #[serde(flatten)]
    pub rules: RunRules,
}

#[derive(Serialize, Deserialize)]
pub struct Moved {
    #[serde(flatten)]
    pub run: RunState,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RunList {
    pub runs: Vec<RunState>,
}

#[derive(Serialize, Deserialize)]
pub struct RunState {
    pub run: RunId,
    pub env: String,
    pub started: Timestamp,
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Arc<RunRules>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_ends: Option<Timestamp>,
    pub suspended: bool,
    pub connections: u32,
    /// The bytes are those that count against the budgets.
    pub bytes_up: u64,
    pub bytes_down: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<BudgetState>,
}

#[derive(Serialize, Deserialize)]
pub struct BudgetState {
    pub limit: Limit,
    /// For `upload_per_host`, this is the rule that the budget belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub bytes: u64,
    pub used: u64,
}

#[derive(Serialize)]
pub struct ConnectionList {
    pub connections: Vec<ConnectionState>,
}

/// An open tunnel or request.
#[derive(Serialize)]
pub struct ConnectionState {
    pub host: Host,
    pub port: u16,
    pub duration_ms: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
}

#[derive(Serialize, Deserialize)]
pub struct EnvironmentState {
    pub env: String,
    pub suspended: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    /// The name of the policy that is now in force.
    pub policy: String,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddGrant {
    pub run: RunId,
    pub rule: String,
    pub reason: String,
    /// This is how long the grant lasts, such as `15m`. Without it, the grant lasts as long as the run.
    pub ttl: Option<String>,
    /// Whether its tunnels may carry any protocol.
    #[serde(default)]
    pub raw: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GrantState {
    pub id: String,
    pub run: RunId,
    pub rule: String,
    pub reason: String,
    pub raw: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub downloads_only: bool,
    pub by: Actor,
    pub given: Timestamp,
    /// This is `None` if the grant ends only with the run.
    pub expires: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub once: bool,
    /// It holds for this address alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    /// Only the reply to a new grant has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl GrantState {
    pub(super) fn of(run: &RunId, record: &GrantRecord) -> Self {
        let GrantRecord { id, rule, raw, downloads_only, reason, by, given, expires, once, client, .. } =
            record.clone();
        Self {
            id,
            run: run.clone(),
            rule,
            reason,
            raw,
            downloads_only,
            by,
            given,
            expires,
            once,
            client,
            warnings: Vec::new(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct GrantList {
    pub grants: Vec<GrantState>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct QuestionState {
    pub id: String,
    pub run: RunId,
    pub env: String,
    /// This is set for a client that belongs to no started run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    pub host: Host,
    pub port: u16,
    /// How many requests wait for the answer now. With none, a yes still lets the retry through.
    pub waiting: usize,
    pub asked: Timestamp,
    /// When the question goes away, unless the host is asked for again.
    pub expires: Timestamp,
    #[serde(flatten)]
    pub hints: Hints,
}

#[derive(Serialize, Deserialize)]
pub struct QuestionList {
    pub requests: Vec<QuestionState>,
}

/// An operator's yes to a question. With neither `once` nor `ttl`, it lasts as long as the run.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allow {
    /// If this is set, the yes holds only for the requests that wait now, or else for the next one.
    #[serde(default)]
    pub once: bool,
    pub ttl: Option<String>,
    #[serde(default)]
    pub raw: bool,
    /// The host is opened under the strict entry that a preset has for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub downloads_only: bool,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Answered {
    pub id: String,
    pub run: RunId,
    pub host: Host,
    pub port: u16,
    /// This is the grant that a yes has given. A no gives none.
    pub grant: Option<GrantState>,
}

/// A pod's request for its run.
#[derive(Serialize, Deserialize)]
pub struct Join {
    pub token_sha256: TokenHash,
    /// A proof follows, and the run is not served until then, even if an earlier one has held.
    #[serde(default)]
    pub proves_anew: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Joined {
    pub run: RunId,
    pub env: String,
    pub expires: Option<Timestamp>,
    /// This is the proxy's address. Without one, the pod finds the proxy at `port` of the host that it joined
    /// at.
    pub advertise: Option<String>,
    pub port: Option<u16>,
    pub ca: Option<String>,
    /// The roots of `tls.trust`, each in base64. The pod's bundle replaces its own roots, so it needs these too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<String>,
    /// These are the addresses of the pod's node.
    #[serde(default)]
    pub node: Vec<IpAddr>,
}

/// What a replica says of itself. Adjacent releases read each other's, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReplicaState {
    pub replica: String,
    /// This is the id of the replica's own run.
    pub run: String,
    pub version: String,
    /// Names its policy, without what may differ among replicas, such as listeners and paths.
    pub rules: String,
    /// Names the tokens of its console, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<String>,
    pub key: Option<String>,
    pub ca_sha256: Option<String>,
    pub connections: usize,
    pub addresses: Vec<IpAddr>,
    pub listeners: Vec<SocketAddr>,
    pub questions: Vec<QuestionState>,
    /// A release without this would serve a run as if it had no rules of its own and no lease.
    #[serde(default)]
    pub has_run_rules: bool,
}

impl ReplicaState {
    pub fn agrees_with(&self, other: &Self) -> bool {
        (&self.rules, &self.key, &self.ca_sha256) == (&other.rules, &other.key, &other.ca_sha256)
            && !self.has_other_tokens_than(other)
    }

    pub fn has_other_tokens_than(&self, other: &Self) -> bool {
        self.tokens.as_ref().zip(other.tokens.as_ref()).is_some_and(|(own, others)| own != others)
    }
}

/// A fleet's replicas. The one that answered the request comes first.
#[derive(Serialize, Deserialize)]
pub struct ReplicaList {
    pub replicas: Vec<ReplicaState>,
}

#[derive(Serialize, Deserialize)]
pub struct ConsoleLink {
    pub url: String,
}

#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub error: String,
    #[serde(default)]
    pub code: String,
}
