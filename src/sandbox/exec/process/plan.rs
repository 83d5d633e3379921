//! Everything that init needs to know, worked out on the host.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sight::Files;
use crate::sandbox::exec::files::{Guards, Layout, Scratch, View};
use crate::sandbox::exec::job::{Job, ProcessOptions};
use crate::sandbox::exec::terminal::Streams;
use crate::sandbox::exec::trust::Roots;
use crate::sandbox::exec::variables::{self, Variables};

/// The sandbox's /dev is outgate's own, so it is the one place where files can be added whatever is shared.
pub const OWN_FOLDER: &str = "/dev/outgate";

/// A file system in memory may take this fraction of the machine's.
const MEMORY_SHARE: u64 = 4;

/// Caches that package managers cannot work without: the variable that moves each, and its place in the home folder.
const CACHES: [(&str, &str); 4] = [
    ("XDG_CACHE_HOME", ".cache"),
    ("npm_config_cache", ".npm"),
    ("CARGO_HOME", ".cargo"),
    ("GOMODCACHE", "go/pkg/mod"),
];

/// Paths are `OsString`s, which can be serialised even when they are not UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub folder: OsString,
    pub layers: Vec<(OsString, View)>,
    pub pins: Vec<OsString>,
    /// The scratch folder. Without one, the scratch space is in memory.
    pub scratch: Option<OsString>,
    /// The most bytes that a file system in memory may hold.
    pub memory_limit: u64,
    pub roots: Option<Roots>,
    /// Where to make the socket of `--ssh-agent`.
    pub ssh_agent: Option<OsString>,
    pub ttl: Option<Duration>,
    /// With this, the sandbox gets a terminal of its own.
    pub terminal: Option<Streams>,
    pub use_landlock: bool,
    /// Whether outgate is able to mediate the Unix sockets.
    pub can_mediate: bool,
}

impl Plan {
    /// Makes the plan, and its description for the log. The layers and pins are left for when the shield has
    /// added its own.
    pub fn new(
        job: &Job,
        options: &ProcessOptions,
        scratch: Option<&Scratch>,
        guards: &Guards,
        mut variables: Variables,
        files: &mut Files,
    ) -> (Self, Value) {
        let Files { layout, folder, home, temporary, .. } = files;
        let own_temporary = temporary.join(".outgate");
        if home.starts_with(&own_temporary) {
            variables.offer("HOME", &*home);
        }
        variables.inherit(job, |name| {
            variables::HOST.contains(&name) || variables::TERMINAL.contains(&name) || name.starts_with("LC_")
        });
        for (name, value) in &guards.settings.variables {
            variables.offer(name, value);
        }
        variables.trust(job, OWN_FOLDER);
        variables.offer("PWD", &*folder);
        variables.offer("TMPDIR", *temporary);
        // The working folder is a mount of its own, and git would look no further for the repository around it.
        if !folder.join(".git").exists() {
            variables.offer("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
        }
        let ssh_agent =
            job.network.ssh_agent.as_ref().map(|_| temporary.join(".outgate-ssh-agent").into_os_string());
        if let Some(path) = &ssh_agent {
            variables.offer(variables::SSH_AGENT, path);
        }
        move_caches(layout, &mut variables, home, &own_temporary);

        let mut description = json!({
            "isolation": "namespaces",
            // Only the program is recorded, since its arguments may hold secrets.
            "program": job.command.first().map(|program| program.to_string_lossy()),
            "user": rustix::process::geteuid().as_raw(),
            "passed": variables.passed.keys().collect::<Vec<_>>(),
        });
        if let (Value::Object(description), Value::Object(more)) = (&mut description, files.describe()) {
            description.extend(more);
        }
        let plan = Self {
            command: job.command.clone(),
            variables: variables.all(),
            folder: files.folder.clone().into(),
            layers: Vec::new(),
            pins: Vec::new(),
            scratch: scratch.map(|scratch| scratch.path().into()),
            memory_limit: options.scratch_size.min(total_memory() / MEMORY_SHARE),
            roots: None,
            ssh_agent,
            ttl: job.ttl,
            terminal: Streams::find(),
            use_landlock: env::var_os("OUTGATE_LANDLOCK").is_none_or(|value| value != "off"),
            can_mediate: false,
        };
        (plan, description)
    }
}

fn total_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram.saturating_mul(system.mem_unit.into())
}

/// Keeps each cache where the user has it if the command can write there. Otherwise it goes to its usual place in
/// `home`, or if that is read-only into `private`.
fn move_caches(layout: &mut Layout, variables: &mut Variables, home: &Path, private: &Path) {
    for (variable, in_home) in CACHES {
        let chosen = env::var_os(variable).map(PathBuf::from).map(|path| path.canonicalize().unwrap_or(path));
        let usual = chosen.filter(|path| layout.is_writable(path)).unwrap_or_else(|| home.join(in_home));
        if layout.view(&usual).takes_writes() {
            variables.offer(variable, usual);
            continue;
        }
        let moved = private.join(in_home.trim_start_matches('.'));
        // Cargo keeps its mirrors in the same folder as its cache.
        if variable == "CARGO_HOME" {
            let settings = ["config.toml", "config"].into_iter().filter(|name| usual.join(name).is_file());
            layout
                .layers
                .extend(settings.map(|name| (moved.join(name), View::Link(usual.join(name).into()))));
        }
        variables.offer(variable, moved);
    }
}
