//! Adding one run's own rules to its environment.
//!
//! The result shares all that it can with the environment, since thousands of runs may each have rules of their own.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::draft::{Allowed, Draft};
use super::expansion;
use super::loader::Loader;
use super::presets::{self, Preset};
use super::stop_on::{self, numbered_rules, rule_set};
use super::user_registries::UserRegistries;
use super::values::{self, Parsed, format_size};
use super::{Overrides, Sources};
use crate::policy::{Environment, HostBudget, Limits, Mode, Rule, RunBudgets, RunRules};

/// This many combinations of an environment and presets are kept, each for all the runs that have it.
const KEPT_EXPANSIONS: NonZero<usize> = NonZero::new(64).unwrap();
const MAX_PHASE: usize = 64;

/// What it takes to add presets to an environment after its policy has been loaded.
pub struct Blueprints {
    /// This has the parts of each environment's presets.
    parts: HashMap<Arc<str>, Vec<&'static str>>,
    /// Only an environment with a ceiling has its draft kept.
    drafts: HashMap<Arc<str>, Draft>,
    registries: Vec<UserRegistries>,
    overrides: Overrides,
    has_ca: bool,
    expansions: Mutex<LruCache<String, Expansion>>,
}

#[derive(Clone)]
struct Expansion {
    environment: Arc<Environment>,
    notes: Vec<String>,
}

/// An environment with a run's own rules.
pub struct Extended {
    pub environment: Environment,
    /// Each is about a rule that has been left out. A new run is refused for one, and a live run goes on without the rule.
    pub objections: Vec<Objection>,
    pub warnings: Vec<String>,
}

pub enum Objection {
    /// The rule would open more than the environment lets a run open.
    TooWide(String),
    NoEffect(String),
}

impl Blueprints {
    pub(super) fn new(drafts: &[Draft], overrides: &Overrides, has_ca: bool) -> Self {
        let name = |draft: &Draft| draft.environment.name.clone();
        let with_ceiling = drafts.iter().filter(|draft| draft.environment.ceiling.is_some());
        Self {
            parts: drafts.iter().map(|draft| (name(draft), draft.allowed.parts())).collect(),
            drafts: with_ceiling.map(|draft| (name(draft), draft.clone())).collect(),
            registries: Vec::new(),
            overrides: overrides.clone(),
            has_ca,
            expansions: LruCache::new(KEPT_EXPANSIONS).into(),
        }
    }

    pub(super) fn with_registries(self, registries: Vec<UserRegistries>) -> Self {
        Self { registries, ..self }
    }

    /// Whether a run's own presets can bring entries, for which its sandbox must trust the CA.
    pub fn may_inspect(&self) -> bool {
        self.drafts.values().any(|draft| self.has_ca || draft.environment.pods.is_some())
    }

    /// It fails only if a rule cannot be read.
    pub fn extend(&self, base: &Arc<Environment>, rules: &RunRules) -> Parsed<Extended> {
        let allow = numbered_rules(&rules.allow, "run:allow")?;
        let presets = rules.presets.iter().map(|name| presets::find(name).map_err(|error| error.to_string()));
        let presets: Vec<_> = presets.collect::<Result<_, _>>()?;
        let mut objections = Vec::new();
        let added = Allowed {
            rules: allow.iter().filter(|rule| is_added(base, rule, &mut objections)).cloned().collect(),
            presets: presets
                .iter()
                .copied()
                .filter(|preset| self.is_added(base, preset, &mut objections))
                .collect(),
        };
        let Expansion { environment, notes: mut warnings } = self.expand(base, &added);
        warnings.extend(presets.iter().flat_map(|preset| self.gaps(preset)));

        let mut environment = Environment::clone(&environment);
        environment.phase = rules.phase.as_deref().map(phase).transpose()?;
        environment.allow = environment.allow.and(&rule_set(added.rules)?);
        environment.deny = environment.deny.and(&rule_set(numbered_rules(&rules.deny, "run:deny")?)?);
        if rules.only {
            let of_presets = presets.iter().flat_map(|preset| expansion::hosts_of(preset, &self.registries));
            environment.only = Some(rule_set(allow.iter().cloned().chain(of_presets).collect())?);
        }
        lower_budgets(&mut environment.limits, &rules.limits, &mut objections)?;
        if let Some(date) = &rules.before {
            cut_off(&mut environment, date, &mut objections)?;
        }
        if let Some(tripwires) = &rules.stop_on {
            let added = stop_on::add(&mut environment, &stop_on::parse(tripwires, "run:stop_on")?);
            objections.extend(added.err().map(Objection::NoEffect));
        }
        warnings.extend(allow.iter().filter_map(|rule| denied_all_the_same(&environment, rule)));
        Ok(Extended { environment, objections, warnings })
    }

    fn is_added(&self, base: &Environment, preset: &'static Preset, objections: &mut Vec<Objection>) -> bool {
        let own = self.parts.get(&base.name).map_or(&[][..], Vec::as_slice);
        if preset.parts().all(|part| own.contains(&part)) {
            return false;
        }
        let hosts = expansion::hosts_of(preset, &self.registries);
        let beyond = hosts.iter().find(|rule| !is_under_ceiling(base, rule));
        objections.extend(match (beyond, &base.ceiling) {
            (_, None) => Some(too_wide(base, format_args!("the preset {}", preset.name))),
            (Some(rule), _) => Some(too_wide(base, format_args!("{rule}, of the preset {},", preset.name))),
            (None, _) if hosts.is_empty() => self.gaps(preset).next().map(Objection::NoEffect),
            (None, _) => return true,
        });
        false
    }

    fn gaps(&self, preset: &'static Preset) -> impl Iterator<Item = String> {
        expansion::registries_of(preset, &self.registries).filter_map(|each| each.finding.note())
    }

    /// A rule that opens a preset's host changes what the preset means, so such rules are expanded with the presets.
    fn expand(&self, base: &Arc<Environment>, added: &Allowed) -> Expansion {
        let mut wanted = Allowed { rules: Vec::new(), presets: added.presets.clone() };
        let plain = self.expansion(base, &wanted);
        let Environment { inspect, limits, .. } = &*plain.environment;
        let of_presets = inspect.iter().filter(|entry| entry.is_preset).map(|entry| &entry.rule);
        let held = of_presets.chain(limits.upload_per_host.iter().map(|budget| &budget.rule));
        let opens_one = |rule: &&Rule| held.clone().any(|own| rule.pattern.covers(&own.pattern));
        wanted.rules.extend(added.rules.iter().filter(opens_one).cloned());
        if wanted.rules.is_empty() { plain } else { self.expansion(base, &wanted) }
    }

    fn expansion(&self, base: &Arc<Environment>, added: &Allowed) -> Expansion {
        let is_new = !(added.rules.is_empty() && added.presets.is_empty());
        let Some(draft) = self.drafts.get(&base.name).filter(|_| is_new) else {
            return Expansion { environment: base.clone(), notes: Vec::new() };
        };
        let names = added.presets.iter().map(|preset| preset.name.to_owned());
        let rules = added.rules.iter().map(|rule| format!("{}={rule}", rule.source));
        let key = Vec::from_iter([base.name.to_string()].into_iter().chain(names).chain(rules)).join("\n");
        if let Some(known) = self.expansions.lock().get(&key) {
            return known.clone();
        }
        let sources = Sources { overrides: self.overrides.clone(), ..Sources::default() };
        let mut loader = Loader::new(&sources);
        let mut draft = draft.clone();
        draft.allowed.extend(added.clone());
        let environment = loader.complete(draft, &self.registries, self.has_ca).into();
        let expansion = Expansion { environment, notes: loader.notes };
        self.expansions.lock().put(key, expansion.clone());
        expansion
    }
}

/// Warns of a rule that can allow nothing.
pub fn denied_all_the_same(environment: &Environment, rule: &Rule) -> Option<String> {
    let denial = environment.deny.covering_on(&rule.pattern, environment.ports_of(rule))?;
    Some(format!("{rule} stays refused, since the `deny` rule {denial} at {} wins", denial.source))
}

/// A rule for what the environment has already adds nothing, and is no fault.
fn is_added(base: &Environment, rule: &Rule, objections: &mut Vec<Objection>) -> bool {
    let is_added = is_under_ceiling(base, rule);
    if !is_added && !has_already(base, rule) {
        objections.push(too_wide(base, rule));
    }
    is_added
}

fn is_under_ceiling(base: &Environment, rule: &Rule) -> bool {
    base.ceiling.as_ref().is_some_and(|ceiling| ceiling.covers(rule, &base.ports))
}

fn has_already(base: &Environment, rule: &Rule) -> bool {
    let has_ports = |own: &Rule| rule.ports.iter().flatten().all(|port| base.ports_of(own).contains(port));
    let mut others =
        (base.inspect.iter().map(|entry| &entry.rule)).chain(base.exceptions.iter().map(|each| &each.rule));
    base.mode == Mode::Report
        || base.allow.covering(&rule.pattern, has_ports).is_some()
        || others.any(|own| own.pattern.covers(&rule.pattern) && has_ports(own))
}

fn too_wide(Environment { name, ceiling, .. }: &Environment, what: impl std::fmt::Display) -> Objection {
    Objection::TooWide(match ceiling {
        Some(_) => {
            format!("{what} is not within the `ceiling` of {name}; add it there, or ask for less")
        }
        None => format!(
            "{what} is not among the rules of {name}, and without a `ceiling` a run may only narrow those; \
             give the environment `ceiling: [RULE]` or `ceiling: any`"
        ),
    })
}

fn lower_budgets(limits: &mut Limits, own: &RunBudgets, objections: &mut Vec<Objection>) -> Parsed<()> {
    let mut lower = |what: &str, text: &str, most: Option<u64>| {
        let bytes = values::size(text).map_err(|problem| format!("the budget {what}: {text:?} {problem}"))?;
        let exceeded = most.filter(|&most| most < bytes);
        objections.extend(exceeded.map(|most| {
            Objection::TooWide(format!(
                "the budget {what} is {} here, and a run may only lower it",
                format_size(most)
            ))
        }));
        Ok::<_, String>(exceeded.unwrap_or(bytes))
    };
    for (key, text, bytes) in
        [("upload", &own.upload, &mut limits.upload), ("download", &own.download, &mut limits.download)]
    {
        if let Some(text) = text {
            *bytes = Some(lower(key, text, *bytes)?);
        }
    }
    let hosts: Vec<_> = own.upload_per_host.keys().cloned().collect();
    for (rule, text) in numbered_rules(&hosts, "run:limits")?.into_iter().zip(own.upload_per_host.values()) {
        let mut budget = HostBudget::new(rule, 0);
        let same = limits.upload_per_host.extract_if(.., |other| other.key == budget.key).last();
        budget.bytes = lower(&format!("for {}", budget.key), text, same.map(|same| same.bytes))?;
        limits.upload_per_host.push(budget);
    }
    Ok(())
}

fn cut_off(environment: &mut Environment, date: &str, objections: &mut Vec<Objection>) -> Parsed<()> {
    let before = values::cut_off_date(date).map_err(|problem| format!("`before`: {date:?} {problem}"))?;
    let mut has_effect = false;
    for entry in environment.inspect.iter_mut().chain(&mut environment.offered) {
        if let Some(earlier) = entry.with_nothing_from(before) {
            *entry = earlier.into();
            has_effect = true;
        }
    }
    if !has_effect {
        objections.push(Objection::NoEffect(format!(
            "`before` would have no effect: {}",
            super::packages::NO_ENTRY
        )));
    }
    Ok(())
}

fn phase(name: &str) -> Parsed<Arc<str>> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match is_plain && (1..=MAX_PHASE).contains(&name.len()) {
        true => Ok(name.into()),
        false => {
            Err(format!("a phase's name has up to {MAX_PHASE} letters, digits, dots, dashes and underscores"))
        }
    }
}
