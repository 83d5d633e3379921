//! Byte budgets, which hold exactly however the traffic is spread.

use std::io::Write;

use crate::fixtures::*;

const OVER: &str = "RESOURCE_LIMIT_EXCEEDED";
const KIB: usize = 1024;

#[test]
fn an_upload_budget_holds_to_the_byte_across_parallel_tunnels_and_requests() {
    const BUDGET: usize = 3001 * KIB;
    for splice in ["on", "off"] {
        let origin = sink();
        let proxy = setup(&(policy(&origin, "limits: {upload: 3001KiB}") + STATIC_NAMES))
            .env("OUTGATE_SPLICE", splice)
            .start();
        let run = proxy.start_run(json!({"env": "default"}));

        let head = format!(
            "PUT {} HTTP/1.1\r\nHost: {OK}\r\n{}Content-Length: {BUDGET}\r\n\r\n",
            origin.url(OK, "/"),
            run.authorization()
        );
        in_parallel(8, |index| match index % 4 {
            0 => drop(pump(proxy.client(), &[head.as_bytes(), &vec![0; BUDGET]].concat())),
            _ => upload(&proxy, &origin, OK, &run.authorization(), BUDGET),
        });
        proxy.client().connect(&origin.authority(OK), &run.authorization()).assert_refused(429, OVER);
        let totals = proxy.control(&["run", "stop", &run.id, "--json"]).json();

        assert_eq!(arrived(&origin, 1), BUDGET, "with splice {splice}");
        assert_has(&totals, json!({"totals": {"bytes_up": BUDGET}}));
        assert_eq!(total(&proxy.records(json!({"event": "close"})), "bytes_up"), BUDGET as u64);
        proxy.record(json!({"event": "close", "reason": OVER, "limit": "upload"}));
    }
}

#[test]
fn a_download_budget_holds_to_the_byte_across_parallel_tunnels() {
    const BUDGET: usize = 5003 * KIB;
    let origin = Origin::raw(|mut conn| while conn.write_all(&[0; 64 * KIB]).is_ok() {});
    for proxy in both_relays(&policy(&origin, "limits: {download: 5003KiB}")) {
        let tunnels: Vec<_> =
            (0..6).map(|_| parking_lot::Mutex::new(proxy.tunnel(&origin.authority(OK)))).collect();
        let received = in_parallel(6, |index| {
            let mut tunnel = tunnels[index].lock();
            tunnel.write_all(&hello()).ok();
            // One that starts too late gets an alert, which is none of the origin's zeros.
            Some(tunnel.rest()).filter(|bytes| bytes.first() == Some(&0)).map_or(0, |bytes| bytes.len())
        });

        assert_eq!(received.iter().sum::<usize>(), BUDGET);
        proxy.record(json!({"event": "close", "reason": OVER, "limit": "download"}));
        proxy.connect(&origin.authority(OK)).assert_refused(429, OVER);
    }
}

#[test]
fn a_download_budget_cuts_a_plain_reply_in_mid_stream() {
    let origin = Origin::http(|_| Response::ok(noise(1024 * KIB)));
    let proxy = serve(&origin, "limits: {download: 100KiB}");

    let mut client = proxy.client();
    client
        .send(format!("GET {} HTTP/1.1\r\nHost: {OK}\r\n\r\n", origin.url(OK, "/")))
        .reply_head()
        .assert_status(200);
    assert_eq!(client.rest().len(), 100 * KIB - Response::ok(noise(1024 * KIB)).head().len());
    let close = proxy.record(json!({"event": "close"}));
    assert_has(&close, json!({"reason": OVER, "limit": "download", "bytes_down": 100 * KIB}));
}

#[test]
fn an_upload_of_exactly_the_budget_still_gets_its_answer() {
    let origin = Origin::raw(|mut conn| {
        conn.receive(64 * KIB);
        conn.send("received").rest();
    });
    let proxy = setup(&(policy(&origin, "limits: {upload: 64KiB}") + STATIC_NAMES)).start();

    let mut payload = hello();
    payload.resize(64 * KIB, 0);
    assert_eq!(pump(proxy.tunnel(&origin.authority(OK)), &payload), b"received");
    assert_has(&proxy.record(json!({"event": "close"})), json!({"reason": "CLOSED"}));
}

#[test]
fn a_budget_smaller_than_the_first_bytes_holds_too() {
    let origin = sink();
    let proxy = setup(&(policy(&origin, "limits: {upload: 1KiB}") + STATIC_NAMES)).start();

    pump(proxy.tunnel(&origin.authority(OK)), &Hello::new(OK).padding(2000).bytes());
    assert!(arrived(&origin, 1) <= KIB);

    let long = format!("GET {} HTTP/1.0\r\n\r\n", origin.url(OK, &format!("/{}", "a".repeat(2000))));
    pump(client_at("127.0.0.2", proxy.address()), long.as_bytes());
    assert!(origin.finished(2)[1].bytes_in <= KIB as u64);
    proxy.await_records(2, json!({"reason": OVER, "limit": "upload"}));
}

#[test]
fn all_hosts_of_one_rule_share_its_budget_and_other_hosts_have_none() {
    let (limited, free) = (sink(), sink());
    let limits = "limits: {upload_per_host: {'*.ok.example.test': 256KiB}}";
    let names =
        "dns: {servers: ['$DNS'], hosts: {a.ok.example.test: [127.0.0.1], b.ok.example.test: [127.0.0.1]}}";
    let proxy =
        setup(&(policy_for(&[("*.ok.example.test", &limited), (OK2, &free)], limits) + names)).start();

    in_parallel(4, |index| {
        upload(&proxy, &limited, ["a.ok.example.test", "b.ok.example.test"][index % 2], "", 200 * KIB)
    });
    assert_eq!(arrived(&limited, 2), 256 * KIB);
    proxy.record(json!({"reason": OVER, "limit": "upload_per_host"}));
    proxy.connect(&limited.authority("c.ok.example.test")).assert_refused(429, OVER);

    upload(&proxy, &free, OK2, "", 1024 * KIB);
    assert_eq!(arrived(&free, 1), 1024 * KIB);
    assert_eq!(proxy.dns.names(), [OK2]);
}

#[test]
fn names_sent_to_dns_are_uploads_too() {
    let origin = sink();
    let proxy = setup(&policy_for(&[("*.ok.example.test", &origin)], "limits: {upload: 1KiB}")).start();
    proxy.dns.script(|_| Answer::NxDomain);

    let statuses: Vec<_> =
        (0..30).map(|n| proxy.connect(&origin.authority(&format!("{n:a>60}.{OK}"))).status).collect();
    assert_eq!((statuses[0], statuses[29]), (502, 429));
    assert!(proxy.dns.names().concat().len() <= KIB);
}

#[test]
fn runs_and_client_addresses_each_have_a_budget_of_their_own() {
    let origin = sink();
    let proxy = setup(&(policy(&origin, "limits: {upload: 10KiB}") + STATIC_NAMES)).start();
    let [one, two] = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})).authorization());

    for (index, fields) in [one.as_str(), &two, ""].into_iter().enumerate() {
        upload(&proxy, &origin, OK, fields, 20 * KIB);
        assert_eq!(arrived(&origin, index + 1), (index + 1) * 10 * KIB);
        proxy.client().connect(&origin.authority(OK), fields).assert_refused(429, OVER);
    }
    client_at("127.0.0.2", proxy.address()).connect(&origin.authority(OK), "").assert_status(200);
}

#[test]
fn a_move_or_a_reload_resets_no_budget() {
    for limits in ["upload: 100KiB", "upload_per_host: {ok.example.test: 100KiB}"] {
        let origin = sink();
        let limited = environment(&origin, &format!("clients: [], limits: {{{limits}}}"));
        let proxy =
            setup(&format!("environments: {{one: {limited}, two: {limited}}}\n{STATIC_NAMES}")).start();
        let run = proxy.start_run(json!({"env": "one"}));

        upload(&proxy, &origin, OK, &run.authorization(), 40 * KIB);
        proxy.control(&["run", "move", &run.id, "--env", "two"]).success();
        upload(&proxy, &origin, OK, &run.authorization(), 40 * KIB);
        proxy.hang_up();
        upload(&proxy, &origin, OK, &run.authorization(), 40 * KIB);
        assert_eq!(arrived(&origin, 3), 100 * KIB, "{limits}");
    }
}

#[test]
fn a_budget_that_comes_with_a_move_binds_open_tunnels() {
    // A run's total is always kept. A host's is kept from the time that it has a budget.
    let uncounted = hello().len();
    for (limits, expected) in
        [("upload: 100KiB", 100 * KIB), ("upload_per_host: {ok.example.test: 100KiB}", 100 * KIB + uncounted)]
    {
        let origin = sink();
        let free = environment(&origin, "clients: []");
        let limited = environment(&origin, &format!("clients: [], limits: {{{limits}}}"));
        let proxy =
            setup(&format!("environments: {{free: {free}, limited: {limited}}}\n{STATIC_NAMES}")).start();
        let run = proxy.start_run(json!({"env": "free"}));
        let mut tunnel = proxy.client();
        tunnel.connect(&origin.authority(OK), &run.authorization()).assert_status(200);
        tunnel.send(hello());
        wait_until("the hello to arrive", || origin.received() == hello());

        proxy.control(&["run", "move", &run.id, "--env", "limited"]).success();
        pump(tunnel, &vec![0; 1024 * KIB]);
        assert_eq!(arrived(&origin, 1), expected, "{limits}");
    }
}

#[test]
fn a_store_that_hangs_or_fails_stops_an_account_within_its_lease_and_holds_up_no_other() {
    const LEASE: usize = 10 * KIB;
    only_with_a_log_folder();
    let (origin, echo) = (sink(), Origin::echo());
    let policy = policy_for(&[(OK, &origin), (OK2, &echo)], "limits: {upload: 1000KiB}") + STATIC_NAMES;
    // With one worker, a write that waited on it would stop everyone.
    let proxy = setup(&policy).env("TOKIO_WORKER_THREADS", "1").start();
    let [failing, hanging] =
        ["failing", "hanging"].map(|id| proxy.start_run(json!({"env": "default", "id": id})));

    std::fs::create_dir(proxy.path("log/state/runs/failing.spent")).unwrap();
    upload(&proxy, &origin, OK, &failing.authorization(), 100 * KIB);
    assert_eq!(arrived(&origin, 1), LEASE);
    proxy.record(json!({"event": "close", "run": "failing", "reason": "LOG_UNAVAILABLE"}));

    std::process::Command::new("mkfifo").arg(proxy.path("log/state/runs/hanging.spent")).run().success();
    let mut waiting = proxy.client();
    waiting.connect(&origin.authority(OK), &hanging.authorization()).assert_status(200);
    waiting.send(hello()).send(vec![0; 2 * LEASE]);
    wait_until("the lease to be spent", || origin.received().len() >= 2 * LEASE);
    live_tunnel_on(proxy.client(), OK2, &echo, "").assert_echoes("still served");
    assert_eq!(origin.received().len(), 2 * LEASE);
}
