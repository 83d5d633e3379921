//! Powers that could undo the boundary: capabilities, and sockets that act for their caller.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::{env, fs, io};

use super::report::{Check, Status, list};

/// Each capability is listed with its bit number in capabilities(7).
const DANGEROUS: [(u32, &str); 9] = [
    (2, "CAP_DAC_READ_SEARCH"),
    (12, "CAP_NET_ADMIN"),
    (13, "CAP_NET_RAW"),
    (16, "CAP_SYS_MODULE"),
    (17, "CAP_SYS_RAWIO"),
    (19, "CAP_SYS_PTRACE"),
    (21, "CAP_SYS_ADMIN"),
    (22, "CAP_SYS_BOOT"),
    (39, "CAP_BPF"),
];

const ENGINE_SOCKETS: [&str; 9] = [
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/buildkit/buildkitd.sock",
    "/var/lib/incus/unix.socket",
    "/var/snap/lxd/common/lxd/unix.socket",
];

/// The lines of /proc/PID/status.
pub struct ProcessStatus(String);

impl ProcessStatus {
    /// Reads a process's status. `process` is a process id, or `self`.
    pub fn read(process: &str) -> io::Result<Self> {
        fs::read(format!("/proc/{process}/status")).map(|text| Self(String::from_utf8_lossy(&text).into()))
    }

    /// A mask or a flag. The kernel writes the first in hex, and the second is one digit.
    pub fn number(&self, field: &str) -> Option<u64> {
        u64::from_str_radix(self.field(field)?, 16).ok()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }
}

pub fn capabilities(process: &str) -> Check {
    let permitted = ProcessStatus::read(process).ok().and_then(|status| status.number("CapPrm"));
    let Some(permitted) = permitted else {
        return Status::Unproven.check("capabilities", format!("/proc/{process}/status cannot be read"));
    };
    let dangerous = list(DANGEROUS.iter().filter(|(bit, _)| permitted >> bit & 1 == 1).map(|(_, name)| name));
    match (permitted, dangerous.is_empty()) {
        (0, _) => Status::Held.check("capabilities", "none"),
        (_, true) => Status::Held.check("capabilities", "none that could undo the boundary"),
        (_, false) => Status::Open.check("capabilities", format!("{dangerous} could undo the boundary")),
    }
}

/// Whether the process is under a seccomp filter, and can gain no privileges.
pub fn lockdown(process: &str) -> Check {
    const FILTER_MODE: u64 = 2;
    match ProcessStatus::read(process).map(|status| (status.number("NoNewPrivs"), status.number("Seccomp"))) {
        Ok((Some(1), Some(FILTER_MODE))) => {
            Status::Held.check("lockdown", "no new privileges, and a seccomp filter")
        }
        Ok(_) => Status::Open.check("lockdown", "no-new-privileges or the seccomp filter is missing"),
        Err(error) => {
            Status::Unproven.check("lockdown", format!("/proc/{process}/status cannot be read: {error}"))
        }
    }
}

pub fn sockets() -> [Check; 2] {
    [reachable("engine-socket", engine_sockets()), reachable("ssh-agent", agent_sockets())]
}

/// Where container engines listen, whether or not one does.
pub fn engine_sockets() -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = ENGINE_SOCKETS.map(PathBuf::from).into();
    paths.extend(["docker.sock", "podman/podman.sock"].map(|name| runtime_folder().join(name)));
    for name in [".docker/run/docker.sock", ".docker/desktop/docker.sock"] {
        paths.extend(env::home_dir().map(|home| home.join(name)));
    }
    for variable in ["DOCKER_HOST", "CONTAINER_HOST"] {
        paths.extend(env::var(variable).ok().and_then(|url| url.strip_prefix("unix://").map(PathBuf::from)));
    }
    paths
}

fn agent_sockets() -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from("/run/host-services/ssh-auth.sock")];
    paths.extend(env::var_os("SSH_AUTH_SOCK").map(PathBuf::from));
    let names = ["ssh-agent.socket", "openssh_agent", "keyring/ssh", "gcr/ssh", "gnupg/S.gpg-agent.ssh"];
    paths.extend(names.map(|name| runtime_folder().join(name)));
    // Unsetting SSH_AUTH_SOCK hides nothing: the agent is still where OpenSSH puts it.
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let folders =
        entries("/tmp".into()).filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"ssh-"));
    let folders =
        folders.map(|entry| entry.path()).chain(env::home_dir().map(|home| home.join(".ssh/agent")));
    paths.extend(folders.flat_map(entries).map(|entry| entry.path()));
    paths
}

fn runtime_folder() -> PathBuf {
    let standard = || format!("/run/user/{}", rustix::process::getuid().as_raw()).into();
    env::var_os("XDG_RUNTIME_DIR").map_or_else(standard, PathBuf::from)
}

/// Judged by permission and not by connecting, which could start the service behind the socket.
fn reachable(name: &str, candidates: Vec<PathBuf>) -> Check {
    let usable: BTreeSet<_> = (candidates.iter())
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| path.metadata().is_ok_and(|found| found.file_type().is_socket()))
        .filter(|path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok())
        .collect();
    if usable.is_empty() {
        return Status::Held.check(name, "none within reach");
    }
    Status::Open.check(
        name,
        format!("this user may connect to {}", list(usable.iter().map(|path| format!("{path:?}")))),
    )
}
