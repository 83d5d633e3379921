//! Out of descriptors, and so of pipes.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use rustix::process::Resource;

use crate::gauges::{descriptors, readings, set_limit};
use crate::site::{ECHO, Site, assert_log_is_whole};
use crate::support::*;

const LIMIT: usize = 256;

#[test]
fn clients_cannot_take_the_descriptors_that_control_and_the_log_need() {
    let site = Site::new();
    let launcher = format!(r#"ulimit -n {LIMIT}; exec "$@""#);
    let top = "timeouts: {head: 10m}\nlog: {dir: log, segment: 64KiB}";
    let mut proxy = site.proxy(top, "").through(&["sh", "-c", &launcher, "sh"]).start();
    let address = proxy.address();
    let mut first = site.tunnel(&proxy);

    let tunnels: Vec<_> = (0..LIMIT / 2).map_while(|_| site.try_tunnel(address, ECHO).ok()).collect();
    assert!((LIMIT / 8..LIMIT / 2).contains(&tunnels.len()), "{} tunnels opened", tunnels.len());
    let silent: Vec<_> = (0..LIMIT).map(|_| TcpStream::connect(address).unwrap()).collect();

    assert_does_not_spin(&proxy);
    first.assert_echoes("still here");
    let run = proxy.start_run(json!({"env": "default"}));
    proxy.api("DELETE", &format!("/v1/runs/{}", run.id), "").assert_status(200);
    assert_has(&proxy.hang_up(), json!({"action": "reload"}));
    proxy.record(json!({"reason": "RESOURCE_LIMIT_EXCEEDED", "limit": "descriptors"}));

    drop((first, tunnels, silent));
    wait_until("a tunnel to open again", || site.try_tunnel(address, ECHO).is_ok());
    assert_log_is_whole(&mut proxy);
}

#[test]
fn with_no_descriptor_at_all_it_backs_off_copies_without_pipes_and_recovers() {
    let site = Site::new();
    let mut proxy = site.proxy("", "").start();
    let mut tunnel = site.tunnel(&proxy);
    let before = descriptors(&proxy);

    set_limit(&proxy, Resource::Nofile, Some(3));
    let mut waiting = proxy.client();
    assert_does_not_spin(&proxy);
    let (bulk, mut writer) = (noise(8 << 20), tunnel.socket().try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&bulk).unwrap());
        assert!(tunnel.receive(bulk.len()) == bulk);
    });
    assert!(descriptors(&proxy) <= before);
    drop((tunnel, writer));
    proxy.record(json!({"event": "close", "reason": "CLOSED"}));

    set_limit(&proxy, Resource::Nofile, None);
    waiting.get(&site.url(), "").assert_status(200);
    assert_log_is_whole(&mut proxy);
}

/// A busy machine can only lower the reading, so this cannot fail by chance.
#[track_caller]
fn assert_does_not_spin(proxy: &Proxy) {
    let before = readings(proxy).cpu_seconds().unwrap();
    thread::sleep(Duration::from_secs(2));
    let used = readings(proxy).cpu_seconds().unwrap() - before;
    assert!(used < 0.4, "used {used} s of CPU in 2 s of waiting");
}
