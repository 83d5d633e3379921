//! Spellings of a host, which rules, DNS and the dialler must all read alike.

use crate::fixtures::*;

#[test]
fn case_and_one_final_dot_change_no_verdict() {
    let origin = website();
    let proxy = setup(&policy_for(&[("*.example.test", &origin)], &format!("deny: [{NO}]"))).start();

    for host in ["NO.Example.Test", "no.example.test.", "No.Example.Test."] {
        proxy.connect(&origin.authority(host)).assert_refused(403, "HOST_DENIED");
        proxy.get(&origin.url(host, "/")).assert_refused(403, "HOST_DENIED");
    }
    assert_eq!(proxy.records(json!({"reason": "HOST_DENIED", "host": NO})).len(), 6);
    assert_nothing_left(&proxy, &origin);

    proxy.get(&origin.url("OK.example.test.", "/")).assert_status(200);
    assert_eq!(origin.requests()[1].header("host").unwrap(), origin.authority(OK));
}

#[test]
fn empty_and_overlong_labels_are_invalid() {
    let (label, name) =
        (format!("{}.example.test", "a".repeat(64)), format!("{}example.test", "a.".repeat(125)));
    assert_invalid(&["ok.example.test..", "ok..example.test", ".ok.example.test", ".", "", &label, &name]);
}

#[test]
fn brackets_hold_an_ipv6_address_and_nothing_else() {
    assert_invalid(&[
        "[no.example.test]",
        "[[ok.example.test]]",
        "[127.0.0.1]",
        "[::1%25lo]",
        "[[::1]]",
        "[::1",
        "::1",
    ]);
}

#[test]
fn a_separator_hidden_in_a_name_is_invalid() {
    let hide = |separator| format!("no.example.test{separator}.ok.example.test");
    assert_invalid(&["\0", "%00", "%2e", "\r", " ", "\t", "@", "\\", "*", ";"].map(hide));

    // In a URL these end the host, but a CONNECT has nothing after its port.
    let origin = website();
    let proxy = serve(&origin, "mode: report");
    for host in ["/", "#", "?"].map(hide) {
        assert_400(&proxy, format!("CONNECT {} HTTP/1.1\r\n\r\n", origin.authority(&host)));
    }
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn a_host_outside_ascii_is_invalid() {
    assert_invalid(&[
        "ｏk.example.test",
        "ok。example.test",
        "bücher.example.test",
        "o\u{212a}.example.test",
    ]);
}

#[test]
fn old_numeric_spellings_of_an_address_are_invalid() {
    assert_invalid(&[
        "0x7f000001",
        "2130706433",
        "127.1",
        "0177.0.0.1",
        "127.0.0.01",
        "0x7f.0.0.1",
        "a.test.1",
    ]);
}

#[test]
fn a_port_is_a_plain_number_in_range() {
    let origin = website();
    let proxy = serve(&origin, "mode: report");
    let port = u32::from(origin.port());

    for port in
        ["0".into(), (port + 65536).to_string(), format!("+{port}"), format!("-{port}"), format!("{port:#x}")]
    {
        assert_400(&proxy, format!("CONNECT {OK}:{port} HTTP/1.1\r\n\r\n"));
        assert_400(&proxy, format!("GET http://{OK}:{port}/ HTTP/1.1\r\nHost: {OK}\r\n\r\n"));
    }
    assert_400(&proxy, format!("CONNECT {OK} HTTP/1.1\r\n\r\n"));
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn names_may_hold_underscores() {
    let origin = Origin::echo();
    let proxy = Proxy::serving("my_bucket.example.test", &origin);

    live_tunnel_on(proxy.client(), "my_bucket.example.test", &origin, "");
    assert_eq!(proxy.dns.names(), ["my_bucket.example.test"]);
}

#[test]
fn a_unicode_rule_matches_its_ascii_form() {
    let origin = website();
    let proxy = setup(&policy_for(&[("bücher.example.test", &origin)], "")).start();

    proxy.get(&origin.url("bucher.example.test", "/")).assert_refused(403, "HOST_NOT_ALLOWED");
    proxy.get(&origin.url("xn--bcher-kva.example.test", "/")).assert_status(200);
    assert_eq!(proxy.dns.names(), ["xn--bcher-kva.example.test"]);
    assert_eq!(origin.requests().len(), 1);
}

/// In report mode, where every valid name would be looked up.
#[track_caller]
fn assert_invalid(hosts: &[impl AsRef<str>]) {
    let origin = website();
    let proxy = serve(&origin, "mode: report");
    for host in hosts {
        let authority = origin.authority(host.as_ref());
        assert_400(&proxy, format!("CONNECT {authority} HTTP/1.1\r\n\r\n"));
        assert_400(&proxy, format!("GET http://{authority}/ HTTP/1.1\r\nHost: {OK}\r\n\r\n"));
    }
    assert_eq!(proxy.records(json!({"verdict": "deny", "host": null})).len(), 2 * hosts.len());
    assert_nothing_left(&proxy, &origin);
}

#[track_caller]
fn assert_400(proxy: &Proxy, request: String) {
    let reply = proxy.client().send(&request).connect_reply();
    assert!(reply.status == 400, "{request:?} got {reply:?}");
    reply
        .assert_refused(400, if reply.phrase == "HOST_INVALID" { "HOST_INVALID" } else { "REQUEST_INVALID" });
}
