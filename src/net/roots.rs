//! Root certificates in the forms that a sandbox's clients read. In between, each is held in base64.

use std::path::PathBuf;
use std::{fs, io};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pem::{EncodeConfig, LineEnding, Pem};

use crate::wire::text;

pub fn of_system() -> Vec<String> {
    rustls_native_certs::load_native_certs().certs.iter().map(|root| STANDARD.encode(root)).collect()
}

pub fn in_files(files: &[PathBuf]) -> io::Result<Vec<String>> {
    let mut roots = Vec::new();
    for file in files {
        let unreadable = |error| io::Error::other(format!("{} cannot be read: {error}", file.display()));
        roots.extend(certificates(&fs::read(file).map_err(unreadable)?));
    }
    Ok(roots)
}

/// Takes only the certificates, since a PEM file may hold a key as well.
pub fn certificates(file: &[u8]) -> Vec<String> {
    // The parser would take whatever precedes a blank line in a block for headers.
    let text = text::decode(file).replace('\n', " ");
    // Each block is parsed alone, so that a damaged one does not cost the machine its other roots.
    text.match_indices("-----BEGIN CERTIFICATE-----")
        .filter_map(|(start, _)| pem::parse(&text[start..]).ok())
        .map(|block| STANDARD.encode(block.contents()))
        .collect()
}

pub fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a String>) -> Vec<u8> {
    let unix = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let decoded = certificates.into_iter().filter_map(|body| STANDARD.decode(body).ok());
    decoded.map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der), unix)).collect::<String>().into()
}

/// A JKS key store, which every version of Java reads with its usual password or with none.
pub fn java_store(certificates: &[String]) -> Vec<u8> {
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
