//! One budget for all replicas.

use crate::fixtures::*;
use crate::fleet::*;

const BUDGET: usize = 100 << 10;
const LIMITS: &str = "limits: {upload: 100KiB}";
/// A hundredth of the budget is less than this.
const LEASE: usize = 4096;

fn received(origin: &Origin) -> usize {
    arrived(origin, origin.connections().len())
}

#[test]
#[ignore = "lab"]
fn uploads_through_all_replicas_at_once_share_one_budget() {
    let (fleet, origin) = (Fleet::new(), sink());
    let replicas: [_; 3] = fleet.replicas(&for_runs(&origin, LIMITS));
    let run = start(&replicas[0], "greedy");
    in_parallel(12, |index| upload(&replicas[index % 3], &origin, OK, &run.authorization(), BUDGET));
    assert_eq!(received(&origin), BUDGET);
    for replica in &replicas {
        knock(replica, &origin, &run).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
        wait_until("the whole spending to show", || {
            replica.api("GET", "/v1/runs/greedy", "").json()["bytes_up"] == BUDGET
        });
    }
}

#[test]
#[ignore = "lab"]
fn what_an_idle_or_a_leaving_replica_holds_comes_back() {
    let (fleet, origin) = (Fleet::new(), sink());
    let [idle, mut leaving, busy] = fleet.replicas(&for_runs(&origin, LIMITS));
    let run = start(&idle, "thrifty");
    [&idle, &leaving]
        .into_iter()
        .for_each(|replica| upload(replica, &origin, OK, &run.authorization(), 1000));
    leaving.stop();
    upload(&busy, &origin, OK, &run.authorization(), 2 * BUDGET);
    assert_eq!(received(&origin), BUDGET);
}

#[test]
#[ignore = "lab"]
fn a_crash_costs_at_most_a_lease_and_adds_nothing() {
    let (fleet, origin) = (Fleet::new(), sink());
    let [mut crashing, other] = fleet.replicas(&for_runs(&origin, LIMITS));
    let run = start(&other, "unlucky");
    upload(&crashing, &origin, OK, &run.authorization(), BUDGET / 2);
    crashing.kill();
    crashing.restart();
    in_parallel(2, |index| upload([&crashing, &other][index], &origin, OK, &run.authorization(), BUDGET));
    assert!((BUDGET - 2 * LEASE..=BUDGET).contains(&received(&origin)), "{}", received(&origin));
}

#[test]
#[ignore = "lab"]
fn a_client_without_a_run_has_one_budget_too() {
    let (fleet, origin) = (Fleet::new(), sink());
    let replicas: [_; 2] = fleet.replicas(&policy(&origin, LIMITS));
    in_parallel(4, |index| upload(&replicas[index % 2], &origin, OK, "", BUDGET));
    assert_eq!(received(&origin), BUDGET);
}
