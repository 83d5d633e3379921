//! `import tinyproxy` against Debian's real tinyproxy, on written and on generated filters.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use fastrand::Rng;
use outgate::config;
use outgate::policy::Local;
use outgate::wire::Target;

use crate::support::lab::{self, Lab};
use crate::support::*;

/// Each way to choose a dialect.
const DIALECTS: [&str; 5] = [
    "",
    "FilterType ere",
    "FilterType fnmatch",
    "FilterType bre\nFilterCaseSensitive Yes",
    "FilterExtended Yes\nFilterCaseSensitive Yes",
];

/// Lines as people write them, right and wrong. Every one is tried in every dialect.
const WRITTEN: &[&str] = &[
    r"^ab\.test$",
    r"ab\.test",
    r"ab.test",
    r".ab.test",
    r"^ab.test$",
    r"\.ab\.test$",
    r"(^|\.)ab\.test$",
    r"\(^\|\.\)ab\.test$",
    r"^(.*\.)?ab\.test$",
    r"^\(.*\.\)\?ab\.test$",
    r"^.+\.ab\.test$",
    r"^.\+\.ab\.test$",
    r"^.*\.ab\.test$",
    r"^.*ab\.test$",
    r"^.+b\.test$",
    r"^ab\.test.*",
    r"^ab\.test.+",
    r"^(a|b)\.test$",
    r"^a\.test$|b\.test",
    r"*.ab.test",
    r"*b.test",
    r"^*\.ab\.test$",
    r"a?.test",
    r"a[0-9].test",
    r"[!a]*.test",
    r"^a\d\.test$",
    r"^\w+\.test$",
    r"^[\w-]+\.test$",
    r"^[a-z0-9-]+\.ab\.test$",
    r"^[a-z0-9.-_]+\.test$",
    r"^[+-z]+\.test$",
    r"^[^A-Z]+\.test$",
    r"^[[:upper:]]+\.test$",
    r"^[[:alnum:]]\{1,2\}\.test$",
    r"^a{,2}b\.test$",
    r"^a+?b\.test$",
    r"^[a&&b]\.test$",
    r"^(?:a)\.test$",
    r"^\(a\)\1\.test$",
    r"\bab\.test\>",
    r"^AB\.Test$",
    r"AB.test",
    r"^ab\.test\.$",
    r"^ab\.test:443$",
    r"https://ab.test/",
    "  ^ab\\.test$",
    "\tab.test\r",
    "^a\\.test$ ^b\\.test$",
    "^a\\.test$\r^b\\.test$",
    "^a\\.test$#|^b\\.test$",
    "^a\\#\\.test$|^b\\.test$",
    "\u{feff}^ab\\.test$\n^b\\.test$",
    "",
];

/// Generated lines are strings of these, which white space separates.
const PIECES: &str = r"a a a a b b b ab 1 - _ A . . \. \. .* .+ * * + ? \+ \? (a|b) \(a\|b\) (^|\.) (.*\.)? \(a\.\)*
    (a|) (^a|b$) | \| ( ) ^ $ {2} \{1,2\} [ab] [ab] [^a] [^a]* [!b] [a-z] [a-z]* [A-Z0-9] []a-] [-._] [\.a]
    [[:digit:]] \w \W \b \< \B \d \a \-";

#[test]
#[ignore = "lab"]
fn written_filters_allow_no_more_and_unreported_ones_no_less() {
    lab::run(&["tinyproxy"], |lab| {
        let mut tally = Tally::default();
        for dialect in DIALECTS {
            WRITTEN.iter().for_each(|filter| compare(lab, dialect, filter, &mut tally));
        }
        tally.assert_enough(40);
    });
}

#[test]
#[ignore = "lab"]
fn generated_filters_allow_no_more_and_unreported_ones_no_less() {
    lab::run(&["tinyproxy"], |lab| {
        let rounds = std::env::var("OUTGATE_IMPORT_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
        let (mut random, mut tally) = (Rng::with_seed(1), Tally::default());
        let pieces: Vec<_> = PIECES.split_whitespace().collect();
        for dialect in DIALECTS.iter().cycle().take(rounds * DIALECTS.len()) {
            let middle: String = (0..random.usize(1..=3)).map(|_| *random.choice(&pieces).unwrap()).collect();
            let frames: &[_] = match dialect.contains("fnmatch") {
                true => &[("", ".test"), ("*", ".test")],
                false => &[("^", r"\.test$"), ("^", r"\.test$"), ("", r"\.test$"), ("^", ".test")],
            };
            let (start, end) = random.choice(frames).unwrap();
            compare(lab, dialect, &format!("{start}{middle}{end}"), &mut tally);
        }
        tally.assert_enough(rounds / 2);
    });
}

#[test]
#[ignore = "lab"]
fn a_client_sees_the_same_through_both_proxies() {
    lab::run(&["tinyproxy", "curl"], |lab| {
        let allowed = lab.https("api.ab.test", |_| Response::ok("hello"));
        let unlisted = lab.https("b.test", |_| Response::ok("hello"));
        let _tinyproxy = Tinyproxy::start(lab, "FilterType ere", r"(^|\.)ab\.test$").unwrap();
        let policy = lab.sh("outgate import tinyproxy tinyproxy.conf").success().stdout;
        let proxy = lab.proxy(&policy.replace(&format!(":{}", Tinyproxy::ADDRESS.port()), ":0")).start();
        for url in [format!("http://{}", Tinyproxy::ADDRESS), proxy.url()] {
            let curl = |host| lab.sh(&format!("curl -sS --cacert ca.pem -x {url} https://{host}/"));
            curl("api.ab.test").success().says("hello");
            curl("b.test").failure().says("403");
        }
        assert_eq!((allowed.requests().len(), unlisted.connections().len()), (2, 0));
    });
}

/// Counts the comparisons that could have failed.
#[derive(Debug, Default)]
struct Tally {
    filters: usize,
    verdicts: usize,
    /// Filters that allowed some names and not others, and were carried over with no note.
    exact: usize,
    narrowed: usize,
}

impl Tally {
    fn assert_enough(&self, exact: usize) {
        println!("{self:?}");
        assert!(self.exact >= exact && self.narrowed > 0, "too few filters said anything: {self:?}");
    }
}

fn compare(lab: &Lab, dialect: &str, filter: &str, tally: &mut Tally) {
    let tinyproxy = Tinyproxy::start(lab, dialect, filter);
    let import = outgate().args(["import", "tinyproxy", "--json"]).arg(lab.path("tinyproxy.conf")).run();
    let import = import.success().json();
    let context = format!("{filter:?} under {dialect:?}: {import:#}");
    let notes = import["notes"].as_array().unwrap().iter();
    let kinds: Vec<_> = notes
        .filter(|note| note["file"].as_str().unwrap().ends_with("filter"))
        .map(|note| &note["kind"])
        .collect();

    let config = config::parse("imported.yaml".as_ref(), import["policy"].as_str().unwrap()).unwrap();
    let local = Local::default();
    let judge = config.policy.judge(&config.policy.environments[0], &local, jiff::Timestamp::now());
    let ours = allowed(|name| judge.permit(&Target::parse(name, Some(443)).unwrap()).is_ok());
    let Some(tinyproxy) = tinyproxy else {
        assert!(ours.is_empty() && !kinds.is_empty(), "tinyproxy does not start with {context}");
        return;
    };
    let theirs = allowed(|name| tinyproxy.allows(name));
    assert!(ours.is_subset(&theirs), "tinyproxy refuses {:?} with {context}", ours.difference(&theirs));
    assert!(
        !kinds.is_empty() || ours == theirs,
        "{:?} are lost silently with {context}",
        theirs.difference(&ours)
    );
    tally.filters += 1;
    tally.verdicts += names().count();
    tally.exact += usize::from(kinds.is_empty() && !ours.is_empty());
    tally.narrowed += usize::from(kinds.contains(&&json!("loose")) && !ours.is_empty() && ours != theirs);
}

fn allowed(allows: impl Fn(&str) -> bool) -> BTreeSet<String> {
    names().filter(|name| allows(name)).collect()
}

/// Short labels under `test`, with the neighbours that a loose pattern lets in.
fn names() -> impl Iterator<Item = String> {
    const LABELS: [&str; 16] =
        ["a", "b", "d", "w", "1", "-", "_", "aa", "ab", "ba", "a1", "ad", "a-b", "a_", "aab", "xab"];
    let below = |label| ["", "a.", "b.a.", "x_."].map(|above| format!("{above}{label}.test"));
    LABELS
        .into_iter()
        .flat_map(below)
        .chain(["ab.test.evil.test", "abxtest.test", "ab.testing", "test"].map(String::from))
}

struct Tinyproxy(Child);

impl Tinyproxy {
    const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 8899);

    /// `None` if tinyproxy refuses the filter.
    fn start(lab: &Lab, dialect: &str, filter: &str) -> Option<Self> {
        let filter = lab.write("filter", format!("{filter}\n"));
        let configuration = format!(
            "Port {}\nListen 127.0.0.1\nLogLevel Critical\nFilter {filter:?}\nFilterDefaultDeny Yes\n{dialect}\n",
            Self::ADDRESS.port()
        );
        let mut command = Command::new("tinyproxy");
        command.arg("-d").arg("-c").arg(lab.write("tinyproxy.conf", configuration));
        let mut tinyproxy = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let started = wait_for("tinyproxy", || match tinyproxy.0.try_wait().unwrap() {
            Some(_) => Some(false),
            None => TcpStream::connect(Self::ADDRESS).ok().map(|_| true),
        });
        started.then_some(tinyproxy)
    }

    /// An allowed name fails later, at the lab's DNS server, with another status.
    fn allows(&self, name: &str) -> bool {
        Conn::open(Self::ADDRESS).send(format!("CONNECT {name}:443 HTTP/1.1\r\n\r\n")).reply_head().status
            != 403
    }
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
