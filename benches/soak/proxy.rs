//! The outgate under test: signed log folder, runs with budgets, one inspected host.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::common::process::Family;
use crate::common::{self, control, ensure, output};
use crate::origin::INSPECTED_HOST;

pub const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);

pub struct Proxy {
    child: Child,
    folder: TempDir,
}

impl Proxy {
    pub async fn start(origin_root: &str) -> io::Result<Self> {
        let folder = TempDir::with_prefix_in("soak-", env!("CARGO_TARGET_TMPDIR"))?;
        fs::write(folder.path().join("origin-root.pem"), origin_root)?;
        fs::write(folder.path().join("policy.yaml"), policy(0))?;
        output(outgate(&folder).args(["keygen", "signing.key"]))?;
        let stderr = File::create(folder.path().join("stderr"))?;
        let child = outgate(&folder).args(["serve", "--config", "policy.yaml"]).stderr(stderr).spawn()?;
        let mut proxy = Self { child, folder };
        while !proxy.stderr()?.contains("outgate: ready") {
            if proxy.child.try_wait()?.is_some() {
                return Err(io::Error::other(format!("outgate did not start: {}", proxy.stderr()?)));
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(proxy)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stderr(&self) -> io::Result<String> {
        fs::read_to_string(self.path("stderr"))
    }

    pub fn readings(&self) -> Family {
        Family::alone(self.child.id())
    }

    /// Returns the header line that the run's clients send.
    pub fn start_run(&self, environment: &str) -> io::Result<String> {
        control::start_run(&self.path("control.sock"), &json!({"env": environment}))
    }

    /// Reloads each second, every other time with a broken policy. It returns only on an error.
    pub async fn keep_reloading(&self) -> io::Result<()> {
        for number in 1.. {
            sleep(Duration::from_secs(1)).await;
            fs::write(self.path("draft"), if number % 2 == 0 { policy(number) } else { "broken: [".into() })?;
            fs::rename(self.path("draft"), self.path("policy.yaml"))?;
            kill_process(Pid::from_child(&self.child), Signal::HUP)?;
        }
        Ok(())
    }

    /// Makes every write to a file fail, as on a full disk, or lets them succeed again.
    pub fn fail_writes(&self, fail: bool) -> io::Result<()> {
        let usual = getrlimit(Resource::Fsize);
        let limit = if fail { Rlimit { current: Some(0), ..usual } } else { usual };
        Ok(prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).map(drop)?)
    }

    pub fn stop(&mut self) -> io::Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        ensure(self.child.wait()?.success(), "outgate did not stop cleanly")
    }

    pub fn verify_log(&self) -> io::Result<String> {
        output(outgate(&self.folder).args(["log", "verify", "log", "--key", "signing.key.pub"]))
    }
}

fn outgate(folder: &TempDir) -> Command {
    let mut command = Command::new(common::outgate());
    command.current_dir(folder);
    command
}

/// Each `edition` differs in a rule that no request meets.
fn policy(edition: u64) -> String {
    let allow = ["*.soak.test".into(), format!("edition{edition}.test")];
    json!({
        "listen": LISTEN,
        "control": "control.sock",
        "log": {"dir": "log", "key": "signing.key", "segment": "32MiB"},
        "tls": {"trust": ["origin-root.pem"], "ca": "ca"},
        "timeouts": {"head": "5s"},
        "environments": {
            "soak": {
                "clients": ["127.0.0.0/8"],
                "allow": allow,
                "ports": [80, 443, 8443],
                "inspect": [{"host": INSPECTED_HOST, "requests": ["POST /"]}],
                "limits": {
                    "connections": 1_000_000, "requests_per_second": 10_000_000, "idle": "24h",
                    "log": "1000GiB", "upload": "1000GiB", "download": "1000GiB",
                },
            },
            "impatient": {"clients": [], "allow": allow, "limits": {"idle": "3s"}},
        },
    })
    .to_string()
}
