//! `keygen`, and key files as people hand them on.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::Desk;
use crate::writer::Log;

#[test]
fn keygen_writes_a_private_key_that_only_its_owner_can_read() {
    let desk = Desk::new();
    let made = desk.json("keygen signing.key");
    assert_eq!(made["public"], "signing.key.pub");
    assert_eq!(desk.path("signing.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(desk.read("signing.key").starts_with("-----BEGIN PRIVATE KEY-----\n"));
    assert!(desk.read("signing.key.pub").starts_with("-----BEGIN PUBLIC KEY-----\n"));
    assert_ne!(made["key"], desk.json("keygen other.key")["key"]);
}

#[test]
fn keygen_overwrites_neither_half_and_follows_no_link() {
    let desk = Desk::new();
    desk.write("a", "old").write("b.pub", "old");
    symlink(desk.path("elsewhere"), desk.path("c")).unwrap();
    for name in ["a", "b", "c"] {
        desk.run(&format!("keygen {name}")).exits(2).says("never overwrites");
    }
    assert_eq!([desk.read("a"), desk.read("b.pub")], ["old", "old"]);
    assert!(["a.pub", "b", "c.pub", "elsewhere"].iter().all(|name| !desk.path(name).exists()));
    desk.run("keygen no/such/folder").exits(2).says("cannot write no/such/folder");
}

#[test]
fn a_public_key_is_read_after_a_trip_through_windows_or_mail() {
    let desk = Desk::new();
    desk.write("log.jsonl", Log::signed("r", &desk.key("k")).end().text());
    let pem = desk.read("k.pub");
    let utf16: Vec<u8> = format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in [
        pem.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{}", pem.trim()).into_bytes(),
        format!("Here is the key:\n\n    {}\nRegards", pem.replace('\n', "\n    ")).into_bytes(),
        utf16,
    ] {
        desk.write("form", form).run("log verify log.jsonl --key form").success();
    }
}

#[test]
fn a_file_that_is_not_the_public_key_gets_the_cause_and_is_never_quoted() {
    let desk = Desk::new();
    desk.write("log.jsonl", Log::signed("r", &desk.key("k")).end().text());
    let (private, public) = (desk.read("k"), desk.read("k.pub"));
    let secret = private.lines().nth(1).unwrap();
    for (content, cause) in [
        (private.as_str(), "it is a private key"),
        (&private[..90], "no whole PEM block"),
        ("", "no whole PEM block"),
        (&public.repeat(2), "several keys"),
        (&public.replace("MCowBQYDK2Vw", "MCowBQYDK2Vu"), "not an Ed25519 key"),
        (&"x".repeat(70_000), "larger than 64 KiB"),
    ] {
        desk.write("form", content)
            .run("log verify log.jsonl --key form")
            .exits(2)
            .says(cause)
            .never_says(secret);
    }
    desk.run("log verify log.jsonl --key missing").exits(2).says("cannot use the key missing");
}
