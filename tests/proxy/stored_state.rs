//! Log folders that earlier releases left behind, which this one must take up.
//!
//! `samples/v1` is from a process that was killed. It had these runs: `live`; `spent`, which has used up
//! its 10 KiB for `OK`; `stopped`, bound to 127.0.0.5; and `suspended`, bound to 127.0.0.6.

use std::fs;
use std::path::Path;

use crate::fixtures::*;

const LIVE: &str = "live:n5_4rz5SjwhanU3uT-d_BnM50R_alqXZ";
const SPENT: &str = "spent:ni10DqXfNAD0zzi7MDSWeK2w-96E6IT2";
const STOPPED: &str = "stopped:TRVDbnbnmvH6HLG54DqkDqe1feOYyf1t";

#[test]
fn a_version_1_folder_keeps_its_runs_budgets_revocations_and_suspensions() {
    only_with_a_log_folder();
    let origin = website();
    let mut proxy = with_sample(&origin).start();
    let get = |source, credentials: Option<&str>| {
        let field = credentials.map(|credentials| format!("Proxy-Authorization: {}\r\n", basic(credentials)));
        client_at(source, proxy.address()).get(&origin.url(OK, "/"), &field.unwrap_or_default())
    };

    get("127.0.0.2", Some(SPENT)).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
    get("127.0.0.2", Some(STOPPED)).assert_refused(403, "RUN_ENDED");
    get("127.0.0.5", None).assert_refused(403, "RUN_ENDED");
    get("127.0.0.6", None).assert_refused(403, "ENVIRONMENT_SUSPENDED");
    assert!(proxy.dns.queries().is_empty());
    get("127.0.0.2", Some(LIVE)).assert_status(200);
    assert_eq!(origin.connections().len(), 1);
    let listed = proxy.api("GET", "/v1/runs", "").json();
    assert_has(&listed["runs"][0], json!({"run": "live", "env": "open", "labels": {"ticket": "7"}}));

    proxy.stop();
    for run in ["service", "live", "spent", "stopped", "suspended"] {
        log::assert_chained(&run_log(&proxy, run));
    }
    proxy.command(&["log", "verify", "log"]).success();
}

#[test]
fn state_that_cannot_be_read_stops_the_start_and_is_left_alone() {
    only_with_a_log_folder();
    let origin = website();
    for file in ["suspended.json", "runs/stopped.ended", "runs/spent.live", "runs/spent.spent"] {
        let setup = with_sample(&origin);
        let path = setup.dir().join("log/state").join(file);
        let whole = fs::read_to_string(&path).unwrap();

        for unreadable in [&whole[..20], &whole.replace("\"version\":1", "\"version\":999")] {
            fs::write(&path, unreadable).unwrap();
            setup.run().failure().says(file);
            assert_eq!(fs::read_to_string(&path).unwrap(), unreadable);
        }
    }
}

fn with_sample(origin: &Origin) -> Setup {
    let open =
        environment(origin, "clients: [127.0.0.0/8], limits: {upload_per_host: {ok.example.test: 10KiB}}");
    let setup = setup(&format!("environments: {{open: {open}, paused: {{clients: [], allow: []}}}}"));
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proxy/samples/v1"), &setup.dir().join("log"));
    setup
}

/// A run lasts a year at most, so the copy of each live one is given longer.
fn copy(from: &Path, to: &Path) {
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else if from.extension().is_some_and(|ending| ending == "live") {
            write(to, fs::read_to_string(from).unwrap().replace("\"expires\":\"2027", "\"expires\":\"2999"));
        } else {
            write(to, fs::read(from).unwrap());
        }
    }
}
