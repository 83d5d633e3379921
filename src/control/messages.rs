//! What commands carry and replies hold. As JSON, these are the bodies of the control API.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::Totals;
use crate::wire::RunId;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartRun {
    pub env: String,
    pub id: Option<RunId>,
    /// Such as `90m`.
    pub ttl: Option<String>,
    pub client: Option<IpAddr>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

/// The only place where a token is ever shown.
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
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveRun {
    pub env: String,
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
    pub suspended: bool,
    pub connections: u32,
    /// As counted against the budgets.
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
pub struct Problem {
    pub error: String,
}
