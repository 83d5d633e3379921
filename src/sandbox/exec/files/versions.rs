//! Where the last and the next version of a secret lie, in the layouts that people rotate secrets with.
//!
//! Freezing keeps out a version that is written during the run. These were there before it.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::{entries, is_program, join};
use crate::config::links::{Link, Resolved};

/// Lists the paths that may hold other versions of a secret. Some of them may not exist yet.
pub fn other_versions(secret: &Resolved) -> Vec<PathBuf> {
    let mut versions = named_alike(&secret.real);
    versions.extend(secret.links.iter().flat_map(other_targets));
    versions
}

/// `token.new` and `.token.swp` for `token`, and `keys.old/token` for `keys/token`.
fn named_alike(real: &Path) -> Vec<PathBuf> {
    let mut versions = Vec::new();
    for (step, rest) in steps(real) {
        let alike = siblings(step).filter(|sibling| has_suffix(name(sibling), name(step)));
        versions.extend(alike.map(|sibling| join(&sibling, rest)).filter(|path| is_same_kind(path, real)));
    }
    versions
}

/// Where the path would lead if `link` were repointed to a neighbour of its target.
fn other_targets(link: &Link) -> Vec<PathBuf> {
    let Ok(target) = link.path.canonicalize() else { return Vec::new() };
    let mut versions = Vec::new();
    for (step, rest) in steps(&target).take_while(|(step, _)| !link.path.starts_with(step)) {
        let rest = join(rest, &link.rest);
        let is_version = |sibling: &PathBuf| {
            if step.is_file() {
                // With `token -> blue`, any file that is kept like `blue` could be the next.
                return name(step) != name(&link.path) && permissions(sibling) == permissions(step);
            }
            let has_secret = !rest.as_os_str().is_empty() && sibling.join(&rest).exists();
            let is_being_filled = || entries(sibling).all(|entry| step.join(name(&entry)).exists());
            sibling.is_dir() && !sibling.is_symlink() && (has_secret || is_being_filled())
        };
        versions.extend(siblings(step).filter(is_version).map(|sibling| join(&sibling, &rest)));
    }
    versions
}

/// `path` and each folder above it, with the way from there back to `path`.
fn steps(path: &Path) -> impl Iterator<Item = (&Path, &Path)> {
    path.ancestors().filter_map(|step| Some((step, path.strip_prefix(step).ok()?)))
}

fn siblings(path: &Path) -> impl Iterator<Item = PathBuf> {
    path.parent().into_iter().flat_map(entries).filter(move |sibling| sibling != path)
}

fn name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

fn has_suffix(longer: &OsStr, name: &OsStr) -> bool {
    let longer = longer.to_string_lossy();
    let name = name.to_string_lossy();
    let suffix = longer.trim_start_matches('.').strip_prefix(name.trim_start_matches('.'));
    // `keygen` puts the public key beside the private one.
    suffix.is_some_and(|suffix| suffix != ".pub" && suffix.starts_with(|next: char| !next.is_alphabetic()))
}

fn is_same_kind(path: &Path, secret: &Path) -> bool {
    path.exists() && path.is_dir() == secret.is_dir() && is_program(path) == is_program(secret)
}

fn permissions(path: &Path) -> Option<(u32, u32)> {
    path.symlink_metadata().ok().map(|found| (found.mode(), found.uid()))
}
