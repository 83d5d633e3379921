//! Tokens from a command.

use std::{fs, thread};

use crate::fixture::*;
use crate::support::*;

/// The command is `script`, and each call first adds its scope to the file `calls`.
fn minting(keys: &str, timeout: &str, script: &str) -> Inspected {
    let credential = format!("credential: {{from: {{command: [/bin/sh, mint.sh]}}, timeout: {timeout}}}");
    let script =
        format!("echo \"$OUTGATE_RUN $OUTGATE_HOST $OUTGATE_ACCESS $OUTGATE_REPOSITORY\" >> calls\n{script}");
    Inspected::with(&format!("{credential}\n{keys}"), answering, |setup| {
        setup.file("mint.sh", script).args(&["--run", "own"])
    })
}

fn calls(host: &Inspected) -> Vec<String> {
    let text = fs::read_to_string(host.proxy.path("calls")).unwrap_or_default();
    text.lines().map(|line| line.trim_end().replace(HOST, "HOST")).collect()
}

#[test]
fn a_token_is_minted_once_for_each_scope() {
    let keys = "git: {fetch: ['acme/*'], push: [acme/app]}\nrequests: ['GET /user']";
    let host = minting(keys, "60s", "echo \"$OUTGATE_RUN-$OUTGATE_ACCESS-$OUTGATE_REPOSITORY\"");
    let run = host.proxy.start_run(json!({"env": "default", "id": "job"}));
    for (fields, target, token) in [
        ("", "/acme/app.git/info/refs?service=git-upload-pack", "own-read-acme/app"),
        ("", "/Acme/App/info/refs?service=git-upload-pack", "own-read-acme/app"),
        ("", "/acme/app/info/refs?service=git-receive-pack", "own-write-acme/app"),
        ("", "/acme/lib/info/refs?service=git-upload-pack", "own-read-acme/lib"),
        ("", "/user", "own-read-"),
        (&run.authorization(), "/user", "job-read-"),
    ] {
        host.open_with(fields).exchange(host.head(&format!("GET {target}"), "")).assert_status(200);
        assert_eq!(host.received("authorization"), [format!("Bearer {token}")]);
    }
    host.proxy.hang_up();
    host.assert_splits(&["GET /user"], &["GET /acme/lib/info/refs?service=git-receive-pack"]);
    assert_eq!(
        calls(&host),
        [
            "own HOST read acme/app",
            "own HOST write acme/app",
            "own HOST read acme/lib",
            "own HOST read",
            "job HOST read"
        ]
    );
}

#[test]
fn requests_that_arrive_together_share_one_command() {
    let host = minting("", "60s", "until [ -e go ]; do sleep 0.05; done; echo token");
    let clients = [(); 6].map(|()| host.open());
    thread::scope(|scope| {
        for mut client in clients {
            client.send(host.head("GET /", ""));
            scope.spawn(move || assert_eq!(client.reply().status, 200));
        }
        wait_until("the command to start", || !calls(&host).is_empty());
        write(host.proxy.path("go"), "");
    });
    assert_eq!(calls(&host).len(), 1);
}

#[test]
fn an_expired_token_is_replaced() {
    let host = minting("", "60s", r#"echo "{\"token\": \"t$(grep -c . calls)\", \"expires_in\": 1}""#);
    wait_until("a second token", || {
        host.ask("GET /", "").assert_status(200);
        host.received("authorization") == ["Bearer t2"]
    });
}

#[test]
fn a_run_that_ends_while_its_token_is_minted_does_not_use_it() {
    let host = minting("", "60s", "until [ -e go ]; do sleep 0.05; done; echo token");
    let run = host.proxy.start_run(json!({"env": "default"}));
    let mut client = host.open_with(&run.authorization());
    client.send(host.head("GET /ended", ""));
    wait_until("the command to start", || !calls(&host).is_empty());
    host.proxy.control(&["run", "stop", &run.id]).success();
    write(host.proxy.path("go"), "");
    client.reply().assert_refused(403, "RUN_ENDED");

    host.ask("GET /control", "").assert_status(200);
    assert_eq!(host.seen(), ["GET /control"]);
}

#[test]
fn a_command_that_fails_lets_nothing_through_and_is_tried_again() {
    let host = minting("", "60s", ". ./behaviour.sh");
    for script in [
        &format!("echo {SECRET}; echo {SECRET} >&2; exit 3"),
        "true",
        "echo two; echo lines",
        "yes",
        r#"echo '{"message": "Bad credentials"}'"#,
        r#"echo '{"token": "old", "expires_at": "2020-01-01T00:00:00Z"}'"#,
    ] {
        write(host.proxy.path("behaviour.sh"), script);
        let reply = host.ask("GET /", "");
        assert!(!reply.assert_refused(503, "CREDENTIAL_UNAVAILABLE").text().contains(SECRET));
    }
    assert!(host.origin.received().is_empty());
    host.proxy.record(json!({"reason": "CREDENTIAL_UNAVAILABLE", "verdict": "error"}));
    wait_until("a warning", || {
        host.proxy.stderr().contains("the command /bin/sh: it failed (exit status: 3)")
    });
    assert!(!host.proxy.stderr().contains(SECRET));

    write(host.proxy.path("behaviour.sh"), "echo token");
    host.ask("GET /", "").assert_status(200);
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_that_hangs_is_killed_with_its_children() {
    let host = minting("", "1s", "sleep 600 & echo $! > child; wait");
    let child = wait_for("a call that got as far as its child", || {
        host.ask("GET /", "").assert_refused(503, "CREDENTIAL_UNAVAILABLE");
        fs::read_to_string(host.proxy.path("child")).ok()?.trim().parse::<u32>().ok()
    });
    wait_until("the child to end", || {
        fs::read(format!("/proc/{child}/cmdline")).unwrap_or_default().is_empty()
    });
}

#[test]
fn no_shell_reads_the_arguments() {
    let host = Inspected::start("credential: {from: {command: [echo, '$OUTGATE_RUN; `id`']}}");
    host.ask("GET /", "").assert_status(200);
    assert_eq!(host.received("authorization"), ["Bearer $OUTGATE_RUN; `id`"]);
}

const FETCH: &str = "git: {fetch: ['acme/*']}";

fn discover(host: &Inspected, fields: &str, repository: &str) -> Conn {
    let mut client = host.open_with(fields);
    client.send(host.head(&format!("GET /acme/{repository}/info/refs?service=git-upload-pack"), ""));
    client
}

#[test]
fn no_command_runs_for_an_address_that_the_guard_refuses() {
    let host = minting(FETCH, "60s", "echo token");
    let url = host.origin.url(HOST, "/acme/chosen/info/refs?service=git-upload-pack");
    host.proxy.dns.answer(HOST, dns::Answer::lasting(0, &["127.0.0.2"]));
    host.proxy.get(&url).assert_refused(403, "ADDRESS_LOOPBACK");
    assert!(calls(&host).is_empty());

    host.proxy.dns.set(HOST, &["127.0.0.1"]);
    wait_until("the new address to be used", || host.proxy.get(&url).status == 200);
    assert_eq!(calls(&host), ["own HOST read acme/chosen"]);
}

#[test]
fn each_mint_is_on_record_before_its_command_runs() {
    let host = minting(FETCH, "60s", "cat log/job.jsonl > seen; echo token");
    let run = host.proxy.start_run(json!({"env": "default", "id": "job"}));
    let mint = json!({"event": "control", "action": "mint", "run": "job", "host": HOST, "access": "read"});
    for (repository, mints) in [("chosen-a", 1), ("chosen-a", 1), ("chosen-b", 2)] {
        discover(&host, &run.authorization(), repository).reply().assert_status(200);
        assert_eq!(log::records(&host.proxy.path("seen"), &mint).len(), mints);
    }
    assert!(!host.proxy.log_text().contains("chosen"));
}

#[test]
fn a_flood_from_one_run_leaves_commands_for_the_others() {
    let script = "[ $OUTGATE_RUN = flood ] && until [ -e go ]; do sleep 0.2; done; echo token";
    let host = minting(FETCH, "10m", script);
    let flood = host.proxy.start_run(json!({"env": "default", "id": "flood"})).authorization();
    let waiting: Vec<_> = (0..20).map(|n| discover(&host, &flood, &n.to_string())).collect();
    wait_until("the flood's commands to start", || calls(&host).len() >= 4);

    discover(&host, "", "other").reply().assert_status(200);
    write(host.proxy.path("go"), "");
    for mut client in waiting {
        client.reply().assert_status(200);
    }
}

#[test]
fn waiting_for_a_turn_is_no_part_of_a_commands_time() {
    // Seven rounds of four commands take longer than the timeout of one.
    let host = minting(FETCH, "5s", "sleep 1; echo token");
    let waiting: Vec<_> = (0..28).map(|n| discover(&host, "", &n.to_string())).collect();
    for mut client in waiting {
        client.reply().assert_status(200);
    }
}

#[test]
fn a_connection_that_the_origin_closes_while_a_token_is_minted_is_not_used() {
    let credential = "credential: {from: {command: [/bin/sh, mint.sh]}, timeout: 60s}";
    let script =
        "[ $OUTGATE_ACCESS = read ] || { touch waiting; until [ -e go ]; do sleep 0.02; done; }; echo token";
    let (close, closing) = std::sync::mpsc::channel::<()>();
    let closing = parking_lot::Mutex::new(closing);
    let serve = move |mut conn: Conn| {
        conn.request();
        conn.send(Response::ok("").bytes());
        closing.lock().recv().ok();
        conn.close_write();
    };
    let ca = Ca::generate();
    let origin = Origin::at("127.0.0.1:0").tls(&ca, &[HOST]).raw(serve);
    let proxy = setup(&policy(credential, &origin), &origin, &ca).file("mint.sh", script).start();
    let host = Inspected { proxy, origin };
    let mut client = host.open_http1();
    client.exchange(host.head("GET /", "")).assert_status(200);
    client.send(host.head("POST /", "Content-Length: 0\r\n"));
    wait_until("the command to wait", || host.proxy.path("waiting").exists());
    drop(close);
    host.origin.finished(1);
    write(host.proxy.path("go"), "");
    client.reply().assert_status(200);
}

#[test]
fn an_exception_that_expires_while_a_token_is_minted_lets_nothing_out() {
    let host = minting("", "60s", "until [ -e go ]; do sleep 0.02; done; echo token");
    let end = jiff::Timestamp::now() + std::time::Duration::from_secs(3);
    let policy = fs::read_to_string(host.proxy.path("policy.yaml")).unwrap();
    host.proxy.reload(&policy.replace("2999-01-01", &format!("'{end}'")));
    // Outside a tunnel the sweep has nothing to cut before the decision.
    let mut client = host.proxy.client();
    client.send(format!("GET {} HTTP/1.1\r\n\r\n", host.origin.url(HOST, "/")));
    wait_until("the exception to expire", || jiff::Timestamp::now() > end);
    write(host.proxy.path("go"), "");
    client.reply().assert_status(403);
    assert!(host.seen().is_empty());
}

#[test]
fn the_name_of_a_repository_counts_as_an_upload_before_a_command_gets_it() {
    let host = minting(FETCH, "60s", "echo token");
    let policy = fs::read_to_string(host.proxy.path("policy.yaml")).unwrap();
    host.proxy.reload(&policy.replace("    inspect:", "    limits: {upload: 100}\n    inspect:"));
    discover(&host, "", &"a".repeat(100)).reply().assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
    assert!(calls(&host).is_empty());
}
