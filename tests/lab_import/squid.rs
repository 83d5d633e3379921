//! `import squid` against Debian's real Squid, on written and on generated configurations.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use fastrand::Rng;
use outgate::config;
use outgate::policy::Local;
use outgate::wire::Target;

use crate::support::lab::{self, Lab};
use crate::support::*;

const CLIENTS: [&str; 4] = ["127.0.0.1", "127.1.0.5", "127.1.2.5", "127.2.0.5"];
/// Port 80 is asked for by plain HTTP, and the others by CONNECT.
const PORTS: [u16; 3] = [80, 443, 8443];
const HOSTS: [&str; 12] = [
    "a.test",
    "www.a.test",
    "ads.a.test",
    "x.ads.a.test",
    "xa.test",
    "a.test.evil.test",
    "b.test",
    "www.b.test",
    "cdn1.b.test",
    "cdnd.b.test",
    "c.test",
    "11.1.0.1",
];

/// A list as people save it.
const LIST: &str = "\u{feff}xa.test\r\n# b.test\r\n  .A.test  # ours\r\n*.b.test\nb.test c.test\nc.test.\nwww.b.test#why\ncdn1.b.test";

const ACLS: &str = r#"
acl a dstdomain .a.test
acl ads dstdomain .ads.a.test
acl one_ad dstdomain -n x.ads.a.test
acl b dstdomain b.test
acl b dstdomain www.b.test 11.1.0.1
acl listed dstdomain "LIST"
acl cdn dstdom_regex -i ^CDN[0-9]+\.b\.test$ (^|\.)c\.test$
acl loose dstdom_regex a\.test ^WWW
acl has_ads dstdom_regex ads
acl escape dstdom_regex ^cdn\d\.b\.test$ .*?c\.test
acl numeric dstdom_regex ^[0-9.]+$
acl office src 127.1.0.0/16
acl guests src 127.1.2.0/255.255.255.0
acl some src 127.1.0.4-127.1.0.9 \
    127.2.0.7/24
acl nested src 127.1.2.0/24 127.0.0.0/8
acl SSL_ports port 443
acl Safe_ports port 80 443 1025-65535
acl alternate port 8440-8449
acl reading method GET HEAD
acl http proto HTTP
acl https proto HTTPS
acl images urlpath_regex \.png$
acl inside dst 10.0.0.0/8
"#;

/// Access lines, separated by `;`, and whether the policy must give exactly Squid's verdicts.
const WRITTEN: &[(&str, bool)] = &[
    (
        "deny !Safe_ports; deny CONNECT !SSL_ports; allow localhost manager; deny manager; allow a; deny all",
        true,
    ),
    ("deny !Safe_ports; deny CONNECT !SSL_ports; deny to_localhost; deny inside; allow office listed", true),
    ("deny CONNECT !SSL_ports; deny !a !cdn", true),
    ("deny CONNECT !SSL_ports; deny !b; allow office; deny all", true),
    ("deny ads; allow SSL_ports a; allow alternate cdn; allow http a; allow https listed", true),
    ("deny has_ads; allow a !CONNECT; allow CONNECT SSL_ports a", true),
    ("deny !SSL_ports; deny guests; allow office a !ads; allow some b; allow localhost cdn; deny all", true),
    ("deny !SSL_ports; allow listed ads", true),
    ("allow one_ad; deny ads; allow a", false),
    ("deny ads !one_ad; allow a", false),
    ("deny numeric; allow b; allow loose", false),
    ("allow escape; allow nested a; allow reading b", false),
    ("deny images a; deny escape guests; allow listed; allow localhost; deny all", false),
];

#[test]
#[ignore = "lab"]
fn written_configurations_allow_no_more_and_the_usual_ones_no_less() {
    lab::run(&["squid"], |lab| {
        for &(access, exact) in WRITTEN {
            let (ours, theirs, import) = compare(lab, access);
            assert!(!ours.is_empty(), "nothing is allowed with {access}: {import}");
            assert!(!exact || ours == theirs, "{:?} are lost with {access}: {import}", &theirs - &ours);
        }
    });
}

#[test]
#[ignore = "lab"]
fn generated_configurations_allow_no_more_and_unreported_ones_no_less() {
    lab::run(&["squid"], |lab| {
        let rounds = std::env::var("OUTGATE_IMPORT_ROUNDS").map_or(16, |rounds| rounds.parse().unwrap());
        let names: Vec<_> =
            ACLS.lines().filter_map(|line| line.strip_prefix("acl ")?.split(' ').next()).collect();
        let names = [&names[..], &["CONNECT", "localhost"]].concat();
        let (mut random, mut imported, mut exact) = (Rng::with_seed(1), 0, 0);
        for _ in 0..rounds {
            let mut lines = vec!["deny !Safe_ports".to_owned(), "deny CONNECT !SSL_ports !alternate".into()];
            for _ in 0..random.usize(2..=5) {
                let mut line = (*random.choice(&["allow", "allow", "deny"]).unwrap()).to_owned();
                // The first names are lists of hosts, which most lines have.
                for pool in [&names[..8], &names, &names].into_iter().take(random.usize(1..=3)) {
                    line += &format!(
                        " {}{}",
                        if random.u8(..5) == 0 { "!" } else { "" },
                        random.choice(pool).unwrap()
                    );
                }
                lines.push(line);
            }
            lines.extend(random.bool().then(|| "deny all".into()));
            let (ours, theirs, _) = compare(lab, &lines.join("; "));
            imported += usize::from(!ours.is_empty());
            exact += usize::from(!ours.is_empty() && ours == theirs);
        }
        println!(
            "{rounds} configurations, {imported} imported, {exact} exactly; {} verdicts",
            rounds * requests().count()
        );
        assert!(imported > rounds / 2 && exact > rounds / 8, "too few said anything: {imported} and {exact}");
    });
}

#[test]
#[ignore = "lab"]
fn a_client_sees_the_same_through_both_proxies_with_debians_own_file() {
    lab::run(&["squid", "curl"], |lab| {
        let allowed = lab.https("www.a.test", |_| Response::ok("hello"));
        let unlisted = lab.https("b.test", |_| Response::ok("hello"));
        lab.write(
            "conf.d/ours.conf",
            "acl ours dstdomain .a.test\nhttp_access allow ours\nhttp_access deny all\n",
        );
        let stock = std::fs::read_to_string("/etc/squid/squid.conf").unwrap();
        let stock = stock.replace("/etc/squid/conf.d", &lab.path("conf.d").display().to_string());
        let _squid = Squid::start(lab, &stock.replace("\nhttp_port 3128", ""));
        let policy = lab.sh("outgate import squid squid.conf").success().stdout;
        let proxy = lab.proxy(&policy.replace(&format!(":{}", Squid::ADDRESS.port()), ":0")).start();
        for url in [format!("http://{}", Squid::ADDRESS), proxy.url()] {
            let curl = |host| lab.sh(&format!("curl -sS --cacert ca.pem -x {url} https://{host}/"));
            curl("www.a.test").success().says("hello");
            curl("b.test").failure().says("403");
        }
        assert_eq!((allowed.requests().len(), unlisted.connections().len()), (2, 0));
    });
}

#[test]
#[ignore = "lab"]
fn an_imported_cache_peer_is_the_way_out() {
    lab::run(&["squid", "curl"], |lab| {
        let origins = ["a.test", "b.test"].map(|host| lab.https(host, |_| Response::ok("hello")));
        let _parent =
            Squid::start(lab, &format!("acl a dst {}\nhttp_access allow a", origins[0].address().ip()));
        let (host, port) = (Squid::ADDRESS.ip(), Squid::ADDRESS.port());
        let child = format!(
            "cache_peer {host} parent {port} 0\nacl ours dstdomain a.test b.test\nhttp_access allow ours"
        );
        lab.write("child.conf", child);
        let policy = lab.sh("outgate import squid child.conf").success().stdout;
        let proxy = lab.proxy(&policy.replace(":8888", ":0")).start();

        lab.sh(&format!("curl -sS --cacert ca.pem -x {} https://a.test/", proxy.url()))
            .success()
            .says("hello");
        proxy.connect("b.test:443").assert_refused(502, "PARENT_REFUSED");
        assert!(origins[1].connections().is_empty());
    });
}

type Verdicts = BTreeSet<(&'static str, &'static str, u16)>;

/// What the policy allows, what Squid allows, and what the import printed.
fn compare(lab: &Lab, access: &str) -> (Verdicts, Verdicts, Ran) {
    let acls = ACLS.replace("LIST", &lab.write("list", LIST).display().to_string());
    let lines: String = access.split("; ").map(|line| format!("http_access {line}\n")).collect();
    let squid = Squid::start(lab, &format!("{acls}{lines}"));
    let theirs: Verdicts =
        requests().filter(|&(client, host, port)| squid.allows(client, host, port)).collect();

    let import = outgate().args(["import", "squid"]).arg(lab.path("squid.conf")).run();
    let mut ours = Verdicts::new();
    if import.status.success() {
        let (policy, local) =
            (config::parse("imported.yaml".as_ref(), &import.stdout).unwrap().policy, Local::default());
        ours.extend(requests().filter(|&(client, host, port)| {
            policy.identify(client.parse().unwrap(), None).is_ok_and(|environment| {
                let judge = policy.judge(environment, &local, jiff::Timestamp::now());
                judge.permit(&Target::parse(host, Some(port)).unwrap()).is_ok()
            })
        }));
    }
    assert!(ours.is_subset(&theirs), "Squid refuses {:?} with {access}: {import}", &ours - &theirs);
    let losses = ["loose: ", "left out", "were kept", "now denies", "may now refuse", "more ports"];
    // `\d` is reported as dead, though it can match a `d`.
    let mut notes =
        import.stderr.lines().filter(|note| !note.contains(": dead: ") || note.contains("that letter"));
    let is_reported = notes.any(|note| losses.iter().any(|loss| note.contains(loss)));
    assert!(is_reported || ours == theirs, "{:?} are lost silently with {access}: {import}", &theirs - &ours);
    (ours, theirs, import)
}

fn requests() -> impl Iterator<Item = (&'static str, &'static str, u16)> {
    CLIENTS
        .into_iter()
        .flat_map(|client| HOSTS.into_iter().flat_map(move |host| PORTS.map(|port| (client, host, port))))
}

struct Squid(Child);

impl Squid {
    const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8898);

    /// What keeps Squid quiet and quick stands in a file of its own, which the import does not see.
    fn start(lab: &Lab, configuration: &str) -> Self {
        let imported = lab.write("squid.conf", format!("{configuration}\nhttp_port {}\n", Self::ADDRESS));
        let whole = format!(
            "include {}\naccess_log none\ncache_log /dev/null\npid_filename none\npinger_enable off\n\
             netdb_filename none\ncache_mem 0\ncache deny all\nvisible_hostname lab\nmax_filedescriptors 256\n\
             client_db off\neui_lookup off\ndigest_generation off\nmime_table /dev/null\n",
            imported.display()
        );
        // A Squid that was killed leaves its shared memory behind.
        lab.sh("rm -f /dev/shm/squid-*").success();
        let mut command = Command::new("squid");
        command.arg("-N").arg("-f").arg(lab.write("whole.conf", whole));
        let mut squid = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("Squid", || {
            assert!(squid.0.try_wait().unwrap().is_none(), "Squid does not start with {configuration}");
            TcpStream::connect(Self::ADDRESS).is_ok()
        });
        squid
    }

    /// An allowed host fails later, with another status, since the lab has no such server.
    fn allows(&self, client: &str, host: &str, port: u16) -> bool {
        let line = if port == 80 { format!("GET http://{host}/") } else { format!("CONNECT {host}:{port}") };
        let mut connection = Conn::open_from(client.parse().unwrap(), Self::ADDRESS);
        connection.send(format!("{line} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n")).reply_head().status != 403
    }
}

impl Drop for Squid {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
