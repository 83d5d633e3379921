//! DNS that is slow, silent, truncated, looping, changing or nonsense.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::site::Site;
use crate::support::dns::{A, Query, Transport};
use crate::support::*;

const BAD: &str = "bad.example.test";

#[test]
fn a_silent_name_fails_at_the_timeout() {
    let site = Site::new();
    let proxy = site.proxy("dns: {servers: ['$DNS'], timeout: 1s}", "").start();
    proxy.dns.answer(BAD, Answer::Silence);
    assert_fails(&site, &proxy);
}

#[test]
fn other_names_are_served_while_silent_ones_wait() {
    let site = Site::new();
    let proxy = site.proxy("dns: {servers: ['$DNS'], timeout: 10m}", "").start();
    proxy.dns.answer("*.silent.example.test", Answer::Silence);
    let _waiting: Vec<_> = (0..50)
        .map(|number| {
            let mut client = proxy.client();
            let authority = site.echo.authority(&format!("n{number}.silent.example.test"));
            client.send(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"));
            client
        })
        .collect();
    wait_until("the look-ups to start", || proxy.dns.names().len() == 50);
    site.assert_served(&proxy);
    assert_eq!(proxy.records(json!({"reason": "DNS_FAILED"})), [] as [Value; 0]);
}

#[test]
fn a_slow_answer_is_waited_for() {
    let (site, proxy) = scripted(|_| {
        thread::sleep(Duration::from_millis(400));
        loopback()
    });
    proxy.get(&site.web.url(BAD, "/")).assert_status(200);
}

#[test]
fn a_server_that_drops_aaaa_queries_still_serves() {
    let (site, proxy) = scripted(|query| if query.kind == A { loopback() } else { Answer::Silence });
    proxy.get(&site.web.url(BAD, "/")).assert_status(200);
}

#[test]
fn a_truncated_answer_is_asked_again_over_tcp() {
    let (site, proxy) =
        scripted(|query| if query.transport == Transport::Udp { Answer::Truncated } else { loopback() });
    proxy.get(&site.web.url(BAD, "/")).assert_status(200);
}

#[test]
fn an_answer_that_is_always_truncated_fails() {
    let (site, proxy) = scripted(|_| Answer::Truncated);
    assert_fails_alone(&site, &proxy);
}

#[test]
fn a_failing_server_fails_only_its_name() {
    let (site, proxy) = scripted(|_| Answer::ServFail);
    assert_fails_alone(&site, &proxy);
}

#[test]
fn a_loop_of_aliases_fails() {
    let (site, proxy) =
        scripted(|query| alias(if query.name == BAD { format!("other.{BAD}") } else { BAD.into() }));
    assert_fails_alone(&site, &proxy);
}

#[test]
fn an_endless_chain_of_aliases_fails() {
    let links = AtomicUsize::new(0);
    let (site, proxy) = scripted(move |_| alias(format!("n{}.{BAD}", links.fetch_add(1, SeqCst))));
    assert_fails_alone(&site, &proxy);
}

#[test]
fn a_changing_answer_is_judged_each_time_and_only_what_passed_is_dialled() {
    let answers = AtomicUsize::new(0);
    let (site, proxy) = scripted(move |query| {
        let inside = query.kind == A && answers.fetch_add(1, SeqCst) % 2 == 1;
        Answer::lasting(0, &[if inside { "127.0.0.2" } else { "127.0.0.1" }])
    });
    let canary = Origin::at(format!("127.0.0.2:{}", site.web.port())).echo();
    let mut reasons = std::collections::BTreeSet::new();
    wait_until("both answers to be met", || {
        reasons.insert(proxy.get(&site.web.url(BAD, "/")).phrase);
        reasons.len() == 2
    });
    assert_eq!(Vec::from_iter(reasons), ["ADDRESS_LOOPBACK", "From the origin"]);
    assert!(canary.connections().is_empty());
}

#[test]
fn nonsense_from_the_server_fails() {
    let site = Site::new();
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let dns = format!("dns: {{servers: ['{}'], timeout: 1s}}", server.local_addr().unwrap());
    let proxy = site.proxy(&dns, "").start();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = server.recv_from(&mut query) {
            // The right id, and an answer whose name points at itself.
            let header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0];
            server.send_to(&[&header[..], &[0xc0, 12], &noise(length)].concat(), client).ok();
        }
    });
    assert_fails(&site, &proxy);
}

/// `script` answers for `BAD` and the names below it. All others are healthy.
fn scripted(script: impl Fn(&Query) -> Answer + Send + Sync + 'static) -> (Site, Proxy) {
    let site = Site::new();
    let proxy = site.proxy("dns: {servers: ['$DNS'], timeout: 20s}", "").start();
    proxy.dns.script(move |query| if query.name.ends_with(BAD) { script(query) } else { loopback() });
    (site, proxy)
}

#[track_caller]
fn assert_fails(site: &Site, proxy: &Proxy) {
    proxy.connect(&site.echo.authority(BAD)).assert_refused(502, "DNS_FAILED");
    proxy.record(json!({"event": "decision", "host": BAD, "verdict": "error", "reason": "DNS_FAILED"}));
    assert!(site.echo.connections().is_empty());
}

#[track_caller]
fn assert_fails_alone(site: &Site, proxy: &Proxy) {
    assert_fails(site, proxy);
    let queries = proxy.dns.queries().len();
    assert!(queries <= 100, "one name cost {queries} queries");
    site.assert_served(proxy);
}

fn loopback() -> Answer {
    Answer::addresses(&["127.0.0.1"])
}

fn alias(name: String) -> Answer {
    Answer::Records { aliases: vec![name], addresses: Vec::new(), ttl: 300 }
}
