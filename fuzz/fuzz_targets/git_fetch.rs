//! A fetch or an LFS batch that outgate has written reads back the same, and holds no text that is not counted.
#![no_main]

use std::sync::LazyLock;

use outgate::wire::git::{Access, DownloadBatch, Fetch, batch_access};
use regex::Regex;
use serde_json::{Value, json};

/// A keyword, or an object id with its capabilities.
static WITHOUT_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let word = "[a-z0-9=_-]{1,28}";
    Regex::new(&format!(
        "^(?:{word}|(?:want|have|shallow|oid) (?:[0-9a-f]{{40}}|[0-9a-f]{{64}})(?: {word})*)$"
    ))
    .unwrap()
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(fetch) = Fetch::parse(body) {
        check_fetch(&fetch);
    }
    if let Ok(batch) = DownloadBatch::parse(body) {
        check_batch(&batch);
    }
});

fn check_fetch(fetch: &Fetch) {
    let again = Fetch::parse(&fetch.body).unwrap();
    assert_eq!((&again.body, &again.texts), (&fetch.body, &fetch.texts));

    for line in lines(&fetch.body).into_iter().filter(|line| !WITHOUT_TEXT.is_match(line)) {
        let (_, value) = line.split_once(' ').unwrap();
        let is_counted = |text: &String| {
            ["", "refs/", "refs/heads/", "refs/tags/", "refs/remotes/"]
                .iter()
                .any(|place| matches!(value.strip_prefix(&format!("{place}{text}")), Some("" | "/HEAD")))
        };
        assert!(fetch.texts.iter().any(is_counted), "{line:?} is not counted");
    }
}

fn check_batch(batch: &DownloadBatch) {
    let body = batch.body();
    assert_eq!(DownloadBatch::parse(&body).unwrap().body(), body);
    assert_eq!(batch_access(&body), Ok(Access::Fetch));

    let written: Value = serde_json::from_slice(&body).unwrap();
    let ids: Vec<_> = batch.object_ids().collect();
    assert!(ids.is_sorted_by(|one, next| one < next));
    let objects = ids.iter().enumerate().map(|(index, id)| {
        let id = hex::encode(hex::decode(id).unwrap());
        json!({"oid": id, "size": written["objects"][index]["size"].as_u64().unwrap()})
    });
    let objects: Vec<_> = objects.collect();
    assert_eq!(written, json!({"operation": "download", "transfers": ["basic"], "objects": objects}));
}

/// The payload of each pkt-line, without its line break.
fn lines(mut body: &[u8]) -> Vec<&str> {
    let mut lines = Vec::new();
    while !body.is_empty() {
        let length = usize::from_str_radix(str::from_utf8(&body[..4]).unwrap(), 16).unwrap();
        if length > 1 {
            lines.push(str::from_utf8(&body[4..length]).unwrap().strip_suffix('\n').unwrap());
        }
        body = &body[length.max(4)..];
    }
    lines
}
