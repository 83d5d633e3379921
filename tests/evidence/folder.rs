//! What other programs do to a log folder: rotation, archiving, clean-ups and edits.

use std::fs;
use std::process::Command;

use crate::Desk;
use crate::support::*;

pub const HOST: &str = "ok.example.test";

/// A signed proxy with the started run `r`, and an origin that the run may reach.
pub struct Site {
    pub origin: Origin,
    pub proxy: Proxy,
    run: StartedRun,
}

impl Site {
    /// `log` holds further keys of the policy's `log`.
    pub fn start(log: &str) -> Self {
        let origin = Origin::http(|_| Response::ok("hello"));
        let environments = format!(
            "{{build: {{clients: [127.0.0.0/8], exceptions: [{}]}}, paused: {{clients: []}}}}",
            exception(HOST, &origin)
        );
        let policy = format!("log: {{dir: log, {log}}}\nenvironments: {environments}");
        let proxy = Proxy::with(&policy).resolve(HOST, &origin).signed().start();
        let run = proxy.start_run(json!({"env": "build", "id": "r", "labels": {"ticket": "SEC-41"}}));
        Self { origin, proxy, run }
    }

    pub fn get(&self) -> Response {
        self.proxy.client().get(&self.origin.url(HOST, "/"), &self.run.authorization())
    }

    #[track_caller]
    pub fn request(&self, times: usize) {
        for _ in 0..times {
            self.get().assert_status(200);
        }
    }

    #[track_caller]
    pub fn sh(&self, script: &str) {
        Command::new("sh").args(["-ec", script]).current_dir(self.proxy.path("")).run().success();
    }

    #[track_caller]
    pub fn command(&self, arguments: &str) -> Ran {
        self.proxy.command(&Vec::from_iter(arguments.split(' ')))
    }

    #[track_caller]
    pub fn verify(&self, arguments: &str) -> Ran {
        self.command(&format!("log verify {arguments} --key signing.key.pub"))
    }

    pub fn files(&self, prefix: &str) -> Vec<String> {
        let names = fs::read_dir(self.proxy.log_dir()).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> =
            names.map(|name| name.into_string().unwrap()).filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }

    #[track_caller]
    fn refuses_to_start(&self) -> Ran {
        self.command("serve --config policy.yaml --key signing.key").exits(2)
    }
}

#[test]
fn a_live_file_that_is_removed_packed_or_renamed_is_restored() {
    let mut site = Site::start("");
    let mishaps = [
        "rm log/r.jsonl",
        "gzip log/r.jsonl || test $? = 2",
        "mv log/r.jsonl log/r.jsonl.1; : >> log/r.jsonl",
        "echo notes > notes; mv notes log/r.jsonl",
        "mv log gone",
    ];
    for (done, mishap) in mishaps.into_iter().enumerate() {
        site.request(2);
        site.sh(mishap);
        site.request(1);
        let restorations = || log::text(&site.proxy.path("log/r.jsonl")).matches("log_restored").count();
        wait_until("the file to be restored", || restorations() > done);
    }
    site.sh("grep -q notes gone/.r.displaced-*");
    site.proxy.stop();

    assert!(site.proxy.stderr().contains("r.jsonl was removed or replaced"));
    for folder in ["log", "log gone"] {
        assert_eq!(site.verify(&format!("{folder} --run r --json")).success().json()["proof"], "signed");
    }
    site.command("log summary log --run r").says("15x GET");
}

#[test]
fn a_file_that_is_removed_just_before_its_run_ends_is_restored() {
    let site = Site::start("");
    site.request(3);
    fs::remove_file(site.proxy.path("log/r.jsonl")).unwrap();
    site.proxy.api("DELETE", "/v1/runs/r", "").assert_status(200);
    site.verify("log --run r").success().says("whole from start to end");
    site.command("log summary log --run r").says("3x GET");
}

#[test]
fn traffic_stops_while_a_removed_file_cannot_be_restored() {
    let site = Site::start("");
    fs::rename(site.proxy.log_dir(), site.proxy.path("gone")).unwrap();
    // outgate may be quick enough to make the folder again.
    wait_until("a file to stand in the folder's place", || {
        fs::remove_dir_all(site.proxy.log_dir()).ok();
        fs::write(site.proxy.log_dir(), "").is_ok()
    });
    wait_until("/readyz to fail", || site.proxy.scrape("/readyz").status == 503);
    site.get().assert_refused(503, "LOG_UNAVAILABLE");
    assert!(site.origin.requests().is_empty());

    site.sh("rm log");
    wait_until("traffic to flow again", || site.get().status == 200);
    site.verify("log --run r --allow-open").success();
}

#[test]
fn copytruncate_stops_traffic_and_the_rest_never_verifies_alone() {
    let site = Site::start("");
    site.request(3);
    site.sh("cp log/r.jsonl r.jsonl.1; : > log/r.jsonl");
    site.proxy.record(json!({"run": "r", "action": "log_altered"}));
    site.get().assert_refused(503, "LOG_UNAVAILABLE");
    site.proxy.scrape("/readyz").assert_status(503);
    assert_eq!(site.origin.requests().len(), 3);
    assert!(site.proxy.stderr().contains("r.jsonl was truncated"));

    site.proxy.control(&["run", "stop", "r"]).exits(1).says("the run is stopped, but");
    site.proxy.scrape("/readyz").assert_status(200);
    site.verify("log --run r --allow-open").exits(1).says("missing start");
}

#[test]
fn an_edit_while_the_proxy_is_down_is_detected() {
    for (is_clean, edit) in [
        (true, "sed -i '3,$d' log/r.jsonl"),
        (true, "rm log/r.jsonl"),
        (true, "rm log/r.jsonl log/state/heads/r.json"),
        (true, "sed -i '/run_end/q' log/r.jsonl"),
        (false, "sed -i '/run_end/q' log/r.jsonl"),
        (false, ": > log/r.jsonl"),
    ] {
        let mut site = Site::start("");
        site.proxy.stop();
        site.proxy.restart();
        site.request(3);
        if is_clean {
            site.proxy.stop()
        } else {
            site.proxy.kill()
        }
        site.sh(edit);
        site.proxy.restart();
        site.request(1);
        site.proxy.control(&["run", "stop", "r"]).success();

        assert!(site.proxy.stderr().contains("does not end as outgate left it"), "{edit}");
        site.verify("log --run r --allow-open").exits(1).says("missing chain");
    }
}

#[test]
fn a_file_that_was_archived_after_a_clean_stop_verifies_with_its_archive() {
    let mut site = Site::start("");
    site.request(2);
    site.proxy.stop();
    site.sh("gzip log/r.jsonl");
    site.proxy.restart();
    site.proxy.stop();
    site.verify("log --run r").success().says("in 2 chains, whole from start to end");
}

#[test]
fn after_a_crash_verify_says_what_a_writer_of_the_folder_could_have_done() {
    let mut site = Site::start("");
    site.request(3);
    site.proxy.kill();
    site.sh("sed -i '4,$d' log/r.jsonl");
    site.proxy.restart();
    site.proxy.stop();

    let verified = site.verify("log --run r").success().never_says("whole from");
    verified.says("could have cut off any number").says("the 1 record that it found unsigned");
}

#[test]
fn an_edit_that_covers_its_tracks_in_the_state_never_verifies_as_signed() {
    for edit in [
        "sed -i '3,$d' log/r.jsonl; rm log/state/heads/r.json",
        "sed -i '/run_end/q' log/r.jsonl; rm log/state/heads/r.json",
        r#"sed -i '$d' log/r.jsonl; sed -i 's/,"end":"[^"]*"//' log/state/heads/r.json"#,
    ] {
        let mut site = Site::start("");
        site.proxy.stop();
        site.proxy.restart();
        site.request(3);
        site.proxy.stop();
        site.sh(edit);
        site.proxy.restart();
        site.proxy.stop();

        let verified = site.verify("log --run r --json").says("may have been cut after a clean stop");
        assert_eq!(verified.json()["proof"], "signed_in_part", "{edit}");
    }
}

#[test]
fn a_change_of_key_between_two_starts_leaves_the_log_signed() {
    let mut site = Site::start("");
    site.proxy.stop();
    site.sh("mv signing.key.pub old.pub; rm signing.key");
    site.command("keygen signing.key").success();
    site.proxy.restart();
    site.proxy.stop();
    site.verify("log --key old.pub").success().says("whole from start to end");
}

#[test]
fn a_head_of_version_1_still_opens() {
    let mut site = Site::start("");
    site.proxy.stop();
    let end = "5f".repeat(32);
    write(
        site.proxy.path("log/state/heads/r.json"),
        format!(r#"{{"version":1,"chain":"5f0c9a1e","segment":4,"end":"{end}"}}"#),
    );
    site.proxy.restart();
    site.proxy.record(json!({"event": "run_start", "previous": end}));
}

#[test]
fn a_segment_number_is_never_used_twice() {
    let mut site = Site::start("segment: 1KiB");
    site.sh("mkdir archive");
    let archivings = [
        "gzip log/r@*.jsonl",
        "for file in log/r@*; do test ! -e archive/${file#log/}.gz; ln $file archive/; rm $file; done",
        "for file in log/r@*; do ln $file archive/; rm $file; done; rm -r log/state/heads",
        "for file in log/r@*; do ln $file archive/; rm $file; done; mv log/r.jsonl archive/r.jsonl.1",
    ];
    for archiving in archivings {
        site.request(4);
        site.proxy.stop();
        site.sh(archiving);
        site.proxy.restart();
    }
    site.request(4);
    site.proxy.stop();
    site.sh("ln log/r@* archive/; test -z \"$(ls archive | sed 's/.gz$//' | uniq -d)\"");
    site.verify("log archive --run r").success().says("in 5 chains");
}

#[test]
fn a_suspension_and_a_revoked_address_are_rebuilt_from_the_log() {
    let mut site = Site::start("");
    site.proxy.start_run(json!({"env": "build", "id": "bound", "client": "127.0.0.5"}));
    for command in
        ["run stop r", "run stop bound", "env suspend build", "env resume build", "env suspend paused"]
    {
        site.command(&format!("{command} --control control.sock")).success();
    }
    site.proxy.stop();
    site.sh("touch -t 200001010000 log/2*.jsonl");
    site.proxy.restart();
    site.proxy.stop();
    site.sh("find log/state -exec touch -t 200001010000 {} +; find log -type f -mtime +30 -delete");
    site.proxy.restart();

    site.proxy.control(&["run", "start", "--env", "paused"]).exits(1).says("suspended");
    let get = |last| {
        Conn::open_from([127, 0, 0, last].into(), site.proxy.address()).get(&site.origin.url(HOST, "/"), "")
    };
    get(5).assert_refused(403, "RUN_ENDED");
    get(6).assert_status(200);
}

#[test]
fn state_that_the_log_cannot_rebuild_stops_the_start_with_the_remedy() {
    for (loss, message, remedy) in [
        ("rm log/state/runs/r.live", "move that run's files out", "mv log/r.jsonl ."),
        ("rm log/state/runs/r.spent", "create it empty", ": > log/state/runs/r.spent"),
        ("find log -type f -delete", "remove its folder", "rm -r log/state"),
    ] {
        let mut site = Site::start("");
        site.request(1);
        site.proxy.stop();
        site.sh(loss);
        for _ in 0..2 {
            site.refuses_to_start().says(message);
        }
        site.sh(remedy);
        site.proxy.restart();
    }
}

#[test]
fn a_running_proxy_keeps_its_state_young() {
    let mut site = Site::start("");
    site.proxy.stop();
    site.sh("find log/state -exec touch -t 200001010000 {} +");
    site.proxy.restart();
    let age =
        |file| fs::metadata(site.proxy.path(file)).unwrap().modified().unwrap().elapsed().unwrap_or_default();
    wait_until("the state to be touched", || {
        ["log/state/suspended.json", "log/state/runs/r.live"]
            .into_iter()
            .all(|file| age(file).as_secs() < 3600)
    });
}

#[test]
fn empty_folders_that_were_deleted_are_made_again() {
    let origin = Origin::http(|_| Response::ok(noise(20_000)));
    let limited = format!("{{limits: {{download: 100KiB}}, exceptions: [{}]}}", exception(HOST, &origin));
    let proxy = Proxy::with(&format!("environments: {{build: {limited}}}")).resolve(HOST, &origin).start();
    Command::new("find").arg(proxy.log_dir()).args(["-type", "d", "-empty", "-delete"]).run().success();

    for _ in 0..3 {
        assert_eq!(proxy.get(&origin.url(HOST, "/")).assert_status(200).body.len(), 20_000);
    }
    proxy.start_run(json!({"env": "build"}));
}

#[test]
fn the_ledger_of_sandboxes_is_no_stray_file() {
    let desk = Desk::new();
    desk.write("logs/job.jsonl", crate::writer::Log::new("job").end().text());
    desk.write("logs/sandboxes/1/periods/a.json", "{}");
    for command in ["summary --last", "verify", "export --last", "show", "prune --older-than 0s"] {
        desk.run(&format!("log {command} logs")).success().never_says("sandboxes");
    }
    assert_eq!(desk.read("logs/sandboxes/1/periods/a.json"), "{}");

    desk.write("logs/next.jsonl", crate::writer::Log::new("next").end().text()).write("logs/other/a", "");
    desk.run("log summary logs").says("did not read logs/other");
}
