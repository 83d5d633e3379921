//! An index stages the same when what git remembers of a file on disk changes, and not when its object does.
#![no_main]

use outgate::wire::git::{index_entries, write_index};

/// The offsets, in the first entry, of the time of its last change and of its object.
const TIME: usize = 12;
const OBJECT: usize = 52;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for hash_length in [20, 32] {
        let Some(entries) = index_entries(bytes, hash_length).filter(|entries| !entries.is_empty()) else {
            continue;
        };
        let written = write_index(&entries, hash_length);
        assert_eq!(index_entries(&written, hash_length).as_ref(), Some(&entries));
        for (offset, is_same) in [(TIME, true), (OBJECT, false)] {
            let mut changed = bytes.to_vec();
            changed[offset] ^= 1;
            assert_eq!(index_entries(&changed, hash_length).as_ref() == Some(&entries), is_same);
        }
    }
});
