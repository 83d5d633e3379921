//! An imported policy loads, and allows no name that tinyproxy's filter refused.
//!
//! The first line holds names to try, the second is the filter, and the rest is the configuration.
#![no_main]

use std::path::Path;

use outgate::config::import::Input;
use outgate::config::import::tinyproxy::translate;
use outgate::wire::Host;
use regex::{Regex, RegexBuilder};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [names, filter, configuration] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    import(configuration, filter);

    for dialect in ["bre", "ere", "fnmatch"] {
        let configuration =
            format!("Port 8888\nFilter \"filter\"\nFilterDefaultDeny Yes\nFilterType {dialect}\n");
        let (Some(config), Some(tinyproxy)) = (import(&configuration, filter), as_regex(dialect, filter))
        else {
            continue;
        };
        let allow = &config.policy.environments[0].allow;
        let spelt = allow.rules().flat_map(|rule| rule.pattern.names()).map(ToString::to_string);
        for name in names.split(' ').map(String::from).chain(spelt.take(4)) {
            for host in [format!("x.{name}"), name].iter().filter_map(|name| name.parse::<Host>().ok()) {
                if let Some(rule) = allow.find(&host) {
                    assert!(
                        tinyproxy.is_match(&host.to_string()),
                        "{dialect} refused {host}, and {rule} allows it"
                    );
                }
            }
        }
    }
});

fn import(configuration: &str, filter: &str) -> Option<outgate::config::Config> {
    let configuration = Input { name: "tinyproxy.conf", bytes: configuration.as_bytes() };
    let import = translate(configuration, Some(Input { name: "filter", bytes: filter.as_bytes() })).ok()?;
    let loaded = outgate::config::parse(Path::new("/fuzz/policy.yaml"), &import.policy);
    Some(loaded.unwrap_or_else(|errors| panic!("{}does not load: {errors}", import.policy)))
}

/// What a filter means to tinyproxy, for the filters on which POSIX and the `regex` crate agree.
fn as_regex(dialect: &str, filter: &str) -> Option<Regex> {
    let rest = filter.replace(r"\.", "").replace("[a-z0-9]", "");
    let is_simple = rest.chars().all(|c| c.is_ascii_alphanumeric() || "-_.^$|()*+?".contains(c));
    if !is_simple || ["(?", "*?", "+?", "??"].iter().any(|pair| filter.contains(pair)) {
        return None;
    }
    let escape = |text: &str, literals: &str| {
        literals.chars().fold(text.to_owned(), |text, literal| text.replace(literal, &format!(r"\{literal}")))
    };
    let text = match dialect {
        "ere" => filter.to_owned(),
        "bre" => escape(filter, "|()+?"),
        _ => format!(
            "^{}$",
            escape(&filter.replace(r"\.", "."), ".^$|()+").replace('?', ".").replace('*', ".*")
        ),
    };
    RegexBuilder::new(&text).case_insensitive(dialect != "fnmatch").build().ok()
}
