//! In each format of a tool's settings, what outgate writes can be read again. No text around a URL saves its
//! password.
#![no_main]

use std::collections::BTreeMap;
use std::path::Path;

use outgate::config::logins;
use outgate::sandbox::exec::settings::formats::{Format, ini, npmrc, properties, tree, xml, yarnrc};
use outgate::sandbox::exec::settings::rules::Rules;
use outgate::sandbox::exec::settings::sieve::Sieve;
use outgate::sandbox::exec::settings::user::{Author, User};

/// No rule names a path, so no file is read.
const RULES: Rules =
    Rules { texts: "t*", flags: "f*", commands: "c*", aliases: "a*", expands: true, ..Rules::NONE };

fn check<F: Format>(text: &str, sieve: &mut Sieve<'_>) {
    if let Some(sifted) = F::sift(text, sieve) {
        assert!(F::sift(&sifted.text(), sieve).is_some());
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let user = User::new(None, Path::new("/"), BTreeMap::from([("A".into(), "b".into())]));
    let sieve = &mut Sieve::new(&user, &RULES, Author::User, None);
    check::<ini::Ini>(text, sieve);
    check::<npmrc::Npmrc>(text, sieve);
    check::<properties::Properties>(text, sieve);
    check::<tree::Toml>(text, sieve);
    check::<tree::UvToml>(text, sieve);
    check::<tree::Yaml>(text, sieve);
    check::<xml::Xml>(text, sieve);
    check::<yarnrc::Yarnrc>(text, sieve);

    logins::without_secret(text, "secret");
    if !text.contains("CANARY") {
        let around = format!("{text} https://me:CANARY@a.test/{text}");
        assert!(!logins::cut_out(&around, &[]).contains(":CANARY@"));
    }
});
