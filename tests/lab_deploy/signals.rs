//! run-job keeps the evidence of a job that is cancelled.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::containers::{JOB, prepare_on, run_job_command};
use crate::engine::Engine;
use crate::support::lab::Lab;
use crate::support::*;

#[test]
#[ignore = "lab"]
fn a_cancelled_job_is_exported_on_podman() {
    Engine::Podman.run(&[], a_cancelled_job_is_exported);
}

#[test]
#[ignore = "lab"]
fn a_cancelled_job_is_exported_on_docker_26() {
    Engine::Docker26.run(&[], a_cancelled_job_is_exported);
}

fn a_cancelled_job_is_exported(lab: &Lab, engine: Engine) {
    let engine = engine.program();
    let _site = prepare_on(lab, engine);
    let volume = format!("--volume={}:/meet", lab.path("meet").display());
    lab.sh("mkdir -m 777 meet").success();

    // A supervisor signals the script alone, while `timeout` and a terminal signal its whole group.
    for (run, kill, status) in [("alone", "-TERM ", 143), ("group", "-TERM -", 143), ("keys", "-INT -", 130)]
    {
        let script = format!(
            "trap 'touch /meet/{run}-told; exit' TERM INT; {JOB}; touch /meet/{run}; while :; do sleep 0.1; done"
        );
        let mut command = run_job_command(lab, &[run, &volume, "--", "localhost/job", "sh", "-c", &script]);
        let mut job = command.env("ENGINE", engine).stdin(Stdio::null()).process_group(0).spawn().unwrap();
        wait_until("the job to start", || lab.path("meet").join(run).exists());
        lab.sh(&format!("kill {kill}{}", job.id())).success();
        assert_eq!(wait_for("run-job to end", || job.try_wait().unwrap()).code(), Some(status), "{run}");

        lab.sh(&format!("outgate log verify {run}/export.jsonl")).success();
        let export = lab.path(run).join("export.jsonl");
        assert_eq!(log::records(&export, &json!({"event": "decision"})).len(), 2);
        assert_eq!(log::records(&export, &json!({"event": "run_end"})).len(), 1);
        assert_eq!(lab.sh(&format!("ls {run}")).stdout, "export.jsonl\nprobe-before.txt\nreport.html\n");
        assert!(lab.path(&format!("meet/{run}-told")).exists());
        lab.sh(&format!("{engine} ps -a; {engine} network ls")).success().never_says("outgate");
    }
}
