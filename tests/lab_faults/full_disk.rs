//! The log's disk fills.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use crate::disk::log_on;
use crate::outage::assert_stops_and_recovers;
use crate::site::{Site, assert_log_is_whole, await_readiness};
use crate::support::lab::Lab;
use crate::support::proxy::Setup;
use crate::support::*;

/// A small tmpfs as a proxy's log folder.
struct Disk {
    filler: PathBuf,
}

impl Disk {
    fn under(lab: &Lab, setup: &Setup) -> Self {
        log_on(lab, setup, "mount -t tmpfs -o size=1m disk disk");
        Self { filler: lab.path("disk/filler") }
    }

    fn fill(&self) {
        let error = io::copy(&mut io::repeat(0), &mut File::create(&self.filler).unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(&self.filler).unwrap();
    }
}

#[test]
#[ignore = "lab"]
fn traffic_stops_while_the_disk_is_full() {
    lab::run(&[], |lab| {
        let site = Site::new();
        let setup = site.proxy("", "").signed();
        let disk = Disk::under(lab, &setup);
        let mut proxy = setup.start();
        assert_stops_and_recovers(&site, &proxy, || disk.fill(), || disk.make_room());
        assert_log_is_whole(&mut proxy);
        proxy.command(&["log", "verify", "log", "--key", "signing.key.pub"]).success();
    });
}

#[test]
#[ignore = "lab"]
fn it_does_not_start_on_a_full_disk() {
    lab::run(&[], |lab| {
        let site = Site::new();
        let setup = site.proxy("", "");
        let disk = Disk::under(lab, &setup);
        disk.fill();
        setup.run().failure().says("No space left").never_says("outgate: ready");

        disk.make_room();
        let mut proxy = setup.start();
        site.assert_served(&proxy);
        assert_log_is_whole(&mut proxy);
    });
}

#[test]
#[ignore = "lab"]
fn a_crash_on_a_full_disk_leaves_a_log_that_goes_on() {
    lab::run(&[], |lab| {
        let site = Site::new();
        let setup = site.proxy("", "").args(&["--run", "full"]);
        let disk = Disk::under(lab, &setup);
        let mut proxy = setup.start();
        site.assert_served(&proxy);
        disk.fill();
        wait_until("a request to meet the fault", || proxy.get(&site.url()).status == 503);
        proxy.kill();

        disk.make_room();
        proxy.restart();
        site.assert_served(&proxy);
        proxy.stop();
        proxy.command(&["log", "verify", "log"]).success();
        let allowed = proxy.records(json!({"verdict": "allow", "method": "GET"})).len();
        assert_eq!(allowed, site.web.requests().len());
    });
}

#[test]
#[ignore = "lab"]
fn a_stop_and_a_suspension_on_a_full_disk_hold_and_outlast_a_restart() {
    lab::run(&[], |lab| {
        let site = Site::new();
        let setup = site.proxy("", "");
        let disk = Disk::under(lab, &setup);
        let mut proxy = setup.start();
        let run = proxy.start_run(json!({"env": "default"}));
        disk.fill();
        assert!(proxy.api("POST", "/v1/runs", json!({"env": "default"})).status >= 500);
        proxy.api("DELETE", &format!("/v1/runs/{}", run.id), "");
        proxy.api("POST", "/v1/environments/default/suspend", "");

        disk.make_room();
        await_readiness(&proxy, 200);
        for _ in 0..2 {
            proxy.client().get(&site.url(), &run.authorization()).assert_refused(403, "RUN_ENDED");
            proxy.get(&site.url()).assert_refused(403, "ENVIRONMENT_SUSPENDED");
            assert_log_is_whole(&mut proxy);
            proxy.restart();
        }
        assert!(site.web.connections().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn a_full_disk_does_not_let_a_crash_refill_a_budget() {
    lab::run(&[], |lab| {
        let site = Site::new();
        let setup = site.proxy("", "limits: {upload: 1MiB}");
        let disk = Disk::under(lab, &setup);
        let mut proxy = setup.start();
        let spend = |mut tunnel: Conn| {
            let mut piece = [0; 4096];
            while tunnel
                .write_all(&piece)
                .and_then(|()| io::Read::read_exact(&mut tunnel, &mut piece))
                .is_ok()
            {}
        };
        let tunnel = site.tunnel(&proxy);
        disk.fill();
        spend(tunnel);
        proxy.kill();

        disk.make_room();
        proxy.restart();
        site.try_tunnel(proxy.address(), crate::site::ECHO).map(spend).ok();
        let sent: u64 = site.echo.finished(1).iter().map(|seen| seen.bytes_in).sum();
        assert!((1000 << 10..=1040 << 10).contains(&sent), "{sent} bytes got out");
    });
}
