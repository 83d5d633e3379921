//! A streaming standby that lacks the last commits is promoted.

use crate::fixtures::*;
use crate::fleet::*;
use crate::support::postgres::Standby;

fn lagging_standby(fleet: &Fleet) -> Standby {
    let standby = fleet.store.standby();
    standby.begin_to_lag(&fleet.store);
    standby
}

fn fail_over(fleet: &Fleet, standby: Standby, replicas: &[Proxy]) {
    fleet.store.fail_over_to(standby);
    for replica in replicas {
        wait_until("a replica to follow the new server", || replica.api("GET", "/v1/runs", "").status == 200);
        await_readiness(replica, 200);
    }
}

#[test]
#[ignore = "lab"]
fn a_stop_and_a_suspension_after_a_failover_hold_on_every_replica() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let replicas: [_; 2] = fleet.replicas(&for_runs(&origin, ""));
    let [stopped, suspended] = ["stopped", "suspended"].map(|id| start(&replicas[0], id));
    let standby = lagging_standby(&fleet);
    ["lost1", "lost2"].into_iter().for_each(|id| drop(start(&replicas[0], id)));
    fail_over(&fleet, standby, &replicas);

    let mut open = tunnel(&replicas[1], &origin, &stopped);
    replicas[0].control(&["run", "stop", "stopped"]).success().says("1 allowed");
    open.assert_closed();
    knock(&replicas[1], &origin, &stopped).assert_refused(403, "RUN_ENDED");
    fleet.verify(&fleet.export("stopped")).success().says("whole");
    replicas[0].control(&["env", "suspend", "default"]).success();
    knock(&replicas[1], &origin, &suspended).assert_refused(403, "ENVIRONMENT_SUSPENDED");
}

#[test]
#[ignore = "lab"]
fn the_replicas_put_back_the_runs_stops_grants_and_lines_that_were_lost() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let policy = for_runs(&origin, "") + "  paused: {clients: []}\n";
    let replicas: [_; 2] = fleet.replicas(&policy);
    let stopped = start(&replicas[0], "stopped");
    let standby = lagging_standby(&fleet);
    let lost = replicas[0].start_run(json!({"env": "default", "id": "lost", "labels": {"odd": "a\u{0}'b"}}));
    for run in [&stopped, &lost] {
        replicas.iter().for_each(|replica| drop(tunnel(replica, &origin, run)));
    }
    replicas[1].control(&["run", "stop", "stopped"]).success();
    let shipped = fleet.export("stopped");
    replicas[1].control(&["grant", "add", OK2, "--run", "lost", "--reason", "a test"]).success();
    replicas[1].control(&["env", "suspend", "paused"]).success();
    fail_over(&fleet, standby, &replicas);

    // A replica that starts now knows only what the store has.
    let newcomer = fleet.setup(&policy).start();
    knock(&newcomer, &origin, &stopped).assert_refused(403, "RUN_ENDED");
    newcomer.api("POST", "/v1/runs", json!({"env": "paused"})).assert_status(409);
    assert_has(
        &newcomer.api("GET", "/v1/grants", "").json()["grants"][0],
        json!({"run": "lost", "rule": OK2}),
    );
    let mut open = tunnel(&newcomer, &origin, &lost);
    replicas[1].control(&["run", "stop", "lost"]).success().says("3 allowed").never_says("may have");
    open.assert_closed();
    for (run, decisions) in [("lost", 3), ("stopped", 2)] {
        newcomer.record(json!({"action": "chain_list", "run": run}));
        fleet.verify(&fleet.export(run)).success().says("whole");
        assert_eq!(newcomer.records(json!({"run": run, "verdict": "allow"})).len(), decisions);
    }
    fleet.verify(&(shipped + &fleet.export("stopped"))).success();
    assert_eq!(newcomer.records(json!({"action": "store_restored"})).len(), 2);
}

#[test]
#[ignore = "lab"]
fn lost_spending_is_not_given_again() {
    const BUDGET: usize = 100 << 10;
    let (fleet, origin) = (Fleet::new(), sink());
    let replicas: [_; 2] = fleet.replicas(&for_runs(&origin, "limits: {upload: 100KiB}"));
    let run = start(&replicas[0], "thrifty");
    let standby = lagging_standby(&fleet);
    upload(&replicas[0], &origin, OK, &run.authorization(), BUDGET * 3 / 4);
    fail_over(&fleet, standby, &replicas);
    upload(&replicas[1], &origin, OK, &run.authorization(), BUDGET);
    assert_eq!(arrived(&origin, 2), BUDGET);
}

#[test]
#[ignore = "lab"]
fn records_that_were_lost_together_with_their_replica_show_as_a_gap() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [mut dead, survivor] = fleet.replicas(&for_runs(&origin, ""));
    let run = start(&survivor, "holed");
    let standby = lagging_standby(&fleet);
    tunnel(&dead, &origin, &run);
    dead.kill();
    fail_over(&fleet, standby, std::slice::from_ref(&survivor));

    survivor.control(&["run", "stop", "holed"]).success().says("may have cost records");
    fleet.verify(&fleet.export("holed")).exits(1).says("gap: the store failed over").never_says("whole");
    start(&survivor, "later");
    survivor.control(&["run", "stop", "later"]).success();
    fleet.verify(&fleet.export("later")).success().says("whole");
}

#[test]
#[ignore = "lab"]
fn a_url_with_two_hosts_leaves_a_silent_one_and_passes_over_a_standby() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let (standby, link) = (fleet.store.standby(), Link::to(fleet.store.address));
    let start_on = |hosts: [std::net::SocketAddr; 2]| {
        let url =
            format!("postgres://postgres@{},{}/outgate?target_session_attrs=primary", hosts[0], hosts[1]);
        fleet.setup(&for_runs(&origin, "")).args(&["--store", &url]).start()
    };
    let replicas =
        [[link.address(), standby.server.address], [standby.server.address, link.address()]].map(start_on);
    let run = start(&replicas[0], "moving");
    standby.begin_to_lag(&fleet.store);

    link.set_cut(true);
    standby.promote();
    for replica in &replicas {
        wait_until("the replica to miss its store", || replica.stderr().contains("traffic stops"));
        await_tunnel(replica, &origin, &run);
    }
    await_tunnel(&start_on([link.address(), standby.server.address]), &origin, &run);
}
