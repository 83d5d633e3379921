//! Many reloads under load.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::gauges::{descriptors, readings};
use crate::site::{Site, assert_log_is_whole};
use crate::support::*;

const RELOADS: usize = 1000;

/// Sets a flag when dropped, so that clients stop even if the test fails.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn each_request_meets_one_whole_policy_through_1000_reloads() {
    let site = Site::new();
    // One policy opens left.test and the other right.test. A name from one with the address guard of
    // the other would give ADDRESS_LOOPBACK.
    let exceptions = ["*.example.test", "left.test"].map(|host| exception(host, &site.echo)).join(", ");
    let ballast: String = (0..200).map(|number| format!("host{number}.ballast.test\n")).collect();
    let mut proxy = Proxy::with(&format!(
        "environments: {{default: {{allowlists: [ballast], exceptions: [{exceptions}]}}}}"
    ))
    .file("ballast", ballast)
    .resolve("*.test", &site.echo)
    .start();
    let left = fs::read_to_string(proxy.path("policy.yaml")).unwrap();
    let right = left.replace("left.test", "right.test");
    // Each bad one would allow both names, if any part of it were applied.
    let both = left.replace("left.test", "*.test");
    let policies = [both.replace("[ballast]", "[missing]"), right, both + "unknown: 1\n", left];

    let mut kept = site.tunnel(&proxy);
    let (descriptors_before, address, done) = (descriptors(&proxy), proxy.address(), AtomicBool::new(false));
    let mut memory = Vec::new();
    thread::scope(|scope| {
        let _stop = Raise(&done);
        for host in ["left.test", "right.test"] {
            let (site, done) = (&site, &done);
            scope.spawn(move || {
                while !done.load(SeqCst) {
                    site.try_tunnel(address, host).ok();
                    thread::sleep(Duration::from_millis(10));
                }
            });
        }
        for (number, policy) in (1..=RELOADS).zip(policies.iter().cycle()) {
            write(proxy.path("policy.yaml"), policy);
            proxy.signal(Signal::HUP);
            wait_until("the reload", || proxy.metric("outgate_reloads_total", &[]) == number as f64);
            kept.assert_echoes("still here");
            memory.push(readings(&proxy).anonymous_kib().unwrap());
        }
    });

    let growth = memory[RELOADS - 1] - memory[RELOADS / 5];
    assert!(growth < 8192.0, "grew by {growth} KiB");
    wait_until("descriptors to be given back", || descriptors(&proxy) <= descriptors_before);
    drop(kept);
    assert_log_is_whole(&mut proxy);

    let reloads = proxy.records(json!({"event": "policy"}));
    let failed = reloads.iter().filter(|record| record["action"] == "reload_failed").count();
    assert_eq!((reloads.len(), failed), (RELOADS, RELOADS / 2));
    let [right, left] = [1, 3].map(|index| &reloads[index]["policy"]);
    let line = |policy: &Value, host: &Value, reason: &Value| format!("{policy} {host} {reason}");
    let outcomes: BTreeSet<_> = (proxy.records(json!({"event": "decision"})).iter())
        .filter(|record| record["host"] != crate::site::ECHO)
        .map(|record| line(&record["policy"], &record["host"], &record["reason"]))
        .collect();
    let expected = [
        (left, "left.test", "ALLOWED_BY_EXCEPTION"),
        (left, "right.test", "HOST_NOT_ALLOWED"),
        (right, "left.test", "HOST_NOT_ALLOWED"),
        (right, "right.test", "ALLOWED_BY_EXCEPTION"),
    ];
    assert_eq!(
        outcomes,
        expected.map(|(policy, host, reason)| line(policy, &json!(host), &json!(reason))).into()
    );
}

#[test]
fn a_tunnel_that_waits_out_a_reload_before_its_hello_meets_the_new_policy() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let mut waiting = proxy.tunnel(&site.echo.authority("late.example.test"));
    let policy = fs::read_to_string(proxy.path("policy.yaml")).unwrap();
    let reload = proxy.reload(&policy.replace("exceptions:", "deny: [late.example.test], exceptions:"));

    std::io::Write::write_all(&mut waiting, &Hello::new("late.example.test").bytes()).ok();
    waiting.rest();
    assert_eq!(site.echo.finished(1)[0].bytes_in, 0);
    let refusal = proxy.record(json!({"event": "decision", "host": "late.example.test"}));
    assert_has(&refusal, json!({"reason": "HOST_DENIED", "policy": reload["policy"]}));
    site.assert_served(&proxy);
}
