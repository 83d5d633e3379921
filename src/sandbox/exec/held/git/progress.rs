//! The folder of a rebase, a cherry-pick or the like that is under way.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::sandbox::exec::files::remove_tree;
use crate::sandbox::exec::held::store::{Kind, Record};
use crate::sandbox::exec::held::trees;

/// Puts the command's folder in place of the host's, and holds the files in it that are not harmless.
pub fn carry(copy: &Path, host: &Path, record: &Record) -> io::Result<()> {
    if trees::exists(host) {
        remove_tree(host)?;
    }
    if !trees::is_folder(copy) {
        return Ok(());
    }
    for (file, harmless) in harmful_files(copy) {
        let place = record.new_place()?;
        fs::rename(copy.join(&file), &place)?;
        fs::write(copy.join(&file), harmless)?;
        record.add(&host.join(&file), Kind::Changed, Some(&place), trees::digests(&copy.join(file)))?;
    }
    if let Some(stash) = stranded_stash(copy) {
        tracing::warn!(
            "a rebase put your uncommitted changes aside, and then could not begin; `git rebase --quit` ends it, and \
             keeps them in the stash {stash}"
        );
    }
    fs::rename(copy, host)
}

/// Git stops there when it cannot reset a file that the command has only a copy of.
fn stranded_stash(folder: &Path) -> Option<String> {
    let id = String::from_utf8(trees::read(&folder.join("autostash")).ok()?.trim_ascii().into()).ok()?;
    (!trees::exists(&folder.join("head-name")) && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then_some(id)
}

/// Whether `git rebase --continue` and its like would run nothing of what lies in `folder`, and write only there.
pub fn is_harmless_progress(folder: &Path) -> bool {
    trees::is_folder(folder) && harmful_files(folder).is_empty()
}

/// Each file in the folder of a rebase that is not harmless, and the part of its text that is.
fn harmful_files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let harmless_part = |file: &Path| {
        let is_harmless: fn(&&[u8]) -> bool = match file.file_name()?.to_ascii_lowercase().to_str() {
            _ if !file.symlink_metadata().ok()?.is_file() => return Some(Vec::new()),
            Some("git-rebase-todo" | "todo") => {
                |line| !matches!(line.trim_ascii_start(), [b'x', ..] | [b'e', b'x', ..])
            }
            // A strategy is a program, which git finds by its path if it has a slash.
            Some("strategy" | "opts") => |line| !line.contains(&b'/'),
            // `git am` hands these to `git apply`, which can be told to write outside the repository.
            Some("apply-opt") => |line| line.split(u8::is_ascii_whitespace).all(is_harmless_apply_option),
            _ => return None,
        };
        let Ok(text) = trees::read(file) else { return Some(Vec::new()) };
        let harmless: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').filter(is_harmless).collect();
        Some(harmless.concat()).filter(|harmless| *harmless != text)
    };
    let files = trees::files(folder).filter(|(_, _, found)| !found.is_dir());
    files.filter_map(|(name, path, _)| Some((name, harmless_part(&path)?))).collect()
}

fn is_harmless_apply_option(quoted: &[u8]) -> bool {
    let starts = ["--whitespace=", "--ignore-", "--reject", "-C", "-p"];
    let is_harmless = |option: &[u8]| {
        starts.iter().any(|start| option.starts_with(start.as_bytes()))
            && option.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-=".contains(byte))
    };
    quoted.is_empty()
        || quoted.strip_prefix(b"'").and_then(|rest| rest.strip_suffix(b"'")).is_some_and(is_harmless)
}
