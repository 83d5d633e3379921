//! What helps an operator to judge a question.

use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use super::lookalike::Lookalikes;
use crate::config::exposure::KnownHosts;
use crate::config::presets;
use crate::policy::{Environment, Grant, Mark, Rule, RuleSet};
use crate::state::Hints;
use crate::wire::Target;

static KNOWN_HOSTS: LazyLock<KnownHosts> = LazyLock::new(KnownHosts::built_in);
static PRESETS: LazyLock<Vec<(&str, RuleSet)>> = LazyLock::new(|| {
    let presets = presets::ALL.iter().filter(|preset| !preset.is_bundle());
    presets.map(|preset| (preset.name, RuleSet::new(preset.rules()).unwrap_or_default())).collect()
});

/// It keeps each environment's index of names, which takes far longer to build than to search.
#[derive(Default)]
pub struct Hinter {
    indexes: Mutex<Vec<(Weak<Environment>, Arc<Lookalikes>)>>,
}

impl Hinter {
    pub fn hints(&self, target: &Target, environment: &Arc<Environment>, grants: &[Grant]) -> Hints {
        let host = &target.host;
        let uploads = KNOWN_HOSTS.marks(host).first().map(|mark| match mark {
            Mark::Upload => "anyone with an account can store data there",
            Mark::Relay => "it fetches from other hosts for its clients",
        });
        let indexes = [self.index_of(environment), index(grants.iter().map(|grant| &grant.rule)).into()];
        let presets = PRESETS.iter().filter(|(_, rules)| rules.find(host).is_some());
        Hints {
            presets: presets.map(|(name, _)| (*name).to_owned()).collect(),
            uploads: uploads.map(String::from),
            looks_like: indexes
                .iter()
                .find_map(|index| index.find(&host.to_string()))
                .map(|(name, _)| name.to_owned()),
            downloads_only: environment.offer_for(target).is_some(),
        }
    }

    fn index_of(&self, environment: &Arc<Environment>) -> Arc<Lookalikes> {
        let mut indexes = self.indexes.lock();
        indexes.retain(|(of, _)| of.strong_count() > 0);
        if let Some((_, known)) = indexes.iter().find(|(of, _)| of.as_ptr() == Arc::as_ptr(environment)) {
            return known.clone();
        }
        let allowing = (environment.allow.rules())
            .chain(environment.inspect.iter().map(|entry| &entry.rule))
            .chain(environment.exceptions.iter().map(|exception| &exception.rule));
        indexes.push_mut((Arc::downgrade(environment), index(allowing).into())).1.clone()
    }
}

fn index<'a>(rules: impl Iterator<Item = &'a Rule>) -> Lookalikes {
    Lookalikes::new(rules.flat_map(|rule| rule.pattern.names()).map(|name| name.as_str()))
}
