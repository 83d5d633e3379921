//! What a reload may change under `exec`, whose sandbox was built around the files of its first policy.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::config::Config;
use crate::config::console::ConsoleTls;
use crate::policy::inspect::Source;

/// What the sandbox guards. A file or a command that a later policy adds could be the sandbox's own.
pub(super) struct Guarded {
    files: HashSet<PathBuf>,
    secrets: HashSet<Source>,
    notifiers: HashSet<Vec<String>>,
    tls: (Vec<PathBuf>, Option<PathBuf>, Option<ConsoleTls>),
    /// Whether the sandbox was given the CA.
    inspects: bool,
}

impl Guarded {
    pub fn of(config: &Config, environment: &str) -> Self {
        let environments = &config.policy.environments;
        let console = config.console.as_ref();
        Self {
            files: config
                .files
                .iter()
                .map(|file| file.canonicalize().unwrap_or_else(|_| file.clone()))
                .collect(),
            secrets: config.secret_sources().cloned().collect(),
            notifiers: environments.iter().flat_map(|each| each.notifiers().cloned()).collect(),
            tls: (
                config.tls.trust.clone(),
                config.tls.ca.clone(),
                console.and_then(|console| console.tls.clone()),
            ),
            inspects: config.policy.environment(environment).is_some_and(|own| own.inspects()),
        }
    }

    /// What `wanted` has that the sandbox was not built for.
    pub fn lacks(&self, wanted: &Self) -> Option<&'static str> {
        let news = [
            ("a new file", !wanted.files.is_subset(&self.files)),
            ("a new secret", !wanted.secrets.is_subset(&self.secrets)),
            ("a new `ask.notify` or `stop_on.notify`", !wanted.notifiers.is_subset(&self.notifiers)),
            ("other `tls` settings", wanted.tls != self.tls),
            ("a first `inspect` entry", wanted.inspects && !self.inspects),
        ];
        news.into_iter().find_map(|(what, is_new)| is_new.then_some(what))
    }
}

/// Drops the settings that are for `serve`. Several `exec`s may share a policy, so only the flag gives one a console.
pub fn confine(config: &mut Config, has_console: bool) {
    config.unused_secrets = secrets_for_serve(config);
    config.metrics = None;
    config.control = None;
    config.kubernetes = None;
    config.log.stdout = false;
    config.balancers.clear();
    config.store = None;
    config.console.take_if(|_| !has_console);
}

/// Lists the secrets of the settings that `exec` drops, since they must be kept from the sandbox all the
/// same.
fn secrets_for_serve(config: &Config) -> Vec<Source> {
    let mut secrets = Vec::new();
    if let Some(store) = &config.store {
        secrets.extend(store.password.clone());
        secrets.extend(store.certificate.as_ref().map(|certificate| Source::File(certificate.key.clone())));
        if store.has_password_in_url() {
            secrets.extend(config.files.first().cloned().map(Source::File));
        }
    }
    if let Some(ConsoleTls::Own { key, .. }) =
        config.console.as_ref().and_then(|console| console.tls.as_ref())
    {
        secrets.push(Source::File(key.clone()));
    }
    if let Some(kubernetes) = &config.kubernetes {
        secrets.push(Source::File(kubernetes.token.clone()));
    }
    secrets.retain(|source| !matches!(source, Source::File(path) if !path.exists()));
    secrets
}
