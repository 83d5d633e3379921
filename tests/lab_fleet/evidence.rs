//! One record of each run, in the store.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Stdio;

use crate::fixtures::*;
use crate::fleet::*;

fn chains(export: &str) -> BTreeSet<String> {
    column(&log::parse(export), "chain").into_iter().collect()
}

/// The run `told` has had one tunnel and one refusal on each of two replicas, and has ended.
fn told(fleet: &Fleet, origin: &Origin, keys: &str) -> [Proxy; 3] {
    let replicas: [_; 3] = fleet.replicas(&(for_runs(origin, "") + keys));
    let run =
        replicas[0].start_run(json!({"env": "default", "id": "told", "labels": {"team": "Blue\u{0}'"}}));
    for replica in &replicas[..2] {
        tunnel(replica, origin, &run);
        replica.client().connect(&format!("{NO}:443"), &run.authorization()).assert_status(403);
    }
    replicas[2].control(&["run", "stop", "told"]).success();
    replicas
}

#[test]
#[ignore = "lab"]
fn an_export_fails_to_verify_without_any_one_of_its_chains() {
    let fleet = Fleet::new();
    let _replicas = told(&fleet, &Origin::echo(), "");
    let export = fleet.export("told");
    fleet.verify(&export).success();

    // The replica that only stopped it has served nothing, and the list is a chain of its own.
    assert_eq!(chains(&export).len(), 3);
    for chain in chains(&export) {
        let others: String = export.split_inclusive('\n').filter(|line| !line.contains(&chain)).collect();
        fleet.verify(&others).exits(1);
    }
    fleet
        .verify(
            &export.replace(
                r#""action":"chain_list","why":"stopped""#,
                r#""action":"chain_list","why":"expired""#,
            ),
        )
        .exits(1);

    fleet.store.sql("delete from outgate.log where run = 'told' and chain = (select min(chain) from outgate.chains where run = 'told')");
    fleet.log(&["verify", "--run", "told"]).exits(1).says("which is missing");
}

#[test]
#[ignore = "lab"]
fn another_replica_closes_the_chains_of_a_dead_one() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [mut dead, mut other] = fleet.replicas(&for_runs(&origin, ""));
    let run = start(&other, "orphan");
    let _open = tunnel(&dead, &origin, &run);
    dead.kill();

    other.control(&["run", "stop", "orphan"]).success().says("1 allowed");
    let export = fleet.export("orphan");
    fleet.verify(&export).success().says("ended (crashed)");
    other.stop();
    fleet.log(&["verify"]).success();
}

#[test]
#[ignore = "lab"]
fn every_log_command_reads_the_store_with_a_role_that_can_only_select() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [replica, ..] = &told(&fleet, &origin, "");
    fleet.store.sql(
        "create role auditor login; grant usage on schema outgate to auditor;
        grant select on all tables in schema outgate to auditor",
    );
    let url = fleet.store.url().replace("postgres@", "auditor@");
    let read = |args: &[&str]| outgate().current_dir(replica.path("")).arg("log").args(args).arg(&url).run();

    read(&["verify", "--run", "told"]).success();
    read(&["summary", "--last"]).success().says(OK);
    read(&["refusals", "--run", "told"]).success().says(NO);
    read(&["suggest", "--run", "told"]).success().says(NO);
    read(&["replay", "--run", "told", "-c", "policy.yaml"]).success();
    assert_eq!(read(&["show", "--json", "--verdict", "deny"]).success().stdout.lines().count(), 2);
    assert_eq!(read(&["export", "--run", "told", "--format", "csv"]).success().stdout.lines().count(), 5);
    read(&["export", "--run", "told", "--format", "html"]).success().says(NO);
    read(&["export", "--run", "untold"]).failure();
    read(&["prune", "--older-than", "0s", "--key", &fleet.key()]).failure().says("permission denied");
    assert_eq!(fleet.store.sql("set role auditor; select count(*) from outgate.secrets"), "0\n");

    let output = replica.path("followed");
    let mut command = outgate();
    command
        .args(["log", "show", "--follow", &url])
        .stdout(File::create(&output).unwrap())
        .stdin(Stdio::null());
    let mut follower = command.spawn().unwrap();
    start(replica, "latecomer");
    wait_until("the follower to show a new run", || log::text(&output).contains("latecomer"));
    follower.kill().and(follower.wait()).unwrap();
}

#[test]
#[ignore = "lab"]
fn the_console_searches_and_exports_the_store() {
    let fleet = Fleet::new();
    let token = outgate().args(["token", "ada", "--role", "operator", "--json"]).run().success().json();
    let console = format!(
        "console: {{listen: '127.0.0.1:0', tokens: [{{name: ada, role: operator, sha256: {}}}]}}\n",
        token["sha256"]
    );
    let origin = Origin::echo();
    let [replica, other, _] = &told(&fleet, &origin, &console);
    tunnel(other, &origin, &start(other, "going-on"));

    let stderr = replica.stderr();
    let address = stderr.split("console on http://").nth(1).unwrap().split('/').next().unwrap();
    let get = |path: &str| {
        let bearer = token["token"].as_str().unwrap();
        let request =
            format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {bearer}\r\n\r\n");
        Conn::open(address.parse().unwrap()).exchange(request).assert_status(200).text()
    };
    for (query, finds) in [
        ("q=team%3Dblue", true),
        ("q=host:no.ex", true),
        ("q=no.example", true),
        ("q=%27%00", false),
        ("state=live", false),
    ] {
        assert_eq!(get(&format!("/parts/runs?{query}")).contains("/runs/told"), finds, "{query}");
    }
    assert!(get("/parts/refusals").contains(NO) && get("/parts/runs/told/report").contains(NO));
    assert!(
        get("/parts/runs/going-on/decisions").contains(OK)
            && get("/parts/runs/going-on/state").contains("data-")
    );
    assert_eq!(get("/exports/told/jsonl"), fleet.export("told"));
}

#[test]
#[ignore = "lab"]
fn retention_removes_ended_runs_on_the_record_and_keeps_live_ones() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let mut replicas = told(&fleet, &origin, "log: {retain: 2s}\n");
    let live = start(&replicas[0], "live");
    tunnel(&replicas[1], &origin, &live);
    replicas[0].record(json!({"action": "prune", "runs": ["told"]}));
    assert_eq!(replicas[0].records(json!({"run": "told"})), Vec::<Value>::new());

    replicas.iter_mut().for_each(Proxy::stop);
    assert_eq!(
        log::parse(&fleet.export("live")).iter().filter(|record| record["event"] == "decision").count(),
        1
    );
    fleet.log(&["verify", "--allow-open", "--key", &format!("{}.pub", fleet.key())]).success();
    fleet.log(&["prune", "--older-than", "0s"]).exits(2).says("give the signing key");
    fleet.log(&["prune", "--older-than", "0s", "--key", &fleet.key()]).success().says("removed");
    assert_eq!(fleet.store.sql("select run from outgate.listings where kind <> 'prune'"), "live\n");
}
