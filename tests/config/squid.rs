//! `outgate import squid`. `tests/lab_import/squid.rs` holds its verdicts against Squid's own.

use crate::*;

const WEB_ONLY: &str = "\
http_port 3128
acl SSL_ports port 443
acl Safe_ports port 80 443 1025-65535
http_access deny !Safe_ports
http_access deny CONNECT !SSL_ports
";

/// Imports `WEB_ONLY` followed by `lines`, which start on line 6, and keeps the result as `policy.yaml`.
fn import(folder: Folder, lines: &str) -> (Folder, Ran) {
    let folder = folder.file("squid.conf", format!("{WEB_ONLY}{}\n", dedent(lines).trim()));
    let ran = folder.run("import squid squid.conf");
    (folder.file("policy.yaml", &ran.stdout), ran)
}

#[test]
fn the_usual_allow_list_carries_over_with_its_lines_named() {
    let list = "\u{feff}bom.test\r\n.a.test  # ours\r\n\r\nB.test\r\n*.c.test\nhttps://d.test/\n";
    let (folder, ran) = import(
        Folder::new().file("allowed.txt", list),
        r#"
        acl localnet src 10.0.0.0/255.0.0.0 172.16.0.1-172.16.0.2
        acl allowed dstdomain "allowed.txt"
        acl ads dstdom_regex -i ^ADS\.
        acl cdn dstdom_regex ^cdn[0-9]+\.e\.test$ f\.test
        http_access deny ads
        http_access allow localnet allowed
        http_access allow localnet CONNECT cdn
        http_access deny all
        "#,
    );
    let ran = ran.success().says("# from allowed.txt:2").says("allowed.txt:1: dead: ");
    let ran = ran.says("allowed.txt:5: dead: ").says("add '*.c.test'").says("add 'd.test'");
    ran.says("squid.conf:9: loose: ").never_says("squid.conf:8: loose");
    assert_eq!(folder.exposure()["clients"], json!(["10.0.0.0/8", "172.16.0.1/32", "172.16.0.2/32"]));
    folder.check().success().says("0.0.0.0:3128");
    for (target, reason) in [
        ("www.a.test", "ALLOWED"),
        ("b.test:80", "ALLOWED"),
        ("cdn1.e.test", "ALLOWED"),
        ("www.f.test", "ALLOWED"),
        ("cdn1.e.test:80", "PORT_NOT_ALLOWED"),
        ("b.test:8443", "PORT_NOT_ALLOWED"),
        ("ads.a.test", "HOST_DENIED"),
        ("bom.test", "HOST_NOT_ALLOWED"),
        ("www.b.test", "HOST_NOT_ALLOWED"),
        ("www.c.test", "HOST_NOT_ALLOWED"),
    ] {
        assert_eq!(folder.reason(target), reason, "{target}");
    }
}

#[test]
fn clients_with_other_rules_get_environments_of_their_own() {
    let (folder, ran) = import(
        Folder::new(),
        "
        acl office src 10.0.0.0/8
        acl build src 10.1.0.0/16
        acl guests src 10.2.0.0/16
        acl a dstdomain a.test
        acl b dstdomain b.test
        http_access deny guests
        http_access allow build b
        http_access allow office a
        ",
    );
    ran.success();
    let report = folder.run("check --strict --config policy.yaml --json").success().json();
    let summary = |each: &Value| json!([each["name"], each["clients"], column(&each["tunnels"], "host")]);
    assert_eq!(
        Value::from_iter(report["environments"].as_array().unwrap().iter().map(summary)),
        json!([
            ["refused", ["10.2.0.0/16"], []],
            ["build", ["10.1.0.0/16"], ["b.test", "a.test"]],
            ["office", ["10.0.0.0/8"], ["a.test"]],
        ])
    );
}

#[test]
fn included_files_are_read_in_order_and_found_beside_a_copy() {
    let folder = Folder::new()
        .file("conf.d/2.conf", "http_access allow a")
        .file(
            "conf.d/1.conf",
            "acl a dstdomain \"/srv/absent/a.txt\"\nacl x dstdomain x.a.test\nhttp_access deny x",
        )
        .file("conf.d/3.conf.old", "http_access allow all")
        .file("a.txt", ".a.test");
    let (folder, ran) = import(folder, "include /srv/absent/conf.d/*.conf");
    ran.success().never_says("3.conf");
    assert_eq!([folder.reason("x.a.test"), folder.reason("y.a.test")], ["HOST_DENIED", "ALLOWED"]);
}

#[test]
fn what_a_policy_cannot_tell_is_narrowed_and_named_and_no_password_is_shown() {
    let (folder, ran) = import(
        Folder::new(),
        "
        acl a dstdomain a.test b.test
        acl b dstdomain b.test
        acl c dstdomain c.test
        acl night time 20:00-23:59
        acl ours dst 11.2.0.0/16
        acl users proxy_auth REQUIRED
        http_access deny ours
        http_access deny night b
        http_access allow night c
        http_access allow users a
        cachemgr_passwd hunter all
        access_log stdio:/var/log/hunter
        ",
    );
    let ran = ran.success().never_says("hunter").says("squid.conf:12: changed: ");
    let ran = ran.says(":13: not carried over: a policy cannot tell exactly what matches `night`");
    ran.says(":14: not carried over: ")
        .says(":15: not carried over: a login")
        .says(":17: not carried over: `access_log`");
    assert_eq!(
        ["a.test", "b.test", "c.test"].map(|host| folder.reason(host) == "ALLOWED"),
        [true, false, false]
    );
    assert_eq!(folder.exposure()["clients"], json!([]));
    folder.run("explain a.test --config policy.yaml --address 11.2.3.4").exits(1).says("ADDRESS_BLOCKED");
}

#[test]
fn a_parent_carries_over_with_what_goes_past_it_and_without_its_password() {
    let peers = "
        acl a dstdomain a.test .corp.test
        acl corp dstdomain .corp.test
        cache_peer other.test sibling 3128 3130
        cache_peer proxy.test parent 8443 0 no-query tls login=corp%5Csvc:hunter
        cache_peer_access proxy.test deny corp
        cache_peer_access proxy.test allow all
        always_direct allow corp
        never_direct allow all
        http_access allow a
    ";
    let (folder, ran) = import(Folder::new(), peers);
    let ran = ran.success().never_says("hunter").says(":8: not carried over: `cache_peer`");
    ran.says(":9: not carried over: `cache_peer`: the password is not copied");
    folder.check().success().says(r"https://proxy.test:8443, as corp\svc");
    assert_eq!(
        [folder.parent_of("a.test"), folder.parent_of("x.corp.test")],
        [json!("https://proxy.test:8443"), json!(null)]
    );

    // With no way past the parent either, Squid refused those hosts.
    let (_, ran) = import(Folder::new(), &peers.replace("always_direct allow corp", ""));
    ran.exits(2).says(":10: `cache_peer_access`");
}

#[test]
fn where_it_would_have_to_guess_there_is_no_policy() {
    for (lines, cause) in [
        ("http_access deny a", "will not guess"),
        ("http_access allow localhost", ":7: this let some clients reach hosts that no list names"),
        ("http_access allow a\nhttp_reply_access deny a", ":8: `http_reply_access` can refuse"),
        ("http_access allow a\nssl_bump peek all\nssl_bump terminate a", ":9: `terminate` can refuse a host"),
        ("http_access allow a\nssl_bump none a\nssl_bump terminate all", ":8: beside `terminate`"),
        ("http_access allow CONNECT a\nssl_bump terminate all", "no host is left"),
        ("http_access allow a\nurl_rewrite_program /bin/guard", ":8: `url_rewrite_program` can refuse"),
        ("http_access allow a\nnever_direct allow all", ":8: with `never_direct` and no parent"),
        ("http_acess deny a\nhttp_access allow a", "did you mean `http_access`?"),
        ("http_access allow a typo", "no `acl` line defines `typo`"),
        ("http_access permit a", "takes allow or deny"),
        ("if false\nhttp_access allow a\nendif", ":7: `if` makes lines conditional"),
        ("acl b dstdomain \"absent.txt\"\nhttp_access deny b\nhttp_access allow a", "cannot read absent.txt"),
        ("include squid.conf", "include each other"),
    ] {
        let (_, ran) = import(Folder::new(), &format!("acl a dstdomain a.test\n{lines}"));
        assert_eq!(ran.exits(2).says(cause).stdout, "");
    }
}

#[test]
fn a_configuration_from_another_editor_means_the_same() {
    let text = format!("{WEB_ONLY}acl a dstdomain \\\n  .a.test # für uns\n\thttp_access allow A");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let policy = |bytes: &[u8]| {
        Folder::new().file("squid.conf", bytes).run("import squid squid.conf --json").success().json()
    };
    assert_eq!(policy(text.as_bytes())["rules"], 1);
    assert_eq!([policy(windows.as_bytes()), policy(&utf16)], [(); 2].map(|()| policy(text.as_bytes())));
}
