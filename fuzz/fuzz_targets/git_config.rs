//! Entries that are written out read back the same, and cutting one out of a file changes no other.
#![no_main]

use outgate::sandbox::exec::git_config::{Entry, parse, write};

fn meaning(entries: &[Entry]) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    entries.iter().map(|entry| (entry.name(), entry.value.clone())).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(entries) = parse(bytes) else { return };
    assert_eq!(meaning(&parse(&write(&entries)).unwrap()), meaning(&entries));

    for (index, entry) in entries.iter().enumerate() {
        let cut = [&bytes[..entry.range.start], &bytes[entry.range.end..]].concat();
        let mut others = meaning(&entries);
        others.remove(index);
        assert_eq!(meaning(&parse(&cut).unwrap()), others);
    }
});
