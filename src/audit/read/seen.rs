//! Remembers the hash of every line, to tell a repeated line from one that only claims its place.
//!
//! That takes 16 bytes a line, so on a long log the older hashes go to a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Half of each SHA-256 is kept: finding another line with the same half still takes 2^128 tries.
const DIGEST: usize = 16;
const PAGE_LINES: u64 = 64;
const PAGE_BYTES: usize = DIGEST * PAGE_LINES as usize;
/// These pages take 16 MiB, and cover about a million lines.
const MAX_RESIDENT_PAGES: usize = 16 << 10;

/// The digests of neighbouring lines of one chain. Zeros stand for a line that has not been seen.
type Page = Box<[u8; PAGE_BYTES]>;
/// A chain, and a page's number within it.
type PageId = (usize, u64);

#[derive(Default)]
pub struct SeenLines {
    resident: HashMap<PageId, Page>,
    /// Where in the file each page was put.
    stored: HashMap<PageId, u64>,
    file: Option<File>,
    /// Without a usable temporary folder, as in a bare container, everything stays in memory.
    cannot_store: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Never,
    Same,
    /// Another line holds this place. The first one keeps it.
    Different,
}

impl SeenLines {
    pub fn enter(&mut self, chain: usize, seq: u64, hash: &[u8; 32]) -> io::Result<Seen> {
        let digest = &hash[..DIGEST];
        let slot = self.slot(chain, seq)?;
        if *slot == [0; DIGEST] {
            slot.copy_from_slice(digest);
            return Ok(Seen::Never);
        }
        Ok(if slot == digest { Seen::Same } else { Seen::Different })
    }

    pub fn holds(&mut self, chain: usize, seq: u64) -> bool {
        self.slot(chain, seq).is_ok_and(|slot| *slot != [0; DIGEST])
    }

    fn slot(&mut self, chain: usize, seq: u64) -> io::Result<&mut [u8]> {
        use std::collections::hash_map::Entry;

        if self.resident.len() > MAX_RESIDENT_PAGES && !self.cannot_store {
            self.cannot_store = self.store().is_err();
        }
        let page = match self.resident.entry((chain, seq / PAGE_LINES)) {
            Entry::Occupied(page) => page.into_mut(),
            Entry::Vacant(vacant) => {
                let mut page = Box::new([0; PAGE_BYTES]);
                if let (Some(file), Some(&offset)) = (&self.file, self.stored.get(vacant.key())) {
                    file.read_exact_at(page.as_mut_slice(), offset)?;
                }
                vacant.insert(page)
            }
        };
        let start = (seq % PAGE_LINES) as usize * DIGEST;
        Ok(&mut page[start..start + DIGEST])
    }

    /// Moves every page to the file. The few that are still in use come back as they are needed.
    fn store(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        for (id, page) in &self.resident {
            let end = (self.stored.len() * PAGE_BYTES) as u64;
            file.write_all_at(page.as_slice(), *self.stored.entry(*id).or_insert(end))?;
        }
        self.resident.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_still_known_after_their_pages_left_memory() {
        let hash = |seq: u64| [(seq % 251 + 1) as u8; 32];
        let seqs = || (0..2 * MAX_RESIDENT_PAGES as u64 + 9).map(|page| page * PAGE_LINES + page % 7);
        let mut seen = SeenLines::default();
        for seq in seqs() {
            assert_eq!(seen.enter(3, seq, &hash(seq)).unwrap(), Seen::Never);
        }
        for seq in seqs() {
            assert_eq!(seen.enter(3, seq, &hash(seq + 1)).unwrap(), Seen::Different);
            assert_eq!(seen.enter(3, seq, &hash(seq)).unwrap(), Seen::Same);
            assert!(!seen.holds(3, seq + 1));
            assert!(seen.resident.len() <= MAX_RESIDENT_PAGES + 1);
        }
        assert!(!seen.holds(4, 0));
    }
}
