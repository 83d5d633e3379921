//! Changes to git's settings: which are harmless, and making them to a file.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::lock::Lock;
use super::parts::{WAITING_POINTER, git_dir_of};
use crate::sandbox::exec::git_config::{self, Entry};
use crate::sandbox::exec::held::trees::{self, Anchored};

const HARMLESS: &str = include_str!("harmless.txt");
const SCHEMES: [&str; 6] = ["https", "http", "ssh", "git", "git+ssh", "file"];
/// What `git lfs install` sets.
const LFS_FILTER: [&str; 3] = ["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process"];

#[derive(Default)]
pub struct Edit {
    pub removed: Vec<Entry>,
    pub added: Vec<Entry>,
}

impl Edit {
    /// What turns `old` into `new`, as the harmless part and the rest. They are the settings of `git_dir`.
    pub fn between(old: &[Entry], new: &[Entry], git_dir: &Path) -> (Self, Self) {
        let missing = |from: &[Entry], other: &[Entry]| -> Vec<Entry> {
            let other: HashSet<_> = other.iter().map(meaning).collect();
            from.iter().filter(|entry| !other.contains(&meaning(entry))).cloned().collect()
        };
        let edit = Self { removed: missing(old, new), added: missing(new, old) };
        let has_remote = |all: &[Entry], entry: &Entry| {
            all.iter().any(|other| other.section == "remote" && other.subsection == entry.subsection)
        };
        let names_remote = |entry: &Entry| {
            let is_named = |other: &Entry| other.section == "remote" && other.subsection == entry.value;
            entry.value.as_deref() == Some(b".") || old.iter().chain(new).any(is_named)
        };
        // In a repository that was there before, a push must go where the user thinks, and `git status` fetch nothing.
        let redirects = |entry: &Entry| match (entry.section.as_str(), entry.key.as_str()) {
            _ if old.is_empty() => false,
            ("remote", "url" | "pushurl" | "push" | "mirror") => {
                has_remote(old, entry) && has_remote(new, entry)
            }
            ("remote", "pushdefault" | "promisor" | "partialclonefilter") => true,
            ("branch", "pushremote") | ("extensions", "partialclone") => true,
            ("branch", "remote") => !names_remote(entry),
            _ => false,
        };
        let entries = edit.removed.iter().chain(&edit.added);
        let risky: HashSet<_> = entries
            .filter(|entry| !is_harmless(entry, git_dir) || redirects(entry))
            .map(Entry::name)
            .collect();
        let is_risky = |entry: &Entry| risky.contains(&entry.name());
        let (risky_removed, removed) = edit.removed.into_iter().partition(is_risky);
        let (risky_added, added) = edit.added.into_iter().partition(is_risky);
        (Self { removed, added }, Self { removed: risky_removed, added: risky_added })
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    /// Keeps the rest of `text` as it is, comments included.
    pub fn apply(&self, text: &[u8]) -> io::Result<Vec<u8>> {
        let entries = parse(text)?;
        let removed: HashSet<_> = self.removed.iter().map(meaning).collect();
        let mut edited = Vec::new();
        let mut copied = 0;
        for entry in entries.iter().filter(|entry| removed.contains(&meaning(entry))) {
            edited.extend(&text[copied..entry.range.start]);
            copied = entry.range.end;
            let indent = edited.iter().rev().take_while(|byte| b" \t".contains(byte)).count();
            edited.truncate(edited.len() - indent);
            if edited.ends_with(b"\n") && text.get(copied) == Some(&b'\n') {
                copied += 1;
            }
        }
        edited.extend(&text[copied..]);

        // An entry without a section would join the last one of the file, and git ignores it anyway.
        let is_new = |entry: &&Entry| {
            !entry.section.is_empty() && entries.iter().all(|old| meaning(old) != meaning(entry))
        };
        let added: Vec<_> = self.added.iter().filter(is_new).cloned().collect();
        if !added.is_empty() && !edited.is_empty() && !edited.ends_with(b"\n") {
            edited.push(b'\n');
        }
        edited.extend(git_config::write(&added));
        Ok(edited)
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)?;
        fs::write(folder.join("removed"), git_config::write(&self.removed))?;
        fs::write(folder.join("added"), git_config::write(&self.added))
    }

    pub fn load(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            removed: parse(&fs::read(folder.join("removed"))?)?,
            added: parse(&fs::read(folder.join("added"))?)?,
        })
    }
}

pub fn parse(text: &[u8]) -> io::Result<Vec<Entry>> {
    git_config::parse(text).map_err(io::Error::other)
}

/// A missing file has no settings.
pub fn read(file: &Path) -> io::Result<Vec<u8>> {
    if trees::exists(file) { trees::read(file) } else { Ok(Vec::new()) }
}

/// Edits the file under git's own lock. `real` has no link in it.
pub fn edit_file(real: &Path, edit: &Edit) -> io::Result<()> {
    let file = Anchored::new(real)?;
    let _lock = Lock::wait_for(&file.path, real)
        .map_err(|error| io::Error::new(error.kind(), format!("it cannot be locked: {error}")))?;
    let mut new = tempfile::NamedTempFile::new_in(file.path.with_file_name(""))?;
    new.write_all(&edit.apply(&read(&file.path)?)?)?;
    if let Ok(found) = file.path.metadata() {
        new.as_file().set_permissions(found.permissions())?;
    }
    new.persist(&file.path)?;
    Ok(())
}

fn meaning(entry: &Entry) -> (&str, Option<&[u8]>, &str, Option<&[u8]>) {
    (&entry.section, entry.subsection.as_deref(), &entry.key, entry.value.as_deref())
}

fn is_harmless(entry: &Entry, git_dir: &Path) -> bool {
    let value = entry.value.as_deref().unwrap_or_default();
    match (entry.section.as_str(), entry.subsection.as_deref(), entry.key.as_str()) {
        ("remote" | "submodule", Some(_), "url" | "pushurl")
        | ("branch", Some(_), "remote" | "pushremote")
        | ("remote", None, "pushdefault")
        | ("extensions", None, "partialclone") => is_plain_url(value),
        ("submodule", Some(_), "update") => !value.starts_with(b"!"),
        ("filter", Some(b"lfs"), "clean" | "smudge" | "process") => {
            LFS_FILTER.iter().any(|own| own.as_bytes() == value)
        }
        ("core", None, "worktree") => is_own_worktree(&git_dir.join(OsStr::from_bytes(value)), git_dir),
        (section, subsection, key) => HARMLESS.lines().any(|line| {
            let Some((own_section, rest)) = line.split_once('.') else { return false };
            let own_key = if subsection.is_some() { rest.strip_prefix("*.") } else { Some(rest) };
            own_section == section && own_key.is_some_and(|own| own == "*" || own == key)
        }),
    }
}

/// For `NAME::ADDRESS` and for other schemes, git runs a program of that name.
fn is_plain_url(url: &[u8]) -> bool {
    let url = String::from_utf8_lossy(url);
    let (before, after) = url.split_once(':').unwrap_or((&url, ""));
    let is_helper = after.starts_with(':') && !before.contains(['[', '/'])
        || after.starts_with("//") && !SCHEMES.contains(&before);
    // ssh hands the user and the host to a ProxyCommand's shell.
    !is_helper
        && !url.starts_with('-')
        && !url.contains(|c: char| c.is_control() || "`$;|&<>(){}\\'\"".contains(c))
}

/// A submodule's git folder names its working tree, which names it in turn. Any other place could be one that a
/// checkout must not write to.
fn is_own_worktree(worktree: &Path, git_dir: &Path) -> bool {
    let Some(real) = trees::real_path(worktree) else { return false };
    !real.iter().any(|step| step.eq_ignore_ascii_case(".git"))
        && [".git", WAITING_POINTER]
            .iter()
            .any(|name| git_dir_of(&real.join(name)).is_some_and(|named| named == git_dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The file after the harmless changes, and the settings that are held.
    fn carried(old: &str, new: &str) -> (String, Vec<String>) {
        let entries = |text: &str| parse(text.as_bytes()).unwrap();
        let (harmless, risky) = Edit::between(&entries(old), &entries(new), Path::new("/nowhere"));
        let names =
            risky.removed.iter().chain(&risky.added).map(|entry| String::from_utf8(entry.name()).unwrap());
        (String::from_utf8(harmless.apply(old.as_bytes()).unwrap()).unwrap(), names.collect())
    }

    #[test]
    fn harmless_changes_are_made_and_the_rest_of_the_file_stays() {
        let old = "# mine\n[core]\n\tpager = less\n[user]\n\tname = A\n";
        let new = "[core]\npager = less\nfsmonitor = x\n[user]\nname = B\n[remote \"up\"]\nurl = git@example.test:a/b";
        let (text, held) = carried(old, new);
        let expected = "# mine\n[core]\n\tpager = less\n[user]\n[user]\n\tname = \"B\"\n[remote \"up\"]\n\turl = \"git@example.test:a/b\"\n";
        assert_eq!(text, expected);
        assert_eq!(held, ["core.fsmonitor"]);
    }

    #[test]
    fn whatever_could_run_something_or_redirect_a_push_is_held() {
        let old = "[remote \"origin\"]\nurl = https://example.test/a\n[protocol \"ext\"]\nallow = never\n";
        for change in [
            "[remote \"origin\"]\npushurl = https://other.example.test/",
            "[remote \"b\"]\nurl = ext::sh -c x",
            "[remote \"b\"]\nurl = helper://x",
            "[remote \"b\"]\nurl = ssh://`x`/a",
            "[remote \"b\"]\nuploadpack = x",
            "[branch \"main\"]\nremote = ext::x",
            "[submodule \"s\"]\nupdate = !x",
            "[filter \"lfs\"]\nclean = x",
            "[core]\nworktree = /",
            "[core \"x\"]\nbare = true",
            "[remote]\npushDefault = https://other.example.test/",
            "[branch \"main\"]\nremote = https://other.example.test/",
            "[remote \"b\"]\npromisor = true",
            "[include]\npath = x",
            "[alias]\nst = !x",
        ] {
            let (text, held) = carried(old, &format!("{old}{change}"));
            assert_eq!((text.as_str(), held.len()), (old, 1), "{change}");
        }
        assert_eq!(
            carried(old, "[remote \"origin\"]\nurl = https://example.test/a").1,
            ["protocol.ext.allow"]
        );
    }
}
