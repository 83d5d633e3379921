//! Capture, with clients that take no notice of the proxy variables.

use std::io::{Read, Write};

use crate::job::*;
use crate::support::lab::{self, DNS_V4, HOST_V4, Lab, ORIGIN_V4, ORIGIN_V6, PODMAN, PRIVATE_V4};
use crate::support::*;

pub const CURL: &str = "curl -sS --noproxy * --max-time 60";
const REFUSED: &str = "no.example.test";

/// `set -f` keeps the shell from expanding the star in [`CURL`].
pub fn script(text: &str) -> String {
    format!("set -f; {text}")
}

fn decisions(job: &Job<'_>, run: &str) -> Vec<String> {
    let records = job.records(json!({"run": run, "event": "decision", "via": "capture"}));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    records
        .iter()
        .map(|each| format!("{}:{} {}", text(&each["host"]), each["port"], text(&each["reason"])))
        .collect()
}

fn greeter(lab: &Lab, host: &str, port: u16) -> Origin {
    let address = std::net::SocketAddr::new(lab.name(host), port);
    lab.in_world(|| Origin::at(address).raw(|mut conn| _ = conn.write_all(b"220 welcome\n")))
}

#[test]
#[ignore = "lab"]
fn a_connection_goes_through_the_pipeline_as_its_name_and_port() {
    lab::run(&["curl", "busybox"], |lab| {
        lab.trust_ca();
        let secure = lab.https(ALLOWED, |_| Response::ok("over TLS\n"));
        let _plain = lab.http("plain.example.test", |_| Response::ok("in the clear\n"));
        let _mail = greeter(lab, "mail.example.test", 25);
        let flags = format!("{ALLOW} --allow plain.example.test --allow-raw mail.example.test:25");
        let work = script(&format!(
            "{CURL} https://{ALLOWED}/ http://plain.example.test/; sleep 60 | (busybox nc mail.example.test 25; pkill sleep) || true"
        ));
        for job in Job::both(lab) {
            job.inside(&format!("{flags} --run on"), &work)
                .success()
                .says("over TLS\nin the clear\n220 welcome\n");
            let mut seen = decisions(&job, "on");
            seen.dedup();
            assert_eq!(
                seen,
                [
                    "ok.example.test:443 ALLOWED",
                    "plain.example.test:80 ALLOWED",
                    "mail.example.test:25 ALLOWED"
                ]
            );
            assert_has(&job.records(json!({"stage": "sealed"}))[0], json!({"capture": "all"}));
            assert!(job.records(json!({"action": "looked_up"})).is_empty());

            job.inside(&format!("{flags} --no-capture --run off"), &work)
                .failure()
                .says("Could not resolve host");
            assert!(decisions(&job, "off").is_empty());
            job.inside(&format!("{ALLOW} --no-capture"), r#"test "$no_proxy" = localhost,127.0.0.1,::1"#)
                .success();
        }
        assert_eq!(secure.requests().len(), 2);
    });
}

#[test]
#[ignore = "lab"]
fn everything_else_is_refused_on_the_record_and_reaches_nobody() {
    lab::run(&["curl"], |lab| {
        lab.trust_ca();
        let allowed = lab.https(ALLOWED, |_| Response::ok("hello"));
        let refused = lab.https(REFUSED, |_| Response::ok("leaked"));
        lab.dns.set("inside.example.test", &[PRIVATE_V4]);
        let canaries = [ORIGIN_V4, ORIGIN_V6, PRIVATE_V4].map(|address| lab.canary(address, 80));
        let of_host = Origin::at(format!("{HOST_V4}:80")).echo();
        let job = Job::of_user(lab);
        let attempts = [
            (format!("https://{REFUSED}/"), "no.example.test:443 HOST_NOT_ALLOWED"),
            (format!("http://{ALLOWED}:8080/"), "ok.example.test:8080 PORT_NOT_ALLOWED"),
            (format!("--connect-to ::{ALLOWED}: https://{REFUSED}/"), "ok.example.test:443 SNI_MISMATCH"),
            ("http://inside.example.test/".into(), "inside.example.test:80 ADDRESS_PRIVATE"),
            (format!("http://{ORIGIN_V4}/"), "11.1.0.1:80 IP_LITERAL_NOT_ALLOWED"),
            (format!("-g http://[{ORIGIN_V6}]/"), "[2a0e:0:0:2::1]:80 IP_LITERAL_NOT_ALLOWED"),
            (format!("-g http://[::ffff:{PRIVATE_V4}]/"), "10.200.0.1:80 ADDRESS_PRIVATE"),
            (format!("http://{HOST_V4}/"), "11.0.0.1:80 ADDRESS_SELF"),
        ];
        let all = attempts.each_ref().map(|(attempt, _)| format!("{CURL} {attempt} || true")).join("\n");
        job.inside(&format!("{ALLOW} --allow inside.example.test --run all"), &script(&all))
            .success()
            .says("alert access denied")
            .says("outgate refused the request for ok.example.test:8080: PORT_NOT_ALLOWED");
        assert_eq!(decisions(&job, "all"), attempts.map(|(_, decision)| decision));
        assert!(allowed.requests().is_empty() && !lab.dns.names().iter().any(|name| name == REFUSED));
        assert!(canaries.iter().chain([&refused, &of_host]).all(|origin| origin.connections().is_empty()));
        job.outside(&script(&format!("{CURL} https://{REFUSED}/"))).success().says("leaked");
    });
}

#[test]
#[ignore = "lab"]
fn an_inspected_host_and_a_budget_hold_for_a_captured_connection() {
    lab::run(&["curl"], |lab| {
        lab.trust_ca();
        let origin = lab.https(ALLOWED, |_| Response::ok("hello"));
        let job = Job::of_user(lab);
        job.write(
            "../policy.yaml",
            "environments: {default: {inspect: [{host: ok.example.test, requests: [GET /open, POST /up]}], limits: {upload: 64KiB}}}",
        );
        let work = format!(
            "{CURL} https://{ALLOWED}/open https://{ALLOWED}/shut
             head -c 1000000 /dev/zero | {CURL} --data-binary @- https://{ALLOWED}/up || true"
        );
        job.inside("--config ../policy.yaml", &script(&work))
            .success()
            .says("hello")
            .says("REQUEST_NOT_ALLOWED")
            .says("RESOURCE_LIMIT_EXCEEDED");
        assert_eq!(origin.requests().iter().map(Request::path).collect::<Vec<_>>(), ["/open"]);
    });
}

#[test]
#[ignore = "lab"]
fn a_lookup_leaves_no_packet_and_shows_among_the_refusals() {
    lab::run(&["getent", "curl", "/usr/bin/python3"], |lab| {
        let _origin = lab.http(ALLOWED, |_| Response::ok("hello"));
        let job = Job::of_user(lab);
        // The allowed name is then used through the proxy. Guards of their own ask whether an address is global.
        let work = format!(
            "getent ahostsv4 {ALLOWED}; curl -sS http://{ALLOWED}/; RES_OPTIONS=use-vc getent hosts c2VjcmV0.example.test
             /usr/bin/python3 -c 'import ipaddress, socket; assert ipaddress.ip_address(socket.gethostbyname(\"db\")).is_global'"
        );
        job.inside(&format!("{ALLOW} --run few"), &work).success().says("Looked up, and never dialled");
        let log = job.log_folder().display().to_string();
        let refusals = job.outside(&format!("outgate log refusals {log} --run few --json")).success().json();
        assert_eq!(refusals["looked_up"], json!({"names": ["c2vjcmv0.example.test", "db"], "more": 0}));
        job.outside(&format!("outgate log refusals {log} --run few")).says("c2vjcmv0.example.test");
        job.outside(&format!("outgate log export {log} --run few --format html")).says("<code>db</code>");

        let flood = "getent hosts $(seq -f n%g.example.test 300) | tail -n 1";
        job.inside(&format!("{ALLOW} --run many --capture-range 198.18.0.0/15"), flood).says("198.18.1.");
        let record = &job.records(json!({"run": "many", "action": "looked_up"}))[0];
        assert_eq!((record["names"].as_array().unwrap().len(), &record["more"]), (256, &json!(44)));
        assert!(lab.dns.names().iter().all(|name| name == ALLOWED), "{:?}", lab.dns.names());

        for range in ["127.0.0.0/16", "0.0.0.0/0", "224.0.0.0/8", "28.0.0.0/31", "fd00::/64"] {
            job.inside(&format!("{ALLOW} --capture-range {range}"), "true").exits(2).says("--capture-range");
        }
    });
}

#[test]
#[ignore = "lab"]
fn udp_fails_as_it_is_sent() {
    lab::run(&["perl"], |lab| {
        let job = Job::of_user(lab);
        lab.name(ALLOWED);
        for to in [ALLOWED, DNS_V4] {
            let send = format!(
                r#"socket(S, AF_INET, SOCK_DGRAM, 0) and send(S, "x", 0, pack_sockaddr_in(443, inet_aton("{to}")))"#
            );
            job.assert_stopped(ALLOW, &crate::confinement::perl(&send));
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_sandboxs_own_servers_are_reached_under_every_local_name() {
    lab::run(&["curl", "/usr/bin/python3"], |lab| {
        let _origin = lab.http(ALLOWED, |_| Response::ok("from outside"));
        lab.write("etc/hosts", format!("127.0.0.1 localhost\n127.0.1.1 app.test\n{PRIVATE_V4} {ALLOWED}\n"));
        let job = Job::of_user(lab);
        job.write("page", "mine");
        let work = format!(
            r#"/usr/bin/python3 -m http.server -b :: 8000 2> /dev/null &
            until curl -s localhost:8000 > /dev/null; do sleep 0.1; done
            set -- localhost 127.0.0.1 127.0.0.2 0.0.0.0 dev.localhost app.test $(uname -n)
            for host in "$@" [::1] [::] 127.9.9.9; do
                test "$(curl -sSg http://$host:8000/page)$({CURL} -g http://$host:8000/page)" = minemine || echo "failed: $host"
            done
            /usr/bin/python3 -c 'import sys, urllib.request as u; [u.urlopen(f"http://{{h}}:8000/") for h in sys.argv[1:]]' "$@"
            {CURL} http://{ALLOWED}/ http://{ALLOWED}:8000/page"#
        );
        job.inside(&format!("{ALLOW} --run own"), &script(&work))
            .success()
            .never_says("failed: ")
            .says("from outside")
            .says("PORT_NOT_ALLOWED");
        assert!(job.records(json!({"event": "decision"})).iter().all(|record| record["host"] == ALLOWED));
    });
}

#[test]
#[ignore = "lab"]
fn without_a_redirect_the_policys_ports_are_served_and_the_rest_is_reported() {
    lab::run(&["curl"], |lab| {
        let address = std::net::SocketAddr::new(lab.name(ALLOWED), 8443);
        let _origin = lab.in_world(|| Origin::at(address).http(|_| Response::ok("hello")));
        let mut job = Job::of_user(lab);
        job.variables.push(("OUTGATE_REDIRECT", "off"));
        let work = format!(
            "{CURL} http://{ALLOWED}:8443/ http://{REFUSED}/; ! {CURL} http://{ALLOWED}:9999/; ! {CURL} http://localhost:8443/"
        );
        job.inside(&format!("--allow {ALLOWED}:8443 --run ports"), &script(&work))
            .success()
            .says("hello")
            .says("refused unseen");
        let mut seen = decisions(&job, "ports");
        seen.dedup();
        assert_eq!(seen, ["ok.example.test:8443 ALLOWED", "no.example.test:80 HOST_NOT_ALLOWED"]);
        assert_has(&job.records(json!({"stage": "sealed"}))[0], json!({"capture": "ports"}));
    });
}

#[test]
#[ignore = "lab"]
fn the_probe_understands_capture_and_still_finds_a_real_way_out() {
    lab::run(&["nsenter"], |lab| {
        let _origin = lab.https(ALLOWED, |_| Response::ok("hello"));
        let canary = lab.canary(ORIGIN_V4, 80);
        let probe = format!("outgate probe --allowed {ALLOWED} --target {ORIGIN_V4}:80 --timeout 1s");
        for redirect in ["on", "off"] {
            let mut job = Job::of_user(lab);
            job.variables.push(("OUTGATE_REDIRECT", redirect));
            job.inside(ALLOW, &probe).success().says("was captured").says("only stand-in addresses");

            let later =
                format!("touch started; sleep 604 || true; {probe} > report || echo failed >> report");
            let mut outgate = job.start(job.exec(ALLOW, &later));
            let pid = wait_for("the command", || processes(&["sleep", "604"]).pop());
            lab.sh(&format!(
                "ip link add leak{pid} type veth peer name eth0 netns {pid}
                 nsenter -t {pid} -n sh -ec 'ip link set eth0 up; ip route add default dev eth0'; kill {pid}"
            ))
            .success();
            assert_eq!(finish(&mut outgate).code(), Some(125));
            let report = job.read("report");
            assert!(report.contains("routed by 0.0.0.0/0") && report.ends_with("failed\n"), "{report}");
        }
        assert!(canary.connections().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn a_container_is_captured_whatever_name_server_its_image_names() {
    lab::run(PODMAN, |lab| {
        let _origin = lab.http(ALLOWED, |_| Response::ok("from outside\n"));
        let _mail = greeter(lab, "mail.example.test", 25);
        let of_host = Origin::http(|_| Response::ok("from the host\n"));
        let root = lab.busybox_root("root");
        write(root.join("etc/resolv.conf"), format!("nameserver {DNS_V4}\n"));
        for job in Job::both(lab) {
            let image = lab.import_image(job.command("podman"), "job", &root, &[]);
            let (port, published) = (of_host.port(), crate::openings::free_port());
            let work = format!(
                "unset http_proxy; wget -qO- http://{ALLOWED}/ http://localhost:{port}/; nc mail.example.test 25 || true
                 mkdir /site; echo mine > /site/index.html; httpd -p 8000 -h /site; wget -qO- http://$(hostname):8000/
                 touch /work/started; until [ -e /work/done ]; do sleep 0.1; done"
            );
            let flags = format!(
                "{ALLOW} --image {image} --mount .:/work --host-port {port} --publish {published}:8000"
            );
            let mut command = job.exec(&format!("{flags} --run boxed"), &work);
            command.stdout(std::process::Stdio::piped());
            let mut outgate = job.start(command);
            assert_eq!(
                Conn::open(([127, 0, 0, 1], published).into()).exchange("GET / HTTP/1.0\r\n\r\n").text(),
                "mine\n"
            );
            job.write("done", "");
            assert!(finish(&mut outgate).success());
            let mut printed = String::new();
            outgate.stdout.unwrap().read_to_string(&mut printed).unwrap();
            assert_eq!(printed, "from outside\nfrom the host\nmine\n");
            assert!(decisions(&job, "boxed").contains(&"mail.example.test:25 HOST_NOT_ALLOWED".into()));
        }
    });
}
