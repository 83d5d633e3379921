//! A PostgreSQL server on a free loopback port, with a database called `outgate`.
//!
//! With `OUTGATE_TEST_STORE` set, every [`Proxy`](super::Proxy) that names no log gets one as its store.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{Port, Run, log, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub address: SocketAddr,
    /// It stays reserved while the server starts and while it is down, so that no other test takes it.
    _port: Port,
    folder: TempDir,
    options: Vec<String>,
    server: Mutex<Option<Child>>,
}

/// Whether this run of the tests is against a store, and not against a log folder.
pub fn is_under_test() -> bool {
    std::env::var_os("OUTGATE_TEST_STORE").is_some()
}

/// Debian keeps the server's programs off the `PATH`.
pub fn program(name: &str) -> PathBuf {
    let versions =
        fs::read_dir("/usr/lib/postgresql").expect("this test needs PostgreSQL, which .ci/run installs");
    versions.flatten().map(|version| version.path().join("bin").join(name)).max().unwrap()
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(Port::any(), |_| Vec::new())
    }

    /// `configure` may change the data folder, and gives settings as `NAME=VALUE`.
    pub fn start_with(port: Port, configure: impl FnOnce(&Path) -> Vec<String>) -> Self {
        let folder = tempfile::Builder::new().prefix("outgate-postgres-").tempdir().unwrap();
        let own = || {
            geteuid().is_root().then(|| {
                Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(folder.path()).run().success()
            })
        };
        own();
        unprivileged("initdb")
            .arg("-D")
            .arg(folder.path())
            .args(["-U", "postgres", "-A", "trust", "-N", "-E", "UTF8", "--no-locale"])
            .run()
            .success();
        let options = configure(folder.path());
        own();
        let server = Self { address: port.address, _port: port, folder, options, server: Mutex::default() };
        server.resume();
        server.psql("postgres", "create database outgate").success();
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/outgate", self.address)
    }

    pub fn pid(&self) -> u32 {
        self.server.lock().unwrap().as_ref().unwrap().id()
    }

    /// The rows, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.psql("outgate", statements).success().stdout
    }

    /// Every line, in the order in which they were stored. Empty while there is no log, or no server.
    pub fn log_text(&self) -> String {
        self.psql("outgate", "select line from outgate.log order by id").stdout
    }

    /// Ends it as a crash would.
    pub fn crash(&self) {
        if let Some(mut server) = self.server.lock().unwrap().take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    pub fn resume(&self) {
        let (data, output) = (self.folder.path(), self.folder.path().join("output"));
        let mut command = unprivileged("postgres");
        command.arg("-D").arg(data).arg("-k").arg(data);
        command.args(["-h", &self.address.ip().to_string(), "-p", &self.address.port().to_string()]);
        command.args(self.options.iter().flat_map(|option| ["-c", option]));
        let mut server = command.stderr(File::create(&output).unwrap()).spawn().unwrap();
        wait_until("PostgreSQL to be ready", || {
            assert!(server.try_wait().unwrap().is_none(), "{}", log::text(&output));
            log::text(&output).contains("ready to accept connections")
        });
        *self.server.lock().unwrap() = Some(server);
    }

    /// Over the Unix socket, which stays trusted whatever a test asks of TCP.
    fn psql(&self, database: &str, statements: &str) -> super::Ran {
        let mut psql = Command::new(program("psql"));
        psql.args([
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            "-U",
            "postgres",
            "-p",
            &self.address.port().to_string(),
            "-h",
        ]);
        psql.arg(self.folder.path()).arg(database).run_with_input(statements)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn unprivileged(name: &str) -> Command {
    let mut command = Command::new(program(name));
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}
