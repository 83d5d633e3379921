//! Telling runs apart, by token or by address.

use crate::fixtures::*;

#[test]
fn a_client_without_a_token_is_challenged_and_may_retry_on_the_same_socket() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "clients: []");
    let run = proxy.start_run(json!({"env": "default"}));

    let mut client = proxy.client();
    let challenge = client.connect(&origin.authority(OK), "");
    challenge.assert_refused(407, "AUTH_REQUIRED");
    assert!(challenge.header("proxy-authenticate").unwrap().starts_with("Basic realm="));
    assert_ne!(challenge.header("connection"), Some("close"));
    assert!(proxy.dns.queries().is_empty());

    live_tunnel_on(client, OK, &origin, &run.authorization());
    assert_has(&proxy.record(json!({"verdict": "allow"})), json!({"run": run.id}));
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn retries_after_a_challenge_are_bounded_and_the_last_reply_says_so() {
    let origin = website();
    let proxy = serve(&origin, "clients: []");

    let mut client = proxy.client();
    let mut replies = (0..100).map(|_| client.connect(&origin.authority(OK), ""));
    assert!(replies.any(|reply| reply.assert_status(407).header("connection") == Some("close")));
    client.assert_closed();
}

#[test]
fn early_tunnel_bytes_are_not_taken_for_the_retry() {
    let origin = website();
    let proxy = serve(&origin, "clients: []");
    let run = proxy.start_run(json!({"env": "default"}));

    let early =
        format!("GET {} HTTP/1.1\r\nHost: {OK}\r\n{}\r\n", origin.url(OK, "/early"), run.authorization());
    let mut client = proxy.client();
    let challenge =
        client.send(format!("CONNECT {} HTTP/1.1\r\n\r\n{early}", origin.authority(OK))).connect_reply();
    assert_eq!(challenge.assert_status(407).header("connection"), Some("close"));
    client.assert_closed();

    proxy.client().get(&origin.url(OK, "/control"), &run.authorization()).assert_status(200);
    assert_eq!(targets(&origin), ["/control"]);
}

#[test]
fn a_wrong_token_never_falls_back_to_the_address() {
    let origin = website();
    let proxy = serve(&origin, "");
    let [run, other] = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));

    let (id, token) = (&run.id, run.token());
    for value in [
        basic(&format!("{id}:{}", other.token())),
        basic(&format!("{id}:{}", &token[..token.len() - 1])),
        basic(&format!("{id}:")),
        basic(&format!("unknown:{token}")),
        basic(token),
        "Basic !!!".into(),
        format!("Bearer {token}"),
    ] {
        let reply = proxy.client().get(&origin.url(OK, "/"), &format!("Proxy-Authorization: {value}\r\n"));
        assert!(reply.assert_refused(407, "AUTH_FAILED").header("proxy-authenticate").is_some());
    }
    assert_nothing_left(&proxy, &origin);
    assert_eq!(log::parse(&run_log(&proxy, id)).len(), 1, "a stranger wrote to the run's log");
}

#[test]
fn each_request_on_a_connection_is_identified_alone() {
    let origin = website();
    let proxy = serve(&origin, "clients: []");
    let runs = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));

    let mut client = proxy.client();
    for run in &runs {
        client.get(&origin.url(OK, "/"), &run.authorization()).assert_status(200);
        assert_eq!(proxy.records(json!({"run": run.id, "event": "decision"})).len(), 1);
    }
    client.get(&origin.url(OK, "/"), "").assert_refused(407, "AUTH_REQUIRED");
    assert_eq!((origin.requests().len(), origin.connections().len()), (2, 2), "runs share no connection");
}

#[test]
fn tokens_are_random_and_are_kept_nowhere() {
    let origin = website();
    let mut proxy = serve(&origin, "clients: []");
    let [run, other] = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));
    assert!(run.token() != other.token() && run.token().len() >= 22);
    assert!(run.token().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));

    proxy.client().get(&origin.url(OK, "/"), &run.authorization()).assert_status(200);
    let mut written = proxy.api("GET", "/v1/runs", "").text() + &proxy.scrape("/metrics").text();
    proxy.stop();
    written += &(proxy.log_text() + &proxy.stderr());
    written += &proxy.store().map(|store| store.sql("select * from outgate.runs")).unwrap_or_default();
    let mut folders = Vec::from_iter(proxy.store().is_none().then(|| proxy.log_dir().join("state")));
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            match std::fs::read(&path) {
                Ok(bytes) => written += &String::from_utf8_lossy(&bytes),
                Err(_) => folders.push(path),
            }
        }
    }
    assert!(!written.contains(run.token()) && !written.contains(&basic(run.credentials())[6..]));
}

#[test]
fn a_token_wins_over_a_bound_address_and_that_over_a_range() {
    let origin = website();
    let proxy = serve(&origin, "");
    let bound = proxy.start_run(json!({"env": "default", "client": "127.0.0.5"}));
    let holder = proxy.start_run(json!({"env": "default"}));
    let process = proxy.record(json!({"kind": "process"}))["run"].clone();

    for (source, fields, run) in [
        ("127.0.0.5", holder.authorization(), json!(holder.id)),
        ("127.0.0.5", String::new(), json!(bound.id)),
        ("127.0.0.6", String::new(), process),
    ] {
        client_at(source, proxy.address()).get(&origin.url(OK, "/"), &fields).assert_status(200);
        assert_eq!(proxy.records(json!({"event": "decision", "run": run})).len(), 1);
    }
}

#[test]
fn the_address_of_an_ended_run_is_refused_until_it_is_bound_again() {
    let origin = website();
    let proxy = serve(&origin, "");
    let bind = json!({"env": "default", "client": "127.0.0.5"});
    let get = || client_at("127.0.0.5", proxy.address()).get(&origin.url(OK, "/"), "");

    let first = proxy.start_run(bind.clone());
    proxy.api("POST", "/v1/runs", &bind).assert_status(409);
    proxy.control(&["run", "stop", &first.id]).success();
    get().assert_refused(403, "RUN_ENDED");
    assert_has(&proxy.record(json!({"reason": "RUN_ENDED"})), json!({"ended_run": first.id}));
    assert_nothing_left(&proxy, &origin);

    let second = proxy.start_run(bind);
    get().assert_status(200);
    proxy.record(json!({"run": second.id, "verdict": "allow"}));
}

#[test]
fn a_run_that_could_drop_its_token_is_marked() {
    let origin = website();
    for (keys, request, tokenless) in [
        ("", json!({"env": "default"}), true),
        ("", json!({"env": "default", "client": "127.0.0.5"}), false),
        ("clients: []", json!({"env": "default"}), false),
    ] {
        let proxy = serve(&origin, keys);
        let run = proxy.start_run(request);
        assert_eq!(!run.reply["warnings"].as_array().unwrap().is_empty(), tokenless, "{}", run.reply);
        assert_eq!(proxy.record(json!({"run": run.id}))["tokenless"] == true, tokenless);
    }
}

#[test]
fn a_reload_that_lets_a_run_drop_its_token_says_so_in_that_runs_log() {
    let origin = website();
    let proxy = serve(&origin, "clients: []");
    let run = proxy.start_run(json!({"env": "default"}));

    proxy.reload(&(policy(&origin, "clients: []") + "  other: {clients: [127.0.0.0/8], allow: []}"));
    proxy.record(json!({"run": run.id, "event": "policy", "tokenless": true}));
}

#[test]
fn binding_an_address_cuts_what_it_has_open_outside_the_run() {
    let (origin, site) = (Origin::echo(), website());
    let proxy = setup(&policy_for(&[(OK, &origin), (OK2, &site)], "")).start();
    let from = |source| client_at(source, proxy.address());
    let mut tunnel = live_tunnel_on(from("127.0.0.5"), OK, &origin, "");
    let mut neighbour = live_tunnel_on(from("127.0.0.6"), OK, &origin, "");
    let (mut unused, mut plain) = (from("127.0.0.5"), from("127.0.0.5"));
    unused.connect(&origin.authority(OK), "").assert_status(200);
    plain.connect(&site.authority(OK2), "").assert_status(200);
    plain.exchange(format!("GET / HTTP/1.1\r\nHost: {OK2}\r\n\r\n")).assert_status(200);

    let run = proxy.start_run(json!({"env": "default", "client": "127.0.0.5"}));
    for client in [&mut tunnel, &mut unused, &mut plain] {
        client.assert_closed();
    }
    proxy.record(json!({"event": "close", "reason": "CLIENT_BOUND"}));
    neighbour.assert_echoes("still here");
    live_tunnel_on(from("127.0.0.5"), OK, &origin, "");
    proxy.record(json!({"run": run.id, "verdict": "allow"}));
}
