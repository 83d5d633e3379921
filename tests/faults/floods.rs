//! One client that stalls connections, floods refusals, or asks for endless names.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::time::Instant;

use crate::gauges::{MemoryWatch, descriptors};
use crate::site::{Site, accounted, assert_log_is_whole};
use crate::support::*;

/// How many of a client's connections over its limit may wait for a 429.
const WAITING: usize = 64;
/// How many refusals over a limit get a decision of their own, each second.
const RECORDED_PER_SECOND: u64 = 10;

#[test]
fn a_client_that_stalls_10000_connections_holds_only_its_share() {
    const LIMIT: usize = 50;
    let site = Site::new();
    let mut proxy = site.proxy("timeouts: {head: 10m}", &format!("limits: {{connections: {LIMIT}}}")).start();
    let (memory, address, descriptors_before) =
        (MemoryWatch::start(&proxy), proxy.address(), descriptors(&proxy));

    let mut open = Vec::new();
    for batch in 0..100 {
        for _ in 0..100 {
            let mut socket = TcpStream::connect(address).unwrap();
            socket.write_all(b"CONNECT ").ok();
            socket.set_nonblocking(true).unwrap();
            open.push(socket);
        }
        wait_until("connections over the limit to be closed", || {
            open.retain(|socket| {
                socket.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            });
            open.len() <= LIMIT + WAITING
        });
        if batch % 20 == 19 {
            site.assert_neighbour_served(&proxy);
        }
    }
    assert!(open.len() >= LIMIT);
    memory.assert_bounded();

    drop(open);
    wait_until("descriptors to be given back", || descriptors(&proxy) <= descriptors_before);
    site.assert_served(&proxy);
    assert_log_is_whole(&mut proxy);
    let (decisions, suppressed) = accounted(&proxy, json!({}));
    assert_eq!(decisions + suppressed, 10_000 + 5 + 2);
    assert!(decisions < 2000, "{decisions} decisions");
}

#[test]
fn a_connection_over_the_limit_is_told_so() {
    let site = Site::new();
    let proxy = site.proxy("", "limits: {connections: 2}").start();
    let held = [site.tunnel(&proxy), site.tunnel(&proxy)];
    proxy.get(&site.url()).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
    proxy.record(json!({"event": "decision", "limit": "connections"}));
    site.assert_neighbour_served(&proxy);
    drop(held);
    wait_until("the slots to be free", || proxy.get(&site.url()).status == 200);
}

#[test]
fn a_flood_of_refusals_grows_the_log_at_a_bounded_rate_and_is_counted_exactly() {
    assert_flood_is_bounded(|client| client.connect("no.test:443", ""));
}

#[test]
fn a_flood_of_malformed_requests_is_bounded_too() {
    assert_flood_is_bounded(|client| client.exchange("\x01 nonsense\r\n\r\n"));
}

#[test]
fn a_flood_of_wrong_tokens_is_bounded_too() {
    let guess = format!("Proxy-Authorization: {}\r\n", basic("run:guess"));
    assert_flood_is_bounded(|client| client.connect("no.test:443", &guess));
}

#[test]
fn endless_new_names_reach_dns_no_faster_than_the_rate_limit() {
    let names = std::cell::Cell::new(0);
    let site = Site::new();
    let (proxy, admitted) = flood(&site, |client| {
        let host = format!("n{}.absent.example.test", names.replace(names.get() + 1));
        client.connect(&site.echo.authority(&host), "")
    });
    // One more is the neighbour's.
    assert!((50..=admitted + 1).contains(&(proxy.dns.names().len() as u64)));
}

#[test]
fn past_the_log_limit_requests_are_refused_and_only_counted() {
    const REQUESTS: u64 = 1000;
    let site = Site::new();
    let mut proxy = site.proxy("", "limits: {log: 64KiB}").start();
    let [noisy, quiet] = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));
    for _ in 1..REQUESTS {
        assert_ne!(proxy.client().connect("no.test:443", &noisy.authorization()).status, 200);
    }
    proxy.client().get(&site.url(), &noisy.authorization()).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
    assert!(site.web.connections().is_empty());
    proxy.client().get(&site.url(), &quiet.authorization()).assert_status(200);

    assert_log_is_whole(&mut proxy);
    let (decisions, suppressed) = accounted(&proxy, json!({"run": noisy.id}));
    assert_eq!(decisions + suppressed, REQUESTS);
    assert!(decisions < 250, "{decisions} decisions");
    proxy.record(json!({"event": "suppressed", "run": noisy.id, "limit": "log"}));
}

#[test]
fn runs_that_ask_for_silent_names_do_not_use_up_everyones_look_ups() {
    let site = Site::new();
    let proxy = site.proxy("dns: {servers: ['$DNS'], timeout: 10m}", "").start();
    proxy.dns.answer("*.silent.example.test", Answer::Silence);
    let (address, before) = (proxy.address(), descriptors(&proxy));
    let waiting: Vec<_> = (0..400)
        .map(|number| {
            let authority = site.echo.authority(&format!("n{number}.silent.example.test"));
            let mut socket = TcpStream::connect(address).unwrap();
            socket
                .write_all(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n").as_bytes())
                .unwrap();
            socket
        })
        .collect();
    wait_until("the requests to be accepted", || descriptors(&proxy) >= before + waiting.len());
    site.assert_neighbour_served(&proxy);
    let names = proxy.dns.names().len();
    assert!(names < waiting.len(), "one client had all its {names} look-ups under way at once");
}

fn assert_flood_is_bounded(request: impl Fn(&mut Conn) -> Response) {
    let site = Site::new();
    flood(&site, request);
    assert!(site.echo.connections().is_empty());
}

/// Sends requests that all fail, far over the rate limit. Returns the most that it could have admitted.
fn flood(site: &Site, request: impl Fn(&mut Conn) -> Response) -> (Proxy, u64) {
    const RATE: u64 = 10;
    const BURST: u64 = 5 * RATE;
    const REQUESTS: u64 = 2000;
    let mut proxy = site.proxy("", &format!("limits: {{requests_per_second: {RATE}}}")).start();
    proxy.dns.answer("*.absent.example.test", Answer::NxDomain);
    let (memory, address, started) = (MemoryWatch::start(&proxy), proxy.address(), Instant::now());
    for _ in 0..REQUESTS {
        assert!(request(&mut Conn::open(address)).status >= 400);
    }
    let seconds = started.elapsed().as_secs() + 2;
    site.assert_neighbour_served(&proxy);
    memory.assert_bounded();
    assert_log_is_whole(&mut proxy);

    let (decisions, suppressed) = accounted(&proxy, json!({}));
    assert_eq!(decisions + suppressed, REQUESTS + 1);
    let admitted = BURST + RATE * seconds;
    assert!(decisions <= admitted + RECORDED_PER_SECOND * seconds, "{decisions} decisions in {seconds} s");
    assert!(proxy.records(json!({"event": "suppressed"})).len() as u64 <= 2 * seconds);
    proxy.record(json!({"event": "run_end", "totals": {"suppressed": suppressed}}));
    (proxy, admitted)
}
