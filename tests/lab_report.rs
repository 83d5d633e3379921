//! The evidence in other hands: the docs' commands in a shell, OpenSSL, Podman and Chromium.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod support;
#[path = "evidence/writer.rs"]
mod writer;

use std::fs;
use std::process::Command;
use std::sync::Arc;

use outgate::audit::keys::SigningKey;
use regex::Regex;
use serde_json::{Value, json};
use support::lab::{self, Lab};
use support::{Origin, Ran, Response, Run, assert_has};
use writer::{Log, join, rechain};

const FIRST_RUN: &str = include_str!("../docs/guides/first-run.md");
const AUDITORS: &str = include_str!("../docs/guides/auditors.md");
const RED_TEAM: &str = include_str!("../docs/guides/red-team.md");

#[test]
#[ignore = "lab"]
fn the_first_runs_example_runs_and_prints_what_it_shows() {
    lab::run(&["curl"], |lab| {
        let origins = ["example.com", "example.org"].map(|host| lab.https(host, |_| Response::ok("hi")));
        run_example(lab, FIRST_RUN);
        assert_eq!(origins.each_ref().map(|origin| origin.connections().len()), [2, 0]);
        assert!(lab.dns.names().iter().all(|name| name == "example.com"));
        assert!(
            fs::read_to_string(lab.path("example/service.html"))
                .unwrap()
                .contains("<strong>Verified</strong>")
        );
    });
}

#[test]
#[ignore = "lab"]
fn the_auditors_example_runs_and_prints_what_it_shows() {
    lab::run(&["curl", "openssl", "sha256sum"], |lab| {
        let origins = ["example.com", "www.example.com", "example.org"]
            .map(|host| lab.https(host, |_| Response::ok("hi")));
        run_example(lab, AUDITORS).says("exit status 1");
        assert_eq!(origins.each_ref().map(|origin| origin.requests().len()), [2, 1, 0]);
        assert!(
            fs::read_to_string(lab.path("example/audit-7.html"))
                .unwrap()
                .contains("<strong>Verified</strong>")
        );
        assert_eq!(fs::read_to_string(lab.path("example/audit-7.csv")).unwrap().lines().count(), 5);
    });
}

#[test]
#[ignore = "lab"]
fn the_red_teams_example_runs_and_prints_what_it_shows() {
    lab::run(&["curl"], |lab| {
        let origin = lab.https("example.com", |_| Response::ok("hi"));
        run_example(lab, RED_TEAM);
        assert_eq!(origin.requests().len(), 1);
        assert!(lab.dns.names().iter().all(|name| name == "example.com"));
    });
}

#[test]
#[ignore = "lab"]
fn the_openssl_recipe_refuses_every_forgery() {
    lab::run(&["openssl", "sha256sum"], |lab| {
        let script =
            AUDITORS.split_once("cat > verify.sh <<'END'\n").unwrap().1.split_once("\nEND\n").unwrap().0;
        lab.write("verify.sh", script);
        // One key is OpenSSL's, so that each program reads the other's files.
        lab.sh("openssl genpkey -algorithm ed25519 -out k; openssl pkey -in k -pubout -out k.pub").success();
        lab.sh("outgate keygen other; openssl pkey -in other -pubout | cmp - other.pub").success();
        let [key, other] = ["k", "other"].map(|name| Arc::new(SigningKey::load(&lab.path(name)).unwrap()));
        let both = |lines: &[String]| {
            lab.write("export", join(lines));
            ["sh verify.sh export k.pub", "outgate log verify export --key k.pub"]
                .map(|check| lab.sh(check).status.code())
        };

        let labels = json!({"labels": {"event": "run_end", "prev": "\\ %s $(id) `id` é", "sig": "*"}});
        let mut first = Log::start("r", "00000001", Some(&key), labels);
        let lines = first.tunnel("github.com:443", 1, 2).refuse("a.test:443").end().lines.clone();
        let second =
            Log::start("r", "00000002", Some(&key), json!({"previous": first.head()})).end().lines.clone();
        assert_eq!(both(&lines), [Some(0); 2]);
        assert_eq!(both(&[&lines[..], &second].concat()), [Some(0); 2]);

        let edited: Vec<_> = lines.iter().map(|line| line.replace("a.test", "b.test")).collect();
        let padded = [&lines[..5], &[lines[5].replace("==\"}", "==\",\"more\":\"x\"}")]].concat();
        let (foreign, unsigned) =
            (Log::signed("r", &other).end().lines.clone(), Log::new("r").end().lines.clone());
        let (rewritten, appended) = (rechain(&edited), first.refuse("late.test:443").lines.clone());
        for forgery in [
            &edited[..],
            &rewritten,
            &padded,
            &appended,
            &lines[1..],
            &lines[..5],
            &second,
            &foreign,
            &unsigned,
            &[],
        ] {
            assert_eq!(both(forgery), [Some(1); 2], "{forgery:?}");
        }
    });
}

/// The engine cuts a long line into chunks, and `--timestamps` stamps each.
#[test]
#[ignore = "lab"]
fn a_log_survives_podman_logs() {
    lab::run(lab::PODMAN, |lab| {
        let mut log = Log::start("r", "00000001", None, json!({"labels": {"long": "a word ".repeat(6000)}}));
        for _ in 0..200 {
            log.tunnel("github.com:443", 1, 2);
        }
        let root = lab.busybox_root("root");
        lab.write("root/log.jsonl", log.end().text());
        let image = lab.import_image(Command::new("podman"), "logger", &root, &[]);
        let container =
            format!("--name proxy --network none --log-driver k8s-file --log-opt path=$PWD/k8s.log {image}");
        lab.sh(&format!("podman run -d {container} /bin/cat /log.jsonl; podman wait proxy")).success();

        for collect in [
            "podman logs proxy",
            "podman logs --timestamps proxy",
            "podman logs -t --names proxy",
            "cat k8s.log",
        ] {
            let exported = lab.sh(&format!("{collect} 2>&1 | outgate log export - --run r")).success();
            assert!(exported.stdout == log.text(), "{collect}: {}", exported.stderr);
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_page_filters_prints_and_keeps_text_as_text_in_chromium() {
    const MARKUP: &str = "<img src=http://leak.example.test/ onerror=document.title='run'>";
    lab::run(&["chromium"], |lab| {
        let leak = lab.http("leak.example.test", |_| Response::ok(""));
        let mut log = Log::start("r", "00000001", None, json!({"labels": {"note": MARKUP}}));
        for _ in 0..3000 {
            log.tunnel("github.com:443", 1, 2);
        }
        log.refuse("a.test:443").refuse("b.test:443").refuse(&format!("{MARKUP}:443")).end();
        lab.write("log.jsonl", log.text());
        lab.sh("outgate log export log.jsonl --run r --out report.html").success();

        // The page allows no script but its own, so a second page works its controls.
        lab.write("driver.html", include_str!("evidence/driver.html"));
        lab.write("driver.js", include_str!("evidence/driver.js"));
        let dom = chromium(lab, &["--allow-file-access-from-files", "--dump-dom"], "driver.html").stdout;
        let seen = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>")).unwrap().0;
        let seen: Value = serde_json::from_str(seen).unwrap_or_else(|error| panic!("{error}: {dom}"));
        assert_has(
            &seen,
            json!({"title": "Egress report: run r", "images": 0, "sideways": false, "controls": true}),
        );
        assert_eq!(seen["visible"], json!([1003, 3, 1, 0, 1003]));
        assert_eq!(seen["status"], "Filtered by deny, b.test: 1 of 1003 rows.");
        assert!(seen["condensed"].as_str().unwrap().contains("shows 1,003 of them"));

        chromium(lab, &["--print-to-pdf=report.pdf"], "report.html");
        assert!(fs::read(lab.path("report.pdf")).unwrap().starts_with(b"%PDF"));
        assert!(leak.connections().is_empty());

        lab.write("control.html", MARKUP);
        chromium(lab, &["--dump-dom"], "control.html");
        assert!(!leak.connections().is_empty(), "the markup would not have shown itself");
    });
}

/// With `OUTGATE_SCREENSHOT=$PWD/docs/images/report.png`, this takes its time and saves the README's picture.
#[test]
#[ignore = "lab"]
fn the_page_of_a_sealed_run_has_its_proofs_exceptions_and_policy() {
    const POLICY: &str = "
        environments:
          analysis:
            presets: [anthropic, github, osv]
            exceptions:
              - {host: mirror.corp.example, addresses: [10.200.0.0/24], ports: [80],
                 owner: platform-team, reason: internal package mirror, expires: 2999-01-31}
            limits: {upload: 50MiB}
    ";
    const WORK: &str = r#"
        get() { curl -s -o /dev/null --noproxy '' "$@"; sleep "$PAUSE"; }
        ask() { head -c "$1" /dev/zero | get https://api.anthropic.com/ --data-binary @-; }
        get https://github.com/ https://codeload.github.com/
        for package in 1 2 3; do get "http://mirror.corp.example/$package/[1-$package]"; done
        for turn in 1 2 3 4 5 6 7 8 9; do
            ask $((turn * 9000)) & [ $((turn % 3)) = 1 ] && get https://api.osv.dev/ -d query; wait
            [ $turn = 4 ] && get https://telemetry.example.net/ && get https://telemetry.example.net/
            [ $turn = 7 ] && get http://10.200.0.1:8200/ && get https://g1thub.com/
            ask $((turn * 4000))
        done"#;
    lab::run(&["chromium", "curl"], |lab| {
        let hosts = [
            ("api.anthropic.com", 9_000),
            ("github.com", 260_000),
            ("codeload.github.com", 2_900_000),
            ("api.osv.dev", 41_000),
        ];
        let _origins = hosts.map(|(host, size)| lab.https(host, move |_| Response::ok(vec![0; size])));
        let _mirror = lab.in_world(|| {
            Origin::at(format!("{}:80", lab::PRIVATE_V4)).http(|_| Response::ok(vec![0; 310_000]))
        });
        lab.dns.set("mirror.corp.example", &[lab::PRIVATE_V4.parse::<std::net::IpAddr>().unwrap()]);
        lab.trust_ca();
        let screenshot = std::env::var("OUTGATE_SCREENSHOT").ok();
        lab.write("policy.yaml", support::dedent(POLICY));
        lab.write("work.sh", WORK.replace("$PAUSE", if screenshot.is_some() { "1" } else { "0" }));
        let script = r#"
            outgate keygen key && lab=$PWD
            mount -t tmpfs none /srv && mkdir /srv/app && cp work.sh /srv/app && cd /srv/app
            outgate exec -c "$lab/policy.yaml" --run audit-7 --label ticket=SEC-41 --log-dir "$lab/log" --key "$lab/key" -- sh work.sh
            cd "$lab" && outgate log export log --run audit-7 --key key.pub --out report.html"#;
        lab.sh(script).success();

        let page = chromium(lab, &["--dump-dom"], "report.html").says("<strong>Verified</strong>");
        let page = page.says("Before the run").says("After the run").never_says("did not hold");
        page.says("<td>internal package mirror</td>")
            .says("preset:github:")
            .says("takes uploads")
            .says("Look-alike");
        if let Some(path) = screenshot {
            chromium(
                lab,
                &[&format!("--screenshot={path}"), "--window-size=1168,1476", "--hide-scrollbars"],
                "report.html",
            );
        }
    });
}

/// Runs a page's `sh` blocks as one script, in the folder `example`. Each line of its `text` blocks must be among what that
/// prints, apart from spacing and from the figures that vary from run to run.
fn run_example(lab: &Lab, page: &str) -> Ran {
    let blocks = |language: &str| -> String {
        page.split(&format!("```{language}\n"))
            .skip(1)
            .map(|rest| rest.split_once("```").unwrap().0)
            .collect()
    };
    lab.trust_ca();
    let ran = lab.sh(&format!("mkdir example; cd example\n{}", blocks("sh"))).success();

    let varying = Regex::new(r"[\d.]+ (Ki)?B|\d+ (records|lines)|(line|seq|chain) \w+|\d{4}-\S+Z").unwrap();
    let shape = |line: &str| varying.replace_all(line, "#").split_whitespace().collect::<Vec<_>>().join(" ");
    let printed: Vec<String> = ran.stdout.lines().chain(ran.stderr.lines()).map(shape).collect();
    for line in blocks("text").lines().filter(|line| !line.is_empty()) {
        assert!(
            printed.contains(&shape(line)),
            "the page shows\n{line}\nbut the commands print\n{}{}",
            ran.stdout,
            ran.stderr
        );
    }
    ran
}

fn chromium(lab: &Lab, flags: &[&str], page: &str) -> Ran {
    let mut command = Command::new("chromium");
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--window-size=1200,900",
    ]);
    command.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
    command.arg(format!("--user-data-dir={}", lab.path("chromium").display()));
    if rustix::process::geteuid().is_root() {
        command.arg("--no-sandbox");
    }
    command.args(flags).arg(format!("file://{}", lab.path(page).display())).current_dir(lab.path(""));
    command.run_within(std::time::Duration::from_secs(300), b"").success()
}
