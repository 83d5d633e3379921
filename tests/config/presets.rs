//! The built-in lists.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::*;

fn all() -> Vec<Value> {
    Folder::new().run("presets --json").success().json()["presets"].as_array().unwrap().clone()
}

#[test]
fn the_presets_are_the_files_in_allowlists_and_load_without_a_warning() {
    let (source, elsewhere) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("allowlists"), Folder::new());
    let (presets, listing) = (all(), elsewhere.run("presets").success());
    assert_eq!(presets.len(), fs::read_dir(&source).unwrap().count());
    for preset in presets {
        let name = preset["name"].as_str().unwrap();
        let file = fs::read_to_string(source.join(format!("{name}.txt"))).unwrap();
        assert_eq!(elsewhere.run(&format!("presets {name}")).success().stdout, file);
        assert!(listing.stdout.contains(&format!("\n{name} ")));
        assert!(preset["date"] != "" && preset["sources"] != json!([]), "{name} lacks its source or date");
        for note in column(&preset["rules"], "note") {
            assert!(
                !note.is_empty() && !note.starts_with('['),
                "{name} has a misspelt mark or no note: {note}"
            );
        }
        for view in ["--json", "--exec", "--exec --ask"] {
            elsewhere.run(&format!("check --strict {view} --preset {name}")).success();
        }
    }
}

#[test]
fn a_bundle_holds_exactly_its_parts() {
    let presets = all();
    let rules = |names: &str| -> BTreeSet<_> {
        let preset = |name| presets.iter().find(|preset| preset["name"] == name).unwrap();
        let rules = names.split(' ').flat_map(|name| preset(name)["rules"].as_array().unwrap());
        rules.map(|rule| format!("{} {}", rule["rule"], rule["marks"])).collect()
    };
    assert_eq!(rules("analysis"), rules("anthropic github packagist osv nvd"));
    let forges = "github github-packages ghcr gitlab gitlab-registry";
    let sources = "ubuntu ubuntu-ppa alpine rustup go maven gradle rubygems packagist nuget";
    assert_eq!(rules("developer"), rules(&format!("{forges} {sources}")));
}

#[test]
fn presets_serve_installs_and_leave_out_publishing_and_telemetry() {
    let presets = all();
    let names: Vec<_> = presets.iter().map(|preset| preset["name"].as_str().unwrap()).collect();
    let policy = environment(&format!("presets: [{}]", names.join(", ")));
    for host in ["de.archive.ubuntu.com:80", "a.b.c.cdn.hf.co", "us-east5-aiplatform.googleapis.com"] {
        assert_eq!(policy.reason(host), "ALLOWED", "{host}");
    }
    for host in [
        "uploads.github.com",
        "central.sonatype.com",
        "www.nuget.org",
        "someone.hf.space",
        "ab.chatgpt.com",
        "http-intake.logs.us5.datadoghq.com",
        "sheets.googleapis.com",
    ] {
        assert_eq!(policy.reason(host), "HOST_NOT_ALLOWED", "{host}");
    }
}

#[test]
fn a_preset_alone_serves_the_hosts_that_its_tools_are_sent_on_to() {
    for (preset, target) in [
        ("github", "patch-diff.githubusercontent.com"),
        ("github-packages", "pkg-npm.githubusercontent.com"),
        ("github-packages", "pkg-containers.githubusercontent.com"),
        ("github-packages", "nugetregistryv2prod.blob.core.windows.net"),
        ("huggingface", "cas-bridge.xethub.hf.co"),
        ("nuget", "crl4.digicert.com:80"),
        ("nuget", "www.microsoft.com:80"),
        ("ubuntu", "us-east-1.ec2.archive.ubuntu.com:80"),
        ("ubuntu-ppa", "api.launchpad.net"),
        ("vertex", "oauth2.googleapis.com"),
    ] {
        Folder::new().run(&format!("explain {target} --preset {preset}")).success();
    }
}

#[test]
fn check_shows_the_upload_host_that_a_preset_pulls_in() {
    for (preset, host) in [
        ("go", "storage.googleapis.com"),
        ("osv", "storage.googleapis.com"),
        ("gitlab-registry", "storage.googleapis.com"),
        ("packagist", "api.github.com"),
        ("gradle", "github.com"),
    ] {
        assert!(
            column(&environment(&format!("presets: {preset}")).exposure()["uploads"], "host").contains(&host)
        );
    }
    assert_eq!(environment("presets: [rustup, maven, ubuntu, alpine, nvd]").exposure()["uploads"], json!([]));
}

#[test]
fn a_rule_of_a_preset_names_its_line() {
    let folder = Folder::new();
    let text = folder.run("presets GitHub").success().stdout;
    let line = text.lines().position(|line| line.starts_with("api.github.com")).unwrap() + 1;
    let verdict = folder.run("explain api.github.com --preset github --json").success().json();
    assert_eq!(verdict["rule"], format!("preset:github:{line}"));
}

#[test]
fn a_registry_without_a_preset_gets_the_way_to_learn_its_hosts() {
    for name in ["conda", "Mamba"] {
        Folder::new().run(&format!("presets {name}")).exits(2).says("outgate exec --learn allow.txt -- ");
        environment(&format!("presets: [{name}]")).check().exits(2).says("policy.yaml:1: ").says("--learn");
    }
}

#[test]
fn a_near_miss_gets_a_suggestion() {
    for (name, meant) in [
        ("antropic", "anthropic"),
        ("docker", "dockerhub"),
        ("composer", "packagist"),
        ("dev", "developer"),
        ("pip", "pypi"),
        ("debian", "apt"),
    ] {
        Folder::new()
            .run(&format!("check --preset {name}"))
            .exits(2)
            .says(&format!("did you mean `{meant}`?"));
    }
    Folder::new().run("presets zzz").exits(2).says("`outgate presets` lists them");
}

#[test]
fn under_exec_a_forge_or_package_source_has_no_tunnel_and_a_model_api_does_not_change() {
    let exposure = |arguments: &str| {
        Folder::new().run(&format!("check --json {arguments}")).success().json()["environments"][0].take()
    };
    let developer = exposure("--exec --preset developer,dockerhub");
    assert_eq!(developer["tunnels"], json!([]));
    for entry in developer["inspected"].as_array().unwrap() {
        assert_has(entry, json!({"strict": true, "takes_uploads": false}));
    }
    let models = "--preset anthropic,openai,gemini,vertex,claude-code,codex,gemini-cli";
    assert_eq!(exposure(&format!("--exec {models}")), exposure(models));
    assert_has(&exposure(models)["limits"], json!({"upload_per_host": null}));
}
