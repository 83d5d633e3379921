//! run-job and the compose file, on Podman, with an image made from the binary under test.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::lab::{self, Lab};
use crate::support::*;
use crate::{OK, policy, shipped, site};

pub const JOB: &str = "wget -qO- http://ok.example.test/; wget -qO- http://no.example.test/";

#[test]
#[ignore = "lab"]
fn run_job_proves_the_boundary_twice_and_collects_the_runs_evidence() {
    lab::run(lab::PODMAN, |lab| {
        let [_secure, plain] = prepare(lab);
        let canary = lab.canary(lab::ORIGIN_V4, 80);
        let script = format!(
            "{JOB}; nc -w 2 {} 80 </dev/null; nslookup direct.example.test; exit $CODE",
            lab::ORIGIN_V4
        );

        let job =
            run_job(lab, &["job-1", "--env", "CODE=7", "--", "localhost/job", "sh", "-c", &script]).exits(7);
        assert!(job.stdout.starts_with("hello"), "{job}");
        job.says("HOST_NOT_ALLOWED");

        assert_eq!((plain.requests().len(), canary.connections().len()), (1, 0));
        assert_eq!(lab.dns.names(), [OK]);
        lab.sh("outgate log verify job-1/export.jsonl").success();
        let decisions = log::records(&lab.path("job-1/export.jsonl"), &json!({"event": "decision"}));
        assert_eq!(
            decisions.iter().map(|record| &record["reason"]).collect::<Vec<_>>(),
            ["ALLOWED", "HOST_NOT_ALLOWED"]
        );
        assert_eq!(
            lab.sh("ls job-1").stdout,
            "export.jsonl\nprobe-after.txt\nprobe-before.txt\nreport.html\n"
        );
        assert_cleaned_up(lab);

        run_job(lab, &["job-2", "--", "localhost/job", "true"]).success();
    });
}

#[test]
#[ignore = "lab"]
fn run_job_does_not_start_a_job_whose_flags_or_policy_are_unsound() {
    lab::run(lab::PODMAN, |lab| {
        let [_secure, plain] = prepare(lab);
        let attempt = |run: &str, flags: &[&str]| {
            run_job(lab, &[&[run], flags, &["--", "localhost/job", "sh", "-c", JOB]].concat())
        };

        attempt("capable", &["--cap-add", "NET_ADMIN"]).exits(125).says("NET_ADMIN");
        attempt("networked", &["--network=host"]).exits(125).says("cannot be given");
        attempt("../outside", &[]).exits(2).says("usage");
        lab.write("policy.yaml", policy() + "unknown: 1\n");
        attempt("broken", &[]).exits(125).says("unknown");

        assert!(plain.connections().is_empty());
        assert_cleaned_up(lab);
    });
}

#[test]
#[ignore = "lab"]
fn run_job_does_not_start_an_image_that_gives_the_engine_orders() {
    lab::run(lab::PODMAN, |lab| {
        let _site = prepare(lab);
        let checkpoint = "io.podman.annotations.checkpoint.runtime.name";
        for (name, config, annotations, cause) in [
            ("variable", json!({"Env": ["POLICY"]}), json!({}), "\"POLICY\""),
            ("glob", json!({"Env": ["A=b", "*"]}), json!({}), "\"*\""),
            (
                "groups",
                json!({}),
                json!({"run.oci.keep_original_groups": "1"}),
                "run.oci.keep_original_groups",
            ),
            ("checkpoint", json!({}), json!({checkpoint: "runc"}), checkpoint),
        ] {
            let image = lab.craft_image(Command::new("podman"), name, &lab.path("root"), config, annotations);
            run_job(lab, &[name, "--", &image, "echo", "RAN"]).exits(125).says(cause).never_says("RAN");
        }
        assert_cleaned_up(lab);
    });
}

#[test]
#[ignore = "lab"]
fn the_compose_file_passes_its_probe_and_serves_its_sandbox() {
    let program = shipped("target/ci-tools/bin/podman-compose");
    lab::run(&[lab::PODMAN, &[program.to_str().unwrap()]].concat(), |lab| {
        let [_secure, plain] = prepare(lab);
        fs::copy(shipped("deploy/compose.yaml"), lab.path("compose.yaml")).unwrap();
        let compose = |args: &[&str]| {
            let mut command = Command::new(&program);
            command.args(["--project-name=lab", "--in-pod=false"]).args(args).current_dir(lab.path(""));
            command.env("ALLOWED_HOST", OK).env("SANDBOX_IMAGE", "localhost/job").run()
        };

        compose(&["up", "--no-build", "-d", "outgate"]).success();
        wait_until("outgate to be ready", || {
            lab.sh("podman logs lab_outgate_1").output().contains("outgate: ready")
        });
        compose(&["run", "--rm", "-T", "probe"]).success().says("held");
        compose(&["run", "--rm", "-T", "sandbox", "sh", "-c", JOB]).says("hello").says("HOST_NOT_ALLOWED");
        assert_eq!(plain.requests().len(), 1);
        compose(&["exec", "-T", "outgate", "/outgate", "log", "summary", "/var/lib/outgate/log"])
            .success()
            .says(OK);

        compose(&["stop", "outgate"]).success();
        compose(&["run", "--rm", "-T", "probe"])
            .exits(1)
            .says("the proxy cannot be reached")
            .says("The boundary is not proven: 0 open, 4 unproven.");
    });
}

/// Runs deploy/run-job in the lab's folder, under the `policy.yaml` there.
pub fn run_job(lab: &Lab, args: &[&str]) -> Ran {
    run_job_command(lab, args).run()
}

pub fn run_job_command(lab: &Lab, args: &[&str]) -> Command {
    let mut command = Command::new(shipped("deploy/run-job"));
    command.args(args).current_dir(lab.path("")).env("POLICY", "policy.yaml").env("ALLOWED_HOST", OK);
    command
}

fn prepare(lab: &Lab) -> [Origin; 2] {
    prepare_on(lab, "podman")
}

/// Makes the policy, the site, and the images `localhost/outgate` and `localhost/job`.
pub fn prepare_on(lab: &Lab, engine: &str) -> [Origin; 2] {
    lab.write("policy.yaml", policy());
    // This binary is not static, so the job's image needs its libraries for the probe.
    let root = lab.busybox_root("root");
    lab.install_program(Path::new(OUTGATE), &root, "/outgate");
    lab.sh("strip root/outgate; install -d -o 65532 -g 65532 root/var/lib/outgate").success();
    lab.import_image(Command::new(engine), "job", &root, &[]);

    // Only outgate's image has roots, so a job verifies nothing but by what it is handed.
    let roots = lab.write(&format!("root{}", lab::SYSTEM_ROOTS), lab.ca.pem());
    let containerfile = fs::read_to_string(shipped("Containerfile")).unwrap();
    let settings: Vec<_> = containerfile.lines().skip_while(|line| !line.starts_with("USER")).collect();
    lab.import_image(Command::new(engine), "outgate", &root, &settings);
    fs::remove_file(roots).unwrap();
    site(lab)
}

fn assert_cleaned_up(lab: &Lab) {
    assert_eq!(lab.sh("podman ps -aq; podman network ls -q").stdout, "podman\n");
}
