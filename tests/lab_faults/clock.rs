//! The wall clock jumps. libfaketime moves it for the proxy alone, and leaves the monotonic clock be.

use std::fs;

use jiff::{SignedDuration, Timestamp};

use crate::site::{Site, assert_log_is_whole};
use crate::support::proxy::Setup;
use crate::support::*;

#[test]
#[ignore = "lab"]
fn no_run_comes_back_to_life_and_no_record_changes_order() {
    lab::run(&[], |_| {
        let site = Site::new();
        let mut proxy = start_with_clock(site.proxy("", "").args(&["--run", "clock"]));
        let run = proxy.start_run(json!({"env": "default", "ttl": "1h"}));
        let request = |proxy: &Proxy| proxy.client().get(&site.url(), &run.authorization());
        request(&proxy).assert_status(200);

        set_clock(&proxy, "+2h");
        request(&proxy).assert_refused(403, "RUN_ENDED");
        set_clock(&proxy, "-2h");
        request(&proxy).assert_refused(403, "RUN_ENDED");
        proxy.record(json!({"event": "run_end", "run": run.id, "why": "expired"}));
        site.assert_served(&proxy);

        let records = log::parse(&log::text(&proxy.path("log/clock.jsonl")));
        let times: Vec<Timestamp> =
            records.iter().map(|record| record["time"].as_str().unwrap().parse().unwrap()).collect();
        assert!(times.is_sorted());
        assert!(
            *times.last().unwrap() > Timestamp::now() + SignedDuration::from_hours(1),
            "the clock did not jump"
        );

        proxy.kill();
        proxy.restart();
        request(&proxy).assert_refused(403, "RUN_ENDED");
        proxy.stop();
        proxy.command(&["log", "verify", "log"]).success();
        assert_eq!(site.web.requests().len(), 2);
    });
}

#[test]
#[ignore = "lab"]
fn setting_the_clock_back_does_not_lengthen_a_run_or_an_idle_tunnel() {
    lab::run(&[], |_| {
        let site = Site::new();
        let mut proxy = start_with_clock(site.proxy("", "limits: {idle: 3s}"));
        let before = proxy.start_run(json!({"env": "default", "ttl": "3s"}));
        let mut idle = site.tunnel(&proxy);
        set_clock(&proxy, "-10d");
        let after = proxy.start_run(json!({"env": "default", "ttl": "3s"}));

        for run in [before, after] {
            proxy.record(json!({"event": "run_end", "run": run.id, "why": "expired"}));
            proxy.client().get(&site.url(), &run.authorization()).assert_refused(403, "RUN_ENDED");
        }
        idle.assert_closed();
        let close = proxy.record(json!({"event": "close", "reason": "IDLE_TIMEOUT"}));
        assert!((2000..120_000).contains(&close["duration_ms"].as_u64().unwrap()), "{close}");
        assert_log_is_whole(&mut proxy);
    });
}

#[test]
#[ignore = "lab"]
fn a_jump_ahead_ends_exceptions_for_good_and_leaves_other_tunnels_open() {
    lab::run(&[], |_| {
        let (site, other) = (Site::new(), Origin::echo());
        let tomorrow = (Timestamp::now() + SignedDuration::from_hours(24)).to_string();
        let brief = exception("brief.test", &other).replace("2999-01-01", &format!("'{tomorrow}'"));
        let exceptions = [brief, exception("*.example.test", &site.echo)].join(", ");
        let policy = format!("environments: {{default: {{exceptions: [{exceptions}]}}}}");
        let proxy = start_with_clock(Proxy::with(&policy).resolve("*.test", &other));
        let (mut lasting, mut brief) =
            (site.tunnel(&proxy), crate::site::open_tunnel(&proxy, "brief.test", &other));

        set_clock(&proxy, "+10d");
        brief.assert_closed();
        set_clock(&proxy, "+0");
        proxy.connect(&other.authority("brief.test")).assert_refused(403, "EXCEPTION_EXPIRED");
        lasting.assert_echoes("still here");
    });
}

#[test]
#[ignore = "lab"]
fn going_back_and_forth_over_midnight_refills_a_daily_budget_only_once() {
    lab::run(&[], |_| {
        let site = Site::new();
        let proxy = start_with_clock(site.proxy("", "limits: {download: 200}"));
        let use_up = || {
            wait_until("the budget to be used up", || {
                site.try_tunnel(proxy.address(), "a.example.test").is_err()
            })
        };
        use_up();
        set_clock(&proxy, "+1d");
        wait_until("the new day's budget", || site.try_tunnel(proxy.address(), "a.example.test").is_ok());
        use_up();

        for offset in ["+0", "+1d"] {
            set_clock(&proxy, offset);
            // The day is turned at most once a second, which a run's expiry outlasts.
            let marker = proxy.start_run(json!({"env": "default", "ttl": "2s"}));
            proxy.record(json!({"event": "run_end", "run": marker.id}));
            proxy.get(&site.url()).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
        }
    });
}

fn start_with_clock(setup: Setup) -> Proxy {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    let library = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
    let clock = setup.dir().join("clock");
    setup
        .file("clock", "+0")
        .env("LD_PRELOAD", library.expect("this test needs the package libfaketime"))
        .env("FAKETIME_TIMESTAMP_FILE", clock)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .start()
}

/// `offset` is from the real time.
fn set_clock(proxy: &Proxy, offset: &str) {
    fs::rename(write(proxy.path("clock.new"), offset), proxy.path("clock")).unwrap();
}
