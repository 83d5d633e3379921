//! The reader keeps control characters off the terminal, reads CRLF as LF, and verifies no chain that the recipe for auditors
//! would fail.
#![no_main]

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use outgate::audit::read::{Signatures, read_bytes};
use outgate::report::format::Style;
use outgate::report::show;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let found = check(bytes);
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains(['\r', '\0'])) {
        assert_eq!(check(text.replace('\n', "\r\n").as_bytes()), found);
        // A fuzzer cannot compute hashes, so without help it would never get past a chain's first fault.
        check(relinked(text).as_bytes());
    }
});

/// Gives the lines that were read, and whether they verify.
fn check(bytes: &[u8]) -> Option<(Vec<String>, bool)> {
    let mut lines = Vec::new();
    let reading = read_bytes(bytes, Signatures::Ignore, &mut |entry| {
        let shown = show::line(entry, Style::PLAIN);
        assert!(!shown.contains(char::is_control), "{shown:?} is not safe on a terminal");
        lines.push(entry.line.to_owned());
        Ok(())
    });
    let reading = reading.ok()?;
    for text in reading.warnings() {
        assert!(!text.contains(char::is_control), "{text:?} is not safe on a terminal");
    }

    let verified = reading.verify(false).ok;
    let mut chains: BTreeMap<String, Vec<(Value, &str)>> = BTreeMap::new();
    for line in lines.iter().filter(|_| verified) {
        // `Value` is stricter than JSON about depth, huge numbers and lone surrogates.
        let Ok(record) = serde_json::from_str::<Value>(line) else { return Some((lines, verified)) };
        chains.entry(format!("{} {}", record["run"], record["chain"])).or_default().push((record, line));
    }
    for chain in chains.values() {
        let mut prev = "0".repeat(64);
        for (seq, (record, line)) in (1..).zip(chain) {
            assert!(record["seq"] == seq && record["prev"] == prev, "line {seq} does not follow");
            assert_eq!(record["event"] == "run_start", seq == 1);
            assert_eq!(record["event"] == "run_end", seq == chain.len());
            prev = hash(line);
        }
    }
    Some((lines, verified))
}

/// Sets each line's `prev` to the hash of the line before it.
fn relinked(text: &str) -> String {
    let (mut log, mut prev) = (String::new(), "0".repeat(64));
    for line in text.lines() {
        let parts =
            line.rsplit_once(r#""prev":""#).and_then(|(start, rest)| Some((start, rest.split_once('"')?.1)));
        let line = parts.map_or(line.to_owned(), |(start, end)| format!(r#"{start}"prev":"{prev}"{end}"#));
        prev = hash(&line);
        log.extend([&line, "\n"]);
    }
    log
}

fn hash(line: &str) -> String {
    hex::encode(digest(&SHA256, line.as_bytes()))
}
