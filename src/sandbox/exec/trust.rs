//! The certificates that the command's TLS clients trust: the machine's, the policy's, and outgate's own.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::error::{Context, Error};
use super::job::Job;

/// Most of these replace the client's own roots, which is why the bundle holds the machine's too.
pub const VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
];

/// Debian and Arch, Fedora, SUSE, Alpine.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub struct Bundle {
    files: Vec<PathBuf>,
}

impl Bundle {
    /// `None` where the roots that clients find by themselves will do.
    pub fn needed_by(job: &Job) -> Option<Self> {
        let chosen = env::var_os("SSL_CERT_FILE").map(PathBuf::from).filter(|path| path.is_file());
        let inspects =
            job.config.policy.environment(&job.environment).is_some_and(|found| !found.inspect.is_empty());
        if !inspects && chosen.is_none() && job.config.tls.trust.is_empty() {
            return None;
        }
        let system = || SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.is_file()).map(PathBuf::from);
        Some(Self { files: chosen.or_else(system).into_iter().chain(job.config.tls.trust.clone()).collect() })
    }

    pub fn text(&self, ca_pem: Option<&str>) -> Result<String, Error> {
        let mut bundle = certificates(ca_pem.unwrap_or_default());
        for file in &self.files {
            let bytes = fs::read(file).context(format_args!("{file:?} cannot be read"))?;
            bundle += &certificates(&String::from_utf8_lossy(&bytes));
        }
        Ok(bundle)
    }
}

/// The certificates alone, since a PEM file may hold a key as well.
fn certificates(pem: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = pem.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    let bodies = bodies.filter(|body| !body.contains('-'));
    bodies
        .map(|body| format!("{BEGIN}\n{}\n{END}\n", body.split_whitespace().collect::<Vec<_>>().join("\n")))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_beside_a_certificate_stays_out_of_the_bundle() {
        let block = |label, body| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
        let mixed =
            [block("PRIVATE KEY", "S0VZ"), block("CERTIFICATE", "Q0VSVA=="), block("PRIVATE KEY", "S0VZ")]
                .concat();
        assert_eq!(super::certificates(&mixed.replace('\n', "\r\n")), block("CERTIFICATE", "Q0VSVA=="));
    }
}
