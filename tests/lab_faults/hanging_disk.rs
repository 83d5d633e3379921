//! The log's disk hangs, as a lost network mount does. A frozen ext4 image stands in for it.

use std::io::Write;
use std::thread;
use std::time::Duration;

use crate::disk::log_on_ext4;
use crate::outage::assert_stops_and_recovers;
use crate::site::{ECHO, Site, assert_log_is_whole, await_readiness};
use crate::support::lab::Lab;
use crate::support::proxy::Setup;
use crate::support::*;

const NEEDS: &[&str] = &["mkfs.ext4", "fsfreeze"];

/// Thawed on drop, since not even SIGKILL ends a process that waits for it.
struct Frozen<'a>(&'a Lab);

impl<'a> Frozen<'a> {
    fn new(lab: &'a Lab) -> Self {
        lab.sh("mountpoint disk && fsfreeze --freeze disk").success();
        Self(lab)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.sh("fsfreeze --unfreeze disk");
    }
}

fn start_on_a_disk(lab: &Lab, setup: Setup) -> Proxy {
    log_on_ext4(lab, &setup);
    setup.start()
}

#[test]
#[ignore = "lab"]
fn with_sync_traffic_stops_while_the_disk_hangs() {
    lab::run(NEEDS, |lab| {
        let site = Site::new();
        let mut proxy = start_on_a_disk(lab, site.proxy("log: {dir: log, sync: true}", ""));
        let frozen = std::cell::Cell::new(None);
        assert_stops_and_recovers(&site, &proxy, || frozen.set(Some(Frozen::new(lab))), || frozen.set(None));
        assert_log_is_whole(&mut proxy);
    });
}

#[test]
#[ignore = "lab"]
fn without_sync_a_request_waits_for_the_disk_and_does_not_go_out() {
    lab::run(NEEDS, |lab| {
        let site = Site::new();
        let mut proxy = start_on_a_disk(lab, site.proxy("", ""));
        let mut tunnel = proxy.tunnel(&site.echo.authority(ECHO));
        let hello = Hello::new(ECHO).bytes();

        let frozen = Frozen::new(lab);
        tunnel.write_all(&hello).unwrap();
        // Nothing is to happen, so there is nothing to poll for.
        thread::sleep(Duration::from_secs(2));
        assert_eq!(site.echo.connections()[0].bytes_in, 0);
        drop(frozen);

        wait_until("the hello to arrive", || site.echo.connections()[0].bytes_in == hello.len() as u64);
        drop(tunnel);
        await_readiness(&proxy, 200);
        site.assert_served(&proxy);
        assert_log_is_whole(&mut proxy);
    });
}
