//! Whose fault it was, and what the operator is told.

use super::*;

#[test]
fn each_answer_of_the_parent_has_its_code_and_its_likely_cause() {
    let challenge = |scheme| Response::new(407, "").with("Proxy-Authenticate", scheme).bytes();
    let own_page = |status| Response::new(status, login()).with("X-Squid-Error", "ERR_X 0").bytes();
    for (answer, keys, reason, cause) in [
        (
            challenge("Basic realm=\"a, b\""),
            "",
            "PARENT_REFUSED",
            "wants a login; give `user` and `password`",
        ),
        (challenge("Basic"), LOGIN, "PARENT_REFUSED", "did not accept the login"),
        (
            challenge("Negotiate, NTLM"),
            LOGIN,
            "PARENT_REFUSED",
            "NTLM or Kerberos login, and outgate has only Basic; run a local helper",
        ),
        (challenge("Digest realm=x"), LOGIN, "PARENT_REFUSED", "a kind of login that outgate does not have"),
        (own_page(403), LOGIN, "PARENT_REFUSED", "if it filters by name, set `resolve: parent`"),
        (own_page(503), LOGIN, "PARENT_FAILED", "could not reach ok.example.test"),
    ] {
        // The origin is where DNS says, so a direct dial would reach it.
        let (parent, origin) = (Parent::answering(move |_| Some(answer.clone())), website());
        let proxy = setup(&behind_policy(&parent.url(), keys, &origin, "")).file("login", PASSWORD).start();
        for reply in [proxy.connect(&origin.authority(OK)), proxy.get(&origin.url(OK, "/"))] {
            assert_no_password(&reply.assert_refused(502, reason).text());
        }
        proxy.record(json!({"event": "decision", "verdict": "error", "reason": reason}));
        proxy.record(json!({"event": "close", "reason": reason}));
        await_warning(&proxy, cause);
        assert_eq!(proxy.stderr().matches("the parent proxy").count(), 1);
        assert_eq!(proxy.metric("outgate_decisions_total", &[&format!("reason=\"{reason}\"")]), 1.0);
        assert_no_password(&(proxy.log_text() + &proxy.stderr()));
        assert!(origin.connections().is_empty());
    }
}

#[test]
fn a_parent_that_is_down_or_is_no_proxy_is_never_gone_round() {
    let (origin, silent) = (website(), sink());
    let other = Origin::raw(|mut conn| drop(conn.send("SSH-2.0-x\r\n").rest()));
    let untrusted = Origin::at("127.0.0.1:0").tls(&Ca::generate(), &["127.0.0.1"]).echo();
    for (url, cause) in [
        (silent.url(FAR, ""), "cannot be reached"),
        (silent.url("127.0.0.1", ""), "within timeouts.connect"),
        (other.url("127.0.0.1", ""), "gave no HTTP answer"),
        (format!("https://{}", other.address()), "failed the TLS handshake"),
        (untrusted.url("127.0.0.1", ""), "add its root to tls.trust"),
        (silent.url("parent.unknown.test", ""), "has a name that does not resolve"),
    ] {
        let limit = if cause.contains("timeouts") { "timeouts: {connect: 200ms}" } else { "" };
        let proxy = setup(&(behind_policy(&url, "", &origin, "") + limit)).start();
        proxy.connect(&origin.authority(OK)).assert_refused(502, "PARENT_FAILED");
        await_warning(&proxy, cause);
    }
    assert!(origin.connections().is_empty());
}

#[test]
fn the_next_address_is_asked_for_only_if_the_parent_could_not_reach_one() {
    for (status, expected, attempts) in [(503, 200, 2), (407, 502, 1)] {
        let parent = Parent::answering(move |request| {
            request.target.starts_with(FAR).then(|| Response::new(status, "").bytes())
        });
        let origin = Origin::echo();
        let hosts = format!("dns: {{servers: ['$DNS'], hosts: {{{OK}: [{FAR}, 127.0.0.10]}}}}");
        let proxy = far_setup(&(behind_policy(&parent.url(), LOGIN, &origin, "") + &hosts)).start();
        let mut client = proxy.client();
        client.connect(&origin.authority(OK), "").assert_status(expected);
        assert_eq!(parent.asked().len(), attempts);
        if expected == 200 {
            client.assert_echoes(hello());
            proxy.record(json!({"verdict": "allow", "address": "127.0.0.10"}));
        }
    }
}

#[test]
fn an_unknown_root_and_a_missing_name_and_a_lost_host_each_get_their_hint() {
    let parent = Parent::start();
    let secure = Origin::at("127.0.0.1:0").tls(&Ca::generate(), &[OK]).http(|_| Response::ok(""));
    let proxy = behind(&parent, "", &secure);
    proxy.get(&secure.url(OK, "/")).assert_refused(502, "UPSTREAM_TLS_FAILED");
    await_warning(&proxy, "if the parent opens TLS, add its root to tls.trust");

    let origin = Origin::http(|_| Response::new(404, "no such site"));
    let proxy = far_setup(&behind_policy(&parent.url(), "", &origin, "allow: [gone.test]")).start();
    proxy.connect("gone.test:443").assert_refused(502, "DNS_FAILED");
    await_warning(&proxy, "no DNS for outside names, set `resolve: parent`");
    assert_eq!(proxy.get(&origin.url(OK, "/")).assert_status(404).text(), "no such site");
    await_warning(&proxy, &format!("list {} under parent.by_name", origin.authority(OK)));
}
