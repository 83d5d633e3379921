//! `log ship` misses no line when the store moves to another server.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::fixtures::*;
use crate::fleet::*;

/// Ships from `store` with the position in `replica`'s folder, and asserts that every line has arrived by now.
#[track_caller]
fn ship(replica: &Proxy, store: &Postgres, collector: &Origin) -> Ran {
    let url = format!("http://{}", collector.address());
    let ran = replica
        .command(&["log", "ship", &store.url(), "--otlp", &url, "--position", "position.json"])
        .success();
    let mut arrived = BTreeSet::new();
    for request in collector.requests() {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        let records = body["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().unwrap();
        arrived
            .extend(records.iter().map(|record| record["body"]["stringValue"].as_str().unwrap().to_owned()));
    }
    let log = store.log_text();
    assert_eq!(Vec::from_iter(log.lines().filter(|line| !arrived.contains(*line))), [""; 0]);
    ran
}

/// Moves the server's transaction ids far ahead of a new server's.
fn age(store: &Postgres) {
    store.sql("do $$ begin for i in 1 .. 5000 loop perform pg_current_xact_id(); commit; end loop; end $$");
}

#[test]
#[ignore = "lab"]
fn shipping_goes_on_after_a_dump_and_restore() {
    let (fleet, origin, collector) = (Fleet::new(), Origin::echo(), website());
    age(&fleet.store);
    let [mut replica] = fleet.replicas(&for_runs(&origin, ""));
    replica.stop();
    ship(&replica, &fleet.store, &collector);
    replica.restart();
    start(&replica, "before");
    replica.stop();

    let restored = Arc::new(Postgres::start());
    restored.sql(&fleet.store.dump());
    ship(&replica, &restored, &collector).never_says("from the start");
    let mut successor = fleet.setup(&for_runs(&origin, "")).store(&restored).start();
    successor.control(&["run", "stop", "before"]).success();
    successor.stop();
    ship(&replica, &restored, &collector).never_says("from the start");
    ship(&replica, &restored, &collector).says("sent 0 records");
    successor.read_log(&["verify"]).success();

    let unrelated = Fleet::new();
    unrelated.setup(&for_runs(&origin, "")).start().stop();
    ship(&replica, &unrelated.store, &collector).says("from the start");
}

#[test]
#[ignore = "lab"]
fn shipping_goes_on_after_a_failover_that_uses_transaction_ids_again() {
    let (fleet, origin, collector) = (Fleet::new(), Origin::echo(), website());
    let [mut replica] = fleet.replicas(&for_runs(&origin, ""));
    replica.stop();
    let standby = fleet.store.standby();
    standby.begin_to_lag(&fleet.store);
    age(&fleet.store);
    for standby in [None, Some(standby)] {
        if let Some(standby) = standby {
            fleet.store.fail_over_to(standby);
        }
        replica.restart();
        replica.stop();
        ship(&replica, &fleet.store, &collector);
    }
}
