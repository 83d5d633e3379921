//! What to run, and in which sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::network::NetworkOptions;
use super::network::local_names::LocalNames;
use crate::config::ledger::Ledger;
use crate::config::{Config, Sources};
use crate::server::api::Socket;
use crate::wire::RunId;

pub struct Job {
    /// The log settings in here always name a folder.
    pub config: Config,
    /// Where `serve` would listen under the same policy.
    pub serve_ports: Vec<u16>,
    /// Where a reload finds the policy.
    pub sources: Sources,
    /// The sockets exist before the sandbox does, so that it can hide them.
    pub control: Vec<Socket>,
    pub ledger: Ledger,
    pub environment: String,
    pub run: RunId,
    pub labels: BTreeMap<String, String>,
    /// The program and its arguments. Never empty.
    pub command: Vec<OsString>,
    pub isolation: Isolation,
    pub network: NetworkOptions,
    /// Variables for the command, and their values.
    pub pass_env: Vec<(String, OsString)>,
    /// Each path that the command is given, as the user wrote it.
    pub shared_paths: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    /// The secrets of the user's saved policy, if this run has another.
    pub other_secrets: Vec<PathBuf>,
    pub allow_secrets_in_writable: bool,
    pub learn: Option<PathBuf>,
    pub ttl: Option<Duration>,
    pub reprove: Option<Duration>,
}

pub enum Isolation {
    Process(ProcessOptions),
    Container(ContainerOptions),
}

pub struct ProcessOptions {
    pub write: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    /// Without one, the home is private unless `read` or `write` names the user's own.
    pub home: Option<Home>,
    /// The size is in bytes.
    pub scratch_size: u64,
    pub scratch_dir: Option<PathBuf>,
}

/// What the command finds in the home folder.
#[derive(Clone)]
pub enum Home {
    /// The home has only toolchains and the user's settings. What the command writes there is thrown away.
    Private,
    /// This is like `Private`, but what the command writes stays in this folder.
    Kept(PathBuf),
}

pub struct ContainerOptions {
    pub image: String,
    pub mounts: Vec<Mount>,
    pub workdir: Option<PathBuf>,
    /// The limit is in bytes.
    pub memory: u64,
    pub cpus: f64,
    pub pids: u32,
    pub allow_unix_sockets: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// A real path on the host.
    pub source: PathBuf,
    pub destination: PathBuf,
    pub writable: bool,
    /// Whether this is the container's kept home, which only sandboxes use.
    pub is_home: bool,
}

impl FromStr for Mount {
    type Err = String;

    /// Parses `SOURCE[:DESTINATION][:ro|:rw]`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, writable) = match text.strip_suffix(":ro") {
            Some(paths) => (paths, false),
            None => (text.strip_suffix(":rw").unwrap_or(text), true),
        };
        let (source, destination) =
            paths.split_once(':').map_or((paths, None), |(source, rest)| (source, Some(rest)));
        if destination.is_some_and(|path| !path.starts_with('/') || path.contains(':')) {
            return Err("write SOURCE, SOURCE:/DESTINATION or SOURCE:/DESTINATION:ro".into());
        }
        let source = Path::new(source)
            .canonicalize()
            .map_err(|error| format!("{source:?} cannot be mounted: {error}"))?;
        let destination =
            destination.map_or_else(|| source.clone(), |path| Path::new(path).components().collect());
        Ok(Self { source, destination, writable, is_home: false })
    }
}

impl Job {
    pub(super) fn local_names(&self) -> LocalNames {
        match self.isolation {
            Isolation::Process(_) => LocalNames::of_host(),
            Isolation::Container(_) => LocalNames::of_container(),
        }
    }

    /// The files that lead the command's look-ups to outgate's resolver, and their text.
    pub(super) fn resolver_files(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.network.capture.map(|_| self.local_names().files()).into_iter().flatten()
    }

    /// Each variable of the job's own environment that holds a stand-in, and that stand-in.
    pub(super) fn stand_ins(&self) -> impl Iterator<Item = (&str, &str)> {
        let environment = self.config.policy.environment(&self.environment);
        let inspections = environment.into_iter().flat_map(|environment| environment.entries());
        let credentials = inspections.filter_map(|inspection| inspection.credential.as_ref());
        // The command gets a stand-in for a passed token only under the name that it was passed by.
        let credentials = credentials.filter(|credential| credential.from.passed_variable().is_none());
        credentials.filter_map(|credential| Some((credential.variable.as_deref()?, &*credential.stand_in)))
    }
}
