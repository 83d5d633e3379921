//! `outgate connect`, as ssh runs it.

use crate::fixtures::*;

const BANNER: &str = "SSH-2.0-client\r\n";

fn connect(url: &str, host: &str, origin: &Origin) -> Ran {
    outgate()
        .args(["connect", host, &origin.port().to_string()])
        .env("https_proxy", url)
        .run_with_input(BANNER)
}

/// It speaks first, and answers once the client has ended its side.
fn server() -> Origin {
    Origin::raw(|mut conn| {
        let heard = conn.send("SSH-2.0-server\r\n").rest();
        conn.send(heard.trim_ascii_end());
    })
}

#[test]
fn it_carries_both_ways_under_the_runs_token() {
    let origin = server();
    let proxy = serve(&origin, &format!("clients: [], {}", raw(&origin)));
    let run = proxy.start_run(json!({"env": "default"}));
    connect(&proxy.url(), OK, &origin).exits(1).says("407 AUTH_REQUIRED");
    connect(&run.proxy_url, NO, &origin)
        .exits(1)
        .says("403 HOST_NOT_ALLOWED")
        .says("not on the allow-list")
        .never_says(run.token());
    assert!(proxy.dns.names().is_empty() && origin.connections().is_empty());

    assert_eq!(connect(&run.proxy_url, OK, &origin).success().stdout, "SSH-2.0-server\r\nSSH-2.0-client");
    proxy.record(json!({"run": run.id, "verdict": "allow", "protocol": "raw"}));
}

#[test]
fn without_a_raw_rule_it_names_that_rule() {
    let origin = server();
    let proxy = serve(&origin, "");
    let mut command = outgate();
    command.args(["connect", OK, &origin.port().to_string(), "--proxy", &proxy.url()]);
    let ran = command.run_with_input("hello").exits(1).says("PROTOCOL_NOT_ALLOWED").says("raw: true");
    assert_eq!(ran.stdout, "");
    // ssh is told in its own protocol, and prints the reason itself.
    assert!(connect(&proxy.url(), OK, &origin).stdout.contains("PROTOCOL_NOT_ALLOWED"));
    assert!(origin.received().is_empty());
}
