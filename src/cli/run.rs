//! `outgate run`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hyper::Method;

use super::control_args::{ControlArgs, NO_BODY, warn_of_unconfirmed, where_execs_are_sought};
use super::run_rules::RunRuleArgs;
use super::{Failure, Outcome, join};
use crate::audit::Totals;
use crate::control::messages::{
    Confirmed, MoveRun, Moved, RunList, RunState, StartRun, Started, Stopped, StoppedList,
};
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
    Stop(Chosen),
    /// Renew a run's lease
    Renew(Chosen),
    /// Replace a run's own rules, and perhaps its environment. Its grants end, what is now refused is cut, and no budget is reset
    Move {
        id: RunId,
        /// The environment to move to [default: the run's own]
        #[arg(long, value_name = "NAME")]
        env: Option<String>,
        #[command(flatten)]
        rules: RunRuleArgs,
    },
    /// List the live runs
    List {
        /// Only those with this label. May be repeated
        #[arg(long, value_name = "K=V")]
        label: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    id: Option<RunId>,
    /// Every run with this label, in place of an id. May be repeated, and a run must then have all
    #[arg(long, value_name = "K=V")]
    label: Vec<String>,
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
    /// End the run unless `run renew` comes within this time, again and again, such as 1m
    #[arg(long, value_name = "DURATION")]
    lease: Option<String>,
    #[command(flatten)]
    rules: RunRuleArgs,
}

pub fn run(Args { action, control }: Args) -> Outcome {
    match action {
        Action::Start(Start { env, id, ttl, client, label, lease, rules }) => {
            let request = StartRun {
                env,
                id,
                ttl,
                client,
                labels: labels(&label)?,
                lease,
                token: None,
                rules: rules.rules()?,
            };
            let started: Confirmed<Started> = control.call(Method::POST, "/v1/runs", Some(&request))?;
            started.reply.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            control.print_confirmed(&started, |Started { run, proxy_url, expires, .. }| {
                format!("run: {run}\nproxy_url: {proxy_url}\nexpires: {}", format::time(*expires))
            })
        }
        Action::Join(args) => join::run(args, &control),
        Action::Stop(Chosen { id: Some(id), .. }) => {
            let stopped: Confirmed<Stopped> =
                control.of_run(&id)?.call(Method::DELETE, &format!("/v1/runs/{id}"), NO_BODY)?;
            control.print_confirmed(&stopped, stopped_line)
        }
        Action::Stop(Chosen { label, .. }) => {
            let stopped: StoppedList =
                control.call(Method::DELETE, &with_labels("/v1/runs", &label)?, NO_BODY)?;
            stopped.runs.iter().for_each(warn_of_unconfirmed);
            control.print(&stopped, |StoppedList { runs }| match runs.is_empty() {
                true => "no live run has those labels".into(),
                false => Vec::from_iter(runs.iter().map(|each| stopped_line(&each.reply))).join("\n"),
            })
        }
        Action::Renew(Chosen { id: Some(id), .. }) => {
            let renewed: RunState = control.call(Method::POST, &format!("/v1/runs/{id}/renew"), NO_BODY)?;
            control.print(&renewed, |run| {
                format!("the lease of {id} ends at {}", format::time(run.lease_ends.unwrap_or_default()))
            })
        }
        Action::Renew(Chosen { label, .. }) => control.print(
            &control.call(Method::POST, &with_labels("/v1/renew", &label)?, NO_BODY)?,
            |list: &RunList| {
                if list.runs.is_empty() { "no run with a lease has these labels".into() } else { table(list) }
            },
        ),
        Action::Move { id, env, rules } => {
            let request = MoveRun { env, rules: rules.rules()? };
            let moved: Confirmed<Moved> =
                control.call(Method::POST, &format!("/v1/runs/{id}/move"), Some(&request))?;
            moved.reply.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            control
                .print_confirmed(&moved, |Moved { run, .. }| format!("{} is now in {}", run.run, place(run)))
        }
        Action::List { label } => {
            let lists = control.gather::<RunList>(&with_labels("/v1/runs", &label)?)?;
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

fn with_labels(path: &str, arguments: &[String]) -> Result<String, Failure> {
    labels(arguments)?;
    let pairs = arguments.iter().map(|label| ("label", label));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    Ok(if query.is_empty() { path.into() } else { format!("{path}?{query}") })
}

fn stopped_line(Stopped { run, totals, incomplete }: &Stopped) -> String {
    let Totals { allowed, denied, errors, suppressed, bytes_up, bytes_down } = totals;
    let counts = format!("{allowed} allowed, {} refused, {errors} failed", denied + suppressed);
    let doubt = if *incomplete {
        "; a crash or a failover may have cost records, so there may have been more"
    } else {
        ""
    };
    format!("{run} is stopped: {counts}; {bytes_up} bytes up, {bytes_down} down{doubt}")
}

/// Names the run's environment, and its phase.
fn place(RunState { env, rules, .. }: &RunState) -> String {
    match rules.as_ref().and_then(|rules| rules.phase.as_ref()) {
        Some(phase) => format!("{env}, phase {}", printable(phase)),
        None => env.clone(),
    }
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
        format!("{}{}", place(run), if run.suspended { " (suspended)" } else { "" }),
        run.expires.map_or("-".to_owned(), format::time),
        run.client.map_or("-".to_owned(), |client| client.to_string()),
        run.connections.to_string(),
        run.bytes_up.to_string(),
        run.bytes_down.to_string(),
        printable(&labels.join(" ")).into_owned(),
    ]
}
