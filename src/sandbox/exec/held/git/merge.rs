//! Joining two versions of the index, or of the packed refs, that were made from the same one.

use std::collections::{BTreeMap, BTreeSet};

use crate::wire::git::{IndexEntry, index_entries, write_index};

/// Merges two indexes. Where both changed the same path, `preferred` wins. Returns `None` if a version cannot
/// be read.
pub fn indexes(base: &[u8], preferred: &[u8], other: &[u8], hash_length: usize) -> Option<Vec<u8>> {
    let by_path = |file| {
        let mut paths: BTreeMap<Vec<u8>, Vec<IndexEntry<'_>>> = BTreeMap::new();
        for entry in index_entries(file, hash_length)? {
            paths.entry(entry.path.clone()).or_default().push(entry);
        }
        Some(paths)
    };
    let merged = three_way(by_path(base)?, by_path(preferred)?, by_path(other)?);
    let mut entries: Vec<_> = merged.into_iter().flatten().collect();
    // Git trusts an entry's times only by comparing them with those of the index that it came from.
    entries.iter_mut().for_each(IndexEntry::forget_times);
    Some(write_index(&entries, hash_length))
}

pub fn stage_the_same(one: &[u8], other: &[u8], hash_length: usize) -> bool {
    index_entries(one, hash_length).is_some_and(|one| Some(one) == index_entries(other, hash_length))
}

/// The result has no heading, so git assumes nothing of its order or of its tags.
pub fn packed_refs(base: &[u8], preferred: &[u8], other: &[u8]) -> Vec<u8> {
    let by_name = |file: &[u8]| {
        let lines =
            file.split(|&byte| byte == b'\n').filter(|line| line.first().is_some_and(u8::is_ascii_hexdigit));
        let named = |line: &[u8]| {
            Some((line[line.iter().position(|&byte| byte == b' ')?..].to_vec(), [line, b"\n"].concat()))
        };
        lines.filter_map(named).collect()
    };
    three_way(by_name(base), by_name(preferred), by_name(other)).concat()
}

/// The values, in the order of their keys.
fn three_way<V: PartialEq>(
    base: BTreeMap<Vec<u8>, V>,
    mut preferred: BTreeMap<Vec<u8>, V>,
    mut other: BTreeMap<Vec<u8>, V>,
) -> Vec<V> {
    let keys: BTreeSet<_> = preferred.keys().chain(other.keys()).cloned().collect();
    let choose = |key: &Vec<u8>| {
        let side = if preferred.get(key) == base.get(key) { &mut other } else { &mut preferred };
        side.remove(key)
    };
    keys.iter().filter_map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_keeps_the_refs_that_it_added_moved_or_removed() {
        let base = b"# pack-refs with: peeled\n1 refs/a\n1 refs/b\n1 refs/c\n^9\n1 refs/d\n";
        let preferred = b"2 refs/a\n1 refs/c\n2 refs/d\n2 refs/e\n";
        let other = b"1 refs/a\n1 refs/b\n3 refs/d\n3 refs/f\n";
        assert_eq!(packed_refs(base, preferred, other), b"2 refs/a\n2 refs/d\n2 refs/e\n3 refs/f\n");
    }
}
