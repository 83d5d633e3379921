//! What helps an operator to judge a question.

use std::sync::LazyLock;

use super::lookalike::Lookalikes;
use crate::config::exposure::KnownHosts;
use crate::config::presets;
use crate::policy::{Environment, Grant, Mark, RuleSet};
use crate::state::Hints;
use crate::wire::Target;

static KNOWN_HOSTS: LazyLock<KnownHosts> = LazyLock::new(KnownHosts::built_in);
static PRESETS: LazyLock<Vec<(&str, RuleSet)>> = LazyLock::new(|| {
    let presets = presets::ALL.iter().filter(|preset| !preset.is_bundle());
    presets.map(|preset| (preset.name, RuleSet::new(preset.rules()).unwrap_or_default())).collect()
});

pub fn hints(target: &Target, environment: &Environment, grants: &[Grant]) -> Hints {
    let host = &target.host;
    let uploads = KNOWN_HOSTS.marks(host).first().map(|mark| match mark {
        Mark::Upload => "anyone with an account can store data there",
        Mark::Relay => "it fetches from other hosts for its clients",
    });
    let allowing = (environment.allow.rules().iter())
        .chain(environment.inspect.iter().map(|entry| &entry.rule))
        .chain(environment.exceptions.iter().map(|exception| &exception.rule))
        .chain(grants.iter().map(|grant| &grant.rule));
    let lookalikes =
        Lookalikes::new(allowing.flat_map(|rule| rule.pattern.names()).map(|name| name.as_str()));
    let presets = PRESETS.iter().filter(|(_, rules)| rules.find(host).is_some());
    Hints {
        presets: presets.map(|(name, _)| (*name).to_owned()).collect(),
        uploads: uploads.map(String::from),
        looks_like: lookalikes.find(&host.to_string()).map(|(name, _)| name.to_owned()),
        downloads_only: environment.offer_for(target).is_some(),
    }
}
