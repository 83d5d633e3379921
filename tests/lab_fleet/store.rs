//! Reaching a store, and its schema.

use std::fs;

use std::os::unix::fs::PermissionsExt;

use crate::fixtures::*;
use crate::fleet::*;
use crate::shipped;
use crate::support::Port;

const PASSWORD: &str = "made-up p@ss/word";

#[test]
#[ignore = "lab"]
fn tls_is_verified_and_the_password_is_never_shown() {
    let ca = Ca::generate();
    let store = Postgres::start_with(Port::any(), |data| {
        let (certificate, key) = ca.issue(&["localhost"]);
        write(data.join("server.crt"), certificate);
        fs::set_permissions(write(data.join("server.key"), key), fs::Permissions::from_mode(0o600)).unwrap();
        write(data.join("pg_hba.conf"), "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n");
        vec!["ssl=on".into()]
    });
    store.sql(&format!(
        "create role proxy login password '{PASSWORD}'; create schema outgate authorization proxy"
    ));
    let replica = |query: &str, password: &str| {
        let url = format!("postgres://proxy@localhost:{}/outgate?{query}", store.address.port());
        setup(&format!("store: {{url: '{url}', password: {{file: password}}}}\nlog: {{stdout: true}}\nenvironments: {{default: {{}}}}"))
            .file("root.pem", ca.pem())
            .file("password", format!("\u{feff}{password}\r\n"))
    };

    replica("sslmode=require", PASSWORD).run().exits(2).says("sslrootcert").never_says(PASSWORD);
    replica("sslrootcert=root.pem", "another-made-up")
        .run()
        .exits(2)
        .says("store.password")
        .never_says("another-made-up");
    let mut proxy = replica("sslrootcert=root.pem", PASSWORD).start();
    proxy.command(&["check", "-c", "policy.yaml", "--json"]).success().never_says(PASSWORD);
    proxy.stop();
    assert_eq!(store.log_text(), proxy.log_text());
    assert!(!(store.log_text() + &proxy.stderr()).contains(PASSWORD));
}

#[test]
#[ignore = "lab"]
fn replicas_that_start_together_make_one_schema() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    let _replicas = in_parallel(4, |_| fleet.setup(&policy(&origin, "")).start());
    assert_eq!(
        fleet.store.sql("select version, (select count(*) from outgate.replicas) from outgate.version"),
        "2|4\n"
    );
}

#[test]
#[ignore = "lab"]
fn a_later_schema_is_used_as_long_as_it_allows_this_release() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    fleet.log(&["show"]).exits(2).says("has no outgate schema");
    fleet.setup(&policy(&origin, "")).start().stop();

    fleet.store.sql(
        "update outgate.version set version = 3; alter table outgate.runs add note text;
        alter table outgate.chains add note text; alter table outgate.leases add note text;
        alter table outgate.suspensions add note text; alter table outgate.secrets add note text",
    );
    let [replica] = fleet.replicas(&for_runs(&origin, "limits: {upload: 1MiB}"));
    tunnel(&replica, &origin, &start(&replica, "beside"));
    replica.control(&["env", "suspend", "default"]).success();
    assert_eq!(fleet.store.sql("select version from outgate.version"), "3\n");

    fleet.store.sql("update outgate.version set oldest = 3");
    fleet.setup(&policy(&origin, "")).run().exits(2).says("use a newer one");
}

/// The sample is a `pg_dump` of a store in which one replica crashed. Never change it.
#[test]
#[ignore = "lab"]
fn a_store_of_version_1_opens_whole() {
    let (store, origin) = (std::sync::Arc::new(Postgres::start()), sink());
    store.sql(&fs::read_to_string(shipped("tests/lab_fleet/samples/v1.sql")).unwrap());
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
