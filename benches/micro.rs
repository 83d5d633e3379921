//! The pure steps of a request: the matcher, the guard, the ClientHello parser and the log encoder.
//!
//! `cargo bench --bench micro` ends with a Markdown table of what it measured.
#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use criterion::Criterion;
use jiff::Timestamp;
use outgate::audit::record::{Decision, Grounds, Protocol};
use outgate::audit::{Event, LineWriter, sha256_hex};
use outgate::net::crypto_provider;
use outgate::policy::{Environment, Local, Policy, Rule, RuleSet};
use outgate::wire::http::{Method, RequestHead};
use outgate::wire::{Reason, Target, Verdict, hello};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// A kind of list: its rule for a label, a name that this rule matches, and one that comes close.
struct List {
    kind: &'static str,
    rule: &'static str,
    allowed: &'static str,
    refused: &'static str,
}

const LISTS: [List; 3] = [
    List { kind: "names", rule: "api.@.test", allowed: "api.@.test", refused: "www.@.test" },
    List {
        kind: "suffix regexes",
        rule: r"^[a-z0-9.-]+\.@\.test$",
        allowed: "cdn.eu.@.test",
        refused: "cdn.eu-@.test",
    },
    // All in one domain, so that an index of suffixes alone would not help.
    List {
        kind: "real regexes",
        rule: r"^[a-z]+-@-[0-9]{1,3}\.example\.test$",
        allowed: "eu-@-17.example.test",
        refused: "eu-@-x.example.test",
    },
];

fn main() {
    let mut suite = Suite::new();
    matcher(&mut suite);
    guard(&mut suite);
    client_hello(&mut suite);
    log_encoder(&mut suite);
    suite.print_table();
}

fn matcher(suite: &mut Suite) {
    let local = Local::default();
    for List { kind, rule, allowed, refused } in LISTS {
        for count in [50, 10_000] {
            let labels: Vec<_> =
                (0..count).map(|n: u32| sha256_hex(&n.to_be_bytes())[..10].to_owned()).collect();
            let texts: Vec<_> = labels.iter().map(|label| rule.replace('@', label)).collect();
            let policy = allowing(&texts);
            let judge = policy.judge(&policy.environments[0], &local, Timestamp::UNIX_EPOCH);
            for (verdict, name) in [("allow", allowed), ("refuse", refused)] {
                let target = Target::parse(&name.replace('@', labels.last().unwrap()), Some(443)).unwrap();
                assert_eq!(judge.permit(&target).is_ok(), verdict == "allow");
                suite.measure(&format!("matcher - {verdict} among {count} {kind}"), || {
                    judge.permit(black_box(&target))
                });
            }
            if count > 50 {
                suite.measure(&format!("matcher - parse and index {count} {kind}"), || allowing(&texts));
            }
        }
    }
}

fn guard(suite: &mut Suite) {
    let environment =
        Environment { clients: Some(vec!["10.89.77.0/24".parse().unwrap()]), ..environment(&["ok.test"]) };
    let block = (0..1000).map(|n| format!("198.{}.{}.0/24", 41 + n / 256, n % 256).parse().unwrap());
    let policy = Policy::new(vec![environment], block.collect());
    let local =
        Local { listeners: vec!["0.0.0.0:8888".parse().unwrap()], addresses: vec![[10, 89, 77, 2].into()] };
    let judge = policy.judge(&policy.environments[0], &local, Timestamp::UNIX_EPOCH);
    let permit = judge.permit(&Target::parse("ok.test", Some(443)).unwrap()).unwrap();
    for (name, answers) in [
        ("one public address", &["93.184.216.34"][..]),
        (
            "two IPv6 and two IPv4 addresses",
            &["2606:2800::1", "2606:2800::2", "93.184.216.34", "93.184.216.35"],
        ),
        ("one private address", &["10.0.0.1"]),
    ] {
        let answers: Vec<IpAddr> = answers.iter().map(|text| text.parse().unwrap()).collect();
        assert_eq!(judge.route(permit.clone(), &answers).is_err(), name.contains("private"));
        suite.measure(&format!("guard - {name}"), || judge.route(permit.clone(), black_box(&answers)));
    }
}

fn client_hello(suite: &mut Suite) {
    let builder =
        ClientConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
    let mut config = builder.unwrap().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    // Pads the hello to the size that a post-quantum key share gives it.
    config.alpn_protocols = vec![vec![b'x'; 250]; 7];
    let mut connection =
        ClientConnection::new(Arc::new(config), "ok.example.test".try_into().unwrap()).unwrap();
    let mut whole = Vec::new();
    connection.write_tls(&mut whole).unwrap();
    let record = |fragment: &[u8]| [&whole[..3], &(fragment.len() as u16).to_be_bytes(), fragment].concat();
    let split: Vec<u8> = whole[5..].chunks(512).flat_map(record).collect();

    for (name, bytes) in [("one record", &whole), ("records of 512 bytes", &split)] {
        assert!(matches!(hello::parse(bytes), Ok(Some(_))));
        suite.measure(&format!("ClientHello - 2 KB in {name}"), || hello::parse(black_box(bytes)));
    }
}

fn log_encoder(suite: &mut Suite) {
    let (head, _) = RequestHead::parse(b"CONNECT github.com:443 HTTP/1.1\r\n\r\n").unwrap().unwrap();
    let target = head.connect_target().unwrap();
    let decision = Decision {
        phase: None,
        env: Some("analysis"),
        client: "10.89.77.3:41522".parse().unwrap(),
        method: Some(Method::of(&head)),
        host: Some(&target.host),
        port: Some(target.port),
        verdict: Verdict::Allow,
        reason: Reason::Allowed,
        grounds: Grounds {
            rule: Some("allow.txt:2"),
            address: Some([93, 184, 216, 34].into()),
            protocol: Some(Protocol::Tls),
            ..Grounds::default()
        },
        policy: "3f1c07d2a9be",
    };
    let (mut lines, time) = (LineWriter::new(&"audit-7".parse().unwrap(), "5f0c9a1e"), Timestamp::now());
    suite.measure("log - encode and hash a decision", || {
        lines.write(time, Event::Decision { id: 3, decision: black_box(&decision) }, None).len()
    });
}

fn environment(texts: &[impl AsRef<str>]) -> Environment {
    let rules = texts.iter().map(|text| Rule::parse(text.as_ref(), "allow.txt:1".into()).unwrap().0);
    Environment { allow: RuleSet::new(rules.collect()).unwrap(), ..Environment::new("bench") }
}

fn allowing(texts: &[String]) -> Policy {
    Policy::new(vec![environment(texts)], Vec::new())
}

/// Criterion, and the names of what it was asked to measure.
struct Suite {
    criterion: Criterion,
    folder: PathBuf,
    started: SystemTime,
    names: Vec<String>,
}

impl Suite {
    fn new() -> Self {
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("criterion");
        let criterion = Criterion::default()
            .output_directory(&folder)
            .warm_up_time(Duration::from_millis(300))
            .measurement_time(Duration::from_secs(1))
            .sample_size(20)
            .configure_from_args();
        Self { criterion, folder, started: SystemTime::now(), names: Vec::new() }
    }

    fn measure<T>(&mut self, name: &str, mut step: impl FnMut() -> T) {
        self.criterion.bench_function(name, |bencher| bencher.iter(&mut step));
        self.names.push(name.into());
    }

    fn print_table(&self) {
        println!("\n| Step | Case | Median |\n|---|---|---|");
        for (name, nanos) in self.names.iter().filter_map(|name| Some((name, self.median(name)?))) {
            let time = if nanos < 1e5 { format!("{nanos:.0} ns") } else { format!("{:.1} ms", nanos / 1e6) };
            println!("| {} | {time} |", name.replace(" - ", " | "));
        }
    }

    /// `None` for a case that a filter left out of this run.
    fn median(&self, name: &str) -> Option<f64> {
        let path = self.folder.join(name).join("new/estimates.json");
        path.metadata().and_then(|file| file.modified()).ok().filter(|time| *time >= self.started)?;
        let estimates: serde_json::Value = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
        estimates["median"]["point_estimate"].as_f64()
    }
}
