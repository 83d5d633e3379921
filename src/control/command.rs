//! What can be asked of the controller, and what it answers.

use serde::Serialize;

use super::messages::{EnvironmentState, RunState, StartRun, Started, Stopped};
use super::policy::Reload;
use crate::audit::Why;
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
    Suspend(String),
    Resume(String),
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
    /// Of a started run, or after a shutdown of the process's own.
    Stopped(Stopped),
    Moved(RunState),
    Environment(EnvironmentState),
    Done,
}

impl Command {
    /// As the record of a refusal names it.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::StartRun(_) => "run_start",
            Self::StopRun(_) => "run_stop",
            Self::MoveRun { .. } => "run_move",
            Self::ExpireRuns => "run_expire",
            Self::Suspend(_) => "env_suspend",
            Self::Resume(_) => "env_resume",
            Self::Reload(_) => "reload",
            Self::Drain => "drain",
            Self::ShutDown(_) => "shutdown",
        }
    }
}
