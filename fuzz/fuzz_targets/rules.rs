//! The index agrees with the naive matcher, a rule prints as text that means the same, and advice is true.
//!
//! The first line holds names to try, and each other line is a rule.
#![no_main]

#[path = "../../tests/rules/naive.rs"]
mod naive;

use outgate::policy::{Advice, Pattern, Rule, RuleError, RuleSet, RuleWarning};
use outgate::wire::{Host, Name};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((names, lines)) = text.split_once('\n') else { return };
    let mut names: Vec<Name> = names.split(' ').filter_map(|name| name.parse().ok()).collect();
    let mut rules = Vec::new();
    for line in lines.lines().take(4) {
        match Rule::parse(line, line.into()) {
            Ok((rule, warnings)) => {
                for warning in &warnings {
                    if let RuleWarning::UnescapedDot(advice) | RuleWarning::WideWildcard(advice) = warning {
                        names.extend(check_advice(line, advice));
                    }
                }
                let printed = load(&rule.to_string());
                assert_eq!((&printed.pattern, &printed.ports), (&rule.pattern, &rule.ports));
                names.extend(rule.pattern.names().into_iter().take(4).cloned());
                rules.push(rule);
            }
            Err(error) => check_error(line, &error, &names),
        }
    }

    let set = RuleSet::new(rules).unwrap();
    let matchers: Vec<_> = set.rules().map(|rule| naive::matcher(&rule.source, &rule.pattern)).collect();
    for name in &names {
        let host = Host::Name(name.clone());
        let mut first = None;
        for (rule, matches) in set.rules().zip(&matchers) {
            assert_eq!(rule.matches_host(&host), matches(name), "{rule} against {name}");
            first = first.or(matches(name).then_some(&rule.source));
        }
        assert_eq!(set.find(&host).map(|rule| &rule.source), first, "{name}");
    }
    let address = Host::Address([93, 184, 216, 34].into());
    assert!(set.find(&address).is_none_or(|rule| matches!(rule.pattern, Pattern::Address(_))));
});

fn load(text: &str) -> Rule {
    Rule::parse(text, "advice".into()).unwrap_or_else(|error| panic!("{text:?} does not load: {error}")).0
}

fn check_advice(text: &str, Advice { admits, fix }: &Advice) -> Option<Name> {
    let (fixed, name) = (fix.rule().map(load), admits.clone()?);
    assert!(naive::unchecked_regex(text.trim()).is_match(name.as_str().as_bytes()));
    assert!(fixed.is_none_or(|rule| !rule.matches_host(&Host::Name(name.clone()))));
    Some(name)
}

fn check_error(text: &str, error: &RuleError, names: &[Name]) {
    match error {
        RuleError::Unanchored(advice) => {
            let inner = text.strip_prefix('^').and_then(|rest| rest.strip_suffix('$'));
            let is_plainly_anchored = inner.is_some_and(|inner| {
                !inner.contains(['|', '#'])
                    && !inner.starts_with(['*', '?', '+', '{'])
                    && !inner.ends_with('\\')
            });
            assert!(!is_plainly_anchored, "{text:?} is anchored");
            check_advice(text, advice);
        }
        RuleError::Dead(fix) => {
            let regex = naive::unchecked_regex(text.trim());
            assert!(
                !names.iter().any(|name| regex.is_match(name.as_str().as_bytes())),
                "{text:?} is not dead"
            );
            fix.rule().map(load);
        }
        RuleError::Url(fix)
        | RuleError::Glob(fix)
        | RuleError::Host { fix, .. }
        | RuleError::Syntax { fix, .. } => {
            fix.rule().map(load);
        }
        _ => {}
    }
}
