//! A PostgreSQL server on a free loopback port, with a database called `outgate`.
//!
//! With `OUTGATE_TEST_STORE` set, every [`Proxy`](super::Proxy) that names no log gets one as its store.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{Link, Port, Run, log, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

thread_local! {
    static NEEDS_A_FOLDER: Cell<bool> = const { Cell::new(false) };
}

pub struct Postgres {
    pub address: SocketAddr,
    /// It stays reserved while the server starts and while it is down, so that no other test takes it.
    _port: Port,
    folder: TempDir,
    options: Vec<String>,
    server: Mutex<Option<Child>>,
}

/// A copy that streams from its primary, and lags while its link is cut.
pub struct Standby {
    pub server: Postgres,
    link: Link,
}

/// Another program's open transaction, which ends when this is dropped.
pub struct Transaction(Child);

/// Whether this run of the tests is against a store, and not against a log folder.
pub fn is_under_test() -> bool {
    std::env::var_os("OUTGATE_TEST_STORE").is_some() && !NEEDS_A_FOLDER.get()
}

/// Says that this test is about what only a log folder has, so that it gets one in either run.
pub fn only_with_a_log_folder() {
    NEEDS_A_FOLDER.set(true);
}

/// Debian keeps the server's programs off the `PATH`. `OUTGATE_TEST_POSTGRES` names the folder of another version's.
pub fn program(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("OUTGATE_TEST_POSTGRES") {
        return Path::new(&folder).join(name);
    }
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
        let folder = data_folder();
        Command::new("cp").arg("-aT").arg(template()).arg(folder.path()).run().success();
        let options = configure(folder.path());
        give_away(folder.path());
        let server = Self { address: port.address, _port: port, folder, options, server: Mutex::default() };
        server.resume();
        server.psql("postgres", "create database outgate").success();
        server
    }

    pub fn standby(&self) -> Standby {
        let (link, folder, port) = (Link::to(self.address), data_folder(), Port::any());
        let source = format!("postgres://postgres@{}", link.address());
        let mut backup = unprivileged("pg_basebackup");
        backup
            .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d", &source, "-D"])
            .arg(folder.path())
            .run()
            .success();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700)).unwrap();
        let server = Self {
            address: port.address,
            _port: port,
            folder,
            options: self.options.clone(),
            server: Mutex::default(),
        };
        server.resume();
        Standby { server, link }
    }

    /// Crashes, and comes back at the same address with the data of the promoted standby.
    pub fn fail_over_to(&self, standby: Standby) {
        self.crash();
        standby.promote();
        standby.server.crash();
        fs::remove_dir_all(self.folder.path()).unwrap();
        fs::rename(standby.server.folder.path(), self.folder.path()).unwrap();
        self.resume();
    }

    /// What `pg_dump` makes of the database.
    pub fn dump(&self) -> String {
        Command::new(program("pg_dump")).arg(self.url()).run().success().stdout
    }

    /// Runs `statements` in a transaction that stays open.
    pub fn hold(&self, statements: &str) -> Transaction {
        let mut psql = Command::new(program("psql"));
        let mut child =
            psql.args(["-XAtq", &self.url()]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "begin; {statements}; select 'held';").unwrap();
        assert!(BufReader::new(child.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "held"));
        Transaction(child)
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
            log::text(&output).contains("ready to accept")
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

impl Standby {
    /// Takes all that the primary has committed so far, and nothing after that.
    pub fn begin_to_lag(&self, primary: &Postgres) {
        let position = primary.sql("select pg_current_wal_flush_lsn()");
        let question = format!("select pg_last_wal_replay_lsn() >= '{}'", position.trim());
        wait_until("the standby to catch up", || self.server.sql(&question) == "t\n");
        self.link.set_cut(true);
    }

    pub fn promote(&self) {
        assert_eq!(self.server.sql("select pg_promote(); checkpoint"), "t\n");
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().unwrap();
    }
}

/// A new cluster, which is far quicker to copy than to make. It is kept for later runs of the tests.
fn template() -> &'static Path {
    static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
        let version = Command::new(program("initdb")).arg("--version").run().success().stdout;
        let name = version.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        if !path.exists() {
            let folder = data_folder();
            let mut initdb = unprivileged("initdb");
            initdb
                .arg("-D")
                .arg(folder.path())
                .args(["-U", "postgres", "-A", "trust", "-N", "-E", "UTF8", "--no-locale"])
                .run()
                .success();
            let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            Command::new("cp").arg("-aT").arg(folder.path()).arg(draft.path()).run().success();
            // This fails if another process was first.
            fs::rename(draft.path(), &path).ok();
        }
        path
    });
    &TEMPLATE
}

fn data_folder() -> TempDir {
    let folder = tempfile::Builder::new().prefix("outgate-postgres-").tempdir().unwrap();
    give_away(folder.path());
    folder
}

/// Gives a folder to the user that the server runs as.
pub fn give_away(folder: &Path) {
    if geteuid().is_root() {
        Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(folder).run().success();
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
