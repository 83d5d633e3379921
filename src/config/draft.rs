//! An environment as it was written. What its presets mean depends on the rest of the policy, so they come last.

use std::sync::Arc;

use super::Place;
use super::presets::Preset;
use super::presets::tokens::Token;
use super::registries::Kind;
use crate::policy::packages::PackageRules;
use crate::policy::{Environment, Rule, StopOn};

#[derive(Clone)]
pub struct Draft {
    /// It has no `allow` rules yet, and only the operator's own entries.
    pub environment: Environment,
    pub place: Place,
    pub allowed: Allowed,
    pub packages: PackageRules,
    pub stop_on: StopOn,
    pub tokens: Vec<Token>,
    /// A command under `exec` runs in one environment, and the others do not concern it.
    pub is_in_use: bool,
}

#[derive(Clone, Default)]
pub struct Allowed {
    pub rules: Vec<Rule>,
    pub presets: Vec<&'static Preset>,
}

impl Allowed {
    pub fn add_preset(&mut self, preset: &'static Preset) {
        if !self.names(preset.name) {
            self.presets.push(preset);
        }
    }

    pub fn extend(&mut self, more: Self) {
        self.rules.extend(more.rules);
        more.presets.into_iter().for_each(|preset| self.add_preset(preset));
    }

    /// Whether the preset was asked for by its own name, and not only as part of a bundle.
    pub fn names(&self, name: &str) -> bool {
        self.presets.iter().any(|preset| preset.name == name)
    }

    pub fn parts(&self) -> Vec<&'static str> {
        self.presets.iter().flat_map(|preset| preset.parts()).collect()
    }

    pub fn kinds(&self) -> Vec<Kind> {
        let parts = self.parts();
        Kind::ALL.into_iter().filter(|kind| parts.contains(&kind.name())).collect()
    }
}

/// A registry has no line in any list.
pub fn source_of(kind: Kind) -> Arc<str> {
    format!("preset:{kind}").into()
}
