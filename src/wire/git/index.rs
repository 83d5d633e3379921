//! The entries of git's index file, by gitformat-index(5).

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

/// What is staged at one path.
#[derive(Clone, Debug)]
pub struct IndexEntry<'a> {
    pub path: Vec<u8>,
    /// These bytes hold the file's times, inode, mode, owner and size on disk.
    stat: [u8; 40],
    object: &'a [u8],
    /// The stage of a merge, and the marks that a user can set.
    flags: (u16, u16),
}

/// It leaves out what git only remembers of the file on disk.
impl PartialEq for IndexEntry<'_> {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.mode(), self.object, self.flags)
            == (&other.path, other.mode(), other.object, other.flags)
    }
}

impl IndexEntry<'_> {
    fn mode(&self) -> &[u8] {
        &self.stat[24..28]
    }

    /// Its mode, content and path, as bytes that can be compared.
    pub fn staged(&self) -> Vec<u8> {
        [self.mode(), self.object, &self.path, b"\0"].concat()
    }

    pub fn is_submodule(&self) -> bool {
        self.mode()[2] >> 4 == 0xe
    }

    /// Whether `git update-index --skip-worktree` has marked it.
    pub fn is_skipped(&self) -> bool {
        self.flags.1 & IS_SKIPPED != 0
    }

    pub fn set_skipped(&mut self, is_skipped: bool) {
        self.flags.1 = self.flags.1 & !IS_SKIPPED | if is_skipped { IS_SKIPPED } else { 0 };
    }

    /// Has git compare the file's content the next time.
    pub fn forget_times(&mut self) {
        self.stat[..16].fill(0);
    }
}

const IS_EXTENDED: u16 = 0x4000;
const IS_SKIPPED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
/// These extensions have git read entries from another file, from other offsets, or from trees.
const ELSEWHERE: [&[u8; 4]; 3] = [b"link", b"IEOT", b"sdir"];
/// Version 4 can spell a long path again and again in a few bytes.
const MAX_PATH: usize = 4096;
const MAX_PATH_BYTES: usize = 256 << 20;
const MAX_ENTRIES: u32 = 4 << 20;

/// `hash_length` is 20 for SHA-1 and 32 for SHA-256. `None` for a file that is not valid, and for one that
/// keeps entries elsewhere, as a split or a sparse index does.
pub fn index_entries(file: &[u8], hash_length: usize) -> Option<Vec<IndexEntry<'_>>> {
    index_entries_where(file, hash_length, |_| true)
}

/// Works as [`index_entries`] does, and far quicker where few entries are `wanted`.
pub fn index_entries_where(
    file: &[u8],
    hash_length: usize,
    wanted: impl Fn(&IndexEntry<'_>) -> bool,
) -> Option<Vec<IndexEntry<'_>>> {
    let mut rest = file.strip_prefix(b"DIRC")?;
    let version = u32::from_be_bytes(take(&mut rest)?);
    let count = u32::from_be_bytes(take(&mut rest)?);
    if !(2..=4).contains(&version) || count > MAX_ENTRIES {
        return None;
    }
    let mut entries = Vec::new();
    let mut path = Vec::new();
    let mut path_bytes = 0;
    for _ in 0..count {
        let start = rest.len();
        let stat = take(&mut rest)?;
        let object = rest.split_off(..hash_length)?;
        let flags = u16::from_be_bytes(take(&mut rest)?);
        let extended = if flags & IS_EXTENDED == 0 { 0 } else { u16::from_be_bytes(take(&mut rest)?) };
        path.truncate(if version == 4 { path.len().checked_sub(offset(&mut rest)?)? } else { 0 });
        path.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
        let padding = if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 };
        rest.split_off(..padding)?;
        // Git goes by the length where there is one, so a path with another would be read in two ways.
        if path.len() > MAX_PATH || usize::from(flags & NAME_LENGTH) != path.len().min(NAME_LENGTH.into()) {
            return None;
        }
        path_bytes += path.len();
        if path_bytes > MAX_PATH_BYTES {
            return None;
        }
        let entry =
            IndexEntry { path, stat, object, flags: (flags & !(IS_EXTENDED | NAME_LENGTH), extended) };
        entries.extend(wanted(&entry).then(|| entry.clone()));
        path = entry.path;
    }
    while rest.len() > hash_length {
        let name: [u8; 4] = take(&mut rest)?;
        let length = u32::from_be_bytes(take(&mut rest)?);
        rest.split_off(..length as usize).filter(|_| !ELSEWHERE.contains(&&name))?;
    }
    Some(entries)
}

/// An index of version 3 with these entries, which must be in order.
pub fn write_index(entries: &[IndexEntry<'_>], hash_length: usize) -> Vec<u8> {
    let mut file = [&b"DIRC"[..], &3u32.to_be_bytes(), &(entries.len() as u32).to_be_bytes()].concat();
    for IndexEntry { path, stat, object, flags: (flags, extended) } in entries {
        let start = file.len();
        let length = path.len().min(NAME_LENGTH.into()) as u16;
        let flags = flags | length | if *extended == 0 { 0 } else { IS_EXTENDED };
        file.extend([&stat[..], object, &flags.to_be_bytes()].concat());
        if *extended != 0 {
            file.extend(extended.to_be_bytes());
        }
        file.extend(path);
        file.resize(file.len() + 8 - (file.len() - start) % 8, 0);
    }
    let hash = if hash_length == SHA256.output_len() { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
    file.extend(digest(hash, &file).as_ref());
    file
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
