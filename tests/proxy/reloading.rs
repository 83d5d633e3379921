//! Asking for a reload, and what a reload reads.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::fixtures::*;

const LISTED: &str = "environments: {default: {allowlists: [allow.txt]}}";

#[test]
fn the_reload_command_returns_the_result() {
    let proxy = setup(LISTED).file("allow.txt", "a.example.test\n").start();

    write(proxy.path("allow.txt"), "b.example.test\n");
    let reply = proxy.control(&["reload", "--json"]).success().json();
    let record = proxy.records(json!({"action": "reload"})).pop().unwrap();
    assert_eq!(reply["policy"], record["policy"]);
    assert_eq!(allowed(&record), ["b.example.test"]);

    write(proxy.path("allow.txt"), "^(unclosed$\n");
    proxy.control(&["reload"]).failure().says("the old policy stays in force").says("allow.txt:1");
    proxy.record(json!({"action": "reload_failed", "policy": record["policy"]}));
}

#[test]
fn the_reload_command_fails_on_a_missing_secret() {
    only_with_a_log_folder();
    let policy = "environments: {default: {inspect: [{host: ok.example.test, \
                  credential: {header: x-key, from: {file: secret}}}]}}";
    let proxy = setup(policy).file("secret", "made-up").start();
    proxy.control(&["reload"]).success().says("the inspection CA lives in memory");

    fs::remove_file(proxy.path("secret")).unwrap();
    proxy.control(&["reload"]).failure().says("secret");
}

#[test]
fn a_replaced_signing_key_fails_the_reload_and_asks_for_a_restart() {
    let mut proxy = setup(LISTED).file("allow.txt", OK).signed().start();
    proxy.command(&["keygen", "new.key"]).success();
    fs::rename(proxy.path("signing.key"), proxy.path("old.key")).unwrap();
    assert_has(&proxy.hang_up(), json!({"action": "reload"}));

    fs::copy(proxy.path("new.key"), proxy.path("signing.key")).unwrap();
    let failure = proxy.hang_up();
    assert_has(&failure, json!({"action": "reload_failed"}));
    assert!(failure["error"].as_str().unwrap().contains("restart to use it"));

    fs::rename(proxy.path("old.key"), proxy.path("signing.key")).unwrap();
    assert_has(&proxy.hang_up(), json!({"action": "reload"}));
    proxy.stop();
    proxy.read_log(&["verify", "--key", "signing.key.pub"]).success();
}

#[test]
fn watch_follows_edits_and_swapped_links_and_recovers_from_a_bad_file() {
    let setup = setup("environments: {default: {allowlists: [now/allow.txt]}}").args(&["--watch"]);
    symlink("a", setup.dir().join("now")).unwrap();
    let proxy = setup.file("a/allow.txt", "a.example.test").file("b/allow.txt", "b.example.test").start();
    let reload = |number| proxy.await_records(number, json!({"event": "policy"})).swap_remove(number - 1);

    point(&proxy, "b");
    assert_eq!(allowed(&reload(1)), ["b.example.test"]);
    fs::remove_file(proxy.path("b/allow.txt")).unwrap();
    assert_has(&reload(2), json!({"action": "reload_failed"}));
    write(proxy.path("b/allow.txt"), "c.example.test");
    assert_eq!(allowed(&reload(3)), ["c.example.test"]);

    thread::sleep(Duration::from_millis(1500));
    assert_eq!(proxy.records(json!({"event": "policy"})).len(), 3, "it reloaded without a change");
}

#[test]
fn a_link_that_is_swapped_during_a_reload_never_mixes_two_versions() {
    let ballast: String = (0..300).map(|number| format!("# line {number}\n")).collect();
    let mut setup = setup("environments: {default: {allowlists: [now/first.txt, ballast, now/second.txt]}}");
    for (version, list) in [("a", "first"), ("a", "second"), ("b", "first"), ("b", "second")] {
        setup = setup.file(&format!("{version}/{list}.txt"), format!("{list}.{version}.test"));
    }
    symlink("a", setup.dir().join("now")).unwrap();
    let proxy = setup.file("ballast", ballast + "ballast.test").start();

    // Each reload meets a burst of swaps. It takes the version that stands when they end.
    for _ in 0..40 {
        let asked = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !asked.load(SeqCst) {
                    ["b", "a"].into_iter().for_each(|version| point(&proxy, version));
                }
            });
            proxy.signal(Signal::HUP);
            thread::sleep(Duration::from_millis(20));
            asked.store(true, SeqCst);
        });
    }
    proxy.control(&["reload"]).success();
    for reload in proxy.records(json!({"action": "reload"})) {
        let hosts = allowed(&reload);
        assert_eq!(hosts[0].replace("first", "second"), hosts[2], "{hosts:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_list_that_is_still_being_written_is_waited_for() {
    for arguments in [&[][..], &["--watch"]] {
        let proxy = setup(LISTED).file("allow.txt", "a.example.test\n").args(arguments).start();
        let mut list = File::create(proxy.path("allow.txt")).unwrap();
        list.write_all(b"b.example.co").unwrap();
        if arguments.is_empty() {
            proxy.signal(Signal::HUP);
        }
        thread::sleep(Duration::from_millis(1500));
        list.write_all(b"m.test\n").unwrap();
        drop(list);
        assert_eq!(allowed(&proxy.record(json!({"event": "policy"}))), ["b.example.com.test"]);
    }
}

#[test]
fn sighup_while_the_policy_loads_does_not_end_the_process() {
    // Opening the pipe shows that outgate is loading. A file takes its place for the reload.
    let launcher = r#"mkfifo allow.txt
        (exec 3>allow.txt; kill -HUP $$; echo b.example.test >new; mv new allow.txt; echo a.example.test >&3) &
        exec "$@""#;
    let proxy = setup(LISTED).through(&["sh", "-c", launcher, "sh"]).start();
    assert_eq!(allowed(&proxy.record(json!({"event": "run_start"}))), ["a.example.test"]);
    assert_eq!(allowed(&proxy.record(json!({"action": "reload"}))), ["b.example.test"]);
}

/// Repoints the link `now` in one step.
fn point(proxy: &Proxy, target: &str) {
    symlink(target, proxy.path("next")).unwrap();
    fs::rename(proxy.path("next"), proxy.path("now")).unwrap();
}

fn allowed(record: &Value) -> Vec<String> {
    column(record["in_force"]["environments"]["default"]["allow"].as_array().unwrap(), "rule")
}
