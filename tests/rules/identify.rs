//! Which environment a client gets by its address and the listener that it came to.

use outgate::policy::{Environment, Policy};

use crate::fixture::{PUBLIC, ranges};

fn policy(environments: &[(&str, Option<&[&str]>)]) -> Policy {
    let build = |&(name, clients): &(&str, Option<&[&str]>)| Environment {
        clients: clients.map(ranges),
        ..Environment::new(name)
    };
    Policy::new(environments.iter().map(build).collect(), Vec::new())
}

fn identify(policy: &Policy, client: &str, listener_of: Option<&str>) -> String {
    let found = policy.identify(client.parse().unwrap(), listener_of);
    found.map_or_else(|reason| reason.to_string(), |environment| environment.name.to_string())
}

#[test]
fn a_lone_environment_without_clients_serves_loopback_and_private_addresses() {
    let policy = policy(&[("lone", None)]);
    for listener_of in [None, Some("lone")] {
        for client in ["127.0.0.1", "::1", "10.0.0.1", "::ffff:192.168.0.1", "fd00::1"] {
            assert_eq!(identify(&policy, client, listener_of), "lone");
        }
        for client in [PUBLIC, "100.64.0.1", "169.254.0.1", "2606:2800::1"] {
            assert_eq!(identify(&policy, client, listener_of), "CLIENT_UNKNOWN");
        }
    }
    assert_eq!(identify(&policy, "127.0.0.1", Some("removed")), "CLIENT_UNKNOWN");
}

#[test]
fn the_most_specific_range_wins_in_any_order() {
    let policy = policy(&[
        ("middle", Some(&["10.1.0.0/16"])),
        ("wide", Some(&["10.0.0.0/8", "fd00::/8"])),
        ("narrow", Some(&["10.1.2.3/24", "::ffff:172.16.0.0/112"])),
        ("late", Some(&["10.1.2.0/24"])),
        ("by-listener", None),
    ]);
    for (client, expected) in [
        ("10.1.2.255", "narrow"),
        ("::ffff:10.1.2.0", "narrow"),
        ("172.16.9.9", "narrow"),
        ("10.1.3.0", "middle"),
        ("10.2.0.0", "wide"),
        ("fd00::1", "wide"),
        ("127.0.0.1", "CLIENT_UNKNOWN"),
    ] {
        assert_eq!(identify(&policy, client, None), expected, "{client}");
    }
}

#[test]
fn a_sandbox_cannot_choose_its_list_by_port() {
    let policy = policy(&[("a", Some(&["10.1.0.0/16"])), ("b", Some(&["10.2.0.0/16"])), ("anyone", None)]);
    assert_eq!(identify(&policy, "10.2.0.1", Some("b")), "b");
    assert_eq!(identify(&policy, "10.1.0.1", Some("b")), "CLIENT_UNKNOWN");
    assert_eq!(identify(&policy, "10.1.0.1", Some("anyone")), "anyone");
    assert_eq!(identify(&policy, "10.1.0.1", Some("removed")), "CLIENT_UNKNOWN");
}

#[test]
fn a_stranger_is_challenged_where_a_token_could_help() {
    let policy = policy(&[("tokens", Some(&[]))]);
    assert_eq!(identify(&policy, "127.0.0.1", None), "AUTH_REQUIRED");
    assert_eq!(identify(&policy, "127.0.0.1", Some("tokens")), "AUTH_REQUIRED");
}
