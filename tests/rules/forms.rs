//! The rules that are not regexes, and the mistakes that people make in them.

use outgate::policy::{Fix, HostBudget, MAX_RULES, Rule, RuleSet};

use crate::fixture::{rule, rules, target};

/// Asks the rule alone and the index, which must agree.
pub fn matches(text: &str, host: &str) -> bool {
    let host = host.parse().unwrap();
    let alone = rule(text).matches_host(&host);
    assert_eq!(rules(&[text]).find(&host).is_some(), alone, "{text} against {host}");
    alone
}

pub fn error(text: &str) -> String {
    match Rule::parse(text, "test".into()) {
        Ok((rule, _)) => panic!("{text} loaded as {rule}"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn each_form_matches_its_names_and_no_others() {
    let hosts = ["ok.test", "a.ok.test", "a_1.b.ok.test", "notok.test", "okxtest", "ok.test.no.test", "test"];
    for (text, expected) in [
        ("ok.test", &hosts[..1]),
        ("  OK.Test.  ", &hosts[..1]),
        ("*.ok.test", &hosts[1..3]),
        (".ok.test", &hosts[..3]),
        ("*.ok.test:8443", &hosts[1..3]),
    ] {
        let matched: Vec<_> = hosts.into_iter().filter(|host| matches(text, host)).collect();
        assert_eq!(matched, expected, "{text}");
    }
}

#[test]
fn a_rule_prints_in_a_normal_form_that_parses_back() {
    for (text, normal) in [
        ("GitHub.com.", "github.com"),
        ("registry.example.com:8443", "registry.example.com:8443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("*.BÜCHER.example:444", "*.xn--bcher-kva.example:444"),
        (".my_bucket.bücher。example", ".my_bucket.xn--bcher-kva.example"),
        ("93.184.216.34:22", "93.184.216.34:22"),
        ("2606:2800:0::1", "[2606:2800::1]"),
        ("[2606:2800::1]", "[2606:2800::1]"),
        ("[::1]:8443", "[::1]:8443"),
        (r"^API\.example\.com$", r"^API\.example\.com$"),
    ] {
        assert_eq!(rule(text).to_string(), normal);
        assert_eq!((rule(normal).pattern, rule(normal).ports), (rule(text).pattern, rule(text).ports));
    }
    assert_eq!(Rule { ports: Some(vec![22, 443]), ..rule("a.test") }.to_string(), "a.test:22,443");
    assert_ne!(rule(r"^a\.test$").pattern, rule(r"^b\.test$").pattern);
}

#[test]
fn only_a_rule_that_spells_an_address_matches_it() {
    for host in ["93.184.216.34", "[::ffff:93.184.216.34]", "[64:ff9b::93.184.216.34]"] {
        assert!(matches("93.184.216.34", host) && matches(host, "93.184.216.34"));
        for text in ["93.184.216.35", "^.*$", "^[0-9.]+$", r"^93\.184\.216\.34$", ".test"] {
            assert!(!matches(text, host), "{text} against {host}");
        }
    }
    assert!(!matches("93.184.216.34", "ok.test"));
}

#[test]
fn a_rule_knows_the_names_that_it_spells_out() {
    for (text, names, wildcard) in [
        ("a.test", "a.test", false),
        ("93.184.216.34", "", false),
        ("*.a.test", "", true),
        (".a.test", "a.test", true),
        (r"^(a|b)[12]\.test$", "a1.test a2.test b1.test b2.test", false),
        (r"(^|\.)a\.test$", "a.test", true),
        (r"^n[0-9]+\.a\.test$", "", true),
    ] {
        let pattern = rule(text).pattern;
        let mut spelt: Vec<_> = pattern.names().iter().map(ToString::to_string).collect();
        spelt.sort();
        assert_eq!((spelt.join(" ").as_str(), pattern.is_wildcard()), (names, wildcard), "{text}");
    }
}

#[test]
fn a_regex_weighs_what_it_expands_to() {
    let texts =
        ["a.test", r"^a\.test$", r"(^|\.)a\.test$", r"^[ab][abc](x|[0-9]+)\.a\.test$", r"^1\.2\.3\.4$"];
    assert_eq!(texts.map(|text| rule(text).pattern.weight()), [1, 1, 1, 11, 1]);
}

#[test]
fn a_mistake_gets_its_cause_and_the_rule_to_write() {
    for (text, cause, fix) in [
        ("https://GitHub.com/acme/app?x=(1)", "not a URL", "github.com"),
        ("https://github.com?x=1", "not a URL", "github.com"),
        ("https://github.com:443/", "not a URL", "github.com"),
        ("HTTP://github.com:80", "not a URL", "github.com"),
        ("http://github.com:443", "not a URL", "github.com:443"),
        ("https://[2606:2800::1]:8443/", "not a URL", "[2606:2800::1]:8443"),
        ("https://*.example.com", "not a URL", "*.example.com"),
        ("github.com/@acme", "not a URL", "github.com"),
        ("git@github.com", "not a URL", "github.com"),
        ("api-*.example.test", "whole label", r"^api-[a-z0-9-]*\.example\.test$"),
        ("*-api.example.test", "whole label", r"^[a-z0-9-]*-api\.example\.test$"),
        ("s3.*.example.test", "whole label", r"^s3\.[a-z0-9-]*\.example\.test$"),
        ("*.s3-*.example.test", "whole label", r"^[a-z0-9-]*\.s3-[a-z0-9-]*\.example\.test$"),
        ("*example.test", "whole label", ".example.test"),
        ("**.example.test", "whole label", "*.example.test"),
        ("example.*", "whole label", "example.com"),
        ("example*.test", "whole label", "example.test"),
        ("\"github.com\",", "only ASCII", "github.com"),
        ("“github.com”", "only ASCII", "github.com"),
        ("- github.com", "only ASCII", "github.com"),
    ] {
        let message = error(text);
        assert!(message.contains(cause) && message.ends_with(&format!("`{fix}`")), "{text}: {message}");
        rule(fix);
    }
}

#[test]
fn a_fix_gives_its_rule() {
    let fixes = [Fix::Write("a.test".into()), Fix::Like("b.test".into()), Fix::Unknown];
    assert_eq!(fixes.each_ref().map(Fix::rule), [Some("a.test"), Some("b.test"), None]);
}

#[test]
fn what_cannot_be_mended_gets_its_cause() {
    let long = "a".repeat(64);
    for (texts, cause) in [
        (&["", "  "][..], "empty"),
        (&["*", "*.*"], "mode: report"),
        (&["a.test b.test", "a.test,b.test", "0.0.0.0 a.test"], "several rules"),
        (&["10.0.0.0/8", "fd00::/8", "10.0.0.*", "*.10.0.0.1", ".10.0.0.1"], "range"),
        (&["a.test:0", "a.test:65536", "a.test:", "a.test:https", "a.test:0443"], "port"),
        (&["a..test", ".", "*.", "a.test.."], "empty label"),
        (&["127.1", "0x7f000001", "010.0.0.1"], "ends in a number"),
        (&["[fe80::1%eth0]", "[::1"], "brackets"),
        (&["my–host.test", "a\0.test", "a%41.test"], "only ASCII"),
        (&["\u{301}a.test"], "international"),
        (&[&long], "63"),
    ] {
        for text in texts {
            assert!(error(text).contains(cause), "{text:?}: {}", error(text));
        }
    }
}

#[test]
fn no_part_of_a_secret_in_a_pasted_url_is_repeated() {
    for text in [
        "https://user:canary@a.test/canary?canary#canary",
        "https://canary@a.test",
        "https://canary:123/canary@a.test",
        "https://canary:can(ary@a.test",
        "user:canary+canary@a.test",
    ] {
        let message = error(text);
        assert!(message.contains("not a URL"), "{text}: {message}");
        assert!(!message.contains("canary"), "{text}: {message}");
    }
}

#[test]
fn a_budget_covers_every_port_unless_it_names_one() {
    let (any, one) = (HostBudget::new(rule("*.A.test"), 1), HostBudget::new(rule("b.test:22"), 1));
    assert_eq!((&*any.key, &*one.key), ("*.a.test", "b.test:22"));
    assert!(any.covers(&target("x.a.test:22")) && !any.covers(&target("a.test:22")));
    assert!(one.covers(&target("b.test:22")) && !one.covers(&target("b.test:443")));
}

#[test]
fn a_list_has_a_longest_length() {
    let mut list = vec![rule("93.184.216.34"); MAX_RULES];
    assert_eq!(RuleSet::new(list.clone()).unwrap().rules().count(), MAX_RULES);
    list.push(rule("a.test"));
    assert!(RuleSet::new(list).is_err_and(|error| error.to_string().contains("1000001 rules")));
}
