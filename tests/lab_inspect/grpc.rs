//! gRPC's own client and server, with outgate between them.

use std::process::Command;

use crate::job::{Job, SECRET};
use crate::strict::tools;
use crate::support::*;

const HOST: &str = "grpc.example.test";

#[test]
#[ignore = "lab"]
fn a_call_streams_both_ways_under_request_rules_and_never_sees_its_key() {
    lab::run(&["/usr/bin/python3"], |lab| {
        let (python, (certificate, key)) =
            (format!("{}/lab-python/bin/python", tools(lab)), lab.ca.issue(&[HOST]));
        let peer = lab.write("grpc_peer.py", include_str!("grpc_peer.py"));
        lab.write("grpc.pem", certificate);
        lab.write("grpc.key", key);
        let mut server = Command::new(&python);
        server
            .arg(&peer)
            .args(["serve", &lab.name(HOST).to_string()])
            .env("REAL_KEY", SECRET)
            .current_dir(lab.path(""));
        let mut server = lab.in_world(|| server.spawn().unwrap());
        wait_until("the server to listen", || lab.path("serving").exists());

        let job = Job::new(
            lab,
            &[&format!(
                "host: {HOST}, requests: ['POST /lab.Echo/Chat'], credential: {{from: {{env: REAL_KEY}}}}"
            )],
        );
        let call = |method: &str| {
            job.exec(
                &["--read", lab.path("").to_str().unwrap()],
                &format!("{python} {} call {method}", peer.display()),
            )
            .run()
        };
        let chat =
            call("/lab.Echo/Chat").success().says("one\ntwo can\nxxx").says("Bearer outgate-stand-in*\n");
        chat.says("StatusCode.OK").says("value='Bearer outgate-stand-in'").never_says(SECRET);
        call("/lab.Echo/Admin").failure().says("PERMISSION_DENIED");
        job.assert_logged(json!({"event": "close", "reason": "CLOSED", "scrubbed": true}));

        let proxy = lab.proxy(&format!("environments: {{default: {{allow: ['{HOST}:4317']}}}}")).start();
        let mut insecure = Command::new(&python);
        insecure
            .arg(&peer)
            .args(["call", "/lab.Echo/Chat"])
            .env("INSECURE", "1")
            .env("grpc_proxy", proxy.url());
        insecure.run().success().says("one\ntwo can\nxxx").says("StatusCode.OK");
        proxy.record(json!({"method": "POST", "port": 4317, "protocol": "http", "verdict": "allow"}));
        server.kill().and(server.wait()).unwrap();
    });
}
