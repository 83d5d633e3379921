//! Running Podman.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::files::find_program;
use crate::sandbox::exec::sys;
use crate::wire::RunId;

/// The label that names the outgate process to which a container belongs.
const OWNER: &str = "outgate.owner";

pub struct Podman {
    /// Found once, before the command could put anything on `PATH`.
    program: PathBuf,
    host: Host,
}

/// A container, which is removed on drop.
pub struct Created {
    pub podman: Podman,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Host {
    cgroup_controllers: Option<Vec<String>>,
    service_is_remote: bool,
    security: Security,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Security {
    rootless: bool,
    seccomp_profile_path: PathBuf,
}

impl Podman {
    pub fn find() -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Info {
            host: Host,
        }
        let missing = || {
            Error::Unavailable(
                "--image needs Podman, which is not on PATH; install it, or leave --image out".into(),
            )
        };
        let program = find_program(Path::new("podman"), Path::new(".")).0.ok_or_else(missing)?;
        let mut podman = Self { program, host: Host::default() };
        podman.host = podman.json::<Info>(&["info", "--format=json"])?.host;
        if podman.host.service_is_remote {
            return Err(Error::Unavailable(
                "Podman is remote, and outgate must run on the container's host".into(),
            ));
        }
        Ok(podman)
    }

    pub fn is_rootless(&self) -> bool {
        self.host.security.rootless
    }

    pub fn seccomp_profile(&self) -> &Path {
        &self.host.security.seccomp_profile_path
    }

    /// Whether this user has a cgroup controller. Asking for a limit without it would fail the start.
    pub fn controls(&self, controller: &str) -> bool {
        self.host.cgroup_controllers.iter().flatten().any(|name| name == controller)
    }

    /// Removes the containers of outgate processes that have died. A failure here does not harm this run.
    pub fn collect_abandoned(&self) {
        let format = format!("--format={{{{.ID}}}} {{{{index .Labels \"{OWNER}\"}}}}");
        let listing =
            self.run(&["ps", "--all", &format!("--filter=label={OWNER}"), &format]).unwrap_or_default();
        for (id, owner) in listing.lines().filter_map(|line| line.split_once(' ')) {
            if owner.split_once('@').and_then(|(pid, _)| identity(pid)).as_deref() != Some(owner) {
                self.remove(id);
            }
        }
    }

    pub fn create(self, run: &RunId, flags: &[OsString], image: &str) -> Result<Created, Error> {
        let pid = std::process::id().to_string();
        let owner = identity(&pid).ok_or_else(|| Error::Unavailable("/proc cannot be read".into()))?;
        // Made first, so that an interrupted `create` is cleaned up too.
        let created = Created { podman: self, name: format!("outgate-{run}-{pid}") };
        let mut command = created.podman.command();
        command.arg("create").arg(format!("--name={}", created.name)).arg(format!("--label={OWNER}={owner}"));
        // It stays in outgate's process group and on its standard error: a pull is long, and may be interrupted.
        command.args(flags).args(["--", image]).stdin(Stdio::null()).stdout(Stdio::null());
        match command.status().context("Podman cannot be run")? {
            status if status.success() => Ok(created),
            _ => Err(Error::Unavailable(format!(
                "Podman could not make a container from {image:?}; its own message is above"
            ))),
        }
    }

    pub fn json<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T, Error> {
        // Not the parser's own message, which could quote the container's variables.
        let unknown = |_| {
            Error::Unavailable(format!(
                "the output of `podman {}` is in an unknown form",
                arguments.join(" ")
            ))
        };
        serde_json::from_str(&self.run(arguments)?).map_err(unknown)
    }

    fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String, Error> {
        let output =
            sys::in_own_session(self.command().args(arguments)).output().context("Podman cannot be run")?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let verb = arguments.first().map(|verb| verb.as_ref().to_string_lossy()).unwrap_or_default();
        let message = String::from_utf8_lossy(&output.stderr);
        let message: String = message.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
        Err(Error::Unavailable(format!("`podman {verb}` failed: {message}")))
    }

    fn remove(&self, container: &str) {
        let _ = self.run(&["rm", "--force", "--ignore", "--volumes", "--time=0", container]);
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // Some distributions mount their subscription's keys into every container.
        command.arg("--default-mounts-file=/dev/null");
        command
    }
}

impl Created {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs `podman ARGUMENTS… NAME`.
    pub fn run(&self, arguments: &[&str]) -> Result<String, Error> {
        self.podman.run(&[arguments, &[self.name()]].concat())
    }

    pub fn copy_in(&self, folder: &Path, to: &str) -> Result<(), Error> {
        let to = OsString::from(format!("{}:{to}", self.name));
        self.podman.run(&["cp".into(), folder.join(".").into_os_string(), to]).map(drop)
    }

    /// Starts the command. The client has a session of its own, so that outgate alone decides what a signal does.
    pub fn attach(&self) -> Result<Child, Error> {
        let mut command = self.podman.command();
        command.args([
            "start",
            "--attach",
            "--interactive",
            "--sig-proxy=false",
            "--detach-keys=",
            &self.name,
        ]);
        sys::in_own_session(&mut command).spawn().context("Podman cannot be run")
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        self.podman.remove(&self.name);
    }
}

/// A live process's id with the boot and the moment that it started in, which no later process shares.
fn identity(pid: &str) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let (state, started) = (fields.next()?, fields.nth(18)?);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    (state != "Z").then(|| format!("{pid}@{started}@{}", boot.trim()))
}
