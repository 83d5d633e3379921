//! From the flags of `exec`, and the set-up that its policy saves, to a job.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tracing::{info, warn};

use super::summary::cannot_learn;
use super::{Args, NetworkArgs, agent, unavailable};
use crate::audit;
use crate::cli::{Failure, policy_args};
use crate::config::ledger::Ledger;
use crate::config::presets::tokens;
use crate::config::registries::Lookup;
use crate::config::setup::Setup;
use crate::config::{self, Config, NoEnvironment, Sources, append, folders, values};
use crate::policy::Mode;
use crate::policy::inspect::Source;
use crate::sandbox::exec::held::Change;
use crate::sandbox::exec::{
    self, ContainerOptions, Home, Isolation, Job, Mount, NetworkOptions, ProcessOptions, ProjectHome, Publish,
};
use crate::server;
use crate::server::api::{RuntimeFolder, Socket};

/// Makes the job from the arguments, and returns it with the lock on the project's home, if one is used.
pub fn from(mut args: Args) -> Result<(Job, Option<File>), Failure> {
    let (mut config, mut sources, ledger) = load_policy(&args)?;
    let environment = config.environment(args.env.as_deref()).map_err(|error| match error {
        NoEnvironment::Several(names) => Failure::usage(format!("choose an environment with --env: {names}")),
        unknown => Failure::usage(unknown),
    })?;
    let mode = environment.mode;
    let environment = environment.name.to_string();
    // A reload must not move the run to another environment.
    sources.environment = Some(environment.clone());
    if let Some(setup) = config.setups.get(&environment) {
        add_setup(&mut args, setup);
    }

    // A run that has rules of its own still gets nothing that the saved set-up keeps from every other.
    let mut other_secrets = Vec::new();
    if !sources.is_saved()
        && let Some(saved) = saved_policy()
    {
        other_secrets = secrets_of(&saved);
        let setup = saved.selected.and_then(|name| saved.setups.get(&name).cloned()).unwrap_or_default();
        let is_named =
            |path: &PathBuf| args.read.iter().chain(&args.write).any(|named| is_same_file(named, path));
        let hidden: Vec<_> = setup.hide.into_iter().filter(|path| path.exists() && !is_named(path)).collect();
        args.hide.extend(hidden);
    }

    if let Some(agent) = &config.agent {
        agent::check(agent, &args.command, args.policy.names_agent())?;
    }
    warn_about(&config);
    match (mode, sources.overrides.ask && args.learn.is_none()) {
        (Mode::Ask, _) if !args.json => {
            info!("a request that lacks a rule waits for your answer; run `outgate ask` in another terminal")
        }
        (Mode::Enforce | Mode::Report, true) => {
            return Err(Failure::usage("--ask: a yes is a grant, and the environment has `grants: false`"));
        }
        _ => {}
    }

    let network = network_options(&args.network)?;
    let (home, lock) = home(args.home.as_deref(), &config)?;
    let isolation = isolation(&args, home, &config)?;
    let mounted = args.container.mount.iter().filter_map(|mount| mount.split(':').next().map(PathBuf::from));
    let shared_paths =
        args.read.iter().chain(&args.write).chain(&args.home).cloned().chain(mounted).collect();
    let control = control_sockets(args.control.as_deref(), config.control.as_deref())?;
    let serve_ports = config.listening_ports();
    server::confine(&mut config, args.console.is_some());
    let job = Job {
        environment,
        ledger,
        other_secrets,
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
        shared_paths,
        hide: args.hide,
        allow_secrets_in_writable: args.allow_secrets_in_writable,
        learn: args.learn,
        ttl: args.ttl,
        reprove: args.reprove,
    };
    Ok((job, lock))
}

fn load_policy(args: &Args) -> Result<(Config, Sources, Ledger), Failure> {
    let mut sources = args.policy.sources_here(args.env.as_deref());
    sources.ledger = Ledger::find(args.log.log_dir.as_deref());
    if let Some(ledger) = &sources.ledger {
        open_ledger(ledger, args.json)?;
    }
    if let Some(list) = &args.learn {
        append::prepare(list).map_err(|error| cannot_learn(list, error))?;
    }
    sources.overrides.report = args.learn.is_some();
    sources.overrides.host_ports = distinct(&args.network.host_port);
    sources.overrides.key = args.log.key.clone();
    sources.overrides.log_dir = args.log.log_dir.clone();
    sources.overrides.console = args.console;
    sources.overrides.stop_on = args.stop_on.tripwires()?.unwrap_or_default();
    sources.overrides.tokens =
        tokens::among(&Vec::from_iter(args.pass_env.iter().map(|each| each.to_string_lossy().into())));
    sources.is_exec = true;
    sources.search_with(crate::cli::registries::quietly);
    let mut config = policy_args::load(&sources)?;
    if !matches!(sources.registries, Lookup::File(_)) {
        sources.registries = Lookup::Known(config.registries.clone());
    }
    if config.log.dir.is_none() {
        config.log.dir = Some(default_log_folder()?);
        sources.overrides.log_dir = config.log.dir.clone();
    }
    let ledger = match sources.ledger.clone() {
        Some(ledger) => ledger,
        // Only the policy could say where it is, so the policy is checked now.
        None => {
            let ledger = Ledger::find(config.log.dir.as_deref())
                .ok_or_else(|| unavailable("the log folder has no path"))?;
            open_ledger(&ledger, args.json)?;
            sources.ledger = Some(ledger.clone());
            policy_args::load(&sources)?;
            ledger
        }
    };
    for path in args.hide.iter().filter(|path| !path.exists()) {
        warn!("--hide {path:?}: there is nothing there to hide");
    }
    Ok((config, sources, ledger))
}

/// What a killed run left must be harmless before anything else is read.
fn open_ledger(ledger: &Ledger, is_json: bool) -> Result<(), Failure> {
    let cannot = |error| unavailable(format_args!("{:?} cannot be made: {error}", ledger.folder()));
    ledger.create().map_err(cannot)?;
    exec::settle_abandoned(ledger);
    let here = env::current_dir().unwrap_or_default();
    // Git takes a held file that it tracks for deleted or changed, and `git commit -a` would record that.
    if let Some(change) =
        Change::all(ledger).iter().rfind(|change| !is_json && change.path.starts_with(&here))
    {
        info!(
            "changes to this folder are still held, so the command lacks them; see `outgate review {}`",
            change.run
        );
    }
    Ok(())
}

/// The flags add to the set-up's lists, and win over its single values. The loader has dealt with `agent` and
/// `host_ports`, which are rules.
fn add_setup(args: &mut Args, setup: &Setup) {
    // One set-up serves many folders, and not each of them has every path.
    let present = |paths: &[PathBuf]| {
        let (present, missing): (Vec<_>, _) = paths.iter().cloned().partition(|path| path.exists());
        for path in missing.iter().filter(|path| path.is_absolute()) {
            warn!("the policy's `sandbox` names {path:?}, which does not exist");
        }
        present
    };
    let is_read = |path: &PathBuf| args.read.iter().any(|read| is_same_file(read, path));
    args.write.extend(present(&setup.write).into_iter().filter(|path| !is_read(path)));
    args.read.extend(present(&setup.read));
    args.hide.extend(present(&setup.hide));
    args.pass_env.splice(..0, setup.pass_env.iter().map(OsString::from));
    args.network.publish.extend(&setup.publish);
    args.home = args.home.take().or(setup.home.clone());
    args.container.image = args.container.image.take().or(setup.image.clone());
    args.container.mounts_working_folder = setup.image.is_some() && args.container.mount.is_empty();
}

fn warn_about(config: &Config) {
    for warning in config.warnings.iter().filter(|warning| !warning.about_clients) {
        warn!("{warning}");
    }
    config.notes.iter().for_each(|note| info!("{note}"));
    if config.store.is_some() {
        warn!("`store` is for `serve`; this run is logged to a folder");
    }
    policy_args::warn_of_ignored_proxy(config);
}

/// Chooses the sandbox's home. `named` is the value of `--home`.
fn home(named: Option<&Path>, config: &Config) -> Result<(Option<Home>, Option<File>), Failure> {
    let agent = config.agent.as_ref().map(|agent| agent.name);
    match named {
        Some(path) if path.as_os_str() == "private" => Ok((Some(Home::Private), None)),
        Some(path) if path.as_os_str() != "project" => Ok((Some(Home::Kept(path.into())), None)),
        None if agent.is_none() => Ok((None, None)),
        _ => {
            let (home, lock) =
                env::current_dir().and_then(|project| ProjectHome::open(&project, agent)).map_err(
                    |error| Failure::usage(format_args!("the project's home cannot be made: {error}")),
                )?;
            Ok((Some(Home::Kept(home.path)), Some(lock)))
        }
    }
}

fn isolation(args: &Args, home: Option<Home>, config: &Config) -> Result<Isolation, Failure> {
    if let Some(image) = &args.container.image {
        let mut options = container_options(image, args)?;
        if let Some(Home::Kept(home)) = home {
            agent::mount_home(&home, config.agent.as_ref(), &mut options)?;
        }
        return Ok(Isolation::Container(options));
    }
    // ssh needs it to trust a server.
    let known_hosts = env::home_dir().map(|home| home.join(".ssh/known_hosts"));
    let known_hosts = known_hosts.filter(|path| args.network.ssh_agent && path.is_file());
    Ok(Isolation::Process(ProcessOptions {
        write: args.write.clone(),
        read: args.read.iter().cloned().chain(known_hosts).collect(),
        home,
        scratch_size: args.scratch_size,
        scratch_dir: args.scratch_dir.clone(),
    }))
}

fn container_options(image: &str, args: &Args) -> Result<ContainerOptions, Failure> {
    let container = &args.container;
    let parse = |text: &String| {
        text.parse().map_err(|problem| Failure::usage(format_args!("--mount {text:?}: {problem}")))
    };
    let mut mounts: Vec<Mount> = container.mount.iter().map(parse).collect::<Result<_, _>>()?;
    let shared = Mount::in_place(container.mounts_working_folder, &args.read, &args.write);
    mounts.extend(shared.map_err(Failure::usage)?);
    Ok(ContainerOptions {
        image: image.into(),
        mounts,
        workdir: container.workdir.clone(),
        memory: container.memory,
        cpus: container.cpus,
        pids: container.pids,
        allow_unix_sockets: container.allow_unix_sockets,
    })
}

/// `None` also if it does not load, which is reported when it is used.
fn saved_policy() -> Option<Config> {
    let path = folders::saved_policy().filter(|path| path.is_file())?;
    let sources = Sources {
        config: Some(path),
        working_folder: env::current_dir().ok(),
        registries: Lookup::Known(Vec::new()),
        ..Sources::default()
    };
    let mut config = config::load(&sources).ok()?;
    server::confine(&mut config, false);
    Some(config)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn secrets_of(config: &Config) -> Vec<PathBuf> {
    let files = config.secret_sources().filter_map(|source| match source {
        Source::File(path) => Some(path),
        Source::Env(_) | Source::Command(_) | Source::Held(_) => None,
    });
    files.chain(&config.log.key).chain(&config.tls.ca).cloned().collect()
}

/// No message repeats a value, which may be secret.
fn passed_variables(flags: &[OsString]) -> Result<Vec<(String, OsString)>, Failure> {
    let mut variables = Vec::new();
    for flag in flags {
        let mut parts = flag.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default().to_string_lossy();
        values::variable_name(&name)
            .map_err(|problem| Failure::usage(format_args!("--pass-env {name:?} {problem}")))?;
        match parts.next().map(OsString::from).or_else(|| env::var_os(&*name)) {
            Some(value) => variables.push((name.into_owned(), value)),
            None => warn!("--pass-env {name}: the variable is not set"),
        }
    }
    Ok(variables)
}

/// Opens the control sockets. Only a failure of the flag's is an error, since the policy may be that of a
/// `serve`, which has its `control` open.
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
    let folder = folders::state()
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
