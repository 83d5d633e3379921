//! A policy means the same with Windows line ends, its errors are safe on a terminal, and none that loads
//! opens a metadata address or leaves an inspected name uninspected.
#![no_main]

use std::path::Path;

use jiff::Timestamp;
use outgate::config::{self, Config};
use outgate::policy::{Local, Pattern};
use outgate::wire::{Host, Reason, Target};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Lists are read from the disk, where a fuzzer has no business.
    if text.contains("allowlists") {
        return;
    }
    let load = |text: &str| config::parse(Path::new("/fuzz/policy.yaml"), text);
    let loaded = load(text);
    if !text.contains('\r') {
        let twin = load(&text.replace('\n', "\r\n"));
        let in_force = |config: &Config| config.in_force(None).get().to_owned();
        assert_eq!(twin.as_ref().ok().map(in_force), loaded.as_ref().ok().map(in_force));
    }
    match loaded {
        Ok(config) => check_promises(&config),
        Err(errors) => {
            let message = errors.to_string();
            assert!(message.contains("policy.yaml"), "{message:?} names no file");
            assert!(!message.contains(|c: char| c.is_control() && c != '\n'), "{message:?}");
        }
    }
});

fn check_promises(Config { policy, .. }: &Config) {
    let local = Local::default();
    for environment in &policy.environments {
        let judge = policy.judge(environment, &local, Timestamp::UNIX_EPOCH);
        let exceptions = environment.exceptions.iter().map(|exception| &exception.rule);
        let inspected = environment.inspect.iter().map(|entry| &entry.rule);
        for rule in inspected.clone().chain(exceptions).chain(environment.allow.rules()).take(32) {
            let mut hosts: Vec<_> = rule.pattern.names().into_iter().cloned().map(Host::Name).collect();
            if let Pattern::Below(domain) = &rule.pattern {
                hosts.extend(format!("a.{domain}").parse());
            }
            let ports = environment.ports_of(rule).iter().take(4);
            for target in
                ports.flat_map(|&port| hosts.iter().map(move |host| Target { host: host.clone(), port }))
            {
                let Ok(permit) = judge.permit(&target) else { continue };
                if inspected.clone().any(|rule| rule.matches_host(&target.host)) {
                    assert!(permit.inspection().is_some() && !permit.raw(), "{target} is not inspected");
                }
                let refusal = judge.route(permit, &[[169, 254, 169, 254].into()]).unwrap_err();
                assert_eq!(refusal.reason, Reason::AddressMetadata);
            }
        }
    }
}
