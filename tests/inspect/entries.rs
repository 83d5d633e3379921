//! What `check` says about an entry.

use crate::fixture::SECRET;
use crate::support::*;

fn check(entries: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let entries: String = entries.iter().map(|entry| format!("    - {{{entry}}}\n")).collect();
    let policy = format!("environments:\n  a:\n    allow: [tunnel.example.test]\n    inspect:\n{entries}");
    write(folder.path().join("policy.yaml"), policy);
    outgate().current_dir(&folder).args(["check", "--config", "policy.yaml"]).run()
}

#[test]
fn it_tells_how_each_host_is_held_and_what_can_still_leave() {
    let report = check(&[
        "host: registry.example.test, profile: npm",
        "host: model.example.test, profile: anthropic",
        "host: forge.example.test, git: {push: [acme/app], protect: [main]}",
    ]);
    let report =
        report.success().says("the bodies of POST /v1/messages").says("whatever is pushed to acme/app");
    let report = report
        .says("registry.example.test: limited by request ")
        .says("model.example.test: limited by request, brokered");
    let tunnels = report.stdout.split("\n\n").find(|section| section.contains("Tunnels (1)")).unwrap();
    assert!(tunnels.contains("tunnel.example.test"), "{report}");
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_fix() {
    for (keys, message) in [
        ("requests: [/v1/messages]", "a method and a path"),
        ("requests: ['GTE /a']", "is not a method"),
        ("requests: ['TRACE /a']", "never passed on"),
        ("requests: ['GET a']", "must start with '/'"),
        ("requests: ['GET /a?b=1']", "without its query"),
        ("requests: ['GET https://a.example.test/']", "write the path alone"),
        ("requests: ['GET /a**']", "whole segment"),
        ("requests: ['GET /a/{id}']", "use '*'"),
        ("requests: ['GET /a/../b']", "'..' segment"),
        ("git: {fetch: ['https://a.example.test/a/b']}", "acme/app"),
        ("git: {protect: ['release/[0-9]']}", "can match no branch"),
        ("profile: npn", "npm, pypi"),
        ("base: /a", "needs `profile`"),
        ("profile: npm, base: mirror", "/repository/npm"),
        ("credential: {header: x-key}", "say where the secret is"),
        ("credential: {header: host, from: {env: A}}", "cannot carry"),
        ("credential: {basic: a, value: '{secret}', from: {env: A}}", "not both"),
    ] {
        check(&[&format!("host: a.example.test, {keys}")]).exits(2).says("policy.yaml:5").says(message);
    }
    check(&["host: '*.example.test', credential: {from: {env: A}}"]).exits(2).says("name one host");
}

#[test]
fn a_secret_pasted_into_the_policy_is_not_repeated() {
    for keys in ["value: $, from: {env: A}", "from: {env: $}", "from: $", "variable: $, from: {env: A}"] {
        let entry = format!("host: a.example.test, credential: {{{}}}", keys.replace('$', SECRET));
        check(&[&entry]).exits(2).never_says(SECRET);
    }
}
