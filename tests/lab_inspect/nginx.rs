//! curl's parallel streams to nginx, which ends a connection after 1,000 requests.

use std::process::Command;

use crate::job::Job;
use crate::support::*;

const HOST: &str = "nginx.example.test";
const REQUESTS: usize = 2500;

#[test]
#[ignore = "lab"]
fn no_post_is_lost_or_doubled_when_nginx_ends_a_connection_or_limits_its_streams() {
    lab::run(&["curl", "nginx"], |lab| {
        let (certificate, key) = lab.ca.issue(&[HOST]);
        lab.write("nginx.pem", certificate);
        lab.write("nginx.key", key);
        let address = lab.name(HOST);
        let job = Job::new(lab, &[&format!("host: {HOST}")]);
        for settings in ["", "http2_max_concurrent_streams 4; keepalive_requests 100;"] {
            let log = lab.write("access.log", "");
            let config = format!(
                "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
                 http {{ log_format paths '$request_uri $server_protocol'; access_log access.log paths; {settings}
                         server {{ listen {address}:443 ssl http2; ssl_certificate nginx.pem; ssl_certificate_key nginx.key;
                                   return 200; }} }}"
            );
            let mut nginx = Command::new("nginx");
            nginx
                .arg("-p")
                .arg(lab.path(""))
                .arg("-c")
                .arg(lab.write("nginx.conf", config))
                .args(["-e", "stderr"]);
            let mut nginx = lab.in_world(|| nginx.spawn().unwrap());
            wait_until("nginx to listen", || lab.path("nginx.pid").exists());

            let posts = format!(
                "curl -s --http2 --parallel --parallel-max 50 -d body -w '%{{http_code}} %{{http_version}}%{{errormsg}}\\n' \
                 'https://{HOST}/[1-{REQUESTS}]' | sort | uniq -c | xargs"
            );
            assert_eq!(
                job.exec(&[], &posts).run().success().stdout,
                format!("{REQUESTS} 200 2\n"),
                "{settings}"
            );
            rustix::process::kill_process(rustix::process::Pid::from_child(&nginx), Signal::TERM).unwrap();
            nginx.wait().unwrap();
            let served = log::text(&log);
            let distinct: std::collections::BTreeSet<_> =
                served.lines().filter(|line| line.ends_with("HTTP/2.0")).collect();
            assert_eq!((served.lines().count(), distinct.len()), (REQUESTS, REQUESTS));
        }
    });
}
