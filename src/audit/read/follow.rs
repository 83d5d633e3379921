//! Reading files and folders as they grow.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::decode::is_plain;
use super::sources::{Source, identity};
use super::{ReadError, Sources};

/// Files are known by inode, so one that rolls into a segment is taken up where it was left.
pub struct Follower {
    paths: Vec<PathBuf>,
    known: HashMap<(u64, u64), Position>,
}

#[derive(Clone, Copy, Default)]
struct Position {
    /// The file's length when it was last looked at.
    length: u64,
    /// The end of its last whole line.
    read: u64,
}

impl Follower {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self { paths, known: HashMap::new() }
    }

    /// The whole lines that were added since the last call.
    pub fn poll(&mut self) -> Result<Sources, ReadError> {
        // A file is absent for a moment while it is rotated.
        let present: Vec<PathBuf> = self.paths.iter().filter(|path| path.exists()).cloned().collect();
        let mut found = Sources::find(&present)?;
        let mut known = HashMap::new();
        for source in &mut found.sources {
            let id = identity(&source.metadata);
            let position = self.known.get(&id).copied().unwrap_or_default();
            source.range = added(source, position).map_err(|error| source.failed(error))?;
            known.insert(id, Position { length: source.metadata.len(), read: source.range.end });
            if source.range.start > 0 {
                source.name = format!("{} (from byte {})", source.name, source.range.start).into();
            }
        }
        self.known = known;
        found.sources.retain(|source| !source.range.is_empty());
        Ok(found)
    }
}

/// Where a file cannot be taken up in the middle it is read again, and the reader drops the repeats.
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
