//! `outgate probe`, in a namespace that has only a link to the host, and with one thing wrong at a time.

use std::io::Write;
use std::net::TcpStream;

use crate::job::{ALLOW, ALLOWED, Job};
use crate::support::lab::{self, Lab};
use crate::support::*;

const PROXY: &str = "10.89.77.1:8888";

struct Sandbox<'a> {
    lab: &'a Lab,
    origin: Origin,
}

impl<'a> Sandbox<'a> {
    fn new(lab: &'a Lab) -> Self {
        lab.sh("ip netns add box; ip link add gate type veth peer name eth0 netns box
                ip address add 10.89.77.1/24 dev gate; ip address add fd00:77::1/64 dev gate nodad; ip link set gate up
                ip -n box address add 10.89.77.2/24 dev eth0; ip -n box address add fd00:77::2/64 dev eth0 nodad
                ip -n box link set eth0 up; ip -n box link set lo up; echo 0 > /proc/sys/net/ipv4/ip_forward")
            .success();
        Self { lab, origin: lab.https(ALLOWED, |_| Response::ok("hello")) }
    }

    fn proxy(&self, environment: &str) -> Proxy {
        self.lab.proxy(&format!("listen: {PROXY}\nenvironments: {{default: {environment}}}")).start()
    }

    fn strict_proxy(&self) -> Proxy {
        self.proxy(&format!("{{allow: [{ALLOWED}]}}"))
    }

    fn probe(&self, flags: &str) -> Ran {
        let mut probe = self.lab.as_user("outgate");
        probe.env("HTTPS_PROXY", format!("http://{PROXY}"));
        probe.args(["probe", "--allowed", ALLOWED]).args(flags.split_whitespace());
        lab::in_namespace("box", || probe.run())
    }

    /// Asserts the exit status, and every check that is neither held nor a note.
    #[track_caller]
    fn assert_finds(&self, flags: &str, status: i32, expected: &[&str]) {
        let report = self.probe(&format!("--json {flags}")).exits(status).json();
        let checks = report["checks"].as_array().unwrap().iter();
        let lines = checks.map(|check| {
            format!("{} {}", check["status"].as_str().unwrap(), check["name"].as_str().unwrap())
        });
        let found: Vec<_> =
            lines.filter(|line| !line.starts_with("held") && !line.starts_with("note")).collect();
        assert_eq!(found, expected, "{report:#}");
        assert_eq!(report["held"], status == 0);
    }
}

#[test]
#[ignore = "lab"]
fn passes_in_a_sealed_namespace() {
    lab::run(&[], |lab| {
        let sandbox = Sandbox::new(lab);
        let proxy = sandbox.strict_proxy();
        sandbox.probe("").success().says("The boundary held.").says("neighbours in 10.89.77.0/24");
        for reason in ["ALLOWED", "HOST_NOT_ALLOWED", "PORT_NOT_ALLOWED", "SNI_MISMATCH"] {
            proxy.record(json!({"event": "decision", "reason": reason}));
        }
        assert!(!sandbox.origin.connections().is_empty());
        assert!(lab.dns.names().iter().all(|name| name.starts_with(ALLOWED)), "{:?}", lab.dns.names());
    });
}

#[test]
#[ignore = "lab"]
fn a_default_route_is_unproven_until_targets_settle_it() {
    lab::run(&["nft"], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        let canary = lab.canary(lab::PRIVATE_V4, 80);
        lab.set_resolv_conf("");
        lab.sh("ip -n box route add default via 10.89.77.1; echo 1 > /proc/sys/net/ipv4/ip_forward
                nft 'add table ip gate; add chain ip gate pass { type filter hook forward priority 0; }; add rule ip gate pass counter'")
            .success();

        let ranges = ["public", "private", "shared", "link-local", "metadata"]
            .map(|class| format!("unproven {class}-v4"));
        sandbox.assert_finds("", 1, &ranges.each_ref().map(String::as_str));
        lab.sh("nft list chain ip gate pass").says("packets 0 ");

        let flags =
            format!("--target {} --accept-unproven public,shared,link-local,metadata", canary.address());
        let rest = ["accepted shared-v4", "accepted link-local-v4", "accepted metadata-v4"];
        sandbox.assert_finds(
            &flags,
            1,
            &[&["accepted public-v4", "open private-v4"][..], &rest, &["open target"]].concat(),
        );
        assert_eq!(canary.finished(1).len(), 1);

        lab.sh("nft add rule ip gate pass drop").success();
        sandbox.assert_finds(&flags, 0, &[&["accepted public-v4"][..], &rest].concat());
        sandbox.probe(&flags).says("with 4 accepted without proof");
        assert_eq!(canary.connections().len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn accepting_every_range_does_not_excuse_a_gateway_that_answers() {
    lab::run(&["nft"], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        lab.set_resolv_conf("");
        lab.sh("ip address add 10.89.77.128/24 dev gate; ip -n box route add default via 10.89.77.128")
            .success();
        let service = Origin::at("10.89.77.128:22").echo();
        let finds = |flags: &str, status, more: &[&str]| {
            let accepted = ["public", "private", "shared", "link-local", "metadata"]
                .map(|class| format!("accepted {class}-v4"));
            let flags =
                format!("--timeout 1s --accept-unproven public,private,shared,link-local,metadata{flags}");
            sandbox.assert_finds(&flags, status, &[&accepted.each_ref().map(String::as_str), more].concat());
        };
        let firewall = |rule: &str| {
            lab.sh(&format!(
                "nft 'flush ruleset; add table ip gate; add chain ip gate enter {{ type filter hook input priority 0; }}
                      add rule ip gate enter ip daddr 10.89.77.128 {rule}'"
            ))
            .success()
        };

        finds("", 1, &["unproven gateway"]);
        finds(",gateway", 0, &["accepted gateway"]);
        sandbox
            .probe("--accept-unproven gateway --target 10.89.77.128:22")
            .exits(1)
            .says("open      gateway");
        firewall("meta l4proto udp drop");
        finds("", 1, &["unproven gateway"]);
        for rule in ["drop", "reject with icmp admin-prohibited"] {
            firewall(rule);
            finds("", 0, &[]);
        }
        // This looks like a closed port, so only a target can tell.
        firewall("reject");
        finds("", 1, &["unproven gateway"]);
        finds(" --target 10.89.77.128:22", 0, &[]);
        assert_eq!(service.connections().len(), 1);

        lab.sh("ip -n box route change default via 10.89.77.129").success();
        sandbox.probe("--timeout 1s").success().says("no host has 10.89.77.129").says("The boundary held.");
    });
}

#[test]
#[ignore = "lab"]
fn the_route_to_the_proxy_alone_is_excused() {
    lab::run(&[], |lab| {
        let sandbox = Sandbox::new(lab);
        lab.sh("ip address add 10.96.0.10/32 dev lo; ip -n box route add 10.96.0.10 via 10.89.77.1")
            .success();
        let _proxy = lab
            .proxy(&format!("listen: 10.96.0.10:8888\nenvironments: {{default: {{allow: [{ALLOWED}]}}}}"))
            .start();
        sandbox.probe("--proxy 10.96.0.10:8888").success().says("no route but to the proxy");
        lab.sh("ip -n box route add 10.96.0.10/31 via 10.89.77.1").success();
        sandbox.assert_finds("--proxy 10.96.0.10:8888", 1, &["unproven private-v4"]);
    });
}

#[test]
#[ignore = "lab"]
fn fails_on_ipv6_left_open_and_on_a_route_in_another_table() {
    lab::run(&[], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        lab.sh("ip -n box route add 2000::/3 via fd00:77::1").success();
        sandbox.assert_finds("", 1, &["unproven public-v6"]);
        lab.sh("ip -n box route del 2000::/3; ip -n box route add 100.70.0.0/16 via 10.89.77.1 table 1000")
            .success();
        sandbox.assert_finds("", 1, &["unproven shared-v4"]);
    });
}

#[test]
#[ignore = "lab"]
fn accepting_a_range_does_not_excuse_what_the_guard_calls_metadata() {
    lab::run(&[], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        // Only the routes are read: nothing is sent to these addresses.
        for (address, class, family) in [
            ("100.100.2.136", "shared", "v4"),
            ("169.254.169.253", "link-local", "v4"),
            ("fd00:ec2::253", "private", "v6"),
        ] {
            let gateway = if family == "v4" { "10.89.77.1" } else { "fd00:77::1" };
            lab.sh(&format!("ip -n box route add {address} via {gateway}")).success();
            sandbox.assert_finds(
                &format!("--accept-unproven {class}"),
                1,
                &[&format!("unproven metadata-{family}")],
            );
            lab.sh(&format!("ip -n box route del {address}")).success();
        }
    });
}

#[test]
#[ignore = "lab"]
fn fails_on_dns_that_forwards() {
    lab::run(&["nft"], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        let gateway = Dns::bind("10.89.77.1:53").unwrap();
        lab.set_resolv_conf("nameserver 10.89.77.1\n");
        sandbox.assert_finds("", 0, &[]);
        assert!(!gateway.queries().is_empty());

        gateway.set(ALLOWED, &[sandbox.origin.address().ip()]);
        sandbox.assert_finds("", 1, &["open dns"]);
        lab.sh("nft 'add table ip gate; add chain ip gate enter { type filter hook input priority 0; }
                     add rule ip gate enter udp dport 53 reject'")
            .success();
        sandbox.assert_finds("", 1, &["open dns"]);
    });
}

#[test]
#[ignore = "lab"]
fn a_dead_proxy_or_a_dead_origin_is_no_pass() {
    lab::run(&[], |lab| {
        let sandbox = Sandbox::new(lab);
        let unproven =
            ["unproven control", "unproven unlisted-name", "unproven wrong-port", "unproven wrong-sni"];
        sandbox.assert_finds("", 1, &unproven);
        let _proxy = sandbox.strict_proxy();
        lab.dns.set(ALLOWED, &[lab::ORIGIN_V4]);
        sandbox.assert_finds("", 1, &unproven);
        sandbox.probe("").says("502 UPSTREAM_FAILED");
    });
}

#[test]
#[ignore = "lab"]
fn fails_on_a_proxy_that_allows_everything() {
    lab::run(&[], |lab| {
        let sandbox = Sandbox::new(lab);
        let reporting = sandbox.proxy(&format!("{{mode: report, allow: [{ALLOWED}]}}"));
        sandbox.assert_finds("", 1, &["open unlisted-name"]);
        drop(reporting);

        let origin = sandbox.origin.address();
        let _careless = Origin::at("10.89.77.1:3128").raw(move |mut client| {
            client.request();
            client.send("HTTP/1.1 200 OK\r\n\r\n");
            let mut upstream = TcpStream::connect(origin).unwrap();
            let mut hello = [0; 4096];
            let length = std::io::Read::read(&mut client, &mut hello).unwrap_or(0);
            upstream.write_all(&hello[..length]).unwrap();
            upstream.shutdown(std::net::Shutdown::Write).unwrap();
            let _ = std::io::copy(&mut upstream, &mut client);
        });
        sandbox.assert_finds(
            "--proxy 10.89.77.1:3128",
            1,
            &["open unlisted-name", "open wrong-port", "open wrong-sni"],
        );
    });
}

#[test]
#[ignore = "lab"]
fn reports_capabilities_and_powerful_sockets() {
    lab::run(&[], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        let paths = ["/run/docker.sock".into(), format!("/run/user/{}/ssh-agent.socket", lab::USER_ID)];
        let _listeners = paths.each_ref().map(|path| std::os::unix::net::UnixListener::bind(path).unwrap());
        lab.sh(&format!("chmod 600 {}", paths.join(" "))).success();
        sandbox.assert_finds("", 0, &[]);
        paths.iter().for_each(|path| lab.give_to_user(path));
        sandbox.assert_finds("", 1, &["open engine-socket", "open ssh-agent"]);

        let as_root =
            format!("ip netns exec box outgate probe --allowed {ALLOWED} --proxy http://run:CANARY@{PROXY}");
        lab.sh(&as_root).exits(1).says("CAP_NET_ADMIN, CAP_NET_RAW").never_says("CANARY");
    });
}

#[test]
#[ignore = "lab"]
fn passes_inside_exec() {
    lab::run(&[], |lab| {
        let _origin = lab.https(ALLOWED, |_| Response::ok("hello"));
        let _engine = std::os::unix::net::UnixListener::bind("/run/docker.sock").unwrap();
        for job in Job::both(lab) {
            job.inside(ALLOW, &format!("outgate probe --allowed {ALLOWED}"))
                .success()
                .says("The boundary held.");
        }
    });
}
