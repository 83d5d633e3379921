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
    client.rest();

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
