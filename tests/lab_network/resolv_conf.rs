//! resolv.conf, held against glibc: each server gives its own address for every name, so an answer shows
//! which one was asked.

use crate::support::dns::{Query, Transport};
use crate::support::lab::{self, Lab};
use crate::support::*;

const FIRST: &str = "11.1.0.61";
const SECOND: &str = "11.1.0.62";
const LOCAL: &str = "11.1.0.63";
const LINK_LOCAL: &str = "11.1.0.64";
const SIX: &str = "11.1.0.65";
const TCP_ONLY: &str = "11.1.0.66";

/// Files with which glibc resolves, and the server that it believes.
const FILES: &[(&[u8], &str)] = &[
    (b"nameserver 11.1.0.61\nnameserver 11.1.0.62\n", FIRST),
    (b"nameserver 11.1.0.62\nnameserver 11.1.0.61", SECOND),
    (b"search bad..name caf\xe9 -x \\ .\nnameserver 11.1.0.61\n", FIRST),
    (b"domain\nsearch\nnameserver\nsortlist 10.0.0.0/8\nlookup file bind\nnameserver 11.1.0.61\n", FIRST),
    (b"options ndots:x timeout:-1 attempts:99 edns0 trust-ad new\nnameserver 11.1.0.61\n", FIRST),
    (b"nameserver dns.example.test\nnameserver 11.1.0.62:53\nnameserver\t 11.1.0.61 11.1.0.62\n", FIRST),
    (b"; r\xe9seau\n#nameserver 11.1.0.62\nnameserver 11.1.0.61 # the office\n", FIRST),
    (b" nameserver 11.1.0.62\nnameserver 11.1.0.62#\nnameserver 11.1.0.61\n", FIRST),
    (b"nameserver 11.1.61\n", FIRST),
    (b"nameserver 013.0x1.0.075\n", FIRST),
    (b"nameserver 11.1.0.256\nnameserver 11.1.65597\nnameserver 184614973\n", FIRST),
    (b"nameserver ::ffff:11.1.0.61\n", FIRST),
    (b"nameserver 2a0e:0:0:2::1\n", SIX),
    (b"nameserver fe80::53%uplink\n", LINK_LOCAL),
    (b"nameserver fe80::53%uplink\noptions use-vc\n", LINK_LOCAL),
    (b"nameserver 11.1.0.66\noptions use-vc\n", TCP_ONLY),
    // A server that refuses, one whose port is closed, and one that never answers.
    (b"nameserver 11.1.0.67\nnameserver 11.1.0.68\nnameserver 11.1.0.61\n", FIRST),
    (b"nameserver 11.2.0.1\nnameserver 11.1.0.61\noptions timeout:1\n", FIRST),
    (b"# nameserver 11.1.0.61\noptions edns0 single-request-reopen\n", LOCAL),
    (b"", LOCAL),
    (b"nameserver 0.0.0.0\n", LOCAL),
    (b"nameserver localhost\n", LOCAL),
];

#[test]
#[ignore = "lab"]
fn wherever_glibc_resolves_outgate_believes_the_same_server() {
    lab::run(&["getent"], |lab| {
        let _servers = servers(lab);
        for &(file, expected) in FILES {
            lab.write("etc/resolv.conf", file);
            let glibc = lab.sh("getent -s dns ahostsv4 ok.example.test").stdout;
            let glibc = glibc.split(' ').next().unwrap();
            assert_eq!([glibc, &believed(lab)], [expected; 2], "{}", file.escape_ascii());
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_file_from_another_editor_means_the_same_as_a_clean_one() {
    lab::run(&[], |lab| {
        let _servers = servers(lab);
        for file in [
            "\u{feff}nameserver 11.1.0.61\r\nnameserver 11.1.0.62\r\n",
            "  nameserver 11.1.0.61\n",
            "nameserver 11.1.0.61#office\n",
        ] {
            lab.set_resolv_conf(file);
            assert_eq!(believed(lab), FIRST, "{file:?}");
        }
    });
}

#[test]
#[ignore = "lab"]
fn with_every_server_commented_out_the_proxy_asks_the_local_one_and_says_so() {
    lab::run(&[], |lab| {
        let (local, origin) = (Dns::bind("127.0.0.1:53").unwrap(), crate::website(lab, lab::ORIGIN_V4));
        local.set(crate::OK, &[lab::ORIGIN_V4]);
        lab.set_resolv_conf(&format!("#nameserver {}\noptions edns0 trust-ad\n", lab::DNS_V4));
        let proxy = lab.proxy(&format!("{}dns: {{}}", crate::ALLOW_OK)).start();

        proxy.get("http://ok.example.test/").assert_status(200);
        assert_eq!((origin.requests().len(), lab.dns.queries().len()), (1, 0));
        assert!(proxy.stderr().contains("names no DNS server"), "{}", proxy.stderr());
    });
}

fn believed(lab: &Lab) -> String {
    let explained = lab.sh("outgate explain ok.example.test --allow ok.example.test --resolve --json");
    explained.json()["address"].as_str().unwrap_or("none").into()
}

fn servers(lab: &Lab) -> Vec<Dns> {
    let serve = |address: &str, script: Box<dyn Fn(&Query) -> Answer + Send + Sync>| {
        let server = Dns::bind(&format!("{address}:53")).unwrap();
        server.script(script);
        server
    };
    let giving = |address: &'static str| Box::new(move |_: &Query| Answer::addresses(&[address]));
    lab.sh("ip -n world addr add fe80::53/64 dev downlink nodad; ip addr add fe80::1/64 dev uplink nodad")
        .success();
    let link = lab.sh("ip -n world -o link show downlink").success().stdout;
    let (index, _) = link.split_once(':').unwrap();

    let mut servers = lab.in_world(|| {
        let over_tcp = |query: &Query| match query.transport {
            Transport::Udp => Answer::Silence,
            _ => Answer::addresses(&[TCP_ONLY]),
        };
        vec![
            serve(FIRST, giving(FIRST)),
            serve(SECOND, giving(SECOND)),
            serve(&format!("[{}]", lab::ORIGIN_V6), giving(SIX)),
            serve(&format!("[fe80::53%{index}]"), giving(LINK_LOCAL)),
            serve(TCP_ONLY, Box::new(over_tcp)),
            serve("11.1.0.67", Box::new(|_| Answer::Refused)),
        ]
    });
    servers.push(serve("127.0.0.1", giving(LOCAL)));
    servers
}
