//! The roots of workspaces, whose settings a tool obeys when it is started in a member's folder.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde_json::Value;

use super::sieve;
use super::user::User;
use crate::wire::text;

/// The folder that npm takes for the project's: the nearest package, or the root of its workspace.
pub fn of_npm(user: &User) -> Option<&Path> {
    let is_package =
        |folder: &&Path| folder.join("package.json").is_file() || folder.join("node_modules").is_dir();
    let package = user.working_folder.ancestors().find(is_package)?;
    let is_root = |folder: &&Path| {
        let manifest: Value = serde_json::from_str(&read(folder.join("package.json"))).unwrap_or_default();
        let listed = manifest["workspaces"].get("packages").unwrap_or(&manifest["workspaces"]);
        let patterns = || listed.as_array().into_iter().flatten().filter_map(Value::as_str);
        is_among(package, folder, patterns())
            && !is_among(package, folder, patterns().filter_map(|pattern| pattern.strip_prefix('!')))
    };
    Some(package.ancestors().skip(1).find(is_root).unwrap_or(package))
}

pub fn of_pnpm(user: &User) -> Option<&Path> {
    user.working_folder.ancestors().find(|folder| folder.join("pnpm-workspace.yaml").is_file())
}

/// The one file from which uv takes a project's settings. Its search starts at the workspace's root.
pub fn file_of_uv(user: &User) -> Option<PathBuf> {
    let table_in = |folder: &Path| uv_table(&read(folder.join("pyproject.toml")));
    let mut projects =
        user.working_folder.ancestors().filter(|folder| folder.join("pyproject.toml").is_file());
    let project = projects.next();
    let is_root = |folder: &&Path| {
        let workspace = table_in(folder).and_then(|mut table| table.remove("workspace"));
        let lists = |key: &str| {
            let listed = workspace.as_ref().and_then(|workspace| workspace.get(key)?.as_array());
            let patterns = listed.into_iter().flatten().filter_map(toml::Value::as_str);
            project.is_some_and(|project| is_among(project, folder, patterns))
        };
        lists("members") && !lists("exclude")
    };
    let start = projects.next().filter(is_root).unwrap_or(&user.working_folder);
    start.ancestors().find_map(|folder| {
        let own = folder.join("uv.toml");
        if own.is_file() { Some(own) } else { table_in(folder).map(|_| folder.join("pyproject.toml")) }
    })
}

/// Reads the `[tool.uv]` table of a `pyproject.toml`.
pub fn uv_table(text: &str) -> Option<toml::Table> {
    text.parse::<toml::Table>().ok()?.get("tool")?.get("uv")?.as_table().cloned()
}

fn is_among<'a>(member: &Path, root: &Path, mut patterns: impl Iterator<Item = &'a str>) -> bool {
    let Ok(name) = member.strip_prefix(root) else { return false };
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    patterns.any(|pattern| {
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        // The glob crate knows no `{a,b}`, so each choice is tried.
        let (before, rest) = pattern.split_once('{').unwrap_or((pattern, "}"));
        let (choices, after) = rest.split_once('}').unwrap_or((rest, ""));
        let mut whole =
            choices.split(',').filter_map(|choice| Pattern::new(&[before, choice, after].concat()).ok());
        whole.any(|pattern| pattern.matches_path_with(name, options))
    })
}

/// None of this text reaches the sandbox, so a link may be followed.
fn read(path: PathBuf) -> String {
    text::decode(&sieve::read(&path).unwrap_or_default()).into_owned()
}
