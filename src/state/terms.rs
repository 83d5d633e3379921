//! What a run may do just now. A change replaces it whole, so that no request sees half of a move.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::config::Config;
use crate::policy::{Environment, Grant, RuleSet};
use crate::store::Answers;

#[derive(Default)]
pub(super) struct Terms {
    /// This is empty for the own run of `serve`, where each client has an environment of its own.
    pub env: Arc<str>,
    pub answers: Answers,
    /// These are the answers' grants as parsed rules, so that no request parses a rule.
    pub grants: Vec<Grant>,
    extended: ArcSwapOption<Extended>,
}

/// An environment with the run's own rules.
struct Extended {
    /// This is the environment of the policy that it was made under.
    base: Arc<Environment>,
    environment: Arc<Environment>,
}

impl Terms {
    pub fn followed_by(&self, env: Arc<str>, answers: Answers) -> Self {
        let extended = self.extended.load_full().filter(|_| answers.rules == self.answers.rules);
        Self { env, grants: answers.parsed_grants(), answers, extended: extended.into() }
    }

    /// Gives the environment with the run's own rules. `None` if the policy lacks it.
    pub fn environment(&self, config: &Config) -> Option<Arc<Environment>> {
        let base = config.policy.environment(&self.env)?;
        let Some(rules) = &self.answers.rules else { return Some(base.clone()) };
        if let Some(known) = self.extended.load().as_ref().filter(|known| Arc::ptr_eq(&known.base, base)) {
            return Some(known.environment.clone());
        }
        let environment = Arc::new(match config.blueprints.extend(base, rules) {
            Ok(extended) => extended.environment,
            // Another release has stored a rule that this one cannot read, and it may be one that denies.
            Err(_) => {
                Environment { only: Some(RuleSet::default()), grants: false, ..Environment::clone(base) }
            }
        });
        self.extended
            .store(Some(Arc::new(Extended { base: base.clone(), environment: environment.clone() })));
        Some(environment)
    }
}
