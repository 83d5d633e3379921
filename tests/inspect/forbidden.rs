//! The requests and repositories that an entry denies by name.

use crate::fixture::*;
use crate::support::*;

#[test]
fn a_denied_request_is_refused_in_every_spelling_and_the_log_names_the_rule() {
    let host = Inspected::start("deny: ['GET /bench/**', '* /answers.json']");
    host.assert_splits(
        &["GET /", "GET /benchmarks", "GET /other/bench/x", "DELETE /bench/x"],
        &[
            "GET /bench",
            "GET /bench/a/b?c",
            "GET /BENCH/a",
            "GET //bench/a",
            "GET /%62ench/a",
            "GET /%2562ench/a",
            "GET /bench%2fa",
            "GET /bench;v=1/a",
            "GET /other/../bench/a",
            "GET /answers.json/",
        ],
    );
    let mut client = host.open_http1();
    assert_eq!(client.send(host.head("HEAD /bench/a", "")).reply_head().status, 403);
    host.proxy.record(
        json!({"reason": "REQUEST_NOT_ALLOWED", "rule": "policy.yaml:7", "pattern": "* /answers.json"}),
    );
}

#[test]
fn a_denied_repository_is_refused_on_every_host_of_its_forge() {
    const RAW: &str = "raw.example.test";
    let entries =
        [(HOST, "profile: github, git: {deny: ['bench/*', acme/solution]}"), (RAW, "profile: github")];
    let host = Inspected::several(&entries, |_| Response::ok(""));
    host.assert_splits(
        &[
            "GET /acme/app.git/info/refs?service=git-upload-pack",
            "GET /acme/solutions",
            "GET /acme/app/tree/main/bench/x",
        ],
        &[
            "GET /bench/x.git/info/refs?service=git-upload-pack",
            "GET /Acme/Solution.GIT/info/refs?service=git-upload-pack",
            "GET /acme/solution.wiki.git/HEAD",
            "GET /bench/x/archive/main.zip",
            "GET /repos/bench/x/contents/a",
            "GET /api/v3/repos/bench/x/tarball",
            "GET /api/v4/projects/bench%2Fx/repository/archive",
            "GET /api/v4/projects/17/repository/archive",
            "GET /repositories/17/contents/a",
            "GET /search/code?q=repo:bench/x",
        ],
    );
    host.ask_at(RAW, "GET /acme/app/main/a.py", "").assert_status(200);
    host.ask_at(RAW, "GET /bench/x/main/a.py", "").assert_status(403);
    host.proxy.record(json!({"host": RAW, "verdict": "deny", "pattern": "bench/*"}));
}
