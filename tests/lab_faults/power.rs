//! Power loss. The log lies on ext4 in an image file, and a copy of the image holds only what had
//! reached the device: what the machine would find after losing power.

use std::thread;

use crate::disk::log_on_ext4;
use crate::site::Site;
use crate::support::lab::Lab;
use crate::support::*;

const TUNNELS: usize = 20;

#[test]
#[ignore = "lab"]
fn with_sync_a_power_loss_keeps_every_decision_that_let_bytes_out() {
    lab::run(&["mkfs.ext4"], |lab| {
        assert_eq!(decisions_after_power_loss(lab, true), TUNNELS);
    });
}

/// The control: it shows that the copy does lose what was not flushed.
#[test]
#[ignore = "lab"]
fn without_sync_a_power_loss_costs_the_last_records_and_it_starts_again() {
    lab::run(&["mkfs.ext4"], |lab| {
        // Some other program may flush every disk at just the wrong moment.
        assert!((0..3).any(|_| decisions_after_power_loss(lab, false) < TUNNELS));
    });
}

#[test]
#[ignore = "lab"]
fn requests_that_wait_together_share_one_flush() {
    lab::run(&["strace"], |_| {
        let site = Site::new();
        // Each flush takes half a second, as on a very slow disk.
        let strace =
            "strace -D -f --seccomp-bpf -o flushes -e trace=fdatasync -e inject=fdatasync:delay_exit=500ms";
        let proxy =
            site.proxy("log: {dir: log, sync: true}", "").through(&Vec::from_iter(strace.split(' '))).start();
        let flushes = || log::text(&proxy.path("flushes")).matches("fdatasync(").count();
        let before = flushes();

        let waiting: Vec<_> =
            (0..TUNNELS).map(|_| proxy.tunnel(&site.echo.authority("a.example.test"))).collect();
        let _open: Vec<_> = thread::scope(|scope| {
            let hello = |mut tunnel: Conn| {
                scope.spawn(move || {
                    tunnel.assert_echoes(Hello::new("a.example.test").bytes());
                    tunnel
                })
            };
            Vec::from_iter(waiting.into_iter().map(hello))
                .into_iter()
                .map(|client| client.join().unwrap())
                .collect()
        });
        let shared = flushes() - before;
        assert!((1..TUNNELS / 2).contains(&shared), "{shared} flushes for {TUNNELS} tunnels");
    });
}

/// Opens tunnels, cuts the power, starts again, and counts their decisions.
fn decisions_after_power_loss(lab: &Lab, sync: bool) -> usize {
    let site = Site::new();
    let setup = site.proxy(&format!("log: {{dir: log, sync: {sync}}}"), "").args(&["--run", "power"]);
    log_on_ext4(lab, &setup);
    let mut proxy = setup.start();
    let _open: Vec<_> = (0..TUNNELS).map(|_| site.tunnel(&proxy)).collect();

    proxy.kill();
    lab.sh("cp image found; umount disk; rm image; mount -o loop found disk").success();
    proxy.restart();
    let kept = proxy.records(json!({"event": "decision", "verdict": "allow"})).len();
    site.assert_served(&proxy);
    proxy.stop();
    proxy.command(&["log", "verify", "log"]).success();
    lab.sh("umount disk; rm found").success();
    kept
}
