//! No store, no traffic.

use std::time::Duration;

use crate::fixtures::*;
use crate::fleet::*;

/// Rounds are sent ahead only where the way takes longer than the commit.
const FAR: Duration = Duration::from_millis(60);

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

#[test]
#[ignore = "lab"]
fn rounds_are_sent_ahead_of_an_answer_and_one_that_fails_leaves_no_hole() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let link = Link::with_round_trip(fleet.store.address, FAR);
    let replica = fleet.behind(&link, &for_runs(&origin, ""));
    let [run, other] = ["holed", "other"].map(|id| start(&replica, id));
    // A sequence keeps its count when the statement fails.
    fleet.store.sql(
        "create sequence tries;
         create function fail_once() returns trigger language plpgsql as $$ begin
             if new.line like '%first.test%' then if nextval('tries') = 1 then raise 'no room'; end if; end if;
             return new;
         end $$;
         create trigger fail_once before insert on outgate.log for each row execute function fail_once()",
    );
    let mut clients = Vec::new();
    let mut ask = |run: &StartedRun, host: &str| {
        let request = format!("CONNECT {host}:443 HTTP/1.1\r\n{}\r\n", run.authorization());
        clients.push_mut(replica.client()).send(request);
    };
    let lines_of =
        |host: &str| fleet.store.sql(&format!("select count(*) from outgate.log where line like '%{host}%'"));

    link.cut_the_way_back();
    ask(&run, "first.test");
    wait_until("the first round to fail", || fleet.store.sql("select is_called from tries") == "t\n");
    ask(&run, "second.test");
    ask(&other, "third.test");
    wait_until("a later round to be stored", || lines_of("third.test") == "1\n");
    assert_eq!(lines_of("second.test"), "0\n");

    link.set_cut(false);
    wait_until("both rounds to be sent again", || lines_of("second.test") == "1\n");
    await_readiness(&replica, 200);
    replica.control(&["run", "stop", "holed"]).success();
    fleet.verify(&fleet.export("holed")).success().says("whole");
    assert_eq!(lines_of("first.test"), "1\n");
}

#[test]
#[ignore = "lab"]
fn a_round_is_not_given_up_for_the_time_that_those_before_it_take() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let link = Link::with_round_trip(fleet.store.address, FAR);
    let replica = fleet.behind(&link, &for_runs(&origin, ""));
    let run = start(&replica, "patient");
    fleet.store.sql(
        "create function dawdle() returns trigger language plpgsql as $$ begin perform pg_sleep(0.8); return null; end $$;
         create trigger dawdle before insert on outgate.log execute function dawdle()",
    );
    in_parallel(4, |index| {
        // Each request must come too late for the round before it.
        std::thread::sleep(Duration::from_millis(50) * index as u32);
        tunnel(&replica, &origin, &run);
    });
    assert!(!replica.stderr().contains("traffic stops"));
}
