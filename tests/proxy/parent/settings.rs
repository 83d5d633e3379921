//! The key, the flags and the variables.

use super::*;

#[test]
fn the_variables_are_ignored_with_one_warning_until_they_are_asked_for() {
    let (parent, origin) = (Parent::start(), website());
    let url = format!("http://svc:canary-5d1e%3Ap%40ss@{}/", parent.server.address());
    let with_variables = || {
        let setup = setup(&policy_for(&[(OK, &origin), (OK2, &origin)], ""));
        setup.env("HTTPS_PROXY", &url).env("no_proxy", format!("localhost, 10.0.0.0/8,{OK2}"))
    };

    let proxy = with_variables().start();
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    proxy.hang_up();
    assert_eq!(proxy.stderr().matches("HTTPS_PROXY is set but ignored").count(), 1);
    assert!(proxy.stderr().contains("--parent env") && parent.asked().is_empty());
    assert_no_password(&proxy.stderr());

    let proxy = with_variables().args(&["--parent", "env", "--parent-resolve", "parent"]).start();
    for host in [OK, OK2] {
        proxy.get(&origin.url(host, "/")).assert_status(200);
    }
    assert_eq!(parent.asked(), [format!("GET {}", origin.url(OK, "/"))]);
    assert_eq!(parent.requests()[0].header("proxy-authorization"), Some(&*login()));
    assert!(!proxy.stderr().contains("ignored") && proxy.stderr().contains("no effect: 10.0.0.0/8"));
    let recorded = json!({"url": parent.url(), "user": "svc", "password": {"env": "HTTPS_PROXY"}});
    proxy.record(json!({"event": "run_start", "in_force": {"parent": recorded}}));
    assert_no_password(&(proxy.log_text() + &proxy.stderr()));
}

#[test]
fn the_flag_replaces_the_url_and_a_reload_reads_the_password_again() {
    let (parent, origin) = (Parent::start(), website());
    let policy = behind_policy(
        &origin.url(FAR, ""),
        LOGIN,
        &website(),
        &format!("allow: ['{}']", origin.authority(NO)),
    );
    let proxy = far_setup(&policy).args(&["--parent", &parent.url(), "--parent-resolve", "parent"]).start();
    proxy.get(&origin.url(NO, "/")).assert_status(200);
    write(proxy.path("login"), "next");
    proxy.hang_up();
    await_warning(&proxy, "reloaded");
    proxy.get(&origin.url(NO, "/")).assert_status(200);

    let logins =
        parent.requests().into_iter().map(|each| each.header("proxy-authorization").unwrap().to_owned());
    assert_eq!(logins.collect::<Vec<_>>(), [login(), basic("svc:next")]);
}

#[test]
fn a_bad_setting_stops_the_start_and_no_message_quotes_a_password() {
    for (parent, flags, message) in [
        ("parent: 'http://svc:canary-5d1e@127.0.0.1:1'", "", "holds a login"),
        ("", "--parent http://svc:canary-5d1e@127.0.0.1:1", "holds a login"),
        ("", "--parent socks5://127.0.0.1:1", "start it with http:// or https://"),
        ("", "--parent http://127.0.0.1:1/proxy.pac", "with no path"),
        ("", "--parent env", "none of https_proxy"),
        ("", "--parent-resolve parent", "there is no parent proxy"),
        ("listen: 127.0.0.1:1", "--parent localhost:1", "is where outgate itself would listen"),
        ("parent:", "", "is empty"),
        ("parent: {resolve: parent}", "", "`url` is missing"),
        ("parent: {url: '127.0.0.1:1', resolve: remote}", "", "write `local` or `parent`"),
        ("parent: {url: '127.0.0.1:1', user: svc}", "", "both `user` and `password`"),
        ("parent: {url: '127.0.0.1:1', user: svc, password: canary-5d1e}", "", "not the password itself"),
        ("parent: {url: '127.0.0.1:1', user: svc, password: {env: canary-5d1e}}", "", "a variable's name"),
        ("parent: {url: '127.0.0.1:1', user: 'svc:canary-5d1e', password: {env: A}}", "", "holds a `:`"),
        (
            "parent: {url: '127.0.0.1:1', user: svc, password: {env: UNSET}}",
            "",
            "the variable UNSET: it is not set",
        ),
        ("parent: {url: '127.0.0.1:1', user: svc, password: {file: gone}}", "", "no password from the file"),
    ] {
        let policy = format!("environments: {{default: {{allow: [{OK}]}}}}\n{parent}");
        let ran = setup(&policy).args(&flags.split_whitespace().collect::<Vec<_>>()).run();
        assert_no_password(&ran.exits(2).says(message).output());
    }
}
