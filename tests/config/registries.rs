//! The presets that stand for a user's registries, and the key `packages`. Nothing here runs a package manager.

use crate::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/config/samples/registries-v1.json");

/// Gives each entry as its host, its first rule, and `+` if it is brokered.
fn entries(ran: &Ran) -> Vec<String> {
    let report = ran.json();
    let entry = |entry: &Value| {
        let [host, allows] = [&entry["host"], &entry["allows"][0]].map(|text| text.as_str().unwrap());
        format!(
            "{host} {}{}",
            allows.rsplit(' ').next().unwrap(),
            if entry["brokered"] == true { " +" } else { "" }
        )
    };
    report["environments"][0]["inspected"].as_array().unwrap().iter().map(entry).collect()
}

/// The folder is the user's home, and no package manager is installed. `variables` cover the machine's own settings.
fn check_at_home(home: &Folder, arguments: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = home.command(&format!("check --json {arguments}"));
    command.env_clear().env("HOME", home.path("")).env("PATH", "/nowhere");
    command.envs(variables.iter().copied()).run().success()
}

fn own_entries(ran: &Ran) -> Vec<String> {
    entries(ran).into_iter().filter(|entry| entry.contains(".test ")).collect()
}

#[test]
fn a_list_of_version_1_gives_each_registry_its_entries() {
    let ran = Folder::new()
        .run(&format!("check --exec --json --preset npm,pypi,cargo,apt --registries {SAMPLE}"))
        .success();
    let expected = [
        "mirror.example.test /js/**",
        "mirror.example.test /**",
        "mirror.example.test /python/**",
        "mirror.example.test /**",
        "files.example.test /**",
        "cargo.example.test /**",
        "apt.example.test /**",
    ];
    assert_eq!(entries(&ran), expected);
    let exposure = &ran.json()["environments"][0];
    assert_eq!(exposure["tunnels"], json!([]));
    assert_eq!(
        exposure["inspected"][0]["packages"],
        json!(["only versions at least 1d old, if the registry gives dates"])
    );
    for (target, code) in [("cargo.example.test:8443", 0), ("cargo.example.test:443", 1)] {
        Folder::new()
            .run(&format!("explain {target} --exec --preset developer --registries {SAMPLE}"))
            .exits(code);
    }
}

#[test]
fn a_faulty_list_is_refused_without_a_word_of_its_urls() {
    for (list, cause) in [
        (r#"{"version": 2, "registries": []}"#, "version 2"),
        (
            r#"{"version": 1, "registries": [{"preset": "npm", "url": "https://me:canary@a.test/"}]}"#,
            "has a login",
        ),
        (r#"{"version": 1, "registries": [{"preset": "npm", "url": "canary"}]}"#, "line 1"),
        (r#"{"version": 1, "registries": [{"preset": "npm", "url": "file:///canary"}]}"#, "https://"),
        ("", "invalid JSON"),
    ] {
        Folder::new()
            .file("list.json", list)
            .run("check --preset npm --registries list.json")
            .exits(2)
            .says(cause)
            .never_says("canary");
    }
}

#[test]
fn the_settings_name_each_index_and_a_login_is_used_only_below_its_path_and_under_exec() {
    let npmrc = "registry=https://forge.test/api/npm/\n@lab:registry=https://${SCOPE_HOST}/\n@open:registry=http://plain.test/\n\
        //forge.test/api/npm/:_authToken=${NPM_TOKEN}\n//forge.test/api/projects/1/npm/:_authToken=canary\n\
        //plain.test/:_authToken=canary\n//elsewhere.test/:_authToken=canary\n";
    let cargo = "source.crates-io.replace-with = 'my-mirror'\nsource.unused.registry = 'sparse+https://unused.test/'\n\
        registries.my-mirror.index = 'sparse+https://cargo.test/a/index/'\nregistries.git.index = 'https://git.test/index'\n";
    let home = Folder::new()
        .file(".npmrc", npmrc)
        .file(".config/uv/uv.toml", "[[index]]\nurl = 'https://uv.test/team/simple'\n")
        .file(".netrc", "machine uv.test login me password canary\ndefault login me password canary\n")
        .file(".cargo/config.toml", cargo)
        .file(".cargo/credentials.toml", "registries.my-mirror.token = 'canary'\n");
    let variables = [
        ("SCOPE_HOST", "scope.test"),
        ("NPM_TOKEN", "canary"),
        ("PIP_INDEX_URL", "https://me:canary@pip.test/simple/"),
    ];
    let ran = check_at_home(&home, "--exec --preset npm,pypi,cargo", &variables).never_says("canary");
    let expected = [
        "forge.test /api/npm/** +",
        "scope.test /**",
        "plain.test /**",
        "forge.test /api/projects/1/npm/** +",
        "pip.test /** +",
        "uv.test /team/** +",
        "cargo.test /a/** +",
    ];
    assert_eq!(own_entries(&ran), expected);

    let home =
        home.file("policy.yaml", "tls: {ca: ca}\nenvironments: {default: {presets: [npm, pypi, cargo]}}");
    let served = own_entries(&check_at_home(&home, "--config policy.yaml", &variables));
    assert!(served.len() > 5 && served.iter().all(|entry| !entry.ends_with('+')), "{served:?}");
}

#[test]
fn settings_as_people_save_them_mean_the_same() {
    for npmrc in ["\u{feff}registry=https://a.test/js\r\n", "; ours\n registry = \"https://a.test/js/\" \n"] {
        let ran = check_at_home(&Folder::new().file(".npmrc", npmrc), "--exec --preset npm", &[]);
        assert_eq!(own_entries(&ran), ["a.test /js/**", "a.test /**"]);
    }
}

#[test]
fn a_preset_that_finds_nothing_says_how_to_add_the_hosts() {
    let home = Folder::new().file("list.json", r#"{"version": 1, "registries": []}"#);
    let notes = |arguments| check_at_home(&home, arguments, &[]).json()["notes"].to_string();
    assert!(
        notes("--preset cargo").contains("cargo is not installed here; save `outgate registries --json`")
    );
    assert!(notes("--exec --preset npm --registries list.json").contains("the preset npm allows nothing"));
}

#[test]
fn package_rules_that_could_not_hold_do_not_load() {
    for (entry, cause) in [
        ("profile: maven, packages: {min_age: 1d}", "only npm, pypi and cargo"),
        ("packages: {deny: [a]}", "needs a `profile`"),
        ("profile: npm, strict: false, packages: {deny: [a]}", "strict"),
        ("profile: npm, packages: {min_age: 3}", "write a number and a unit"),
        ("profile: npm, packages: {min_age: 3m}", "minutes or months"),
        ("profile: npm, packages: {before: 03/01/2026}", "2027-01-31"),
        ("profile: npm, packages: {index: 'https://me:canary@a.test/'}", "has a login"),
        ("profile: npm, credential: {from: {settings: canary}}", "none of npm"),
    ] {
        environment(&format!("inspect: [{{host: a.test, {entry}}}]"))
            .check()
            .exits(2)
            .says(cause)
            .never_says("canary");
    }
    for policy in ["--allow a.test", "--preset npm", "--exec --preset maven"] {
        Folder::new()
            .run(&format!("check {policy} --min-age 1d --registries {SAMPLE}"))
            .exits(2)
            .says("would have no effect");
    }
    environment("allow: [a.test], packages: {min_age: 1d}").check().says("`packages` has no effect");
}

#[test]
fn a_rule_that_takes_a_registry_out_of_its_cut_off_is_pointed_out() {
    let ran = Folder::new()
        .run(&format!("check --exec --preset npm --allow mirror.example.test --registries {SAMPLE}"));
    ran.success().says("no cut-off or other package rule holds there");
    let beside = Folder::new().run("check --exec --preset go,claude-code-optional");
    beside.success().says("claude-code-optional opens storage.googleapis.com");
}

#[test]
fn a_date_does_not_lift_an_age() {
    let policy = environment("inspect: [{host: a.test, profile: npm, packages: {min_age: 3d}}]");
    policy
        .run("check --config policy.yaml --before 2999-01-01")
        .says("at least 3d old and published before 2999");
}
