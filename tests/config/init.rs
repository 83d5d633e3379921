//! `outgate init`. `tests/lab_init.rs` runs `--registries` with the real package managers.

use std::fs;

use crate::*;

#[test]
fn the_first_policy_allows_nothing_and_loads_without_a_warning() {
    let folder = Folder::new();
    folder.run("init policy.yaml").success().says("wrote policy.yaml");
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
fn without_a_file_it_saves_the_set_up_that_check_and_explain_then_use() {
    let folder = Folder::new().file("shop/file", "").file("elsewhere/file", "");
    let run = |place: &str, line: &str| {
        let mut command = outgate();
        command
            .args(line.split(' '))
            .current_dir(folder.path(place))
            .env("XDG_CONFIG_HOME", folder.path("config"))
            .run()
    };
    run("shop", "check").exits(2).says("no policy was given");
    run("shop", "init").success().says("config/outgate/policy.yaml");
    let saved = folder.path("config/outgate/policy.yaml");
    let edited =
        fs::read_to_string(&saved).unwrap().replace("# shop:", "shop:").replace("# sandbox:", "sandbox:");
    fs::write(&saved, edited.replace("~/work/shop", "../../shop")).unwrap();

    let setups = run("shop", "check --strict --json").success().json()["setups"].take();
    assert_has(
        &setups,
        json!({"default": {"home": "project", "hide": [".env"]}, "shop": {"publish": [[3000, 3000]]}}),
    );
    run("shop", "explain github.com").success();
    run("elsewhere", "explain github.com").exits(1);
    run("shop", "serve").exits(2).says("no policy was given");
}

#[test]
fn a_mistake_in_a_set_up_is_named_without_a_variables_value() {
    for (keys, error) in [
        ("sandbox: {reed: [a]}", "did you mean `read`"),
        ("sandbox: {read: ['$HOME/a']}", "start it with ~/"),
        ("sandbox: {agent: none}", "claude-code, codex"),
        ("sandbox: {publish: ['0.0.0.0:80:80']}", "HOST_PORT:PORT"),
        ("sandbox: {pass_env: ['A*=SECRET']}", "NAME=VALUE"),
        ("projects: [.]", "also a project of `a`"),
    ] {
        let folder = Folder::new()
            .file("policy.yaml", format!("environments: {{a: {{projects: [.]}}, b: {{{keys}}}}}"));
        folder.run("check --config policy.yaml").exits(2).says(error).never_says("SECRET");
    }
}

#[test]
fn a_file_that_exists_is_left_as_it_is() {
    let folder = Folder::new().file("policy.yaml", "mine");
    folder.run("init policy.yaml").exits(2).says("policy.yaml exists already");
    assert_eq!(fs::read_to_string(folder.path("policy.yaml")).unwrap(), "mine");
    folder.run("init absent/policy.yaml").exits(2).says("cannot write absent/policy.yaml");
}

#[test]
fn explain_points_to_it_for_a_host_that_is_named_like_a_registry() {
    let explain = |host| Folder::new().run(&format!("explain {host} --allow a.test")).exits(1);
    explain("npm.example.test").says("outgate init --registries");
    explain("pipeline.example.test").never_says("outgate init");
}
