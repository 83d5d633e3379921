//! The certificates that the command's TLS clients trust: the machine's, the policy's, and outgate's own.

use std::path::{Path, PathBuf};
use std::{env, fs};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pem::{EncodeConfig, LineEnding, Pem};
use serde::{Deserialize, Serialize};

use super::error::{Context, Error};
use super::job::Job;
use super::settings::Settings;
use crate::config::ini;
use crate::wire::text;

/// The names of the files that variables point to.
pub const BUNDLE: &str = "ca-bundle.pem";
pub const NPM_BUNDLE: &str = "npm-bundle.pem";
pub const JAVA_STORE: &str = "cacerts";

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

/// Takes only the certificates, since a PEM file may hold a key as well.
fn certificates(file: &[u8]) -> Vec<String> {
    // The parser would take whatever precedes a blank line in a block for headers.
    let text = text::decode(file).replace('\n', " ");
    // Each block is parsed alone, so that a damaged one does not cost the machine its other roots.
    text.match_indices("-----BEGIN CERTIFICATE-----")
        .filter_map(|(start, _)| pem::parse(&text[start..]).ok())
        .map(|block| STANDARD.encode(block.contents()))
        .collect()
}

fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a String>) -> Vec<u8> {
    let unix = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let decoded = certificates.into_iter().filter_map(|body| STANDARD.decode(body).ok());
    decoded.map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der), unix)).collect::<String>().into()
}

/// A JKS key store, which every version of Java reads with its usual password or with none.
fn java_store(certificates: &[String]) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
    const CREATED: [u8; 8] = [0; 8];
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    // Java refuses the whole store for one certificate that it cannot read.
    let decoded = certificates.iter().filter_map(|body| STANDARD.decode(body).ok());
    let valid: Vec<_> = decoded.filter(|der| x509_parser::parse_x509_certificate(der).is_ok()).collect();
    let mut store = [&MAGIC_AND_VERSION[..], &(valid.len() as u32).to_be_bytes()].concat();
    for (index, der) in valid.iter().enumerate() {
        let alias = string(&format!("root-{index}"));
        let length = (der.len() as u32).to_be_bytes();
        store.extend([&TRUSTED_CERTIFICATE[..], &alias, &CREATED, &string("X.509"), &length, der].concat());
    }
    // The format's checksum covers the password, a fixed phrase and the entries.
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
    [&store, checksum.as_ref()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_beside_a_certificate_stays_out_of_the_bundle() {
        let block = |label, body| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
        let mixed =
            [block("PRIVATE KEY", "S0VZ"), block("CERTIFICATE", "Q0VSVA=="), block("PRIVATE KEY", "S0VZ")]
                .concat();
        let found = certificates(mixed.replace('\n', "\r\n").as_bytes());
        assert_eq!(to_pem(&found), block("CERTIFICATE", "Q0VSVA==").as_bytes());
    }

    #[test]
    fn a_damaged_block_costs_no_other_certificate() {
        let begin = "-----BEGIN CERTIFICATE-----";
        let end = "-----END CERTIFICATE-----";
        let cut_short = format!("{begin}\nQ1VU\n");
        let not_base64 = format!("{begin}\n!\n{end}\n");
        let spaced = format!("  {begin}\n  T05F\n\n  {end}");
        let joined = format!("{begin}\nVFdP\n{end}\n");
        let file = [cut_short, not_base64, spaced, joined].concat();
        assert_eq!(certificates(file.as_bytes()), ["T05F", "VFdP"]);
    }
}
