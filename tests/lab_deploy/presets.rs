//! Under run-job and Compose, the shipped policy lets real clients download, and nothing be uploaded.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::containers::{prepare_on, run_job_command};
use crate::engine::Engine;
use crate::support::lab::Lab;
use crate::support::lab::registries::{self, GREETING};
use crate::support::*;
use crate::{OK, edited, policy};

const PRESETS: &str = "presets: [developer]";
const UPLOAD: &str = "curl -sS -d MARKER https://api.github.com/gists";
const FETCH: &str = r#"class Fetch {
    public static void main(String[] url) throws Exception {
        java.net.URI.create(url[0]).toURL().openStream().transferTo(System.out);
    }
}"#;

#[test]
#[ignore = "lab"]
fn presets_only_download_on_podman() {
    Engine::Podman.run(&programs(), presets_only_download);
}

#[test]
#[ignore = "lab"]
fn presets_only_download_on_docker_26() {
    Engine::Docker26.run(&programs(), presets_only_download);
}

#[test]
#[ignore = "lab"]
fn a_policy_without_a_ca_leaves_the_image_its_own_roots() {
    Engine::Podman.run(&["curl"], |lab, engine| {
        let [secure, _plain] = prepare_on(lab, engine.program());
        let mounts = add_tools(lab, engine);
        let without_ca: Vec<_> =
            policy().lines().filter(|line| !line.starts_with("tls:")).map(String::from).collect();
        lab.write("policy.yaml", without_ca.join("\n"));
        let script = format!("env; curl -sS --cacert /ca.pem https://{OK}/");
        let roots = format!("--volume={}:/ca.pem:ro", lab.ca_file());
        let flags = ["plain", &roots].into_iter().chain(mounts.iter().map(String::as_str));
        let args: Vec<_> = flags.chain(["--", "localhost/job", "sh", "-c", &script]).collect();
        run_job_command(lab, &args)
            .run()
            .success()
            .says("hello")
            .never_says("SSL_CERT_FILE")
            .never_says("registr");

        engine.compose_up(lab, 78);
        let fetch = format!("run --rm -T {} sandbox curl -sS https://{OK}/", mounts.join(" "));
        engine.compose(lab, 78, &fetch).success().says("hello");
        assert_eq!(secure.requests().len(), 2);
    });
}

fn programs() -> Vec<&'static str> {
    [registries::APT, registries::PIP, registries::NPM, registries::GIT, &["curl", "go", "java"]].concat()
}

fn presets_only_download(lab: &Lab, engine: Engine) {
    let [tunnelled, _plain] = prepare_on(lab, engine.program());
    let mounts = add_tools(lab, engine);
    let mirrors = [registries::npm(lab), registries::pip(lab), registries::cargo(lab)];
    let _forge = lab.https("github.com", registries::git_backend(lab, &["acme/app"]));
    let api = lab.https("api.github.com", |_| Response::ok("{}"));
    let others = [
        lab.https("proxy.golang.org", |_| Response::ok("v1.0.0\n")),
        lab.https("repo1.maven.org", |_| Response::ok("from maven")),
        lab.https("archive.ubuntu.com", |_| Response::ok("from ubuntu")),
    ];
    let found = json!({"version": 1, "registries": [
        {"preset": "npm", "url": "https://npm.example.test/", "index": true},
        {"preset": "pypi", "url": "https://pip.example.test/simple", "index": true},
        {"preset": "pypi", "url": "https://pip-files.example.test/"},
        {"preset": "cargo", "url": "https://cargo.example.test/", "index": true},
        {"preset": "cargo", "url": "https://cargo-files.example.test/"},
    ]});
    lab.write("registries.json", found.to_string());
    let allow = |hosts: &str| {
        lab.write(
            "policy.yaml",
            edited("deploy/policy.yaml", PRESETS, &format!("{PRESETS}\n    allow: [{hosts}]")),
        );
    };

    lab.write("scripts/Fetch.java", FETCH);
    let installs: String =
        mirrors.iter().map(|mirror| format!("(cd $(mktemp -d); {}\n)\n", mirror.script)).collect();
    lab.write(
        "scripts/work",
        format!(
            "export HOME=/tmp PATH=/rust/bin:/usr/local/bin:/usr/bin; cd /tmp
            {installs}
            git clone https://github.com/acme/app; cat app/README
            GOFLAGS=-mod=mod GONOSUMDB=* go mod init job; go list -m -versions example.com/lib || true
            java /scripts/Fetch.java https://repo1.maven.org/maven2/acme/lib/1.0/lib-1.0.pom
            /usr/lib/apt/apt-helper download-file https://archive.ubuntu.com/ubuntu/dists/noble/InRelease release
            curl -sS https://{OK}/
            {UPLOAD}
            ! grep -r 'PRIVATE KEY' \"${{SSL_CERT_FILE%/*}}\" /var/lib/outgate /run
            env | grep -F \"${{SSL_CERT_FILE%/*}}\" | cut -d= -f1 | sort | xargs echo variables"
        ),
    );
    let job = |run: &str, command: &[&str]| {
        let mounts: Vec<_> = mounts.iter().map(String::as_str).collect();
        // The probes take the default host, which the presets inspect.
        let mut job =
            run_job_command(lab, &[&[run], &mounts[..], &["--", "localhost/job"], command].concat());
        job.env_remove("ALLOWED_HOST").env("ENGINE", engine.program());
        job.env("OUTGATE_REGISTRIES", "registries.json").run()
    };
    let sandbox = |command: &str| {
        engine.compose(lab, 78, &format!("run --rm -T {} sandbox {command}", mounts.join(" ")))
    };

    allow(OK);
    let in_job = job("work", &["sh", "-e", "/scripts/work"]).says("-Dkept=1 -Djavax.net.ssl.trustStore=");
    engine.compose_up(lab, 78);
    engine
        .compose(lab, 78, "run --rm -T probe probe --allowed github.com")
        .success()
        .says("The boundary held.");
    let variables = [in_job, sandbox("sh -e /scripts/work")].map(|ran| {
        let ran = ran.success().says("from maven").says("REQUEST_NOT_ALLOWED").never_says("PRIVATE KEY");
        assert_eq!(ran.stdout.matches(GREETING).count(), 4, "{ran}");
        ran.stdout.split_once("variables").unwrap().1.trim().to_owned()
    });
    assert_eq!(variables[0], variables[1], "compose.yaml must set what `--trust-dir` lists");
    assert!(others.iter().chain([&tunnelled]).all(|origin| origin.requests().len() >= 2));
    assert!(api.requests().is_empty());
    let decisions =
        log::records(&lab.path("work/export.jsonl"), &json!({"event": "decision", "verdict": "allow"}));
    assert!(
        decisions.iter().all(|each| (each["host"] == OK) != (each["inspected"] == true)),
        "{decisions:?}"
    );
    assert_eq!(lab.sh("ls work").stdout, "export.jsonl\nprobe-after.txt\nprobe-before.txt\nreport.html\n");

    // The control: once the operator names the host, the same upload arrives.
    allow(&format!("{OK}, api.github.com"));
    job("opened", &["sh", "-c", UPLOAD]).success();
    engine
        .compose(lab, 78, "exec -T outgate /outgate reload --control /var/lib/outgate/control.sock")
        .success();
    sandbox(UPLOAD).success();
    assert_eq!(Vec::from_iter(api.requests().iter().map(|request| &request.body[..])), [b"MARKER"; 2]);
}

/// Replaces the job's image with one that borrows this machine's programs, and none of its roots. Gives the
/// flags that mount them.
fn add_tools(lab: &Lab, engine: Engine) -> Vec<String> {
    lab.sh("mkdir -p scripts tools/etc/apt/apt.conf.d tools/var/lib/outgate && cd tools && mkdir -m 1777 tmp
        for folder in bin lib lib64; do ln -s usr/$folder $folder; done
        cp -a /etc/alternatives /etc/java-* etc/; cp -r /usr/share/base-passwd/passwd.master etc/passwd")
        .success();
    lab.import_image(
        Command::new(engine.program()),
        "job",
        &lab.path("tools"),
        &["ENV JAVA_TOOL_OPTIONS=-Dkept=1"],
    );
    let toolchain = fs::canonicalize(Path::new(env!("CARGO")).ancestors().nth(2).unwrap()).unwrap();
    let mounts = [("/usr".into(), "/usr"), (toolchain, "/rust"), (lab.path("scripts"), "/scripts")];
    mounts.iter().map(|(from, to)| format!("--volume={}:{to}:ro", from.display())).collect()
}
