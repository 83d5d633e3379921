//! `import squid` on `ssl_bump terminate`, against a real Squid that peeks at handshakes.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::lab::{self, Lab};
use crate::support::*;

const HOSTS: [&str; 4] = ["a.test", "www.a.test", "b.test", "c.test"];
const ADDRESS: &str = "127.0.0.1:8898";

const ACLS: &str = r#"
acl step1 at_step SslBump1
acl step2 at_step SslBump2
acl step3 at_step SslBump3
acl names ssl::server_name "LIST"
acl domains dstdomain "LIST"
acl www ssl::server_name_regex ^www\.a\.test$
acl known dstdomain .a.test b.test c.test
"#;

/// The ACL that `http_access` allows, the `ssl_bump` lines, and the hosts that get through.
const WRITTEN: &[(&str, &str, &[&str])] = &[
    ("domains", "peek step1; splice names; terminate all", &["a.test", "www.a.test", "b.test"]),
    ("names", "peek step1; splice www; terminate all", &["www.a.test"]),
    ("known", "peek all; splice names; terminate all", &["a.test", "www.a.test", "b.test"]),
    (
        "known",
        "peek step1 all; peek step2 names; splice step3 names; terminate step2 all",
        &["a.test", "www.a.test", "b.test"],
    ),
    ("known", "peek step1; terminate www; terminate !names; splice all", &["a.test", "b.test"]),
    ("known", "splice step1 www; peek step1; terminate names; splice all", &["www.a.test", "c.test"]),
];

#[test]
#[ignore = "lab"]
fn the_hosts_that_squid_terminates_are_refused() {
    lab::run(&["curl", "openssl"], |lab| {
        let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("lab-squid");
        assert!(
            unpacked.is_dir(),
            "this test needs Squid with OpenSSL in {unpacked:?}, which .ci/run installs"
        );
        lab.sh(&format!(
            "mkdir openssl; mount --bind -o ro {unpacked:?} openssl
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=root -keyout root.key -out root.pem
             chmod a+r root.key"
        ))
        .success();
        let _origins = HOSTS.map(|host| lab.https(host, |_| Response::ok("hello")));
        let acls = ACLS.replace("LIST", &lab.write("list", ".a.test\nb.test\n").display().to_string());
        let folder = lab.path("");
        let folder = folder.display();

        for &(allowed, bumps, expected) in WRITTEN {
            let lines: String = bumps.split("; ").map(|line| format!("ssl_bump {line}\n")).collect();
            let port = format!("ssl-bump tls-cert={folder}/root.pem tls-key={folder}/root.key");
            lab.write(
                "squid.conf",
                format!("http_port {ADDRESS} {port}{acls}{lines}http_access allow {allowed}\nhttp_access deny all\n"),
            );
            let whole = format!(
                "include {folder}/squid.conf\naccess_log none\ncache_log /dev/null\npid_filename none\npinger_enable off\n\
                 cache deny all\nvisible_hostname lab\nmax_filedescriptors 256\ntls_outgoing_options cafile={folder}/ca.pem\n\
                 sslcrtd_program {folder}/openssl/usr/lib/squid/security_file_certgen\nsslcrtd_children 1 startup=1\n"
            );
            lab.sh("rm -f /dev/shm/squid-*").success();
            let mut command = Command::new(lab.path("openssl/usr/sbin/squid"));
            command.arg("-N").arg("-f").arg(lab.write("whole.conf", whole)).stdout(Stdio::null());
            let mut squid = command.spawn().unwrap();
            wait_until("Squid", || {
                assert!(squid.try_wait().unwrap().is_none(), "Squid does not start with {bumps}");
                TcpStream::connect(ADDRESS).is_ok()
            });
            assert_eq!(served(lab, &format!("http://{ADDRESS}")), expected, "Squid, with {bumps}");
            squid.kill().and_then(|()| squid.wait()).unwrap();

            let import = lab.sh("outgate import squid squid.conf").success();
            let proxy = lab.proxy(&import.stdout.replace(":8898", ":0")).start();
            let ours = served(lab, &proxy.url());
            let is_narrower =
                import.stderr.contains("now denies") && ours.iter().all(|host| expected.contains(host));
            assert!(ours == expected || is_narrower, "{ours:?} with {bumps}: {import}");
        }
    });
}

/// In TLS 1.3 Squid cannot see the certificate, and splices whatever comes to the third step.
fn served(lab: &Lab, proxy: &str) -> Vec<&'static str> {
    let fetch = |host| lab.sh(&format!("curl -s --tls-max 1.2 --cacert ca.pem -x {proxy} https://{host}/"));
    HOSTS.into_iter().filter(|&host| fetch(host).stdout == "hello").collect()
}
