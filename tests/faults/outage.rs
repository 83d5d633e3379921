//! What must hold while the log cannot be written, whatever the cause.

use crate::gauges::MemoryWatch;
use crate::site::{Site, accounted, await_readiness};
use crate::support::*;

const REQUESTS: u64 = 500;

/// Calls `fail`, checks that traffic stops, calls `mend`, and checks that it starts again by itself.
#[track_caller]
pub fn assert_stops_and_recovers(site: &Site, proxy: &Proxy, fail: impl FnOnce(), mend: impl FnOnce()) {
    let mut open = site.tunnel(proxy);
    proxy.get(&site.url()).assert_status(200);
    proxy.record(json!({"event": "close"}));
    let memory = MemoryWatch::start(proxy);

    fail();
    // A disk can have room left in the file's last block.
    wait_until("a request to meet the fault", || proxy.get(&site.url()).status == 503);
    await_readiness(proxy, 503);
    assert_eq!(proxy.metric("outgate_log_failing", &[]), 1.0);
    proxy.scrape("/healthz").assert_status(200);

    let seen = || (proxy.dns.queries().len(), site.echo.connections().len(), site.web.requests().len());
    let before = seen();
    for number in 0..REQUESTS / 2 {
        let host = format!("new{number}.example.test");
        proxy.connect(&site.echo.authority(&host)).assert_refused(503, "LOG_UNAVAILABLE");
        proxy.get(&site.web.url(&host, "/")).assert_refused(503, "LOG_UNAVAILABLE");
    }
    open.assert_closed();
    assert_eq!(seen(), before, "look-ups, tunnels and requests");
    memory.assert_bounded();

    mend();
    await_readiness(proxy, 200);
    site.assert_served(proxy);
    proxy.record(json!({"event": "close", "host": crate::site::ECHO, "reason": "LOG_UNAVAILABLE"}));
    wait_until("the refusals to be counted", || {
        accounted(proxy, json!({"reason": "LOG_UNAVAILABLE"})).1 >= REQUESTS
    });
}
