//! The held changes and the ledger of version 1 open in every later release.
//!
//! `samples/sandboxes-v1` is from a run that made one change of each kind, and added to a list.
//! `samples/sandboxes-v1-killed` is from one that was killed after it had changed `.envrc` and made `.mcp.json`.

#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/config/samples/sandboxes-v1");
const SAMPLES_FOLDER: &str = "8-1798890531147733952";

#[test]
fn the_samples_changes_can_be_read_and_accepted() {
    let folder = Folder::new()
        .file("app/.envrc", "mine\n")
        .file("app/.vscode/launch.json", "{}\n")
        .file("app/.git/config", "[core]\n\tbare = false\n")
        .file("app/allow.txt", "evil.example.test\n");
    let home = folder.path("").canonicalize().unwrap();
    let app = home.join("app").metadata().unwrap();
    let born = app.created().map_or(0, |time| time.duration_since(UNIX_EPOCH).unwrap().as_nanos());
    // The sample's paths become the test's, and its run lasts long enough to cover the test's files.
    let adapt = |text: &str| {
        text.replace("/home/me", home.to_str().unwrap())
            .replace(SAMPLES_FOLDER, &format!("{}-{born}", app.ino()))
            .replace("\"start\":\"2027", "\"start\":\"2001")
            .replace("\"end\":\"2027", "\"end\":\"2999")
    };
    copy(Path::new(SAMPLE), &home.join("state/outgate/sandboxes/1"), &adapt);
    let run = |line: &str| folder.command(line).env("XDG_STATE_HOME", home.join("state")).run();

    let shown = run("review --json").success().json();
    assert_eq!(
        column(&shown["changes"], "change"),
        ["changed", "settings", "removed", "added", "unaccepted"]
    );
    let explain = "explain evil.example.test --allowlist app/allow.txt";
    run(explain).exits(2).says("outgate review sample");

    run("review sample --accept").success();
    run(explain).success();
    let read = |name: &str| fs::read_to_string(home.join("app").join(name)).unwrap();
    assert_eq!(read(".envrc") + &read("café/.claude/settings.json"), "mine\nmore\nhook\n");
    assert_eq!(read(".git/config"), "[core]\n\tbare = false\n[core]\n\tpager = \"less\"\n");
    assert!(!home.join("app/.vscode/launch.json").exists());
}

#[test]
fn the_work_of_a_killed_run_is_held() {
    let folder = Folder::new().file("app/.envrc", "mine\n").file("app/.mcp.json", "{}\n");
    let home = folder.path("").canonicalize().unwrap();
    let adapt = |text: &str| text.replace("/home/me", home.to_str().unwrap());
    copy(Path::new(&format!("{SAMPLE}-killed")), &home.join("state/outgate/sandboxes/1"), &adapt);

    let shown =
        folder.command("review --json").env("XDG_STATE_HOME", home.join("state")).run().success().json();
    assert_eq!(column(&shown["changes"], "change"), ["changed", "added"]);
    assert!(!home.join("app/.mcp.json").exists());
}

fn copy(from: &Path, to: &Path, adapt: &impl Fn(&str) -> String) {
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let to = to.join(adapt(entry.file_name().to_str().unwrap()));
        if entry.path().is_dir() {
            copy(&entry.path(), &to, adapt);
        } else {
            write(to, adapt(&fs::read_to_string(entry.path()).unwrap()));
        }
    }
}
