//! The command's whole view of the files, put together.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::links::resolve;
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::files::{
    Guards, Layout, Repository, TEMPORARY, View, Watch, accounts, find_program, owners,
};
use crate::sandbox::exec::held::{NO_SHIELD, Shield};
use crate::sandbox::exec::job::{Job, ProcessOptions};

pub struct Files {
    pub layout: Layout,
    /// The working folder.
    pub folder: PathBuf,
    pub home: PathBuf,
    /// The first of the temporary folders that is private.
    pub temporary: &'static Path,
    /// The files that are in sight only because a setting names them.
    for_settings: Vec<PathBuf>,
}

impl Files {
    pub fn new(
        job: &Job,
        options: &ProcessOptions,
        guards: &Guards,
        shield: &mut Shield,
        watch: &mut Watch,
    ) -> Result<Self, Error> {
        let folder = env::current_dir().context("the working folder cannot be found")?;
        let mut layout = Layout::of_command(&folder, &options.read, &options.write)?;
        let is_private = |path: &&Path| layout.layers.get(*path) == Some(&View::Private);
        let temporary =
            TEMPORARY.map(Path::new).into_iter().find(is_private).unwrap_or(Path::new(TEMPORARY[0]));
        let home = layout.add_home(options.home.as_ref(), &temporary.join(".outgate/home"))?;
        layout.writable_roots().iter().for_each(|folder| owners::warn_of_foreign_folder(folder));
        if let Some(repository) = Repository::around(&folder) {
            repository.share(&mut layout);
        }
        shield.begin_search(&layout).context(NO_SHIELD)?;

        let program = job.command.first().and_then(|name| find_program(Path::new(name), Path::new(".")).0);
        layout.add_toolchains(&home, &folder, program.as_deref(), &job.ledger);
        let mut settings = guards.settings.for_command(&folder, &|path| layout.is_in_sight(path));
        let mut for_settings = settings.needed.clone();
        for_settings.retain(|path| !layout.is_in_sight(path));
        for_settings.iter().for_each(|path| layout.show(path));
        for (name, text) in job.config.agent.iter().flat_map(|agent| &agent.files) {
            layout.add_to_home(home.join(name), View::File(format!("{text}\n")));
        }
        // `git config --global` then writes here, and not to the user's settings, which the next run replaces.
        layout.add_to_home(home.join(".gitconfig"), View::File(String::new()));
        for (path, text) in job.resolver_files().chain(accounts::replaced_files(&home)) {
            replace_file(&mut layout, path, text);
        }

        layout.guard(guards, watch)?;
        for_settings.retain(|path| layout.layers.get(path).is_some_and(|view| *view != View::NOTHING));
        let hidden = hidden_in_repositories(&layout, &folder);
        // A kept home may still list what an earlier run hid.
        if !hidden.is_empty() || layout.kept_home.is_some() {
            settings.ignore_in_git(&hidden);
        }
        for (name, text) in settings.files {
            layout.add_to_home(home.join(name), View::FreshFile(text));
        }
        owners::copy_ssh_includes(&mut layout);
        Ok(Self { layout, folder, home, temporary, for_settings })
    }

    /// What the log says of them.
    pub fn describe(&self) -> Value {
        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let named = |wanted: View| {
            let layers = self.layout.layers.iter();
            let named = layers.filter(|(path, view)| **view == wanted && self.layout.is_asked_for(path));
            named.map(|(path, _)| text(path)).collect::<Vec<_>>()
        };
        let home = match self.layout.view(&self.home) {
            View::Redirected(folder) => folder.to_string_lossy(),
            View::Private => "private".into(),
            View::Writable => "writable".into(),
            _ => "read_only".into(),
        };
        let writable: Vec<_> = self.layout.writable_roots().iter().map(text).collect();
        let mut readable = named(View::ReadOnly);
        readable.extend(self.for_settings.iter().map(text));
        json!({"writable": writable, "readable": readable, "home": home})
    }
}

/// What `git add -A` would commit as empty, each from the top of its repository. Where there is none yet, the command
/// may make one in the working folder.
fn hidden_in_repositories(layout: &Layout, folder: &Path) -> Vec<PathBuf> {
    let hidden = layout.layers.iter().filter(|(_, view)| matches!(view, View::Hidden(_)));
    let from_top = |path: &PathBuf| {
        let holder = path.parent().filter(|holder| layout.is_writable(holder))?;
        let top = Repository::around(holder).map(|repository| repository.top);
        let top = top.filter(|top| layout.is_in_sight(top));
        path.strip_prefix(top.as_deref().unwrap_or(folder)).ok().map(PathBuf::from)
    };
    hidden.filter_map(|(path, _)| from_top(path)).collect()
}

/// Where the file is missing, programs use defaults that serve as well.
fn replace_file(layout: &mut Layout, path: &str, text: String) {
    let Some(found) = resolve(Path::new(path)).ok().filter(|found| found.exists) else { return };
    layout.show_links(&found);
    // A mount lasts only until the host replaces the file, as resolvers do when the network changes. Theirs
    // lie in small folders, while freezing /etc would slow every start.
    if let Some(folder) = found.real.parent().filter(|folder| *folder != Path::new("/etc")) {
        layout.freeze(folder);
    }
    layout.layers.insert(found.real, View::Hidden(text));
}
