//! The paths that need more than being read-only by default.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use super::named::planted;
use super::paths::{entries, find_program, is_program, make_folder};
use super::scratch::Scratch;
use super::stores;
use crate::config::folders;
use crate::config::ledger::Ledger;
use crate::policy::inspect::Source;
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::homes::ProjectHome;
use crate::sandbox::exec::job::{Isolation, Job};
use crate::sandbox::exec::settings::Settings;
use crate::server::api::RuntimeFolder;

/// The variables that tell a shell or an interpreter where to look for code.
const SEARCH_PATHS: [(&str, &str); 6] = [
    ("PATH", "on the PATH of a notify or credential command"),
    ("PYTHONPATH", "on the PYTHONPATH of a notify or credential command"),
    ("NODE_PATH", "on the NODE_PATH of a notify or credential command"),
    ("PERL5LIB", "on the PERL5LIB of a notify or credential command"),
    ("RUBYLIB", "on the RUBYLIB of a notify or credential command"),
    ("LD_LIBRARY_PATH", "on the LD_LIBRARY_PATH of a notify or credential command"),
];

pub struct Guards {
    pub(super) all: Vec<Guard>,
    pub(super) allow_secrets_in_writable: bool,
    pub settings: Settings,
}

pub struct Guard {
    pub path: PathBuf,
    pub kind: Kind,
    /// What to call it in a message.
    pub what: &'static str,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    /// outgate's own: hidden under every name that it has and in every version, whatever the flags say.
    Secret,
    /// A secret that is not there yet.
    MissingSecret,
    /// The log's state, or a control socket. Neither holds a secret, so they are hidden without a search for
    /// hard links or other versions.
    State,
    /// May be read, but never changed or replaced.
    Fixed,
    /// A folder that holds only the policy's files. Where it can be made read-only as a whole, they need no mounts
    /// of their own, and so can be replaced from outside.
    Shelter,
    /// This is outgate's program. It is guarded like `Fixed`, but while it runs the kernel keeps it from
    /// being written under any name.
    Running,
    /// A place on `PATH` that is tried before the real program's, so that nothing may be put there.
    Shadowable,
    /// A folder from which a command that outgate runs may load files that nobody has named. It cannot be
    /// guarded, so it must not be writable.
    Surroundings,
    /// The user named the path with `--hide`.
    Hidden,
    /// A credential store, hidden unless a flag names it. The text stands in for a file.
    Store(String),
    /// This is guarded like a credential store, but is so seldom replaced, or so harmlessly, that it is not
    /// watched.
    System,
}

impl Guards {
    /// Also makes the folders that the proxy will write to, since only what exists can be guarded.
    pub fn gather(job: &Job) -> Result<Self, Error> {
        let config = &job.config;
        let folder = env::current_dir().context("the working folder cannot be found")?;
        let settings = Settings::of_user(&folder);
        let mut guards =
            Self { all: Vec::new(), allow_secrets_in_writable: job.allow_secrets_in_writable, settings };
        for (path, text) in guards.settings.stand_ins.clone() {
            guards.add(&path, Kind::Store(text), "the credential store");
        }
        for path in stores::of_user() {
            guards.add(&path, Kind::Store(stores::emptied(&path).into()), "the credential store");
        }
        stores::of_system().for_each(|path| guards.add(&path, Kind::System, "the credential store"));
        let scratch_dir = match &job.isolation {
            Isolation::Process(options) => options.scratch_dir.as_deref(),
            Isolation::Container(_) => None,
        };
        for parent in [None, scratch_dir] {
            guards.add(&Scratch::shared_folder(parent), Kind::System, "the scratch space");
        }
        for path in &job.hide {
            guards.add(path, Kind::Hidden, "the hidden path");
        }
        for folder in config.files.iter().filter_map(|file| file.parent()) {
            if entries(folder).all(|entry| config.files.contains(&entry)) {
                guards.add(folder, Kind::Shelter, "the policy's folder");
            }
        }
        for path in config.files.iter().chain(&config.tls.trust) {
            guards.add(path, Kind::Fixed, "the policy's file");
        }
        if let Some(list) = &job.learn {
            guards.add(list, Kind::Fixed, "the list of --learn");
        }
        if let Some(folder) = &config.log.dir {
            make_folder(folder, 0o777)?;
            make_folder(&folder.join("state"), 0o700)?;
            guards.add(folder, Kind::Fixed, "the log folder");
            guards.add(&folder.join("state"), Kind::State, "the log's state");
        }
        guards.add(job.ledger.folder(), Kind::State, "the folder of held changes");
        if let Some(key) = &config.log.key {
            guards.add(key, Kind::Secret, "the signing key");
        }
        if let Some(folder) = &config.tls.ca {
            make_folder(folder, 0o700)?;
            guards.add(folder, Kind::Secret, "the CA's folder");
            // Hiding the folder does not hide what a link in it leads to.
            for link in entries(folder).filter(|entry| entry.is_symlink() && entry.exists()) {
                guards.add(&link, Kind::Secret, "the CA's file");
            }
        }
        // Other runs put their sockets there too.
        guards.add(RuntimeFolder::of_user().path(), Kind::System, "the folder of control sockets");
        for socket in &job.control {
            guards.add(socket.path(), Kind::State, "the control socket");
        }
        for path in &job.other_secrets {
            guards.add(path, Kind::Store(String::new()), "the saved policy's secret");
        }
        let own_folders = [folders::config(), Some("/etc/outgate".into()), ProjectHome::folder()];
        for folder in own_folders.iter().flatten() {
            guards.add(folder, Kind::System, "outgate's own folder");
        }
        for words in config.policy.environments.iter().flat_map(|environment| environment.notifiers()) {
            guards.add_notifier(words);
        }
        let policy_folder = config.files.first().and_then(|file| file.parent()).unwrap_or(Path::new("."));
        for source in job.config.secret_sources() {
            match source {
                Source::Env(_) | Source::Held(_) => {}
                // A folder that is in sight is frozen, so one that appears later is not seen either.
                Source::File(path) if config.is_saved && !path.exists() => {
                    guards.add(path, Kind::MissingSecret, "the secret");
                }
                Source::File(path) => guards.add(path, Kind::Secret, "the secret"),
                Source::Command(words) => guards.add_command(words, policy_folder),
            }
        }
        // The next run would start whatever the command had put there.
        if let Ok(program) = env::current_exe() {
            guards.add(&program, Kind::Running, "outgate itself");
        }
        guards.refuse_what_sandboxes_wrote(job)?;
        refuse_links_of_sandboxes(job)?;
        Ok(guards)
    }

    /// The loader has checked the policy and its lists. These files are obeyed as they are.
    fn refuse_what_sandboxes_wrote(&self, job: &Job) -> Result<(), Error> {
        let mut paths: BTreeSet<PathBuf> = job.config.tls.trust.iter().cloned().collect();
        for guard in self.all.iter().filter(|guard| guard.kind == Kind::Surroundings) {
            let is_searched = SEARCH_PATHS.iter().any(|(_, what)| *what == guard.what);
            if !is_searched && job.ledger.was_ever_writable(&guard.path) {
                paths.extend(entries(&guard.path).filter(|entry| is_loadable(entry)));
            }
        }
        for path in paths {
            let content = Ledger::content_of(&path).unwrap_or_default();
            job.ledger.check(&path, &content).map_err(|cause| Error::Usage(format!("{path:?} {cause}")))?;
        }
        Ok(())
    }

    /// outgate runs this command in `folder`, outside the sandbox, so nothing that it names may be changed.
    /// Its scripts and keys could mint the secret again, so only programs that others use too stay in sight.
    fn add_command(&mut self, words: &[String], folder: &Path) {
        const WHAT: &str = "the credential command's file";
        let Some((program, arguments)) = words.split_first() else { return };
        let mut names: Vec<&str> = arguments.iter().map(String::as_str).collect();
        names.extend(arguments.iter().filter_map(|argument| Some(argument.split_once('=')?.1)));
        if program.contains('/') {
            names.push(program);
        }
        let (found, passed_over) = find_program(Path::new(program), folder);
        passed_over.iter().for_each(|path| self.add(path, Kind::Shadowable, "the credential command"));
        if let Some(path) = &found {
            self.add(path, Kind::Fixed, WHAT);
        }

        self.add(folder, Kind::Surroundings, "the policy's folder, where a credential command runs");
        self.add_surroundings(words, folder, "beside a file of a credential command");
        let own_folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
        for path in names.into_iter().map(|name| folder.join(name)).filter(|path| path.is_file()) {
            let is_shared =
                is_program(&path) && path.canonicalize().is_ok_and(|real| !real.starts_with(&own_folder));
            self.add(&path, if is_shared { Kind::Fixed } else { Kind::Secret }, WHAT);
        }
    }

    /// outgate runs this command outside the sandbox, so neither it nor a file that it names may be changed.
    fn add_notifier(&mut self, words: &[String]) {
        let Some((program, arguments)) = words.split_first() else { return };
        let (found, passed_over) = find_program(Path::new(program), Path::new("/"));
        passed_over.iter().for_each(|path| self.add(path, Kind::Shadowable, "the notify command"));
        self.add_surroundings(words, Path::new("/"), "beside a file of a notify command");
        let named =
            arguments.iter().map(|argument| Path::new("/").join(argument)).filter(|path| path.is_file());
        found
            .into_iter()
            .chain(named)
            .for_each(|path| self.add(&path, Kind::Fixed, "a file of a notify command"));
    }

    /// The folders from which a command that starts in `start` may load code.
    fn add_surroundings(&mut self, words: &[String], start: &Path, what: &'static str) {
        let program = words.first().and_then(|program| find_program(Path::new(program), start).0);
        // A shell's script names files inside one word.
        let parts = words
            .iter()
            .flat_map(|word| word.split(|c: char| c.is_whitespace() || "=;|&<>()'\"".contains(c)));
        let names = words.iter().map(String::as_str).chain(parts).filter(|name| !name.is_empty());
        for path in program.into_iter().chain(names.map(|name| start.join(name))) {
            let Ok(real) = path.canonicalize() else { continue };
            if real.is_dir() {
                self.add(&path, Kind::Surroundings, what);
            } else if real.is_file() {
                for beside in [path.parent(), real.parent()].into_iter().flatten() {
                    self.add(beside, Kind::Surroundings, what);
                }
            }
        }
        for (variable, what) in SEARCH_PATHS {
            let Some(value) = env::var_os(variable) else { continue };
            env::split_paths(&value)
                .for_each(|folder| self.add(&start.join(folder), Kind::Surroundings, what));
        }
    }

    fn add(&mut self, path: &Path, kind: Kind, what: &'static str) {
        self.all.push(Guard { path: std::path::absolute(path).unwrap_or_else(|_| path.into()), kind, what });
    }
}

/// The folder that holds such a link need not be writable in this run.
fn refuse_links_of_sandboxes(job: &Job) -> Result<(), Error> {
    match job.shared_paths.iter().find(|path| job.ledger.maker_of_link(path).is_some()) {
        Some(path) => Err(Error::Usage(planted(path, &path.canonicalize().unwrap_or_default()))),
        None => Ok(()),
    }
}

/// Whether a script could load it, or be it. Logs and other data change all the time, and do no harm.
fn is_loadable(path: &Path) -> bool {
    const CODE: [&str; 12] = ["py", "pyc", "so", "js", "cjs", "mjs", "rb", "pl", "pm", "php", "sh", "jar"];
    let is_code = path.extension().is_some_and(|kind| CODE.iter().any(|code| kind == *code));
    is_code || is_program(path) || path.ends_with("node_modules") || path.join("__init__.py").exists()
}
