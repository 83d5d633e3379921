//! No store, no traffic.

use crate::fixtures::*;
use crate::fleet::*;

#[test]
#[ignore = "lab"]
fn traffic_stops_while_the_store_is_down_and_goes_on_by_itself() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [replica] = fleet.replicas(&for_runs(&origin, ""));
    let run = start(&replica, "patient");
    let mut open = tunnel(&replica, &origin, &run);

    fleet.store.crash();
    await_readiness(&replica, 503);
    knock(&replica, &origin, &run).assert_refused(503, "LOG_UNAVAILABLE");
    replica.api("POST", "/v1/runs", json!({"env": "default"})).assert_status(503);
    open.assert_closed();
    assert_eq!(origin.connections().len(), 1);

    fleet.store.resume();
    await_readiness(&replica, 200);
    tunnel(&replica, &origin, &run);
    replica.control(&["run", "stop", "patient"]).success().says("2 allowed");
    fleet.verify(&fleet.export("patient")).success().never_says("crashed");
}

#[test]
#[ignore = "lab"]
fn a_replica_that_was_cut_off_serves_no_run_that_was_stopped_meanwhile_and_comes_back_under_a_new_name() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let (link, policy) = (Link::to(fleet.store.address), for_runs(&origin, ""));
    let (mut distant, mut near) = (fleet.behind(&link, &policy), fleet.setup(&policy).start());
    let [stopped, kept] = ["stopped", "kept"].map(|id| start(&near, id));
    let tunnels = [&stopped, &kept].map(|run| tunnel(&distant, &origin, run));

    link.set_cut(true);
    near.control(&["run", "stop", "stopped"]).success();
    tunnels.into_iter().for_each(|mut open| open.assert_closed());
    knock(&distant, &origin, &stopped).assert_refused(503, "LOG_UNAVAILABLE");

    link.set_cut(false);
    await_readiness(&distant, 200);
    knock(&distant, &origin, &stopped).assert_refused(403, "RUN_ENDED");
    tunnel(&distant, &origin, &kept);
    distant.control(&["run", "stop", "kept"]).success().says("2 allowed");
    [&mut distant, &mut near].into_iter().for_each(Proxy::stop);
    fleet.log(&["verify"]).success().says("ended (crashed)");
}
