//! `apt-get install` as a container's root, with Debian's own apt and dpkg, under the shipped policy.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::containers::{prepare_on, run_job_command};
use crate::engine::Engine;
use crate::support::lab::Lab;
use crate::support::lab::registries::{self, APT_SOURCE, GREETING};
use crate::support::*;
use crate::{OK, edited, shipped};

const INSTALL: &str =
    "apt-get --error-on=any update && apt-get install -y lab-hello && cat /usr/share/lab-hello/greeting";

#[test]
#[ignore = "lab"]
fn apt_installs_on_podman() {
    Engine::Podman.run(registries::APT, apt_installs);
}

#[test]
#[ignore = "lab"]
fn apt_installs_on_docker_26() {
    Engine::Docker26.run(registries::APT, apt_installs);
}

#[test]
#[ignore = "lab"]
fn run_job_finds_the_mirror_of_the_hosts_apt() {
    Engine::Podman.run(registries::APT, |lab, engine| {
        let mirror = registries::apt_with(lab, "hello");
        add_apt(lab);
        let _site = prepare_on(lab, engine.program());
        let _forge = lab.https("github.com", |_| Response::ok(""));
        fs::copy(shipped("deploy/policy.yaml"), lab.path("policy.yaml")).unwrap();
        lab.write("host-apt/sources.list", APT_SOURCE);
        lab.sh("mkdir host-apt/apt.conf.d host-apt/preferences.d; mount --bind host-apt /etc/apt").success();
        let install = INSTALL.replace("-y lab-hello", "-y hello");
        let job = |run: &str| {
            let mut command = run_job_command(lab, &[run, "--", "localhost/job", "sh", "-c", &install]);
            command.env_remove("ALLOWED_HOST");
            command
        };

        job("missing").env("OUTGATE_REGISTRIES", "absent.json").run().exits(125).says("OUTGATE_REGISTRIES");
        assert!(mirror.requests().is_empty());
        job("found").run().success().says(GREETING).never_says("W: ");
        let pattern = json!({"event": "decision", "host": "apt.example.test", "inspected": true});
        assert!(!log::records(&lab.path("found/export.jsonl"), &pattern).is_empty());

        // This stands for a host on which the image's binary does not run, such as a Mac.
        lab.sh("mkdir no-exec; mount -t tmpfs -o noexec none no-exec").success();
        let mut elsewhere = job("elsewhere");
        elsewhere.current_dir(lab.path("no-exec")).env("POLICY", lab.path("policy.yaml"));
        elsewhere.run().says("does not run on this host; set OUTGATE_REGISTRIES");
    });
}

fn apt_installs(lab: &Lab, engine: Engine) {
    let mirror = registries::apt(lab);
    add_apt(lab);
    let _site = prepare_on(lab, engine.program());
    let presets = "presets: [developer]";
    lab.write("policy.yaml", edited("deploy/policy.yaml", presets, &format!("{presets}\n    allow: [{OK}]")));
    let none = lab.write("none.json", r#"{"version": 1, "registries": []}"#);
    let job = |run: &str| {
        let args = [run, "--", "localhost/job", "sh", "-c", INSTALL];
        run_job_command(lab, &args).env("ENGINE", engine.program()).env("OUTGATE_REGISTRIES", &none).run()
    };
    let allow_apt = |image: &str| {
        let mut command = Command::new(shipped("deploy/allow-apt"));
        command.arg(image).env("ENGINE", engine.program()).env("POLICY", lab.path("policy.yaml")).run()
    };

    // A job's image does not choose its own hosts.
    job("refused").exits(100).says("HOST_NOT_ALLOWED").says("allow-apt");
    assert!(mirror.requests().is_empty());

    lab.import_image(Command::new(engine.program()), "no-apt", &lab.busybox_root("no-apt"), &[]);
    allow_apt("localhost/no-apt").exits(1).says("names no host");
    lab.write("root/etc/apt/sources.list", APT_SOURCE.replace("http://", "http://user:CANARY@"));
    lab.import_image(Command::new(engine.program()), "with-login", &lab.path("root"), &[]);
    for image in ["localhost/with-login", "localhost/job"] {
        allow_apt(image).success().says("apt.example.test").never_says("CANARY");
    }
    let policy = fs::read_to_string(lab.path("policy.yaml")).unwrap();
    assert_eq!(policy.matches("{host: 'apt.example.test', profile: apt, strict: true}").count(), 1);
    assert!(mirror.requests().is_empty());

    job("allowed").success().says(GREETING).never_says("allow-apt").never_says("W: ");
    engine.compose_up(lab, 78);
    engine.compose(lab, 78, &format!("run --rm -T sandbox sh -c '{INSTALL}'")).success().says(GREETING);

    let upload = "run --rm -T sandbox wget -qO- --post-data=MARKER http://apt.example.test/Release";
    engine.compose(lab, 78, upload).says("403");
    assert!(mirror.requests().iter().all(|request| request.starts_with("GET")));
    lab.write("policy.yaml", crate::policy());

    // Root has what the guide lists, and no other user has anything.
    for (user, capabilities) in [(0, "00000000000004fb"), (1000, "0000000000000000")] {
        let show = "grep CapPrm /proc/self/status";
        let args =
            [&format!("user-{user}"), &format!("--user={user}"), "--", "localhost/job", "sh", "-c", show];
        run_job_command(lab, &args).env("ENGINE", engine.program()).run().success().says(capabilities);
        engine.compose(lab, 78, &format!("run --rm -T --user={user} sandbox {show}")).says(capabilities);
    }
}

/// Puts this machine's apt and dpkg in the job's image, with the account that apt downloads under.
fn add_apt(lab: &Lab) {
    let programs =
        ["apt-get", "dpkg", "dpkg-deb", "dpkg-split", "tar"].map(|name| format!("/usr/bin/{name}"));
    let methods = ["http", "store", "gpgv"].map(|name| format!("/usr/lib/apt/methods/{name}"));
    for program in programs.iter().chain(&methods) {
        lab.install_program(Path::new(program), &lab.path("root"), program);
    }
    lab.write("root/etc/passwd", "root:x:0:0::/:/bin/sh\n_apt:x:42:65534::/:/bin/false\n");
    lab.write("root/etc/group", "root:x:0:\nadm:x:4:\nnogroup:x:65534:\n");
    lab.write("root/etc/apt/sources.list", APT_SOURCE);
    lab.sh("cd root
        mkdir -p etc/apt/apt.conf.d etc/apt/preferences.d usr/share var/cache/apt var/lib/apt/lists var/log/apt \
            var/lib/dpkg/info var/lib/dpkg/updates
        cp -r /usr/share/dpkg usr/share/; touch var/lib/dpkg/status; install /dev/null usr/bin/ldconfig")
        .success();
}
