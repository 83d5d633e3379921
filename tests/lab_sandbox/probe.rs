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
        // The host's firewall refuses the probe's attempt on it, and the sandbox's refuses broadcasts.
        lab.sh("nft 'add table inet host; add chain inet host enter { type filter hook input priority 0; }
                     add rule inet host enter ip daddr 10.89.77.1 udp dport 9 reject with icmpx admin-prohibited
                     add rule inet host enter ip6 daddr fd00:77::1 udp dport 9 reject with icmpx admin-prohibited'
                echo 0 | tee /proc/sys/net/ipv4/icmp_ratelimit /proc/sys/net/ipv6/icmp/ratelimit
                ip netns exec box nft 'add table inet box; add chain inet box leave { type filter hook output priority 0; }
                     add rule inet box leave meta l4proto udp fib daddr type { broadcast, multicast } drop'")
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
    lab::run(&["nft"], |lab| {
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
                "nft 'add table ip gate; flush table ip gate; add chain ip gate enter {{ type filter hook input priority 0; }}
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
fn a_host_that_answers_is_no_pass_without_a_default_route_or_with_the_proxy_on_it() {
    lab::run(&["nft"], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        sandbox.assert_finds("", 0, &[]);
        lab.sh("nft delete table inet host").success();
        sandbox.assert_finds("", 1, &["unproven gateway", "unproven gateway"]);
        sandbox.probe("").says("10.89.77.1 answers").says("fd00:77::1 answers");
    });
}

#[test]
#[ignore = "lab"]
fn each_kind_of_broadcast_must_be_refused_in_the_sandbox() {
    lab::run(&["nft"], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        for (family, to) in
            [("ip", "255.255.255.255"), ("ip", "10.89.77.255"), ("ip", "224.0.0.1"), ("ip6", "ff02::1")]
        {
            lab.sh(&format!("ip netns exec box nft insert rule inet box leave {family} daddr {to} accept"))
                .success();
            sandbox.probe("").exits(1).says(&format!("a datagram to {to} left by eth0"));
            lab.sh(&format!("ip netns exec box nft insert rule inet box leave {family} daddr {to} drop"))
                .success();
        }
        sandbox.assert_finds("", 0, &[]);

        lab.sh("ip netns exec box nft delete table inet box").success();
        sandbox.assert_finds("--accept-unproven gateway,private", 1, &["unproven broadcast"]);
        for name in ["broadcast", "link-local"] {
            sandbox.assert_finds(&format!("--accept-unproven {name}"), 0, &["accepted broadcast"]);
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_fence_leaves_only_the_proxy_and_passes() {
    lab::run(&["nft"], |lab| {
        let sandbox = Sandbox::new(lab);
        let _proxy = sandbox.strict_proxy();
        let service = Origin::at("10.89.77.1:22").echo();
        lab.sh("nft delete table inet host; ip netns exec box nft delete table inet box
                ip -n box route add default via 10.89.77.1; ip -n box route add default via fd00:77::1
                ip -n box route add 100.70.0.0/16 via 10.89.77.1 table 1000")
            .success();
        let fence = |exits: &str| lab.sh(&format!("ip netns exec box outgate fence {exits}"));
        let flags = "--timeout 1s --target 10.89.77.1:22";

        fence("10.89.77.1").success().says("only 10.89.77.1 can be reached");
        // Until the kernel has finished with a new IPv6 address, the probe cannot send from it.
        wait_until("the probe to pass", || sandbox.probe("").status.success());
        sandbox.assert_finds(flags, 1, &["open private-v4", "open target"]);
        assert_eq!(service.finished(1).len(), 1);

        fence(PROXY).success();
        sandbox.assert_finds(flags, 0, &[]);
        sandbox.probe("").says("no route but to the proxy").never_says("neighbours");
        assert_eq!(service.connections().len(), 1);
        lab::in_namespace("box", || {
            let own = Origin::echo();
            Conn::open(own.address()).assert_echoes("loopback still works");
        });
    });
}

#[test]
#[ignore = "lab"]
fn a_fence_puts_its_name_server_first_only_in_a_mounted_file() {
    lab::run(&["nft"], |lab| {
        let _sandbox = Sandbox::new(lab);
        let fence = "outgate fence --dns 10.89.77.1 10.89.77.1";
        let inside = |script: &str| lab.sh(&format!("ip netns exec box sh -ec '{script}'"));

        // The new /etc hides the machine's own file, whatever the fence does.
        inside(&format!(
            "umount /etc/resolv.conf; mount -t tmpfs lab /etc; echo mine > /etc/resolv.conf; {fence} || cat /etc/resolv.conf"
        ))
        .says("may be the machine's own")
        .says("mine\n")
        .never_says("nameserver");
        let text = inside(&format!("{fence}; {fence}; cat /etc/resolv.conf")).success().stdout;
        assert_eq!(text, format!("nameserver 10.89.77.1\nnameserver {}\n", lab::DNS_V4));
    });
}

#[test]
#[ignore = "lab"]
fn a_fence_that_cannot_be_right_changes_nothing() {
    lab::run(&["nft"], |lab| {
        let _sandbox = Sandbox::new(lab);
        let inside = |script: &str| lab.sh(&format!("ip netns exec box sh -ec '{script}'"));
        let state = || inside("ip -4 route; nft list ruleset").success().stdout;
        let before = state();

        inside("outgate fence 10.89.78.1").exits(1).says("no route to 10.89.78.1");
        for address in ["10.89.77.2", "10.89.77.255"] {
            inside(&format!("outgate fence {address}")).exits(1).says("not another host's address");
        }
        inside("outgate fence proxy.example.test").exits(2).says("IPv4 address");
        inside(&format!("outgate fence --dns 10.89.77.1 {PROXY}")).exits(2).says("would be fenced off");
        lab::in_namespace("box", || lab.as_user("outgate").args(["fence", PROXY]).run())
            .exits(1)
            .says("NET_ADMIN");
        // A file stands in for the setting that only a machine's own network has.
        inside(
            "mount -t tmpfs lab /proc/sys/net/core; touch /proc/sys/net/core/netdev_max_backlog
                outgate fence 10.89.77.1",
        )
        .exits(1)
        .says("the machine's own network");
        assert_eq!(state(), before);
    });
}

#[test]
#[ignore = "lab"]
fn the_route_to_the_proxy_alone_is_excused() {
    lab::run(&["nft"], |lab| {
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
    lab::run(&["nft"], |lab| {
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
    lab::run(&["nft"], |lab| {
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
    lab::run(&["nft"], |lab| {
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
    lab::run(&["nft"], |lab| {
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
    lab::run(&["nft"], |lab| {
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
