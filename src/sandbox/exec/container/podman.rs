//! Running Podman.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::files::find_program;
use crate::sandbox::exec::sys;
use crate::wire::RunId;
use crate::wire::text::printable;

/// All that Podman gets of outgate's environment: what it needs to find its settings, its storage and the
/// user's session.
pub const VARIABLES: [&str; 23] = [
    "PATH",
    "HOME",
    "USER",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "CONTAINERS_CONF",
    "CONTAINERS_CONF_OVERRIDE",
    "CONTAINERS_HELPER_BINARY_DIR",
    "CONTAINERS_REGISTRIES_CONF",
    "CONTAINERS_STORAGE_CONF",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "PODMAN_NO_PAUSE_PROCESS",
    "PODMAN_USERNS",
    "STORAGE_DRIVER",
    "STORAGE_OPTS",
    "_CONTAINERS_ROOTLESS_GID",
    "_CONTAINERS_ROOTLESS_UID",
    "_CONTAINERS_USERNS_CONFIGURED",
];
/// A pull gets these too, in either case. They may hold a login.
const PULL_VARIABLES: [&str; 7] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REGISTRY_AUTH_FILE",
    "DOCKER_CONFIG",
];

/// The label that names the outgate process to which a container belongs.
const OWNER: &str = "outgate.owner";
/// A folder that cannot exist.
const NO_HOOKS: &str = "/proc/no-hooks";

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
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Listed {
            names: [String; 1],
            labels: BTreeMap<String, String>,
        }
        let listing: Result<Vec<Listed>, _> =
            self.json(&["ps", "--all", &format!("--filter=label={OWNER}"), "--format=json"]);
        for Listed { names: [name], labels } in listing.unwrap_or_default() {
            let Some(owner) = labels.get(OWNER) else { continue };
            let pid = owner.split('@').next().unwrap_or_default();
            // An image can hand the label to a container that outgate did not make.
            let is_ours = name.starts_with("outgate-") && name.ends_with(&format!("-{pid}"));
            if is_ours && identity(pid).as_ref() != Some(owner) {
                self.remove(&name);
            }
        }
    }

    /// Pulls an image, and returns its id.
    pub fn pull(&self, image: &str) -> Result<String, Error> {
        let mut command = self.command();
        command.envs(
            env::vars_os()
                .filter(|(name, _)| PULL_VARIABLES.iter().any(|wanted| name.eq_ignore_ascii_case(wanted))),
        );
        // It stays in outgate's process group and on its standard error: a pull is long, and may be interrupted.
        command.args(["pull", "--", image]).stderr(Stdio::inherit());
        let output = command.output().context("Podman cannot be run")?;
        match String::from_utf8_lossy(&output.stdout).lines().next_back() {
            Some(id) if output.status.success() => Ok(id.into()),
            _ => Err(Error::Unavailable(format!(
                "Podman could not pull {image:?}; its own message is above. If the registry's login needs \
                 variables, run `podman pull` first"
            ))),
        }
    }

    /// The container gets `passed` by name, so that their values show on no command line.
    pub fn create(
        self,
        run: &RunId,
        flags: &[OsString],
        passed: &BTreeMap<String, OsString>,
        image: &str,
    ) -> Result<Created, Error> {
        let pid = std::process::id().to_string();
        let owner = identity(&pid).ok_or_else(|| Error::Unavailable("/proc cannot be read".into()))?;
        // The guard is made first, so that an interrupted `create` is cleaned up too.
        let created = Created { podman: self, name: format!("outgate-{run}-{pid}") };
        let mut command = created.podman.command();
        command.arg("create").arg(format!("--name={}", created.name)).arg(format!("--label={OWNER}={owner}"));
        command.args(flags);
        for (name, value) in passed {
            if VARIABLES.contains(&name.as_str()) {
                // These values can go on the command line, since they are no secrets, and Podman must keep
                // its own in its environment.
                command.arg([format!("--env={name}=").as_ref(), value.as_os_str()].join(OsStr::new("")));
            } else {
                command.arg(format!("--env={name}")).env(name, value);
            }
        }
        command.args(["--", image]).stdin(Stdio::null()).stdout(Stdio::null());
        match command.status().context("Podman cannot be run")? {
            status if status.success() => Ok(created),
            _ => Err(Error::Unavailable(
                "Podman could not make the container; its own message is above".into(),
            )),
        }
    }

    pub fn json<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T, Error> {
        // The parser's own message is not used, since it could quote the container's variables.
        let unknown = |_| {
            Error::Unavailable(format!(
                "the output of `podman {}` is in an unknown form",
                arguments.join(" ")
            ))
        };
        serde_json::from_str(&self.run(arguments)?).map_err(unknown)
    }

    fn run(&self, arguments: &[&str]) -> Result<String, Error> {
        self.run_with_input(arguments, Stdio::null())
    }

    fn run_with_input(&self, arguments: &[&str], input: Stdio) -> Result<String, Error> {
        let output = sys::in_own_session(self.command().args(arguments).stdin(input))
            .output()
            .context("Podman cannot be run")?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let verb = arguments.first().unwrap_or(&"");
        let message = String::from_utf8_lossy(&output.stderr);
        Err(Error::Unavailable(format!("`podman {verb}` failed: {}", printable(message.trim()))))
    }

    fn remove(&self, container: &str) {
        let _ = self.run(&["rm", "--force", "--ignore", "--volumes", "--time=0", container]);
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        // An image's variables and annotations can set off a hook, such as one that adds devices.
        command.arg(format!("--hooks-dir={NO_HOOKS}"));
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

    /// Unpacks a tar archive at the container's root. Podman resolves any other destination through the
    /// image's links and into the mounts, where it would write even to a read-only one.
    pub fn unpack(&self, archive: fs::File) -> Result<(), Error> {
        self.podman.run_with_input(&["cp", "-", &format!("{}:/", self.name)], archive.into()).map(drop)
    }

    /// The client that starts the command. It has a session of its own, so that outgate alone decides what a signal does.
    pub fn attach(&self) -> Command {
        let mut command = self.podman.command();
        command.args([
            "start",
            "--attach",
            "--interactive",
            "--sig-proxy=false",
            "--detach-keys=",
            &self.name,
        ]);
        sys::in_own_session(&mut command);
        command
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
    let state = fields.next()?;
    let started = fields.nth(18)?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    (state != "Z").then(|| format!("{pid}@{started}@{}", boot.trim()))
}
