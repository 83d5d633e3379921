//! Replicas that share a store and a signing key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use crate::fixtures::*;

pub struct Fleet {
    pub store: Arc<Postgres>,
    keys: TempDir,
    dns: Arc<Dns>,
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
            .args(&["--store", &format!("postgres://postgres@{}/outgate", link.address())])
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

#[track_caller]
pub fn await_readiness(replica: &Proxy, status: u16) {
    wait_until("/readyz to change", || replica.scrape("/readyz").status == status);
}

/// Waits until the replica has a token's run, and gives a tunnel of that run.
#[track_caller]
pub fn await_tunnel(replica: &Proxy, origin: &Origin, run: &StartedRun) -> Conn {
    wait_until("the run to be served", || knock(replica, origin, run).status == 200);
    tunnel(replica, origin, run)
}

/// Waits until the replica has found its store again, and asserts that it then refuses the run.
#[track_caller]
pub fn await_refusal(replica: &Proxy, origin: &Origin, run: &StartedRun, reason: &str) {
    wait_for("an answer", || Some(knock(replica, origin, run)).filter(|reply| reply.status != 503))
        .assert_refused(403, reason);
}

/// Stops the clients, also after a panic.
pub struct Raise<'a>(pub &'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
