//! kill -9, torn lines, and two processes on one log folder.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::site::{Site, assert_log_is_whole};
use crate::support::*;

#[test]
fn every_tunnel_that_reached_an_origin_is_on_record_after_100_kills() {
    let site = Site::new();
    // Small segments, so that some kills fall near a roll.
    let mut proxy =
        site.proxy("log: {dir: log, segment: 64KiB}", "").signed().args(&["--run", "crash"]).start();
    let mut random = fastrand::Rng::with_seed(9);
    let names = AtomicUsize::new(0);
    for _ in 0..100 {
        let (address, dying, enough) =
            (proxy.address(), AtomicBool::new(false), names.load(SeqCst) + random.usize(5..16));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let host = || format!("t{}.example.test", names.fetch_add(1, SeqCst));
                    while !dying.load(SeqCst) {
                        // Those under way fail when the proxy dies.
                        site.try_tunnel(address, &host()).ok();
                    }
                });
            }
            wait_until("some tunnels to open", || names.load(SeqCst) >= enough);
            dying.store(true, SeqCst);
            proxy.kill();
        });
        proxy.restart();
    }
    proxy.kill();

    let allowed = proxy.records(json!({"event": "decision", "verdict": "allow"}));
    let recorded: HashSet<_> =
        allowed.iter().map(|record| Hello::new(record["host"].as_str().unwrap()).bytes()).collect();
    let reached: Vec<_> = site.echo.finished(1).into_iter().filter(|seen| seen.bytes_in > 0).collect();
    assert!(reached.len() >= 100);
    for seen in reached {
        assert!(recorded.contains(&seen.received), "unrecorded: {}", seen.received.escape_ascii());
    }
    assert_eq!(proxy.records(json!({"event": "control", "action": "restart"})).len(), 100);
    log::assert_chained(&proxy.log_text());
    proxy.command(&["log", "verify", "log", "--allow-open", "--key", "signing.key.pub"]).success();
    proxy.command(&["log", "verify", "log"]).exits(1);
}

#[test]
fn a_torn_line_is_cut_off_at_the_next_start_and_that_is_recorded() {
    let site = Site::new();
    let mut proxy = site.proxy("", "").args(&["--run", "torn"]).start();
    // The second is what a power loss can leave.
    for torn in [r#"{"v":1,"time":"2026-"#, &"\0".repeat(5000)] {
        proxy.get("http://no.test/").assert_refused(403, "HOST_NOT_ALLOWED");
        proxy.kill();
        File::options()
            .append(true)
            .open(proxy.path("log/torn.jsonl"))
            .unwrap()
            .write_all(torn.as_bytes())
            .unwrap();
        proxy.restart();
        proxy.record(json!({"action": "restart", "torn_bytes": torn.len(), "torn_sha256": log::hash(torn)}));
    }
    site.assert_served(&proxy);
    assert_log_is_whole(&mut proxy);
    log::assert_chained(&proxy.log_text());
    proxy.record(json!({"event": "run_end", "totals": {"allowed": 2, "denied": 2}}));
}

#[test]
fn a_crash_neither_revives_a_stopped_run_nor_refills_a_budget() {
    let site = Site::new();
    let mut proxy = site.proxy("", "clients: [], limits: {upload: 100KiB}").start();
    let [stopped, live] = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));
    proxy.api("DELETE", &format!("/v1/runs/{}", stopped.id), "").assert_status(200);
    let upload = |proxy: &Proxy| {
        let mut client = proxy.client();
        if client.connect(&site.echo.authority("a.example.test"), &live.authorization()).status == 200 {
            client.write_all(&[Hello::new("a.example.test").bytes(), noise(60 << 10)].concat()).ok();
            client.close_write().rest();
        }
    };
    for _ in 0..3 {
        upload(&proxy);
        proxy.kill();
        proxy.restart();
    }

    let sent: u64 = site.echo.finished(1).iter().map(|seen| seen.bytes_in).sum();
    // Each crash may give back 1% of the budget and 4 KiB.
    assert!((90 << 10..=110 << 10).contains(&sent), "{sent} bytes got out");
    assert_ne!(proxy.client().get(&site.url(), &stopped.authorization()).status, 200);
    assert!(site.web.connections().is_empty());
}

#[test]
fn a_second_process_cannot_take_a_run_that_is_being_written() {
    let site = Site::new();
    let mut first = site.proxy("", "").args(&["--run", "shared"]).start();
    let before = fs::read(first.path("log/shared.jsonl")).unwrap();

    let folder = first.log_dir().display().to_string();
    site.proxy("", "")
        .args(&["--run", "shared", "--log-dir", &folder])
        .run()
        .failure()
        .says("another outgate");
    assert_eq!(fs::read(first.path("log/shared.jsonl")).unwrap(), before);
    site.assert_served(&first);
    assert_log_is_whole(&mut first);
}

#[test]
fn two_processes_on_one_folder_never_write_to_one_file() {
    let site = Site::new();
    let mut first = site.proxy("", "").start();
    let run = first.start_run(json!({"env": "default", "id": "ours"}));
    let folder = first.log_dir().display().to_string();
    let without_control = ["sh", "-c", r#"sed -i /^control:/d policy.yaml; exec "$@""#, "sh"];
    let mut second = site.proxy("", "").through(&without_control).args(&["--log-dir", &folder]).start();

    for proxy in [&first, &second, &first, &second] {
        site.assert_served(proxy);
    }
    first.client().get(&site.url(), &run.authorization()).assert_status(200);
    second.client().get(&site.url(), &run.authorization()).assert_refused(407, "AUTH_FAILED");
    second.stop();
    assert_log_is_whole(&mut first);

    let files = log::files(&first.log_dir());
    assert_eq!(files.len(), 3);
    for file in files {
        log::assert_chained(&log::text(&file));
    }
}
