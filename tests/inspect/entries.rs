//! What `check` says about an entry.

use crate::fixture::SECRET;
use crate::support::*;

fn check(entries: &[&str]) -> Ran {
    check_with(&[], entries)
}

fn check_with(flags: &[&str], entries: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let entries: String = entries.iter().map(|entry| format!("    - {{{entry}}}\n")).collect();
    let policy = format!("environments:\n  a:\n    allow: [tunnel.example.test]\n    inspect:\n{entries}");
    write(folder.path().join("policy.yaml"), policy);
    outgate().current_dir(&folder).args(["check", "--config", "policy.yaml"]).args(flags).run()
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
fn a_pattern_that_can_match_nothing_is_refused_with_its_fix() {
    let cases = [
        ("git: {fetch: ['*/*', '!bench/*']}", "list only the owners or repositories to allow"),
        ("git: {push: ['acme/*', 'acme/!app']}", "'!' excludes nothing"),
        ("git: {fetch: ['acme%2fapp']}", "can match no repository"),
        ("git: {fetch: ['acme;app']}", "can match no repository"),
        ("git: {fetch: ['acme/%41pp']}", "can match no repository"),
        ("git: {protect: ['*', '!dev']}", "list only the branches to protect"),
        ("git: {protect: [main.]}", "can match no branch"),
        ("git: {protect: ['a..b']}", "can match no branch"),
        ("git: {protect: ['*.lock']}", "can match no branch"),
        ("git: {protect: [refs/tags]}", "'refs/tags/*'"),
        ("requests: ['GET /**', '!GET /admin']", "is not a method"),
        ("requests: ['GET /**', 'GET !/admin']", "must start with '/'"),
        ("requests: ['GET /a%252f*']", "no path can match"),
        ("graphql: {mutations: ['!deleteRef']}", "a mutation's name alone"),
        ("graphql: {mutations: [2fa]}", "a mutation's name alone"),
        ("graphql: {path: '/my api'}", "as a client sends it"),
    ];
    for (keys, message) in cases {
        check(&[&format!("host: a.example.test, {keys}")]).exits(2).says("policy.yaml:5").says(message);
    }
}

#[test]
fn a_pattern_that_only_looks_mistaken_loads_with_a_warning() {
    let cases = [
        ("git: {fetch: ['acme/app, acme/lib']}", "an item of its own"),
        ("git: {fetch: ['acme/app-[0-9]']}", "use '*'"),
        ("git: {fetch: ['acme/app$']}", "use '*'"),
        ("git: {fetch: ['a.example.test/acme/app']}", "names the host"),
        ("git: {fetch: ['acme/app.git/info/refs']}", "path alone"),
        ("git: {protect: ['main,master']}", "an item of its own"),
        ("git: {protect: ['{main}']}", "an item of its own"),
        ("git: {protect: ['main|master']}", "an item of its own"),
        ("git: {protect: ['main$']}", "an item of its own"),
        ("git: {protect: [HEAD]}", "not the default branch"),
        ("requests: ['GET /v[0-9]/a']", "%5B"),
        ("requests: ['GET /users/:id']", "use '*'"),
        ("requests: ['GET /users/<id>']", "use '*'"),
        (r"requests: ['GET /a\.json']", "use '*'"),
        ("requests: ['GET /a,/b']", "an item of its own"),
        ("requests: ['GET /a'], background: ['POST /events$']", "use '*'"),
        ("graphql: {path: '/{version}/graphql'}", "as a client sends it"),
        ("requests: ['GET /_next/static/chunks/pages/[id]-*.js']", "%5B"),
        ("requests: ['GET /:b:/s/team/*']", "%3A"),
        ("requests: ['GET /v1/a/:batch']", "%3A"),
        ("requests: ['GET /job/x/$']", "%24"),
        ("git: {push: ['*/*'], protect: [main, HEAD]}", "refs/heads/HEAD"),
    ];
    for (keys, message) in cases {
        let entry = format!("host: a.example.test, {keys}");
        check(&[&entry]).success().says("policy.yaml:5").says(message);
        check_with(&["--strict"], &[&entry]).exits(1);
    }
}

#[test]
fn the_odd_names_of_real_forges_and_apis_are_still_patterns() {
    check_with(&["--strict"], &[
        "host: git, git: {fetch: ['git/*', 'a/b.git/**', 'a/b.git.git'], protect: [refs/heads/HEAD]}",
        "host: e.example.test, requests: ['GET /%3Ab:/*', 'GET /x/%24'], graphql: {mutations: [a, __typename]}",
        "host: a.example.test, git: {fetch: ['org/My%20Project (old)/_git/*', '~user/*', '*/.github', 'a.b/**', '**']}",
        "host: b.example.test, git: {push: ['*'], protect: ['*', 'v1.*', 'c++/*', 'refs/*', 'refs/notes/*', 'fix#1']}",
        "host: c.example.test, requests: ['GET /github.com/!azure/**', 'POST /$batch', 'POST /v1/*:run', 'GET /@a%2f*']",
        "host: d.example.test, requests: ['GET /', 'GET /%5Bid%5D.js', 'GET /a,b', 'GET /**/x/*', 'GET /100%25*']",
    ])
    .success();
}

#[test]
fn a_secret_pasted_into_the_policy_is_not_repeated() {
    for keys in ["value: $, from: {env: A}", "from: {env: $}", "from: $", "variable: $, from: {env: A}"] {
        let entry = format!("host: a.example.test, credential: {{{}}}", keys.replace('$', SECRET));
        check(&[&entry]).exits(2).never_says(SECRET);
    }
}
