//! What the proxy writes, and when.

use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::fixtures::*;

#[test]
fn without_a_folder_standard_output_is_one_chain_and_nothing_else() {
    let origin = Origin::echo();
    let mut proxy = setup(&(policy(&origin, "") + "log: {stdout: true}")).args(&["--run", "audit-7"]).start();

    proxy.connect(&origin.authority(NO)).assert_status(403);
    live_tunnel(&proxy, &origin).close_write().assert_closed();
    proxy.stop();

    let text = std::fs::read_to_string(proxy.path("stdout")).unwrap();
    log::assert_chained(&text);
    let records = log::parse(&text);
    assert_eq!(column(&records, "event"), ["run_start", "decision", "decision", "close", "run_end"]);
    assert!(records.iter().all(|record| has(record, &json!({"v": 1, "run": "audit-7"}))));
    assert!(column(&records, "time").is_sorted());
    assert_has(
        &records[0],
        json!({"kind": "process", "version": env!("CARGO_PKG_VERSION"), "policy": records[1]["policy"]}),
    );
    assert!(records[0]["in_force"].to_string().contains(OK));
    assert_eq!(records[2]["id"], records[3]["id"]);
    let bytes = hello().len();
    let totals = json!({"allowed": 1, "denied": 1, "errors": 0, "suppressed": 0, "bytes_up": bytes, "bytes_down": bytes});
    assert_has(&records[4], json!({"why": "shutdown", "totals": totals}));
}

#[test]
fn a_decision_is_on_file_before_the_first_byte_goes_upstream() {
    only_with_a_log_folder();
    let folder = Arc::new(OnceLock::<PathBuf>::new());
    let shared = Arc::clone(&folder);
    // It answers the first byte with the number of decisions on file.
    let origin = Origin::raw(move |mut conn| {
        conn.read_exact(&mut [0]).unwrap();
        let decisions = log::text(shared.get().unwrap()).matches("\"event\":\"decision\"").count();
        conn.send(Response::ok(decisions.to_string()).with("Connection", "close").bytes()).rest();
    });
    let proxy = serve(&origin, "");
    folder.set(proxy.log_dir()).unwrap();

    for expected in 1..=100 {
        let reply = match expected % 2 {
            0 => proxy.get(&origin.url(OK, "/")),
            _ => proxy.tunnel(&origin.authority(OK)).exchange(hello()),
        };
        assert_eq!(reply.text(), expected.to_string());
    }
}

#[test]
fn nothing_but_metadata_is_written_anywhere() {
    let origin = Origin::http(|_| Response::ok("").with("Set-Cookie", "CANARY"));
    let mut proxy = serve(&origin, "");
    let (ok, no) = (origin.authority(OK), origin.authority(NO));
    let password = basic("CANARY:CANARY");

    let requests = [
        format!("POST http://{ok}/CANARY?k=CANARY HTTP/1.1\r\nHost: CANARY\r\nCookie: CANARY\r\nContent-Length: 6\r\n\r\nCANARY").into_bytes(),
        format!("GET http://{no}/CANARY?k=CANARY HTTP/1.1\r\nHost: {no}\r\nUser-Agent: CANARY\r\n\r\n").into(),
        format!("GET http://u:CANARY@{ok}/CANARY?k=CANARY HTTP/1.1\r\nHost: {ok}\r\n\r\n").into(),
        format!("GET http://{ok}/ HTTP/1.1\r\nHost: {ok}\r\nProxy-Authorization: {password}\r\n\r\n").into(),
        format!("CANARY http://{ok}/ HTTP/1.1\r\nHost: {ok}\r\n\r\n").into(),
        format!("GET /CANARY HTTP/1.1\r\nHost: {ok}\r\n\r\n").into(),
        b"CONNECT CANARY\x1b[2J\"\xff\xfe:443 HTTP/1.1\r\n\r\n".to_vec(),
        format!("CONNECT {}:443 HTTP/1.1\r\n\r\n", "CANARY".repeat(5000)).into(),
    ];
    let mut written: String =
        requests.iter().map(|request| format!("{:?}", proxy.client().exchange(request))).collect();
    written = written.replace("(\"Set-Cookie\", \"CANARY\")", "") + &proxy.scrape("/metrics").text();
    proxy.stop();
    written += &(proxy.log_text() + &proxy.stderr());

    assert!(!written.to_uppercase().contains("CANARY") && !written.contains(&password[6..]), "{written}");
    assert!(!written.contains('\x1b'));
    let decisions = proxy.records(json!({"event": "decision"}));
    assert_eq!(decisions.len(), requests.len());
    assert!(decisions.iter().all(|decision| decision.to_string().len() < 1024));
    assert_eq!(decisions[4]["method"], "OTHER");
    assert_eq!(origin.requests()[0].target, "/CANARY?k=CANARY");
}

#[test]
fn an_open_tunnel_reports_its_progress() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    let mut tunnel = live_tunnel(&proxy, &origin);
    tunnel.assert_echoes(noise(1000));
    let (id, bytes) = (proxy.record(json!({"event": "decision"}))["id"].clone(), hello().len() + 1000);
    proxy.record(json!({"event": "progress", "id": id, "host": OK, "bytes_up": bytes, "bytes_down": bytes}));
}

#[test]
fn under_load_every_request_has_its_records_and_the_chain_holds() {
    let origin = website();
    let mut proxy = serve(&origin, "limits: {requests_per_second: 100000}");

    in_parallel(16, |_| {
        let mut client = proxy.client();
        for round in 0..25 {
            client.get(&origin.url(OK, "/"), "").assert_status(200);
            proxy.connect(&format!("n{round}.{NO}:443")).assert_status(403);
        }
    });
    proxy.stop();

    log::assert_chained(&proxy.log_text());
    let ids = |pattern| {
        proxy.records(pattern).iter().map(|r| r["id"].as_u64()).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(ids(json!({"event": "decision"})).len(), 800);
    assert_eq!(ids(json!({"verdict": "allow"})), ids(json!({"event": "close"})));
    assert_has(
        &proxy.record(json!({"event": "run_end"})),
        json!({"totals": {"allowed": 400, "denied": 400}}),
    );
}

#[test]
fn with_a_key_new_records_are_sealed_without_waiting_for_the_end() {
    let origin = website();
    let mut proxy = setup(&policy(&origin, "")).signed().start();

    proxy.connect(&origin.authority(NO)).assert_status(403);
    let decision = proxy.record(json!({"event": "decision"}));
    proxy.record(json!({"event": "seal", "seq": decision["seq"].as_u64().unwrap() + 1}));
    proxy.read_log(&["verify", "--key", "signing.key.pub", "--allow-open"]).success();
    proxy.read_log(&["verify", "--key", "signing.key.pub"]).exits(1);

    proxy.stop();
    proxy.read_log(&["verify", "--key", "signing.key.pub"]).success();
}

#[test]
fn a_long_log_rolls_into_segments_of_one_chain_across_a_crash() {
    let origin = website();
    let mut proxy = setup(&(policy(&origin, "") + "log: {dir: log, segment: 64KiB}"))
        .args(&["--run", "long"])
        .signed()
        .start();
    let refuse = |proxy: &Proxy| {
        for number in 0..400 {
            proxy.connect(&format!("n{number}.{NO}:443")).assert_status(403);
        }
    };

    refuse(&proxy);
    proxy.kill();
    proxy.restart();
    refuse(&proxy);
    proxy.stop();

    let files = log::files(&proxy.log_dir());
    assert!(files.len() >= 4 && files[0].ends_with("long@000001.jsonl"), "{files:?}");
    log::assert_chained(&proxy.log_text());
    assert_eq!(proxy.records(json!({"action": "segment"})).len(), files.len() - 1);
    assert_has(&proxy.record(json!({"event": "run_end"})), json!({"totals": {"denied": 800}}));
    proxy.read_log(&["verify", "--key", "signing.key.pub"]).success();

    std::fs::remove_file(&files[1]).unwrap();
    proxy.read_log(&["verify", "--key", "signing.key.pub"]).exits(1);
}

#[test]
fn segments_are_numbered_on_from_the_newest_when_older_ones_were_archived() {
    let origin = website();
    let policy = policy(&origin, "") + "log: {dir: log, segment: 1KiB}";
    let mut proxy = setup(&policy).args(&["--run", "long"]).start();
    let segment = |proxy: &Proxy, number: u64| proxy.path(&format!("log/long@{number:06}.jsonl"));
    let fill = |proxy: &Proxy, number| {
        wait_until("the log to roll", || {
            proxy.connect(&origin.authority(NO)).assert_status(403);
            segment(proxy, number).exists()
        });
    };

    fill(&proxy, 1);
    proxy.stop();
    std::fs::rename(segment(&proxy, 1), segment(&proxy, 7)).unwrap();
    std::fs::write(proxy.path("log/longer@000020.jsonl"), "").unwrap();
    proxy.restart();
    fill(&proxy, 8);
    assert!(!segment(&proxy, 1).exists());
}

#[test]
fn a_hundred_runs_at_once_each_have_evidence_of_their_own() {
    const RUNS: usize = 100;
    // It answers with twice as much, so that the two directions cannot be confused.
    let origin = Origin::raw(|mut conn| {
        let received = conn.rest();
        conn.send(received.repeat(2));
    });
    let proxy = setup(&policy_for(&[("*.ok.example.test", &origin)], "clients: []")).signed().start();
    let name = |index: usize| format!("job-{index:03}");
    let all_open = std::sync::Barrier::new(RUNS);

    in_parallel(RUNS, |index| {
        let run = proxy.start_run(json!({"env": "default", "id": name(index)}));
        let host = format!("{}.{OK}", run.id);
        let tunnels = [1, 2].map(|_| {
            let mut tunnel = proxy.client();
            let status = tunnel.connect(&origin.authority(&host), &run.authorization()).status;
            (tunnel, status)
        });
        all_open.wait();
        let refused = origin.authority(&format!("{}.{NO}", run.id));
        proxy.client().connect(&refused, &run.authorization()).assert_refused(403, "HOST_NOT_ALLOWED");
        for (size, (tunnel, status)) in [index, 1000 * index].into_iter().zip(tunnels) {
            assert_eq!(status, 200);
            pump(tunnel, &[Hello::new(&host).bytes(), noise(size)].concat());
        }
        proxy.api("DELETE", &format!("/v1/runs/{}", run.id), "").assert_status(200);
    });

    let connections = origin.finished(2 * RUNS);
    for run in (0..RUNS).map(name) {
        let export = proxy.read_log(&["export", "--run", &run]).success().stdout;
        assert_eq!(without_list(&export), run_log(&proxy, &run));
        assert!(!export.replace(&run, "").contains("job-"), "{run} holds something of another run");
        let key = proxy.path("signing.key.pub");
        outgate().args(["log", "verify", "-", "--key"]).arg(key).run_with_input(&export).success();

        let closes = log::parse(&export).into_iter().filter(|record| record["event"] == "close");
        let mut logged: Vec<_> =
            closes.map(|close| (close["bytes_up"].as_u64(), close["bytes_down"].as_u64())).collect();
        let own =
            connections.iter().filter(|seen| memchr::memmem::find(&seen.received, run.as_bytes()).is_some());
        let mut seen: Vec<_> = own.map(|seen| (Some(seen.bytes_in), Some(seen.bytes_out))).collect();
        logged.sort();
        seen.sort();
        assert_eq!((logged.len(), logged), (2, seen), "{run}");
    }
    assert!(proxy.dns.names().iter().all(|name| name.ends_with(OK)));
}
