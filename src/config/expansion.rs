//! Turning an environment's presets into entries where its sandboxes trust the CA, and into tunnels elsewhere.

use std::sync::Arc;

use super::draft::{self, Draft};
use super::loader::Loader;
use super::presets::downloads::{self, Service};
use super::presets::tokens::Token;
use super::presets::{self, Preset};
use super::registries::entries;
use super::stop_on;
use super::user_registries::UserRegistries;
use super::values::format_size;
use crate::policy::inspect::{CredentialSpec, Inspection, Sourced, Spec};
use crate::policy::packages::{CutOff, PackageRules};
use crate::policy::{Environment, HostBudget, Mark, Mode, Rule};
use crate::wire::{Host, Target};

/// This covers the handshakes and requests of a large build, and few source trees.
const TUNNEL_BUDGET: u64 = 1 << 20;
/// A registry is asked once for each package, and npm sends it the whole tree for an audit.
const REGISTRY_BUDGET: u64 = 4 << 20;

/// A host of a preset for downloads.
struct Download {
    rule: Rule,
    services: Vec<Service>,
}

impl Loader<'_> {
    /// `has_ca` says whether every sandbox is given the CA. A pod is given it when it joins.
    pub fn complete(&mut self, draft: Draft, registries: &[UserRegistries], has_ca: bool) -> Environment {
        let Draft { mut environment, place, allowed, packages, stop_on, tokens, is_in_use } = draft;
        let denying: Vec<_> = environment.inspect.iter().filter(|entry| entry.denies()).cloned().collect();
        let kinds = allowed.kinds();
        let own_registries: Vec<_> =
            registries.iter().filter(|each| kinds.contains(&each.finding.kind)).collect();
        let (tunnels, hosts) = split(&allowed.presets);
        self.count_rules(tunnels.iter().chain(hosts.iter().map(|host| &host.rule)), &place);
        let mut rules = [allowed.rules, tunnels].concat();

        if !has_ca && environment.pods.is_none() {
            let registries = own_registries
                .into_iter()
                .flat_map(registry_entries)
                .map(|entry| (entry.rule, REGISTRY_BUDGET));
            let hosts = hosts.into_iter().map(|host| (host.rule, TUNNEL_BUDGET)).chain(registries);
            self.leave_as_tunnels(hosts, &mut rules, &mut environment);
            environment.allow = self.rule_set(rules, &place);
        } else {
            environment.allow = self.rule_set(rules, &place);
            let of_registries: Vec<_> = own_registries.into_iter().flat_map(registry_entries).collect();
            let strict = all_entries(&of_registries, &hosts, &tokens, &[]);
            // An entry that only denies has nothing to say beside a preset's, which gets its denials.
            let has_preset =
                |own: &Inspection| strict.iter().any(|entry| entry.rule.pattern == own.rule.pattern);
            environment.inspect.retain(|own| !(own.only_denies() && has_preset(own)));
            if is_in_use {
                self.note_openings(&environment, &strict, &packages);
            }
            environment.inspect.extend(unopened(&environment, strict));
            // Whether a host is left open depends on the presets' entries too.
            let open = open_referrers(&environment, &hosts);
            if !open.is_empty() {
                environment.inspect.retain(|entry| !entry.is_preset);
                let loosened = all_entries(&of_registries, &hosts, &tokens, &open);
                environment.inspect.extend(unopened(&environment, loosened));
            }
            self.withhold_tokens(&environment, &hosts, &tokens);
            if environment.mode == Mode::Ask {
                environment.offered = offers(&environment, registries);
            }
        }
        self.apply_package_rules(&mut environment, &packages, &place);
        denying.iter().for_each(|entry| entry.spread_denials(&mut environment));
        if let Err(problem) = stop_on::add(&mut environment, &stop_on) {
            self.error_at(place, problem);
        }
        environment
    }

    /// An operator who opens a host may not know what else that switches off, or that a preset of tunnels has opened it.
    fn note_openings(&mut self, environment: &Environment, entries: &[Inspection], packages: &PackageRules) {
        for entry in entries.iter().filter(|entry| is_opened(environment, &entry.rule)) {
            let host = &entry.rule;
            let opening = environment.allow.covering_on(&host.pattern, environment.ports_of(host));
            let has_own_entry = has_own_entry(environment, host);
            let lost = entry
                .under(packages, &self.overrides.packages)
                .map(|ruled| ruled.packages)
                .unwrap_or_default();
            if let Some(preset) =
                opening.and_then(|rule| rule.source.strip_prefix("preset:")?.split(':').next())
            {
                self.note(format!("the preset {preset} opens {host} for every request, uploads included"));
            } else if has_own_entry && !packages.has_cut_off() && lost.gives_way() {
                self.note(format!("your own entry for {host} wins over its preset, so the default cut-off does not hold there"));
            } else if !has_own_entry && lost.has_effect() {
                self.note(format!(
                    "your own rule makes {host} a tunnel, so no cut-off or other package rule holds there"
                ));
            }
        }
    }

    /// Where the operator has opened one of a forge's hosts, the command needs the token itself there.
    fn withhold_tokens(&mut self, environment: &Environment, hosts: &[Download], tokens: &[Token]) {
        for token in tokens {
            let takes_it = |service: &Service| service.token.is_some_and(|form| form.forge() == token.forge);
            let mut own_hosts = hosts.iter().filter(|host| host.services.iter().any(takes_it)).peekable();
            if own_hosts.peek().is_none() {
                continue;
            }
            let is_open = |host: &&Download| {
                host_of(&host.rule).is_some_and(|host| needs_own_token(environment, &host))
            };
            match own_hosts.find(is_open) {
                Some(open) => self.note(format!(
                    "the command gets the real {}, since your own rule opens {}",
                    token.variable, open.rule
                )),
                None => self.withheld_variables.push(token.variable),
            }
        }
    }

    fn leave_as_tunnels(
        &mut self,
        hosts: impl Iterator<Item = (Rule, u64)>,
        rules: &mut Vec<Rule>,
        environment: &mut Environment,
    ) {
        let own_rules = rules.len();
        let mut budgets: Vec<HostBudget> = Vec::new();
        for (rule, bytes) in hosts {
            if rules[own_rules..].iter().any(|other| other.to_string() == rule.to_string()) {
                continue;
            }
            if let Some(host) = host_of(&rule).filter(|_| rule.marks.contains(&Mark::Upload)) {
                let entries =
                    environment.inspect.iter().filter(|entry| !entry.only_denies()).map(|entry| &entry.rule);
                let own_budgets = environment.limits.upload_per_host.iter().map(|budget| &budget.rule);
                let own = rules[..own_rules].iter().chain(entries).chain(own_budgets);
                let spared: Vec<_> = own.filter(|own| own.matches_host(&host)).cloned().collect();
                if spared.iter().all(|own| own.ports.is_some() && own.ports != rule.ports) {
                    budgets.push(HostBudget { spared, ..HostBudget::new(rule.clone(), bytes) });
                }
            }
            rules.push(rule);
        }
        if !budgets.is_empty() {
            self.note(format!(
                "without tls.ca the presets' hosts are tunnels with no cut-off, and each that takes uploads has a budget of {} ({} for a registry); \
                 set tls.ca, and have clients trust it, to allow downloads only, as `exec` does",
                format_size(TUNNEL_BUDGET),
                format_size(REGISTRY_BUDGET)
            ));
        }
        environment.limits.upload_per_host.extend(budgets);
    }
}

/// Gives a rule for every host that a preset stands for.
pub(super) fn hosts_of(preset: &'static Preset, registries: &[UserRegistries]) -> Vec<Rule> {
    let own = registries_of(preset, registries).flat_map(registry_entries);
    preset.rules().into_iter().chain(own.map(|entry| entry.rule)).collect()
}

pub(super) fn registries_of<'a>(
    preset: &'static Preset,
    all: &'a [UserRegistries],
) -> impl Iterator<Item = &'a UserRegistries> {
    all.iter().filter(|each| preset.parts().any(|part| part == each.finding.kind.name()))
}

/// Gives the presets' rules that stay tunnels everywhere, and their hosts for downloads, each once.
fn split(chosen: &[&'static Preset]) -> (Vec<Rule>, Vec<Download>) {
    let parts: Vec<_> = chosen.iter().flat_map(|preset| preset.parts()).collect();
    let mut tunnels = Vec::new();
    let mut hosts: Vec<Download> = Vec::new();
    for presets::Entry { rule, part, .. } in chosen.iter().flat_map(|preset| preset.entries()) {
        let host = rule.to_string();
        if !downloads::is_for_downloads(part, &host) {
            tunnels.push(rule);
        } else if !hosts.iter().any(|other| other.rule.pattern == rule.pattern) {
            hosts.push(Download { services: downloads::services(part, &host, &parts), rule });
        }
    }
    (tunnels, hosts)
}

fn registry_entries(UserRegistries { finding, logins }: &UserRegistries) -> Vec<Inspection> {
    let source = draft::source_of(finding.kind);
    let entry = |planned: entries::Entry| {
        let rule = Rule { marks: vec![Mark::Upload], ..Rule::parse(&planned.rule(), source.clone()).ok()?.0 };
        let spec = Spec {
            profile: Some(Sourced { text: finding.kind.name().into(), source: source.clone() }),
            strict: Some(true),
            credential: planned
                .has_login
                .then(|| logins.credential(&planned.target, &planned.base, CredentialSpec::default())),
            base: Some(planned.base),
            packages: PackageRules {
                cut_off: finding.kind.has_dates().then_some(CutOff::OF_PRESETS),
                indexes: entries::indexes(&finding.registries),
                ..PackageRules::default()
            },
            is_preset: true,
            ..Spec::default()
        };
        Inspection::new(rule, spec).ok()
    };
    entries::plan(&finding.registries, logins).into_iter().filter_map(entry).collect()
}

/// `open` are the hosts whose signed links outgate will not see.
fn all_entries(
    of_registries: &[Inspection],
    hosts: &[Download],
    tokens: &[Token],
    open: &[&str],
) -> Vec<Inspection> {
    let mut entries = of_registries.to_vec();
    for Download { rule, services } in hosts {
        for service in services {
            let spec = service.spec(
                &rule.source,
                tokens,
                service.linked_from.iter().any(|host| open.contains(host)),
            );
            let entry = Inspection::new(rule.clone(), spec).expect("the tests load every preset");
            // One of the user's registries may be a preset's host too.
            let is_same = |other: &&mut Inspection| {
                (&other.rule.pattern, &other.rule.ports) == (&rule.pattern, &rule.ports)
                    && !other.can_share_its_host_with(&entry)
            };
            match entries[..of_registries.len()].iter_mut().find(is_same) {
                Some(same) => same.credential = same.credential.take().or(entry.credential),
                None => entries.push(entry),
            }
        }
    }
    entries
}

fn unopened(environment: &Environment, entries: Vec<Inspection>) -> Vec<Arc<Inspection>> {
    entries.into_iter().filter(|entry| !is_opened(environment, &entry.rule)).map(Arc::new).collect()
}

fn open_referrers(environment: &Environment, hosts: &[Download]) -> Vec<&'static str> {
    let referrers = hosts.iter().flat_map(|host| &host.services).flat_map(|service| service.linked_from);
    referrers
        .copied()
        .filter(|name| Target::parse(name, Some(443)).is_ok_and(|target| environment.leaves_open(&target)))
        .collect()
}

/// Gives an entry for each host that some preset knows, and that the environment has none for.
fn offers(environment: &Environment, registries: &[UserRegistries]) -> Vec<Arc<Inspection>> {
    let (_, hosts) = split(&Vec::from_iter(presets::ALL.iter().filter(|preset| !preset.is_bundle())));
    let of_registries: Vec<_> = registries.iter().flat_map(registry_entries).collect();
    let mut offers = all_entries(&of_registries, &hosts, &[], &open_referrers(environment, &hosts));
    offers.retain(|offer| !environment.inspect.iter().any(|entry| entry.rule.pattern == offer.rule.pattern));
    unopened(environment, offers)
}

fn is_opened(environment: &Environment, rule: &Rule) -> bool {
    environment.allow.covering_on(&rule.pattern, environment.ports_of(rule)).is_some()
        || has_own_entry(environment, rule)
}

fn has_own_entry(environment: &Environment, rule: &Rule) -> bool {
    let own = || environment.inspect.iter().filter(|entry| !entry.is_preset && !entry.only_denies());
    host_of(rule).is_some_and(|host| own().any(|entry| entry.rule.matches_host(&host)))
}

fn needs_own_token(environment: &Environment, host: &Host) -> bool {
    let is_brokered = environment
        .inspect
        .iter()
        .any(|entry| !entry.is_preset && entry.rule.matches_host(host) && entry.credential.is_some());
    environment.leaves_open(&Target { host: host.clone(), port: 443 }) && !is_brokered
}

/// `None` unless the rule is for one host.
fn host_of(rule: &Rule) -> Option<Host> {
    rule.pattern.to_string().parse().ok().filter(|_| !rule.pattern.is_wildcard())
}
