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
        layout.add_toolchains(&home, &folder, program.as_deref());
        for path in guards.settings.needed.iter().filter(|path| !home.starts_with(path)) {
            layout.show(path);
        }
        for (name, text) in job.config.agent.iter().flat_map(|agent| &agent.files) {
            layout.add_to_home(home.join(name), View::File(format!("{text}\n")));
        }
        for (name, text) in &guards.settings.files {
            layout.add_to_home(home.join(name), View::FreshFile(text.clone()));
        }
        // `git config --global` then writes here, and not to the user's settings, which the next run replaces.
        layout.add_to_home(home.join(".gitconfig"), View::File(String::new()));
        for (path, text) in job.resolver_files().chain(accounts::replaced_files(&home)) {
            replace_file(&mut layout, path, text);
        }

        layout.guard(guards, watch)?;
        owners::copy_ssh_includes(&mut layout);
        Ok(Self { layout, folder, home, temporary })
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
        json!({"writable": writable, "readable": named(View::ReadOnly), "home": home})
    }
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
