//! Replicas that share a store and a signing key, and a link to the store that can be cut.

#![allow(clippy::disallowed_methods, reason = "the link connects to the test's own store")]

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::fixtures::*;

pub struct Fleet {
    pub store: Arc<Postgres>,
    keys: TempDir,
    dns: Arc<Dns>,
}

/// While it is cut, nothing passes and nothing is refused, as when a cable is pulled.
pub struct Link {
    relay: Origin,
    is_cut: Arc<AtomicBool>,
}

impl Fleet {
    pub fn new() -> Self {
        let keys = tempfile::tempdir().unwrap();
        outgate().current_dir(keys.path()).args(["keygen", "key"]).run().success();
        let dns = Dns::start();
        dns.set("*.example.test", &["127.0.0.1"]);
        Self { store: Arc::new(Postgres::start()), keys, dns: dns.into() }
    }

    pub fn setup(&self, policy: &str) -> Setup {
        setup(&format!("{}{STATIC_NAMES}", dedent(policy)))
            .dns(&self.dns)
            .store(&self.store)
            .args(&["--key", &self.key()])
    }

    pub fn replicas<const N: usize>(&self, policy: &str) -> [Proxy; N] {
        [(); N].map(|()| self.setup(policy).start())
    }

    /// A replica whose only way to the store is `link`.
    pub fn behind(&self, link: &Link, policy: &str) -> Proxy {
        self.setup(policy)
            .args(&["--store", &format!("postgres://postgres@{}/outgate", link.relay.address())])
            .start()
    }

    pub fn key(&self) -> String {
        self.keys.path().join("key").display().to_string()
    }

    /// `outgate log …` on the store.
    pub fn log(&self, args: &[&str]) -> Ran {
        outgate().arg("log").args(args).arg(self.store.url()).run()
    }

    #[track_caller]
    pub fn export(&self, run: &str) -> String {
        self.log(&["export", "--run", run]).success().stdout
    }

    /// Against the fleet's key.
    pub fn verify(&self, export: &str) -> Ran {
        outgate().args(["log", "verify", "-", "--key", &format!("{}.pub", self.key())]).run_with_input(export)
    }
}

impl Link {
    pub fn to(server: SocketAddr) -> Self {
        let is_cut = Arc::new(AtomicBool::new(false));
        let switch = is_cut.clone();
        let relay = Origin::raw(move |client| {
            let (client, Ok(server)) = (client.socket(), TcpStream::connect(server)) else { return };
            for socket in [client, &server] {
                socket.set_nodelay(true).and(socket.set_read_timeout(None)).ok();
            }
            thread::scope(|scope| {
                scope.spawn(|| carry(client, &server, &switch));
                carry(&server, client, &switch);
            });
        });
        Self { relay, is_cut }
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::Relaxed);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.set_cut(false);
    }
}

/// What was sent during a cut arrives after it, as TCP would have it.
fn carry(mut from: &TcpStream, mut to: &TcpStream, is_cut: &AtomicBool) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        while is_cut.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(10));
        }
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}

/// One environment, `default`, for runs alone.
pub fn for_runs(origin: &Origin, keys: &str) -> String {
    policy(origin, &format!("clients: [], {keys}"))
}

#[track_caller]
pub fn tunnel(replica: &Proxy, origin: &Origin, run: &StartedRun) -> Conn {
    live_tunnel_on(replica.client(), OK, origin, &run.authorization())
}

#[track_caller]
pub fn knock(replica: &Proxy, origin: &Origin, run: &StartedRun) -> Response {
    replica.client().connect(&origin.authority(OK), &run.authorization())
}

pub fn start(replica: &Proxy, id: &str) -> StartedRun {
    replica.start_run(json!({"env": "default", "id": id}))
}
