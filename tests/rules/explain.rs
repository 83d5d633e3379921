//! `outgate explain`, through the binary.

use serde_json::{Value, json};

use crate::support::{Dns, Origin, Proxy, Ran, Response, Run, dedent, exception, outgate, write};

const POLICY: &str = r"
    metrics: 10.0.0.2:443
    block: [93.184.0.0/24]
    dns:
      servers: ['DNS']
      hosts: {mirror.test: [10.20.0.7], inside.ok.test: [192.168.0.1]}
    environments:
      main:
        clients: [10.89.77.0/24]
        allowlists: [allow.txt]
        allow: [{host: git.test, ports: [22], raw: true}, 'git.test:8443']
        deny: [no.ok.test]
        exceptions:
          - {host: mirror.test, addresses: [10.0.0.0/8], owner: o, reason: r, expires: 2099-01-31}
          - {host: old.test, addresses: [10.0.0.0/8], owner: o, reason: r, expires: 2020-01-31}
        inspect: [{host: 'api.test:443'}]
      learning:
        clients: []
        mode: report
";

struct Explainer {
    folder: tempfile::TempDir,
    dns: Dns,
}

impl Explainer {
    fn new() -> Self {
        let (folder, dns) = (tempfile::tempdir().unwrap(), Dns::start());
        write(folder.path().join("allow.txt"), "# The list\n(^|\\.)ok\\.test$\n");
        write(folder.path().join("policy.yaml"), dedent(POLICY).replace("DNS", &dns.address().to_string()));
        Self { folder, dns }
    }

    fn run(&self, args: &str) -> Ran {
        outgate()
            .current_dir(&self.folder)
            .args(["explain", "--config", "policy.yaml"])
            .args(args.split(' '))
            .run()
    }

    /// Checks the fields in `expected`, where null means absent, and the exit status.
    fn expect(&self, args: &str, expected: Value) {
        let ran = self.run(&format!("--json {args}"));
        let found = ran.json();
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(
                found.get(key),
                Some(value).filter(|value| !value.is_null()),
                "{key} of {args}: {found}"
            );
        }
        ran.exits(i32::from(found["verdict"] != "allow"));
    }
}

#[test]
fn it_prints_the_verdict_reason_and_rule() {
    let explain = |host| outgate().args(["explain", host, "--allow", "a.test", "--allow", "*.b.test"]).run();
    explain("X.b.test.")
        .exits(0)
        .says("verdict: allow\nreason: ALLOWED\nrule: --allow:2\npattern: *.b.test\n");
    explain("b.test:8443")
        .exits(1)
        .says("verdict: deny\nreason: HOST_NOT_ALLOWED\n")
        .says("`b.test:8443` would");
    explain("https://a.test/canary?canary").exits(0).says("port: 443").never_says("canary");
    explain("::1").exits(1).says("HOST_INVALID").says("ask for `[::1]`");
    explain("bücher.b.test").exits(1).says("ask for `xn--bcher-kva.b.test`");
    explain("http://a.test").exits(0).says("port: 80");
    explain("http://canary@a.test/").exits(1).says("HOST_INVALID").never_says("canary");
}

#[test]
fn it_gives_each_verdict_without_asking_dns() {
    let explainer = Explainer::new();
    for (args, expected) in [
        (
            "ok.test",
            json!({"reason": "ALLOWED", "rule": "allow.txt:2", "port": 443, "address": null, "raw": null}),
        ),
        ("ok.test:25", json!({"reason": "PORT_NOT_ALLOWED", "rule": "allow.txt:2"})),
        ("no.ok.test", json!({"reason": "HOST_DENIED", "pattern": "no.ok.test"})),
        ("notok.test", json!({"reason": "HOST_NOT_ALLOWED", "rule": null})),
        ("git.test:22", json!({"reason": "ALLOWED", "raw": true, "pattern": "git.test:22"})),
        ("git.test:8443", json!({"reason": "ALLOWED", "raw": null, "pattern": "git.test:8443"})),
        ("api.test", json!({"reason": "ALLOWED", "inspected": true})),
        ("api.test:80", json!({"reason": "PORT_NOT_ALLOWED"})),
        ("old.test", json!({"reason": "EXCEPTION_EXPIRED"})),
        ("mirror.test", json!({"reason": "ALLOWED_BY_EXCEPTION", "expires": "2099-02-01T00:00:00Z"})),
        ("inside.ok.test", json!({"reason": "ADDRESS_PRIVATE", "address": "192.168.0.1"})),
        ("ok.test --address 169.254.169.254", json!({"reason": "ADDRESS_METADATA"})),
        ("ok.test --address 93.184.0.1", json!({"reason": "ADDRESS_BLOCKED"})),
        (
            "ok.test --address ::1 --address 1.1.1.1",
            json!({"reason": "ALLOWED", "address": "1.1.1.1", "note": null}),
        ),
        ("mirror.test --address 10.0.0.2", json!({"reason": "ADDRESS_SELF"})),
        ("[64:ff9b::a83f:8110]:80", json!({"reason": "ADDRESS_METADATA", "host": "[64:ff9b::a83f:8110]"})),
        ("1.1.1.1", json!({"reason": "IP_LITERAL_NOT_ALLOWED"})),
        ("0x7f000001", json!({"verdict": "deny", "reason": "HOST_INVALID", "host": null})),
    ] {
        explainer.expect(&format!("--env main {args}"), expected);
    }
    explainer.expect(
        "--env learning new.test",
        json!({"reason": "REPORT_ONLY", "would_deny": "HOST_NOT_ALLOWED"}),
    );
    assert!(explainer.dns.names().is_empty());
}

#[test]
fn resolve_looks_up_allowed_names_only() {
    let explainer = Explainer::new();
    explainer.dns.set("a.ok.test", &["93.184.216.34"]);
    explainer.dns.set("b.ok.test", &["100.64.0.1"]);
    for (host, expected) in [
        ("a.ok.test", json!({"reason": "ALLOWED", "address": "93.184.216.34"})),
        ("b.ok.test", json!({"reason": "ADDRESS_SHARED", "address": "100.64.0.1"})),
        ("c.ok.test", json!({"verdict": "error", "reason": "DNS_FAILED"})),
        ("no.ok.test", json!({"reason": "HOST_DENIED"})),
        ("mirror.test", json!({"address": "10.20.0.7"})),
    ] {
        explainer.expect(&format!("--env main --resolve {host}"), expected);
    }
    let mut names = explainer.dns.names();
    names.sort();
    names.dedup();
    assert_eq!(names, ["a.ok.test", "b.ok.test", "c.ok.test"]);
}

#[test]
fn bad_usage_or_policy_exits_2() {
    let explainer = Explainer::new();
    explainer.run("ok.test").exits(2).says("--env one of: main, learning");
    explainer.run("ok.test --env mian").exits(2).says("no such environment");
    explainer.run("ok.test --env main --resolve --address 1.1.1.1").exits(2);
    outgate().args(["explain", "ok.test"]).run().exits(2).says("--config");
    outgate().args(["explain", "ok.test", "--allow", r"ok\.test"]).run().exits(2).says("evilok.test");
}

#[test]
fn it_agrees_with_the_running_proxy() {
    let origin = Origin::http(|_| Response::ok("hello"));
    let policy = format!(
        "environments:\n  main:\n    allow: ['*.ok.test:{}']\n    deny: [no.ok.test]\n    exceptions: [{}]\n",
        origin.port(),
        exception("a.ok.test", &origin),
    );
    let proxy = Proxy::with(&policy).resolve("a.ok.test", &origin).resolve("b.ok.test", &origin).start();
    for (host, reason) in [
        ("a.ok.test", "ALLOWED_BY_EXCEPTION"),
        ("b.ok.test", "ADDRESS_LOOPBACK"),
        ("no.ok.test", "HOST_DENIED"),
        ("other.test", "HOST_NOT_ALLOWED"),
    ] {
        let url = origin.url(host, "/");
        proxy.get(&url);
        let live = proxy.record(json!({"event": "decision", "host": host, "reason": reason}));
        let explained =
            proxy.command(&["explain", &url, "--config", "policy.yaml", "--resolve", "--json"]).json();
        for key in ["verdict", "reason", "rule", "env", "port", "address"] {
            assert_eq!(explained[key], live[key], "{key} of {host}");
        }
    }
}
