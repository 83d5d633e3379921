//! Finding the hosts of the user's package managers, by watching each through a proxy in report mode.

use std::error::Error;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use tokio::process::Command;
use tokio::time::timeout;
use tracing::{info, warn};

use super::managers::{self, Fetch, Manager};
use super::project;
use crate::audit::{self, Why};
use crate::config::{self, DEFAULT_ENVIRONMENT, Sources};
use crate::policy::{Environment, Mode, Policy};
use crate::report::refusals::{self, Class, Group};
use crate::report::{self, Suggestion, suggest};
use crate::server::{self, PolicyFiles, Server, SingleRun};

/// One run of a package manager may take this long. apt reads every index, which takes a while on a slow
/// line.
const STEP_TIME: Duration = Duration::from_secs(300);

/// What one package manager asked for.
pub struct Registry {
    pub manager: &'static str,
    pub profile: &'static str,
    /// The path of its registry, where the profile must be told of that.
    pub base: Option<String>,
    /// It got its package, so the hosts are complete.
    pub finished: bool,
    pub rules: Vec<Suggestion>,
    /// Hosts that only an exception can open.
    pub inside: Vec<Group>,
}

type Fallible<T> = Result<T, Box<dyn Error>>;

/// `sources` holds no rule, and says only how to reach the outside.
pub fn registries(sources: &Sources) -> Result<Vec<Registry>, String> {
    let discover = || -> Fallible<_> {
        // Cargo reads settings from every folder above its own, and anyone can write to /tmp.
        let home = env::home_dir().ok_or("there is no home folder")?;
        let scratch = tempfile::Builder::new().prefix(".outgate-init-").tempdir_in(home)?;
        let runtime = tokio::runtime::Runtime::new()?;
        let mut found = Vec::new();
        for manager in &managers::ALL {
            let folders = project::search_path();
            let mut candidates =
                manager.programs.iter().flat_map(|name| folders.iter().map(move |it| it.join(name)));
            match candidates.find(|program| program.is_file()) {
                Some(program) => {
                    found.push(runtime.block_on(watch(manager, &program, scratch.path(), sources))?)
                }
                None => info!("{}: not installed", manager.name),
            }
        }
        Ok(found)
    };
    discover().map_err(|error| format!("cannot look for your registries: {error}"))
}

async fn watch(manager: &Manager, program: &Path, scratch: &Path, sources: &Sources) -> Fallible<Registry> {
    let name = manager.name;
    let folder = scratch.join(manager.name);
    let log = scratch.join(format!("{}-log", manager.name));
    fs::create_dir(&folder)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let proxy = format!("http://{}", listener.local_addr()?);
    let server = start_proxy(listener, &log, sources).await?;
    info!("{name}: fetching one small package");
    let finished = fetch(program, &folder, &(manager.prepare)(&folder, &proxy)?, &proxy).await;
    let run = server.run_id().clone();
    server.stop(Why::Exited).await?;

    let mut needs = suggest::Needs::default();
    let mut refusals = refusals::Collector::default();
    report::read_run(&log, &run, |entry| {
        needs.add(entry);
        refusals.add(entry);
    })?;
    let rules = needs.finish().rules;
    let mut inside = refusals.finish().groups;
    inside.retain(|group| group.class == Class::Inside);

    let hosts: Vec<_> = rules.iter().map(|each| each.rule.as_str()).collect();
    info!("{name}: {}", if hosts.is_empty() { "no public host".into() } else { hosts.join(", ") });
    for group in &inside {
        warn!("{name}: {} is an inside address; the policy shows how to open it", group.target());
    }
    if !finished {
        warn!("{name} did not get its package, so the policy may lack one of its hosts");
    }
    let base = if name == "npm" { npm_base(program, &folder).await } else { None };
    Ok(Registry { manager: name, profile: manager.profile, base, finished, rules, inside })
}

/// It lets any public host through, on any port. The guard stays on.
async fn start_proxy(listener: TcpListener, log: &Path, sources: &Sources) -> Fallible<Server> {
    let mut config = config::load(sources)?;
    config.log.dir = Some(log.into());
    let ports = (1..=u16::MAX).collect();
    let environment = Environment { mode: Mode::Report, ports, ..Environment::new(DEFAULT_ENVIRONMENT) };
    let parent = config.policy.parent.take().and_then(Arc::into_inner);
    config.policy = Policy::new(vec![environment], Vec::new()).behind(parent);
    let run = audit::new_run_id();
    let environment = DEFAULT_ENVIRONMENT.into();
    let files = PolicyFiles::new(sources.clone(), Vec::new());
    let control = Vec::new();
    server::confine(&mut config, false);
    SingleRun {
        config,
        files,
        control,
        run,
        labels: Default::default(),
        environment,
        expires: None,
        listener,
    }
    .start()
    .await
}

/// Whether every step succeeded. The program's own errors go to the terminal.
async fn fetch(program: &Path, folder: &Path, Fetch { steps, variables }: &Fetch, proxy: &str) -> bool {
    let mut finished = true;
    for arguments in steps {
        let mut command = as_user(program, folder);
        command.args(arguments);
        for name in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env(name, proxy).env(name.to_uppercase(), proxy);
        }
        command.env_remove("no_proxy").env_remove("NO_PROXY").envs(variables.iter().cloned());
        let status = command.stdout(Stdio::null()).status();
        finished &= matches!(timeout(STEP_TIME, status).await, Ok(Ok(status)) if status.success());
    }
    finished
}

/// A package's name is all there is to an npm path, so a mirror's prefix cannot be told from one.
async fn npm_base(program: &Path, folder: &Path) -> Option<String> {
    let arguments = ["config", "get", "registry", "--cache=cache", "--no-update-notifier"];
    let output = timeout(STEP_TIME, as_user(program, folder).args(arguments).output()).await.ok()?.ok()?;
    let url = hyper::Uri::try_from(output.stdout.trim_ascii()).ok()?;
    Some(url.path().trim_end_matches('/').to_owned()).filter(|base| !base.is_empty())
}

/// Prepares a command that runs with the user's settings, and with nothing of the project's.
fn as_user(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .envs(project::user_variables())
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command.env("PATH", env::join_paths(project::search_path()).unwrap_or_default());
    command
}
