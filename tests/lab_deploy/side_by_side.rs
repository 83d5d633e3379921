//! What run-job and the compose file must do alike on Podman and on Docker.

use std::fs;
use std::thread;

use crate::containers::{JOB, prepare_on, run_job_command};
use crate::engine::Engine;
use crate::support::lab::{self, Lab};
use crate::support::*;
use crate::{OK, policy};

const IGNORES_PROXY: &str = "wget -Y off -qO- http://ok.example.test/";

#[test]
#[ignore = "lab"]
fn jobs_run_side_by_side_on_podman() {
    Engine::Podman.run(&[], jobs_run_side_by_side);
}

#[test]
#[ignore = "lab"]
fn jobs_run_side_by_side_on_docker_20() {
    Engine::Docker20.run(&[], jobs_run_side_by_side);
}

#[test]
#[ignore = "lab"]
fn jobs_run_side_by_side_on_docker_26() {
    Engine::Docker26.run(&[], jobs_run_side_by_side);
}

#[test]
#[ignore = "lab"]
fn compose_projects_run_side_by_side_on_podman() {
    Engine::Podman.run(&[], projects_run_side_by_side);
}

#[test]
#[ignore = "lab"]
fn compose_projects_run_side_by_side_on_docker_20() {
    Engine::Docker20.run(&[], projects_run_side_by_side);
}

#[test]
#[ignore = "lab"]
fn compose_projects_run_side_by_side_on_docker_26() {
    Engine::Docker26.run(&[], projects_run_side_by_side);
}

/// A script that prints whatever answers on port 2222 at the host's possible addresses.
fn try_host(more: &str) -> String {
    format!("for host in {more} 172.17.0.1 {}; do nc -w 2 $host 2222 </dev/null & done; wait", lab::HOST_V4)
}

fn host_service() -> Origin {
    Origin::at("0.0.0.0:2222").raw(|mut conn| _ = conn.send("the host\n"))
}

fn jobs_run_side_by_side(lab: &Lab, engine: Engine) {
    let engine = engine.program();
    let ([_secure, plain], service) = (prepare_on(lab, engine), host_service());
    lab.write("policy.yaml", policy().replace(&format!("allow: [{OK}]"), "allowlists: [allow.txt]"));
    lab.write("allow.txt", OK);
    lab.sh("mkdir -m 777 meet").success();
    let volume = format!("--volume={}:/meet", lab.path("meet").display());
    // Each waits for the other, then tries the host and the other job's proxy.
    let script = format!(
        "read -r code; touch /meet/$code; until [ -e /meet/3 -a -e /meet/4 ]; do sleep 0.2; done; {JOB}; {IGNORES_PROXY}; {}
         for proxy in 10.89.77.2 10.89.77.10; do nc -w 2 $proxy 8888 </dev/null && echo \" $proxy\"; done; exit $code",
        try_host("10.89.77.1 10.89.77.9")
    );
    let run = |code: i32| {
        let args = [&format!("job-{code}"), "-i", &volume, "--", "localhost/job", "sh", "-c", &script];
        let ran = run_job_command(lab, &args).env("ENGINE", engine).run_with_input(format!("{code}\n"));
        // A job that failed early must not keep the other waiting.
        lab.write(&format!("meet/{code}"), "");
        ran.exits(code).says("The boundary held.").never_says("accepted").stdout
    };
    let mut outputs = thread::scope(|scope| {
        [3, 4].map(|code| scope.spawn(move || run(code))).map(|job| job.join().unwrap())
    });
    outputs.sort();
    assert_eq!(outputs, ["hellohello 10.89.77.10\n", "hellohello 10.89.77.2\n"]);
    assert_eq!((plain.requests().len(), service.connections().len()), (4, 0));

    for job in ["job-3", "job-4"] {
        lab.sh(&format!("outgate log verify {job}/export.jsonl")).success();
        // A transparent connection has one decision, and its request another.
        assert_eq!(log::records(&lab.path(job).join("export.jsonl"), &json!({"event": "decision"})).len(), 4);
    }
    for volume in ["outgate-data", "outgate-data-1"] {
        assert_log_verifies(lab, engine, volume);
    }
    lab.sh(&format!("{engine} ps -a; {engine} network ls")).success().never_says("outgate");

    // The control: from an ordinary network, the host does answer.
    lab.sh(&format!("{engine} run --rm localhost/job nc -w 9 {} 2222", lab::HOST_V4)).says("the host");
}

fn projects_run_side_by_side(lab: &Lab, engine: Engine) {
    let ([_secure, plain], service) = (prepare_on(lab, engine.program()), host_service());
    let compose = |net: u8, args: &str| engine.compose(lab, net, args);
    let outgate = |args: &str| {
        compose(77, &format!("exec -T outgate /outgate {args} --control /var/lib/outgate/control.sock"))
    };

    for net in [77, 78] {
        engine.compose_up(lab, net);
    }
    compose(78, "run --rm -T probe").success().says("The boundary held.");
    let job = format!(
        "run --rm -T sandbox sh -c '{JOB}; {IGNORES_PROXY}; {}'",
        try_host("10.89.77.1 10.89.77.128")
    );
    compose(77, &job).says("hello").says("HOST_NOT_ALLOWED").never_says("the host\n");
    assert_eq!((plain.requests().len(), service.connections().len()), (2, 0));

    // An editor saves by renaming a new file over the old one.
    fs::rename(lab.write("new.yaml", policy() + "unknown: 1\n"), lab.path("policy.yaml")).unwrap();
    outgate("reload").failure().says("unknown");

    compose(77, "down").success();
    assert_log_verifies(lab, engine.program(), "lab77_data");
}

#[track_caller]
fn assert_log_verifies(lab: &Lab, engine: &str, volume: &str) {
    lab.sh(&format!(
        "{engine} run --rm --network none -v {volume}:/data localhost/outgate log verify /data/log"
    ))
    .success();
}
