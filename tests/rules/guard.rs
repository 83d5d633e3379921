//! The order of the guard's checks, and what each can and cannot open.

use outgate::policy::{Denial, Environment, Local, Policy};
use outgate::wire::Reason;

use crate::addresses::METADATA;
use crate::fixture::{PUBLIC, World, after, allowing, exception, ranges};

/// Allows `ok.test`, with every address opened to it.
fn wide_open() -> Environment {
    Environment {
        exceptions: vec![exception("ok.test", &["0.0.0.0/0", "::/0"], 60)],
        ..allowing(&["ok.test"])
    }
}

fn local(listeners: &[&str], addresses: &[&str]) -> Local {
    Local {
        listeners: listeners.iter().map(|text| text.parse().unwrap()).collect(),
        addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
    }
}

/// An address, and for IPv4 its two spellings in IPv6.
fn spellings(address: &str) -> Vec<String> {
    let prefixes = if address.contains(':') { &[""][..] } else { &["", "::ffff:", "64:ff9b::"] };
    prefixes.iter().map(|prefix| format!("{prefix}{address}")).collect()
}

#[test]
fn no_exception_opens_metadata() {
    let world = World::new(wide_open());
    for address in METADATA.split_whitespace().flat_map(spellings) {
        assert_eq!(world.verdict_at("ok.test", &address), "ADDRESS_METADATA", "{address}");
    }
    assert_eq!(world.verdict_at("ok.test", "169.254.169.1"), "ALLOWED_BY_EXCEPTION ok.test+60");
}

#[test]
fn no_exception_opens_a_listener() {
    let opened = "ALLOWED_BY_EXCEPTION ok.test+60";
    for (listener, reaching, others) in [
        ("10.0.0.2:443", &["10.0.0.2"][..], &["10.0.0.3", "127.0.0.1"][..]),
        ("[::ffff:127.0.0.1]:443", &["127.0.0.1", "0.0.0.0", "::"], &["127.0.0.2", "10.0.0.2"]),
        ("0.0.0.0:443", &["127.0.0.9", "10.0.0.2", "0.0.0.0"], &["10.0.0.3"]),
        ("[::]:443", &["::1", "127.0.0.1", "10.0.0.2", "fd00::2"], &["fd00::3"]),
    ] {
        let world = World { local: local(&[listener], &["10.0.0.2", "fd00::2"]), ..World::new(wide_open()) };
        for address in reaching.iter().copied().flat_map(spellings) {
            assert_eq!(world.verdict_at("ok.test:443", &address), "ADDRESS_SELF", "{listener} {address}");
            assert_eq!(world.verdict_at("ok.test:80", &address), opened, "{listener} {address}");
        }
        for address in others {
            assert_eq!(world.verdict_at("ok.test:443", address), opened, "{listener} {address}");
        }
    }
}

#[test]
fn no_exception_opens_a_blocked_address() {
    let block =
        ["93.184.216.77/24", "10.1.0.0/16", "::ffff:8.0.0.0/104", "64:ff9b::9.0.0.0/104", "169.254.0.0/16"];
    let world = World { policy: Policy::new(vec![wide_open()], ranges(&block)), local: Local::default() };
    for address in [PUBLIC, "10.1.2.3", "8.1.1.1", "64:ff9b::9.1.1.1"].into_iter().flat_map(spellings) {
        assert_eq!(world.verdict_at("ok.test", &address), "ADDRESS_BLOCKED", "{address}");
    }
    assert_eq!(world.verdict_at("ok.test", "169.254.169.254"), "ADDRESS_METADATA");
    assert_eq!(world.verdict_at("ok.test", "93.184.217.0"), "ALLOWED ok.test");
}

#[test]
fn own_and_client_addresses_are_closed_even_when_public() {
    let clients = |name, texts| Environment { clients: Some(ranges(texts)), ..Environment::new(name) };
    let first = Environment {
        exceptions: vec![exception("open.test", &["93.184.0.0/16"], 60)],
        ..allowing(&["ok.test"])
    };
    let others = [clients("b", &["93.184.1.0/24", "10.0.0.0/24"]), clients("anyone", &["0.0.0.0/0", "::/0"])];
    let policy = Policy::new([first].into_iter().chain(others).collect(), Vec::new());
    let world = World { policy, local: local(&[], &[PUBLIC, "192.168.0.2"]) };
    for address in [PUBLIC, "93.184.1.9"].into_iter().flat_map(spellings) {
        assert_eq!(world.verdict_at("ok.test", &address), "ADDRESS_SELF");
        assert_eq!(world.verdict_at("open.test", &address), "ALLOWED_BY_EXCEPTION open.test+60");
    }
    assert_eq!(world.verdict_at("ok.test", "10.0.0.9"), "ADDRESS_PRIVATE");
    assert_eq!(world.verdict_at("ok.test", "192.168.0.2"), "ADDRESS_PRIVATE");
    assert_eq!(world.verdict_at("ok.test", "93.184.2.9"), "ALLOWED ok.test");
}

#[test]
fn an_exception_opens_only_its_own_host_ports_and_addresses() {
    let exceptions = vec![
        exception("mirror.test:443", &["10.20.0.0/24"], 60),
        exception("mirror.test:443", &["10.30.0.0/24"], 0),
        exception("mirror.test:443", &["::ffff:10.40.0.0/120"], 90),
        exception("six.test", &["::/0"], 60),
    ];
    let world = World::new(Environment { exceptions, ..allowing(&["*.test"]) });
    for (authority, address, expected) in [
        ("mirror.test:443", "10.20.0.255", "ALLOWED_BY_EXCEPTION mirror.test:443+60"),
        ("mirror.test:443", "::ffff:10.20.0.7", "ALLOWED_BY_EXCEPTION mirror.test:443+60"),
        ("mirror.test:443", "10.40.0.7", "ALLOWED_BY_EXCEPTION mirror.test:443+90"),
        ("mirror.test:443", "10.30.0.7", "EXCEPTION_EXPIRED mirror.test:443+0"),
        ("mirror.test:443", "10.20.1.0", "ADDRESS_PRIVATE"),
        ("mirror.test:443", PUBLIC, "ALLOWED *.test"),
        ("mirror.test:80", "10.20.0.7", "ADDRESS_PRIVATE"),
        ("other.test:443", "10.20.0.7", "ADDRESS_PRIVATE"),
        ("six.test:443", "::ffff:10.20.0.7", "ADDRESS_PRIVATE"),
    ] {
        assert_eq!(world.verdict_at(authority, address), expected, "{authority} at {address}");
    }
    assert_eq!(world.route("mirror.test", &["10.20.0.7"]).unwrap().hops()[0].expires(), Some(after(60)));
}

#[test]
fn of_a_mixed_answer_only_what_passed_is_kept() {
    let world = World::new(allowing(&["ok.test"]));
    let answers =
        ["10.0.0.1", "64:ff9b::101:101", "::ffff:93.184.216.34", "169.254.169.254", PUBLIC, "1.1.1.1"];
    let route = world.route("ok.test:80", &answers).unwrap();
    let dialled: Vec<_> = route.hops().iter().map(|hop| hop.address().unwrap().to_string()).collect();
    assert_eq!(dialled, ["[64:ff9b::101:101]:80", "93.184.216.34:80", "1.1.1.1:80"]);
    assert_eq!(route.permit().target().to_string(), "ok.test:80");
}

#[test]
fn a_refusal_names_a_metadata_address_or_else_the_first() {
    let world = World::new(allowing(&["ok.test"]));
    let refusal = |reason, address: &str| Denial { address: address.parse().ok(), ..Denial::new(reason, "") };
    for (answers, expected) in [
        (&["127.0.0.1", "10.0.0.1"][..], refusal(Reason::AddressLoopback, "127.0.0.1")),
        (&["10.0.0.1", "168.63.129.16", "::1"], refusal(Reason::AddressMetadata, "168.63.129.16")),
        (&[], Reason::DnsFailed.into()),
    ] {
        assert_eq!(world.route("ok.test", answers).unwrap_err(), expected);
    }
}

#[test]
fn a_literal_meets_the_guard_first_and_then_needs_its_own_rule() {
    let exceptions =
        vec![exception("10.0.0.7", &["10.0.0.0/24"], 60), exception("^.+$", &["10.0.0.0/24"], 60)];
    let world = World::new(Environment { exceptions, ..allowing(&[PUBLIC, "10.0.0.8", "^.*$"]) });
    for (authority, expected) in [
        ("93.184.216.34", "ALLOWED 93.184.216.34"),
        ("93.184.216.34:22", "PORT_NOT_ALLOWED 93.184.216.34"),
        ("93.184.216.35", "IP_LITERAL_NOT_ALLOWED"),
        ("10.0.0.7", "ALLOWED_BY_EXCEPTION 10.0.0.7+60"),
        ("10.0.0.8", "ADDRESS_PRIVATE"),
        ("10.0.0.9", "ADDRESS_PRIVATE"),
        ("[::ffff:a9fe:a9fe]", "ADDRESS_METADATA"),
    ] {
        assert_eq!(world.verdict(authority), expected, "{authority}");
    }
    let route = world.route(PUBLIC, &["1.1.1.1"]).unwrap();
    assert_eq!(route.hops()[0].address().unwrap().to_string(), "93.184.216.34:443");
}
