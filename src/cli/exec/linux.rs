//! From the flags of `exec` to a job, and from its end to a summary.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;
use tracing::{info, warn};

use super::{Args, ContainerArgs, NetworkArgs, agent, unavailable};
use crate::audit::read::{Entry, EventKind};
use crate::audit::{self, Why};
use crate::cli::{Failure, Outcome, policy_args};
use crate::config::{self, Config, NoEnvironment, append};
use crate::policy::Mode;
use crate::report;
use crate::sandbox::exec::{
    self, ContainerOptions, Error, Finished, Home, Isolation, Job, NetworkOptions, ProcessOptions, Publish,
};
use crate::server;
use crate::server::api::{RuntimeFolder, Socket};
use crate::wire::{Reason, Target};

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    finished: &'a Finished,
    #[serde(skip_serializing_if = "Option::is_none")]
    learned: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    failed_on_refusal: bool,
}

pub fn run(args: Args) -> Outcome {
    if let Some(channel) = args.netns_helper {
        return Ok(exec::run_netns_helper(channel));
    }
    let (json, list) = (args.json, args.learn.clone());
    let command = args.command.clone();
    let fail_on_refusal = args.fail_on_refusal;
    let job = job(args)?;
    if !json {
        info!("run {} starts", job.run);
    }
    let log_folder = job.config.log.dir.clone().unwrap_or_default();
    let finished = exec::run(job).map_err(|error| match error {
        Error::Usage(message) => Failure::usage(message),
        Error::Unavailable(message) => unavailable(message),
        Error::NotFound(message) => Failure::with_status(exec::NOT_FOUND, message),
    })?;

    // After a failed proof the list itself may be in doubt.
    let list = list.filter(|_| finished.failure.is_none());
    let learned = list.as_ref().map(|list| learn_rules(list, &log_folder, &finished)).transpose()?;
    if let Some(failure) = &finished.failure {
        unavailable(failure).report();
    }
    let failed_on_refusal = fail_on_refusal && finished.status == 0 && was_refused(&log_folder, &finished);
    let summary = Summary { finished: &finished, failed_on_refusal, learned };
    let text = if json {
        format!("{}\n", serde_json::json!(summary))
    } else {
        summary.text(&command, &log_folder, list.as_deref())
    };
    // The command's status matters more than a summary that nobody is left to read.
    let _ = io::stderr().write_all(text.as_bytes());
    finished.pass_on_key_press();
    Ok(if failed_on_refusal { ExitCode::FAILURE } else { finished.status.into() })
}

fn job(mut args: Args) -> Result<Job, Failure> {
    let (mut config, sources) = load_policy(&args)?;
    config.agent.iter().try_for_each(|agent| agent::check(agent, &args.command))?;
    for warning in config.warnings.iter().filter(|warning| !warning.about_clients) {
        warn!("{warning}");
    }
    if config.store.is_some() {
        warn!("`store` is for `serve`; this run is logged to a folder");
    }
    policy_args::warn_of_ignored_proxy(&config);
    for path in args.hide.iter().filter(|path| !path.exists()) {
        warn!("--hide {path:?}: there is nothing there to hide");
    }
    let network = network_options(&args.network)?;
    // ssh needs it to trust a server, and it lies in a folder that is hidden.
    let known_hosts = env::home_dir().map(|home| home.join(".ssh/known_hosts"));
    args.read.extend(known_hosts.filter(|path| args.network.ssh_agent && path.is_file()));
    let isolation = match args.container.image.clone() {
        Some(image) => {
            let mut options = container_options(image, args.container)?;
            config.agent.iter_mut().try_for_each(|agent| agent::add_home(agent, &mut options))?;
            Isolation::Container(options)
        }
        None => Isolation::Process(ProcessOptions {
            write: args.write,
            read: args.read,
            home: match (args.home, &config.agent) {
                (None, Some(agent)) => Home::Kept(agent::home(agent)?),
                (home, _) => home.map(Home::from).unwrap_or_default(),
            },
            scratch_size: args.scratch_size,
            scratch_dir: args.scratch_dir,
        }),
    };
    let environment = config.environment(args.env.as_deref()).map_err(|error| match error {
        NoEnvironment::Several(names) => Failure::usage(format!("choose an environment with --env: {names}")),
        unknown => Failure::usage(unknown),
    })?;
    match (environment.mode, sources.overrides.ask && args.learn.is_none()) {
        (Mode::Ask, _) if !args.json => {
            info!("a request that lacks a rule waits for your answer; run `outgate ask` in another terminal")
        }
        (Mode::Enforce | Mode::Report, true) => {
            return Err(Failure::usage("--ask: a yes is a grant, and the environment has `grants: false`"));
        }
        _ => {}
    }
    let environment = environment.name.to_string();
    let control = control_sockets(args.control.as_deref(), config.control.as_deref())?;
    let serve_ports = config.listening_ports();
    server::confine(&mut config, args.console.is_some());
    Ok(Job {
        environment,
        config,
        serve_ports,
        sources,
        control,
        run: args.log.run.unwrap_or_else(audit::new_run_id),
        labels: crate::cli::run::labels(&args.log.label)?,
        command: args.command,
        isolation,
        network,
        pass_env: passed_variables(&args.pass_env)?,
        hide: args.hide,
        allow_secrets_in_writable: args.allow_secrets_in_writable,
        learn: args.learn,
        ttl: args.ttl,
        reprove: args.reprove,
    })
}

/// No message repeats a value, which may be secret.
fn passed_variables(flags: &[OsString]) -> Result<Vec<(String, OsString)>, Failure> {
    let mut variables = Vec::new();
    for flag in flags {
        let mut parts = flag.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default().to_string_lossy();
        // Podman would take `NAME*` for a pattern.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        {
            return Err(Failure::usage(format_args!(
                "--pass-env {name:?}: write NAME or NAME=VALUE, with only letters, digits, `_`, `-` and `.` in the name"
            )));
        }
        match parts.next().map(OsString::from).or_else(|| env::var_os(&*name)) {
            Some(value) => variables.push((name.into_owned(), value)),
            None => warn!("--pass-env {name}: the variable is not set"),
        }
    }
    Ok(variables)
}

fn load_policy(args: &Args) -> Result<(Config, config::Sources), Failure> {
    let mut sources = match &args.learn {
        Some(list) => {
            append::prepare(list).map_err(|error| cannot_learn(list, error))?;
            args.policy.sources_or_none(args.env.as_deref())
        }
        None if !args.network.host_port.is_empty() => args.policy.sources_or_none(args.env.as_deref()),
        None => args.policy.sources(args.env.as_deref())?,
    };
    sources.overrides.report = args.learn.is_some();
    sources.overrides.host_ports = distinct(&args.network.host_port);
    sources.overrides.key = args.log.key.clone();
    sources.overrides.log_dir = args.log.log_dir.clone();
    sources.overrides.console = args.console;
    let mut config = policy_args::load(&sources)?;
    if config.log.dir.is_none() {
        config.log.dir = Some(default_log_folder()?);
        sources.overrides.log_dir = config.log.dir.clone();
    }
    Ok((config, sources))
}

/// Only the flag's socket is a must. The policy may be that of a `serve`, which has its `control` open.
fn control_sockets(flag: Option<&Path>, in_policy: Option<&Path>) -> Result<Vec<Socket>, Failure> {
    let named = match (flag, in_policy) {
        (Some(path), _) => Some(Socket::bind(path).map_err(Failure::usage)?),
        (None, Some(path)) => {
            Socket::bind(path).inspect_err(|error| warn!("`control` is not used: {error}")).ok()
        }
        (None, None) => None,
    };
    let folder = RuntimeFolder::of_user();
    let findable = folder.create().and_then(|()| folder.add_socket());
    let findable =
        findable.inspect_err(|error| warn!("`outgate grant` will not find this run by itself: {error}"));
    Ok(named.into_iter().chain(findable).collect())
}

fn default_log_folder() -> Result<PathBuf, Failure> {
    let folder = crate::cli::log::default_folder()
        .ok_or_else(|| unavailable("there is no home folder for the log; give --log-dir DIR"))?;
    match std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder) {
        Ok(()) => Ok(folder),
        Err(error) => Err(unavailable(format_args!(
            "the log folder {folder:?} cannot be made: {error}; give --log-dir DIR"
        ))),
    }
}

fn network_options(args: &NetworkArgs) -> Result<NetworkOptions, Failure> {
    let agent = env::var_os("SSH_AUTH_SOCK").map(PathBuf::from).filter(|socket| socket.exists());
    if args.ssh_agent && agent.is_none() {
        return Err(Failure::usage(
            "--ssh-agent: SSH_AUTH_SOCK names no socket; start ssh-agent, and add a key",
        ));
    }
    Ok(NetworkOptions {
        capture: (!args.no_capture).then_some(args.capture_range),
        publish: distinct(&args.publish)
            .into_iter()
            .map(|(host_port, port)| Publish { host_port, port })
            .collect(),
        ssh_agent: agent.filter(|_| args.ssh_agent),
    })
}

fn distinct<T: Ord + Copy>(values: &[T]) -> Vec<T> {
    values.iter().copied().collect::<BTreeSet<_>>().into_iter().collect()
}

fn container_options(image: String, args: ContainerArgs) -> Result<ContainerOptions, Failure> {
    let ContainerArgs { mount, workdir, memory, cpus, pids, allow_unix_sockets, .. } = args;
    let parse = |text: &String| {
        text.parse().map_err(|problem| Failure::usage(format_args!("--mount {text:?}: {problem}")))
    };
    let mounts = mount.iter().map(parse).collect::<Result<_, _>>()?;
    Ok(ContainerOptions { image, mounts, workdir, memory, cpus, pids, allow_unix_sockets })
}

/// Background calls do not count, unless the log cannot be read to tell them apart.
fn was_refused(log_folder: &Path, finished: &Finished) -> bool {
    let mut background = 0;
    let count = |entry: &Entry<'_>| {
        let is_decision = entry.record.event == EventKind::Decision;
        background += u64::from(is_decision && entry.record.code() == Some(Reason::BackgroundCall));
    };
    let is_read = report::read_run(log_folder, &finished.run, count).is_ok();
    finished.totals.denied + finished.totals.suppressed > if is_read { background } else { 0 }
}

fn learn_rules(list: &Path, log_folder: &Path, finished: &Finished) -> Result<Vec<String>, Failure> {
    let suggestions =
        report::suggested_rules(log_folder, &finished.run).map_err(|error| cannot_learn(list, error))?;
    let targets =
        suggestions.into_iter().map(|each| (Target { host: each.host, port: each.port }, each.comment));
    append::add(list, targets.collect()).map_err(|error| cannot_learn(list, error))
}

fn cannot_learn(list: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::usage(format_args!("rules cannot be added to {list:?}: {error}"))
}

impl Summary<'_> {
    fn text(&self, command: &[OsString], log_folder: &Path, list: Option<&Path>) -> String {
        let Finished { run, status, why, log, proofs, findings, .. } = self.finished;
        let ending = match why {
            Why::Exited => format!("exited with status {status}; the boundary held in {proofs} proofs"),
            Why::Expired => format!("was ended by --ttl; the boundary held in {proofs} proofs"),
            Why::Stopped => format!("was stopped by an operator; the boundary held in {proofs} proofs"),
            _ => "failed".into(),
        };
        let mut lines = vec![format!("outgate: run {run} {ending}")];
        lines.push(
            report::summary_text(log_folder, run, command)
                .unwrap_or_else(|error| format!("No summary: {error}")),
        );
        lines.extend(findings.iter().map(ToString::to_string));
        lines.extend(self.finished.hints.iter().map(|hint| format!("Note: {hint}")));
        if self.failed_on_refusal {
            lines.push("A request was refused, so --fail-on-refusal makes the exit status 1.".into());
        }
        if let (Some(list), Some(rules)) = (list, &self.learned) {
            let rules = if rules.is_empty() { "nothing new".into() } else { rules.join(", ") };
            lines.push(format!("Added to {}: {rules}", list.display()));
        }
        lines.extend(log.iter().map(|log| format!("Log: {}", log.display())));
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }
}
