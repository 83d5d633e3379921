//! Stopping, expiry, suspension and moves cut a run's connections, and nobody else's.

use crate::fixtures::*;

#[test]
fn stop_cuts_the_runs_connections_and_ends_its_chain() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "clients: []");
    let (run, mut tunnel) = run_with_tunnel(&proxy, &origin, json!({"env": "default"}));
    let (_, mut bystander) = run_with_tunnel(&proxy, &origin, json!({"env": "default"}));
    let mut unused = proxy.client();
    unused.connect(&origin.authority(OK), &run.authorization()).assert_status(200);

    proxy.control(&["run", "stop", &run.id]).success();
    let ended = run_log(&proxy, &run.id);
    let records = log::parse(&ended);
    assert_eq!(records.last().unwrap()["event"], "run_end");
    assert_eq!(records.iter().filter(|record| record["reason"] == "RUN_ENDED").count(), 2);
    tunnel.assert_closed();
    unused.rest();

    proxy.client().connect(&origin.authority(OK), &run.authorization()).assert_refused(403, "RUN_ENDED");
    assert_ne!(proxy.record(json!({"ended_run": run.id}))["run"], run.id);
    assert_eq!(run_log(&proxy, &run.id), ended);
    bystander.assert_echoes("still here");
    assert_eq!(origin.connections().len(), 3);
}

#[test]
fn stop_cuts_a_tunnel_whose_client_has_stopped_reading() {
    let origin = Origin::raw(|mut conn| while std::io::Write::write_all(&mut conn, &[0; 1 << 16]).is_ok() {});
    for proxy in both_relays(&policy(&origin, "")) {
        let run = proxy.start_run(json!({"env": "default"}));
        let (mut tunnel, mut plain) = (proxy.client(), proxy.client());
        tunnel.connect(&origin.authority(OK), &run.authorization()).assert_status(200);
        tunnel.send(hello()).receive(1 << 20);
        plain.connect(&origin.authority(OK), &run.authorization()).assert_status(200);
        plain.send(hello()).close_write().receive(1);

        proxy.control(&["run", "stop", &run.id]).success();
        assert_eq!(proxy.records(json!({"event": "close", "reason": "RUN_ENDED"})).len(), 2);
        origin.finished(2);
    }
}

#[test]
fn stop_does_not_wait_for_a_look_up_or_an_answer() {
    let origin = sink();
    let keys = "dns: {servers: ['$DNS'], timeout: 5m}";
    let proxy = setup(&(policy_for(&[(OK, &origin), (OK2, &origin)], "") + keys)).start();
    proxy.dns.answer(OK2, Answer::Silence);
    let run = proxy.start_run(json!({"env": "default"}));

    let mut clients = [OK, OK2].map(|host| {
        let mut client = proxy.client();
        client.send(format!(
            "GET {} HTTP/1.1\r\nHost: {host}\r\n{}\r\n",
            origin.url(host, "/"),
            run.authorization()
        ));
        client
    });
    wait_until("both requests to be under way", || {
        proxy.dns.names() == [OK, OK2] && !origin.received().is_empty()
    });

    proxy.api("DELETE", &format!("/v1/runs/{}", run.id), "").assert_status(200);
    for client in &mut clients {
        client.reply().assert_refused(403, "RUN_ENDED");
    }
    assert_eq!(proxy.records(json!({"run": run.id, "event": "decision"})).len(), 2);
}

#[test]
fn a_run_ends_by_itself_when_its_time_is_up() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "clients: []");
    let (_, mut bystander) = run_with_tunnel(&proxy, &origin, json!({"env": "default"}));
    let (run, mut tunnel) = run_with_tunnel(&proxy, &origin, json!({"env": "default", "ttl": "4s"}));

    tunnel.assert_closed();
    assert!(jiff::Timestamp::now() >= run.reply["expires"].as_str().unwrap().parse().unwrap());
    assert_has(&proxy.record(json!({"event": "run_end"})), json!({"run": run.id, "why": "expired"}));
    assert_has(&proxy.record(json!({"event": "close"})), json!({"run": run.id, "reason": "RUN_ENDED"}));
    proxy.client().connect(&origin.authority(OK), &run.authorization()).assert_refused(403, "RUN_ENDED");
    bystander.assert_echoes("still here");
    assert_eq!(origin.connections().len(), 2);
}

#[test]
fn suspending_an_environment_stops_all_its_clients_until_it_is_resumed() {
    let origin = Origin::echo();
    let (risky, calm) = (environment(&origin, "clients: [127.0.0.0/8]"), environment(&origin, "clients: []"));
    let proxy = setup(&format!("environments: {{risky: {risky}, calm: {calm}}}")).start();
    let (run, mut of_run) = run_with_tunnel(&proxy, &origin, json!({"env": "risky"}));
    let (_, mut bystander) = run_with_tunnel(&proxy, &origin, json!({"env": "calm"}));
    let mut by_address = live_tunnel(&proxy, &origin);

    proxy.control(&["env", "suspend", "risky"]).success();
    of_run.assert_closed();
    by_address.assert_closed();
    proxy.await_records(2, json!({"event": "close", "reason": "ENVIRONMENT_SUSPENDED"}));
    proxy.hang_up();
    for fields in [run.authorization(), String::new()] {
        proxy.client().connect(&origin.authority(OK), &fields).assert_refused(403, "ENVIRONMENT_SUSPENDED");
    }
    bystander.assert_echoes("still here");

    proxy.control(&["env", "resume", "risky"]).success();
    live_tunnel_on(proxy.client(), OK, &origin, &run.authorization());
    assert_eq!(origin.connections().len(), 4);
}

#[test]
fn a_move_cuts_what_the_new_environment_refuses() {
    let origin = Origin::echo();
    let install =
        format!("{{clients: [], exceptions: [{}, {}]}}", exception(OK, &origin), exception(OK2, &origin));
    let proxy = setup(&format!(
        "environments: {{install: {install}, analyse: {}}}",
        environment(&origin, "clients: []")
    ))
    .start();
    let (run, mut model) = run_with_tunnel(&proxy, &origin, json!({"env": "install"}));
    let other = proxy.start_run(json!({"env": "install"}));
    let [mut registry, mut bystander] =
        [&run, &other].map(|run| live_tunnel_on(proxy.client(), OK2, &origin, &run.authorization()));

    proxy.control(&["run", "move", &run.id, "--env", "analyse"]).success();
    registry.assert_closed();
    assert_has(
        &proxy.record(json!({"event": "close"})),
        json!({"run": run.id, "host": OK2, "reason": "HOST_NOT_ALLOWED"}),
    );
    proxy
        .client()
        .connect(&origin.authority(OK2), &run.authorization())
        .assert_refused(403, "HOST_NOT_ALLOWED");
    model.assert_echoes("still here");
    bystander.assert_echoes("still here");
    assert_eq!(origin.connections().len(), 3);

    let moved = proxy.record(json!({"run": run.id, "event": "policy"}));
    assert_has(&moved, json!({"action": "move", "from": "install", "env": "analyse"}));
    assert_has(
        &proxy.record(json!({"verdict": "deny"})),
        json!({"env": "analyse", "policy": moved["policy"]}),
    );
}

#[test]
fn a_run_whose_environment_is_removed_is_refused() {
    let origin = Origin::echo();
    let tokens = environment(&origin, "clients: []");
    let proxy = setup(&format!("environments: {{old: {tokens}, default: {tokens}}}")).start();
    let (run, mut tunnel) = run_with_tunnel(&proxy, &origin, json!({"env": "old"}));

    assert_has(&proxy.reload(&policy(&origin, "")), json!({"action": "reload"}));
    tunnel.assert_closed();
    proxy.client().connect(&origin.authority(OK), &run.authorization()).assert_status(403);

    live_tunnel(&proxy, &origin);
    assert_eq!(origin.connections().len(), 2);
}

#[test]
fn nothing_follows_the_end_of_a_run_that_is_stopped_under_load() {
    let origin = website();
    let proxy = serve(&origin, "clients: [], limits: {requests_per_second: 100000}");

    for _ in 0..5 {
        let run = proxy.start_run(json!({"env": "default"}));
        let request = format!(
            "GET {} HTTP/1.0\r\n{}\r\n",
            origin.url(OK, &format!("/{}", run.id)),
            run.authorization()
        );
        let arrived = || targets(&origin).iter().filter(|target| target.contains(&run.id)).count();
        in_parallel(5, |index| match index {
            0 => {
                wait_until("traffic", || arrived() > 10);
                proxy.api("DELETE", &format!("/v1/runs/{}", run.id), "").assert_status(200);
            }
            _ => while pump(proxy.client(), request.as_bytes()).starts_with(b"HTTP/1.1 200") {},
        });

        log::assert_chained(&run_log(&proxy, &run.id));
        let count = |pattern: Value| {
            proxy.records(json!({"run": run.id})).iter().filter(|r| has(r, &pattern)).count()
        };
        let allowed = count(json!({"verdict": "allow"}));
        assert!(arrived() <= allowed && allowed == count(json!({"event": "close"})));
        let last = log::parse(&run_log(&proxy, &run.id)).pop().unwrap();
        assert_has(&last, json!({"event": "run_end", "totals": {"allowed": allowed}}));
    }
}
