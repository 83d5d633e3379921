//! How allow, deny, ports, exceptions, inspection and report mode combine.

use std::time::Duration;

use outgate::policy::{Environment, Limits, Mode};
use outgate::wire::Reason;

use crate::fixture::{PUBLIC, World, after, allowing, exception, inspection, rules};

#[test]
fn an_empty_list_allows_nothing() {
    assert_eq!(World::new(allowing(&[])).verdict("ok.test"), "HOST_NOT_ALLOWED");
}

#[test]
fn the_default_limits_are_the_documented_ones() {
    let Limits { connections, requests_per_second, idle, log, upload, download, .. } = Limits::default();
    assert_eq!((connections, requests_per_second, idle), (1024, 1000, Duration::from_secs(1800)));
    assert_eq!((log, upload, download), (1_073_741_824, None, None));
}

#[test]
fn a_rule_opens_its_own_ports_or_else_the_environments() {
    let world = World::new(allowing(&["b.test:8443", "a.test", ".a.test:22", "*.test:80"]));
    for (authority, expected) in [
        ("a.test:80", "ALLOWED a.test"),
        ("a.test:443", "ALLOWED a.test"),
        ("a.test:22", "ALLOWED .a.test:22"),
        ("a.test:25", "PORT_NOT_ALLOWED a.test"),
        ("b.test:8443", "ALLOWED b.test:8443"),
        ("b.test:80", "ALLOWED *.test:80"),
        ("b.test:443", "PORT_NOT_ALLOWED b.test:8443"),
        ("c.example:25", "HOST_NOT_ALLOWED"),
    ] {
        assert_eq!(world.verdict(authority), expected, "{authority}");
    }
    let world = World::new(Environment { ports: vec![8080], ..allowing(&["a.test"]) });
    assert_eq!(world.verdict("a.test:8080"), "ALLOWED a.test");
    assert_eq!(world.verdict("a.test:443"), "PORT_NOT_ALLOWED a.test");
}

#[test]
fn deny_wins_over_everything_and_on_every_port_unless_it_names_one() {
    let world = World::new(Environment {
        mode: Mode::Report,
        deny: rules(&["no.test", "half.test:80", PUBLIC]),
        exceptions: vec![exception("no.test:444", &[], 60)],
        inspect: vec![inspection("no.test")],
        ..allowing(&["no.test", "no.test:22 raw", "half.test", PUBLIC])
    });
    for authority in ["NO.Test.", "no.test:22", "no.test:444"] {
        assert_eq!(world.verdict(authority), "HOST_DENIED no.test");
    }
    assert_eq!(world.verdict("half.test:80"), "HOST_DENIED half.test:80");
    assert_eq!(world.verdict("half.test:443"), "ALLOWED half.test");
    assert_eq!(world.verdict(&format!("[::ffff:{PUBLIC}]")), format!("HOST_DENIED {PUBLIC}"));
}

#[test]
fn raw_holds_for_its_own_host_and_port_wherever_it_stands() {
    let world = World::new(allowing(&[".a.test", "a.test:22 raw", "b.a.test raw"]));
    let raw = |authority| world.permit(authority).unwrap().raw();
    assert!(raw("a.test:22") && raw("b.a.test:443"));
    assert!(!raw("a.test:443") && !raw("c.a.test:443"));
    assert_eq!(world.verdict("b.a.test:25"), "PORT_NOT_ALLOWED .a.test");
}

#[test]
fn an_exception_allows_its_host_until_it_expires() {
    let exceptions = vec![
        exception("live.test", &[], 1),
        exception("gone.test", &[], 0),
        exception("renewed.test", &[], -5),
        exception("renewed.test", &[], 90),
        exception("renewed.test", &[], 60),
        exception("listed.test", &[], -5),
    ];
    let world = World::new(Environment { exceptions, ..allowing(&["listed.test"]) });
    for (authority, expected) in [
        ("live.test", "ALLOWED_BY_EXCEPTION live.test+1"),
        ("live.test:22", "PORT_NOT_ALLOWED live.test+1"),
        ("gone.test", "EXCEPTION_EXPIRED gone.test+0"),
        ("gone.test:22", "HOST_NOT_ALLOWED"),
        ("renewed.test", "ALLOWED_BY_EXCEPTION renewed.test+90"),
        ("listed.test", "ALLOWED listed.test"),
    ] {
        assert_eq!(world.verdict(authority), expected, "{authority}");
    }
    let expires = |authority| world.route(authority, &[PUBLIC]).unwrap().hops()[0].expires();
    assert_eq!((expires("renewed.test"), expires("listed.test")), (Some(after(90)), None));
}

#[test]
fn report_mode_lets_unlisted_names_through_and_nothing_else() {
    let exceptions = vec![exception("gone.test", &[], -1)];
    let world =
        World::new(Environment { mode: Mode::Report, exceptions, ..allowing(&["ok.test", "b.test:22"]) });
    for (authority, expected) in [
        ("new.test", "REPORT_ONLY"),
        ("ok.test", "ALLOWED ok.test"),
        ("new.test:22", "PORT_NOT_ALLOWED"),
        ("b.test:443", "PORT_NOT_ALLOWED b.test:22"),
        ("gone.test", "EXCEPTION_EXPIRED gone.test-1"),
        (PUBLIC, "IP_LITERAL_NOT_ALLOWED"),
    ] {
        assert_eq!(world.verdict(authority), expected, "{authority}");
    }
    assert_eq!(world.verdict_at("new.test", "10.0.0.1"), "ADDRESS_PRIVATE");

    let (unlisted, listed) = (world.permit("new.test").unwrap(), world.permit("ok.test").unwrap());
    assert_eq!(
        (unlisted.reason(), unlisted.would_deny()),
        (Reason::ReportOnly, Some(Reason::HostNotAllowed))
    );
    assert_eq!((unlisted.rule(), unlisted.raw()), (None, false));
    assert_eq!((listed.rule().map(|rule| &**rule), listed.would_deny()), (Some("ok.test"), None));
    let would_deny = |authority| world.route(authority, &[PUBLIC]).unwrap().hops()[0].would_deny();
    assert_eq!((would_deny("new.test"), would_deny("ok.test")), (Some(Reason::HostNotAllowed), None));
}

#[test]
fn no_rule_port_exception_or_mode_reaches_an_inspected_name_uninspected() {
    let world = World::new(Environment {
        mode: Mode::Report,
        exceptions: vec![exception("*.test:444", &[], 60)],
        inspect: vec![inspection("api.test"), inspection("narrow.test:8443")],
        ..allowing(&["*.test raw", "*.test:22 raw", "*.test:8443"])
    });
    for port in [22, 80, 443, 444, 8443] {
        let permit = world.permit(&format!("API.test.:{port}")).unwrap();
        assert!(permit.inspection().is_some() && !permit.raw(), "{port}");
    }
    for port in [22, 80, 443, 444] {
        assert_eq!(
            world.verdict(&format!("narrow.test:{port}")),
            "PORT_NOT_ALLOWED inspect narrow.test:8443"
        );
    }
    assert_eq!(world.verdict("narrow.test:8443"), "ALLOWED inspect narrow.test:8443");
    assert_eq!(world.verdict("api.test:25"), "PORT_NOT_ALLOWED inspect api.test");
    assert!(world.permit("other.test").is_ok_and(|permit| permit.raw() && permit.inspection().is_none()));
}

#[test]
fn the_closest_inspect_entry_applies_and_allows_its_host() {
    let inspect = ["*.a.test", "x.a.test", "x.a.test:80", "y.a.test:8443"].map(inspection).into();
    let world = World::new(Environment { inspect, ..allowing(&[]) });
    for (authority, entry) in [
        ("x.a.test:443", "x.a.test"),
        ("x.a.test:80", "x.a.test:80"),
        ("y.a.test:443", "*.a.test"),
        ("y.a.test:8443", "y.a.test:8443"),
    ] {
        assert_eq!(world.permit(authority).unwrap().inspection().unwrap().rule.to_string(), entry);
        assert_eq!(world.verdict(authority), format!("ALLOWED inspect {entry}"));
    }
}
