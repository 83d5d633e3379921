//! Origins whose addresses swallow every packet.

use crate::gauges::descriptors;
use crate::support::*;

#[test]
#[ignore = "lab"]
fn silent_addresses_cost_a_connection_only_a_few_descriptors() {
    const CLIENTS: usize = 20;
    lab::run(&[], |lab| {
        let _healthy = lab.http("ok.example.test", |_| Response::ok("hello"));
        let silent = lab::SILENT_V4.trim_end_matches('1');
        lab.dns.set("silent.example.test", &Vec::from_iter((1..=16).map(|last| format!("{silent}{last}"))));
        let proxy = lab
            .proxy("environments: {default: {allow: ['*.example.test']}}\ntimeouts: {connect: 5s}")
            .start();
        let before = descriptors(&proxy);

        let mut clients = Vec::from_iter((0..CLIENTS).map(|_| proxy.client()));
        for client in &mut clients {
            client.send("CONNECT silent.example.test:443 HTTP/1.1\r\nHost: silent.example.test:443\r\n\r\n");
        }
        proxy.get("http://ok.example.test/").assert_status(200);
        let mut most = before;
        wait_until("the attempts to time out", || {
            most = most.max(descriptors(&proxy));
            proxy.records(json!({"reason": "UPSTREAM_TIMEOUT"})).len() == CLIENTS
        });
        for client in &mut clients {
            client.connect_reply().assert_refused(504, "UPSTREAM_TIMEOUT");
        }
        assert!(most - before <= 6 * CLIENTS, "{CLIENTS} clients took {} descriptors", most - before);
    });
}
