//! Request rules.

use crate::fixture::*;
use crate::support::*;

#[test]
fn only_the_listed_methods_and_paths_pass() {
    let host = Inspected::start("requests: ['POST /v1/messages', 'GET,HEAD /v1/models/**', '* /any/*']");
    host.assert_splits(
        &[
            "POST /v1/messages",
            "POST /v1/messages?beta=true",
            "GET /v1/models",
            "HEAD /v1/models/a/b",
            "PUT /any/a",
        ],
        &[
            "GET /v1/messages",
            "post /v1/messages",
            "POST /v1/messages/batches",
            "POST /v1/files?/v1/messages",
            "DELETE /v1/models/a",
            "GET /v1/modelsx",
            "PUT /any/a/b",
            "PUT /any/a%2fb",
            "OPTIONS *",
        ],
    );
}

#[test]
fn without_rules_everything_passes_and_with_an_empty_list_nothing() {
    Inspected::start("").assert_splits(&["DELETE /a", "PUT /a/../b", "OPTIONS *"], &["TRACE /"]);

    let closed = Inspected::start("requests: []");
    closed.assert_splits(&[], &["GET /"]);
    assert!(closed.origin.received().is_empty());
}

#[test]
fn a_path_cannot_climb_out_of_its_rule() {
    Inspected::start("requests: ['GET /public/**']").assert_splits(
        &["GET /public/@scope%2fname", "GET /public/a..b/.c", "GET /public/a?next=../b"],
        &[
            "GET /public/../admin",
            "GET /public/%2e%2E/admin",
            "GET /public/%252e%252e/admin",
            "GET /public/..%2fadmin",
            "GET /public/..%5cadmin",
            "GET /public/..;/admin",
            "GET /public/%c0%ae%c0%ae/admin",
            "GET /public/%u002e%u002e/admin",
            "GET /public%2f..%2fadmin",
        ],
    );
}

#[test]
fn a_request_cannot_pass_for_another() {
    let host = Inspected::start("requests: ['* /**']");
    for field in
        ["X-HTTP-Method-Override", "x-http-method", "X_Method_Override", "X-Original-URL", "X-Forwarded-Host"]
    {
        host.ask("GET /", &format!("{field}: x\r\n")).assert_refused(403, "REQUEST_NOT_ALLOWED");
    }
    host.assert_splits(
        &["GET /?method=get"],
        &[
            "TRACE /",
            "trace /",
            "TRACK /",
            "POST /?_method=PUT",
            "POST /?a=1;%5Fmethod=PUT",
            "POST /?.method=PUT",
        ],
    );
    assert_eq!(host.seen().len(), 1);
}

#[test]
fn a_read_may_not_have_a_body() {
    let host = Inspected::start("requests: ['* /**']");
    let refusal = host.send("GET /", "", "data");
    assert!(refusal.assert_refused(403, "REQUEST_NOT_ALLOWED").text().contains("may not have a body"));
    let chunked = host.head("HEAD /", "Transfer-Encoding: chunked\r\n") + "4\r\ndata\r\n0\r\n\r\n";
    assert_eq!(host.open().send(chunked).reply_head().phrase, "REQUEST_NOT_ALLOWED");

    host.send("GET /empty", "", "").assert_status(200);
    assert_eq!(host.seen(), ["GET /empty"]);
}

#[test]
fn each_request_has_a_decision_that_names_its_rule_and_not_its_path() {
    let host = Inspected::start("requests:\n  - GET /private-a\n  - POST /private-b");
    let mut client = host.open();
    client.exchange(host.head("GET /private-a?private-q", "X-Note: private-h\r\n")).assert_status(200);
    client.exchange(host.head("POST /private-b", "")).assert_status(200);
    let refusal = client.exchange(host.head("PUT /private-c", ""));
    assert!(!refusal.assert_refused(403, "REQUEST_NOT_ALLOWED").text().contains("private"));

    let decisions = host.proxy.await_records(4, json!({"event": "decision"}));
    assert_eq!(decisions.len(), 4);
    assert_has(&decisions[0], json!({"method": "CONNECT", "verdict": "allow"}));
    assert_has(
        &decisions[1],
        json!({"method": "GET", "rule": "policy.yaml:8", "inspected": true, "brokered": null}),
    );
    assert_has(&decisions[2], json!({"method": "POST", "rule": "policy.yaml:9", "verdict": "allow"}));
    assert_has(&decisions[3], json!({"method": "PUT", "reason": "REQUEST_NOT_ALLOWED", "inspected": true}));
    assert!(!json!(decisions).to_string().contains("private"));
    assert_eq!(host.origin.connections().len(), 1, "the origin's connection is kept alive too");
}

#[test]
fn the_body_of_a_refused_request_is_not_taken_for_a_request() {
    let host = Inspected::start("requests: ['GET /**']");
    let hidden = host.head("GET /hidden", "");
    let mut client = host.open();
    client.send(host.head("POST /", &format!("Content-Length: {}\r\n", hidden.len())) + &hidden);
    client
        .send(host.head("POST /", "Connection: close\r\n"))
        .reply()
        .assert_refused(403, "REQUEST_NOT_ALLOWED");
    client.rest();

    host.assert_splits(&["GET /control"], &[]);
    assert_eq!(host.seen(), ["GET /control"]);
}

#[test]
fn a_reload_binds_a_connection_that_is_already_open() {
    let host = Inspected::start("requests: ['GET /a', 'GET /b']");
    let mut client = host.open();
    client.exchange(host.head("GET /a", "")).assert_status(200);
    assert_has(
        &host.proxy.reload(&policy("requests: ['GET /b']", &host.origin)),
        json!({"action": "reload"}),
    );
    client.exchange(host.head("GET /b", "")).assert_status(200);
    client.exchange(host.head("GET /a", "")).assert_refused(403, "REQUEST_NOT_ALLOWED");
}

#[test]
fn report_mode_keeps_request_rules_on() {
    let host = Inspected::start("");
    let reporting = policy("requests: ['GET /a']", &host.origin) + "    mode: report\n";
    assert_has(&host.proxy.reload(&reporting), json!({"action": "reload"}));
    host.assert_splits(&["GET /a"], &["GET /b"]);
}
