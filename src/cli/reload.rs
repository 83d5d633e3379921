//! `outgate reload`.

use hyper::Method;
use serde::Serialize;

use super::control_args::{ControlArgs, NO_BODY, where_execs_are_sought};
use super::output::answer;
use super::{Failure, Outcome};
use crate::control::messages::{Reloaded, RunList};
use crate::server::api::client::{CallError, Client};
use crate::wire::RunId;

#[derive(clap::Args)]
pub struct Args {
    /// Reload only the exec of this run [default: each of your running execs]
    #[arg(long, value_name = "ID", conflicts_with = "control")]
    run: Option<RunId>,
    #[command(flatten)]
    control: ControlArgs,
}

#[derive(Serialize)]
struct Reloads {
    runs: Vec<ExecReload>,
}

#[derive(Serialize)]
struct ExecReload {
    run: RunId,
    #[serde(flatten)]
    reloaded: Option<Reloaded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub fn run(Args { run, control }: Args) -> Outcome {
    let reloaded = match run {
        Some(run) => reload(&control.of_run(&run)?)?,
        None if control.is_named() => warn(control.call(Method::POST, "/v1/reload", NO_BODY)?),
        None => return reload_each_exec(&control),
    };
    control.print(&reloaded, describe)
}

/// Each has files of its own, so one that fails does not hold back the others.
fn reload_each_exec(control: &ControlArgs) -> Outcome {
    let mut runs = Vec::new();
    for (client, list) in control.gather::<RunList>("/v1/runs")? {
        for state in list.runs {
            let outcome = reload(&client).inspect_err(|error| tracing::error!("{}: {error}", state.run));
            let error = outcome.as_ref().err().map(ToString::to_string);
            runs.push(ExecReload { run: state.run, reloaded: outcome.ok(), error });
        }
    }
    if runs.is_empty() {
        return Err(Failure::no(format_args!("no exec is running; {}", where_execs_are_sought())));
    }
    runs.sort_by(|a, b| a.run.cmp(&b.run));
    let all_reloaded = runs.iter().all(|each| each.error.is_none());
    control.print(&Reloads { runs }, |Reloads { runs }| {
        let line = |each: &ExecReload| {
            format!("{}: {}", each.run, each.reloaded.as_ref().map_or("not reloaded".into(), describe))
        };
        runs.iter().map(line).collect::<Vec<_>>().join("\n")
    })?;
    Ok(answer(all_reloaded))
}

fn reload(client: &Client) -> Result<Reloaded, CallError> {
    client.call(Method::POST, "/v1/reload", NO_BODY).map(warn)
}

fn warn(reloaded: Reloaded) -> Reloaded {
    reloaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    reloaded
}

fn describe(reloaded: &Reloaded) -> String {
    format!("reloaded: policy {} is in force", reloaded.policy)
}
