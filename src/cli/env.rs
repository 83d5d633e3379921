//! `outgate env`.

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Outcome;
use super::control_args::{ControlArgs, NO_BODY};
use crate::control::messages::{Confirmed, EnvironmentState};

/// What an environment's name cannot hold, and so must not be read as part of the route.
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    control: ControlArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Cut the environment's connections, and refuse new ones
    Suspend { name: String },
    /// Serve a suspended environment again
    Resume { name: String },
}

pub fn run(Args { action, control }: Args) -> Outcome {
    let (name, verb, state) = match &action {
        Action::Suspend { name } => (name, "suspend", "suspended"),
        Action::Resume { name } => (name, "resume", "being served"),
    };
    let path = format!("/v1/environments/{}/{verb}", utf8_percent_encode(name, NOT_IN_A_NAME));
    let environment: Confirmed<EnvironmentState> = control.call(Method::POST, &path, NO_BODY)?;
    control.print_confirmed(&environment, |environment| format!("{} is {state}", environment.env))
}
