//! The CA's folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::fixture::*;
use crate::support::proxy::Setup;
use crate::support::*;

/// A folder as version 0.1 wrote it. Nothing but this test trusts it.
const SAMPLE_CERTIFICATE: &str = include_str!("samples/ca-v1/ca.pem");
const SAMPLE_KEY: &str = include_str!("samples/ca-v1/ca.key");

fn with_key(setup: Setup, key: &str, mode: u32) -> Setup {
    fs::set_permissions(write(setup.dir().join("ca/ca.key"), key), Permissions::from_mode(mode)).unwrap();
    setup
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_ca_is_made_once_with_a_key_that_only_its_owner_reads() {
    let mut host = Inspected::start("");
    assert_eq!(mode(&host.proxy.path("ca/ca.key")), 0o600);
    assert_eq!(mode(&host.proxy.path("ca/ca.pem")), 0o644);
    assert_eq!(fs::read_dir(host.proxy.path("ca")).unwrap().count(), 2);

    let first = host.ca_pem();
    host.proxy.stop();
    host.proxy.restart();
    assert_eq!(host.ca_pem(), first);
    host.ask("GET /", "").assert_status(200);
}

#[test]
fn a_stored_folder_still_opens() {
    let host = Inspected::with("", answering, |setup| {
        with_key(setup, SAMPLE_KEY, 0o400).file("ca/ca.pem", SAMPLE_CERTIFICATE)
    });
    assert_eq!(host.ca_pem(), SAMPLE_CERTIFICATE);
    host.ask("GET /", "").assert_status(200);
}

#[test]
fn a_certificate_that_is_made_again_stands_for_the_old_one() {
    let host = Inspected::with("", answering, |setup| with_key(setup, SAMPLE_KEY, 0o600));
    let mut client = host.proxy.tunnel(&host.origin.authority(HOST)).tls(SAMPLE_CERTIFICATE, HOST);
    client.exchange(host.head("GET /", "")).assert_status(200);
}

#[test]
fn a_folder_that_cannot_serve_stops_the_start_and_is_left_as_it_is() {
    let (origin, other) = (Origin::echo(), Ca::generate());
    let (leaf, leaf_key) = other.issue(&[HOST]);
    for (certificate, key, message) in [
        (SAMPLE_CERTIFICATE, Some((SAMPLE_KEY, 0o640)), "chmod 600"),
        (SAMPLE_CERTIFICATE, Some(("not a key", 0o600)), "PKCS#8"),
        (SAMPLE_CERTIFICATE, None, "it is missing"),
        (other.pem(), Some((SAMPLE_KEY, 0o600)), "not the certificate of ca.key"),
        (&leaf, Some((&leaf_key, 0o600)), "not a CA"),
        ("", Some((SAMPLE_KEY, 0o600)), "no PEM certificate"),
    ] {
        let mut setup = setup(&policy("", &origin), &origin, &other).file("ca/ca.pem", certificate);
        if let Some((key, mode)) = key {
            setup = with_key(setup, key, mode);
        }
        setup.run().exits(2).says(message);
        assert_eq!(fs::read_to_string(setup.dir().join("ca/ca.pem")).unwrap(), certificate);
    }
}

#[test]
fn a_ca_in_memory_can_be_fetched_and_outlives_a_reload() {
    let ca = Ca::generate();
    let origin = answering(Origin::at("127.0.0.1:0").tls(&ca, &[HOST]));
    let host = Inspected {
        proxy: setup(&policy("", &origin).replace("ca: ca, ", ""), &origin, &ca).start(),
        origin,
    };
    let pem = host.proxy.scrape("/ca.pem").assert_status(200).text();
    host.proxy.hang_up();
    let mut client = host.proxy.tunnel(&host.origin.authority(HOST)).tls(&pem, HOST);
    client.exchange(host.head("GET /", "")).assert_status(200);
}
