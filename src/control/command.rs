//! What can be asked of the controller, and what it answers.

use serde::Serialize;

use super::messages::{
    AddGrant, Allow, Answered, EnvironmentState, GrantState, Joined, RunState, StartRun, Started, Stopped,
};
use super::pods::Pod;
use super::policy::Reload;
use crate::audit::Why;
use crate::audit::record::Check;
use crate::state::TokenHash;
use crate::wire::RunId;

pub enum Command {
    StartRun(StartRun),
    StopRun(RunId),
    MoveRun {
        run: RunId,
        env: String,
    },
    /// Ends every run whose time is up.
    ExpireRuns,
    Join {
        pod: Pod,
        token: TokenHash,
    },
    /// Records a pod's proof of its boundary. One that did not hold ends the run.
    RecordProof {
        run: RunId,
        held: bool,
        checks: Vec<Check>,
    },
    /// Ends the runs of pods that are gone, unless they have ended.
    EndPods(Vec<RunId>),
    Suspend(String),
    Resume(String),
    AddGrant(AddGrant),
    RevokeGrant(String),
    Allow {
        question: String,
        how: Allow,
    },
    Deny {
        question: String,
    },
    /// Hands a single yes to the retry that it was kept for.
    ClaimApproval {
        run: RunId,
        question: String,
    },
    Reload(Reload),
    /// Lets requests under way finish, and takes no new run or policy.
    Drain,
    /// Cuts every connection, and ends every chain.
    ShutDown(Why),
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply {
    Started(Started),
    Joined(Joined),
    /// This holds the totals of a started run that was stopped or, after a shutdown, those of the process's
    /// own run.
    Stopped(Stopped),
    Moved(RunState),
    Environment(EnvironmentState),
    Granted(GrantState),
    Revoked(GrantState),
    Answered(Answered),
    Done,
}

impl Command {
    /// Whether it concerns every replica of a fleet.
    pub(super) fn is_shared(&self) -> bool {
        !matches!(self, Self::Reload(_) | Self::Drain | Self::ShutDown(_))
    }

    /// Gives the name under which a refusal of the command is recorded.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::StartRun(_) => "run_start",
            Self::Join { .. } => "run_join",
            Self::RecordProof { .. } => "probe",
            Self::StopRun(_) | Self::EndPods(_) => "run_stop",
            Self::MoveRun { .. } => "run_move",
            Self::ExpireRuns => "run_expire",
            Self::Suspend(_) => "env_suspend",
            Self::Resume(_) => "env_resume",
            Self::AddGrant(_) => "grant",
            Self::RevokeGrant(_) => "grant_revoke",
            Self::Allow { .. } | Self::ClaimApproval { .. } => "ask_allow",
            Self::Deny { .. } => "ask_deny",
            Self::Reload(_) => "reload",
            Self::Drain => "drain",
            Self::ShutDown(_) => "shutdown",
        }
    }
}
