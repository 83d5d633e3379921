//! What a store holds of runs and suspensions, and the changes to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::answers::Answers;
use super::spec::RunSpec;
use crate::audit::{Actor, Why};

/// Of two changes to one run or one environment, the later has the higher version.
pub type Version = u64;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredRun {
    #[serde(flatten)]
    pub spec: RunSpec,
    pub env: Arc<str>,
    #[serde(flatten)]
    pub answers: Answers,
}

#[derive(Clone)]
pub enum Change {
    /// It conflicts if the id has been used, or a live run has the address.
    Start(StoredRun),
    /// It conflicts unless the run is live and has this version.
    Update(StoredRun, Version),
    /// It changes nothing if the run has ended, or was never stored.
    End(StoredRun, Why),
    Suspend(Arc<str>, Actor),
    Resume(Arc<str>, Actor),
}

/// A run as it stands at `version`.
#[derive(Clone)]
pub struct RunRow {
    pub run: StoredRun,
    pub version: Version,
    /// This is the version with which the run started.
    pub first_version: Version,
    pub ended: Option<Why>,
}

/// An environment as it stands at `version`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Suspension {
    pub env: Arc<str>,
    pub is_suspended: bool,
    /// This is who suspended or resumed it.
    pub by: Actor,
    pub version: Version,
}

impl RunRow {
    /// Whether this says more than `other` does of the same run. Nothing follows an end.
    pub fn supersedes(&self, other: &Self) -> bool {
        other.ended.is_none() && (self.ended.is_some() || self.version > other.version)
    }
}
