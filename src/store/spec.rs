//! What is fixed when a run starts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Token, TokenHash};
use crate::wire::RunId;

#[derive(Clone, Serialize, Deserialize)]
pub struct RunSpec {
    #[serde(rename = "run")]
    pub id: RunId,
    pub token_sha256: TokenHash,
    pub started: Timestamp,
    /// Every started run expires. Only a process's own run may have no expiry.
    pub expires: Option<Timestamp>,
    pub client: Option<IpAddr>,
    pub labels: BTreeMap<String, String>,
}

impl RunSpec {
    /// Describes a run that starts now, with a token that nobody has.
    pub fn new(id: RunId) -> Self {
        let token_sha256 = Token::generate().hash();
        let started = crate::audit::now();
        Self { id, token_sha256, started, expires: None, client: None, labels: BTreeMap::new() }
    }

    /// Whether both describe one run. An id alone does not tell, since that of a pruned run can be used again.
    pub fn is_same_run(&self, other: &Self) -> bool {
        self.id == other.id && self.token_sha256.is(other.token_sha256.as_str())
    }
}
