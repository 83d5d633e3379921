//! Rules that an operator gives to one run.

use crate::fixtures::*;

/// An origin on loopback needs an exception, which would allow its name too. Behind a parent that takes names,
/// a rule is all that a host lacks.
pub struct Behind {
    pub proxy: Proxy,
    pub parent: Origin,
}

pub const TARGET: &str = "no.example.test:443";

/// The parent opens every tunnel to an echo, and answers every plain request.
pub fn behind(keys: &str) -> Behind {
    let parent = Origin::raw(|mut conn| {
        while let Some(request) = conn.request() {
            if request.method != "CONNECT" {
                conn.send(Response::ok(request.target).bytes());
                continue;
            }
            conn.send("HTTP/1.1 200 OK\r\n\r\n");
            let mut socket = conn.socket().try_clone().unwrap();
            drop(std::io::copy(&mut conn, &mut socket));
        }
    });
    Behind { proxy: setup(&policy_behind(&parent, keys)).signed().start(), parent }
}

pub fn policy_behind(parent: &Origin, keys: &str) -> String {
    format!(
        "parent: {{url: 'http://{}', resolve: parent}}\nenvironments:\n  default: {{{keys}}}\n",
        parent.address()
    )
}

pub fn start(proxy: &Proxy, id: &str) -> StartedRun {
    proxy.start_run(json!({"env": "default", "id": id}))
}

pub fn connect(proxy: &Proxy, run: &StartedRun, target: &str) -> Response {
    proxy.client().connect(target, &run.authorization())
}

#[track_caller]
pub fn tunnel(proxy: &Proxy, run: &StartedRun) -> Conn {
    let mut tunnel = proxy.client();
    tunnel.connect(TARGET, &run.authorization()).assert_status(200);
    tunnel.assert_echoes(Hello::new(NO).bytes());
    tunnel
}

fn grant(proxy: &Proxy, rule: &str, more: &[&str]) -> Ran {
    proxy.control(&[&["grant", "add", rule, "--run", "a", "--reason", "the <docs>", "--json"], more].concat())
}

#[test]
fn a_grant_is_one_runs_and_its_revocation_cuts_its_tunnels() {
    let Behind { proxy, parent } = behind("clients: [], allow: []");
    let (run, other) = (start(&proxy, "a"), start(&proxy, "b"));
    connect(&proxy, &run, TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
    assert!(parent.connections().is_empty());

    let given = grant(&proxy, NO, &[]).success().json();
    let (id, mut open) = (given["id"].as_str().unwrap(), tunnel(&proxy, &run));
    connect(&proxy, &other, TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
    connect(&proxy, &run, "no.example.test:22").assert_refused(403, "HOST_NOT_ALLOWED");
    assert_eq!(proxy.control(&["grant", "list", "--json"]).json()["grants"], json!([given]));
    proxy.control(&["grant", "list"]).says("the <docs>");

    proxy.control(&["grant", "revoke", id]).success();
    open.assert_closed();
    connect(&proxy, &run, TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
    proxy.control(&["grant", "revoke", id]).exits(1).says("no grant of that id");
    proxy.control(&["run", "stop", "a"]).success();

    let recorded = proxy.record(json!({"run": "a", "action": "grant"}));
    assert_has(&recorded, json!({"grant": id, "rule": NO, "reason": "the <docs>", "by": given["by"]}));
    assert!(!given["by"].as_str().unwrap().is_empty());
    proxy.record(json!({"run": "a", "reason": "ALLOWED_BY_GRANT", "rule": format!("grant:{id}")}));
    proxy.record(json!({"run": "a", "action": "grant_revoke", "grant": id, "by": given["by"]}));
    proxy.read_log(&["verify", "--run", "a", "--key", "signing.key.pub"]).success();
    proxy
        .read_log(&["export", "--run", "a", "--format", "html"])
        .says("<h2>Grants</h2>")
        .never_says("<docs>");
    proxy.read_log(&["summary", "--run", "a"]).says("1 request; by");
}

#[test]
fn a_grant_ends_with_its_time() {
    let Behind { proxy, .. } = &behind("clients: [], allow: []");
    let run = start(proxy, "a");
    grant(proxy, NO, &["--ttl", "3s"]).success();
    tunnel(proxy, &run).assert_closed();
    connect(proxy, &run, TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
    assert_eq!(proxy.api("GET", "/v1/grants", "").json(), json!({"grants": []}));
}

#[test]
fn grants_and_revocations_survive_a_crash() {
    let Behind { mut proxy, parent: _parent } = behind("clients: [], allow: []");
    let run = start(&proxy, "a");
    grant(&proxy, NO, &[]).success();
    let revoked = grant(&proxy, OK, &[]).success().json();
    proxy.control(&["grant", "revoke", revoked["id"].as_str().unwrap()]).success();
    proxy.kill();
    proxy.restart();
    tunnel(&proxy, &run);
    connect(&proxy, &run, "ok.example.test:443").assert_refused(403, "HOST_NOT_ALLOWED");
}

#[test]
fn a_grant_overrides_no_deny_rule_inspection_or_budget() {
    let inspect = "inspect: [{host: ok2.example.test, ports: [443], requests: ['GET /open']}]";
    let keys = format!("clients: [], deny: [{OK}], {inspect}, limits: {{upload: 2KiB}}");
    let Behind { proxy, .. } = &behind(&keys);
    let run = start(proxy, "a");
    grant(proxy, "*.example.test:443,8443", &["--raw"]).success();
    connect(proxy, &run, "ok.example.test:443").assert_refused(403, "HOST_DENIED");
    connect(proxy, &run, "ok2.example.test:8443").assert_refused(403, "PORT_NOT_ALLOWED");
    proxy
        .client()
        .get("https://ok2.example.test/closed", &run.authorization())
        .assert_refused(403, "REQUEST_NOT_ALLOWED");

    let mut raw = proxy.client();
    raw.connect(TARGET, &run.authorization()).assert_status(200);
    raw.assert_echoes("not TLS");
    assert!(pump(raw, &[0; 4096]).len() < 2048);
    connect(proxy, &run, TARGET).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
}

#[test]
fn a_grant_opens_no_inside_address() {
    let origin = website();
    let proxy = serve(&origin, "clients: []");
    let run = start(&proxy, "a");
    for host in [NO, "127.0.0.1"] {
        grant(&proxy, &origin.authority(host), &[]).success();
        proxy
            .client()
            .get(&origin.url(host, "/"), &run.authorization())
            .assert_refused(403, "ADDRESS_LOOPBACK");
    }
    proxy.client().get(&origin.url(OK, "/control"), &run.authorization()).assert_status(200);
    assert_eq!(targets(&origin), ["/control"]);
}

#[test]
fn an_environment_can_forbid_grants_and_so_ends_those_that_it_has() {
    let Behind { proxy, parent } = &behind("clients: [], allow: []");
    let run = start(proxy, "a");
    grant(proxy, NO, &[]).success();
    let mut open = tunnel(proxy, &run);
    proxy.reload(&policy_behind(parent, "clients: [], allow: [], grants: false"));
    open.assert_closed();
    grant(proxy, NO, &[]).exits(1).says("`grants: false`");
    connect(proxy, &run, TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
}

#[test]
fn a_bad_grant_is_refused_with_its_cause() {
    let Behind { proxy, .. } = &behind("clients: [], allow: []");
    start(proxy, "a");
    grant(proxy, "https://a.test/path", &[]).exits(2).says("bad rule");
    grant(proxy, "*", &[]).exits(2).says("bad rule");
    grant(proxy, NO, &["--ttl", "15"]).exits(2).says("has no unit");
    grant(proxy, NO, &["--raw"]).exits(2).says("needs its port");
    for reason in [" ", "two\nlines", "\u{1b}[2J"] {
        proxy.api("POST", "/v1/grants", json!({"run": "a", "rule": NO, "reason": reason})).assert_status(400);
    }
    proxy.api("POST", "/v1/grants", json!({"run": "b", "rule": NO, "reason": "r"})).assert_status(404);
    assert!(proxy.records(json!({"action": "grant"})).is_empty());
}

#[test]
fn suggest_turns_grants_into_rules() {
    let Behind { proxy, .. } = &behind("clients: [], allow: []");
    let run = start(proxy, "a");
    grant(proxy, "*.example.test", &[]).success();
    grant(proxy, "unused.example.org:8443", &[]).success();
    tunnel(proxy, &run);
    let suggested = proxy.read_log(&["suggest", "--run", "a", "--new", "--json"]).success().json();
    assert_eq!(column(suggested["rules"].as_array().unwrap(), "rule"), [TARGET, "unused.example.org:8443"]);
    proxy.read_log(&["suggest", "--run", "a"]).says("granted by");
}

#[test]
fn a_grant_that_a_reload_forbids_does_not_come_back() {
    for forbidding in ["grants: false", "ceiling: [other.test]"] {
        let Behind { proxy, parent } = behind("clients: [], allow: []");
        let run = start(&proxy, "a");
        let id = grant(&proxy, NO, &[]).success().json()["id"].clone();
        proxy.reload(&policy_behind(&parent, &format!("clients: [], allow: [], {forbidding}")));
        proxy.reload(&policy_behind(&parent, "clients: [], allow: []"));
        connect(&proxy, &run, TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
        proxy.record(json!({"run": "a", "action": "grant_revoke", "grant": id}));
    }
}

#[test]
fn a_grant_that_is_denied_or_open_to_all_draws_a_warning() {
    let Behind { proxy, parent: _parent } = behind("clients: [], allow: [], deny: ['*.example.test']");
    start(&proxy, "a");
    grant(&proxy, NO, &[]).success().says("stays refused, since the `deny` rule *.example.test");
    for wide in ["^.*$", "*.com"] {
        assert!(grant(&proxy, wide, &[]).success().json()["warnings"][0].is_string(), "{wide}");
    }
    assert!(grant(&proxy, "other.test", &[]).success().json().get("warnings").is_none());
}
