//! Everything that init needs to know, worked out on the host.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::streams;
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::files::{
    Guards, Layout, Mounts, Repository, Scratch, View, Watch, find_program, owners,
};
use crate::sandbox::exec::job::{Home, Job, ProcessOptions};
use crate::sandbox::exec::trust::Roots;
use crate::sandbox::exec::variables::{self, Variables};

/// The sandbox's /dev is outgate's own, so it is the one place where files can be added whatever is shared.
pub const OWN_FOLDER: &str = "/dev/outgate";

/// The first that is still private holds the caches.
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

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
    pub overlays: Vec<OsString>,
    /// The scratch folder. Without one, the scratch space is in memory.
    pub scratch: Option<OsString>,
    /// The most bytes that a file system in memory may hold.
    pub memory_limit: u64,
    pub roots: Option<Roots>,
    /// Where to make the socket of `--ssh-agent`.
    pub ssh_agent: Option<OsString>,
    pub ttl: Option<Duration>,
    pub use_landlock: bool,
    /// Whether outgate is able to mediate the Unix sockets.
    pub can_mediate: bool,
    /// For the summary.
    #[serde(skip)]
    pub hints: Vec<String>,
}

impl Plan {
    /// Also returns its description for the log.
    pub fn new(
        job: &Job,
        options: &ProcessOptions,
        scratch: Option<&Scratch>,
        guards: &Guards,
        mut variables: Variables,
        watch: &mut Watch,
    ) -> Result<(Self, Value), Error> {
        let folder = env::current_dir().context("the working folder cannot be found")?;
        let mut writable = std::iter::once(&folder)
            .chain(&options.write)
            .map(|path| real_path(path))
            .collect::<Result<Vec<_>, _>>()?;
        let program = job.command.first().and_then(|name| find_program(Path::new(name), Path::new(".")).0);
        let mut layout = base_layout(&options.read, &writable)?;
        let temporary = TEMPORARY
            .map(Path::new)
            .into_iter()
            .find(|path| layout.layers.get(*path) == Some(&View::Private));
        let temporary = temporary.unwrap_or(Path::new(TEMPORARY[0]));
        let own_temporary = temporary.join(".outgate");
        let home = layout.add_home(
            &options.home,
            program.as_deref(),
            &own_temporary.join("home"),
            &guards.settings,
        )?;
        for path in &guards.settings.needed {
            if !layout.is_in_sight(path) {
                layout.layers.entry(path.clone()).or_insert(View::ReadOnly);
            }
        }
        for (name, text) in job.config.agent.iter().flat_map(|agent| &agent.files) {
            layout.layers.entry(home.join(name)).or_insert(View::File(format!("{text}\n")));
        }
        show_tools(&mut layout, program, &home);
        writable.iter().for_each(|folder| owners::warn_of_foreign_folder(folder));
        let repository = Repository::around(&folder);
        if let Some(repository) = &repository {
            writable.extend(repository.share(&mut layout));
            // The working folder is a mount of its own, and git would look no further.
            if repository.top != folder {
                variables.offer("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
            }
        }
        job.resolver_files().for_each(|(path, text)| replace_file(&mut layout, path, text));
        layout.guard(guards, watch)?;
        owners::copy_ssh_includes(&mut layout);
        let hints = repository.and_then(|repository| repository.hint(&layout)).into_iter().collect();
        let overlays = layout.overlays(&home, &Mounts::read()?);
        streams::check(&layout)?;

        if home.starts_with(&own_temporary) {
            variables.offer("HOME", home);
        }
        variables.inherit(job, |name| {
            variables::HOST.contains(&name) || variables::TERMINAL.contains(&name) || name.starts_with("LC_")
        });
        variables.trust(job, OWN_FOLDER);
        for (name, value) in &guards.settings.variables {
            variables.offer(name, value);
        }
        variables.offer("PWD", &folder);
        variables.offer("TMPDIR", temporary);
        let ssh_agent =
            job.network.ssh_agent.as_ref().map(|_| temporary.join(".outgate-ssh-agent").into_os_string());
        ssh_agent.iter().for_each(|path| variables.offer(variables::SSH_AGENT, path));
        move_caches(&mut layout, &mut variables, &own_temporary);

        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let description = json!({
            "isolation": "namespaces",
            // Its arguments may hold secrets.
            "program": job.command.first().map(|program| program.to_string_lossy()),
            "user": rustix::process::geteuid().as_raw(),
            "writable": writable.iter().map(text).collect::<Vec<_>>(),
            "home": match &options.home {
                Home::Overlay => "overlay".into(),
                Home::Private => "private".into(),
                Home::Kept(folder) => text(&real_path(folder)?),
            },
            "passed": variables.passed.keys().collect::<Vec<_>>(),
        });
        let plan = Self {
            command: job.command.clone(),
            variables: variables.all(),
            folder: folder.into(),
            layers: layout.layers.into_iter().map(|(path, view)| (path.into(), view)).collect(),
            overlays: overlays.into_iter().map(Into::into).collect(),
            scratch: scratch.map(|scratch| scratch.path().into()),
            memory_limit: options.scratch_size.min(total_memory() / MEMORY_SHARE),
            roots: None,
            ssh_agent,
            ttl: job.ttl,
            use_landlock: env::var_os("OUTGATE_LANDLOCK").is_none_or(|value| value != "off"),
            can_mediate: false,
            hints,
        };
        Ok((plan, description))
    }
}

fn base_layout(readable: &[PathBuf], writable: &[PathBuf]) -> Result<Layout, Error> {
    let mut layout = Layout::of_host();
    layout.layers.insert("/dev".into(), View::NOTHING);
    layout.layers.insert("/sys".into(), View::ReadOnly);
    for folder in TEMPORARY
        .map(PathBuf::from)
        .into_iter()
        .filter(|folder| folder.canonicalize().is_ok_and(|real| real == *folder))
    {
        layout.layers.insert(folder, View::Private);
    }
    for path in readable {
        layout.name(real_path(path)?, View::ReadOnly);
    }
    for path in writable {
        layout.name(path.clone(), View::Writable);
    }
    Ok(layout)
}

/// Programs in the host's /tmp would not be found in the sandbox's.
fn show_tools(layout: &mut Layout, program: Option<PathBuf>, home: &Path) {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let tools =
        env::var_os("VIRTUAL_ENV").map(PathBuf::from).into_iter().chain(env::split_paths(&search_path));
    for path in tools.chain(program).filter_map(|path| path.canonicalize().ok()) {
        if *layout.view(&path) == View::Private && !path.starts_with(home) {
            layout.layers.entry(path).or_insert(View::ReadOnly);
        }
    }
}

/// Where the file is missing, programs use defaults that serve as well.
fn replace_file(layout: &mut Layout, path: &str, text: String) {
    let Some(real) = Path::new(path).canonicalize().ok().filter(|real| layout.is_in_sight(real)) else {
        return;
    };
    // A mount lasts only until the host replaces the file, as resolvers do when the network changes. Theirs
    // lie in small folders, while freezing /etc would slow every start.
    if let Some(folder) = real.parent().filter(|folder| *folder != Path::new("/etc")) {
        layout.freeze(folder);
    }
    layout.layers.insert(real, View::Hidden(text));
}

fn total_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram.saturating_mul(system.mem_unit.into())
}

fn real_path(path: &Path) -> Result<PathBuf, Error> {
    let real =
        path.canonicalize().map_err(|error| Error::Usage(format!("{path:?} cannot be shared: {error}")))?;
    if real.starts_with("/proc") || real.starts_with("/sys") || real == Path::new("/dev") {
        return Err(Error::Unavailable(format!(
            "{real:?} is the kernel's, and sharing it would open the host; use another folder"
        )));
    }
    Ok(real)
}

/// Points each cache that would be read-only into `private`.
fn move_caches(layout: &mut Layout, variables: &mut Variables, private: &Path) {
    for (variable, in_home) in CACHES {
        let usual = env::var_os(variable).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(in_home)));
        let Some(usual) = usual.map(|path| path.canonicalize().unwrap_or(path)) else { continue };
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
