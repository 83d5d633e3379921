//! Regex rules: their meaning, and the advice for faulty ones.

use outgate::policy::{Rule, RuleSet};

use crate::fixture::rule;
use crate::forms::{error, matches};

fn warnings(text: &str) -> String {
    let (_, warnings) = Rule::parse(text, "test".into()).unwrap_or_else(|error| panic!("{text}: {error}"));
    warnings.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_regex_that_is_looked_up_keeps_its_exact_meaning() {
    let hosts = ["ok.test", "a.ok.test", "a.b.ok.test", "a_b.ok.test", "notok.test", "ok.test.no.test"];
    for (text, expected) in [
        (r"^OK\.test$", &hosts[..1]),
        (r"(?i)\Aok[.]test\z", &hosts[..1]),
        (r"(^|\.)ok\.test$", &hosts[..4]),
        (r"(?:\.|^)ok\.test$", &hosts[..4]),
        (r"^(.*\.)?ok\.test$", &hosts[..4]),
        (r"^(.+\.)*ok\.test$", &hosts[..4]),
        (r"^([a-z0-9-]+\.)*ok\.test$", &hosts[..3]),
        (r"\.ok\.test$", &hosts[1..4]),
        (r".*\.ok\.test$", &hosts[1..4]),
        (r"^.+\.ok\.test$", &hosts[1..4]),
        (r"^.*\.ok\.test$", &hosts[1..4]),
        (r"^[a-z0-9.-]+\.ok\.test$", &hosts[1..3]),
        (r"^[A-Z0-9-]+\.ok\.test$", &hosts[1..2]),
        (r"^[^.]+\.ok\.test$", &[hosts[1], hosts[3]]),
        (r"^.{3}\.ok\.test$", &hosts[2..4]),
        (r"^(not)?ok\.test$", &[hosts[0], hosts[4]]),
        (r"^ok\.test$|^a\b.*\.ok\.test$", &hosts[..3]),
        (r"(\.b)?\.ok\.test$", &hosts[1..4]),
        (r"(?x) ^ ok \. test $ # the origin", &hosts[..1]),
    ] {
        let matched: Vec<_> = hosts.into_iter().filter(|host| matches(text, host)).collect();
        assert_eq!(matched, expected, "{text}");
        assert_eq!(warnings(text), "", "{text}");
    }
}

#[test]
fn a_loose_regex_fails_with_a_name_that_it_admits_and_its_correction() {
    for (text, admits, fix) in [
        (r"github\.com", "evilgithub.com", r"^github\.com$"),
        (r"github\.com$", "evilgithub.com", r"^github\.com$"),
        (r"^github\.com", "github.com.evil.example", r"^github\.com$"),
        (r"^github.com", "github.com.evil.example", r"^github\.com$"),
        (r"^github\.com.*", "github.com.evil.example", r"^github\.com$"),
        (r"\.github\.com", "www.github.com.evil.example", r"\.github\.com$"),
        (r"(^|\.)github\.com", "github.com.evil.example", r"(^|\.)github\.com$"),
        (r"(.*\.)?github\.com$", "evilgithub.com", r"^(.*\.)?github\.com$"),
        (r"(www)?\.a\.test$", "evilwww.a.test", r"^(www)?\.a\.test$"),
        (r"(.*)example\.test", "evilexample.test", r"^(.*\.)?example\.test$"),
        (r"\.?github\.com$", "evilgithub.com", r"^\.?github\.com$"),
        (r"\bgithub\.com$", "evil.github.com", r"^\bgithub\.com$"),
        (r".*example\.test", "evilexample.test", r"^(.*\.)?example\.test$"),
        (r".*example\.test$", "evilexample.test", r"^(.*\.)?example\.test$"),
        (r".*.example.test", "www.example.test.evil.example", r".*\.example\.test$"),
        (r"^*\.example\.test", "www.example.test.evil.example", r"^.+\.example\.test$"),
        (r"(^|.)github\.com$", "evilgithub.com", r"(^|\.)github\.com$"),
        (r"^a|b$", "a.evil.example", r"^a$|^b$"),
        (r"a\.test|b\.test", "evila.test", r"^a\.test$|^b\.test$"),
        (r"^a\.test$|b\.test$", "evilb.test", r"^a\.test$|^b\.test$"),
        (r"^(a\.test$|b\.test)", "b.test.evil.example", r"^(a\.test$|b\.test)$"),
        (r"^a\.test$|", "evila.test", r"^a\.test$"),
        (r"cdn[0-9]\.a\.test", "evilcdn1.a.test", r"^cdn[0-9]\.a\.test$"),
        (r"[a-z0-9.-]+\.a\.test$", "evil_www.a.test", r"^[a-z0-9.-]+\.a\.test$"),
    ] {
        let expected = format!("the regex is not anchored, so it also matches `{admits}`; write `{fix}`");
        assert_eq!(error(text), expected, "{text}");
        assert_eq!(warnings(fix), "", "{fix}");
    }
}

#[test]
fn a_correction_that_would_not_load_is_left_out() {
    assert!(error("^a|:$b $").contains("spell out the domain"));
}

#[test]
fn a_correction_keeps_what_a_group_spells_out() {
    assert!(error(r"(.*-)example\.com").ends_with(r"write `^(.*-)example\.com$`"));
}

#[test]
fn a_correction_that_still_leaves_the_domain_is_not_offered() {
    let warning = warnings(r"^example[0-9]+\.org.*$");
    assert!(warning.contains("for each host that you mean"), "{warning}");
}

#[test]
fn an_escaped_letter_is_not_taken_for_part_of_a_name() {
    assert!(matches(r"^a\d$", "a1") && !matches(r"^a\d$", "ad"));
}

#[test]
fn an_unescaped_dot_loads_with_a_warning() {
    for (text, admits, fix) in [
        (r"^api.github.com$", "apixgithub.com", r"^api\.github\.com$"),
        (r"^api\.github.com$", "api.githubxcom", r"^api\.github\.com$"),
        (r"^(www.)?a\.test$", "wwwxa.test", r"^(www\.)?a\.test$"),
        (r"^.*.a\.test$", "wwwxa.test", r"^.*\.a\.test$"),
    ] {
        let cause = "an unescaped dot in the regex matches any character";
        assert_eq!(warnings(text), format!("{cause}, so it also matches `{admits}`; write `{fix}`"));
        assert!(matches(text, admits));
    }
}

#[test]
fn a_wildcard_that_leaves_the_domain_loads_with_a_warning() {
    for (text, admits, fix) in [
        (r"^.*example\.com$", "evilexample.com", r"^(.*\.)?example\.com$"),
        (r"^.*api\.example\.com$", "evilapi.example.com", r"^(.*\.)?api\.example\.com$"),
        (r"^[a-z]*example\.co\.uk$", "evilexample.co.uk", "example.co.uk"),
        (r"^github\.com.*$", "github.com.evil.example", r"^github\.com$"),
        (r"^example\..*$", "example.evil", "example.com"),
        (r"^example\.[a-z]+$", "example.evil", "example.com"),
        (r"^example[0-9]*\.com$", "example1.com", "example.com"),
        (r"^api\.[a-z]+\.com$", "api.evil.com", "api.x.com"),
    ] {
        let warning = warnings(text);
        let start = format!("reaches outside the rule's domain, so it also matches `{admits}`; write ");
        assert!(warning.contains(&start) && warning.ends_with(&format!("`{fix}`")), "{text}: {warning}");
        assert!(matches(text, admits) && !matches(fix, admits));
    }
    assert!(warnings("^.*$").contains("spell out the domain"));
}

#[test]
fn a_wildcard_that_stays_inside_the_domain_is_no_fault() {
    for text in [
        r"^.+\.example\.com$",
        r"^.*-api\.example\.com$",
        r"^[a-z]*api\.example\.com$",
        r"^cdn[0-9]{1,3}\.example\.(com|co\.uk)$",
        r"^example[1-4]\.com$",
        r"^[a-z0-9-]+-aiplatform\.googleapis\.com$",
        r"^[a-z]+\.org$",
        r"^(.)+\.example\.com$",
        r"^localhost$",
        r"^([a-z]+\.){1,3}example\.com$",
        r"^[ab][ab][ab][ab][ab][ab][ab][ab][ab][ab][ab]\.example\.(com|org)$",
    ] {
        assert_eq!(warnings(text), "", "{text}");
    }
}

#[test]
fn a_regex_that_does_nothing_is_never_taken_in_silence() {
    for (text, ending) in [
        (r"^a\.test:8443$", "final dot; write `a.test:8443`"),
        (r"^https?://a\.test/.*$", "final dot; write `a.test`"),
        (r"^a\.test\.$", "final dot; write `a.test`"),
        (r"^\.a\.test$", "final dot; write `.a.test`"),
        (r"^a\.test$:8443", "final dot; write `a.test:8443`"),
        (r"^a[0-9]\.test$:8443", "ports: [PORT]}` in the policy file"),
        (r"^a[0-9]\.test$:https", "final dot"),
        (r"^a[0-9]$\.test", "final dot"),
        (r"a[0-9]\.^test$", "final dot"),
        (r"^a[0-9]\.\.test$", "final dot"),
        (r"^a[0-9]\.test\.$", "final dot"),
        (r"^$", "final dot"),
    ] {
        assert!(error(text).ends_with(ending), "{text}: {}", error(text));
    }
    assert!(warnings(r"^93\.184\.216\.34$").ends_with("spells it out; write `93.184.216.34`"));
    assert!(warnings(r"^10\.0\.0\.[0-9]+$").contains("never matches an address"));
    assert!(warnings(r"^a\.test(:[0-9]+)?$").contains("no name holds ':'"));
}

#[test]
fn bad_syntax_is_named_with_its_place() {
    for (text, ending) in [
        (r"^(a\.test$", "unclosed group, at character 2"),
        (r"^a)|(b$", "unopened group, at character 3"),
        (r"*\.a\.test$", "at character 1; write `*.a.test`"),
        (r"^bücher\.test$", "`xn--` form, at character 3; write `xn--bcher-kva.test`"),
        (r"^[ü]\.test$", "at character 3"),
        (r"^\pL+\.test$", "at character 2"),
        (r"(?-i)^a\.test$", "cannot be turned off, at character 3"),
        (r"^(?u:\w)\.test$", "cannot be turned on, at character 4"),
        (r"^(?!no)\w+\.test$", "is not supported, at character 2"),
    ] {
        assert!(error(text).ends_with(ending), "{text}: {}", error(text));
    }
}

#[test]
fn a_regex_has_a_largest_size() {
    let long = |bytes: usize| format!(r"(?x){:1$}^a\.test$", "", bytes - 13);
    let deep = |levels| format!(r"^{}a{}\.test$", "(".repeat(levels), ")".repeat(levels));
    let wide = |count| format!(r"^(a|b{{0,{count}}})\.c\.test$");
    for (largest, host, too_large) in [
        (long(4096), "a.test", long(4097)),
        (deep(63), "a.test", deep(64)),
        (wide(9990), "bb.c.test", wide(9991)),
    ] {
        assert!(matches(&largest, host));
        assert!(error(&too_large).contains("too large"));
    }
    assert!(error(r"^((a{1000,}){1000}){1000}$").contains("too large"));
}

#[test]
fn alternatives_too_many_to_list_still_match() {
    for count in [512, 513, 700] {
        let names: Vec<_> = (0..count).map(|number| format!("n{number}")).collect();
        for (text, inner) in [
            (format!(r"^({})\.a\.test$", names.join("|")), ""),
            (format!(r"^({})(x|y)\.a\.test$", names.join("|")), "y"),
        ] {
            assert!(matches(&text, &format!("n{}{inner}.a.test", count - 1)));
            assert!(!matches(&text, &format!("n{count}{inner}.a.test")));
            assert_eq!(rule(&text).pattern.is_wildcard(), count > 512 || inner == "y");
        }
    }
}

#[test]
fn thousands_of_regexes_under_one_domain_are_told_apart() {
    let text = |number| format!(r"^[a-z]+-s{number}-[0-9]+\.a\.test$");
    let set = RuleSet::new((0..3000).map(|number| rule(&text(number))).collect()).unwrap();
    let find = |host: &str| set.find(&host.parse().unwrap()).map(|rule| rule.source.to_string());
    assert_eq!(find("eu-s2999-7.a.test"), Some(text(2999)));
    assert_eq!(find("eu-s29-7.a.test"), Some(text(29)));
    assert_eq!(find("eu-s29-x.a.test"), None);
}
