//! The indexed matcher against the naive one, over generated rules and every short name.

use std::sync::LazyLock;

use outgate::policy::{Advice, Pattern, Rule, RuleError, RuleSet, RuleWarning};
use outgate::wire::{Host, Name};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::naive;

/// Few labels, so that rules and names often meet.
const LABELS: [&str; 6] = ["a", "b", "ab", "a-b", "a_b", "b1"];

/// Every name of up to three labels.
static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let longer = |names: &Vec<String>| {
        Some(names.iter().flat_map(|name| LABELS.map(|label| format!("{label}.{name}"))).collect())
    };
    let by_length = std::iter::successors(Some(LABELS.map(String::from).to_vec()), longer);
    by_length.take(3).flatten().map(|name| name.parse().unwrap()).collect()
});

fn domain() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&LABELS), 1..3).prop_map(|labels| labels.join("."))
}

fn fragment() -> impl Strategy<Value = String> {
    let atoms = &[
        "a",
        "B",
        "ab",
        "1",
        "-",
        "_",
        r"\.",
        r"\.",
        r"\.a",
        ".",
        "[ab]",
        "[^.]",
        "[^A]",
        "[.-_]",
        "[a-z0-9.-]",
        r"\w",
        r"\d",
        r"\b",
        "^",
        "$",
        ":",
        "",
    ];
    select(atoms).prop_map(String::from).prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| format!("({})", parts.join("|"))),
            (inner, select(&["?", "*", "+", "+?", "{0}", "{2}", "{1,2}", "{2,}"]))
                .prop_map(|(inner, repeat)| format!("({inner}){repeat}")),
        ]
    })
}

fn regex() -> impl Strategy<Value = String> {
    let starts = &[
        "^",
        "^",
        "^",
        "",
        r"\.",
        r"(^|\.)",
        r"^(.*\.)?",
        r"^.+\.",
        r"^.*\.",
        r"^[a-z0-9.-]+\.",
        r"^[^.]+\.",
        r".+\.",
        "^.*",
    ];
    let middle = prop_oneof![Just(String::new()), fragment()];
    let end = prop_oneof![Just(String::new()), domain().prop_map(|domain| domain.replace('.', r"\."))];
    let branch = (select(starts), middle, end, select(&["$", "$", "$", "$", ""]))
        .prop_map(|(start, middle, end, anchor)| format!("{start}{middle}{end}{anchor}"));
    prop::collection::vec(branch, 1..3).prop_map(|branches| branches.join("|"))
}

fn any_rule() -> impl Strategy<Value = String> {
    let plain = (select(&["", "*.", "."]), domain()).prop_map(|(start, domain)| format!("{start}{domain}"));
    prop_oneof![1 => plain, 3 => regex()]
}

fn check_advice(text: &str, Advice { admits, fix }: &Advice) {
    let fixed = fix.rule().map(|fix| Rule::parse(fix, "fix".into()).expect("the correction loads").0);
    if let Some(name) = admits {
        assert!(naive::unchecked_regex(text).is_match(name.as_str().as_bytes()));
        assert!(fixed.is_none_or(|rule| !rule.matches_host(&Host::Name(name.clone()))));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1035),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_index_finds_the_first_rule_that_the_naive_matcher_does(texts in prop::collection::vec(any_rule(), 1..6)) {
        let loaded = texts.iter().filter_map(|text| Rule::parse(text, text.as_str().into()).ok());
        let set = RuleSet::new(loaded.map(|(rule, _)| rule).collect()).unwrap();
        let matchers: Vec<_> = set.rules().map(|rule| naive::matcher(&rule.source, &rule.pattern)).collect();
        for name in NAMES.iter() {
            let host = Host::Name(name.clone());
            let mut first = None;
            for (rule, matches) in set.rules().zip(&matchers) {
                let expected = matches(name);
                prop_assert_eq!(rule.matches_host(&host), expected, "{} against {}", rule, name);
                first = first.or(expected.then_some(&rule.source));
            }
            prop_assert_eq!(set.find(&host).map(|rule| &rule.source), first, "{}", name);
        }
    }

    #[test]
    fn a_regex_that_loads_is_anchored_and_all_advice_is_true(text in regex()) {
        match Rule::parse(&text, "test".into()) {
            Ok((rule, warnings)) if matches!(rule.pattern, Pattern::Regex(_)) => {
                let whole = naive::unchecked_regex(&format!(r"^(?:{text})$"));
                let from_a_dot = naive::unchecked_regex(&format!(r"^.+(?:{text})$"));
                for name in NAMES.iter().filter(|name| rule.matches_host(&Host::Name((*name).clone()))) {
                    let (name, bytes) = (name.as_str(), name.as_str().as_bytes());
                    prop_assert!(whole.is_match(bytes) || (name.contains('.') && from_a_dot.is_match(bytes)), "{}", name);
                }
                for warning in warnings {
                    if let RuleWarning::UnescapedDot(advice) | RuleWarning::WideWildcard(advice) = warning {
                        check_advice(&text, &advice);
                    }
                }
            }
            Err(RuleError::Unanchored(advice)) => check_advice(&text, &advice),
            Err(RuleError::Dead(_)) => {
                let regex = naive::unchecked_regex(&text);
                prop_assert!(!NAMES.iter().any(|name| regex.is_match(name.as_str().as_bytes())));
            }
            _ => {}
        }
    }
}
