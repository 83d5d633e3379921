//! `outgate init`. `tests/lab_init.rs` runs `--registries` with the real package managers.

use std::fs;

use crate::*;

#[test]
fn the_first_policy_allows_nothing_and_loads_without_a_warning() {
    let folder = Folder::new();
    folder.run("init").success().says("wrote policy.yaml");
    folder.run("check --strict --config policy.yaml").success().says("Nothing is allowed");

    let policy = fs::read_to_string(folder.path("policy.yaml")).unwrap();
    assert_eq!(folder.run("init -").success().stdout, policy);
    let edited = policy.replace("presets: []", "presets: [github, anthropic]").replace("# limits", "limits");
    let folder = folder.file("policy.yaml", edited);
    assert_eq!(
        (&*folder.reason("github.com"), &folder.exposure()["limits"]["upload"]),
        ("ALLOWED", &json!("50MiB"))
    );
}

#[test]
fn a_file_that_exists_is_left_as_it_is() {
    let folder = Folder::new().file("policy.yaml", "mine");
    folder.run("init").exits(2).says("policy.yaml exists already");
    assert_eq!(fs::read_to_string(folder.path("policy.yaml")).unwrap(), "mine");
    folder.run("init absent/policy.yaml").exits(2).says("cannot write absent/policy.yaml");
}

#[test]
fn explain_points_to_it_for_a_host_that_is_named_like_a_registry() {
    let explain = |host| Folder::new().run(&format!("explain {host} --allow a.test")).exits(1);
    explain("npm.example.test").says("outgate init --registries");
    explain("pipeline.example.test").never_says("outgate init");
}
