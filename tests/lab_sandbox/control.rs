//! Controlling a running `exec` from another terminal.

use std::fs::File;

use crate::job::{Job, finish};
use crate::support::*;

/// Fetches a page each time that the file `go` appears, and moves what it got to `got`.
const ON_DEMAND: &str = r#"
    touch started
    while until [ -e go ]; do sleep 0.05; done; rm go; do curl -sS http://ok.example.test/ > page 2>&1; mv page got; done"#;

fn fetch(job: &Job) -> String {
    let _ = std::fs::remove_file(job.path("got"));
    write(job.path("go"), "");
    wait_for("the page", || std::fs::read_to_string(job.path("got")).ok())
}

#[test]
#[ignore = "lab"]
fn grant_reload_and_stop_find_the_run_by_themselves() {
    lab::run(&["curl"], |lab| {
        let _origin = lab.http("ok.example.test", |_| Response::ok("welcome"));
        let job = Job::of_user(lab);
        job.write("lists/allow.txt", "a.test\n");
        job.write("../outside.txt", "b.test\n");
        let mut exec = job
            .start(job.exec("--allowlist lists/allow.txt --allowlist ../outside.txt --run one", ON_DEMAND));
        assert!(fetch(&job).contains("HOST_NOT_ALLOWED"));
        job.outside("outgate run list").success().says("one");

        let grant = job
            .outside("outgate grant add ok.example.test --run one --reason needed --json")
            .success()
            .json();
        assert_eq!(fetch(&job), "welcome");
        job.outside(&format!("outgate grant revoke {}", grant["id"])).success();
        assert!(fetch(&job).contains("HOST_NOT_ALLOWED"));

        job.outside("sed -i s/a.test/ok.example.test/ lists/allow.txt && outgate reload").success();
        assert_eq!(fetch(&job), "welcome");
        job.outside(
            "sed -i s/b.test/c.test/ ../outside.txt && echo d.test > lists/allow.txt && outgate reload",
        )
        .success();
        assert!(fetch(&job).contains("HOST_NOT_ALLOWED"));
        job.outside("outgate run move one --env default").failure();

        job.outside("outgate run stop one").success().says("2 allowed, 3 refused");
        assert_eq!(finish(&mut exec).code(), Some(137));
        assert_eq!(job.proofs("one"), ["before: true", "after: true"]);
        job.outside("outgate log verify --run one && outgate run list").success().says("no run is live");
    });
}

#[test]
#[ignore = "lab"]
fn a_reload_takes_no_file_that_the_command_could_write_and_a_lost_guard_points_to_grant() {
    lab::run(&["curl"], |lab| {
        let job = Job::of_user(lab);
        job.write("policy.yaml", "environments: {default: {allow: []}}\n");
        job.write("planted.txt", "ok.example.test\n");
        let mut command = job.exec("-c policy.yaml", ON_DEMAND);
        command.stderr(File::create(lab.path("stderr")).unwrap());
        let mut exec = job.start(command);
        let reload =
            "echo 'environments: {default: {allowlists: [planted.txt]}}' > policy.yaml; outgate reload";
        job.outside(reload).exits(1).says("a new file");
        assert!(fetch(&job).contains("HOST_NOT_ALLOWED"));

        job.outside("sed -i s/planted/other/ policy.yaml").success();
        assert_eq!(finish(&mut exec).code(), Some(125));
        assert!(log::text(&lab.path("stderr")).contains("outgate grant add"));
    });
}

#[test]
#[ignore = "lab"]
fn the_command_reaches_no_control_socket_no_console_and_no_list() {
    lab::run(&["curl"], |lab| {
        for job in Job::both(lab) {
            job.write("lists/allow.txt", "a.test\n");
            // Once outgate knows the list, it keeps it from the other run too.
            job.inside("--allowlist lists/allow.txt", "true").success();
            let mut other = job.start(
                job.exec("--allow a.test --control other.sock --run other", "touch started; sleep 600"),
            );
            let flags = "--allowlist lists/allow.txt --control own.sock  --console 127.0.0.1:8890";
            let other_api = "curl -fsS --unix-socket other.sock http://outgate/v1/runs";
            job.assert_stopped(flags, other_api);
            job.assert_stopped(flags, "outgate run list | grep other");
            for attempt in [
                "curl -fsS --unix-socket own.sock http://outgate/v1/runs",
                "rm own.sock",
                "curl -fsS --noproxy '' http://127.0.0.1:8890/",
            ] {
                job.assert_fails_inside(flags, attempt);
            }
            assert_has(
                &job.records(json!({"port": 8890, "event": "decision"}))[0],
                json!({"reason": "ADDRESS_SELF"}),
            );
            for attempt in [
                "echo b.test >> lists/allow.txt",
                "touch lists/new && rm lists/new",
                "mv lists moved && mv moved lists",
            ] {
                job.assert_stopped(flags, attempt);
            }
            job.outside("outgate run stop other --control other.sock").success();
            finish(&mut other);
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_second_terminal_answers_with_one_key() {
    lab::run(&["curl", "tmux"], |lab| {
        let _origin = lab.http("ok.example.test", |_| Response::ok("welcome"));
        let job = Job::of_root(lab);
        let script = "touch started; curl -sS http://no.example.test/ > no; curl -sS --noproxy '*' http://ok.example.test/ > ok";
        let mut exec = job.start(job.exec("--ask", script));
        job.outside("outgate ask").exits(2).says("needs a terminal");
        job.outside("tmux -S ../tmux new -d -x 120 'outgate ask --save ../saved.txt'").success();
        for (question, key) in [("no.example.test:80", "n"), ("ok.example.test:80", "s")] {
            wait_until(question, || {
                job.outside("tmux -S ../tmux capture-pane -p")
                    .stdout
                    .contains(&format!("asks for {question}"))
            });
            job.outside(&format!("tmux -S ../tmux send-keys {key}")).success();
        }
        assert!(finish(&mut exec).success());
        assert!(job.read("no").contains("APPROVAL_DENIED") && job.read("ok") == "welcome");
        assert!(job.read("../saved.txt").starts_with("ok.example.test:80"));
    });
}
