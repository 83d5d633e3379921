//! `outgate import tinyproxy`. `tests/lab_import/tinyproxy.rs` holds its verdicts against tinyproxy's own.

use crate::*;

const ALLOW_LIST: &str = "Port 8888\nFilter \"filter\"\nFilterDefaultDeny Yes\n";

/// Imports `ALLOW_LIST` followed by `directives`, which start on line 4, and keeps the result as `policy.yaml`.
fn import(directives: &str, filter: impl AsRef<[u8]>) -> (Folder, Ran) {
    let folder =
        Folder::new().file("tinyproxy.conf", format!("{ALLOW_LIST}{directives}\n")).file("filter", filter);
    let ran = folder.run("import tinyproxy tinyproxy.conf");
    (folder.file("policy.yaml", &ran.stdout), ran)
}

/// The rules that one filter line becomes, and what is said about it.
#[track_caller]
fn assert_line(directives: &str, line: &str, rules: &[&str], note: &str) {
    let (folder, ran) = import(directives, line);
    let ran = ran.success();
    assert_eq!(column(&folder.exposure()["tunnels"], "host"), rules, "{line}: {ran}");
    folder.run("check --strict --config policy.yaml").success();
    if note.is_empty() {
        ran.never_says("filter:1")
    } else {
        ran.says("filter:1: ").says(note)
    };
}

#[test]
fn basic_regexes() {
    let line = |line, rules, note| assert_line("", line, rules, note);
    line(r"^GitHub\.com$", &["github.com"], "");
    line(r"\.github\.com$", &["*.github.com"], "");
    line(r"^\(.*\.\)\?github\.com$", &[".github.com"], "");
    line(r"^\(api\|www\)\.a\.test$", &[r"^(api|www)\.a\.test$"], "");
    line(r"^a[[:digit:]]\{1,2\}\.a\.test$", &[r"^a[0-9]{1,2}\.a\.test$"], "");
    line(r"^11\.0\.0\.7$", &["11.0.0.7"], "");
    line(r"^(api|www)\.a\.test$", &[], r"add '^(api|www)\.a\.test$' if you want it");
    line(r"^(.*\.)?a\.test$", &[], "dead: ");
    line(r"^.+\.a\.test$", &[], "`+` stands for itself");
    line("*.a.test", &[], "add '*.a.test'");
    line(r"^\(a\)\1\.test$", &[], "back-reference");
}

#[test]
fn extended_regexes() {
    let line = |line, rules, note| assert_line("FilterType ere", line, rules, note);
    line(r"(^|\.)a\.test$", &[".a.test"], "");
    line(r"^a\.test$|^.+\.b\.test$", &["a.test", "*.b.test"], "");
    line(r"^\w+\.a\.test$", &[r"^[a-z0-9_]+\.a\.test$"], "");
    line(r"^x+?y\.a\.test$", &[r"^(x+)?y\.a\.test$"], "");
    line(r"^(a|b\d)\.test$", &["a.test"], "a part of");
    line(r"^[\w-]+\.a\.test$", &[r"^[w-]+\.a\.test$"], "a backslash in brackets");
    line(r"^(?:a)\.test$", &[], "cannot be read as an extended regex");
    line(r"^a\.test\.$", &[], "matched no host name");
}

#[test]
fn globs() {
    let line = |line, rules, note| {
        assert_line("FilterExtended Yes\nFilterType fnmatch\nFilterType bre", line, rules, note)
    };
    line("a.test", &["a.test"], "");
    line("*.a.test", &["*.a.test"], "");
    line("api-*.a.test", &[r"^api-.*\.a\.test$"], "");
    line("n?[!0-9a-y].a.test", &[r"^n[a-z0-9_.-][z_.-]\.a\.test$"], "");
    line("*a.test", &[".a.test"], "also allowed `evila.test`");
    line("A.test", &[], "case counts");
    line(".forge.test", &[], "dead: `.forge.test` matched no host name; left out, so add '.forge.test'");
    line("a.test.", &[], "add 'a.test'");
    line("a.test:8443", &[], "add 'a.test:8443'");
    line("https://a.test/", &[], "add 'a.test'");
    line("*", &[], "names no host");
}

#[test]
fn a_loose_line_is_narrowed_and_reported() {
    let line = |line, rules, note| assert_line("FilterExtended On", line, rules, note);
    line("github.com", &[".github.com"], "also allowed `github.com.evil.example`");
    line(r"github\.com$", &[".github.com"], "also allowed `evilgithub.com`");
    line(r"^.*github\.com$", &[".github.com"], "loose: ");
    line(r"^.+github\.com$", &["*.github.com"], "loose: ");
    line(r"^github\.com.*", &["github.com"], "loose: ");
    line(".github.com", &["*.github.com"], "loose: ");
    line("^api.github.com$", &["api.github.com"], "unescaped dot");
    line(r"^a\.test|b\.test$", &["a.test", ".b.test"], "not anchored");
    line(".*", &[], "names no host");
}

#[test]
fn the_filter_is_read_as_tinyproxy_reads_it() {
    let long = format!("^c\\.test$ #{}\n^{}d\\.test$\n", "x".repeat(600), "d?".repeat(300));
    let filter =
        format!("\u{feff}^bom\\.test$\r\n  ^a\\.test$#why\r\n\r\n^b\\.test$ ^second\\.test$\r\n{long}");
    let (folder, ran) = import("FilterType ere", filter);
    assert_eq!(column(&folder.exposure()["tunnels"], "host"), ["a.test", "b.test", "c.test"]);
    ran.says("filter:1: dead: ")
        .says("add 'bom.test'")
        .says("filter:4: dead: ")
        .says("filter:5: ")
        .says("filter:6: ");

    let utf16: Vec<_> = "\u{feff}a.test".encode_utf16().flat_map(u16::to_le_bytes).collect();
    import("", utf16).1.exits(2).says("UTF-16");
    import("", "").0.check().success().says("Nothing is allowed");
}

#[test]
fn what_is_not_an_allow_list_of_hosts_is_refused() {
    for (configuration, cause) in [
        ("Port 8888\nFilter \"filter\"", "deny-list"),
        ("Port 8888\nFilter \"filter\"\nFilterDefaultDeny No", "deny-list"),
        ("Port 8888\nFilterDefaultDeny Yes", "no `Filter` line"),
        (&format!("{ALLOW_LIST}FilterURLs On\nFilterURLs Off"), ":4: with `FilterURLs`"),
        (&format!("{ALLOW_LIST}ReverseOnly Yes"), ":4: with `ReverseOnly`"),
        (&format!("{ALLOW_LIST}Alow 10.0.0.0/8"), "did you mean `allow`?"),
        (&format!("{ALLOW_LIST}ConnectPort https"), ":4: `ConnectPort` takes a port"),
        (&format!("{ALLOW_LIST}Deny bad.example.test\nAllow 10.0.0.0/8"), ":4: `Deny` with a name"),
        (
            &format!("{ALLOW_LIST}Upstream http 0.0.0.0:0\nUpstream none \"a.test\""),
            ":4: this `Upstream` blocks",
        ),
    ] {
        let folder = Folder::new().file("tinyproxy.conf", configuration).file("filter", "a.test");
        assert_eq!(folder.run("import tinyproxy tinyproxy.conf").exits(2).says(cause).stdout, "");
    }
}

#[test]
fn the_first_matching_client_rule_wins() {
    let clients = |directives| import(directives, "").0.exposure()["clients"].take();
    assert_eq!(clients(""), json!(null));
    assert_eq!(clients("Allow 10.0.0.9/24\nDeny 10.0.0.1\nAllow ::1"), json!(["10.0.0.0/24", "::1/128"]));
    assert_eq!(clients("Deny 10.0.0.0/26\nAllow 10.0.0.0/24"), json!(["10.0.0.64/26", "10.0.0.128/25"]));
    assert_eq!(clients("Deny ::/0\nAllow 10.0.0.0/24"), json!([]));
    assert_eq!(clients("Deny 10.0.0.1"), json!([]));
    assert_eq!(clients("Allow .example.test"), json!([]));
}

#[test]
fn ports_listeners_and_the_timeout_carry_over() {
    let directives =
        "listen 10.0.0.2\nLISTEN ::1  # too\nPort 010000\nTimeout 90\nConnectPort 443\nConnectPort 22";
    let (folder, ran) = import(directives, r"^a\.test$");
    ran.says("tinyproxy.conf:9: changed: ").says("raw: true");
    folder.check().success().says("10.0.0.2:4096, [::1]:4096").says("22, 80, 443").says("idle 1m 30s");
    assert_eq!(folder.reason("a.test:8443"), "PORT_NOT_ALLOWED");
    assert_eq!(import("ConnectPort 0", "").0.exposure()["ports"], json!([80]));
    import("", "").0.check().says("0.0.0.0:8888").says("80, 443");
}

#[test]
fn each_directive_that_is_left_behind_is_named_and_no_password_is_shown() {
    let directives = [
        "User tinyproxy",
        "MaxClients 100",
        "LogFile \"/var/log/tinyproxy#1.log\"",
        "AddHeader \"X-Key\" \"hunter\"",
        "BasicAuth agent hunter",
        "Upstream http agent:hunter@parent.example.test:3128",
        "Frobnicate hunter",
    ];
    let (folder, ran) = import(&directives.join("\n"), "");
    for (directive, line) in directives.iter().zip(4..) {
        let name = directive.split(' ').next().unwrap();
        assert!(ran.stderr.contains(&format!("tinyproxy.conf:{line}: not carried over: `{name}`")), "{ran}");
    }
    ran.never_says("hunter");
    assert_eq!(folder.exposure()["clients"], json!([]), "a client without the password was refused");
}

#[test]
fn a_site_that_an_upstream_to_nowhere_blocked_stays_blocked() {
    let (folder, _) = import("Upstream http 0.0.0.0:0 \".ads.a.test\"", r"\.a\.test$");
    assert_eq!([folder.reason("x.ads.a.test"), folder.reason("x.a.test")], ["HOST_DENIED", "ALLOWED"]);
}

#[test]
fn the_default_upstream_becomes_the_parent() {
    let upstreams = [
        "Upstream socks5 socks.test:1080 \".b.a.test\"",
        "Upstream http svc:hunter@proxy.test:3128",
        "Upstream http second.test:3128",
        "Upstream none \".corp.a.test\"",
        "No Upstream \"wiki.a.test\"",
        "Upstream none \"10.0.0.0/8\"",
    ];
    let (folder, ran) = import(&upstreams.join("\n"), r"\.a\.test$");
    let ran = ran.success().never_says("hunter").says(":4: not carried over").says(":6: not carried over");
    ran.says(":9: not carried over").says("put it in the file proxy-login");
    folder.check().success().says("http://proxy.test:3128, as svc");
    let is_direct =
        ["x.corp.a.test", "wiki.a.test", "corp.a.test"].map(|host| folder.parent_of(host).is_null());
    assert_eq!(is_direct, [true, true, false]);
}

#[test]
fn the_filter_is_found_beside_the_configuration_or_named_by_a_flag() {
    let folder = Folder::new().file("etc/tinyproxy.conf", ALLOW_LIST).file("other", "b.test");
    folder.run("import tinyproxy etc/tinyproxy.conf").exits(2).says("etc/filter").says("--filter");
    let import = folder.run("import tinyproxy etc/tinyproxy.conf --filter other --json").success().json();
    assert!(import["policy"].as_str().unwrap().contains("'.b.test'"));
    assert_has(
        import["notes"].as_array().unwrap().last().unwrap(),
        json!({"kind": "loose", "file": "other", "line": 1}),
    );
    folder
        .file("etc/filter", r"^a\.test$")
        .run("import tinyproxy etc/tinyproxy.conf")
        .success()
        .says("'a.test'");
}
