//! Warnings that take the whole policy, the time or the disk to see: parts that load, and do nothing
//! or more than was meant. Each is put to the same judge that live requests meet.

use ipnet::IpNet;
use jiff::Timestamp;

use super::values::format_expiry;
use super::{Config, Diagnostic, Place, diagnostic};
use crate::policy::inspect::Source;
use crate::policy::{Environment, Exception, Judge, Local, Mode, Pattern, Rule, address};
use crate::wire::{Host, Reason, Target};

impl Config {
    /// The warnings of loading and the lints, in the order of the files.
    pub fn lint(&self, now: Timestamp) -> Vec<Diagnostic> {
        let mut found = self.warnings.clone();
        let local = Local::default();
        for environment in &self.policy.environments {
            let judge = self.policy.judge(environment, &local, now);
            let mut lints = Lints { config: self, environment, judge, found: &mut found };
            environment.allow.rules().for_each(|rule| lints.rule(rule));
            environment.exceptions.iter().for_each(|exception| lints.exception(exception, now));
            lints.static_hosts();
            lints.budgets();
        }
        let roots = self.tls.trust.iter().map(|root| (root, "`tls.trust`", "correct the path"));
        let key = self.log.key.iter().map(|key| (key, "`log.key`", "make it with `outgate keygen`"));
        let password = self.policy.parent.iter().filter_map(|parent| match &parent.login.as_ref()?.source {
            Source::File(path) => Some((path, "`parent.password`", "put the password in it")),
            _ => None,
        });
        for (path, name, fix) in
            roots.chain(key).chain(password).filter(|(path, ..)| matches!(path.try_exists(), Ok(false)))
        {
            let message = format!("{name} names this file, and outgate will not start without it; {fix}");
            found.push(Diagnostic::new(Place::whole(&path.to_string_lossy()), message));
        }
        diagnostic::tidy(&mut found);
        found
    }
}

struct Lints<'a> {
    config: &'a Config,
    environment: &'a Environment,
    judge: Judge<'a>,
    found: &'a mut Vec<Diagnostic>,
}

impl Lints<'_> {
    fn rule(&mut self, rule: &Rule) {
        let ports = self.environment.ports_of(rule);
        if ports.is_empty() {
            let message = format!("`{rule}` has no effect, since `ports` is empty; give one of them a port");
            return self.warn(&rule.source, message);
        }
        // Denying a part of a preset or of a shared list is what `deny` is for.
        if let Some(deny) = self.environment.deny.covering_on(&rule.pattern, ports)
            && file_of(&deny.source) == file_of(&rule.source)
        {
            self.warn(
                &rule.source,
                format!("`{rule}` has no effect, since {} denies it; remove one of them", deny.source),
            );
        }
        if let (&Pattern::Address(literal), Some(&port)) = (&rule.pattern, ports.first())
            && let Err(refusal) = self.judge.permit(&Target { host: Host::Address(literal), port })
            && refusal.address.is_some()
            // Loading has warned of that.
            && !literal.is_loopback()
        {
            self.warn(
                &rule.source,
                format!("`{rule}` is refused with {}; {}", refusal.reason, remedy(refusal.reason)),
            );
        }
    }

    fn exception(&mut self, exception: &Exception, now: Timestamp) {
        let Exception { rule, addresses, expires, .. } = exception;
        if now >= *expires {
            let when = format_expiry(*expires);
            self.warn(
                &rule.source,
                format!("the exception for {} expired ({when}); renew or remove it", rule.pattern),
            );
        }
        for range in addresses {
            if range.prefix_len() == 0 {
                self.warn(
                    &rule.source,
                    format!("{range} opens every inside address; name only those of {}", rule.pattern),
                );
            } else if is_metadata(range) {
                self.warn(
                    &rule.source,
                    format!("{range} is cloud metadata, which no exception opens; remove it"),
                );
            } else if self.config.policy.block.iter().any(|blocked| blocked.contains(range)) {
                self.warn(
                    &rule.source,
                    format!("{range} is under `block`, which no exception opens; remove one of them"),
                );
            }
        }
    }

    /// A name that is allowed, and whose every fixed address the guard refuses.
    fn static_hosts(&mut self) {
        for (name, addresses) in &self.config.dns.hosts {
            let host = Host::Name(name.clone());
            let Some(rule) = self.environment.allow.find(&host).filter(|rule| !rule.pattern.is_wildcard())
            else {
                continue;
            };
            let mut outcomes = self.environment.ports_of(rule).iter().filter_map(|&port| {
                let permit = self.judge.permit(&Target { host: host.clone(), port }).ok()?;
                Some(self.judge.route_by_name(permit).or_else(|permit| self.judge.route(permit, addresses)))
            });
            let has_exception =
                || self.environment.exceptions.iter().any(|each| each.rule.matches_host(&host));
            if let Some(Err(refusal)) = outcomes.next()
                && outcomes.all(|outcome| outcome.is_err())
                && !has_exception()
            {
                let reason = refusal.reason;
                let fix = remedy(refusal.reason);
                self.warn(
                    &rule.source,
                    format!("the address of {name} in `dns.hosts` is refused with {reason}; {fix}"),
                );
            }
        }
    }

    /// A misspelt key leaves the host that was meant without a budget.
    fn budgets(&mut self) {
        let Environment { allow, exceptions, inspect, limits, mode, .. } = self.environment;
        for budget in limits.upload_per_host.iter().filter(|_| *mode == Mode::Enforce) {
            let Pattern::Exact(name) = &budget.rule.pattern else { continue };
            let host = Host::Name(name.clone());
            let mut others =
                exceptions.iter().map(|each| &each.rule).chain(inspect.iter().map(|each| &each.rule));
            if allow.find(&host).is_none() && !others.any(|rule| rule.matches_host(&host)) {
                self.warn(
                    &budget.rule.source,
                    format!("no rule allows {name}, so this budget limits nothing; check its spelling"),
                );
            }
        }
    }

    fn warn(&mut self, source: &str, message: String) {
        self.found.push(Diagnostic::new(Place::of_source(source), message));
    }
}

fn remedy(reason: Reason) -> &'static str {
    match reason {
        Reason::AddressMetadata | Reason::AddressBlocked => "nothing opens that address, so remove the rule",
        _ => "add it under `exceptions`, with its `addresses`",
    }
}

fn is_metadata(range: &IpNet) -> bool {
    range.prefix_len() == range.max_prefix_len()
        && address::classify(range.addr()) == Some(Reason::AddressMetadata)
}

fn file_of(source: &str) -> &str {
    source.rsplit_once(':').map_or(source, |(file, _)| file)
}
