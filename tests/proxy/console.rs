//! Who may use the console, and what it serves. `tests/lab_sandbox/console.rs` has it in a browser.

use std::io::BufRead;
use std::net::SocketAddr;
use std::process::Stdio;

use crate::fixtures::*;

const OPERATOR: &str = "made-up-operator-token";
const AUDITOR: &str = "made-up-auditor-token";

fn console_key(more: &str) -> String {
    let [operator, auditor] = [OPERATOR, AUDITOR].map(log::hash);
    let tokens = format!(
        "{{name: on-call, role: operator, sha256: '{operator}'}}, {{name: audit, role: auditor, sha256: '{auditor}'}}"
    );
    format!("console: {{listen: '127.0.0.1:0', tokens: [{tokens}], {more}}}\n")
}

/// The address and the login code in the first link of `text`.
fn link(text: &str) -> (SocketAddr, String) {
    let link = text.split_once("://").unwrap().1.split_whitespace().next().unwrap();
    let (address, code) = link.split_once('/').unwrap();
    (address.parse().unwrap(), code.trim_start_matches("#login=").into())
}

fn link_of(proxy: &Proxy) -> (SocketAddr, String) {
    link(proxy.stderr().split_once("console on ").unwrap().1)
}

fn call(console: SocketAddr, token: &str, line: &str, body: impl ToString) -> Response {
    let (body, login) = (body.to_string(), format!("Authorization: Bearer {token}"));
    Conn::open(console).exchange(format!(
        "{line} HTTP/1.1\r\nHost: {console}\r\n{login}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ))
}

fn log_in((console, code): (SocketAddr, String)) -> impl Fn(&str) -> String {
    let token =
        call(console, "", "POST /login", json!({"code": code})).assert_status(200).json()["token"].clone();
    move |path| call(console, token.as_str().unwrap(), &format!("GET {path}"), "").text()
}

#[test]
fn each_role_meets_each_route() {
    let proxy = setup(&(policy(&website(), "clients: []") + &console_key(""))).start();
    let (console, _) = link_of(&proxy);
    proxy.start_run(json!({"env": "default", "id": "a"}));
    let grant = json!({"run": "a", "rule": NO, "reason": "a test"});
    let revoke = format!(
        "DELETE /v1/grants/{}",
        proxy.api("POST", "/v1/grants", &grant).json()["id"].as_str().unwrap()
    );
    let reads = [
        "/v1/runs",
        "/v1/runs/a",
        "/v1/runs/a/connections",
        "/v1/grants",
        "/v1/questions",
        "/parts/session",
        "/parts/runs",
        "/parts/refusals",
        "/parts/questions",
        "/parts/runs/a/state",
        "/parts/runs/a/decisions",
        "/parts/runs/a/report",
        "/exports/a/jsonl",
        "/exports/a/csv",
        "/exports/a/html",
    ];
    for path in reads {
        let statuses = ["", "wrong", AUDITOR, OPERATOR]
            .map(|token| call(console, token, &format!("GET {path}"), "").status);
        assert_eq!(statuses, [401, 401, 200, 200], "{path}");
    }
    let changes = [
        ("POST /v1/runs", json!({"env": "default"}), 201),
        ("POST /v1/grants", grant, 201),
        (&revoke, json!({}), 200),
        ("POST /v1/runs/a/move", json!({"env": "default"}), 200),
        ("POST /v1/questions/0/allow", json!({}), 404),
        ("POST /v1/questions/0/deny", json!({}), 404),
        ("POST /v1/environments/default/suspend", json!({}), 200),
        ("POST /v1/environments/default/resume", json!({}), 200),
        ("POST /v1/reload", json!({}), 200),
        ("POST /v1/console-link", json!({}), 404),
        ("DELETE /v1/runs/a", json!({}), 200),
    ];
    for (line, body, status) in &changes {
        let statuses = ["", "wrong", AUDITOR, OPERATOR].map(|token| call(console, token, line, body).status);
        assert_eq!(statuses, [401, 401, 403, *status], "{line}");
    }
    for action in
        ["run_start", "run_move", "grant", "grant_revoke", "env_suspend", "env_resume", "reload", "run_stop"]
    {
        proxy.record(json!({"action": action, "by": "on-call"}));
    }
    let by_auditor = column(&proxy.records(json!({"by": "audit"})), "action");
    assert_eq!(by_auditor, vec!["refused"; changes.len()]);
    assert!(![OPERATOR, &log::hash(OPERATOR)].iter().any(|secret| proxy.log_text().contains(secret)));

    proxy.reload(&(policy(&website(), "clients: []") + "console: 127.0.0.1:0\n"));
    wait_until("the token to be refused", || call(console, OPERATOR, "GET /v1/runs", "").status == 401);
}

#[test]
fn a_link_logs_in_once_and_no_other_site_or_name_is_served() {
    let proxy = setup(&policy(&website(), "")).args(&["--console", "127.0.0.1:0"]).start();
    let (console, code) = link_of(&proxy);
    call(console, &code, "GET /v1/runs", "").assert_status(401);
    let token =
        call(console, "", "POST /login", json!({"code": code})).assert_status(200).json()["token"].clone();
    call(console, "", "POST /login", json!({"code": code})).assert_status(401);

    let reload = |fields: String| {
        let login = format!("Authorization: Bearer {}", token.as_str().unwrap());
        Conn::open(console).exchange(format!("POST /v1/reload HTTP/1.1\r\n{login}\r\n{fields}\r\n\r\n"))
    };
    reload(format!("Host: rebound.example.test:{}", console.port())).assert_status(403);
    reload(format!("Host: {console}\r\nOrigin: http://127.0.0.1:1")).assert_status(403);
    reload(format!("Host: {console}\r\nSec-Fetch-Site: same-site")).assert_status(403);
    let served = reload(format!("Host: {console}\r\nOrigin: http://{console}"));
    assert_eq!((served.status, served.header("set-cookie")), (200, None));
    assert!(
        call(console, "", "GET /", "")
            .header("content-security-policy")
            .unwrap()
            .contains("default-src 'none'")
    );

    let fresh = proxy.control(&["console", "--link"]).success().stdout;
    assert!(log_in(link(&fresh))("/v1/runs").contains("runs"));
}

#[test]
fn no_rule_exception_or_grant_leads_to_the_console() {
    let origin = website();
    let proxy = setup(&(policy(&origin, "clients: []") + &console_key(""))).start();
    let port = link_of(&proxy).0.port();
    let opened = policy(&origin, "clients: []")
        .replace(&format!("[{}]", origin.port()), &format!("[{}, {port}]", origin.port()));
    proxy.reload(&(opened + &console_key("")));
    let run = proxy.start_run(json!({"env": "default", "id": "a"}));
    for host in [OK, "127.0.0.1"] {
        proxy
            .api("POST", "/v1/grants", json!({"run": "a", "rule": format!("{host}:{port}"), "reason": "r"}))
            .assert_status(201);
        proxy
            .client()
            .get(&format!("http://{host}:{port}/"), &run.authorization())
            .assert_refused(403, "ADDRESS_SELF");
    }
    proxy.client().get(&origin.url(OK, "/"), &run.authorization()).assert_status(200);
}

#[test]
fn beyond_loopback_it_needs_tls_and_tokens_and_control_takes_its_url() {
    let origin = website();
    let open = setup(&policy(&origin, "")).args(&["--console", "0.0.0.0:0"]);
    open.run().exits(2).says("needs TLS").says("needs `console.tokens`");
    let pasted = "console: {tokens: [{name: a, role: operator, sha256: pasted-token}]}\n";
    setup(&(policy(&origin, "") + pasted)).run().exits(2).says("SHA-256").never_says("pasted-token");

    let (ca, made) =
        (Ca::generate(), outgate().args(["token", "ci", "--role", "operator", "--json"]).run().json());
    let (cert, key) = ca.issue(&["127.0.0.1"]);
    let keys = console_key("tls: {cert: c.pem, key: k.pem}")
        .replace(&log::hash(OPERATOR), made["sha256"].as_str().unwrap());
    let proxy = setup(&(policy(&origin, "clients: []") + &keys))
        .file("c.pem", cert)
        .file("k.pem", key)
        .file("ca.pem", ca.pem());
    let proxy = proxy
        .file("token", format!("\u{feff}{}\r\n", made["token"].as_str().unwrap()))
        .file("auditor", AUDITOR)
        .start();
    let url = format!("https://{}", link_of(&proxy).0);
    let start = |more: &[&str]| {
        proxy.command(&[&["run", "start", "--env", "default", "--control", &url], more].concat())
    };
    start(&["--token-file", "token"]).exits(1).says("certificate");
    start(&["--ca", "ca.pem"]).exits(2).says("OUTGATE_TOKEN");
    start(&["--ca", "ca.pem", "--token-file", "auditor"]).exits(1).says("may only read");
    start(&["--ca", "ca.pem", "--token-file", "token"]).success().says("proxy_url");
    proxy.command(&["run", "list", "--control", "http://console.example.test"]).exits(2).says("in the clear");
}

#[test]
fn runs_are_found_by_each_facet_and_their_text_stays_text() {
    let origin = website();
    let mut proxy = setup(&policy(&origin, "clients: []")).signed().start();
    for (id, host) in [("first", OK), ("second", NO)] {
        let run =
            proxy.start_run(json!({"env": "default", "id": id, "labels": {"team": format!("<b>{id}-team")}}));
        proxy.client().get(&origin.url(host, "/"), &run.authorization());
    }
    proxy.control(&["run", "stop", "first"]).success();
    proxy.stop();

    let mut command = outgate();
    command.args(["console", &proxy.log_source(), "--key", "signing.key.pub"]).current_dir(proxy.path(""));
    let mut child = Child(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = std::io::BufReader::new(child.0.stderr.take().unwrap()).lines();
    let get = log_in(link(&lines.next().unwrap().unwrap()));
    let found = |query: &str| {
        let page = get(&format!("/parts/runs?{query}"));
        ["first", "second"].into_iter().filter(|id| page.contains(&format!("/runs/{id}"))).collect::<Vec<_>>()
    };
    assert_eq!(found(""), ["first", "second"]);
    assert_eq!(found("q=SECOND"), ["second"]);
    assert_eq!(found("q=env:default+host:ok.example"), ["first"]);
    assert_eq!(found("q=label:team%3D%3Cb%3Esecond"), ["second"]);
    assert_eq!(found("q=env:first"), [""; 0]);
    assert_eq!(found("until=2001-01-01T00:00"), [""; 0]);
    assert!(get("/parts/runs?since=soon").contains("write a time"));

    let report = get("/parts/runs/first/report");
    assert!(
        report.contains("Verified") && report.contains("first-team") && !report.contains("<b>first"),
        "{report}"
    );
    assert!(!get("/parts/runs").contains("<b>first-team"));
    assert!(get("/parts/refusals").contains("/runs/second"));
    assert!(get("/parts/runs/third/report").contains("no run third"));
    assert!(get("/v1/runs").contains("controls no proxy"));
    assert_eq!(get("/exports/first/jsonl"), proxy.read_log(&["export", "--run", "first"]).stdout);
}

#[test]
fn a_proxy_that_logs_to_standard_output_has_a_console_too() {
    let proxy = setup(&(policy(&website(), "") + "log: {stdout: true}\n"))
        .args(&["--console", "127.0.0.1:0", "--run", "own"])
        .start();
    let get = log_in(link_of(&proxy));
    proxy.connect("no.example.test:443").assert_status(403);
    wait_until("the decision to show", || get("/parts/runs/own/decisions").contains("no.example.test:443"));
}

struct Child(std::process::Child);

impl Drop for Child {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
