//! A tunnel that was allowed, and is refused later.

use std::io::Write;
use std::net::SocketAddr;

use crate::job::*;
use crate::support::lab;
use crate::support::*;

/// Sends each file over one connection and waits for an answer to it.
const SEND: &str = r#"
import socket, sys
tunnel = socket.create_connection((sys.argv[1], 443))
for name in sys.argv[2:]:
    tunnel.sendall(open(name, "rb").read())
    tunnel.recv(999)
"#;

#[test]
#[ignore = "lab"]
fn a_refused_second_hello_fails_the_job_and_an_open_tunnel_does_not() {
    lab::run(&["/usr/bin/python3"], |lab| {
        let address = SocketAddr::new(lab.name(ALLOWED), 443);
        let _origin = lab.in_world(|| {
            Origin::at(address).raw(|mut conn| {
                conn.receive(1);
                conn.write_all(&retry_request()).unwrap();
                let _ = std::io::copy(&mut conn, &mut std::io::sink());
            })
        });
        let job = Job::of_user(lab);
        job.write("send.py", SEND);
        job.write("own", Hello::new(ALLOWED).bytes());
        job.write("other", Hello::new("other.example.test").bytes());
        let flags = format!("{ALLOW} --quiet --fail-on-refusal");

        job.inside(&flags, &format!("/usr/bin/python3 send.py {ALLOWED} own other"))
            .exits(1)
            .says(&format!("refused 1x CONNECT {ALLOWED}:443 in mid-stream: SNI_MISMATCH"));

        // The origin never closes, so the tunnel outlives the command.
        job.inside(&flags, &format!("/usr/bin/python3 send.py {ALLOWED} own"))
            .success()
            .never_says("refused");
    });
}

/// A ServerHello whose random marks it as a HelloRetryRequest (RFC 8446 §4.1.3).
fn retry_request() -> Vec<u8> {
    let random = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, b"HelloRetryRequest");
    Hello::record(
        &[&[2, 0, 0, 46, 3, 3], random.as_ref(), &[0, 0x13, 1, 0, 0, 6, 0, 43, 0, 2, 3, 4]].concat(),
    )
}
