//! Finding the hosts of the user's package managers, by watching each through a proxy in report mode.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use tracing::info;
use url::Url;

use super::managers::{self, Fetch};
use crate::audit::read::{Entry, EventKind};
use crate::audit::{self, Why};
use crate::config::registries::settings::Settings;
use crate::config::registries::{Finding, Gap, Inside, Kind, Registry, WayOut};
use crate::config::{self, DEFAULT_ENVIRONMENT, Sources};
use crate::policy::{Environment, Mode, Policy};
use crate::report;
use crate::server::{self, PolicyFiles, Server, SingleRun};
use crate::wire::Target;

/// apt reads every index, which takes a while on a slow line.
const PATIENCE: Duration = Duration::from_secs(120);
/// A second manager of a kind mostly goes where the first does.
const PATIENCE_WITH_OTHERS: Duration = Duration::from_secs(20);
const SCRATCH: &str = ".outgate-search-";
const POLL: Duration = Duration::from_millis(10);

type Fallible<T> = Result<T, Box<dyn Error>>;

struct Search<'a> {
    settings: &'a Settings,
    way_out: &'a WayOut,
    shows_errors: bool,
}

/// This is for the first use of a preset, where the managers' errors would be taken for the command's.
pub fn quietly(settings: &Settings, way_out: &WayOut) -> Finding {
    Search { settings, way_out, shows_errors: false }.run()
}

pub fn aloud(settings: &Settings, way_out: &WayOut) -> Finding {
    Search { settings, way_out, shows_errors: true }.run()
}

impl Search<'_> {
    fn run(&self) -> Finding {
        let kind = self.settings.kind;
        info!(
            "finding the hosts of the preset {kind}: {} fetches one small package",
            self.settings.programs[0].0
        );
        let mut finding = Finding::new(kind, Vec::new(), None);
        if let Err(error) = self.watch_all(&mut finding) {
            finding.gap = Some(Gap::Failed(format!("its hosts cannot be looked for: {error}")));
        }
        finding
    }

    fn watch_all(&self, finding: &mut Finding) -> Fallible<()> {
        // Cargo reads settings from every folder above its own, and anyone can write to /tmp.
        let home = env::home_dir().ok_or("there is no home folder")?;
        remove_abandoned(&home);
        let scratch =
            tempfile::Builder::new().prefix(&format!("{SCRATCH}{}-", std::process::id())).tempdir_in(home)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        for (index, (name, program)) in self.settings.programs.iter().enumerate() {
            let [folder, log] = [name, "log"].map(|name| scratch.path().join(name));
            fs::create_dir(&folder)?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let proxy = format!("http://{}", listener.local_addr()?);
            let fetch = managers::prepare(name, self.settings, &folder, &proxy)?;
            let server = runtime.block_on(self.start_proxy(listener, &log))?;
            let deadline = Instant::now() + if index == 0 { PATIENCE } else { PATIENCE_WITH_OTHERS };
            if !self.fetch(program, &folder, &fetch, &proxy, deadline) && index == 0 {
                finding.gap = Some(Gap::Unfinished);
            }
            let run = server.run_id().clone();
            runtime.block_on(server.stop(Why::Exited))?;
            let mut is_first = true;
            report::read_run(&log, &run, |entry| add_host(finding, entry, &mut is_first))?;
        }
        if !finding.inside.is_empty() {
            finding.gap = Some(Gap::Unfinished);
        }
        Ok(())
    }

    /// It lets any public host through, on any port. The guard stays on.
    async fn start_proxy(&self, listener: TcpListener, log: &Path) -> Fallible<Server> {
        let WayOut { dns, parent, exceptions, block } = self.way_out.clone();
        let ports = (1..=u16::MAX).collect();
        let environment =
            Environment { mode: Mode::Report, ports, exceptions, ..Environment::new(DEFAULT_ENVIRONMENT) };
        let mut config = config::load(&Sources::default())?;
        config.policy = Policy::new(vec![environment], block).behind(parent);
        config.dns = dns;
        config.log.dir = Some(log.into());
        server::confine(&mut config, false);
        let run = SingleRun {
            config,
            files: PolicyFiles::new(Sources::default(), Vec::new()),
            control: Vec::new(),
            run: audit::new_run_id(),
            labels: Default::default(),
            environment: DEFAULT_ENVIRONMENT.into(),
            expires: None,
            listener,
        };
        run.start().await
    }

    /// Whether every step succeeded. Each runs with the user's settings, and with nothing of the project's.
    fn fetch(
        &self,
        program: &Path,
        folder: &Path,
        Fetch { steps, variables }: &Fetch,
        proxy: &str,
        deadline: Instant,
    ) -> bool {
        let succeeds = |arguments: &Vec<String>| {
            let mut command = Command::new(program);
            command.args(arguments).current_dir(folder).env_clear().envs(&self.settings.variables);
            command.env("PATH", env::join_paths(&self.settings.search_path).unwrap_or_default());
            for name in ["http_proxy", "https_proxy", "all_proxy"] {
                command.env(name, proxy).env(name.to_uppercase(), proxy);
            }
            command.env_remove("no_proxy").env_remove("NO_PROXY").envs(variables.iter().cloned());
            let errors = if self.shows_errors { Stdio::inherit() } else { Stdio::null() };
            succeeds_by(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors), deadline)
        };
        // A step after a failed one may still show a host.
        steps.iter().filter(|step| !succeeds(step)).count() == 0
    }
}

/// A search that was interrupted has left its folder.
fn remove_abandoned(home: &Path) {
    for entry in home.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner =
            name.to_str().and_then(|name| name.strip_prefix(SCRATCH)?.split('-').next()?.parse().ok());
        if owner.and_then(Pid::from_raw).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// tokio would install a handler for SIGCHLD, which `exec` must not have when it starts its sandbox.
fn succeeds_by(command: &mut Command, deadline: Instant) -> bool {
    let Ok(mut child) = command.spawn() else { return false };
    while Instant::now() < deadline && matches!(child.try_wait(), Ok(None)) {
        thread::sleep(POLL);
    }
    let _ = child.kill();
    child.wait().is_ok_and(|status| status.success())
}

/// A manager asks its index before any other host.
fn add_host(finding: &mut Finding, Entry { record, .. }: &Entry<'_>, is_first: &mut bool) {
    let (EventKind::Decision, Some(host), Some(reason)) = (record.event, &record.host, record.code()) else {
        return;
    };
    let Some(target) = host.parse().ok().zip(record.port).map(|(host, port)| Target { host, port }) else {
        return;
    };
    let scheme = if record.method.as_deref() == Some("CONNECT") { "https" } else { "http" };
    let index = std::mem::take(is_first) && finding.kind != Kind::Apt;
    let path = if index && finding.kind == Kind::Pypi { "simple" } else { "" };
    let url = Url::parse(&format!("{scheme}://{target}/{path}"));
    finding.registries.extend(url.map(|url| Registry { preset: finding.kind, url, index }));
    if reason.is_address() && !finding.inside.iter().any(|inside| inside.target == target) {
        let address = record
            .address
            .as_deref()
            .map(|text| text.parse().map_or(text.into(), |socket: SocketAddr| socket.ip().to_string()));
        finding.inside.push(Inside { address: address.unwrap_or_else(|| target.host.to_string()), target });
    }
}
