//! Reaching a store, and its schema.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::fixtures::*;
use crate::fleet::*;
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

/// Cloud SQL's certificates name no host, and its servers may ask for a client's.
#[test]
#[ignore = "lab"]
fn a_server_is_verified_by_its_issuer_alone_and_is_shown_a_client_certificate() {
    let ca = Ca::generate();
    let client = rcgen::generate_simple_self_signed(["postgres".to_owned()]).unwrap();
    let store = Postgres::start_with(Port::any(), |data| {
        let (certificate, key) = ca.issue(&["instance.elsewhere.test"]);
        write(data.join("server.crt"), certificate);
        write(data.join("root.crt"), client.cert.pem());
        fs::set_permissions(write(data.join("server.key"), key), fs::Permissions::from_mode(0o600)).unwrap();
        write(
            data.join("pg_hba.conf"),
            "local all all trust\nhostssl all all 127.0.0.1/32 trust clientcert=verify-ca\n",
        );
        vec!["ssl=on".into(), "ssl_ca_file=root.crt".into()]
    });
    let replica = |query: &str| {
        setup(&format!(
            "store: '{}?{query}'\nlog: {{stdout: true}}\nenvironments: {{default: {{}}}}",
            store.url()
        ))
        .file("root.pem", ca.pem())
        .file("stranger.pem", Ca::generate().pem())
        .file("client.pem", client.cert.pem())
        .file("client.key", client.signing_key.serialize_pem())
    };
    let client = "sslcert=client.pem&sslkey=client.key";

    replica(&format!("sslmode=verify-ca&sslrootcert=root.pem&{client}")).start().stop();
    for (query, cause) in [
        (format!("sslmode=verify-full&sslrootcert=root.pem&{client}"), "sslmode=verify-ca"),
        (format!("sslmode=verify-ca&sslrootcert=stranger.pem&{client}"), "certificate"),
        (format!("sslmode=verify-ca&{client}"), "sslrootcert"),
        ("sslmode=verify-ca&sslrootcert=root.pem".into(), "sslcert=FILE"),
        ("sslcert=client.pem".into(), "both `sslcert` and `sslkey`"),
        ("sslcert=client.pem&sslkey=root.pem".into(), "holds no private key"),
    ] {
        replica(&query).run().exits(2).says(cause);
    }
}

#[test]
#[ignore = "lab"]
fn commands_work_under_a_publication() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    fleet.store.sql("set client_min_messages = error; create publication everything for all tables");
    let [replica] = fleet.replicas(&for_runs(&origin, "limits: {upload: 1MiB}"));
    tunnel(&replica, &origin, &start(&replica, "published"));
    for command in [["run", "stop", "published"], ["env", "suspend", "default"], ["env", "resume", "default"]]
    {
        replica.control(&command).success();
    }
    let without_key =
        "select relname from pg_class c where relnamespace = 'outgate'::regnamespace and relkind = 'r'
        and not exists (select from pg_index where indrelid = c.oid and indisprimary)";
    assert_eq!(fleet.store.sql(without_key), "");
}

#[test]
#[ignore = "lab"]
fn a_pooler_in_transaction_mode_is_named_and_one_in_session_mode_works() {
    let (fleet, origin) = (Fleet::new(), Origin::echo());
    for mode in ["transaction", "session"] {
        let (folder, port) = (tempfile::tempdir().unwrap(), Port::any());
        let settings = format!(
            "[databases]\noutgate = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
             so_reuseport = 1\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\nlogfile = log\n",
            fleet.store.address.port(),
            port.address.port()
        );
        write(folder.path().join("pgbouncer.ini"), settings);
        crate::support::postgres::give_away(folder.path());
        let mut command = Command::new("/usr/sbin/pgbouncer");
        let mut pooler = command
            .arg("pgbouncer.ini")
            .current_dir(folder.path())
            .uid(65534)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the pooler to listen", || log::text(&folder.path().join("log")).contains("process up"));

        let replica = fleet
            .setup(&for_runs(&origin, ""))
            .args(&["--store", &format!("postgres://postgres@{}/outgate", port.address)]);
        match mode {
            "transaction" => drop(replica.run().exits(2).says("a pooler in transaction mode")),
            _ => drop(start(&replica.start(), "pooled")),
        }
        pooler.kill().and(pooler.wait()).unwrap();
    }
}

#[test]
#[ignore = "lab"]
fn a_mistake_in_the_url_is_named_and_its_password_is_not() {
    for (url, cause) in [
        ("postgre://user:made-up@127.0.0.1:9/outgate", "write it as postgres://"),
        ("postgres://user:a@made-up@127.0.0.1:9/outgate", "%40"),
        ("postgres://user:a?made-up@127.0.0.1:9/outgate", "postgres://user@127.0.0.1:9/outgate"),
        ("postgres://user:made-up@127.0.0.1:9/outgate?sslmod=disable", "the parameter `sslmod`"),
    ] {
        outgate().args(["log", "show", url]).run().exits(2).says(cause).never_says("made");
    }
}
