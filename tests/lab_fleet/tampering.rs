//! Somebody who can write to the store removes a chain, and has the replicas sign a new list.

use crate::fixtures::*;
use crate::fleet::*;

/// The run `told` has had a tunnel on each replica.
fn served(fleet: &Fleet, origin: &Origin) -> [Proxy; 2] {
    let replicas = fleet.replicas(&for_runs(origin, ""));
    let run = start(&replicas[0], "told");
    replicas.iter().for_each(|replica| drop(tunnel(replica, origin, &run)));
    replicas
}

/// Removes the run's list if it has one, and the chain that began last.
fn remove_a_chain_and_end(fleet: &Fleet) {
    fleet.store.sql(
        "begin;
        create temporary table victim as
            select chain from outgate.log where run = 'told' and seq = 1 and line not like '%chain_list%' order by id desc limit 1;
        delete from outgate.log where run = 'told' and (chain in (table victim) or line like '%chain_list%');
        delete from outgate.chains where chain in (table victim);
        update outgate.state set revision = revision + 1;
        update outgate.runs set stage = 'ending', why = 'stopped', revision = (select revision from outgate.state);
        commit",
    );
}

#[track_caller]
fn assert_fails_to_verify(fleet: &Fleet, replica: &Proxy, cause: &str) {
    replica.record(json!({"action": "chain_list"}));
    fleet.verify(&fleet.export("told")).exits(1).says(cause);
}

#[test]
#[ignore = "lab"]
fn a_new_list_of_an_ended_run_still_names_the_removed_chain() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [replica, _other] = served(&fleet, &origin);
    replica.control(&["run", "stop", "told"]).success();
    remove_a_chain_and_end(&fleet);
    assert_fails_to_verify(&fleet, &replica, "names this chain, which is missing");
}

#[test]
#[ignore = "lab"]
fn the_chain_of_a_replica_that_has_left_is_listed_even_if_it_is_removed_from_a_live_run() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [replica, mut other] = served(&fleet, &origin);
    other.stop();
    replica.control(&["run", "list"]).success();
    remove_a_chain_and_end(&fleet);
    assert_fails_to_verify(&fleet, &replica, "names this chain, which is missing");
}

#[test]
#[ignore = "lab"]
fn a_replica_that_never_saw_the_run_live_says_that_it_could_not_check() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let mut replicas = served(&fleet, &origin);
    replicas[0].control(&["run", "stop", "told"]).success();
    replicas.iter_mut().for_each(Proxy::stop);
    remove_a_chain_and_end(&fleet);
    replicas[0].restart();
    assert_fails_to_verify(&fleet, &replicas[0], "had not seen them being written");
    fleet.log(&["verify", "--run", "told", "--allow-open"]).success().says("may have a gap");
}
