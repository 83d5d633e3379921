//! Programs that do their own look-ups, and look-ups that give strange answers.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

use crate::capture::{CURL, script};
use crate::job::*;
use crate::support::dns::{Answer, MX, SRV, TXT, encode_name};
use crate::support::lab::{self, DNS_V4, Lab, ORIGIN_V4, ORIGIN_V6};
use crate::support::*;

/// `node ask.js TYPE NAME…` prints the records of each name, or the error's code.
const ASK: &str = r#"
const [type, ...names] = process.argv.slice(2);
const resolver = new (require("dns").promises.Resolver)();
if (process.env.SERVER) resolver.setServers([process.env.SERVER]);
(async () => {
    for (const name of names) console.log(await resolver.resolve(name, type).then(JSON.stringify, error => error.code));
})();
"#;

fn with_node(lab: &Lab) -> Job<'_> {
    let job = Job::of_user(lab);
    job.write("ask.js", ASK);
    let node = lab.sh("readlink -f $(command -v node)").success().stdout;
    lab.sh(&format!("touch bin/node; mount --bind {} bin/node", node.trim())).success();
    job
}

/// Gives every name a service, a text and a mail server. `long.…` has more text than a datagram holds.
fn publish_records(lab: &Lab, node: std::net::IpAddr) {
    lab.dns.script(move |query| {
        let node_name = encode_name("node.db.example.test");
        let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        Answer::Data(match query.kind {
            SRV => vec![[&[0, 0, 0, 0][..], &27017u16.to_be_bytes(), &node_name].concat()],
            MX => vec![[&[0, 10][..], &node_name].concat()],
            TXT if query.name.starts_with("long.") => {
                ["a", "b", "c"].map(|each| text(&each.repeat(200))).into()
            }
            TXT if query.name.starts_with("failing.") => return Answer::ServFail,
            TXT if query.name.starts_with("bare.") => Vec::new(),
            TXT => vec![text("authSource=accounts")],
            _ => return Answer::addresses(&[node]),
        })
    });
}

#[test]
#[ignore = "lab"]
fn pymongo_finds_its_nodes_by_srv() {
    lab::run(&["/usr/bin/python3"], |lab| {
        let address = SocketAddr::new(lab.name("node.db.example.test"), 27017);
        let node = lab.in_world(|| Origin::at(address).raw(|mut conn| drop(conn.receive(16))));
        publish_records(lab, address.ip());
        let job = Job::of_user(lab);
        let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("lab-programs");
        let modules = format!("{}/lib/python3*/site-packages", tools.display());
        lab.sh(&format!("cp -r {modules}/pymongo {modules}/bson {modules}/dns {:?}", job.path(""))).success();
        job.write(
            "find.py",
            "import pymongo\n\
             client = pymongo.MongoClient('mongodb+srv://me:made-up@cluster.db.example.test/?tls=false', timeoutMS=1000)\n\
             try: client.admin.command('ping')\n\
             except pymongo.errors.ServerSelectionTimeoutError: pass\n\
             print(list(client.topology_description.server_descriptions()), client.options.pool_options._credentials.source)",
        );
        job.inside("--allow-raw *.db.example.test:27017 --run found", "/usr/bin/python3 find.py")
            .success()
            .says("[('node.db.example.test', 27017)] accounts")
            .says("Asked of real DNS, for SRV, TXT or MX: 2 names")
            .never_says("never dialled");
        assert!(!node.received().is_empty());
        let asked =
            json!({"action": "dns_query", "host": "_mongodb._tcp.cluster.db.example.test", "type": "SRV"});
        assert!(!job.records(asked).is_empty());
        for format in ["summary --format markdown", "export --format html"] {
            job.outside(&format!("outgate log {format} --run found")).success().says("Asked of real DNS");
        }
    });
}

#[test]
#[ignore = "lab"]
fn only_a_question_about_an_allowed_name_reaches_dns() {
    lab::run(&["node"], |lab| {
        publish_records(lab, ORIGIN_V4.parse().unwrap());
        let job = with_node(lab);
        job.write(
            "../policy.yaml",
            format!(
                "dns: {{hosts: {{pinned.wide.test: [{ORIGIN_V4}]}}}}\n\
                 environments: {{default: {{allow: [one.test, closed.test, '*.wide.test:27017'], \
                 deny: [no.wide.test, '*.closed.test'], inspect: [{{host: read.test, requests: [GET /]}}]}}}}"
            ),
        );
        let ask = |flags: &str, question: &str| {
            job.inside(flags, &format!("node ask.js {question}")).success().stdout
        };
        let policy = "-c ../policy.yaml";
        for question in [
            "TXT other.test secret.one.test _mongodb._tcp.one.test no.wide.test read.test pinned.wide.test",
            "SRV _secret._tcp.one.test _mongodb._tcp.secret.one.test _mongodb._tcp.no.wide.test",
            "SRV _mongodb._tcp.closed.test _mongodb._tcp._mongodb._tcp.one.test _mongodb._tcp.other.test",
            "MX other.test",
            "NS one.test",
            "CNAME one.test",
        ] {
            assert!(ask(policy, question).lines().all(|line| line == "ENODATA"), "{question}");
        }
        let parent = format!("--allow one.test --parent http://{ORIGIN_V4}:3128 --parent-resolve parent");
        assert_eq!(ask(&parent, "TXT one.test"), "ENODATA\n");
        assert_eq!(lab.dns.names(), [""; 0]);
        assert!(job.records(json!({"action": "dns_query"})).is_empty());

        assert_eq!(ask(policy, "SRV _mongodb._tcp.one.test _own._tcp.wide.test").matches("27017").count(), 2);
        assert!(ask(policy, "MX one.test").contains("node.db.example.test"));
        let texts = ask(policy, "TXT ONE.test bare.wide.test failing.wide.test long.wide.test");
        let texts: Vec<_> = texts.lines().collect();
        assert_eq!(texts[..3], [r#"[["authSource=accounts"]]"#, "ENODATA", "ESERVFAIL"]);
        assert!(texts[3].len() > 600, "{texts:?}");
        assert!(
            lab.dns
                .names()
                .iter()
                .all(|name| !job.records(json!({"action": "dns_query", "host": name})).is_empty())
        );
    });
}

#[test]
#[ignore = "lab"]
fn a_learned_list_serves_the_look_ups_of_its_run() {
    lab::run(&["node"], |lab| {
        publish_records(lab, ORIGIN_V4.parse().unwrap());
        let job = with_node(lab);
        let work = "node ask.js SRV _mongodb._tcp.cluster.db.example.test";
        job.inside("--learn list.txt", work)
            .success()
            .says("Report mode let through 1 DNS look-up")
            .says("Added to list.txt: cluster.db.example.test:443");
        let record =
            json!({"action": "dns_query", "reason": "REPORT_ONLY", "would_deny": "HOST_NOT_ALLOWED"});
        assert_eq!(job.records(record).len(), 1);
        job.inside("--allowlist list.txt", work).success().says("27017").never_says("Report mode");
        for command in ["summary --last", "verify", "export --last"] {
            job.outside(&format!("outgate log {command}")).success().never_says("did not read");
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_question_meets_the_budgets_and_a_suspension() {
    lab::run(&["node"], |lab| {
        publish_records(lab, ORIGIN_V4.parse().unwrap());
        let job = with_node(lab);
        let limited = |limit: &str, names: &str| {
            job.write(
                "../policy.yaml",
                format!("environments: {{default: {{allow: ['*.wide.test'], limits: {{{limit}}}}}}}"),
            );
            job.inside("-c ../policy.yaml", &format!("node ask.js TXT {names}")).success()
        };
        limited("upload: 20B", "first.wide.test second.wide.test")
            .says("accounts\"]]\nESERVFAIL")
            .says("(upload)");
        limited("download: 100B", "long.wide.test").says("ESERVFAIL").says("(download)");

        let work =
            "touch started; until [ -e go ]; do sleep 0.05; done; node ask.js TXT late.wide.test > got";
        let mut outgate = job.start(job.exec("--allow *.wide.test --control ../control", work));
        job.outside("outgate env suspend default --control ../control; touch go").success();
        assert!(finish(&mut outgate).success());
        assert_eq!(job.read("got"), "ESERVFAIL\n");
        assert_eq!(lab.dns.names(), ["first.wide.test", "long.wide.test"]);
    });
}

#[test]
#[ignore = "lab"]
fn a_stand_in_that_is_handed_to_the_proxy_means_its_name() {
    lab::run(&["curl", "getent"], |lab| {
        lab.trust_ca();
        let secure = lab.https(ALLOWED, |_| Response::ok("over TLS\n"));
        let plain = lab.http("plain.example.test", |_| Response::ok("in the clear\n"));
        let job = Job::of_user(lab);
        let work = format!(
            r#"at() {{ getent ahostsv4 $1 | awk '{{print $1; exit}}'; }}
            curl -sS --connect-to ::$(at {ALLOWED}): https://{ALLOWED}/
            curl -sS -x socks5://127.0.0.1:3128 https://{ALLOWED}/ http://plain.example.test/
            curl -sS http://$(at plain.example.test)/; curl -sSp http://$(at plain.example.test)/
            curl -sS http://$(at no.example.test)/ http://28.0.9.9/
            curl -sSp -H "Host: $(at no.example.test)" http://plain.example.test/"#
        );
        job.inside(&format!("{ALLOW} --allow plain.example.test"), &work)
            .success()
            .says("over TLS\nover TLS\nin the clear\nin the clear\nin the clear\n")
            .says("no.example.test:80: HOST_NOT_ALLOWED")
            .says("28.0.9.9:80: IP_LITERAL_NOT_ALLOWED")
            .says("HOST_MISMATCH");
        assert_eq!((secure.requests().len(), plain.requests().len()), (2, 3));
        assert!(plain.requests().iter().all(|request| request.header("host") == Some("plain.example.test")));
        assert_eq!(lab.dns.names(), [ALLOWED, "plain.example.test"]);
    });
}

#[test]
#[ignore = "lab"]
fn a_program_finds_its_own_address_by_connecting_a_udp_socket() {
    const FIND: &str = r#"
import socket, sys
for outside in sys.argv[1:]:
    family = socket.AF_INET6 if ":" in outside else socket.AF_INET
    udp = socket.socket(family, socket.SOCK_DGRAM)
    udp.connect((outside, 80))
    server = socket.create_server((udp.getsockname()[0], 0), family=family)
    socket.create_connection(server.getsockname()[:2]).sendall(b"found")
    print(server.accept()[0].recv(5).decode())
"#;
    lab::run(&["/usr/bin/python3"], |lab| {
        for redirect in ["on", "off"] {
            let mut job = Job::of_user(lab);
            job.variables.push(("OUTGATE_REDIRECT", redirect));
            job.write("find.py", FIND);
            let work = format!("/usr/bin/python3 find.py {ORIGIN_V4} {ORIGIN_V6} {ALLOWED}");
            assert_eq!(job.inside(ALLOW, &work).success().stdout, "found\n".repeat(3));
            assert!(job.records(json!({"event": "decision"})).is_empty());
        }
    });
}

#[test]
#[ignore = "lab"]
fn outgate_answers_for_whatever_name_server_a_program_chooses() {
    lab::run(&["node", "curl"], |lab| {
        let origin = lab.https(ALLOWED, |_| Response::ok("hello"));
        publish_records(lab, origin.address().ip());
        let job = with_node(lab);
        for server in [DNS_V4, ORIGIN_V6] {
            // The long text comes over TCP.
            let work = format!(
                "export SERVER={server}; node ask.js A {ALLOWED} secret.test; node ask.js TXT long.wide.test"
            );
            job.inside(&format!("{ALLOW} --allow long.wide.test"), &work)
                .success()
                .says("[\"28.0.0.2\"]\n[\"28.0.0.3\"]\n")
                .says(&"c".repeat(200))
                .says("secret.test");
        }
        assert_eq!(lab.dns.names(), ["long.wide.test"]);

        let probe = format!("outgate probe --allowed {ALLOWED} --target {DNS_V4}:53 --timeout 1s");
        job.inside(ALLOW, &probe).success().says(":53 was captured");
        job.inside(&format!("{ALLOW} --allow other.test:53"), &probe).success().says(":53 was captured");
        let direct = script(&format!("{CURL} http://{DNS_V4}:53/"));
        job.inside("--allow other.test:53", &direct).says("IP_LITERAL_NOT_ALLOWED");
    });
}

#[test]
#[ignore = "lab"]
fn fake_addresses_from_the_hosts_dns_are_named_as_the_cause() {
    const CAUSE: &str = "DNS seems to give fake addresses";
    lab::run(&["curl"], |lab| {
        lab.in_world(|| lab.sh("ip address add 198.18.0.7/32 dev lo")).success();
        let origin = lab.in_world(|| Origin::at("198.18.0.7:80").http(|_| Response::ok("hello")));
        lab.dns.set(ALLOWED, &["198.18.0.7"]);
        lab.dns.set("inside.example.test", &[lab::PRIVATE_V4]);
        let job = Job::of_user(lab);
        let fetch = format!("curl -sS http://{ALLOWED}/");
        job.inside(&format!("{ALLOW} --run fake"), &fetch).says("ADDRESS_RESERVED").says(CAUSE);
        job.outside("outgate log refusals --run fake").says(CAUSE);
        job.outside(&format!("outgate explain {ALLOW} --resolve {ALLOWED}")).says(CAUSE);
        job.inside("--allow inside.example.test", "curl -sS http://inside.example.test/ http://198.18.0.7/")
            .says("ADDRESS_PRIVATE")
            .never_says(CAUSE);
        assert!(origin.connections().is_empty());

        job.write(
            "../policy.yaml",
            format!("environments: {{default: {{exceptions: [{}]}}}}", exception(ALLOWED, &origin)),
        );
        job.inside("-c ../policy.yaml", &fetch).success().says("hello").never_says(CAUSE);
    });
}

#[test]
#[ignore = "lab"]
fn a_client_that_waits_for_a_greeting_is_told_that_raw_is_needed() {
    lab::run(&["/usr/bin/python3"], |lab| {
        let address = SocketAddr::new(lab.name("mail.example.test"), 587);
        let _server =
            lab.in_world(|| Origin::at(address).raw(|mut conn| _ = conn.write_all(b"220 welcome\r\n")));
        let job = Job::of_user(lab);
        let work = r#"/usr/bin/python3 -c 'import smtplib; smtplib.SMTP("mail.example.test", 587)'"#;
        job.inside("--allow-raw mail.example.test:587", work).success();
        job.inside("--allow mail.example.test:587 --run plain", work)
            .failure()
            .says("SMTPConnectError: (554, b'outgate refused mail.example.test:587: PROTOCOL_NOT_ALLOWED")
            .says("needs a raw rule");
        job.outside("outgate log refusals --run plain").says("ports: [587], raw: true");
    });
}
