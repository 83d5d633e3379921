//! `outgate run`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hyper::Method;

use super::control_args::{ControlArgs, NO_BODY, where_execs_are_sought};
use super::{Failure, Outcome, join};
use crate::audit::Totals;
use crate::control::messages::{Confirmed, MoveRun, RunList, RunState, StartRun, Started, Stopped};
use crate::report::format;
use crate::wire::RunId;
use crate::wire::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    control: ControlArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a run, and print its proxy URL
    Start(Start),
    /// In a Kubernetes pod's init container: get the pod's run, and prove its boundary
    Join(join::Args),
    /// Cut a run's connections, and end its log
    Stop { id: RunId },
    /// Put a run in another environment. What that refuses is cut, and no budget is reset
    Move {
        id: RunId,
        /// The environment to move to
        #[arg(long, value_name = "NAME")]
        env: String,
    },
    /// List the live runs
    List,
}

#[derive(clap::Args)]
struct Start {
    /// The environment whose rules apply
    #[arg(long, value_name = "NAME")]
    env: String,
    /// The run's id, which names its log. One is made up if this is left out
    #[arg(long)]
    id: Option<RunId>,
    /// When the run ends by itself, such as 90m [default: 24h]
    #[arg(long, value_name = "DURATION")]
    ttl: Option<String>,
    /// Count this address's requests to the run, for programs that cannot send a token
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// A note for the log. May be repeated
    #[arg(long, value_name = "K=V")]
    label: Vec<String>,
}

pub fn run(Args { action, control }: Args) -> Outcome {
    match action {
        Action::Start(Start { env, id, ttl, client, label }) => {
            let request = StartRun { env, id, ttl, client, labels: labels(&label)? };
            let started: Confirmed<Started> = control.call(Method::POST, "/v1/runs", Some(&request))?;
            started.reply.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            control.print_confirmed(&started, |Started { run, proxy_url, expires, .. }| {
                format!("run: {run}\nproxy_url: {proxy_url}\nexpires: {}", format::time(*expires))
            })
        }
        Action::Join(args) => join::run(args, &control),
        Action::Stop { id } => {
            let stopped: Confirmed<Stopped> =
                control.of_run(&id)?.call(Method::DELETE, &format!("/v1/runs/{id}"), NO_BODY)?;
            control.print_confirmed(&stopped, |Stopped { run, totals, incomplete }| {
                let Totals { allowed, denied, errors, suppressed, bytes_up, bytes_down } = totals;
                let counts = format!("{allowed} allowed, {} refused, {errors} failed", denied + suppressed);
                let doubt = if *incomplete {
                    "; a crash or a failover may have cost records, so there may have been more"
                } else {
                    ""
                };
                format!("{run} is stopped: {counts}; {bytes_up} bytes up, {bytes_down} down{doubt}")
            })
        }
        Action::Move { id, env } => {
            let moved: Confirmed<RunState> =
                control.call(Method::POST, &format!("/v1/runs/{id}/move"), Some(&MoveRun { env }))?;
            control.print_confirmed(&moved, |moved| format!("{} is now in {}", moved.run, moved.env))
        }
        Action::List => {
            let lists = control.gather::<RunList>("/v1/runs")?;
            if lists.is_empty() {
                tracing::info!("{}", where_execs_are_sought());
            }
            let mut runs: Vec<_> = lists.into_iter().flat_map(|(_, list)| list.runs).collect();
            runs.sort_by_key(|run| run.started);
            control.print(&RunList { runs }, table)
        }
    }
}

/// Reads `K=V` arguments.
pub fn labels(arguments: &[String]) -> Result<BTreeMap<String, String>, Failure> {
    let mut labels = BTreeMap::new();
    for argument in arguments {
        let problem = |what| Failure::usage(format_args!("--label {}: {what}", printable(argument)));
        let (key, value) = argument
            .split_once('=')
            .filter(|(key, _)| !key.is_empty())
            .ok_or_else(|| problem("write it as K=V"))?;
        if labels.insert(key.to_owned(), value.to_owned()).is_some() {
            return Err(problem("that name is given twice; keep one"));
        }
    }
    Ok(labels)
}

fn table(list: &RunList) -> String {
    if list.runs.is_empty() {
        return "no run is live".to_owned();
    }
    let heading =
        ["RUN", "ENVIRONMENT", "EXPIRES", "CLIENT", "CONNECTIONS", "BYTES UP", "BYTES DOWN", "LABELS"];
    format::table(heading, list.runs.iter().map(row))
}

fn row(run: &RunState) -> [String; 8] {
    let labels: Vec<_> = run.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        run.run.to_string(),
        format!("{}{}", run.env, if run.suspended { " (suspended)" } else { "" }),
        run.expires.map_or("-".to_owned(), format::time),
        run.client.map_or("-".to_owned(), |client| client.to_string()),
        run.connections.to_string(),
        run.bytes_up.to_string(),
        run.bytes_down.to_string(),
        printable(&labels.join(" ")).into_owned(),
    ]
}
