//! The command's environment variables.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::error::Error;
use super::job::Job;
use super::network::{local_names, sockets};
use super::trust::{self, NODE_ROOTS, NPM_ROOTS};
use crate::net::trust_folder;
pub use crate::net::trust_folder::JAVA_OPTIONS;
use crate::policy::inspect::{DEFAULT_STAND_IN, Source};
use crate::sandbox::client_variables;

/// Inherited by a container too.
pub const TERMINAL: [&str; 4] = ["TERM", "COLORTERM", "NO_COLOR", "TZ"];
/// Inherited where the host's own files are in sight, along with `LC_*`.
pub const HOST: [&str; 10] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "VIRTUAL_ENV",
    "JAVA_HOME",
    "RUSTUP_HOME",
];

pub const SSH_AGENT: &str = "SSH_AUTH_SOCK";

pub struct Variables {
    /// These come from `--pass-env`. They may be secret, so they stay off command lines and out of the log.
    pub passed: BTreeMap<String, OsString>,
    pub set: BTreeMap<String, OsString>,
    pub has_trust: bool,
}

impl Variables {
    /// Gives the variables that every sandbox gets: the passed ones, the proxy's, and the stand-ins.
    pub fn passed_by(job: &Job, has_trust: bool) -> Result<Self, Error> {
        let mut set: BTreeMap<String, OsString> = BTreeMap::new();
        // The sandbox's loopback is its own, and a server that the command starts there needs no proxy.
        let no_proxy =
            job.network.capture.map_or(local_names::LOOPBACK.into(), |_| job.local_names().no_proxy());
        let url = format!("http://{}", sockets::PROXY);
        set.extend(
            client_variables::for_proxy(&url, &no_proxy, &job.run)
                .into_iter()
                .map(|(name, value)| (name, value.into())),
        );
        set.extend(job.stand_ins().map(|(name, value)| (name.into(), value.into())));

        let mut passed = BTreeMap::new();
        let withheld =
            job.pass_env.iter().filter(|(name, _)| job.config.withheld_variables.contains(&name.as_str()));
        for (name, value) in job.pass_env.iter().cloned() {
            if !value.is_empty() && withheld.clone().any(|(_, token)| *token == value) {
                set.insert(name, DEFAULT_STAND_IN.into());
                continue;
            }
            if holds_secret(job, &value) {
                return Err(Error::Usage(format!(
                    "--pass-env {name} would hand over a secret that the policy keeps out of the sandbox; leave it out"
                )));
            }
            if set.contains_key(&name) || (name == SSH_AGENT && job.network.ssh_agent.is_some()) {
                return Err(Error::Usage(format!(
                    "--pass-env {name}: outgate sets this variable itself; leave it out"
                )));
            }
            passed.insert(name, value);
        }
        let mut variables = Self { passed, set, has_trust };
        for (name, value) in job.config.agent.iter().flat_map(|agent| &agent.variables) {
            variables.offer(name, value);
        }
        // Cargo sends no request to a registry that needs a login, unless it is told where its token is.
        if job.stand_ins().any(|(name, _)| name.starts_with("CARGO_REGISTRIES_")) {
            variables.offer("CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS", "cargo:token");
        }
        Ok(variables)
    }

    /// Sets a variable, unless it is set or passed already.
    pub fn offer(&mut self, name: &str, value: impl Into<OsString>) {
        if !self.passed.contains_key(name) {
            self.set.entry(name.into()).or_insert_with(|| value.into());
        }
    }

    pub fn inherit(&mut self, job: &Job, wanted: impl Fn(&str) -> bool) {
        let is_source =
            |name: &str| job.config.secret_sources().any(|source| *source == Source::Env(name.into()));
        for (name, value) in env::vars_os() {
            if let Some(name) = name.to_str().filter(|name| wanted(name) && !is_source(name)) {
                self.offer(name, value);
            }
        }
    }

    /// Points the clients at the trust bundle in `folder`. Without it an inspected host cannot be reached, so
    /// it wins over a passed variable. Where only Node needs a bundle, a passed variable wins.
    pub fn trust(&mut self, job: &Job, folder: &str) {
        if !self.has_trust {
            return self.offer(NODE_ROOTS, trust::NODE_BUNDLE);
        }
        for name in trust_folder::VARIABLES {
            let bundle = match name {
                NODE_ROOTS | NPM_ROOTS => trust::NODE_BUNDLE.into(),
                _ => format!("{folder}/{}", trust::BUNDLE),
            };
            self.passed.remove(name);
            self.set.insert(name.into(), bundle.into());
        }
        if trust::replaces_stores(job) {
            // This reaches a Java with a store of its own, too. It may hold other options already.
            let variables =
                if self.passed.contains_key(JAVA_OPTIONS) { &mut self.passed } else { &mut self.set };
            let options = variables.entry(JAVA_OPTIONS.into()).or_default();
            let space = if options.is_empty() { "" } else { " " };
            options.push(format!("{space}-Djavax.net.ssl.trustStore={folder}/{}", trust::JAVA_STORE));
        }
    }

    pub fn all(&self) -> Vec<(String, OsString)> {
        self.set.iter().chain(&self.passed).map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

fn holds_secret(job: &Job, value: &OsStr) -> bool {
    let is_kept_out = |source: &&Source| {
        source.passed_variable().is_none_or(|name| job.config.withheld_variables.contains(&name))
    };
    let mut known = job.config.secret_sources().filter(is_kept_out).filter_map(|source| match source {
        Source::Env(name) => env::var_os(name).map(OsString::into_encoded_bytes),
        // A user's password may be a word that other values hold by chance.
        Source::Held(held) => {
            held.text.as_ref().filter(|text| text.len() >= 16).map(|text| text.as_bytes().into())
        }
        // Reading a pipe would take the secret from the proxy.
        Source::File(path) if path.is_file() => std::fs::read(path).ok(),
        Source::File(_) | Source::Command(_) => None,
    });
    known.any(|secret| {
        let secret = secret.trim_ascii();
        !secret.is_empty() && memchr::memmem::find(value.as_bytes(), secret).is_some()
    })
}
