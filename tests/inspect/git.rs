//! Git rules, against hand-made requests. The lab tests drive the real git.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::fixture::*;
use crate::support::*;

const RULES: &str = "
    git:
      fetch: ['acme/*']
      push: [Acme/App.git]
      protect: [main, 'release/*', 'refs/tags/*']
";
const PUSH: &str = "POST /acme/app.git/git-receive-pack";

fn push(refs: &[&str]) -> Vec<u8> {
    let mut body = String::new();
    for name in refs {
        let capabilities = if body.is_empty() { "\0 report-status side-band-64k" } else { "" };
        let line = format!("{} {} {name}{capabilities}", "0".repeat(40), "1".repeat(40));
        body += &format!("{:04x}{line}", line.len() + 4);
    }
    (body + "0000PACK").into_bytes()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn fetch_and_push_go_by_repository() {
    Inspected::start(RULES).assert_splits(
        &[
            "GET /acme/lib/info/refs?service=git-upload-pack",
            "POST /ACME/Lib.git/git-upload-pack",
            "POST /acme/lib.git/git-upload-archive",
            "GET /acme/app/info/refs?service=git-receive-pack",
            "GET /acme/APP.git/info/refs?service=git-receive-pack",
        ],
        &[
            "GET /other/app/info/refs?service=git-upload-pack",
            "POST /other/app/git-upload-pack",
            "POST /other/app/git-upload-archive",
            "POST /acme/lib/deeper/git-upload-pack",
            "POST /acme/../other/app/git-upload-pack",
            "GET /acme/lib/info/refs?service=git-receive-pack",
            "POST /acme/lib/git-receive-pack",
            "POST /acme/app.wiki.git/git-receive-pack",
            "GET /acme/app/archive/main.zip",
            "POST /acme/app/issues",
        ],
    );
}

#[test]
fn a_push_that_touches_a_protected_ref_gets_a_report_and_goes_nowhere() {
    let host = Inspected::start(RULES);
    for name in ["refs/heads/main", "refs/heads/MAIN", "refs/heads/release/1/fix", "refs/tags/v1"] {
        let reply = host.send(PUSH, "", push(&["refs/heads/topic", name]));
        assert_eq!(
            reply.assert_status(200).header("content-type"),
            Some("application/x-git-receive-pack-result")
        );
        assert!(
            reply.text().contains(&format!("ng {name} REQUEST_NOT_ALLOWED: outgate protects")),
            "{reply:?}"
        );
        assert!(reply.text().contains("ng refs/heads/topic "), "{reply:?}");
    }
    host.proxy.await_records(
        4,
        json!({"reason": "REQUEST_NOT_ALLOWED", "verdict": "deny", "rule": "policy.yaml:10"}),
    );
    assert!(host.origin.received().is_empty());

    let allowed = [push(&["refs/heads/maintenance", "refs/heads/my/main"]), noise(2 << 20)].concat();
    host.send(PUSH, "", &allowed).assert_status(200);
    host.send(PUSH, "", "0000").assert_status(200);
    assert!(host.origin.requests()[0].body == allowed);
    host.proxy.record(json!({"method": "POST", "verdict": "allow", "rule": "policy.yaml:9"}));
}

#[test]
fn no_framing_or_coding_hides_a_protected_branch() {
    let host = Inspected::start(RULES);
    let in_bytes = |body: Vec<u8>| {
        let chunks = body.into_iter().flat_map(|byte| [b'1', b'\r', b'\n', byte, b'\r', b'\n']);
        let head = host.head(PUSH, "Transfer-Encoding: chunked\r\n");
        host.open().exchange(head.bytes().chain(chunks).chain(*b"0\r\n\r\n").collect::<Vec<_>>())
    };
    let is_report = |reply: Response| reply.text().contains("ng refs/heads/main");
    let (main, topic) = (push(&["refs/heads/a", "refs/heads/main"]), push(&["refs/heads/topic"]));

    assert!(is_report(in_bytes(main.clone())));
    assert!(is_report(host.send(PUSH, "Content-Encoding: gzip\r\n", gzip(&main))));
    assert!(is_report(host.send(
        PUSH,
        "",
        push(&[&["refs/heads/a"; 2000][..], &["refs/heads/main"]].concat())
    )));
    for (fields, body) in [
        ("Content-Encoding: br\r\n", topic.clone()),
        ("Content-Encoding: gzip\r\n", topic.clone()),
        ("Content-Encoding: gzip\r\n", gzip(&push(&["refs/heads/a"; 20_000]))),
        ("", gzip(&main)),
        ("", topic[..50].to_vec()),
        ("", push(&["HEAD"])),
    ] {
        host.send(PUSH, fields, body).assert_refused(403, "REQUEST_NOT_ALLOWED");
    }
    assert!(host.origin.received().is_empty());

    in_bytes(topic.clone()).assert_status(200);
    host.send(PUSH, "Content-Encoding: gzip\r\n", gzip(&topic)).assert_status(200);
    let bodies: Vec<_> = host.origin.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies, [topic.clone(), gzip(&topic)]);
}

#[test]
fn a_client_that_waits_for_a_continue_gets_one() {
    let host = Inspected::start(RULES);
    let body = push(&["refs/heads/topic"]);
    let mut client = host.open();
    let fields = format!("Expect: 100-continue\r\nContent-Length: {}\r\n", body.len());
    client.exchange(host.head(PUSH, &fields)).assert_status(100);
    client.send(&body);
    assert_eq!(std::iter::repeat_with(|| client.reply().status).find(|&status| status != 100), Some(200));
    assert_eq!(host.origin.requests()[0].body, body);
}

#[test]
fn a_broad_request_rule_does_not_get_around_the_git_rules() {
    let host = Inspected::start(&format!("{}requests: ['* /**']", dedent(RULES)));
    assert!(host.send(PUSH, "", push(&["refs/heads/main"])).text().contains("outgate protects"));
    host.assert_splits(
        &["POST /acme/app/issues"],
        &[
            "POST /other/app/git-receive-pack",
            "POST /acme/app/git-receive-pack/",
            "POST /acme/app/GIT-RECEIVE-PACK",
            "POST /acme/app%2fgit-receive-pack",
            "POST /other/app/info/lfs/objects/batch",
        ],
    );
    assert_eq!(host.seen().len(), 1);
}

#[test]
fn lfs_downloads_are_fetches_and_uploads_are_pushes() {
    let host = Inspected::start(RULES);
    let batch = |repository: &str, operation: &str| {
        let body = json!({"objects": [], "operation": operation}).to_string();
        host.send(
            &format!("POST /{repository}.git/info/lfs/objects/batch"),
            "Content-Type: text/plain\r\n",
            body,
        )
    };
    let refusal = batch("acme/lib", "upload").assert_status(403).json();
    assert!(refusal["message"].as_str().unwrap().contains("Pushing to this repository is not allowed"));
    batch("other/lib", "download").assert_status(403);
    batch("acme/lib", "download").assert_status(200);
    batch("acme/app", "upload").assert_status(200);
    assert_eq!(host.seen().len(), 2);
    assert_eq!(host.received("content-type"), ["application/vnd.git-lfs+json"]);

    let object = |method, name| format!("{method} /acme/{name}.git/info/lfs/objects/{}", "a".repeat(64));
    host.assert_splits(
        &[
            &object("GET", "lib"),
            &object("PUT", "app"),
            "POST /acme/app/info/lfs/locks",
            "GET /acme/lib/info/lfs/locks",
        ],
        &[&object("PUT", "lib"), "POST /acme/lib/info/lfs/locks", "POST /acme/lib/info/lfs/verify"],
    );
}

#[test]
fn lfs_can_be_turned_off() {
    let host = Inspected::start("git: {fetch: ['**'], lfs: false}");
    host.send("POST /a/b/info/lfs/objects/batch", "", r#"{"operation":"download"}"#).assert_status(403);
    host.assert_splits(&["POST /a/b/git-upload-pack"], &["GET /a/b/info/lfs/locks"]);
}

#[test]
fn a_push_under_way_outlives_only_a_reload_that_would_allow_it() {
    let entry = |git: &str, credential: &str| format!("git: {{{git}}}\n{credential}");
    let before = entry("push: [acme/app], protect: [main]", KEYED);
    let host = Inspected::start(&before);
    let body = push(&["refs/heads/topic"]);
    for (after, goes_on) in [
        (entry("fetch: [acme/app]", KEYED), false),
        (entry("push: [acme/app], protect: [main, topic]", KEYED), false),
        (entry("push: [acme/app], protect: [main]", ""), false),
        (format!("{KEYED}\ngit: {{push: ['acme/*'], protect: [main]}}"), true),
    ] {
        // First while its list of refs is still being read, then once it is flowing.
        for sent in [10, body.len() - 1] {
            host.proxy.reload(&policy(&before, &host.origin));
            let (requests, received) = (host.seen().len(), host.origin.received().len());
            let mut client = host.open();
            let fields =
                format!("Expect: 100-continue\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
            client.exchange(host.head(PUSH, &fields)).assert_status(100);
            client.send(&body[..sent]);
            wait_until("the push to flow", || sent == 10 || host.origin.received().len() > received);

            host.proxy.reload(&policy(&after, &host.origin));
            if goes_on {
                client.exchange(&body[sent..]).assert_status(200);
            } else {
                if sent == 10 {
                    let _cut = client.write_all(&body[sent..]);
                }
                client.rest();
            }
            assert_eq!(host.seen().len() - requests, usize::from(goes_on), "{after} at {sent}");
        }
    }
}
