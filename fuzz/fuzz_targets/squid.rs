//! An imported policy loads, and allows no request that a plain reading of Squid's access lines refuses.
//!
//! The first line holds the names to try, and the rest is the configuration.
#![no_main]

use std::net::IpAddr;
use std::path::Path;

use outgate::config::import::Input;
use outgate::config::import::squid::{File, translate};
use outgate::policy::Local;
use outgate::wire::Target;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((names, configuration)) = text.split_once('\n') else { return };
    let open = |path: &str| Ok(vec![File { name: path.into(), bytes: names.replace(' ', "\n").into() }]);
    let Ok(import) = translate(Input { name: "squid.conf", bytes: configuration.as_bytes() }, &open) else {
        return;
    };
    let loaded = outgate::config::parse(Path::new("/fuzz/policy.yaml"), &import.policy);
    let policy = loaded.unwrap_or_else(|errors| panic!("{}does not load: {errors}", import.policy)).policy;

    let local = Local::default();
    for client in ["10.0.0.1", "10.0.0.2"] {
        let Ok(environment) = policy.identify(client.parse().unwrap(), None) else { continue };
        let judge = policy.judge(environment, &local, jiff::Timestamp::UNIX_EPOCH);
        let names = names.split(' ').take(6).flat_map(|name| [name.into(), format!("x.{name}")]);
        for target in
            names.flat_map(|name: String| [80, 443].map(|port| Target::parse(&name, Some(port)))).flatten()
        {
            let refused = squid_allows(configuration, client, &target) == Some(false);
            assert!(
                !refused || judge.permit(&target).is_err(),
                "{client} reaches {target} with {}",
                import.policy
            );
        }
    }
});

/// `None` unless the configuration holds only the simplest ACLs and access lines.
fn squid_allows(configuration: &str, client: &str, target: &Target) -> Option<bool> {
    if !configuration
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'!' | b' ' | b'\n'))
    {
        return None;
    }
    let host = target.host.to_string();
    let (mut matching, mut access) = (vec!["all"], Vec::new());
    for words in configuration.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
        match words[..] {
            ["acl", name, kind, ref values @ ..] if name.len() < 3 => {
                for value in values {
                    let matches = match kind {
                        "dstdomain" => {
                            *value == host || (value.starts_with('.') && format!(".{host}").ends_with(value))
                        }
                        "src" => value.parse::<IpAddr>().ok()?.to_string() == client,
                        "port" => value.parse::<u16>().ok()? == target.port,
                        _ => return None,
                    };
                    matching.extend(matches.then_some(name));
                }
            }
            ["http_access", action, ref names @ ..] => access.push((action == "allow", names.to_vec())),
            [] => {}
            _ => return None,
        }
    }
    for (allows, names) in &access {
        let holds = |word: &&str| {
            let name = word.strip_prefix('!').unwrap_or(word);
            (name.len() <= 3).then(|| matching.contains(&name) == (name == *word))
        };
        if !names.iter().map(holds).collect::<Option<Vec<_>>>()?.contains(&false) {
            return Some(*allows);
        }
    }
    Some(access.last().is_some_and(|(allows, _)| !allows))
}
