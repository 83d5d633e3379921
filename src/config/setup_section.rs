//! Reading an environment's `projects` and `sandbox`.

use std::path::{Path, PathBuf};

use super::agent::RECIPES;
use super::loader::{Field, Fields, Loader, absolute};
use super::setup::{Setup, name_of};
use super::values::{self, Parsed};
use super::{bounds, schema};

impl Loader<'_> {
    /// `earlier` holds the set-ups of the environments before this one.
    pub fn setup(&mut self, environment: &Fields, earlier: &[(&str, Setup)]) -> Setup {
        let sandbox = self.section(environment, "sandbox", &schema::SANDBOX);
        let projects = self.optional(environment, "projects");
        let projects = self.items(projects, bounds::ITEMS);
        let [read, write, hide] = ["read", "write", "hide"].map(|key| self.optional(&sandbox, key));
        let pass_env = self.optional(&sandbox, "pass_env");
        let publish = self.optional(&sandbox, "publish");
        let host_ports = self.optional(&sandbox, "host_ports");
        Setup {
            projects: projects.into_iter().filter_map(|item| self.project(item, earlier)).collect(),
            home: self.value(sandbox.get("home"), user_path),
            read: self.list(read, user_path),
            write: self.list(write, user_path),
            hide: self.list(hide, user_path),
            pass_env: self.without_quoting(|loader| loader.list(pass_env, variable)),
            publish: self.list(publish, values::port_pair),
            host_ports: self.list(host_ports, values::port),
            agent: self.value(sandbox.get("agent"), agent),
            image: self.value(sandbox.get("image"), values::text),
        }
    }

    fn project(&mut self, item: Field, earlier: &[(&str, Setup)]) -> Option<PathBuf> {
        let written = self.value(Some(item), user_path)?;
        let path = absolute(&self.folder.join(&written));
        let real = path.canonicalize().unwrap_or(path);
        if !real.is_dir() {
            self.warn(
                item.line,
                format_args!("the project {written:?} is not a folder, so it selects nothing"),
            );
        }
        if let Some((other, _)) = earlier.iter().find(|(_, setup)| setup.projects.contains(&real)) {
            self.error(item.line, format_args!("{written:?} is also a project of `{other}`; keep it in one"));
        }
        Some(real)
    }
}

/// These paths belong to one user, so `~` is that user's home.
fn user_path(text: &str) -> Parsed<PathBuf> {
    match Path::new(text).strip_prefix("~") {
        Ok(rest) => match std::env::home_dir() {
            Some(home) => Ok(home.join(rest).components().collect()),
            None => Err("starts at the home folder, and there is none; write the path in full".into()),
        },
        Err(_) if text.starts_with(['~', '$']) => {
            Err("is not expanded here; write the path in full, or start it with ~/".into())
        }
        Err(_) => Ok(text.into()),
    }
}

fn variable(text: &str) -> Parsed<String> {
    values::variable_name(name_of(text)).map(|()| text.into())
}

fn agent(text: &str) -> Parsed<String> {
    let names = RECIPES.map(|(name, _)| name);
    match names.contains(&text) {
        true => Ok(text.into()),
        false => Err(format!("has no recipe; write one of {}", names.join(", "))),
    }
}
