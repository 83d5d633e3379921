//! Real clients with many packages to fetch give up on a refused registry.

use std::fs;
use std::path::{Path, PathBuf};

use crate::job::*;
use crate::support::lab::registries;
use crate::support::lab::{self, Lab};
use crate::support::*;

const REGISTRY: &str = "registry.example.test";
/// Far more than npm has sockets, so that most wait in its queue.
const PACKAGES: usize = 300;

#[test]
#[ignore = "lab"]
fn npm_ci_fails_with_the_cause_and_curl_still_fails() {
    lab::run(&["npm", "curl"], |lab| {
        let origin = lab.https(REGISTRY, |_| Response::ok(""));
        // Each of these gives npm its roots in another way.
        let settings = [
            (None, ""),
            (Some("SSL_CERT_FILE"), ""),
            (Some("NODE_EXTRA_CA_CERTS"), ""),
            (Some("npm_config_cafile"), ""),
            (None, &*format!("cafile={}", lab::SYSTEM_ROOTS)),
        ];
        for (variable, npmrc) in settings {
            let mut job = Job::of_user(lab);
            job.variables.extend(variable.map(|name| (name, lab::SYSTEM_ROOTS)));
            job.variables.push(("npm_config_globalconfig", "/dev/null"));
            job.write("../home/.npmrc", npmrc);
            write_npm_project(&job);
            // The second curl looks like Node, and is told that its tunnel is open.
            let script = format!(
                "npm ci --loglevel http --globalconfig /dev/null && exit
                 curl -sS https://{REGISTRY}/ || echo curl $?
                 curl -sS --proxy-header User-Agent: https://{REGISTRY}/ || echo nameless curl $?"
            );
            let ran = job.inside(ALLOW, &script).success().says("npm error 403 403 HOST_NOT_ALLOWED - GET");
            // npm pauses for ten seconds before it tries a request again, and says so.
            ran.never_says("attempt 1 failed")
                .says("is being slowed; if the task needs it, add --allow registry.example.test:443")
                .says("curl 56")
                .says("nameless curl 60");
            assert_gave_up(lab, &job, &origin, 500);
        }
    });
}

#[test]
#[ignore = "lab"]
fn npm_keeps_the_roots_that_the_user_chose_and_gains_no_others() {
    lab::run(registries::NPM, |lab| {
        // This makes the lab's CA the machine's root.
        let _registry = registries::npm(lab);
        let job = Job::of_user(lab);
        let view = "npm view --registry https://npm.example.test/ --fetch-retries 0 lab-hello version";
        job.write("../home/.npmrc", "cafile=~/roots.pem\n");

        job.write("../home/roots.pem", Ca::generate().pem());
        job.inside("--allow npm.example.test", view).failure().says("UNABLE_TO_VERIFY_LEAF_SIGNATURE");
        job.write("../home/roots.pem", fs::read(lab.ca_file()).unwrap());
        job.inside("--allow npm.example.test", view).success().says("1.0.0");
    });
}

#[test]
#[ignore = "lab"]
fn npm_ci_gives_up_under_serve_too() {
    lab::run(&["npm"], |lab| {
        let origin = lab.https(REGISTRY, |_| Response::ok(""));
        let proxy = lab.proxy("environments: {default: {allow: []}}").start();
        let job = Job::of_user(lab);
        write_npm_project(&job);
        job.outside(&format!("npm ci --https-proxy {} --fetch-retry-mintimeout 10", proxy.url())).failure();
        proxy.record(json!({"event": "suppressed", "host": REGISTRY, "repeated": true}));
        assert!(origin.connections().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn pnpm_gives_up() {
    gives_up(&["node"], |lab, job| {
        write_npm_project(job);
        job.outside("rm package-lock.json").success();
        copy_tool(lab, job, "lab-node/node_modules/pnpm", "pnpm");
        format!("node pnpm/bin/pnpm.cjs install --registry https://{REGISTRY}/")
    });
}

#[test]
#[ignore = "lab"]
fn pip_gives_up() {
    gives_up(registries::PIP, |_, job| {
        job.write("requirements.txt", names().map(|name| name + "\n").collect::<String>());
        format!("/usr/bin/python3 -m pip download --index-url https://{REGISTRY}/ -r requirements.txt")
    });
}

#[test]
#[ignore = "lab"]
fn uv_gives_up() {
    gives_up(&["/usr/bin/python3"], |lab, job| {
        job.write("requirements.txt", names().map(|name| name + "\n").collect::<String>());
        copy_tool(lab, job, "lab-programs/bin/uv", "uv");
        format!("./uv pip compile --python /usr/bin/python3 --index-url https://{REGISTRY}/ requirements.txt")
    });
}

#[test]
#[ignore = "lab"]
fn cargo_gives_up() {
    lab::run(registries::CARGO, |lab| {
        // This puts cargo on the PATH.
        let _other = registries::cargo(lab);
        let origin = lab.https(REGISTRY, |_| Response::ok(""));
        let job = Job::of_user(lab);
        let needs: String = names().map(|name| name + " = { version = '1', registry = 'lab' }\n").collect();
        job.write("Cargo.toml", format!("[package]\nname = 'job'\n[dependencies]\n{needs}"));
        job.write("src/lib.rs", "");
        let script = format!("CARGO_REGISTRIES_LAB_INDEX=sparse+https://{REGISTRY}/ cargo fetch");
        job.inside(&format!("{ALLOW} --read {}", lab.path("toolchain").display()), &script).failure();
        assert_gave_up(lab, &job, &origin, 5 * PACKAGES);
    });
}

#[test]
#[ignore = "lab"]
fn go_gives_up() {
    gives_up(&["go"], |_, job| {
        let needs: String = names().map(|name| format!("require example.test/{name} v1.0.0\n")).collect();
        job.write("go.mod", format!("module job\ngo 1.19\n{needs}"));
        format!("GOPROXY=https://{REGISTRY} GOSUMDB=off GOFLAGS=-mod=mod go mod download")
    });
}

#[test]
#[ignore = "lab"]
fn git_gives_up() {
    gives_up(&["git"], |_, _| format!("git clone https://{REGISTRY}/acme/app"));
}

/// `prepare` writes a project, and gives the command that fetches its packages.
fn gives_up(programs: &[&str], prepare: impl FnOnce(&Lab, &Job) -> String) {
    lab::run(programs, |lab| {
        let origin = lab.https(REGISTRY, |_| Response::ok(""));
        let job = Job::of_user(lab);
        let script = prepare(lab, &job);
        job.inside(ALLOW, &script).failure().says("HOST_NOT_ALLOWED");
        assert_gave_up(lab, &job, &origin, 5 * PACKAGES);
    });
}

#[track_caller]
fn assert_gave_up(lab: &Lab, job: &Job, origin: &Origin, most_attempts: usize) {
    let totals = &job.records(json!({"event": "run_end"}))[0]["totals"];
    let attempts = totals["denied"].as_u64().unwrap() + totals["suppressed"].as_u64().unwrap();
    assert!((1..=most_attempts as u64).contains(&attempts), "it asked {attempts} times");
    assert!(!job.records(json!({"host": REGISTRY, "reason": "HOST_NOT_ALLOWED"})).is_empty());
    assert!(origin.connections().is_empty());
    assert!(lab.dns.names().iter().all(|name| name != REGISTRY));
}

fn names() -> impl Iterator<Item = String> {
    (0..PACKAGES).map(|number| format!("lab-p{number}"))
}

fn write_npm_project(job: &Job) {
    let needs: Value = names().map(|name| (name, "1.0.0")).collect();
    let mut packages = json!({"": {"name": "job", "dependencies": needs}});
    for name in names() {
        let resolved = format!("https://{REGISTRY}/{name}/-/{name}-1.0.0.tgz");
        packages[format!("node_modules/{name}")] = json!({"version": "1.0.0", "resolved": resolved});
    }
    job.write("package.json", packages[""].to_string());
    job.write(
        "package-lock.json",
        json!({"name": "job", "lockfileVersion": 3, "packages": packages}).to_string(),
    );
    job.write(".npmrc", format!("registry=https://{REGISTRY}/\nupdate-notifier=false\n"));
}

/// Copies one of the tools that .ci/install puts below target/ into the working folder.
fn copy_tool(lab: &Lab, job: &Job, tool: &str, name: &str) {
    let source: PathBuf = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(tool);
    assert!(fs::exists(&source).unwrap(), "this test needs {name}, which .ci/install installs");
    lab.sh(&format!("cp -rL {} {}", source.display(), job.path(name).display())).success();
    job.hand_over();
}

#[test]
#[ignore = "lab"]
fn a_tripwire_ends_the_command_with_a_status_of_its_own() {
    lab::run(&["curl"], |lab| {
        let origin = lab.https(REGISTRY, |_| Response::ok(""));
        let job = Job::of_user(lab);
        let flags = format!("--allow *.example.test --stop-on host={REGISTRY} --stop-on refusals=2");
        job.inside(&flags, "curl -s https://other.test || true").success();
        for rest in ["sleep 600", "true"] {
            let ran = job.inside(&flags, &format!("curl -s https://{REGISTRY} || {rest}"));
            ran.exits(123).says("ended by a tripwire").says(&format!("stop_on.hosts {REGISTRY}"));
        }
        assert!(origin.connections().is_empty());
    });
}
