//! `serve --trust-dir`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const TUNNELS: &str = "tls: {ca: ca, trust: [own.pem]}\nenvironments: {default: {allow: [a.example.test]}}";
const INSPECTS: &str =
    "tls: {ca: ca, trust: [own.pem]}\nenvironments: {default: {inspect: [{host: a.example.test}]}}";

#[test]
fn the_folder_follows_the_policy_and_never_holds_a_key() {
    let own = Ca::generate();
    let (certificate, key) = own.issue(&["a.example.test"]);
    let setup = Proxy::with(TUNNELS).file("own.pem", [own.pem(), &certificate, &key].concat());
    let folder = setup.dir().join("trust");
    let proxy = setup.args(&["--trust-dir", folder.to_str().unwrap()]).start();
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let has = |pem: &str| read("ca-bundle.pem").contains(&pem.replace('\r', ""));

    assert!(has(own.pem()));
    assert_eq!(read("trust.env"), "");

    proxy.reload(INSPECTS);
    let variable = format!("SSL_CERT_FILE={}\n", folder.join("ca-bundle.pem").display());
    wait_until("the variables", || read("trust.env").contains(&variable));
    assert!(has(own.pem()) && has(&fs::read_to_string(proxy.path("ca/ca.pem")).unwrap()));
    for file in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("PRIVATE KEY"), "{file:?}");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o644);
    }
}

#[test]
fn the_folder_of_the_cas_key_is_refused() {
    let setup = Proxy::with(INSPECTS).file("own.pem", Ca::generate().pem());
    let folder = setup.dir().join("ca");
    setup.args(&["--trust-dir", folder.to_str().unwrap()]).run().exits(2).says("name a folder of its own");
}
