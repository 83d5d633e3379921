//! `outgate exec`: one confined, proven and recorded run.

#[cfg(target_os = "linux")]
mod agent;
#[cfg(target_os = "linux")]
mod job;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod summary;

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::Ipv4Net;

use super::Failure;
use super::policy_args::PolicyArgs;
use super::run_rules::StopOnArgs;
use crate::config::values;
use crate::sandbox::UNAVAILABLE;
use crate::wire::{Reason, RunId};

#[derive(clap::Args)]
#[command(override_usage = "outgate exec [POLICY] [OPTIONS] -- COMMAND...")]
#[command(
    after_help = "Exit status: the command's own; 1 with --fail-on-refusal; 123 after a tripwire; 124 if --ttl ran out; \
                  137 after `run stop`; 125 if the sandbox could not be made or did not hold; \
                  2 for bad usage or policy."
)]
pub struct Args {
    /// The command to run, after --
    #[arg(last = true, required_unless_present_any = ["netns_helper", "remove_scratch"], value_name = "COMMAND")]
    command: Vec<OsString>,
    /// The policy's environment [default: the one whose `projects` hold the working folder, or else `default`]
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// End the command and all that it started after this long, such as 90m
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    ttl: Option<Duration>,
    /// Prove the boundary again this often. A failure ends the run
    #[arg(long, value_name = "INTERVAL", value_parser = values::duration)]
    reprove: Option<Duration>,
    /// Let a command that you trust reach any public host, and add the rules that it needed to FILE
    #[arg(long, value_name = "FILE")]
    learn: Option<PathBuf>,
    /// Exit with 1 if the command succeeds although a request was refused
    #[arg(long)]
    fail_on_refusal: bool,
    #[command(flatten)]
    stop_on: StopOnArgs,
    /// Give the command this variable, with your value or the one given. May be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    pass_env: Vec<OsString>,
    /// Let the command write here, beside the working folder. May be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "image")]
    write: Vec<PathBuf>,
    /// Show this to the command, read-only. `--read .` makes the working folder read-only. May be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "image")]
    read: Vec<PathBuf>,
    /// `project` keeps a home for this working folder, and DIR keeps one there [default: private, which is thrown away]
    #[arg(long, value_name = "private|project|DIR")]
    home: Option<PathBuf>,
    /// How much the command may put in /tmp, /var/tmp and its home
    #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = size, conflicts_with = "image")]
    scratch_size: u64,
    /// The folder that holds those files during the run [default: /var/tmp]
    #[arg(long, value_name = "DIR", conflicts_with = "image")]
    scratch_dir: Option<PathBuf>,
    /// Hide a file or folder from the command. May be repeated
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Start although a key or a credential's file lies in a writable folder, where a new version of it would be seen
    #[arg(long)]
    allow_secrets_in_writable: bool,
    /// Serve the control API on this Unix socket too. `grant`, `ask`, `run` and `reload` find the run without it
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Serve the console here, such as 127.0.0.1:8890
    #[arg(long, value_name = "ADDR", value_parser = values::listener)]
    console: Option<std::net::SocketAddr>,
    /// Print the summary as JSON. It still goes to standard error, as the last line
    #[arg(long)]
    json: bool,
    /// Print only refusals, held changes, lost work and errors
    #[arg(short, long, conflicts_with = "json")]
    pub quiet: bool,
    /// The descriptor on which outgate talks to this process, its helper
    #[arg(long, hide = true, exclusive = true)]
    netns_helper: Option<i32>,
    /// The descriptor of the scratch folder that this process is to remove
    #[arg(long, hide = true, exclusive = true)]
    remove_scratch: Option<i32>,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    container: ContainerArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct NetworkArgs {
    /// Let localhost:PORT reach that port on the host's loopback. May be repeated
    #[arg(long, value_name = "PORT", value_parser = values::port)]
    host_port: Vec<u16>,
    /// Show a server of the command's on the host's loopback. May be repeated
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_parser = values::port_pair)]
    publish: Vec<(u16, u16)>,
    /// Let the command sign with your SSH agent's keys, which it cannot read
    #[arg(long)]
    ssh_agent: bool,
    /// Serve only the programs that use the proxy variables. Others fail, and are not logged
    #[arg(long)]
    no_capture: bool,
    /// The addresses that stand in for names inside the sandbox
    // No registry marks the default as special, so programs' own address guards accept it.
    #[arg(long, value_name = "CIDR", default_value = "28.0.0.0/12", value_parser = capture_range, conflicts_with = "no_capture")]
    capture_range: Ipv4Net,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
struct LogArgs {
    /// The run's id [default: a new one]
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// The log folder [default: the policy's, or $XDG_STATE_HOME/outgate]
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Sign the log with this key, from `outgate keygen`
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A label for the run's first record. May be repeated
    #[arg(long, value_name = "K=V")]
    label: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Container")]
struct ContainerArgs {
    /// Run the command in a Podman container made from this image
    #[arg(long)]
    image: Option<String>,
    /// Share a file or folder, writable unless :ro is given. May be repeated
    #[arg(long, value_name = "SOURCE[:DEST][:ro]", requires = "image")]
    mount: Vec<String>,
    /// Where the command starts [default: the working folder if it is mounted, or else the image's]
    #[arg(long, value_name = "DIR", requires = "image")]
    workdir: Option<PathBuf>,
    /// The memory limit
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = size, requires = "image")]
    memory: u64,
    /// The CPU limit, in cores
    #[arg(long, value_name = "N", default_value = "2", value_parser = cores, requires = "image")]
    cpus: f64,
    /// The limit on processes and threads
    #[arg(long, alias = "pids-limit", value_name = "N", default_value = "2048", value_parser = values::count, requires = "image")]
    pids: u32,
    /// Let the command use Unix sockets although it has mounts, and so reach any of the host's that lie in them
    #[arg(long, requires = "image")]
    allow_unix_sockets: bool,
    /// A saved set-up has no key for mounts, so its image gets the working folder.
    #[arg(skip)]
    mounts_working_folder: bool,
}

#[cfg(target_os = "linux")]
pub use linux::run;

#[cfg(not(target_os = "linux"))]
pub fn run(_: Args) -> super::Outcome {
    Err(unavailable("`exec` needs Linux. Elsewhere, use the set-up in docs/guides/deploy.md"))
}

fn unavailable(why: impl Display) -> Failure {
    Failure::with_status(UNAVAILABLE, format_args!("{}: {why}", Reason::SandboxUnavailable.code()))
}

fn capture_range(text: &str) -> Result<Ipv4Net, &'static str> {
    let is_usable = |range: &Ipv4Net| {
        (8..=24).contains(&range.prefix_len()) && matches!(range.addr().octets()[0], 1..=126 | 128..=223)
    };
    let range = text.parse().ok().filter(is_usable).map(|range| range.trunc());
    range.ok_or("write an IPv4 range from /8 to /24 that is neither loopback nor multicast, as 198.18.0.0/15")
}

/// Container engines and tmpfs read zero as no limit.
fn size(text: &str) -> Result<u64, String> {
    values::size(text)
        .and_then(|bytes| if bytes > 0 { Ok(bytes) } else { Err("write a size above zero, as 2GiB".into()) })
}

fn cores(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|cores| (0.01..=4096.0).contains(cores))
        .ok_or("write a number from 0.01 to 4096, as 1.5")
}
