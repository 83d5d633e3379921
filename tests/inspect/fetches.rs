//! The downloads that have a body, under `strict`: a git fetch, an LFS batch and a GraphQL query.

use std::io::Read;

use flate2::read::GzDecoder;

use crate::fixture::*;
use crate::git::gzip;
use crate::support::*;

const FETCH: &str = "POST /acme/app.git/git-upload-pack";
const BATCH: &str = "POST /acme/app.git/info/lfs/objects/batch";
const OWN_FIELDS: &str = "Authorization: Bearer zzz\r\nCookie: zzz\r\nUser-Agent: zzz\r\nZzz: zzz\r\n";

/// Its LFS server has the objects whose ids begin with `f`.
fn forge() -> Inspected {
    Inspected::several(&[(HOST, "profile: github, strict: true, graphql: {}")], |request| {
        let mut batch: Value = serde_json::from_slice(&request.body).unwrap_or(json!({}));
        for object in batch["objects"].as_array_mut().into_iter().flatten() {
            let id = object["oid"].as_str().unwrap().to_owned();
            if id.starts_with('f') {
                object["actions"] = json!({"download": {"href": format!("/store/{id}?sig=1")}});
            }
        }
        Response::ok(batch.to_string())
    })
}

fn packets(lines: &[&str]) -> String {
    let packet = |line: &&str| match *line {
        "0000" | "0001" => (*line).to_owned(),
        line => format!("{:04x}{line}\n", line.len() + 5),
    };
    lines.iter().map(packet).collect()
}

fn batch(ids: impl IntoIterator<Item = String>) -> String {
    let objects = Vec::from_iter(ids.into_iter().map(|id| json!({"oid": id, "size": 1})));
    json!({"operation": "download", "objects": objects}).to_string()
}

fn last_body(host: &Inspected) -> Vec<u8> {
    host.origin.requests().pop().unwrap().body
}

#[track_caller]
fn assert_no_data_left(host: &Inspected) {
    let received = String::from_utf8_lossy(&host.origin.received()).to_lowercase();
    assert!(!received.contains("zzz"), "{received}");
}

#[test]
fn a_fetch_is_written_afresh_without_what_the_client_says_of_itself() {
    let host = forge();
    let want = format!("want {}", "a".repeat(40));
    let sent = packets(&["command=fetch", "agent=zzz", "server-option=zzz", "0001", &want, "done", "0000"]);
    let known = packets(&["command=fetch", "0001", &want, "done", "0000"]);
    host.send(FETCH, OWN_FIELDS, &sent).assert_status(200);
    assert_eq!(last_body(&host), known.as_bytes());
    assert_no_data_left(&host);

    host.send(FETCH, "Content-Encoding: gzip\r\n", gzip(sent.as_bytes())).assert_status(200);
    let mut unpacked = String::new();
    GzDecoder::new(&last_body(&host)[..]).read_to_string(&mut unpacked).unwrap();
    assert_eq!(unpacked, known);
    assert_eq!(host.received("content-encoding"), ["gzip"]);
}

#[test]
fn a_fetch_that_is_not_made_of_known_lines_goes_nowhere() {
    let host = forge();
    let known = packets(&["command=ls-refs", "0000"]);
    for line in [FETCH, "POST /acme/app.git/git-upload-archive"] {
        for (fields, body) in [
            ("", noise(6 << 20)),
            ("", format!("{known}zzz").into()),
            ("", packets(&["zzz"]).into()),
            ("", packets(&["have zzz"]).into()),
            ("Content-Encoding: gzip\r\n", gzip(b"zzzz")),
            ("Content-Encoding: gzip\r\n", gzip(&vec![b'0'; 17 << 20])),
            ("Content-Encoding: br\r\n", known.clone().into()),
        ] {
            host.send(line, fields, body).assert_refused(403, "REQUEST_NOT_ALLOWED");
        }
    }
    assert!(host.origin.received().is_empty());
    host.send(FETCH, "", &known).assert_status(200);
    assert_eq!(last_body(&host), known.as_bytes());
}

#[test]
fn the_names_in_a_fetch_count_as_misses() {
    let host = forge();
    let ask = |number: usize| {
        let name = format!("ref-prefix refs/heads/{number:01000}");
        host.send(FETCH, "", packets(&["command=ls-refs", "0001", &name, "0000"])).status
    };
    assert_eq!([0; 20].map(ask), [200; 20]);
    assert_eq!((0..20).take_while(|&number| ask(number) == 200).count(), 8);
    assert_eq!(host.seen().len(), 28);
}

#[test]
fn an_lfs_batch_goes_up_with_its_objects_and_nothing_else() {
    let host = forge();
    let id = "f".repeat(64);
    let objects = json!([{"oid": id.to_uppercase(), "size": 1, "zzz": 1}, {"oid": id, "size": 2}]);
    let sent =
        json!({"operation": "download", "ref": {"name": "zzz"}, "transfers": ["zzz"], "objects": objects});
    host.send(BATCH, OWN_FIELDS, sent.to_string()).assert_status(200);
    assert_eq!(
        serde_json::from_slice::<Value>(&last_body(&host)).unwrap(),
        json!({"operation": "download", "transfers": ["basic"], "objects": [{"oid": id, "size": 1}]})
    );
    host.send(BATCH, "", batch(["zzz".into()])).assert_status(403);
    assert_no_data_left(&host);
}

#[test]
fn an_lfs_object_counts_as_a_miss_unless_the_server_has_it() {
    let host = forge();
    let ask = |first: char, round: usize| {
        host.send(BATCH, "", batch((0..100).map(|number| format!("{first}{round:031}{number:032}")))).status
    };
    assert_eq!([0, 1, 2, 3].map(|round| ask('f', round)), [200; 4]);
    assert_eq!([0, 1, 2].map(|round| ask('0', round)), [200, 200, 429]);
    assert_eq!(host.seen().len(), 6);
}

#[test]
fn a_graphql_query_goes_up_without_the_clients_own_fields() {
    const QUERY: &str = r#"{"query": "{ viewer { login } }"}"#;
    let host = forge();
    host.send("POST /graphql", OWN_FIELDS, QUERY).assert_status(200);
    assert_eq!(last_body(&host), QUERY.as_bytes());
    assert_eq!(host.received("content-type"), ["application/json"]);
    assert_no_data_left(&host);
}
