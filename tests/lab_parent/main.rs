//! Real clients in a network whose only exit is a real parent proxy.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "tests connect, and fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod parents;

use std::process::Command;

use parents::{NAME, PASSWORD, PORT, Parent, ROOT};
use support::lab::registries::{self, GREETING};
use support::lab::{self, DNS_V4, Lab, PRIVATE_V4, SYSTEM_ROOTS};
use support::*;

const PROGRAMS: &[&str] = &["squid", "tinyproxy", "openssl", "curl", "git", "npm", "node", "tar"];
const KEY: &str = "canary-model-key";
const WEB: &str = "web.example.test";
const MODEL: &str = "model.example.test";

#[test]
#[ignore = "lab"]
fn clients_work_behind_squid() {
    lab::run(PROGRAMS, |lab| clients_work(lab, parents::squid(lab), ""));
}

#[test]
#[ignore = "lab"]
fn clients_work_behind_tinyproxy() {
    lab::run(PROGRAMS, |lab| clients_work(lab, parents::tinyproxy(lab), ""));
}

#[test]
#[ignore = "lab"]
fn clients_work_behind_a_squid_that_opens_tls() {
    lab::run(PROGRAMS, |lab| {
        let parent = parents::squid_that_opens_tls(lab);
        lab.trust_ca();
        let origin = lab.https(WEB, |_| Response::ok(""));
        let proxy = serve(lab, &policy(lab, "", &format!("allow: [{WEB}]")));
        proxy.get(&format!("https://{WEB}/")).assert_refused(502, "UPSTREAM_TLS_FAILED");
        wait_until("the hint", || {
            proxy.stderr().contains("if the parent opens TLS, add its root to tls.trust")
        });
        assert!(origin.requests().is_empty());

        clients_work(lab, parent, &lab.path(ROOT).display().to_string());
    });
}

#[test]
#[ignore = "lab"]
fn behind_squid_the_guard_holds_and_each_failure_is_explained() {
    lab::run(PROGRAMS, |lab| guard_holds_and_failures_are_explained(lab, parents::squid(lab)));
}

#[test]
#[ignore = "lab"]
fn behind_tinyproxy_the_guard_holds_and_each_failure_is_explained() {
    lab::run(PROGRAMS, |lab| guard_holds_and_failures_are_explained(lab, parents::tinyproxy(lab)));
}

#[test]
#[ignore = "lab"]
fn the_sandbox_never_sees_the_parents_password() {
    lab::run(PROGRAMS, |lab| {
        let (_parent, _origin) = (parents::tinyproxy(lab), lab.http(WEB, |_| Response::ok(GREETING)));
        leave_only_the_parent(lab, true);
        let (allow, file) = (format!("allow: [{WEB}]"), lab.user_home().join("secrets/login"));
        let script = format!("curl -fsS http://{WEB}/; env; cat {file:?} /proc/*/environ || true");
        let url = format!("http://svc:{PASSWORD}@{NAME}:{PORT}");
        let run = |parent: &str, flags: &[&str]| {
            let mut command =
                exec(lab, &format!("parent: {parent}\nenvironments: {{job: {{{allow}}}}}"), flags, &script);
            // Without the policy, the command would inherit a variable of this name.
            if parent.contains("LC_LOGIN") {
                command.env("LC_LOGIN", PASSWORD);
            }
            command.env("https_proxy", &url).env("npm_config_proxy", &url).run()
        };
        let with_password = |source: &str| format!("{{url: '{NAME}:{PORT}', user: svc, password: {source}}}");

        for parent in ["env".into(), with_password("{env: LC_LOGIN}")] {
            run(&parent, &[]).success().says(GREETING).never_says(PASSWORD);
            run(&parent, &["--pass-env", "npm_config_proxy"]).exits(2).says("would hand over a secret");
        }
        write(&file, PASSWORD);
        let show = ["--read", file.parent().unwrap().to_str().unwrap()];
        run(&with_password(&format!("{{file: {file:?}}}")), &show)
            .success()
            .says(GREETING)
            .never_says(PASSWORD);
        assert!(!log::text(&lab.user_home().join("log")).contains(PASSWORD));
        // The control: a file that the policy does not name is in sight, where a flag shows it.
        run("env", &show).success().says(PASSWORD);

        let ignoring = format!("environments: {{job: {{{allow}}}}}");
        exec(lab, &ignoring, &[], "true")
            .env("https_proxy", &url)
            .run()
            .says("https_proxy is set but ignored");
    });
}

/// curl, git, npm and a brokered model call, under `serve` and `exec`, in both modes.
fn clients_work(lab: &Lab, _parent: Parent, root: &str) {
    let (git, npm) = (registries::git(lab), registries::npm(lab));
    let _secure = lab.https(WEB, |_| Response::ok(GREETING));
    let _plain = lab.http("plain.example.test", |_| Response::ok(GREETING));
    let model = lab.https(MODEL, |request| match request.header("x-api-key") {
        Some(KEY) => Response::ok(GREETING),
        _ => Response::new(401, ""),
    });
    let script = format!(
        "cd \"$(mktemp -d -p .)\"
         curl -fsS https://{WEB}/ http://plain.example.test/
         curl -fsS --proxytunnel http://plain.example.test/
         curl -fsS -H \"x-api-key: $ANTHROPIC_API_KEY\" --json '{{}}' https://{MODEL}/v1/messages
         {}
         {}",
        git.script, npm.script
    );
    let hosts = [&git.hosts[..], &npm.hosts, &[WEB, "plain.example.test"]].concat().join(", ");
    let environment = format!("allow: [{hosts}], inspect: [{{host: {MODEL}, profile: anthropic}}]");

    for (mode, guarded) in [("local", Value::Null), ("parent", json!(false))] {
        leave_only_the_parent(lab, mode == "local");
        let mut policy = policy(lab, &format!("resolve: {mode}"), &environment);
        if mode == "parent" {
            policy += &format!("dns: {{hosts: {{{NAME}: {PRIVATE_V4}}}}}\n");
        }
        let check = |ran: Ran, log: &std::path::Path| {
            let ran = ran.success().never_says(KEY).never_says(PASSWORD);
            assert_eq!(ran.stdout.matches(GREETING).count(), 6, "{}", ran.output());
            for decision in log::records(log, &json!({"event": "decision"})) {
                assert_has(&decision, json!({"verdict": "allow", "guarded": guarded}));
            }
            assert_eq!(log::records(log, &json!({"brokered": true})).len(), 1);
            ran
        };

        let proxy = serve(lab, &format!("{policy}tls: {{ca: ca, trust: [{root}]}}"));
        lab.sh(&format!("cat {SYSTEM_ROOTS} {root} {:?} > bundle.pem", proxy.path("ca/ca.pem"))).success();
        let mut client = lab.as_user("sh");
        client.envs(["http_proxy", "https_proxy"].map(|name| (name, proxy.url())));
        client.envs(
            ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "npm_config_cafile"]
                .map(|name| (name, lab.path("bundle.pem"))),
        );
        check(
            client.env("ANTHROPIC_API_KEY", "outgate-stand-in").args(["-ec", &script]).run(),
            &proxy.log_dir(),
        );

        let ran = exec(lab, &format!("{policy}tls: {{trust: [{root}]}}"), &["--run", mode], &script).run();
        let ran = check(ran, &lab.user_home().join(format!("log/{mode}.jsonl")));
        assert_eq!(ran.stderr.contains("guard was left to the parent"), mode == "parent");
    }
    assert_eq!(model.requests().len(), 4);
}

fn guard_holds_and_failures_are_explained(lab: &Lab, _parent: Parent) {
    let canaries = [80, 443].map(|port| lab.canary(PRIVATE_V4, port));
    lab.dns.set("inside.example.test", &[PRIVATE_V4]);
    let origin = lab.http(WEB, |request| Response::ok(request.header("host").unwrap()));
    lab.name("closed.example.test");
    leave_only_the_parent(lab, true);
    let allow = format!("allow: ['*.example.test', '{WEB}:8443']");
    let (proxy, url) = (serve(lab, &policy(lab, "", &allow)), format!("http://{WEB}/"));
    let hint = |text: &str| wait_until(text, || proxy.stderr().contains(text));

    proxy.connect("inside.example.test:443").assert_refused(403, "ADDRESS_PRIVATE");
    proxy.get("http://inside.example.test/").assert_refused(403, "ADDRESS_PRIVATE");
    assert!(canaries.iter().all(|canary| canary.connections().is_empty()));

    proxy.connect(&format!("{WEB}:8443")).assert_refused(502, "PARENT_REFUSED");
    hint("tunnels to port 443 only");
    proxy.connect("closed.example.test:443").assert_refused(502, "PARENT_FAILED");
    proxy.get("http://closed.example.test/").assert_refused(502, "PARENT_FAILED");
    // Both parents write Host from the URL, which is why `by_name` exists.
    assert_eq!(proxy.get(&url).text(), origin.address().ip().to_string());

    let reload = |policy: String| {
        let before = proxy.stderr().matches("reloaded").count();
        proxy.reload(&policy);
        wait_until("the reload", || proxy.stderr().matches("reloaded").count() > before);
    };
    reload(policy(lab, &format!("by_name: ['{WEB}:80', inside.example.test]"), &allow));
    let mut client = proxy.client();
    for _ in 0..20 {
        let post = format!("POST {url} HTTP/1.1\r\nHost: {WEB}\r\nContent-Length: 1\r\n\r\nx");
        assert_eq!(client.exchange(post).text(), WEB);
    }
    // The control: the parent itself would have gone there.
    proxy.tunnel("inside.example.test:443").assert_echoes(Hello::new("inside.example.test").bytes());

    let policy = policy(lab, "", &allow);
    lab.write("login", "wrong");
    reload(policy);
    proxy.connect(&format!("{WEB}:443")).assert_refused(502, "PARENT_REFUSED");
    proxy.get(&url).assert_refused(502, "PARENT_REFUSED");
    hint("did not accept the login");
}

/// Takes away every route but that to the parent, and perhaps that to DNS.
fn leave_only_the_parent(lab: &Lab, with_dns: bool) {
    let kept = if with_dns { format!("{PRIVATE_V4} {DNS_V4}") } else { PRIVATE_V4.into() };
    lab.sh(&format!(
        "ip route flush via 11.0.0.2; ip -6 route flush default
         for address in {kept}; do ip route add $address via 11.0.0.2; done
         ! ip route get {}",
        lab::ORIGIN_V4
    ))
    .success();
}

fn policy(lab: &Lab, keys: &str, environment: &str) -> String {
    let login = lab.write("login", PASSWORD);
    format!(
        "parent: {{url: 'http://{NAME}:{PORT}', user: svc, password: {{file: {login:?}}}, {keys}}}\n\
         environments: {{job: {{{environment}}}}}\n"
    )
}

fn serve(lab: &Lab, policy: &str) -> Proxy {
    lab.proxy(policy).env("ANTHROPIC_API_KEY", KEY).start()
}

fn exec(lab: &Lab, policy: &str, flags: &[&str], script: &str) -> Command {
    let folder = lab.user_home().join("work");
    write(folder.join("policy.yaml"), policy);
    lab.give_to_user(&folder);
    let mut command = lab.as_user("outgate");
    command.current_dir(folder).env("ANTHROPIC_API_KEY", KEY);
    command.args(["exec", "--config", "policy.yaml", "--log-dir", "../log"]).args(flags);
    command.args(["--", "sh", "-ec", script]);
    command
}
