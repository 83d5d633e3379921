//! One run neither pays for another nor learns of it.

use std::io::Write;
use std::time::Duration;

use crate::fixture::*;
use crate::support::*;

const STRICT: &str = "profile: anthropic\nstrict: true\ncredential: {from: {env: REAL_KEY}}";

fn prompt(length: usize) -> String {
    format!(r#"{{"model": "m", "system": "{}"}}"#, "a".repeat(length))
}

fn new_run(host: &Inspected) -> StartedRun {
    host.proxy.start_run(json!({"env": "default"}))
}

#[test]
fn commands_for_other_runs_leave_a_connection_to_the_origin_in_use() {
    let host = Inspected::start("");
    let mut client = host.open_with(&new_run(&host).authorization());
    for _ in 0..3 {
        client.exchange(host.head("GET /", "")).assert_status(200);
        let other = new_run(&host);
        host.proxy
            .control(&["grant", "add", "other.example.test", "--run", &other.id, "--reason", "a test"])
            .success();
        host.proxy.control(&["run", "stop", &other.id]).success();
    }
    assert_eq!(host.origin.connections().len(), 1);

    host.proxy.control(&["reload"]).success();
    client.exchange(host.head("GET /", "")).assert_status(200);
    assert_eq!(host.origin.connections().len(), 2);
}

#[test]
fn runs_that_hold_back_the_end_of_large_bodies_keep_no_other_run_waiting() {
    let host = Inspected::start(STRICT);
    let head = host.head("POST /v1/messages", &format!("Content-Length: {}\r\n", 32 << 20));
    // Eight of these take all the memory, so the ninth has one of them refused.
    let _holders: Vec<_> = (0..9)
        .map(|_| {
            let mut client = host.open_with(&new_run(&host).authorization());
            client.send(head.clone() + &" ".repeat(70_000));
            client
        })
        .collect();
    host.proxy.record(json!({"method": "POST", "reason": "CLIENT_TIMEOUT"}));

    host.send("POST /v1/messages", "", prompt(200_000)).assert_status(200);
    // Had the bystander waited for them to time out, they would all have a record.
    assert!(host.proxy.records(json!({"method": "POST", "reason": "CLIENT_TIMEOUT"})).len() < 9);
}

#[test]
fn a_body_that_keeps_coming_has_no_deadline_and_one_that_stops_has() {
    let host = Inspected::start(STRICT);
    host.proxy.reload(&format!("timeouts: {{head: 3s}}\n{}", policy(STRICT, &host.origin)));
    let body = prompt(100_000);
    let head = host.head("POST /v1/messages", &format!("Content-Length: {}\r\n", body.len()));
    let mut silent = host.open();
    silent.send(head.clone() + &body[..10]);

    let mut steady = host.open();
    steady.send(head);
    for piece in body.as_bytes().chunks(2500) {
        steady.write_all(piece).and_then(|()| steady.flush()).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    steady.reply().assert_status(200);
    silent.reply().assert_status(408);
}

#[test]
fn a_graphql_batch_has_one_limit_on_its_tokens() {
    let host = Inspected::start("graphql: {mutations: []}");
    let query = json!({"query": format!("{{{}}}", "a ".repeat(10_000))});
    host.send("POST /graphql", "", json!([query, query]).to_string()).assert_status(200);
    let reply = host.send("POST /graphql", "", json!([query, query, query]).to_string());
    assert!(reply.assert_status(403).text().contains("too large"));
}

#[test]
fn no_run_gets_a_certificate_that_was_made_for_another() {
    let host = Inspected::start("");
    let certificate = |run: &StartedRun| {
        let mut tunnel = host.proxy.client();
        tunnel.connect(&host.origin.authority(HOST), &run.authorization()).assert_status(200);
        let config = tls::client_config(&host.ca_pem());
        let mut session = rustls::ClientConnection::new(config.into(), HOST.try_into().unwrap()).unwrap();
        while session.is_handshaking() {
            session.complete_io(&mut tunnel).unwrap();
        }
        session.peer_certificates().unwrap()[0].clone()
    };
    let runs = [new_run(&host), new_run(&host)];
    assert_eq!(certificate(&runs[0]), certificate(&runs[0]));
    assert_ne!(certificate(&runs[0]), certificate(&runs[1]));
}
