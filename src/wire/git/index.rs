//! The entries of git's index file, by gitformat-index(5).

/// What is staged at one path. It leaves out what git only remembers of the file on disk.
#[derive(Debug, PartialEq)]
pub struct IndexEntry<'a> {
    pub path: Vec<u8>,
    pub mode: &'a [u8],
    pub object: &'a [u8],
    /// The stage of a merge, and the marks that a user can set.
    pub flags: (u16, u16),
}

impl IndexEntry<'_> {
    pub fn is_submodule(&self) -> bool {
        self.mode.get(2).is_some_and(|kind| kind >> 4 == 0xe)
    }

    /// Whether `git update-index --skip-worktree` has marked it.
    pub fn is_skipped(&self) -> bool {
        self.flags.1 & 0x4000 != 0
    }
}

const IS_EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
/// These extensions have git read entries from another file, from other offsets, or from trees.
const ELSEWHERE: [&[u8; 4]; 3] = [b"link", b"IEOT", b"sdir"];
/// Version 4 can spell a long path again and again in a few bytes.
const MAX_PATH: usize = 4096;
const MAX_ENTRIES: u32 = 4 << 20;

/// `hash_length` is 20 for SHA-1 and 32 for SHA-256. `None` for a file that is not valid, and for one that
/// keeps entries elsewhere, as a split or a sparse index does.
pub fn index_entries(file: &[u8], hash_length: usize) -> Option<Vec<IndexEntry<'_>>> {
    let mut rest = file.strip_prefix(b"DIRC")?;
    let version = u32::from_be_bytes(take(&mut rest)?);
    let count = u32::from_be_bytes(take(&mut rest)?);
    if !(2..=4).contains(&version) || count > MAX_ENTRIES {
        return None;
    }
    let mut entries: Vec<IndexEntry<'_>> = Vec::new();
    for _ in 0..count {
        let start = rest.len();
        let mode = rest.split_off(..40)?.get(24..28)?;
        let object = rest.split_off(..hash_length)?;
        let flags = u16::from_be_bytes(take(&mut rest)?);
        let extended = if flags & IS_EXTENDED == 0 { 0 } else { u16::from_be_bytes(take(&mut rest)?) };
        let mut path = Vec::new();
        if version == 4 {
            let previous = entries.last().map_or(&[][..], |entry| &entry.path);
            path.extend(previous.get(..previous.len().checked_sub(offset(&mut rest)?)?)?);
        }
        path.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
        let padding = if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 };
        rest.split_off(..padding)?;
        // Git goes by the length where there is one, so a path with another would be read in two ways.
        if path.len() > MAX_PATH || usize::from(flags & NAME_LENGTH) != path.len().min(NAME_LENGTH.into()) {
            return None;
        }
        entries.push(IndexEntry {
            path,
            mode,
            object,
            flags: (flags & !(IS_EXTENDED | NAME_LENGTH), extended),
        });
    }
    while rest.len() > hash_length {
        let name: [u8; 4] = take(&mut rest)?;
        let length = u32::from_be_bytes(take(&mut rest)?);
        rest.split_off(..length as usize).filter(|_| !ELSEWHERE.contains(&&name))?;
    }
    Some(entries)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// The variable-length number of gitformat-pack(5).
fn offset(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let [byte] = take(rest)?;
        number += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(128)?;
    }
}
