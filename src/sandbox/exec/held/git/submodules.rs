//! The submodules that an index names, each of which `git status` enters.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::parts::common_dir;
use super::settings;
use crate::sandbox::exec::held::trees;
use crate::wire::git::index_entries_where;

/// A file beyond this is no index of any repository.
pub const MAX_INDEX: u64 = 1 << 30;

/// The length of an object's id in the repository.
pub fn hash_length(git_dir: &Path) -> usize {
    let text =
        common_dir(git_dir).and_then(|common| trees::read(&common.join("config")).ok()).unwrap_or_default();
    let format = settings::parse(&text)
        .unwrap_or_default()
        .into_iter()
        .rfind(|entry| entry.name() == b"extensions.objectformat");
    if format.is_some_and(|entry| entry.value.as_deref() == Some(b"sha256")) { 32 } else { 20 }
}

pub fn read_whole(mut index: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    index.rewind()?;
    index.take(MAX_INDEX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Lists an index's submodules by their paths from the top of the working tree. Returns `None` if the index
/// cannot be read.
pub fn in_index(index: &File, hash_length: usize) -> Option<BTreeSet<PathBuf>> {
    let bytes = read_whole(index).ok()?;
    let submodules = index_entries_where(&bytes, hash_length, |entry| entry.is_submodule())?.into_iter();
    Some(submodules.map(|entry| OsString::from_vec(entry.path).into()).collect())
}

/// Works as [`in_index`] does, for an index that git wrote. Most name no submodule, and that shows without
/// parsing them.
pub fn in_hosts_index(git_dir: &Path) -> BTreeSet<PathBuf> {
    const MODE: [u8; 4] = 0o160_000u32.to_be_bytes();
    let Ok(index) = trees::open(&git_dir.join("index")) else { return BTreeSet::new() };
    let finder = memchr::memmem::Finder::new(&MODE);
    let mut buffer = vec![0; 1 << 17];
    let mut kept = 0;
    while let Ok(read @ 1..) = (&index).read(&mut buffer[kept..]) {
        let filled = kept + read;
        if finder.find(&buffer[..filled]).is_some() {
            return in_index(&index, hash_length(git_dir)).unwrap_or_default();
        }
        kept = filled.min(MODE.len());
        buffer.copy_within(filled - kept..filled, 0);
    }
    BTreeSet::new()
}
