//! The official Python SDKs, against origins that demand the real key.

use std::net::SocketAddr;
use std::path::Path;

use crate::job::{Job, SECRET};
use crate::support::lab::{self, Lab};
use crate::support::*;

const HOST: &str = "model.example.test";
const PYTHON: &str = "/usr/bin/python3";

#[test]
#[ignore = "lab"]
fn the_anthropic_sdk_streams_with_the_brokered_key_and_is_refused_with_its_own() {
    lab::run(&[PYTHON], |lab| {
        let job = Job::new(lab, &[&format!("host: {HOST}, profile: anthropic")]);
        let client = install_client(lab, &job, &format!("ANTHROPIC_BASE_URL=https://{HOST}"));
        let (address, streaming) = (SocketAddr::new(lab.name(HOST), 443), job.path("streaming"));
        let origin = lab
            .in_world(|| Origin::at(address).tls(&lab.ca, &[HOST]).raw(move |conn| stream(conn, &streaming)));

        job.run(&format!("{client} anthropic ask")).success().says("Hello, lab").never_says(SECRET);
        job.assert_logged(json!({"method": "POST", "verdict": "allow", "brokered": true}));

        job.run(&format!("ANTHROPIC_API_KEY=sk-mine {client} anthropic ask"))
            .failure()
            .says("FOREIGN_CREDENTIAL");
        job.run(&format!("{client} anthropic upload")).failure().says("REQUEST_NOT_ALLOWED");
        assert_eq!(String::from_utf8_lossy(&origin.received()).matches(" HTTP/1.1\r\n").count(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn the_openai_sdk_gets_an_answer_and_uploads_no_file() {
    lab::run(&[PYTHON], |lab| {
        let job = Job::new(lab, &[&format!("host: {HOST}, profile: openai")]);
        let client = install_client(lab, &job, &format!("OPENAI_BASE_URL=https://{HOST}/v1"));
        let origin = lab.https(HOST, |request| {
            if request.header("authorization") != Some(&format!("Bearer {SECRET}")) {
                return Response::new(401, "{}");
            }
            let reply = json!({"choices": [{"message": {"role": "assistant", "content": "Hello, lab"}}]});
            Response::ok(reply.to_string()).with("Content-Type", "application/json")
        });

        job.run(&format!("{client} openai ask")).success().says("Hello, lab");
        job.run(&format!("{client} openai upload")).failure().says("REQUEST_NOT_ALLOWED");
        assert_eq!(origin.requests().len(), 1);
    });
}

/// Puts the SDKs within the user's reach, and returns the command that starts `client.py`.
fn install_client(lab: &Lab, job: &Job<'_>, variables: &str) -> String {
    let environment = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("lab-python");
    assert!(environment.is_dir(), "this test needs the SDKs in {environment:?}, which .ci/run installs");
    let (from, to) = (environment.display(), job.path("python"));
    lab.sh(&format!("mkdir {to:?}; mount --bind -o ro '{from}'/lib/*/site-packages {to:?}")).success();
    write(job.path("client.py"), include_str!("client.py"));
    format!("{variables} PYTHONPATH=python {PYTHON} client.py")
}

/// Answers in two parts, the second only once the client has shown the first.
fn stream(mut conn: Conn, streaming: &Path) {
    let Some(request) = conn.request() else { return };
    if request.header("x-api-key") != Some(SECRET) {
        conn.send(Response::new(401, "{}").bytes());
        return;
    }
    let event = |data: Value| format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap());
    let text = |text| {
        event(
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
        )
    };
    let message = json!({"id": "1", "role": "assistant", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}});

    conn.send(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nSet-Cookie: a=1\r\nConnection: close\r\n\r\n",
    );
    conn.send(event(json!({"type": "message_start", "message": message})));
    conn.send(event(
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
    ));
    conn.send(text("Hello"));
    wait_until("the client to show the first event", || streaming.exists());
    conn.send(text(", lab")).send(event(json!({"type": "message_stop"})));
}
