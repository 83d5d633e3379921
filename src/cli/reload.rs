//! `outgate reload`.

use hyper::Method;

use super::Outcome;
use super::control_args::{ControlArgs, NO_BODY};
use crate::control::messages::Reloaded;

pub fn run(control: ControlArgs) -> Outcome {
    let reloaded: Reloaded = control.call(Method::POST, "/v1/reload", NO_BODY)?;
    reloaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    control.print(&reloaded, |reloaded| format!("reloaded: policy {} is in force", reloaded.policy))
}
