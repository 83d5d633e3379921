//! Reading a log, and matching its records against patterns.

use std::fs;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

/// Whether `value` has everything in `pattern`. Objects may hold more, and `null` stands for "absent".
pub fn has(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(fields) => value.is_object() && fields.iter().all(|(key, want)| has(&value[key], want)),
        _ => value == pattern,
    }
}

#[track_caller]
pub fn assert_has(value: &Value, pattern: Value) {
    assert!(has(value, &pattern), "expected {pattern}\n      in {value}");
}

/// The log files in a folder: run by run, and each run's segments from the oldest.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension().is_some_and(|e| e == "jsonl")).collect();
    files.sort_by_cached_key(|path| {
        let stem = path.file_stem().unwrap().to_string_lossy();
        let (run, segment) = stem.split_once('@').unwrap_or((&stem, "newest"));
        (run.to_owned(), segment.to_owned())
    });
    files
}

/// The complete lines of a log file, or of every log in a folder.
pub fn text(source: &Path) -> String {
    if source.is_dir() {
        return files(source).iter().map(|file| text(file)).collect();
    }
    let mut bytes = fs::read(source).unwrap_or_default();
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    String::from_utf8(bytes).expect("a log is UTF-8")
}

#[track_caller]
pub fn parse(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    text.lines().map(parse).collect()
}

/// The records of a log file or folder that match `pattern`.
#[track_caller]
pub fn records(source: &Path, pattern: &Value) -> Vec<Value> {
    parse(&text(source)).into_iter().filter(|record| has(record, pattern)).collect()
}

/// Asserts, without outgate's own verifier, that `text` is one unbroken chain from its start.
#[track_caller]
pub fn assert_chained(text: &str) {
    let records = parse(text);
    assert_eq!(records.first().expect("a log with records")["event"], "run_start");
    let mut previous = "0".repeat(64);
    for (index, (line, record)) in text.lines().zip(&records).enumerate() {
        assert_has(
            record,
            serde_json::json!({"seq": index + 1, "prev": previous, "chain": records[0]["chain"]}),
        );
        previous = hash(line);
    }
}

/// What the next line's `prev` must be.
pub fn hash(line: &str) -> String {
    hex::encode(digest(&SHA256, line.as_bytes()))
}
