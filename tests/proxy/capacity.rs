//! What happens when runs or client addresses reach the most that a process can hold.

use std::fs;
use std::net::Ipv4Addr;

use crate::fixtures::*;

#[test]
fn runs_are_refused_while_each_live_one_can_still_connect() {
    only_with_a_log_folder();
    let origin = Origin::echo();
    let launcher = ["sh", "-c", r#"ulimit -n 128; exec "$@""#, "sh"];
    let proxy = setup(&(policy(&origin, "clients: []") + STATIC_NAMES)).through(&launcher).start();

    let runs: Vec<_> = (0..32).map(|_| proxy.start_run(json!({"env": "default"}))).collect();
    proxy.control(&["run", "start", "--env", "default"]).failure().says("32 runs are live").says("ulimit");
    proxy.api("POST", "/v1/runs", json!({"env": "default"})).assert_status(429);
    let connect = |run: &StartedRun| live_tunnel_on(proxy.client(), OK, &origin, &run.authorization());
    let _tunnels: Vec<_> = runs.iter().map(connect).collect();

    proxy.control(&["run", "stop", &runs[0].id]).success();
    proxy.start_run(json!({"env": "default"}));
}

#[test]
fn the_account_that_addresses_share_once_the_table_is_full_is_reported_and_saved() {
    only_with_a_log_folder();
    let origin = sink();
    let mut proxy = setup(&(policy(&origin, "limits: {upload: 10KiB}") + STATIC_NAMES)).start();
    assert_eq!(proxy.metric("outgate_client_table_full", &[]), 0.0);
    proxy.stop();
    let day = jiff::Timestamp::now().as_second() / (24 * 60 * 60);
    let spent = json!({"version": 1, "day": day, "up": 1, "down": 0, "log": 0, "hosts": {}}).to_string();
    let seeds = [0, 1].map(|number| write(proxy.path(&format!("seed{number}")), &spent));
    let file = |number: u32| format!("log/state/clients/{}.spent", Ipv4Addr::from(0x7f01_0000 + number));
    for number in 0..65_536 {
        fs::hard_link(&seeds[number as usize % 2], proxy.path(&file(number))).unwrap();
    }

    proxy.restart();
    upload(&proxy, &origin, OK, "", 20 * 1024);
    assert_eq!(arrived(&origin, 1), 10 * 1024);
    assert_eq!(proxy.metric("outgate_client_table_full", &[]), 1.0);
    wait_until("the warning", || proxy.stderr().contains("65536 client addresses is full"));
    proxy.stop();

    // Even with room in the table, an address that had to share gets no new budget.
    (0..65_536).for_each(|number| fs::remove_file(proxy.path(&file(number))).unwrap());
    proxy.restart();
    proxy.connect(&origin.authority(OK)).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
}
