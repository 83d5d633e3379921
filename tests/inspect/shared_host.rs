//! Entries that share a host, each under its own `base`.

use crate::fixture::*;
use crate::support::*;

const NPM: &str = "profile: npm, strict: true, base: /repository/npm, credential: {from: {env: REAL_KEY}}";
const PYPI: &str = "profile: pypi, strict: true, base: /repository/pypi";

fn sharing(entries: [&str; 2]) -> Inspected {
    Inspected::several(&entries.map(|keys| (HOST, keys)), |request| match request.path() {
        "/repository/pypi/simple/moved/" => Response::new(302, "").with("Location", "/store/six.whl"),
        _ => Response::ok(""),
    })
}

#[test]
fn each_base_has_its_own_grammar_and_credential() {
    for entries in [[NPM, PYPI], [PYPI, NPM]] {
        let host = sharing(entries);
        host.assert_splits(
            &["GET /repository/npm/@lab%2fhello"],
            &["GET /repository/npm/simple/six/", "GET /ms"],
        );
        assert_eq!(host.received("authorization"), [format!("Bearer {SECRET}")]);
        host.assert_splits(&["GET /repository/pypi/simple/six/"], &["GET /repository/pypi/@lab%2fhello"]);
        assert_eq!(host.received("authorization"), [""; 0]);
    }
}

#[test]
fn no_spelling_of_a_longer_base_falls_to_the_entry_above_it() {
    sharing(["profile: maven", PYPI]).assert_splits(
        &["GET /repository/pypi/simple/six/", "GET /repository/pypi2/any/data"],
        &[
            "GET /repository/pypi/any/data",
            "GET /repository/PyPI/any/data",
            "GET /repository/%70ypi/any/data",
            "GET /repository//pypi/any/data",
            "GET /repository%2fpypi/any/data",
            "GET /repository/pypi;a/any/data",
            "GET /repository;a/pypi/any/data",
        ],
    );
}

#[test]
fn a_path_under_neither_base_needs_a_link_or_a_rule_of_either_entry() {
    let host = sharing([NPM, &format!("{PYPI}, requests: ['GET /status']")]);
    host.assert_splits(&["GET /status"], &["GET /store/six.whl"]);
    host.ask("GET /repository/pypi/simple/moved/", "").assert_status(302);
    host.assert_splits(&["GET /store/six.whl"], &["GET /store/other.whl"]);
}

#[test]
fn entries_with_one_profile_and_base_or_without_a_profile_do_not_load() {
    let check = |second: &str| {
        let folder = tempfile::tempdir().unwrap();
        let entries = format!("{{host: {HOST}, {PYPI}}}, {{host: {HOST}, {second}}}");
        let policy = format!("environments: {{default: {{inspect: [{entries}]}}}}");
        outgate().args(["check", "--config"]).arg(write(folder.path().join("policy.yaml"), policy)).run()
    };
    check("profile: npm, base: /repository/npm").success();
    for second in ["profile: pypi, base: /Repository/pypi/", "requests: ['GET /repository/npm/**']"] {
        check(second).failure().says("already inspected");
    }
}
