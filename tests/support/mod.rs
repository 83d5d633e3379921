//! The harness that every test binary shares: `#[path = "../support/mod.rs"] mod support;`.
//!
//! It runs the real binary between real sockets, with plain threads. Everything panics on failure, gives
//! up after [`PATIENCE`], and stops when dropped.
//!
//! ```ignore
//! let origin = Origin::http(|request| Response::ok(request.target.clone()));
//! let proxy = Proxy::serving("ok.example.test", &origin);
//!
//! assert_eq!(proxy.get(&origin.url("ok.example.test", "/a")).text(), "/a");
//! proxy.get("http://no.example.test/").assert_refused(403, "HOST_NOT_ALLOWED");
//!
//! let refusal = proxy.record(json!({"event": "decision", "host": "no.example.test"}));
//! assert_has(&refusal, json!({"verdict": "deny", "address": null}));
//! assert_eq!(proxy.dns.names(), ["ok.example.test"]);
//! assert_eq!(origin.requests().len(), 1);
//! ```
//!
//! | Module | Gives |
//! |---|---|
//! | [`command`] | [`outgate`], and [`Run`] to run any command under a deadline |
//! | [`proxy`] | `outgate serve` from a YAML string: its log, reloads, signals, restarts, control API |
//! | [`postgres`] | a PostgreSQL server, for the tests that `cargo test` alone leaves out |
//! | [`port`] | a reserved port, for a server that cannot choose its own |
//! | [`log`] | reading records, and matching them against JSON patterns |
//! | [`dns`] | a scriptable DNS server that records its queries |
//! | [`origin`] | recording servers: raw TCP, HTTP, and either inside TLS |
//! | [`conn`], [`http`] | one end of a connection, and the messages on it |
//! | [`hello`], [`tls`] | hand-made ClientHellos, and a test CA |
//! | [`lab`] | sealed namespaces with public-looking origins, for tests that need root or other programs |
#![allow(dead_code, unused_imports, reason = "each test binary uses a part of the harness")]
#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "tests connect, and fail by panicking")]

pub mod command;
pub mod conn;
pub mod dns;
pub mod hello;
pub mod http;
#[cfg(target_os = "linux")]
pub mod lab;
pub mod link;
pub mod log;
pub mod origin;
pub mod port;
pub mod postgres;
pub mod proxy;
pub mod tls;

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

pub use command::{OUTGATE, Ran, Run, outgate};
pub use conn::Conn;
pub use dns::{Answer, Dns};
pub use hello::Hello;
pub use http::{Request, Response, basic};
pub use link::Link;
pub use log::{assert_has, has};
pub use origin::Origin;
pub use port::Port;
pub use postgres::{Postgres, only_with_a_log_folder};
pub use proxy::{Proxy, StartedRun, exception};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use tls::Ca;

/// How long any one wait may take. It is long because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `poll` gives a value. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Polls until `holds` is true.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Writes a file and any folders above it, and returns its path.
#[track_caller]
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    let path = path.as_ref();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    path.to_owned()
}

/// Drops a first empty line and the common indentation, so that a file's text can be indented with the code.
pub fn dedent(text: &str) -> String {
    let text = text.strip_prefix('\n').unwrap_or(text).trim_end();
    let indents = text.lines().filter(|line| !line.trim().is_empty()).map(|l| l.len() - l.trim_start().len());
    let indent = indents.min().unwrap_or(0);
    text.lines().map(|line| format!("{}\n", line.get(indent..).unwrap_or(""))).collect()
}

/// Seeded bytes without a pattern, so that a lost, repeated or reordered piece shows.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
