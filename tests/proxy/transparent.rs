//! Transparent listeners. outgate listens on another loopback address than the origins, on their ports.

use std::net::{SocketAddr, UdpSocket};

use hickory_resolver::proto::op::{Message, Query};
use hickory_resolver::proto::rr::{Name, RecordType};

use crate::fixtures::*;

const ADDRESS: [u8; 4] = [127, 0, 77, 2];

fn transparent(origin: &Origin, keys: &str) -> String {
    policy(origin, keys)
        + &format!("transparent: {{address: 127.0.77.2, ports: [{}], dns_port: 0}}\n", origin.port())
}

fn dial(origin: &Origin) -> Conn {
    Conn::open((ADDRESS, origin.port()).into())
}

fn ask(server: SocketAddr, name: &str, kind: RecordType) -> Vec<String> {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send_to(&query.to_vec().unwrap(), server).unwrap();
    let mut reply = [0; 512];
    let len = socket.recv(&mut reply).unwrap();
    Message::from_vec(&reply[..len]).unwrap().answers.iter().map(|record| record.data.to_string()).collect()
}

#[test]
fn every_name_leads_to_outgate_and_nobody_is_asked() {
    let proxy = setup(&transparent(&Origin::echo(), "")).start();
    let server = proxy.announced("answering DNS on", "");
    for name in [OK, NO, "secret.attacker.example"] {
        assert_eq!(ask(server, name, RecordType::A), ["127.0.77.2"]);
        assert!(
            ask(server, name, RecordType::AAAA).is_empty() && ask(server, name, RecordType::TXT).is_empty()
        );
    }
    assert!(proxy.dns.names().is_empty());
}

#[test]
fn the_server_name_is_the_target() {
    let origin = Origin::echo();
    let proxy = setup(&transparent(&origin, "")).start();
    assert_eq!(dial(&origin).send(Hello::new(NO).bytes()).alert(), 49);
    proxy.record(
        json!({"via": "transparent", "host": NO, "port": origin.port(), "reason": "HOST_NOT_ALLOWED"}),
    );
    dial(&origin).send("SSH-2.0-client\r\n").rest();
    dial(&origin).close_write().assert_closed();
    assert!(proxy.dns.names().is_empty() && origin.connections().is_empty());

    dial(&origin).assert_echoes(hello());
    assert_eq!(reasons(&proxy), ["HOST_NOT_ALLOWED", "PROTOCOL_NOT_ALLOWED", "ALLOWED_BY_EXCEPTION"]);
}

#[test]
fn each_request_must_name_the_first_ones_host_and_cannot_choose_a_port() {
    let origin = website();
    let proxy = setup(&transparent(&origin, "")).start();
    let get = |path: &str, host: &str| format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    dial(&origin).exchange(get("/wrong", NO)).assert_refused(403, "HOST_NOT_ALLOWED");
    dial(&origin).exchange(get("/wrong", "127.0.77.2")).assert_refused(403, "ADDRESS_SELF");
    dial(&origin).exchange("GET /wrong HTTP/1.0\r\n\r\n").assert_refused(400, "HOST_INVALID");

    let mut client = dial(&origin);
    client.exchange(get("/right", &format!("{OK}:9"))).assert_status(200);
    client.exchange(get("/wrong", NO)).assert_refused(403, "HOST_MISMATCH");
    assert_eq!(targets(&origin), ["/right"]);
    proxy.record(json!({"via": "transparent", "method": "GET", "port": origin.port(), "verdict": "allow"}));
}

#[test]
fn the_client_is_known_by_its_address() {
    let origin = Origin::echo();
    let proxy = setup(&transparent(&origin, "clients: []")).start();
    let run = proxy.start_run(json!({"env": "default", "client": "127.0.0.5"}));
    let from = |source| client_at(source, (ADDRESS, origin.port()).into());
    assert_eq!(from("127.0.0.6").send(hello()).alert(), 49);
    assert!(origin.connections().is_empty());

    let mut client = from("127.0.0.5");
    client.assert_echoes(hello());
    proxy.record(json!({"run": run.id, "verdict": "allow"}));
    proxy.control(&["run", "stop", &run.id]).success();
    client.assert_closed();
}

#[test]
fn the_listeners_outlive_a_reload_and_cannot_change_in_one() {
    let origin = Origin::echo();
    let proxy = setup(&transparent(&origin, "")).start();
    assert_eq!(proxy.hang_up()["action"], "reload");
    dial(&origin).assert_echoes(hello());
    assert!(
        proxy.reload(&policy(&origin, ""))["error"].as_str().unwrap().contains("`transparent` cannot change")
    );
}

#[test]
fn an_address_that_clients_could_not_be_sent_to_is_an_error() {
    for (keys, message) in [("{address: 0.0.0.0}", "one address"), ("{ports: [443]}", "`address`")] {
        setup(&format!("{}transparent: {keys}", policy(&Origin::echo(), ""))).run().exits(2).says(message);
    }
}
