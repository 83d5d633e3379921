//! A policy of version 1 keeps its meaning in every later release.

use std::path::Path;

use outgate::config::{self, Overrides, Sources};

use crate::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/config/samples/v1.yaml");

fn in_force(overrides: Overrides, environment: Option<&str>) -> Value {
    let config =
        config::load(&Sources { config: Some(SAMPLE.into()), overrides, ..Sources::default() }).unwrap();
    serde_json::from_str(config.in_force(environment).get()).unwrap()
}

#[test]
fn the_sample_gives_its_verdicts() {
    outgate().args(["check", "--config", SAMPLE]).run().success();
    for (target, environment, reason, rule) in [
        ("api.osv.dev", "analysis", "ALLOWED", json!("v1.yaml:24")),
        ("git.corp.example:22", "analysis", "ALLOWED", json!("v1.yaml:25")),
        ("www.example.edu:8443", "analysis", "ALLOWED", json!("v1.txt:6")),
        ("example.org:80", "analysis", "PORT_NOT_ALLOWED", json!("v1.txt:4")),
        ("gist.githubusercontent.com", "analysis", "HOST_DENIED", json!("v1.yaml:26")),
        ("mirror.corp.example", "analysis", "ALLOWED_BY_EXCEPTION", json!("v1.yaml:29")),
        ("unlisted.test", "learning", "REPORT_ONLY", json!(null)),
    ] {
        let ran =
            outgate().args(["explain", target, "--env", environment, "--config", SAMPLE, "--json"]).run();
        assert_has(&ran.json(), json!({"reason": reason, "rule": rule}));
    }
}

/// The expected value leaves out what a later release may change: the rules of presets and profiles.
#[test]
fn every_key_of_the_sample_keeps_its_value() {
    let expected = std::fs::read(Path::new(SAMPLE).with_extension("json")).unwrap();
    let mut found = in_force(Overrides::default(), None);
    let analysis = &mut found["environments"]["analysis"];
    analysis["allow"]
        .as_array_mut()
        .unwrap()
        .retain(|rule| !rule["source"].as_str().unwrap().starts_with("preset:"));
    let profile = analysis["inspect"][2].as_object_mut().unwrap().shift_remove("requests").unwrap();
    assert!(column(&profile, "rule").iter().all(|rule| rule.contains(" /repository/js/")));
    assert_eq!(found, serde_json::from_slice::<Value>(&expected).unwrap(), "{found:#}");
}

#[test]
fn flags_win_over_the_file_and_a_run_sees_its_own_environment_only() {
    let overrides = Overrides {
        listen: vec!["127.0.0.1:1".parse().unwrap()],
        metrics: "127.0.0.1:2".parse().ok(),
        control: Some("/c".into()),
        log_dir: Some("/d".into()),
        key: Some("/k".into()),
        report: true,
        ..Overrides::default()
    };
    let found = in_force(overrides, Some("analysis"));
    assert_has(&found, json!({"listen": ["127.0.0.1:1"], "metrics": "127.0.0.1:2", "control": "/c"}));
    assert_has(&found["log"], json!({"dir": "/d", "key": "/k", "sync": true}));
    assert_has(&found["environments"], json!({"learning": null}));
    assert_eq!(found["environments"]["analysis"]["mode"], "report");
}
