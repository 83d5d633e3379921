//! One state on every replica.

use std::thread;

use crate::fixtures::*;
use crate::fleet::*;

#[test]
#[ignore = "lab"]
fn a_token_works_on_every_replica_and_a_stop_cuts_on_all() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let replicas: [_; 3] = fleet.replicas(&for_runs(&origin, ""));
    let run = start(&replicas[0], "shared");
    let tunnels = replicas.each_ref().map(|replica| tunnel(replica, &origin, &run));

    let stopped = replicas[1].api("DELETE", "/v1/runs/shared", "").assert_status(200).json();
    assert_eq!(stopped["totals"]["allowed"], 3);
    for (replica, mut tunnel) in replicas.iter().zip(tunnels) {
        tunnel.assert_closed();
        knock(replica, &origin, &run).assert_refused(403, "RUN_ENDED");
        assert_eq!(replica.api("GET", "/v1/runs", "").json()["runs"], json!([]));
    }
}

#[test]
#[ignore = "lab"]
fn an_id_or_an_address_is_taken_once_however_many_replicas_are_asked_at_once() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let replicas: [_; 3] = fleet.replicas(&for_runs(&origin, ""));
    for request in [json!({"env": "default", "id": "once"}), json!({"env": "default", "client": "127.0.5.9"})]
    {
        let mut statuses =
            in_parallel(9, |index| replicas[index % 3].api("POST", "/v1/runs", &request).status);
        statuses.sort_unstable();
        assert_eq!(statuses, [201, 409, 409, 409, 409, 409, 409, 409, 409]);
    }
    for replica in &replicas {
        live_tunnel_on(Conn::open_from([127, 0, 5, 9].into(), replica.address()), OK, &origin, "");
    }
    replicas[0].api("DELETE", "/v1/runs/once", "").assert_status(200);
    fleet
        .setup(&for_runs(&origin, ""))
        .start()
        .api("POST", "/v1/runs", json!({"env": "default", "id": "once"}))
        .assert_status(409);
}

#[test]
#[ignore = "lab"]
fn a_suspension_and_a_move_hold_on_every_replica_and_on_one_that_starts_later() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let policy = for_runs(&origin, "") + "  closed: {clients: []}\n";
    let [first, second] = fleet.replicas(&policy);
    let run = start(&first, "moved");

    let mut open = tunnel(&second, &origin, &run);
    first.control(&["env", "suspend", "default"]).success();
    open.assert_closed();
    let third = fleet.setup(&policy).start();
    knock(&third, &origin, &run).assert_refused(403, "ENVIRONMENT_SUSPENDED");
    third.control(&["env", "resume", "default"]).success();

    let mut open = tunnel(&first, &origin, &run);
    third.control(&["run", "move", "moved", "--env", "closed"]).success();
    open.assert_closed();
    knock(&second, &origin, &run).assert_refused(403, "HOST_NOT_ALLOWED");
    second.control(&["run", "stop", "moved"]).success();
    fleet.verify(&fleet.export("moved")).success();
}

#[test]
#[ignore = "lab"]
fn a_question_on_one_replica_is_answered_on_another_and_its_grant_holds_on_all() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let [first, second] = fleet.replicas(&for_runs(&origin, "mode: ask"));
    let run = start(&first, "asking");
    // The guard is asked only after the rules, so its refusal shows that the yes has arrived.
    let ask =
        |replica: &Proxy, host: &str| replica.client().connect(&format!("{host}:443"), &run.authorization());
    let question = |waiting: usize| {
        wait_for("a question", || {
            let listed = first.api("GET", "/v1/questions", "").json()["requests"].clone();
            (listed[0]["waiting"] == waiting && listed[1].is_null())
                .then(|| listed[0]["id"].as_str().unwrap().to_owned())
        })
    };

    thread::scope(|scope| {
        let waiting = [&first, &second].map(|replica| scope.spawn(|| ask(replica, NO)));
        second.control(&["ask", "allow", &question(2)]).success();
        waiting.into_iter().for_each(|each| _ = each.join().unwrap().assert_refused(403, "ADDRESS_LOOPBACK"));

        let waiting = scope.spawn(|| ask(&second, "other.example.test"));
        first.control(&["ask", "deny", &question(1)]).success();
        waiting.join().unwrap().assert_refused(403, "APPROVAL_DENIED");
    });
    ask(&first, "other.example.test").assert_refused(403, "APPROVAL_DENIED");
    let grant = first.api("GET", "/v1/grants", "").json()["grants"][0]["id"].clone();
    first.control(&["grant", "revoke", grant.as_str().unwrap()]).success();
    assert_eq!(second.api("GET", "/v1/grants", "").json()["grants"], json!([]));
}

#[test]
#[ignore = "lab"]
fn a_run_expires_once_for_all_replicas() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let replicas: [_; 2] = fleet.replicas(&for_runs(&origin, ""));
    let run = replicas[0].start_run(json!({"env": "default", "id": "brief", "ttl": "3s"}));
    replicas
        .each_ref()
        .map(|replica| tunnel(replica, &origin, &run))
        .into_iter()
        .for_each(|mut open| open.assert_closed());
    assert_has(
        &replicas[0].record(json!({"action": "chain_list"})),
        json!({"run": "brief", "why": "expired"}),
    );
    fleet.verify(&fleet.export("brief")).success();
}

#[test]
#[ignore = "lab"]
fn no_replica_dials_another() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let other = fleet.setup(&policy(&origin, "")).start();
    let port = other.address().port();
    let opens_it = exception(OK, &origin).replace(&format!("[{}]", origin.port()), &format!("[{port}]"));
    let replica = fleet.setup(&format!("environments: {{default: {{exceptions: [{opens_it}]}}}}")).start();
    replica.connect(&format!("{OK}:{port}")).assert_refused(403, "ADDRESS_SELF");
}

#[test]
#[ignore = "lab"]
fn replicas_share_one_ca_refuse_another_key_and_report_another_policy() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let inspecting = "environments: {default: {allow: [ok.example.test], inspect: [{host: ok.example.test, requests: ['GET /**']}]}}\n";
    let [first, second] = fleet.replicas(inspecting);
    assert_eq!(first.scrape("/ca.pem").assert_status(200).text(), second.scrape("/ca.pem").text());
    setup(inspecting)
        .store(&fleet.store)
        .signed()
        .run()
        .exits(2)
        .says("`log.key` differs from that of the replica");
    assert_eq!(
        first.control(&["replicas", "--json"]).success().json()["replicas"].as_array().unwrap().len(),
        2
    );

    second.reload(&(policy(&origin, "") + STATIC_NAMES));
    wait_until("the difference to be seen", || first.metric("outgate_replicas_differing", &[]) == 1.0);
    first.control(&["replicas"]).exits(1).says("(differs)");
    first.await_records(2, json!({"action": "policy_differs"}));
    assert!(first.stderr().contains("the policy differs from that of the replicas"));
    second.reload(&format!("{inspecting}{STATIC_NAMES}"));
    wait_until("the difference to be over", || first.metric("outgate_replicas_differing", &[]) == 0.0);
}
