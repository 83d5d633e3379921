//! The certificates that the command's TLS clients trust: the machine's, the policy's, and outgate's own.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::error::{Context, Error};
use super::job::Job;
use super::settings::Settings;
use crate::config::ini;
use crate::net::roots::{certificates, java_store, to_pem};
pub use crate::net::trust_folder::{BUNDLE, JAVA_STORE};

/// The name of the file that npm's own setting is pointed at.
pub const NPM_BUNDLE: &str = "npm-bundle.pem";

/// In a container too it lies below /dev, where no link of the image's can lead its mount elsewhere.
pub const NODE_BUNDLE: &str = "/dev/outgate/node-bundle.pem";

/// Node adds these roots to its own.
pub const NODE_ROOTS: &str = "NODE_EXTRA_CA_CERTS";
/// With this variable, or with `cafile` in an `.npmrc`, npm trusts no other roots.
pub const NPM_ROOTS: &str = "npm_config_cafile";

/// Debian and Arch, Fedora, SUSE, Alpine.
pub const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// What each distribution's Java links its own store to.
pub const SYSTEM_JAVA_STORES: [&str; 3] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
];
/// Chromium and Chrome read no system bundle, but take roots from a policy below these folders.
pub const BROWSER_FOLDERS: [&str; 2] = ["/etc/chromium", "/etc/opt/chrome"];
pub const BROWSER_POLICY: &str = "policies/managed/outgate.json";

/// Where a job's roots come from.
pub struct Bundle {
    machine: Option<PathBuf>,
    policy: Vec<PathBuf>,
    chosen: Chosen,
    /// If not, the roots that clients find by themselves will do for all but Node.
    pub is_for_all: bool,
    replaces_stores: bool,
}

/// The certificates that the user's own settings name.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Chosen {
    for_node: Vec<String>,
    for_npm: Vec<String>,
}

/// Certificates, each in base64.
#[derive(Serialize, Deserialize)]
pub struct Roots {
    /// These are outgate's CA and the roots of `tls.trust`.
    added: Vec<String>,
    machine: Vec<String>,
    /// The CA with which outgate refuses npm inside TLS. Another client would take that for the origin's answer.
    refusals: Vec<String>,
    chosen: Chosen,
    pub is_for_all: bool,
    pub replaces_stores: bool,
}

/// What replaces the stores of clients that read no variable.
pub struct Stores {
    pub system: Vec<u8>,
    pub java: Vec<u8>,
    pub browser: Vec<u8>,
}

/// Whether the job has roots that the machine's stores lack. If not, the stores are left alone.
pub fn replaces_stores(job: &Job) -> bool {
    let environment = job.config.policy.environment(&job.environment);
    environment.is_some_and(|found| found.inspects()) || !job.config.tls.trust.is_empty()
}

impl Bundle {
    pub fn of(job: &Job) -> Self {
        let chosen = env::var_os("SSL_CERT_FILE").map(PathBuf::from).filter(|path| path.is_file());
        let replaces_stores = replaces_stores(job);
        let system = || SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.is_file()).map(PathBuf::from);
        Self {
            is_for_all: replaces_stores || chosen.is_some(),
            machine: chosen.or_else(system),
            policy: job.config.tls.trust.clone(),
            chosen: Chosen::default(),
            replaces_stores,
        }
    }

    /// The user's own roots for Node and npm would shut out the CA of refusals, so their settings are pointed at
    /// bundles in `folder` that have both. A project's `.npmrc` still wins, as it does outside.
    pub fn take_over(&mut self, settings: &mut Settings, folder: &str) {
        let Settings { files, variables, needed, npm_bundle, .. } = settings;
        // Only a file that the sandbox is shown anyway is read.
        let read = |path: &Path| {
            let pem = needed.iter().find(|shown| *shown == path).and_then(|shown| fs::read(shown).ok());
            pem.map(|pem| certificates(&pem))
        };
        if let Some(path) = variables.remove(NODE_ROOTS) {
            self.chosen.for_node = read(path.as_ref()).unwrap_or_default();
        }
        let bundle = format!("{folder}/{NPM_BUNDLE}");
        if let Some(path) = variables.get_mut(NPM_ROOTS) {
            if let Some(roots) = read(path.as_ref()) {
                self.chosen.for_npm = roots;
                *path = bundle.into();
            }
        } else if let Some(text) = files.get(Path::new(".npmrc"))
            && let Some((_, path)) = ini::npmrc_entries(text).into_iter().rfind(|(key, _)| key == "cafile")
            && let Some(roots) = read(path.as_ref())
        {
            self.chosen.for_npm = roots;
            *npm_bundle = Some(bundle);
        }
    }

    pub fn read(&self, ca_pem: Option<&str>, refusal_ca_pem: Option<&str>) -> Result<Roots, Error> {
        let read = |file: &PathBuf| fs::read(file).context(format_args!("{file:?} cannot be read"));
        let mut added = certificates(ca_pem.unwrap_or_default().as_bytes());
        for file in &self.policy {
            added.extend(certificates(&read(file)?));
        }
        let machine = match self.machine.as_ref().map(read) {
            Some(Ok(pem)) => certificates(&pem),
            // Node has roots of its own, and every other client would be left with none.
            Some(Err(error)) if self.is_for_all => return Err(error),
            _ => Vec::new(),
        };
        let refusals = certificates(refusal_ca_pem.unwrap_or_default().as_bytes());
        Ok(Roots {
            added,
            machine,
            refusals,
            chosen: self.chosen.clone(),
            is_for_all: self.is_for_all,
            replaces_stores: self.replaces_stores,
        })
    }
}

impl Roots {
    pub fn bundle(&self) -> Vec<u8> {
        to_pem(self.added.iter().chain(&self.machine))
    }

    pub fn node_bundle(&self) -> Vec<u8> {
        to_pem(self.refusals.iter().chain(&self.chosen.for_node).chain(&self.added).chain(&self.machine))
    }

    /// It adds no other root to the user's choice.
    pub fn npm_bundle(&self) -> Vec<u8> {
        to_pem(self.refusals.iter().chain(&self.chosen.for_npm))
    }

    /// Gives the added roots alone.
    pub fn added(&self) -> Vec<u8> {
        to_pem(&self.added)
    }

    /// `replaced` is the system bundle that the sandbox would have had, whose roots are kept.
    pub fn stores(&self, replaced: &[u8]) -> Stores {
        let mut all = [&self.added[..], &self.machine, &certificates(replaced)].concat();
        all.sort_unstable();
        all.dedup();
        let browser = serde_json::json!({"CACertificates": self.added}).to_string().into();
        Stores { system: to_pem(&all), java: java_store(&all), browser }
    }
}
