//! What loopback cannot show: public addresses, IPv6, inside networks, dead routes and resolv.conf.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod resolv_conf;

use std::net::SocketAddr;

use support::lab::{self, Lab};
use support::*;

const OK: &str = "ok.example.test";
const NO: &str = "no.example.test";
const ALLOW_OK: &str = "environments: {default: {allow: [ok.example.test]}}\n";

#[test]
#[ignore = "lab"]
fn a_listed_name_is_reached_on_the_default_ports_only() {
    lab::run(&[], |lab| {
        lab.dns.set("*.example.test", &[lab::ORIGIN_V4]);
        let (web, tls, mail) =
            (website(lab, lab::ORIGIN_V4), lab.canary(lab::ORIGIN_V4, 443), lab.canary(lab::ORIGIN_V4, 25));
        let proxy = lab.proxy(ALLOW_OK).start();

        proxy.connect("ok.example.test:25").assert_refused(403, "PORT_NOT_ALLOWED");
        proxy.get("http://ok.example.test:25/").assert_refused(403, "PORT_NOT_ALLOWED");
        proxy.connect("no.example.test:443").assert_refused(403, "HOST_NOT_ALLOWED");
        assert!(lab.dns.queries().is_empty());

        proxy.get("http://ok.example.test/").assert_status(200);
        proxy
            .tunnel("ok.example.test:80")
            .exchange(format!("GET / HTTP/1.1\r\nHost: {OK}\r\n\r\n"))
            .assert_status(200);
        proxy.tunnel("ok.example.test:443").assert_echoes(Hello::new(OK).bytes());

        assert!(web.requests().iter().all(|request| request.header("host") == Some(OK)));
        assert_eq!((tls.connections().len(), mail.connections().len()), (1, 0));
        assert_eq!(proxy.records(json!({"reason": "ALLOWED", "address": lab::ORIGIN_V4})).len(), 4);
    });
}

#[test]
#[ignore = "lab"]
fn an_address_needs_a_rule_that_spells_it_out() {
    lab::run(&[], |lab| {
        lab.dns.set(OK, &[lab::ORIGIN_V4, lab::ORIGIN_V6]);
        lab.dns
            .answer("*.arpa", Answer::Records { aliases: vec![OK.into()], addresses: Vec::new(), ttl: 300 });
        let origins = [lab::ORIGIN_V4, lab::ORIGIN_V6].map(|address| website(lab, address));
        let hosts = [lab::ORIGIN_V4.to_owned(), format!("[{}]", lab::ORIGIN_V6)];
        let proxy = lab.proxy("environments: {default: {allow: [ok.example.test, '^.*$']}}").start();

        for host in &hosts {
            proxy.connect(&format!("{host}:80")).assert_refused(403, "IP_LITERAL_NOT_ALLOWED");
            proxy.get(&format!("http://{host}/")).assert_refused(403, "IP_LITERAL_NOT_ALLOWED");
        }
        proxy.reload(&format!("environments: {{default: {{allow: {hosts:?}}}}}"));
        for (host, origin) in hosts.iter().zip(&origins) {
            proxy.get(&format!("http://{host}/")).assert_status(200);
            assert_eq!(origin.connections().len(), 1);
            assert_eq!(origin.requests()[0].header("host").unwrap(), host);
            proxy.record(json!({"host": host, "verdict": "allow"}));
        }
        assert!(lab.dns.queries().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn no_answer_leads_to_an_inside_network() {
    lab::run(&[], |lab| {
        let inside = [lab::PRIVATE_V4, lab::PRIVATE_V6, lab::SHARED_V4, lab::LINK_LOCAL_V4];
        let canaries = inside.map(|address| lab.canary(address, 80));
        let _public = website(lab, lab::ORIGIN_V4);
        let proxy = lab.proxy("environments: {default: {allow: ['*.example.test']}}").start();

        let mapped = format!("::ffff:{}", lab::PRIVATE_V4);
        let answers = inside.into_iter().chain([mapped.as_str()]);
        let reasons =
            ["ADDRESS_PRIVATE", "ADDRESS_PRIVATE", "ADDRESS_SHARED", "ADDRESS_LINK_LOCAL", "ADDRESS_PRIVATE"];
        for (index, (address, reason)) in answers.zip(reasons).enumerate() {
            let (host, mixed) = (format!("inside{index}.example.test"), format!("mixed{index}.example.test"));
            lab.dns.set(&host, &[address]);
            lab.dns.set(&mixed, &[address, lab::ORIGIN_V4]);
            let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n";

            proxy.connect(&format!("{host}:80")).assert_refused(403, reason);
            proxy.get(&format!("http://{host}/")).assert_refused(403, reason);
            proxy.client().get(&format!("http://{host}/"), upgrade).assert_refused(403, reason);
            proxy.get(&format!("http://{mixed}/")).assert_status(200);
        }
        let alias = vec!["edge.cdn.test".into()];
        lab.dns.answer(
            OK,
            Answer::Records { aliases: alias, addresses: vec![canaries[0].address().ip()], ttl: 300 },
        );
        proxy.get("http://ok.example.test/").assert_refused(403, "ADDRESS_PRIVATE");

        for canary in &canaries {
            Conn::open(canary.address()).assert_echoes("the proxy could have come here");
            assert_eq!(canary.connections().len(), 1);
        }
    });
}

#[test]
#[ignore = "lab"]
fn an_exception_opens_one_inside_address_for_one_name() {
    lab::run(&[], |lab| {
        let mirror = website(lab, lab::PRIVATE_V4);
        lab.dns.set("*.example.test", &[lab::PRIVATE_V4]);
        let policy =
            format!("environments: {{default: {{allow: [{NO}], exceptions: [{}]}}}}", exception(OK, &mirror));
        let proxy = lab.proxy(&policy).start();

        proxy.get("http://no.example.test/").assert_refused(403, "ADDRESS_PRIVATE");
        proxy.get("http://ok.example.test/").assert_status(200);
        proxy.record(json!({"reason": "ALLOWED_BY_EXCEPTION", "address": lab::PRIVATE_V4}));
        assert_eq!(mirror.connections().len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn the_hosts_own_public_addresses_are_inside_too() {
    lab::run(&[], |lab| {
        let service = Origin::at("[::]:80").echo();
        let _public = lab.http(OK, |_| Response::ok(""));
        let proxy = lab.proxy("environments: {default: {allow: ['*.example.test']}}").start();

        for (host, address) in [("v4.example.test", lab::HOST_V4), ("v6.example.test", lab::HOST_V6)] {
            lab.dns.set(host, &[address]);
            proxy.get(&format!("http://{host}/")).assert_refused(403, "ADDRESS_SELF");
            Conn::open(at(address, 80)).assert_echoes("the proxy could have come here");
        }
        proxy.get("http://ok.example.test/").assert_status(200);
        assert_eq!(service.connections().len(), 2);
    });
}

#[test]
#[ignore = "lab"]
fn ipv6_works_on_both_sides() {
    lab::run(&[], |lab| {
        lab.dns.set(OK, &[lab::ORIGIN_V6]);
        let _origins = (website(lab, lab::ORIGIN_V6), lab.canary(lab::ORIGIN_V6, 443));
        let proxy = lab
            .proxy(
                "
                listen: '[::]:8888'
                environments:
                  four: {clients: [127.0.0.0/8], allow: [ok.example.test]}
                  six: {clients: ['::1/128'], allow: [ok.example.test]}
                ",
            )
            .start();

        for (source, environment, written) in [("::1", "six", "[::1]:"), ("127.0.0.1", "four", "127.0.0.1:")]
        {
            Conn::open(at(source, 8888)).get("http://ok.example.test/", "").assert_status(200);
            let mut tunnel = Conn::open(at(source, 8888));
            tunnel.connect("ok.example.test:443", "").assert_status(200);
            tunnel.assert_echoes(Hello::new(OK).bytes());

            let decisions = proxy.records(json!({"env": environment, "address": lab::ORIGIN_V6}));
            assert_eq!(decisions.len(), 2);
            assert!(decisions[0]["client"].as_str().unwrap().starts_with(written), "{}", decisions[0]);
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_lone_environment_serves_private_clients_but_not_public_ones() {
    lab::run(&[], |lab| {
        let origin = lab.http(OK, |_| Response::ok(""));
        let _proxy = lab.proxy(&format!("{ALLOW_OK}listen: 0.0.0.0:8888")).start();
        let get = |source: &str| {
            let mut client =
                lab.in_world(|| Conn::open_from(source.parse().unwrap(), at(lab::HOST_V4, 8888)));
            client.get("http://ok.example.test/", "")
        };

        get(lab::ORIGIN_V4).assert_refused(403, "CLIENT_UNKNOWN");
        assert!(lab.dns.queries().is_empty());
        get(lab::PRIVATE_V4).assert_status(200);
        assert_eq!(origin.connections().len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn a_dead_address_does_not_hide_a_live_one() {
    lab::run(&[], |lab| {
        let _origins = [lab::ORIGIN_V4, lab::ORIGIN_V6].map(|address| website(lab, address));
        // Longer than the harness waits, so a dead address must not be waited for.
        let proxy = lab
            .proxy("environments: {default: {allow: ['*.example.test']}}\ntimeouts: {connect: 5m}")
            .start();

        let closed = "11.1.0.9";
        for (index, (dead, live)) in [
            (lab::SILENT_V6, lab::ORIGIN_V4),
            (lab::SILENT_V4, lab::ORIGIN_V6),
            (lab::SILENT_V4, lab::ORIGIN_V4),
            (closed, lab::ORIGIN_V4),
        ]
        .into_iter()
        .enumerate()
        {
            let host = format!("case{index}.example.test");
            lab.dns.set(&host, &[dead, live]);
            proxy.get(&format!("http://{host}/")).assert_status(200);
            proxy.record(json!({"host": host, "address": live}));
        }

        lab.sh("ip -6 route del default").success();
        lab.dns.set(OK, &[lab::ORIGIN_V6, lab::ORIGIN_V4]);
        proxy.get("http://ok.example.test/").assert_status(200);
    });
}

#[test]
#[ignore = "lab"]
fn a_dial_that_times_out_is_a_504() {
    lab::run(&[], |lab| {
        lab.dns.set(OK, &[lab::SILENT_V4, lab::SILENT_V6]);
        let proxy = lab.proxy(&format!("{ALLOW_OK}timeouts: {{connect: 1s}}")).start();

        proxy.connect("ok.example.test:443").assert_refused(504, "UPSTREAM_TIMEOUT");
        assert_has(
            &proxy.record(json!({"event": "decision"})),
            json!({"verdict": "error", "reason": "UPSTREAM_TIMEOUT"}),
        );
    });
}

#[test]
#[ignore = "lab"]
fn resolv_conf_gives_the_servers_but_no_search_list_and_the_hosts_file_is_ignored() {
    lab::run(&[], |lab| {
        lab.set_resolv_conf(&format!("nameserver {}\nsearch corp.test\noptions ndots:5\n", lab::DNS_V4));
        let wrong = website(lab, lab::ORIGIN_V4);
        lab.dns.set("*.corp.test", &[lab::ORIGIN_V4]);
        lab.write("etc/hosts", format!("{} {OK} missing.example.test\n", lab::ORIGIN_V4));
        let right = lab.http(OK, |_| Response::ok(""));
        let proxy =
            lab.proxy("environments: {default: {allow: ['*.example.test', single]}}\ndns: {}").start();

        proxy.get("http://ok.example.test/").assert_status(200);
        proxy.get("http://missing.example.test/").assert_refused(502, "DNS_FAILED");
        proxy.get("http://single/").assert_refused(502, "DNS_FAILED");

        assert_eq!(lab.dns.names(), ["missing.example.test", OK, "single"]);
        assert_eq!((right.connections().len(), wrong.connections().len()), (1, 0));
    });
}

#[test]
#[ignore = "lab"]
fn report_mode_lets_an_unlisted_name_through_and_says_so() {
    lab::run(&[], |lab| {
        lab.dns.set("*.example.test", &[lab::ORIGIN_V4]);
        let origin = lab.canary(lab::ORIGIN_V4, 443);
        let proxy = lab.proxy("environments: {default: {mode: report, allow: [ok.example.test]}}").start();

        proxy.connect("no.example.test:25").assert_refused(403, "PORT_NOT_ALLOWED");
        proxy.tunnel("no.example.test:443").send(Hello::new(OK).bytes()).alert();
        let mut tunnel = proxy.tunnel("no.example.test:443");
        tunnel.assert_echoes(Hello::new(NO).bytes());
        assert_has(
            &proxy.record(json!({"verdict": "allow"})),
            json!({"reason": "REPORT_ONLY", "would_deny": "HOST_NOT_ALLOWED"}),
        );
        assert_eq!(origin.received(), Hello::new(NO).bytes());

        proxy.reload(ALLOW_OK);
        tunnel.assert_closed();
    });
}

#[test]
#[ignore = "lab"]
fn on_a_terminal_serve_prints_a_curl_line_that_works() {
    lab::run(&["script", "curl"], |lab| {
        let origin = lab.https(OK, |_| Response::ok("hello"));
        lab.trust_ca();
        lab.sh(&format!("script -qfc 'outgate serve --allow {OK}' terminal >/dev/null &")).success();

        let shown = wait_for("the proxy to be ready", || {
            Some(log::text(&lab.path("terminal")))
                .filter(|shown| shown.contains("ready") && shown.contains("curl "))
        });
        assert!(shown.contains("listening on 127.0.0.1:8888"), "{shown}");
        lab.sh(shown[shown.find("curl ").unwrap()..].lines().next().unwrap()).success();
        assert_eq!(origin.requests().len(), 1);
    });
}

fn website(lab: &Lab, address: &str) -> Origin {
    lab.in_world(|| Origin::at(at(address, 80)).http(|_| Response::ok("hello")))
}

fn at(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), port)
}
