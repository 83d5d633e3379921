//! The parts of a git folder, by gitrepository-layout(5), and which of them can make git run something.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::sandbox::exec::files::entries;
use crate::sandbox::exec::git_config;
use crate::sandbox::exec::held::trees;

/// It starts the name of each folder that outgate makes in a git folder.
pub const COPY_PREFIX: &str = "outgate-copy-";
/// The name of a new submodule's `.git`, until its git folder has been checked.
pub const WAITING_POINTER: &str = ".git-outgate-waiting";

/// This reflog is the list of stashes, so it is shared as the index is.
pub const STASHES: &str = "logs/refs/stash";

/// The keys whose value is a command that git runs in the course of other work.
const COMMANDS: [&str; 13] = [
    "fsmonitor",
    "clean",
    "smudge",
    "process",
    "textconv",
    "command",
    "driver",
    "external",
    "sshcommand",
    "pager",
    "editor",
    "helper",
    "program",
];

/// An entry at the top of a git folder.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// A folder of objects, refs or the like. Nothing in it names a program.
    Data,
    /// The reflogs, or what `git rerere` remembers.
    Records,
    /// A file such as the index or `HEAD`. It names no program either.
    State,
    Settings,
    Hooks,
    /// A folder of other git folders.
    Nest,
    /// A rebase or a cherry-pick that is under way.
    Progress,
    /// What git leaves behind when it is killed.
    Litter,
    /// Anything else, such as `commondir`, which sends git to other settings.
    Unknown,
}

impl Part {
    pub const DATA: [&str; 5] = ["objects", "refs", "reftable", "info", "lfs"];
    pub const SETTINGS: [&str; 2] = ["config", "config.worktree"];
    pub const NESTS: [&str; 2] = ["modules", "worktrees"];
    pub const PROGRESS: [&str; 4] = ["rebase-merge", "rebase-apply", "sequencer", "NOTES_MERGE_WORKTREE"];

    pub fn of(name: &OsStr) -> Self {
        let name = name.to_str().unwrap_or_default();
        // Names in capitals are git's own only with these parts. On some disks `CONFIG` is `config`.
        let is_pseudo_ref = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
            && ["HEAD", "MERGE", "MSG", "BISECT_", "DESCRIPTION"].iter().any(|part| name.contains(part));
        match name {
            "index" | "packed-refs" | "shallow" | "description" | "gc.log" | "locked" => Self::State,
            _ if Self::PROGRESS.contains(&name) => Self::Progress,
            _ if is_pseudo_ref || name.starts_with("sharedindex.") && !name.ends_with(".lock") => Self::State,
            "logs" | "rr-cache" => Self::Records,
            "hooks" => Self::Hooks,
            _ if Self::DATA.contains(&name) => Self::Data,
            _ if Self::SETTINGS.contains(&name) => Self::Settings,
            _ if Self::NESTS.contains(&name) => Self::Nest,
            "gc.pid" | "packed-refs.new" => Self::Litter,
            _ if name.ends_with(".lock")
                || name.starts_with("index.stash")
                || name.starts_with(COPY_PREFIX) =>
            {
                Self::Litter
            }
            _ => Self::Unknown,
        }
    }
}

/// Whether git would take `folder` for a repository, whatever its name.
pub fn is_git_dir(folder: &Path) -> bool {
    let has = |name| trees::exists(&folder.join(name));
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// The real path of the git folder that a `.git` is, links to, or names.
pub fn git_dir_of(dot_git: &Path) -> Option<PathBuf> {
    let real = trees::real_path(dot_git)?;
    if real.is_dir() {
        return Some(real);
    }
    named_in(trees::read(&real).ok()?.strip_prefix(b"gitdir: ")?, dot_git.parent()?)
}

/// The folder with the settings and hooks that `git_dir` uses. `None` if it names one that is missing.
pub fn common_dir(git_dir: &Path) -> Option<PathBuf> {
    let file = git_dir.join("commondir");
    if trees::exists(&file) { named_in(&trees::read(&file).ok()?, git_dir) } else { Some(git_dir.into()) }
}

fn named_in(line: &[u8], start: &Path) -> Option<PathBuf> {
    let end = line.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    trees::real_path(&start.join(OsStr::from_bytes(&line[..=end])))
}

pub fn has_hooks(folder: &Path) -> bool {
    entries(folder).any(|hook| !is_harmless_hook(&hook))
}

/// A sample, which git never runs, or one of those that Git LFS installs in every clone.
pub fn is_harmless_hook(hook: &Path) -> bool {
    static OF_LFS: LazyLock<Regex> = LazyLock::new(|| {
        let message = r#""(?:[\w '%/.,()-]|\\n)*""#;
        let pattern = format!(
            r#"\A#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{{ (?:echo|printf) >&2 {message}(?: {message})?; exit 2; \}}\ngit lfs (?:pre-push|post-checkout|post-commit|post-merge) "\$@"\n?\z"#
        );
        regex::bytes::RegexBuilder::new(&pattern).unicode(false).build().expect("the pattern is valid")
    });
    let is_of_lfs =
        |text: Vec<u8>| text.starts_with(b"#!/bin/sh\ncommand -v git-lfs ") && OF_LFS.is_match(&text);
    hook.extension().is_some_and(|kind| kind == "sample") || trees::read(hook).is_ok_and(is_of_lfs)
}

/// What a settings file makes git obey.
#[derive(Default)]
pub struct Obeyed {
    /// The files that it includes, whether or not they exist.
    pub includes: Vec<PathBuf>,
    /// These are folders of hooks. A relative one starts at the top of the working tree.
    pub hooks: Vec<PathBuf>,
    /// The words of its commands that could be files. They are relative in the same way.
    pub programs: Vec<PathBuf>,
}

pub fn obeyed_by(settings: impl IntoIterator<Item = PathBuf>) -> Obeyed {
    let mut obeyed = Obeyed::default();
    let mut pending: Vec<_> = settings.into_iter().map(|file| (file, 0)).collect();
    while let Some((file, depth)) = pending.pop() {
        let text = file.canonicalize().and_then(|real| trees::read(&real)).unwrap_or_default();
        for entry in git_config::parse(&text).unwrap_or_default() {
            let value = entry.value.as_deref().unwrap_or_default();
            match (entry.section.as_str(), entry.key.as_str()) {
                _ if value.is_empty() => {}
                ("include" | "includeif", "path") => {
                    let included = file.with_file_name("").join(expanded(value));
                    if depth < git_config::MAX_INCLUDE_DEPTH && !obeyed.includes.contains(&included) {
                        obeyed.includes.push(included.clone());
                        pending.push((included, depth + 1));
                    }
                }
                ("core", "hookspath") => obeyed.hooks.push(expanded(value)),
                (_, key) if COMMANDS.contains(&key) => {
                    let words = value.split(|byte| b" \t\"'!".contains(byte)).filter(|word| !word.is_empty());
                    obeyed.programs.extend(words.map(expanded));
                }
                _ => {}
            }
        }
    }
    obeyed
}

fn expanded(path: &[u8]) -> PathBuf {
    let path = Path::new(OsStr::from_bytes(path));
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
