//! Real clients, set up as docs/guides/clients.md says: each fetches, and each gives up on a refused host.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use support::lab::registries::{self, GREETING, Registry};
use support::lab::{self, Lab};
use support::*;

const WEB: &str = "www.example.test";
/// apt-get, the most persistent, asks for each index under every kind of compression.
const MAX_ATTEMPTS: usize = 20;
const CLIENTS_PAGE: &str = include_str!("../../docs/guides/clients.md");

#[test]
#[ignore = "lab"]
fn curl() {
    lab::run(&["curl"], |lab| {
        let mut site = website(lab, "curl -sS https://www.example.test/");
        fetches_and_fails(lab, &site, "CONNECT tunnel failed, response 403");
        site.script = "curl -sS --proxy-anyauth https://www.example.test/".into();
        answers_a_challenge(lab, &site, true);
    });
}

#[test]
#[ignore = "lab"]
fn busybox_wget() {
    lab::run(&["busybox"], |lab| {
        let site = website(lab, "unset https_proxy; busybox wget -qO- https://www.example.test/");
        let proxy =
            fetches_and_fails(lab, &site, "wget: server returned error: HTTP/1.1 403 HOST_NOT_ALLOWED");
        // It asks for the https URL in the clear, and outgate opens TLS.
        proxy.record(json!({"verdict": "allow", "method": "GET", "protocol": "https"}));
        answers_a_challenge(lab, &site, false);
    });
}

#[test]
#[ignore = "lab"]
fn git() {
    lab::run(registries::GIT, |lab| {
        let mut forge = registries::git(lab);
        fetches_and_fails(lab, &forge, "CONNECT tunnel failed, response 403");
        answers_a_challenge(lab, &forge, true);
        forge.script = forge.script.replace("git clone", "git -c http.proxyAuthMethod=basic clone");
        answers_a_challenge(lab, &forge, false);
    });
}

#[test]
#[ignore = "lab"]
fn apt_get() {
    lab::run(registries::APT, |lab| {
        let mirror = registries::apt(lab);
        fetches_and_fails(lab, &mirror, "403  HOST_NOT_ALLOWED");
        answers_a_challenge(lab, &mirror, false);
    });
}

#[test]
#[ignore = "lab"]
fn pip() {
    lab::run(registries::PIP, |lab| {
        let index = registries::pip(lab);
        fetches_and_fails(lab, &index, "Tunnel connection failed: 403 HOST_NOT_ALLOWED");
        answers_a_challenge(lab, &index, false);
    });
}

#[test]
#[ignore = "lab"]
fn npm() {
    lab::run(registries::NPM, |lab| {
        let registry = registries::npm(lab);
        fetches_and_fails(lab, &registry, "403 HOST_NOT_ALLOWED - GET");
        answers_a_challenge(lab, &registry, false);
    });
}

#[test]
#[ignore = "lab"]
fn cargo() {
    lab::run(registries::CARGO, |lab| {
        let registry = registries::cargo(lab);
        fetches_and_fails(lab, &registry, "CONNECT tunnel failed, response 403");
        answers_a_challenge(lab, &registry, false);
    });
}

#[test]
#[ignore = "lab"]
fn java_http_client() {
    lab::run(&["java", "keytool"], |lab| {
        lab.write("Fetch.java", include_str!("Fetch.java"));
        lab.sh("keytool -importcert -noprompt -file ca.pem -keystore roots.p12 -storepass changeit")
            .success();
        let script = format!(
            "java -Djavax.net.ssl.trustStore={roots} -Djavax.net.ssl.trustStorePassword=changeit \
             -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=${{https_proxy##*:}} {source} https://{WEB}/",
            roots = lab.path("roots.p12").display(),
            source = lab.path("Fetch.java").display(),
        );
        fetches_and_fails(lab, &website(lab, &script), "Tunnel failed, got: 403");
    });
}

#[test]
#[ignore = "lab"]
fn headless_chromium() {
    lab::run(&["chromium"], |lab| {
        // Chromium has roots of its own, and exits 0 whatever becomes of the page.
        let script = format!(
            "chromium --headless --no-sandbox --disable-gpu --user-data-dir=profile --ignore-certificate-errors \
                 --disable-background-networking --disable-component-update \
                 --proxy-server=\"$https_proxy\" --dump-dom https://{WEB}/ > page 2> messages
             grep '{GREETING}' page || {{ grep -oh 'ERR_[A-Z_]*' page messages | sort -u; exit 1; }}"
        );
        let proxy = fetches_and_fails(lab, &website(lab, &script), "ERR_TUNNEL_CONNECTION_FAILED");
        proxy.record(json!({"host": WEB, "verdict": "allow", "ech": true}));
    });
}

fn website(lab: &Lab, script: &str) -> Registry {
    lab.trust_ca();
    let origin = lab.https(WEB, |_| Response::ok(GREETING).with("Content-Type", "text/html"));
    Registry { hosts: vec![WEB], origins: vec![origin], script: script.into() }
}

/// The client gives up by itself while its host is unlisted, printing `message`, and succeeds once it is listed.
fn fetches_and_fails(lab: &Lab, site: &Registry, message: &str) -> Proxy {
    let proxy = lab.proxy("environments: {default: {allow: []}}").start();

    run_script(lab, site, &proxy.url()).failure().says(message).never_says(GREETING);
    assert!(CLIENTS_PAGE.contains(message), "docs/guides/clients.md does not quote {message:?}");
    let attempts = proxy.records(json!({"host": site.hosts[0], "reason": "HOST_NOT_ALLOWED"})).len();
    assert!((1..=MAX_ATTEMPTS).contains(&attempts), "it asked {attempts} times");
    assert!(site.origins.iter().all(|origin| origin.connections().is_empty()));
    assert!(lab.dns.names().iter().all(|name| !site.hosts.contains(&name.as_str())));

    proxy.reload(&allowing(site, ""));
    run_script(lab, site, &proxy.url()).success().says(GREETING);
    for (host, origin) in site.hosts.iter().zip(&site.origins) {
        proxy.record(json!({"host": host, "verdict": "allow"}));
        assert!(!origin.requests().is_empty());
    }
    proxy
}

/// The client gets through with a run's token. One that `waits` sends it only after a 407.
fn answers_a_challenge(lab: &Lab, site: &Registry, waits: bool) {
    let proxy = lab.proxy(&allowing(site, "clients: []")).start();
    let run = proxy.start_run(json!({"env": "default"}));

    run_script(lab, site, &run.proxy_url).success().says(GREETING);
    proxy.record(json!({"run": run.id, "host": site.hosts[0], "verdict": "allow"}));
    assert_eq!(!proxy.records(json!({"reason": "AUTH_REQUIRED"})).is_empty(), waits);
    assert!(
        site.origins.iter().flat_map(Origin::requests).all(|r| r.header("proxy-authorization").is_none())
    );

    let served = site.requests().len();
    run_script(lab, site, &run.proxy_url.replace(run.token(), "wrong")).failure();
    proxy.record(json!({"reason": "AUTH_FAILED"}));
    assert_eq!(site.requests().len(), served);
}

fn allowing(site: &Registry, keys: &str) -> String {
    format!("environments: {{default: {{allow: {:?}, {keys}}}}}", site.hosts)
}

/// In a new folder, so that nothing comes from a cache.
fn run_script(lab: &Lab, site: &Registry, proxy_url: &str) -> Ran {
    let folder = tempfile::tempdir_in(lab.path("")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &site.script]).current_dir(&folder);
    shell.env("http_proxy", proxy_url).env("https_proxy", proxy_url).run_within(2 * PATIENCE, b"")
}
