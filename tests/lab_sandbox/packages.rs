//! Real package managers under `exec`, against the lab's registries.

use crate::job::*;
use crate::support::lab::registries::{self, GREETING, Registry};
use crate::support::lab::{self, Lab};
use crate::support::*;

/// The README's recipe: learn from one run, and enforce on the next.
fn learn_and_enforce(lab: &Lab, registry: &Registry) {
    let other = lab.http("no.example.test", |_| Response::ok("leaked"));
    let job = Job::of_user(lab);
    let read = format!("--read {}", lab.path("").display());
    job.inside(&format!("{read} --learn allow.txt"), &registry.script)
        .success()
        .says(GREETING)
        .says("Added to allow.txt");
    let list = job.read("allow.txt");
    let mut rules: Vec<_> = list.lines().filter_map(|line| line.split(':').next()).collect();
    let mut hosts = registry.hosts.clone();
    rules.sort_unstable();
    hosts.sort_unstable();
    assert_eq!(rules, hosts);

    let fresh = Job::of_user(lab);
    fresh.write("allow.txt", &list);
    let asked = registry.requests().len();
    fresh.inside(&format!("{read} --allowlist allow.txt"), &registry.script).success().says(GREETING);
    assert!(registry.requests().len() > asked);
    fresh.assert_fails_inside("--allowlist allow.txt", "curl -sf no.example.test");
    assert!(other.connections().is_empty());

    // Learning again adds only what is new.
    fresh.inside("--allowlist allow.txt --learn allow.txt", "curl -sf no.example.test").success();
    assert_eq!(
        fresh.read("allow.txt").strip_prefix(&list).unwrap().split_whitespace().next(),
        Some("no.example.test:80")
    );
}

#[test]
#[ignore = "lab"]
fn learns_apt() {
    lab::run(registries::APT, |lab| learn_and_enforce(lab, &registries::apt(lab)));
}

#[test]
#[ignore = "lab"]
fn learns_pip() {
    lab::run(registries::PIP, |lab| learn_and_enforce(lab, &registries::pip(lab)));
}

#[test]
#[ignore = "lab"]
fn learns_npm() {
    lab::run(registries::NPM, |lab| learn_and_enforce(lab, &registries::npm(lab)));
}

#[test]
#[ignore = "lab"]
fn learns_cargo() {
    lab::run(registries::CARGO, |lab| learn_and_enforce(lab, &registries::cargo(lab)));
}

/// Each client has its mirror in the home folder, and gets no flag.
#[test]
#[ignore = "lab"]
fn npm_ci_pip_and_cargo_need_no_flags() {
    lab::run(&[registries::NPM, registries::PIP].concat(), |lab| {
        let hosts = [registries::npm(lab), registries::pip(lab), registries::cargo(lab)];
        let job = Job::of_user(lab);
        let rules: Vec<_> = hosts.iter().flat_map(|registry| registry.hosts.clone()).collect();
        job.write(
            "policy.yaml",
            format!("tls: {{trust: [{}]}}\nenvironments: {{default: {{allow: {rules:?}}}}}", lab.ca_file()),
        );
        let config = "--config policy.yaml";

        job.write("../home/.npmrc", "registry=https://npm.example.test/\n");
        job.write("package.json", r#"{"name": "job", "dependencies": {"lab-hello": "1"}}"#);
        job.inside(config, "npm install --package-lock-only; npm ci; node -e 'require(\"lab-hello\")'")
            .success()
            .says(GREETING);

        job.write("../home/.config/pip/pip.conf", "[global]\nindex-url = https://pip.example.test/simple/\n");
        let pip = "/usr/bin/python3 -m venv venv; venv/bin/pip install lab-hello; venv/bin/python -c 'import lab_hello'";
        job.inside(config, pip).success().says(GREETING).never_says("WARNING");

        job.write(
            "../home/.cargo/config.toml",
            "[registries.lab]\nindex = 'sparse+https://cargo.example.test/'\n",
        );
        job.write("src/lib.rs", "");
        job.write(
            "Cargo.toml",
            "[package]\nname = 'job'\n[dependencies]\nlab-hello = { version = '1', registry = 'lab' }\n",
        );
        job.inside(&format!("{config} --read {}", lab.path("toolchain").display()), "cargo fetch")
            .success()
            .says("Downloaded lab-hello");
    });
}

/// An inspected host shows a certificate from outgate's own CA, which only the bundle holds.
#[test]
#[ignore = "lab"]
fn clients_pick_up_the_trust_bundle_for_inspected_hosts() {
    lab::run(&["curl", "git", "node", "/usr/bin/python3"], |lab| {
        let origin = lab.https("api.example.test", |request| {
            Response::ok(format!("{:?}", request.header("x-key") == Some("CANARY")))
        });
        let _forge = lab.https("git.example.test", registries::git_backend(lab, &["acme/app"]));
        let mut job = Job::of_user(lab);
        job.variables.push(("KEY", "CANARY"));
        let inspect = "[{host: git.example.test}, {host: api.example.test, credential: {header: x-key, from: {env: KEY}, variable: KEY}}]";
        job.write(
            "policy.yaml",
            format!("tls: {{trust: [{}]}}\nenvironments: {{default: {{inspect: {inspect}}}}}", lab.ca_file()),
        );
        let node = r#"require("http").request({port: 3128, method: "CONNECT", path: "api.example.test:443"}).on("connect", (_, socket) =>
            require("https").get("https://api.example.test/", {createConnection: () => require("tls").connect({socket, servername: "api.example.test"})},
                (reply) => reply.pipe(process.stdout))).end()"#;
        for client in [
            r#"curl -sS -H "x-key: $KEY" https://api.example.test/"#,
            r#"/usr/bin/python3 -c 'import urllib.request as web; print(web.urlopen("https://api.example.test/").read().decode())'"#,
            &format!("node -e '{node}'"),
        ] {
            assert_eq!(job.inside("--config policy.yaml", client).success().stdout.trim(), "true");
        }
        assert_eq!(origin.requests().len(), 3);
        job.inside("--config policy.yaml", "git clone -q https://git.example.test/acme/app; cat app/README")
            .says(GREETING);

        let cargo = registries::cargo(lab);
        let inspect: Vec<_> = cargo.hosts.iter().map(|host| json!({"host": host})).collect();
        job.write("policy.yaml", json!({"environments": {"default": {"inspect": inspect}}}).to_string());
        job.inside(&format!("--config policy.yaml --read {}", lab.path("").display()), &cargo.script)
            .says(GREETING);
        assert!(!job.records(json!({"host": cargo.hosts[1], "inspected": true})).is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn pnpm_installs_with_no_store_and_beside_one_that_the_user_has() {
    lab::run(registries::NPM, |lab| {
        let _registry = registries::npm(lab);
        let tools =
            std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("lab-node/node_modules/pnpm");
        assert!(tools.exists(), "this test needs pnpm, which .ci/install installs");
        lab.sh(&format!("mkdir /run/pnpm; mount --bind {} /run/pnpm", tools.display())).success();
        let mut job = Job::of_user(lab);
        job.variables.push(("SSL_CERT_FILE", lab::SYSTEM_ROOTS));
        job.variables.push(("NODE_EXTRA_CA_CERTS", lab::SYSTEM_ROOTS));
        job.write("../home/.npmrc", "registry=https://npm.example.test/\nupdate-notifier=false\n");
        job.write("package.json", "{}");
        let add =
            |name: &str| format!("node /run/pnpm/bin/pnpm.cjs add {name}; node -e 'require(\"{name}\")'");

        job.inside("--allow npm.example.test --read /run/pnpm", &add("lab-hello")).success().says(GREETING);
        job.outside("test ! -e ~/.local -a ! -e .pnpm-store; rm -r node_modules").success();
        job.outside(&add("lab-hello")).success();
        job.inside("--allow npm.example.test --read /run/pnpm", &add("@lab/hello")).success().says(GREETING);
        job.outside("node /run/pnpm/bin/pnpm.cjs remove lab-hello").success();
    });
}
