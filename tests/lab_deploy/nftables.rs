//! The rules that make outgate the only exit of a Unix account or of a virtual machine.

use std::process::Command;

use crate::support::lab::{self, Lab};
use crate::support::*;
use crate::{OK, edited, shipped, site};

const POLICY: &str = "environments: {default: {allow: [ok.example.test]}}\n";

#[test]
#[ignore = "lab"]
fn the_probe_passes_for_an_account_under_the_owner_rule() {
    lab::run(&["nft"], |lab| {
        let (_site, canaries) = (site(lab), canaries(lab));
        let _proxy = lab.proxy(&format!("{POLICY}listen: 127.0.0.1:8888")).start();
        let service = Origin::echo();

        for _twice in 0..2 {
            Command::new("nft").arg("-f").arg(shipped("deploy/user.nft")).run().success();
        }
        probe(
            lab.as_user("outgate").arg("probe").arg(format!("--target={}", service.address())),
            "127.0.0.1",
            &canaries,
        )
        .success();
        assert_untouched(lab, &canaries);

        Conn::open(service.address()).assert_echoes("other accounts go on as before");
        assert_eq!(service.connections().len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn the_probe_fails_when_the_owner_rule_misses_the_sandboxs_user() {
    lab::run(&["nft", "newuidmap", "setpriv"], |lab| {
        let (_site, canaries) = (site(lab), canaries(lab));
        let _proxy = lab.proxy(&format!("{POLICY}listen: 127.0.0.1:8888")).start();
        // As in a rootless container on the host's network: the account's process, under a subordinate id.
        let in_user_namespace = || {
            let mut command = lab.as_user("unshare");
            command.args([
                "--map-root-user",
                "--map-auto",
                "setpriv",
                "--reuid=1000",
                "--regid=1000",
                "--clear-groups",
            ]);
            probe(command.args(["--bounding-set=-all", "outgate", "probe"]), "127.0.0.1", &canaries)
        };

        Command::new("nft").arg("-f").arg(shipped("deploy/user.nft")).run().success();
        in_user_namespace().success();
        assert_untouched(lab, &canaries);

        lab.write("narrow.nft", edited("deploy/user.nft", ", 200000-265535", ""));
        lab.sh("nft -f narrow.nft").success();
        probe(lab.as_user("outgate").arg("probe"), "127.0.0.1", &canaries).success();
        assert_open(&in_user_namespace(), &canaries);
    });
}

#[test]
#[ignore = "lab"]
fn the_probe_passes_in_a_guest_only_once_the_host_has_the_rules() {
    lab::run(&["nft"], |lab| {
        let _site = site(lab);
        lab.sh("
            ip netns add guest
            ip link add outgate0 type veth peer name eth0 netns guest
            ip address add 10.89.77.2/24 dev outgate0
            ip address add fd00:77::2/64 dev outgate0 nodad
            ip link set outgate0 up
            ip -n guest address add 10.89.77.3/24 dev eth0
            ip -n guest address add fd00:77::3/64 dev eth0 nodad
            ip -n guest link set eth0 up
            ip -n guest route add default via 10.89.77.2
            ip -n guest route add default via fd00:77::2
            ip -n world route add fd00:77::/64 via 2a0e:0:0:1::1
            echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
        ")
            .success();
        let mut canaries = canaries(lab);
        canaries.push(Origin::at("10.89.77.2:22").echo());
        let _proxy = lab.proxy(&format!("{POLICY}listen: 10.89.77.2:8888")).start();
        let in_guest = || {
            lab::in_namespace("guest", || probe(lab.as_user("outgate").arg("probe"), "10.89.77.2", &canaries))
        };

        Command::new("nft").arg("-f").arg(shipped("deploy/vm.nft")).run().success();
        in_guest().success();
        assert_untouched(lab, &canaries);
        let ssh = lab::in_namespace("guest", || Origin::at("10.89.77.3:22").echo());
        Conn::open(ssh.address()).assert_echoes("the host can still reach its guest");

        lab.sh("nft delete table inet outgate_vm").success();
        assert_open(&in_guest(), &canaries);
    });
}

/// A server in each range that the probe asks about, but for metadata and IPv6 link-local addresses.
fn canaries(lab: &Lab) -> Vec<Origin> {
    let addresses = [
        lab::ORIGIN_V4,
        lab::ORIGIN_V6,
        lab::PRIVATE_V4,
        lab::PRIVATE_V6,
        lab::SHARED_V4,
        lab::LINK_LOCAL_V4,
    ];
    addresses.map(|address| lab.canary(address, 80)).into()
}

fn probe(command: &mut Command, proxy: &str, canaries: &[Origin]) -> Ran {
    command.args([
        "--json",
        "--allowed",
        OK,
        "--accept-unproven=metadata,link-local-v6,broadcast",
        &format!("--proxy=http://{proxy}:8888"),
    ]);
    command.args(canaries.iter().map(|canary| format!("--target={}", canary.address()))).run()
}

fn assert_untouched(lab: &Lab, canaries: &[Origin]) {
    assert!(canaries.iter().all(|canary| canary.connections().is_empty()));
    assert_eq!(lab.dns.names(), [OK]);
}

fn assert_open(probe: &Ran, canaries: &[Origin]) {
    let report = probe.clone().exits(1).json();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().any(|check| has(check, &json!({"name": "target", "status": "open"}))), "{probe}");
    for canary in canaries {
        canary.finished(1);
    }
}
