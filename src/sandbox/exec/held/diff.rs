//! A held change as a unified diff against what the host has now.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::git::settings;
use super::store::{Change, Kind};
use super::trees;
use crate::sandbox::exec::files::join;
use crate::wire::text::printable;

/// After this long the diff is still right, though no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

/// Gives a held change as a diff, whose lines are safe to print on a terminal.
pub fn diff_of_change(change: &Change) -> io::Result<String> {
    let content = change.content.as_deref();
    if let (Kind::Settings, Some(content)) = (change.kind, content) {
        return Ok(diff_of_texts(
            &change.path,
            &settings::read(&change.path)?,
            &change.settings_after(content)?,
        ));
    }
    // A folder is added to the host's, and takes nothing from it.
    let host = Some(&*change.path)
        .filter(|_| !content.is_some_and(trees::is_folder) || !trees::is_folder(&change.path));
    let sides = [host, content].into_iter().flatten();
    let files = sides.flat_map(trees::files).filter(|(_, _, found)| !found.is_dir());
    let names: BTreeSet<_> = files.map(|(name, _, _)| name).collect();
    let diff = |name: &Path| {
        let path = join(&change.path, name);
        let new = content.map(|content| shown(content, name)).unwrap_or_default();
        diff_of_texts(&path, &shown(&change.path, name), &new)
    };
    Ok(names.iter().map(|name| diff(name)).collect())
}

pub fn diff_of_texts(path: &Path, old: &[u8], new: &[u8]) -> String {
    if old == new {
        return String::new();
    }
    let [old, new] = [old, new].map(escaped);
    let name = path.to_string_lossy();
    let name = printable(&name);
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
    diff.unified_diff().header(&name, &name).to_string()
}

/// A file's content, with a line for whatever else there is to know of it.
fn shown(root: &Path, name: &Path) -> Vec<u8> {
    let path = join(root, name);
    let is_below_link = name.ancestors().skip(1).any(|folder| !trees::is_folder(&join(root, folder)));
    let Some(found) = path.symlink_metadata().ok().filter(|found| !found.is_dir() && !is_below_link) else {
        return Vec::new();
    };
    if let Ok(target) = path.read_link() {
        return format!("(a symbolic link to {target:?})\n").into();
    }
    let mode = if found.mode() & 0o100 == 0 { "" } else { "(executable)\n" };
    let content = match trees::read(&path) {
        Ok(content) if content.is_empty() => "(empty)\n".into(),
        Ok(content) => content,
        Err(error) => format!("({} bytes that cannot be shown: {error})\n", found.len()).into(),
    };
    [mode.as_bytes(), &content].concat()
}

/// A carriage return or an escape could otherwise hide a line from the reader.
fn escaped(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}
