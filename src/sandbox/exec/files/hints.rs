//! Which flag might have helped a command that failed.
//!
//! outgate does not see the command's errors, so it looks at the places that such a command usually needs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::home::users_homes;
use super::layout::{Layout, View};
use super::paths::{entries, join};

const MAX_NAMED: usize = 3;

/// The file at the top of a workspace, and the text in it that makes it one.
const WORKSPACES: [(&str, &str); 7] = [
    ("package.json", "\"workspaces\""),
    ("pnpm-workspace.yaml", ""),
    ("Cargo.toml", "[workspace"),
    ("pyproject.toml", "[tool.uv.workspace]"),
    ("go.work", ""),
    ("settings.gradle", ""),
    ("settings.gradle.kts", ""),
];

const IN_GENERAL: &str = "If it failed for a file that is missing or read-only: the command sees only the system, your \
    toolchains and the working folder. --read PATH shows more, and --write PATH lets it write there.";

/// Gives hints on why a command may have failed. `folder` is the working folder.
pub fn for_failure(layout: &Layout, folder: &Path, command: &[OsString]) -> Vec<String> {
    let mut hints = Vec::new();
    if !layout.is_writable(folder) {
        hints.push("--read made the working folder read-only.".to_owned());
    }
    hints.extend(around(layout, folder));
    let words = words_of(command);
    hints.extend(pinned(layout, folder, &words));
    hints.extend(copied_files(layout, folder, &words));
    hints.extend(host_port(&words));
    let mut paths: Vec<_> = words.iter().filter_map(|word| as_path(word, folder)).collect();
    paths.extend(entries(folder).filter(|entry| entry.is_symlink()));
    let mut named: Vec<_> = paths.iter().filter_map(|path| about_path(layout, folder, path)).collect();
    named.dedup();
    hints.extend(named.into_iter().take(MAX_NAMED));
    if hints.is_empty() {
        hints.push(IN_GENERAL.into());
    }
    hints
}

/// About the workspace or the repository of which the working folder is a part.
fn around(layout: &Layout, folder: &Path) -> Option<String> {
    let homes: Vec<_> = users_homes().collect();
    let above =
        || folder.ancestors().skip(1).take_while(|top| !homes.iter().any(|home| home.starts_with(top)));
    let is_workspace = |top: &&Path| {
        WORKSPACES.iter().any(|(name, text)| {
            let file = top.join(name);
            file.is_file() && fs::read_to_string(file).is_ok_and(|content| content.contains(text))
        })
    };
    let repository = above().find(|top| top.join(".git").exists()).filter(|_| !folder.join(".git").exists());
    let (what, top) = match above().find(is_workspace) {
        Some(top) => ("workspace", top),
        None => ("repository", repository?),
    };
    if layout.is_writable(top) {
        return None;
    }
    let read = if layout.is_in_sight(top) { String::new() } else { format!("--read {top:?} shows it, and ") };
    Some(format!(
        "The working folder is only a part of a {what}. {read}--write {top:?} lets the command work in it."
    ))
}

/// About what the command seems to have tried to remove or rename.
fn pinned(layout: &Layout, folder: &Path, words: &[String]) -> Option<String> {
    let is_pinned = |word: &&String| {
        let path = join(folder, Path::new(word));
        path.starts_with(folder)
            && (layout.pins.contains(&path) || matches!(layout.layers.get(&path), Some(View::Redirected(_))))
    };
    let start =
        words.iter().position(|word| ["rm", "mv", "rmdir", "rimraf", "sed"].contains(&word.as_str()))?;
    let word = words[start..].iter().find(is_pinned)?;
    Some(format!(
        "What git, shells, editors and agents obey stays in its place during a run, with the folders above it. To \
         replace, remove or rename {word:?}, do so outside the sandbox."
    ))
}

/// Git replaces a file to change it, and some of its commands remove folders.
fn copied_files(layout: &Layout, folder: &Path, words: &[String]) -> Option<String> {
    const REPLACING: [&str; 9] =
        ["checkout", "switch", "restore", "merge", "pull", "rebase", "cherry-pick", "revert", "reset"];
    const REMOVING_FILES: [&str; 2] = ["clean", "stash"];
    const REMOVING_TREES: [&str; 2] = ["worktree", "submodule"];
    let start = words.iter().position(|word| word == "git")?;
    let has_any = |commands: &[&str]| words[start..].iter().any(|word| commands.contains(&word.as_str()));
    let removes = has_any(&REMOVING_FILES) || has_any(&REMOVING_TREES);
    let is_in_the_way = |path: &Path| removes || has_any(&REPLACING) && path.is_file();
    let copies = layout.layers.iter().filter(|(_, view)| matches!(view, View::Redirected(_)));
    let names: Vec<_> = copies
        .filter(|(path, _)| is_in_the_way(path))
        .filter_map(|(path, _)| path.strip_prefix(folder).ok())
        .filter(|name| !name.iter().any(|step| step == ".git"))
        .take(MAX_NAMED)
        .collect();
    let files = names.iter().filter(|name| folder.join(name).is_file());
    let flags: String = files.map(|name| format!(" --write {name:?}")).collect();
    let or_flags = if flags.is_empty() {
        flags
    } else {
        format!(", or let the command change the file for real with{flags}")
    };
    (!names.is_empty() || has_any(&REMOVING_TREES)).then(|| {
        format!(
            "If git found a file or folder busy: what git, shells, editors and agents obey stays in its place during a \
             run. Do that step outside the sandbox{or_flags}."
        )
    })
}

fn host_port(words: &[String]) -> Option<String> {
    let port_in = |word: &String| {
        let (_, rest) = word.split_once("localhost:").or_else(|| word.split_once("127.0.0.1:"))?;
        rest.split('/').next()?.parse::<u16>().ok()
    };
    let port = words.iter().find_map(port_in)?;
    Some(format!(
        "localhost is the sandbox's own. --host-port {port} lets the command reach that port of the host's."
    ))
}

/// The words of the command, and of a shell's script in it.
fn words_of(command: &[OsString]) -> Vec<String> {
    let text = command.join(" ".as_ref());
    let text = text.to_string_lossy();
    let words = text.split(|c: char| c.is_whitespace() || "\"'=;<>|&(),".contains(c));
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

/// `None` unless the word looks like a path out of the working folder.
fn as_path(word: &str, folder: &Path) -> Option<PathBuf> {
    match word.strip_prefix("~/").or_else(|| word.strip_prefix("$HOME/")) {
        Some(rest) => Some(std::env::home_dir()?.join(rest)),
        None => (word.starts_with('/') || word.starts_with("..")).then(|| folder.join(word)),
    }
}

fn about_path(layout: &Layout, folder: &Path, path: &Path) -> Option<String> {
    // A file that is still to be made needs its folder.
    let real = path.canonicalize().or_else(|_| path.parent().unwrap_or(path).canonicalize()).ok()?;
    let is_missing = !path.exists();
    if is_missing && layout.view(&real).takes_writes()
        || real.starts_with("/dev")
        || real.starts_with("/proc")
    {
        return None;
    }
    let is_copy = real.starts_with(folder) && matches!(layout.view(&real), View::Redirected(_));
    if layout.is_writable(&real) || is_copy || real.parent().is_none() || real == folder {
        None
    } else if layout.is_in_sight(&real) {
        layout
            .is_named(&real)
            .then(|| format!("{real:?} was read-only. --write {real:?} helps if the command must change it."))
    } else if layout.layers.contains_key(&real) {
        None
    } else {
        Some(format!(
            "The command could not see {real:?}. --read {real:?} shows it, and --write lets it write there."
        ))
    }
}
