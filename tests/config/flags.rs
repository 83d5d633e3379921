//! Rules given as flags, beside a policy file.

use crate::*;

#[test]
fn flags_add_to_the_file_and_its_deny_still_wins() {
    let folder = Folder::new()
        .file("etc/policy.yaml", "environments: {only: {allow: [a.test], deny: [no.b.test], ports: [8443]}}")
        .file("allow.txt", "c.test");
    let flags = "--config etc/policy.yaml --allow .b.test --allowlist allow.txt --preset alpine --json";
    let explain = |target: &str| folder.run(&format!("explain {target} {flags}")).json();
    for (host, rule) in [
        ("a.test", "policy.yaml:1"),
        ("b.test", "--allow:1"),
        ("c.test", "allow.txt:1"),
        ("dl-cdn.alpinelinux.org", "preset:alpine:5"),
    ] {
        assert_has(
            &explain(&format!("{host}:8443")),
            json!({"verdict": "allow", "rule": rule, "env": "only"}),
        );
    }
    assert_eq!(explain("no.b.test:8443")["reason"], "HOST_DENIED");
    assert_eq!(explain("b.test:443")["reason"], "PORT_NOT_ALLOWED");
    environment("").run("check --strict --config policy.yaml --allow a.test").success();
}

#[test]
fn of_several_environments_flags_widen_only_the_one_that_is_named() {
    let folder =
        Folder::with_policy("environments: {a: {clients: [], allow: []}, b: {clients: [], allow: []}}");
    folder.run("check --config policy.yaml --allow a.test").exits(2).says("has several (a, b)");
    folder.run("explain a.test --config policy.yaml --allow a.test --env b").success();
    folder.run("explain a.test --config policy.yaml --allow a.test --env c").exits(2).says("it has a, b");
}

#[test]
fn allow_raw_is_the_flag_form_of_a_raw_rule() {
    let folder = Folder::new();
    let explain = |target| {
        folder.run(&format!("explain {target} --allow-raw git.test:22 --allow git.test --json")).json()
    };
    assert_has(&explain("git.test:22"), json!({"verdict": "allow", "raw": true, "rule": "--allow-raw:1"}));
    assert_has(&explain("git.test:443"), json!({"verdict": "allow", "raw": null}));
    folder.run("check --allow-raw db.test:5432").success().says("Raw ports (1)").says("db.test, port 5432");
    folder.run("check --allow-raw git.test").exits(2).says("--allow-raw:1: a raw rule needs its port");
}
