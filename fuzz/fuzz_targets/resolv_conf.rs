//! No line of resolv.conf hides a server on another, and each server that is found reads back as itself.
#![no_main]

use std::net::SocketAddr;

use outgate::net::resolv_conf::ResolvConf;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let known: SocketAddr = "192.0.2.1:53".parse().unwrap();
    let alone = ResolvConf::parse(text);
    let before = ResolvConf::parse(&format!("nameserver 192.0.2.1\n{text}"));
    assert_eq!(before.servers, [&[known], &alone.servers[..]].concat());
    let after = ResolvConf::parse(&format!("{text}\nnameserver 192.0.2.1"));
    assert!(after.servers.contains(&known) && !after.falls_back);

    for server in alone.servers.iter().filter(|server| !server.ip().is_unspecified()) {
        let again = ResolvConf::parse(&format!("nameserver {}", server.ip()));
        assert_eq!(again.servers[0].ip(), server.ip());
    }
});
