//! The folder, policy and command line of a proxy.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use super::super::command::without_proxy_variables;
use super::super::{Dns, OUTGATE, Origin, Postgres, Ran, Run, dedent, outgate, postgres, write};
use super::Proxy;

/// A proxy that has not started yet.
pub struct Setup {
    dir: TempDir,
    policy: String,
    dns: Arc<Dns>,
    pub(super) store: Option<Arc<Postgres>>,
    launcher: Vec<OsString>,
    args: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

impl Setup {
    pub(super) fn new(policy: &str) -> Self {
        Self {
            dir: tempfile::Builder::new().prefix("outgate-").tempdir().unwrap(),
            policy: policy.to_owned(),
            dns: Arc::new(Dns::start()),
            store: (postgres::is_under_test() && !policy.contains("log: {dir"))
                .then(|| Arc::new(Postgres::start())),
            launcher: Vec::new(),
            args: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Writes a file beside the policy.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        write(self.dir.path().join(name), content);
        self
    }

    /// Adds arguments to `serve`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(OsString::from));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Starts it through a program that ends by exec'ing its arguments, such as `prlimit --nofile=64`.
    pub fn through(mut self, launcher: &[&str]) -> Self {
        self.launcher = launcher.iter().map(OsString::from).collect();
        self
    }

    /// Signs the log with a new key, whose public half is `signing.key.pub`.
    pub fn signed(self) -> Self {
        outgate().current_dir(self.dir.path()).args(["keygen", "signing.key"]).run().success();
        self.args(&["--key", "signing.key"])
    }

    /// Uses this DNS stub in place of a new one.
    pub fn dns(self, dns: &Arc<Dns>) -> Self {
        Self { dns: Arc::clone(dns), ..self }
    }

    /// Makes it a replica on this store.
    pub fn store(self, store: &Arc<Postgres>) -> Self {
        Self { store: Some(Arc::clone(store)), ..self }
    }

    /// Has the DNS stub give `origin`'s address for `host`.
    pub fn resolve(self, host: &str, origin: &Origin) -> Self {
        self.dns.set(host, &[origin.address().ip()]);
        self
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    #[track_caller]
    pub fn start(self) -> Proxy {
        self.save(&self.policy);
        let mut proxy = Proxy { dns: Arc::clone(&self.dns), child: self.spawn(), setup: self };
        proxy.await_ready();
        proxy
    }

    /// Runs a `serve` that is expected to stop by itself.
    #[track_caller]
    pub fn run(&self) -> Ran {
        self.save(&self.policy);
        self.command().run()
    }

    pub(super) fn save(&self, policy: &str) {
        let (mut text, url) = (dedent(policy), self.store.as_ref().map(|store| store.url()));
        for (key, value) in [
            ("listen:", "127.0.0.1:0"),
            ("metrics:", "127.0.0.1:0"),
            ("control:", "control.sock"),
            url.as_deref().map_or(("log:", "{dir: log}"), |url| ("store:", url)),
            ("dns:", "{servers: ['$DNS']}"),
        ] {
            if !text.lines().any(|line| line.starts_with(key)) {
                text += &format!("{key} {value}\n");
            }
        }
        // Only in a lab does resolv.conf name a server of the test's own.
        let in_lab = std::env::var_os("OUTGATE_LAB").is_some();
        assert!(in_lab || text.contains("servers:"), "a policy with `dns` needs `servers: ['$DNS']`");
        write(self.dir.path().join("policy.yaml"), text.replace("$DNS", &self.dns.address().to_string()));
    }

    fn command(&self) -> Command {
        let mut words = self.launcher.clone();
        words.extend([OUTGATE, "serve", "--config", "policy.yaml"].map(OsString::from));
        let mut command = Command::new(&words[0]);
        without_proxy_variables(&mut command);
        command.args(&words[1..]).args(&self.args).envs(self.variables.clone()).current_dir(self.dir.path());
        command
    }

    pub(super) fn spawn(&self) -> Child {
        let stdout = fs::OpenOptions::new().create(true).append(true).open(self.dir.path().join("stdout"));
        let stderr = File::create(self.dir.path().join("stderr"));
        self.command().stdin(Stdio::null()).stdout(stdout.unwrap()).stderr(stderr.unwrap()).spawn().unwrap()
    }
}
