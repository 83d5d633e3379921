//! Anything unclear stops the start, with the file, the line, the cause and the fix.

use crate::*;

#[test]
fn every_mistake_is_reported_at_once_in_the_order_of_the_file() {
    let policy = Folder::with_policy(
        r"
        listen: localhost:8888
        enviroments: {}
        environments:
          default:
            alow: [a.test]
            presets: [githbu]
            allowlists: [allow.txt, missing.txt]
            upload: 5MiB
            deny:
              - ok.test
              - 'github\.com'
            exceptions:
              - {host: a.test, owner: me, reason: why}
            inspect:
              - host: b.test
                requests:
                  - GET /ok
                  - no-path
        ",
    );
    let policy = policy.file("allow.txt", "ok.test\nhttps://c.test/path\napi-*.c.test\n");
    let expected = [
        ("policy.yaml:1", "write 127.0.0.1:8888"),
        ("policy.yaml:2", "did you mean `environments`?"),
        ("policy.yaml:5", "did you mean `allow`?"),
        ("policy.yaml:6", "did you mean `github`?"),
        ("policy.yaml:7", "missing.txt: there is no such file"),
        ("policy.yaml:8", "it belongs under an environment's `limits`"),
        ("policy.yaml:11", r"write `^github\.com$`"),
        ("policy.yaml:13", "`expires` is missing"),
        ("policy.yaml:18", "requests"),
        ("allow.txt:2", "write `c.test`"),
        ("allow.txt:3", r"^api-[a-z0-9-]*\.c\.test$"),
    ];
    let ran = policy.check().exits(2).says("11 errors");
    for (line, (place, fix)) in ran.stderr.lines().skip(1).zip(expected) {
        assert!(
            line.starts_with(&format!("{place}: ")) && line.contains(fix),
            "expected {place} and {fix}: {ran}"
        );
    }
    let report = policy.run("check --config policy.yaml --json").exits(2).json();
    assert_has(&report["errors"][10], json!({"file": "allow.txt", "line": 3}));
    assert_eq!(report["valid"], false);
}

#[test]
fn a_duplicate_key_is_an_error_at_every_level() {
    for policy in [
        "environments: {a: {allow: []}}\nenvironments: {b: {allow: []}}",
        "environments: {a: {clients: []},\n  a: {clients: []}}",
        "environments: {a: {deny: [a.test],\n  Deny: []}}",
        "environments: {a: {limits: {upload_per_host: {a.test: 1KiB,\n  a.test.: 1GiB}}}}",
        "dns: {hosts: {a.test: 10.0.0.1,\n  a.test.: 10.0.0.2}}\nenvironments: {a: {allow: []}}",
    ] {
        Folder::with_policy(policy).check().exits(2).says("policy.yaml:2: duplicate key");
    }
}

#[test]
fn an_empty_key_never_widens_anything_silently() {
    for keys in [
        "clients: ",
        "clients: ~",
        "clients: ''",
        "clients: [~]",
        "deny: [&a.test , b.test]",
        "listen: ",
        "mode: ",
        "ports: ",
        "limits: {upload: }",
        "limits: {upload_per_host: {a.test: }}",
        "allow: [{host: a.test, ports: }]",
        "deny: [{host: a.test, ports: []}]",
        "inspect: [{host: a.test, requests: }]",
        "inspect: [{host: a.test, git: }]",
        "inspect: [{host: a.test, git: {push: [a/b], protect: }}]",
        "inspect: [{host: a.test, credential: }]",
        "exceptions: [{host: a.test, owner: , reason: why, expires: 2127-01-31}]",
    ] {
        environment(keys).check().exits(2).says("policy.yaml:1: ").says("empty");
    }
    for key in ["deny", "inspect", "limits", "allow"] {
        let policy = environment(&format!("presets: [alpine], {key}: "));
        policy
            .run("check --strict --config policy.yaml")
            .exits(1)
            .says(&format!("policy.yaml:1: `{key}` is empty"));
    }
}

#[test]
fn an_empty_list_allows_nothing_and_a_missing_one_stops_the_start() {
    let policy = environment("allowlists: [allow.txt]");
    policy.check().exits(2).says("allow.txt: there is no such file");
    for list in ["", "# github.com\n"] {
        write(policy.path("allow.txt"), list);
        policy.check().success().says("Nothing is allowed").says("holds no rule");
        assert_eq!(policy.reason("github.com"), "HOST_NOT_ALLOWED");
    }
}

#[test]
fn yaml_that_does_not_say_what_it_seems_to_is_explained() {
    for (item, fix) in [
        ("*.example.test", "'*.example.com'"),
        (r#""^a\.test$""#, "single quotes"),
        (r#""^a\b.test$""#, "single quotes"),
        ("!a.test", "under `deny`"),
        ("[::1]:443", "in quotes"),
        ("[ab]", "single quotes"),
        ("a.test\n        b.test", "its own line"),
        ("'a.test", "close the quote"),
        ("a.test: 443", "with no space"),
    ] {
        let policy = format!("environments:\n  default:\n    deny:\n      - {item}\n      - ok.test\n");
        Folder::new().file("policy.yaml", policy).check().exits(2).says("policy.yaml:4: ").says(fix);
    }
}

#[test]
fn a_file_of_the_wrong_shape_is_explained() {
    for (policy, expected) in [
        ("", ":1: the file is empty"),
        ("github.com\nexample.com\n", "--allowlist"),
        ("version: 1\n", "`environments` is missing"),
        ("environments: {}\n", "`environments` is empty"),
        ("version: 2\nenvironments: {a: {allow: []}}\n", "upgrade outgate"),
        ("allow: [a.test]\n", "it belongs in an environment"),
        ("environments:\n  allow: [a.test]\n", ":2: `allow` stands where an environment's name should"),
        (
            "environments:\n  a: {allow: []}\n  limits: {upload: 1}\n",
            "outgate: policy.yaml:3: `limits` stands where",
        ),
        ("environments:\n  a:\n    deny:\n      -a.test\n", ":4: put a space after the `-`"),
        ("environments:\n  a:\n    presets: github, go\n", "several presets"),
        ("environments: {a: {exceptions: [a.test]}}", "takes keys and values (host, addresses"),
        ("environments:\n  - name: a\n", "not a list"),
        ("environments:\n  a/b: {allow: []}\n", ":2: environments: `a/b` cannot name an environment"),
        ("environments:\n\tdefault: {}\n", ":2: this is not valid YAML"),
        ("environments: {a: {mode:report}}\n", "put a space after `mode:`"),
        ("environments: {a: {allow: []}}\n---\nblock: [1.2.3.4]\n", ":2: a second YAML document"),
        ("```yaml\nenvironments: {a: {allow: []}}\n```\n", "Markdown fence"),
        ("// ours\n{\n  \"environments\": {}\n}\n", "not `//`"),
        ("environments: &all {a: *all}\n", "inside the value that it names"),
    ] {
        Folder::new().file("policy.yaml", policy).check().exits(2).says("policy.yaml:").says(expected);
    }
    Folder::new().check().exits(2).says("policy.yaml: cannot read it: there is no such file");
    Folder::new().run("check --config .").exits(2).says("it is a folder");
}

#[test]
fn environments_must_be_told_apart() {
    let two = |a: &str, b: &str| {
        Folder::with_policy(&format!("environments:\n  a: {{allow: [], {a}}}\n  b: {{allow: [], {b}}}"))
    };
    two("clients: []", "").check().exits(2).says("policy.yaml:3: with several environments");
    two("clients: [10.0.0.0/24]", "clients: ['::ffff:10.0.0.0/120']")
        .check()
        .exits(2)
        .says("`clients` of `a`");
    two("listen: '0.0.0.0:9000'", "listen: '127.0.0.1:9000'")
        .check()
        .exits(2)
        .says("taken by `listen` on line 2");
    two("listen: '127.0.0.1:8888'", "clients: []")
        .check()
        .exits(2)
        .says("the default of the top-level `listen`");
    Folder::with_policy("environments: {inspect: {allow: []}}").check().success();
    two("clients: [10.0.0.0/8]", "clients: [10.0.0.0/24]").check().success();
    two("listen: '127.0.0.1:0'", "listen: '127.0.0.1:0'").check().success();
}

#[test]
fn raw_is_refused_where_it_would_do_nothing() {
    for key in ["deny", "exceptions", "inspect"] {
        environment(&format!("{key}: [{{host: a.test, raw: true}}]"))
            .check()
            .exits(2)
            .says("in a rule under `allow`");
    }
}

#[test]
fn one_host_has_one_inspect_entry_for_a_port() {
    environment("inspect: [{host: a.test}, {host: 'A.test:443'}]").check().exits(2).says("already inspected");
    environment("inspect: [{host: 'a.test:8443'}, {host: 'a.test:443'}]").check().success();
}

#[test]
fn a_secret_in_the_wrong_place_is_never_repeated() {
    for keys in [
        "inspect: [{host: a.test, credential: hunter}]",
        "inspect: [{host: a.test, credential: {hunter}}]",
        "inspect: [{host: a.test, credential: {value: hunter, from: {env: KEY}}}]",
        "inspect: [{host: a.test, credential: {from: hunter}}]",
        "inspect: [{host: a.test, credential: {from: {hunter}}}]",
        "inspect: [{host: a.test, credential: {from: {file: $hunter}}}]",
        "inspect: [{host: a.test, credential: {from: {command: mint hunter}}}]",
        "allow: ['https://user:hunter@a.test/?key=hunter']",
        "mode: sk-hunter-0123456789abcdef",
        "listen: 'http://run:hunter@127.0.0.1:8888'",
        "KEY=hunter",
        "limits: {upload_per_host: {'https://a.test/?key=hunter': }}",
    ] {
        environment(keys).check().exits(2).never_says("hunter");
    }
}

#[test]
fn text_from_a_file_cannot_drive_the_terminal() {
    environment(r#""\e[2Jkey": 1"#).check().exits(2).says("U+001B").never_says("\u{1b}");
    let exception =
        r#"exceptions: [{host: a.test, owner: me, reason: "a\nThe policy", expires: 2127-01-31}]"#;
    environment(exception).check().success().says(r"a\nThe policy");
    let folder = Folder::new().file("a\u{1b}[2J.txt", "a.test\n^b.test$");
    folder.run("check --allowlist a\u{1b}[2J.txt").success().says(r"a\u{1b}[2J.txt:2").never_says("\u{1b}");
}

#[test]
fn flags_make_one_environment_or_name_a_file() {
    let folder = environment("allow: []").file("allow.txt", "b.test");
    let report =
        folder.run("check --json --preset alpine --allowlist allow.txt --allow a.test --allow c.test").json();
    assert_eq!(report["environments"][0]["name"], "default");
    assert_eq!(
        column(&report["environments"][0]["tunnels"], "source")[..3],
        ["--allow:1", "--allow:2", "allow.txt:1"]
    );
    folder.run("check").exits(2).says("--config FILE");
    folder
        .run("check --allow a.test --allow a..test --preset nope")
        .exits(2)
        .says("--allow:2: ")
        .says("--preset: ");
}
