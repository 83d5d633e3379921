//! What a command reports is true, even while the store is locked, or a replica is paused or cut off.

use std::io::Write;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;

use crate::fixtures::*;
use crate::fleet::*;

const LOCK: &str = "select from outgate.state for update";

/// The environment `paused` is suspended, and the run `first` is live.
fn prepare(replica: &Proxy) -> StartedRun {
    replica.control(&["env", "suspend", "paused"]).success();
    start(replica, "first")
}

/// Gives a grant, resumes an environment and starts a run, all at once.
fn give(replica: &Proxy) -> Vec<Ran> {
    let commands: [&[&str]; 3] = [
        &["grant", "add", OK2, "--run", "first", "--reason", "a test"],
        &["env", "resume", "paused"],
        &["run", "start", "--env", "default", "--id", "second"],
    ];
    in_parallel(3, |index| replica.control(commands[index]))
}

/// Says of each of those three whether it is in force.
fn given(replica: &Proxy) -> [bool; 3] {
    let has_grant = replica.api("GET", "/v1/grants", "").assert_status(200).json()["grants"][0].is_object();
    let has_run = replica.api("GET", "/v1/runs/second", "").status == 200;
    [has_grant, replica.api("POST", "/v1/runs", json!({"env": "paused"})).status == 201, has_run]
}

fn with_paused(origin: &Origin) -> String {
    for_runs(origin, "") + "  paused: {clients: []}\n"
}

#[test]
#[ignore = "lab"]
fn a_command_outlasts_a_short_lock_and_traffic_does_not_wait_for_it() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [replica, other] = fleet.replicas(&with_paused(&origin));
    let run = prepare(&replica);
    let mut open = tunnel(&replica, &origin, &run);
    let lock = fleet.store.hold(LOCK);
    thread::scope(|scope| {
        let giving = scope.spawn(|| give(&replica));
        for _ in 0..8 {
            thread::sleep(Duration::from_millis(500));
            open.assert_echoes("still served");
            knock(&replica, &origin, &run).assert_status(200);
        }
        drop(lock);
        let succeeded = Vec::from_iter(giving.join().unwrap().iter().map(|ran| ran.status.success()));
        assert_eq!(given(&other)[..], succeeded);
    });
}

#[test]
#[ignore = "lab"]
fn a_command_that_fails_on_a_long_lock_never_takes_effect() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [replica, other] = fleet.replicas(&with_paused(&origin));
    prepare(&replica);
    let lock = fleet.store.hold(LOCK);
    give(&replica).into_iter().for_each(|ran| drop(ran.exits(1).says("holds a lock")));
    drop(lock);
    // This waits behind whatever the lock had held up.
    start(&replica, "third");
    assert_eq!([given(&replica), given(&other)], [[false; 3]; 2]);
    replica.record(json!({"action": "grant_revoke"}));

    give(&replica).into_iter().for_each(|ran| drop(ran.success()));
    assert_eq!(given(&other), [true; 3]);
}

#[test]
#[ignore = "lab"]
fn a_command_whose_answer_is_lost_is_undone() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let (link, policy) = (Link::to(fleet.store.address), with_paused(&origin));
    let (distant, near) = (fleet.behind(&link, &policy), fleet.setup(&policy).start());
    prepare(&distant);
    let lock = fleet.store.hold(LOCK);
    thread::scope(|scope| {
        let giving = scope.spawn(|| distant.control(&["env", "resume", "paused"]));
        let waiting = "select count(*) from pg_stat_activity where wait_event_type = 'Lock'";
        wait_until("the change to reach the store", || fleet.store.sql(waiting) == "1\n");
        link.cut_the_way_back();
        drop(lock);
        giving.join().unwrap().exits(1).says("undoes that");
    });
    assert_eq!(given(&near), [false, true, false]);
    link.set_cut(false);
    wait_until("the resumption to be undone", || given(&near) == [false; 3]);
    near.await_records(2, json!({"env": "paused", "action": "env_suspend"}));
}

#[test]
#[ignore = "lab"]
fn a_stop_while_the_store_is_away_holds_here_at_once_and_everywhere_once_it_is_back() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let replicas: [_; 2] = fleet.replicas(&for_runs(&origin, ""));
    let run = start(&replicas[0], "doomed");
    fleet.store.crash();
    for _attempt in 0..2 {
        replicas[0]
            .control(&["run", "stop", "doomed"])
            .exits(1)
            .says("stopped on this replica, and the others follow");
    }
    fleet.store.resume();
    await_refusal(&replicas[0], &origin, &run, "RUN_ENDED");
    replicas[1].record(json!({"action": "chain_list", "run": "doomed"}));
    await_refusal(&replicas[1], &origin, &run, "RUN_ENDED");
}

#[test]
#[ignore = "lab"]
fn nothing_leaves_through_a_replica_that_was_paused_during_a_stop() {
    let (fleet, origin) = (Fleet::new(), sink());
    let [paused, other] = fleet.replicas(&for_runs(&origin, ""));
    let run = start(&other, "sleeper");
    let mut client = paused.client();
    client.connect(&origin.authority(OK), &run.authorization()).assert_status(200);
    client.send(hello());
    wait_until("the hello to arrive", || origin.received() == hello());

    paused.signal(Signal::STOP);
    wait_until("every thread to stand still", || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", paused.pid())).unwrap().flatten();
        threads.all(|thread| log::text(&thread.path().join("stat")).contains(") T "))
    });
    let mut socket = client.socket();
    socket.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.write_all(&vec![0; 4 << 20]).ok();
    other
        .control(&["run", "stop", "sleeper"])
        .success()
        .says("has not confirmed")
        .says("may have cost records");
    paused.signal(Signal::CONT);
    assert_eq!(arrived(&origin, 1), hello().len());
    await_refusal(&paused, &origin, &run, "RUN_ENDED");
}

#[test]
#[ignore = "lab"]
fn a_suspension_names_a_replica_that_is_cut_off_and_outwaits_it() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let (link, policy) = (Link::to(fleet.store.address), for_runs(&origin, ""));
    let (distant, near) = (fleet.behind(&link, &policy), fleet.setup(&policy).start());
    let open = tunnel(&distant, &origin, &start(&near, "cut-off"));
    let name = distant.api("GET", "/v1/replicas", "").json()["replicas"][0]["replica"].clone();

    link.set_cut(true);
    let suspended =
        near.control(&["env", "suspend", "default", "--json"]).success().says("has not confirmed");
    assert_eq!(serde_json::from_str::<Value>(&suspended.stdout).unwrap()["unconfirmed"], json!([name]));
    let before = origin.received().len();
    assert_eq!(pump(open, b"too late"), b"");
    assert_eq!(origin.received().len(), before);
}

#[test]
#[ignore = "lab"]
fn a_run_that_was_stopped_and_pruned_during_an_outage_is_not_served_again() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let (link, policy) = (Link::to(fleet.store.address), for_runs(&origin, ""));
    let (distant, near) = (fleet.behind(&link, &policy), fleet.setup(&policy).start());
    let [pruned, kept] = ["pruned", "kept"].map(|id| start(&near, id));
    tunnel(&distant, &origin, &pruned);

    link.set_cut(true);
    near.control(&["run", "stop", "pruned"]).success();
    fleet.log(&["prune", "--older-than", "0s", "--key", &fleet.key()]).success();
    assert_eq!(fleet.store.sql("select id from outgate.runs"), "kept\n");
    link.set_cut(false);
    await_tunnel(&distant, &origin, &kept);
    knock(&distant, &origin, &pruned).assert_refused(403, "RUN_ENDED");
}

#[test]
#[ignore = "lab"]
fn a_token_that_was_withdrawn_on_one_replica_shows_as_a_difference() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let policy = |digits: &[&str]| {
        let token =
            |digit: &&str| format!("{{name: user{digit}, role: operator, sha256: '{}'}}", digit.repeat(64));
        let tokens = Vec::from_iter(digits.iter().map(token)).join(", ");
        format!("{}console: {{listen: '127.0.0.1:0', tokens: [{tokens}]}}\n", for_runs(&origin, ""))
    };
    let [first, second] = [["a", "b"], ["b", "a"]].map(|digits| fleet.setup(&policy(&digits)).start());
    first.control(&["replicas"]).success();
    second.reload(&(policy(&["a"]) + STATIC_NAMES));
    wait_until("the difference to be seen", || first.metric("outgate_replicas_differing", &[]) == 1.0);
    first.control(&["replicas"]).exits(1).says("in the console's tokens");
}

#[test]
#[ignore = "lab"]
fn an_answer_names_a_replica_that_is_cut_off() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let (link, policy) = (Link::to(fleet.store.address), for_runs(&origin, "mode: ask"));
    let (_distant, near) = (fleet.behind(&link, &policy), fleet.setup(&policy).start());
    let run = start(&near, "asking");
    link.set_cut(true);
    for answer in ["allow", "deny"] {
        let mut client = near.client();
        client.send(format!("CONNECT {answer}.test:443 HTTP/1.1\r\n{}\r\n", run.authorization()));
        let id = wait_for("the question", || {
            near.api("GET", "/v1/questions", "").json()["requests"][0]["id"].as_str().map(String::from)
        });
        near.control(&["ask", answer, &id]).success().says("has not confirmed");
    }
}
