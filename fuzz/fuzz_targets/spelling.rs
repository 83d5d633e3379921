//! A target's canonical spelling means what the target does, and keeps nothing of the client's choice of escapes.
#![no_main]

use std::sync::LazyLock;

use outgate::wire::spelling::canonical;
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};

static ESCAPE_OR_LETTER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("%[0-9A-Fa-f]{2}|[A-Za-z0-9._~-]").unwrap());

libfuzzer_sys::fuzz_target!(|target: &str| {
    let spelled = canonical(target);
    assert!(spelled.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#'));
    assert_eq!(canonical(&spelled), spelled);
    assert_eq!(meaning(&spelled), meaning(target));

    let respelled = ESCAPE_OR_LETTER.replace_all(target, |found: &Captures<'_>| match found[0].as_bytes() {
        [letter] => format!("%{letter:02x}"),
        _ => found[0].to_ascii_lowercase(),
    });
    assert_eq!(canonical(&respelled), spelled);
});

/// The decoded parts of each segment of the path, and of each parameter of the query.
fn meaning(target: &str) -> [Vec<Vec<Vec<u8>>>; 2] {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let split = |text: &str, outer: char, inner: &[char]| {
        let parts = |piece: &str| piece.split(inner).map(|part| percent_decode_str(part).collect()).collect();
        text.split(outer).map(parts).collect()
    };
    [split(path, '/', &[';']), split(query, '&', &['=', '+'])]
}
