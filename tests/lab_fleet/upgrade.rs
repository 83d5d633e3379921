//! Stores of earlier schemas, and a replica of the release before beside one of this.

use std::fs;

use crate::fixtures::*;
use crate::fleet::*;
use crate::shipped;

/// The sample is a `pg_dump` of a store in which one replica crashed. Never change it.
#[test]
#[ignore = "lab"]
fn a_store_of_version_1_opens_whole() {
    let (store, origin) = (std::sync::Arc::new(Postgres::start()), sink());
    store.sql(&fs::read_to_string(shipped("tests/lab_fleet/samples/v1.sql")).unwrap());
    store.sql("set client_min_messages = error; create publication everything for all tables");
    let policy = for_runs(&origin, "limits: {upload: 8KiB}") + "  paused: {clients: []}\n" + STATIC_NAMES;
    let proxy = setup(&policy).store(&store).start();

    let run = &proxy.api("GET", "/v1/runs", "").json()["runs"][0];
    assert_has(
        run,
        json!({"run": "live", "labels": {"team": "blue"}, "client": "127.0.5.9", "bytes_up": 5000}),
    );
    assert_has(
        &proxy.api("GET", "/v1/grants", "").json()["grants"][0],
        json!({"run": "live", "rule": "granted.example.test"}),
    );
    proxy.api("POST", "/v1/runs", json!({"env": "paused"})).assert_status(409);
    proxy.api("POST", "/v1/runs", json!({"env": "default", "id": "stopped"})).assert_status(409);
    proxy.read_log(&["verify", "--run", "stopped"]).success();
    proxy.control(&["run", "stop", "live"]).success().says("1 allowed");
    proxy.read_log(&["verify", "--run", "live"]).success().says("ended (crashed)");
}

/// `samples/v1_replica.sql` has the statements with which a replica of schema 1 does its work.
#[test]
#[ignore = "lab"]
fn the_statements_of_a_replica_of_schema_1_work_beside_this_release() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let statements = fs::read_to_string(shipped("tests/lab_fleet/samples/v1_replica.sql")).unwrap();
    let earlier = |calls: &str| fleet.store.sql(&format!("{statements}\n{calls}"));
    fleet.store.sql(
        "create schema outgate; create table outgate.version (version int not null, oldest int not null)",
    );
    fleet.store.sql(&fs::read_to_string(shipped("src/store/postgres/1.sql")).unwrap());
    earlier("insert into outgate.version values (1, 1); execute register('earlier')");

    let [replica] = fleet.replicas(&for_runs(&origin, ""));
    assert_eq!(fleet.store.sql("select version, oldest from outgate.version"), "2|1\n");
    let run = start(&replica, "mixed");
    assert!(earlier("execute changes(0, true, 100000, 1000)").contains(r#""run":"mixed""#));

    let mut open = tunnel(&replica, &origin, &run);
    earlier("execute beat('earlier', 0, ''); execute suspend('default', 'ada')");
    open.assert_closed();
    earlier("execute resume('default')");
    await_tunnel(&replica, &origin, &run);
    replica.control(&["env", "suspend", "default"]).success().says("the replica earlier has not confirmed");
    earlier("execute beat('earlier', 0, ''); execute resume('default')");
    let mut open = await_tunnel(&replica, &origin, &run);

    earlier("execute beat('earlier', 0, ''); execute stop('mixed', 'stopped')");
    open.assert_closed();
    assert_eq!(replica.records(json!({"action": "chain_list"})), Vec::<Value>::new());
    earlier("execute beat('earlier', 1000000, '')");
    replica.record(json!({"action": "chain_list"}));
    fleet.verify(&fleet.export("mixed")).success().says("whole");

    let run = start(&replica, "failing-over");
    let standby = fleet.store.standby();
    standby.begin_to_lag(&fleet.store);
    earlier("execute beat('earlier', 1000000, ''); execute suspend('default', 'ada')");
    wait_until("the suspension to be followed", || knock(&replica, &origin, &run).status == 403);
    fleet.store.fail_over_to(standby);
    wait_until("the suspension to be put back", || {
        fleet.store.sql("select by from outgate.suspensions") == "ada\n"
    });
    await_refusal(&replica, &origin, &run, "ENVIRONMENT_SUSPENDED");
}

/// The sample is a `pg_dump` of a store whose one replica was stopped. Never change it.
#[test]
#[ignore = "lab"]
fn a_store_of_version_2_opens_whole() {
    let (store, origin) = (std::sync::Arc::new(Postgres::start()), sink());
    store.sql(&fs::read_to_string(shipped("tests/lab_fleet/samples/v2.sql")).unwrap());
    let proxy = setup(&(for_runs(&origin, "limits: {upload: 8KiB}") + "  paused: {clients: []}\n"))
        .store(&store)
        .start();

    assert_has(
        &proxy.api("GET", "/v1/runs", "").json()["runs"][0],
        json!({"run": "live", "labels": {"team": "blue"}, "bytes_up": 5000}),
    );
    assert_has(&proxy.api("GET", "/v1/grants", "").json()["grants"][0], json!({"run": "live", "rule": OK2}));
    proxy.api("POST", "/v1/runs", json!({"env": "paused"})).assert_status(409);
    proxy.control(&["run", "stop", "live"]).success().says("1 allowed");
    for run in ["stopped", "live"] {
        proxy.read_log(&["verify", "--run", run]).success();
    }
}
