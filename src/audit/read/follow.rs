//! Reading files and folders as they grow.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::decode::is_plain;
use super::sources::Source;
#[cfg(target_os = "linux")]
use super::watch::FolderWatch;
use super::{ReadError, Sources};
use crate::audit::folder::identity;

/// Files are known by inode, so one that rolls into a segment is taken up where it was left.
pub struct Follower {
    paths: Vec<PathBuf>,
    has_listed: bool,
    /// The time of birth tells a new file from a removed one whose inode it got.
    known: HashMap<((u64, u64), Option<SystemTime>), Position>,
    /// Each path has a watch, if it is a folder that can be watched.
    #[cfg(target_os = "linux")]
    watches: Vec<Option<FolderWatch>>,
}

#[derive(Clone, Copy, Default)]
struct Position {
    /// The file's length when it was last looked at.
    length: u64,
    /// The file has been read up to here, which is the end of its last whole line.
    read: u64,
}

impl Follower {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            #[cfg(target_os = "linux")]
            watches: paths.iter().map(|path| FolderWatch::new(path)).collect(),
            paths,
            known: HashMap::new(),
            has_listed: false,
        }
    }

    /// The whole lines that were added since the last call.
    pub fn poll(&mut self) -> Result<Sources, ReadError> {
        let mut found = self.candidates()?;
        for source in &mut found.sources {
            let id = (identity(&source.metadata), source.metadata.created().ok());
            let position = self.known.get(&id).copied().unwrap_or_default();
            source.range = added(source, position).map_err(|error| source.failed(error))?;
            self.known.insert(id, Position { length: source.metadata.len(), read: source.range.end });
            if source.range.start > 0 {
                source.name = format!("{} (from byte {})", source.name, source.range.start).into();
            }
        }
        found.sources.retain(|source| !source.range.is_empty());
        Ok(found)
    }

    /// The files that may have changed.
    fn candidates(&mut self) -> Result<Sources, ReadError> {
        let mut unwatched = Vec::new();
        let mut changed = Vec::new();
        for index in 0..self.paths.len() {
            match self.changed_in(index).filter(|_| self.has_listed) {
                Some(names) => changed.push((index, names)),
                // A file is absent for a moment while it is rotated.
                None => unwatched.extend(Some(self.paths[index].clone()).filter(|path| path.exists())),
            }
        }
        self.has_listed = true;
        let mut found = Sources::find(&unwatched)?;
        for (index, names) in changed {
            found.add_from(&self.paths[index], names);
        }
        Ok(found)
    }

    #[cfg(target_os = "linux")]
    fn changed_in(&mut self, index: usize) -> Option<BTreeSet<OsString>> {
        let changed = self.watches[index].as_ref()?.changed();
        if changed.is_none() {
            self.watches[index] = FolderWatch::new(&self.paths[index]);
        }
        changed
    }

    #[cfg(not(target_os = "linux"))]
    fn changed_in(&mut self, _: usize) -> Option<BTreeSet<OsString>> {
        None
    }
}

/// Gives the part of a file that is new. A file that cannot be taken up in the middle is read again, and the
/// reader drops the repeats.
fn added(source: &Source, position: Position) -> io::Result<Range<u64>> {
    let length = source.metadata.len();
    if length == position.length {
        return Ok(position.read..position.read);
    }
    let file = source.open_file()?;
    let mut head = [0; 4];
    file.read_at(&mut head, 0)?;
    if !is_plain(&head) {
        return Ok(0..length);
    }
    let start = if length < position.read { 0 } else { position.read };
    Ok(start..last_line_end(&file, start..length)?)
}

fn last_line_end(file: &File, mut within: Range<u64>) -> io::Result<u64> {
    let mut block = [0; 8192];
    while !within.is_empty() {
        let start = within.end.saturating_sub(block.len() as u64).max(within.start);
        let read = file.read_at(&mut block[..(within.end - start) as usize], start)?;
        if let Some(newline) = memchr::memrchr(b'\n', &block[..read]) {
            return Ok(start + newline as u64 + 1);
        }
        within.end = start;
    }
    Ok(within.start)
}
