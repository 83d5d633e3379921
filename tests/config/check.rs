//! `outgate check`: lints and exposure.

use crate::*;

const EXCEPTION: &str = "owner: me, reason: why, expires: 2127-01-31";

#[test]
fn exposure_is_shown_and_is_not_a_warning() {
    let policy = Folder::with_policy(&format!(
        "
        environments:
          agent:
            clients: [10.89.77.0/24]
            presets: [anthropic, go]
            allow: ['*.github.io', {{host: git.example.test, ports: [22], raw: true}}, plain.example.test]
            exceptions: [{{host: mirror.example.test, addresses: [10.20.0.0/24], {EXCEPTION}}}]
            limits: {{upload: 50MiB, upload_per_host: {{plain.example.test: 256KiB}}}}
            inspect:
              - {{host: api.anthropic.com, requests: [POST /v1/messages], credential: {{from: {{env: KEY}}}}}}
              - {{host: files.example.test, requests: ['GET /**']}}
          learning: {{clients: [], mode: report}}
        "
    ));
    let page = policy.run("check --strict --config policy.yaml").success();
    for text in [
        "Takes uploads (1)",
        "Relays (2)",
        "git.example.test, port 22",
        "anyone can get a name here",
        "api.anthropic.com: limited by request, brokered",
        "the bodies of POST /v1/messages",
        "files.example.test: limited by request ",
        "expires     2127-01-31",
        "upload 50MiB (256KiB to plain.example.test, 1MiB to storage.googleapis.com), download unlimited",
        "report: every name that is not denied passes",
        "The policy is valid.",
    ] {
        assert!(page.stdout.contains(text), "expected {text:?}: {page}");
    }
    let exposure = policy.exposure();
    assert_eq!(column(&exposure["uploads"], "host"), ["storage.googleapis.com"]);
    assert_eq!(column(&exposure["relays"], "host"), ["proxy.golang.org", "sum.golang.org"]);
    assert_eq!(column(&exposure["wildcards"], "host"), ["*.github.io"]);
    assert_eq!(column(&exposure["raw"], "host"), ["git.example.test"]);
    assert_eq!(
        column(&exposure["inspected"], "kind"),
        ["limited by request, brokered", "limited by request"]
    );
    assert!(!column(&exposure["tunnels"], "host").contains(&"api.anthropic.com"));
}

#[test]
fn an_upload_host_is_found_however_it_is_allowed() {
    let cases: [(&str, &[&str]); 10] = [
        ("allow: [GitHub.com]", &["github.com"]),
        (r"allow: ['^(api|codeload)\.github\.com$']", &["api.github.com"]),
        (r"allow: ['\.docker\.io$']", &["registry-1.docker.io", "index.docker.io"]),
        (
            "allow: [maven.pkg.github.com, uploads.github.com]",
            &["maven.pkg.github.com", "uploads.github.com"],
        ),
        ("allow: [osv-vulnerabilities.storage.googleapis.com, api.osv.dev]", &[]),
        ("allowlists: [allow.txt]", &["paste.example.test"]),
        ("presets: [ghcr], deny: ['.ghcr.io']", &[]),
        ("presets: [ghcr], deny: ['ghcr.io:80']", &["ghcr.io"]),
        (
            "presets: [github-packages], deny: [maven.pkg.github.com, nuget.pkg.github.com]",
            &["npm.pkg.github.com", "rubygems.pkg.github.com"],
        ),
        ("presets: [github-packages], deny: ['.github.com']", &[]),
    ];
    for (keys, expected) in cases {
        let policy =
            environment(keys).file("allow.txt", "paste.example.test # [Upload] ours\nb.test # [ticket 7]");
        assert_eq!(column(&policy.exposure()["uploads"], "host"), expected, "{keys}");
    }
}

#[test]
fn each_lint_warns_and_fails_strict_and_its_mended_twin_does_not() {
    let exception = |keys: &str| format!("exceptions: [{{host: a.test, {keys}, {EXCEPTION}}}]");
    let credential = "inspect: [{host: a.test, credential: {from: {env: KEY}}}]";
    let sound = exception("addresses: [10.0.0.0/24]");
    let cases: [(&str, &str, &str); 13] = [
        ("allow: ['^api.a\\.test$']", "unescaped dot", "allow: ['^api\\.a\\.test$']"),
        ("allow: [a.test], ports: []", "`ports` is empty", "allow: ['a.test:443'], ports: []"),
        ("mode: enforce", "allows nothing", "allow: []"),
        (credential, "can use the credential for a.test", &format!("clients: [], {credential}")),
        ("allow: [], listen: '10.0.0.2:9000'", "add `clients`", "allow: [], listen: '127.0.0.1:9000'"),
        ("allow: [x.a.test], deny: ['*.a.test']", "has no effect", "allow: ['.a.test'], deny: ['*.a.test']"),
        (
            "allow: [10.0.0.7]",
            "ADDRESS_PRIVATE",
            &format!("allow: [10.0.0.7], {}", sound.replace("a.test", "10.0.0.7")),
        ),
        (
            "allow: [fixed.test]",
            "in `dns.hosts` is refused",
            &format!("allow: [fixed.test], {}", sound.replace("a.test", "fixed.test")),
        ),
        (&sound.replace("2127", "2021"), "expired (2021-01-31)", &sound),
        (&exception("addresses: [0.0.0.0/0]"), "every inside address", &sound),
        (&exception("addresses: [169.254.169.254]"), "cloud metadata", &sound),
        (&exception("addresses: [10.9.0.0/24]"), "under `block`", &sound),
        (
            "allow: [a.test], limits: {upload_per_host: {a.tset: 1KiB}}",
            "limits nothing",
            "allow: ['*.a.test'], limits: {upload_per_host: {x.a.test: 1KiB}}",
        ),
    ];
    let policy = |keys: &str| {
        let shared = "block: [10.9.0.0/16]\ndns: {hosts: {fixed.test: 10.0.0.7}}";
        Folder::with_policy(&format!("{shared}\nenvironments: {{default: {{{keys}}}}}"))
    };
    for (faulty, warning, mended) in cases {
        policy(faulty).check().success().says("with 1 warning");
        policy(faulty)
            .run("check --strict --config policy.yaml")
            .exits(1)
            .says("warning: policy.yaml:3: ")
            .says(warning);
        policy(mended).run("check --strict --config policy.yaml").success();
    }
}

#[test]
fn a_missing_key_file_is_a_warning_and_no_secret_is_read() {
    let policy = Folder::with_policy(
        "
        log: {key: signing.key}
        environments:
          a: {clients: [], inspect: [{host: a.test, credential: {from: {file: absent}}}]}
        ",
    );
    let report = policy.run("check --strict --json --config policy.yaml").exits(1).json();
    assert!(matches!(column(&report["warnings"], "message")[..], [only] if only.contains("outgate keygen")));
    policy.run("keygen signing.key").success();
    policy.run("check --strict --config policy.yaml").success();
}

#[test]
fn a_long_list_is_cut_on_the_page_and_whole_in_json() {
    let list: String = (0..250).map(|n| format!("host{n}.example.test\n")).collect();
    let policy = environment("allowlists: [allow.txt]").file("allow.txt", list);
    policy.check().success().says("Tunnels (250)").says("and 150 more");
    assert_eq!(column(&policy.exposure()["tunnels"], "host").len(), 250);
}

#[test]
fn a_store_is_named_as_the_place_of_the_log_and_its_password_is_not() {
    let policy = Folder::with_policy(
        "
        store: postgres://outgate:made-up-word@db.example.test/fleet
        environments: {a: {clients: [], allow: []}}
        ",
    );
    let page = policy.check().success().says("postgres://outgate@db.example.test:5432/fleet, not signed");
    page.says("others could read the password").never_says("made-up-word");
}
