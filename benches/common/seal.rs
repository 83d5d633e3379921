//! New namespaces whose only link is `lo`: no packet can leave, and no process outlives the run.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use rustix::process::{Pid, Resource, Rlimit, geteuid, getppid, getrlimit, setrlimit};

use super::{ensure, output};

/// Public addresses, so that origins pass the address guard without an exception. A `local` route
/// delivers them to `lo` without making them the host's own addresses, which the guard would refuse.
const ORIGINS: &str = "93.184.216.32/30";
pub const ORIGIN: Ipv4Addr = Ipv4Addr::new(93, 184, 216, 33);
pub const SECOND_ORIGIN: Ipv4Addr = Ipv4Addr::new(93, 184, 216, 34);

const INSIDE: &str = "OUTGATE_BENCH_INSIDE";
const SCRATCH: &str = "/dev/shm";

/// All of these belong to the network namespace.
const SYSCTLS: [(&str, &str); 5] = [
    ("core/somaxconn", "8192"),
    ("ipv4/tcp_max_syn_backlog", "8192"),
    ("ipv4/ip_local_port_range", "10000 65000"),
    // Always allowed. BBR's pacing halves the speed of loopback.
    ("ipv4/tcp_congestion_control", "reno"),
    // No TIME_WAIT, or the search for a free port is what gets measured.
    ("ipv4/tcp_max_tw_buckets", "0"),
];

/// Proof that this process is sealed. Whatever sends packets asks for it.
#[derive(Clone, Copy)]
pub struct Sealed(());

/// Starts this program again in new namespaces, and returns only there. Call it first.
///
/// Inside, the system's DNS server is 127.0.0.1 and the descriptor limit is at its highest.
pub fn enter() -> io::Result<Sealed> {
    if env::var_os(INSIDE).is_none() {
        ensure(geteuid().is_root(), "this benchmark makes namespaces, so it needs root")?;
        return Err(restart()?);
    }
    let fresh = getppid() == Some(Pid::INIT) && run("ip -o link show up")?.is_empty();
    ensure(fresh, "not in fresh namespaces: unset OUTGATE_BENCH_INSIDE")?;
    let routes = run("ip route show table all")?;
    ensure(routes.is_empty(), "this network has a route, so nothing will be sent")?;

    run("ip link set lo up")?;
    run(&format!("ip route add local {ORIGINS} dev lo"))?;
    for (name, value) in SYSCTLS {
        fs::write(Path::new("/proc/sys/net").join(name), value)?;
    }
    run(&format!("mount -t tmpfs bench {SCRATCH}"))?;
    for (name, text) in [("resolv.conf", "nameserver 127.0.0.1\n"), ("hosts", "127.0.0.1 localhost\n")] {
        fs::write(Path::new(SCRATCH).join(name), text)?;
        run(&format!("mount --bind {SCRATCH}/{name} /etc/{name}"))?;
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    Ok(Sealed(()))
}

impl Sealed {
    /// A tmpfs that goes away with the run.
    pub fn scratch(self) -> &'static Path {
        Path::new(SCRATCH)
    }
}

/// A shell is process 1: it reaps orphans, and leaves the benchmark open to Ctrl-C.
fn restart() -> io::Result<io::Error> {
    let error = Command::new("unshare")
        .args(["--net", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .args(["sh", "-c", r#""$@"; exit $?"#, "sh"])
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(INSIDE, "1")
        .exec();
    Ok(io::Error::other(format!("cannot run unshare (from util-linux): {error}")))
}

fn run(line: &str) -> io::Result<String> {
    let mut words = line.split(' ');
    output(Command::new(words.next().unwrap_or_default()).args(words))
}
