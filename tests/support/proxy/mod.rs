//! `outgate serve`, in a temporary folder of its own.
//!
//! ```ignore
//! let mut proxy = Proxy::with("
//!     environments:
//!       build: {clients: [], allowlists: [allow.txt]}
//! ").file("allow.txt", "ok.example.test\n").signed().start();
//! let run = proxy.start_run(json!({"env": "build"}));
//! proxy.client().connect("no.example.test:443", &run.authorization()).assert_refused(403, "HOST_NOT_ALLOWED");
//! proxy.kill();
//! proxy.restart();
//! ```
//!
//! The policy is saved as `policy.yaml`, without its indentation and first empty line. `$DNS` in it stands
//! for the address of the DNS stub. These top-level keys are added at the end where they are missing:
//! `listen` and `metrics` on free loopback ports, `control`, `log` in the folder `log`, and `dns`.

mod setup;

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub use self::setup::Setup;
use super::{
    Conn, Dns, Origin, PATIENCE, Postgres, Ran, Response, Run, basic, log, outgate, wait_for, write,
};

pub struct Proxy {
    pub dns: Arc<Dns>,
    child: Child,
    setup: Setup,
}

/// What `POST /v1/runs` answered.
pub struct StartedRun {
    pub id: String,
    pub proxy_url: String,
    pub reply: Value,
}

/// An entry for `exceptions` that opens `origin` under the name `host`, which may be any rule.
pub fn exception(host: &str, origin: &Origin) -> String {
    let (address, port) = (ipnet::IpNet::from(origin.address().ip()), origin.port());
    format!(
        "{{host: '{host}', addresses: ['{address}'], ports: [{port}], owner: tests, reason: a test origin, expires: 2999-01-01}}"
    )
}

impl Proxy {
    #[track_caller]
    pub fn start(policy: &str) -> Self {
        Self::with(policy).start()
    }

    /// One environment, `default`, in which `host` leads to `origin` and nothing else is allowed.
    #[track_caller]
    pub fn serving(host: &str, origin: &Origin) -> Self {
        Self::with(&format!("environments: {{default: {{exceptions: [{}]}}}}", exception(host, origin)))
            .resolve(host, origin)
            .start()
    }

    pub fn with(policy: &str) -> Setup {
        Setup::new(policy)
    }

    /// The first shared listener.
    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        self.announced("listening on", "")
    }

    /// An environment's own listener.
    #[track_caller]
    pub fn address_of(&self, environment: &str) -> SocketAddr {
        self.announced("listening on", &format!(" for {environment}"))
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    #[track_caller]
    pub fn client(&self) -> Conn {
        Conn::open(self.address())
    }

    /// The reply to one `CONNECT` on a new connection.
    #[track_caller]
    pub fn connect(&self, authority: &str) -> Response {
        self.client().connect(authority, "")
    }

    /// A tunnel that got its 200, and has carried nothing yet.
    #[track_caller]
    pub fn tunnel(&self, authority: &str) -> Conn {
        let mut client = self.client();
        client.connect(authority, "").assert_status(200);
        client
    }

    /// The reply to one `GET` on a new connection.
    #[track_caller]
    pub fn get(&self, url: &str) -> Response {
        self.client().get(url, "")
    }

    /// Waits for the first record that matches `pattern`. See [`log::has`].
    #[track_caller]
    pub fn record(&self, pattern: Value) -> Value {
        self.await_records(1, pattern).swap_remove(0)
    }

    /// Waits for at least `count` matching records, and returns all that there are.
    #[track_caller]
    pub fn await_records(&self, count: usize, pattern: Value) -> Vec<Value> {
        wait_for(&format!("{count} of {pattern} in the log"), || {
            Some(self.records(pattern.clone())).filter(|found| found.len() >= count)
        })
    }

    /// The matching records written so far.
    #[track_caller]
    pub fn records(&self, pattern: Value) -> Vec<Value> {
        log::parse(&self.log_text()).into_iter().filter(|record| log::has(record, &pattern)).collect()
    }

    /// The whole log: that of the store, of the folder or, without either, standard output.
    pub fn log_text(&self) -> String {
        if let Some(store) = &self.setup.store {
            return store.log_text();
        }
        log::text(&if self.log_dir().is_dir() { self.log_dir() } else { self.path("stdout") })
    }

    /// Of a store, it is a copy as of now, with a file for each run.
    pub fn log_dir(&self) -> PathBuf {
        if self.setup.store.is_some() {
            let (text, mut runs) = (self.log_text(), BTreeMap::<String, String>::new());
            for (line, record) in text.split_inclusive('\n').zip(log::parse(&text)) {
                *runs.entry(record["run"].as_str().unwrap().to_owned()).or_default() += line;
            }
            runs.iter().for_each(|(run, lines)| _ = write(self.path(&format!("log/{run}.jsonl")), lines));
        }
        self.path("log")
    }

    /// A path in the proxy's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.setup.dir().join(name)
    }

    /// What it has written to standard error since it last started.
    pub fn stderr(&self) -> String {
        log::text(&self.path("stderr"))
    }

    /// Replaces the policy, sends SIGHUP, and returns the `policy` record that says how that went.
    #[track_caller]
    pub fn reload(&self, policy: &str) -> Value {
        self.setup.save(policy);
        self.hang_up()
    }

    /// Sends SIGHUP, and returns the `policy` record of the process's run that follows.
    #[track_caller]
    pub fn hang_up(&self) -> Value {
        let starts = self.records(json!({"event": "run_start", "kind": "process"}));
        let newest = starts.iter().max_by_key(|start| start["time"].as_str()).unwrap();
        let pattern = json!({"event": "policy", "run": newest["run"]});
        let before = self.records(pattern.clone()).len();
        self.signal(Signal::HUP);
        self.await_records(before + 1, pattern).swap_remove(before)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the proxy to exit", || self.child.try_wait().unwrap())
    }

    /// Sends SIGTERM, and asserts a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "after SIGTERM: {status}");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().unwrap();
    }

    /// Starts again in the same folder, after `stop` or `kill`. Ports that were 0 change.
    #[track_caller]
    pub fn restart(&mut self) {
        assert!(self.child.try_wait().unwrap().is_some(), "the proxy is still running");
        self.child = self.setup.spawn();
        self.await_ready();
    }

    /// Runs outgate in the proxy's folder, where `policy.yaml`, `log` and `control.sock` are.
    #[track_caller]
    pub fn command(&self, args: &[&str]) -> Ran {
        outgate().current_dir(self.setup.dir()).args(args).run()
    }

    /// Runs `outgate log …` on this proxy's log.
    #[track_caller]
    pub fn read_log(&self, args: &[&str]) -> Ran {
        self.command(&[&["log"], args, &[&self.log_source()]].concat())
    }

    pub fn store(&self) -> Option<&Postgres> {
        self.setup.store.as_deref()
    }

    /// As the `log` commands take it.
    pub fn log_source(&self) -> String {
        self.setup.store.as_ref().map_or("log".into(), |store| store.url())
    }

    /// Runs `outgate run …` or `outgate env …` against this proxy.
    #[track_caller]
    pub fn control(&self, args: &[&str]) -> Ran {
        self.command(&[args, &["--control", "control.sock"]].concat())
    }

    /// One request to the control API.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: impl ToString) -> Response {
        let mut socket = UnixStream::connect(self.path("control.sock")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let body = body.to_string();
        let head =
            format!("{method} {path} HTTP/1.1\r\nHost: outgate\r\nContent-Length: {}\r\n\r\n", body.len());
        socket.write_all((head + &body).as_bytes()).unwrap();
        let mut reader = BufReader::new(socket);
        let mut reply = Response::read_head(&mut reader).unwrap();
        reply.read_body(&mut reader).unwrap();
        reply
    }

    /// `POST /v1/runs`, which must succeed.
    #[track_caller]
    pub fn start_run(&self, request: Value) -> StartedRun {
        let reply = self.api("POST", "/v1/runs", request).assert_status(201).json();
        let field = |name: &str| reply[name].as_str().unwrap().to_owned();
        StartedRun { id: field("run"), proxy_url: field("proxy_url"), reply }
    }

    /// `GET` from the metrics listener.
    #[track_caller]
    pub fn scrape(&self, path: &str) -> Response {
        Conn::open(self.announced("metrics on", ""))
            .exchange(format!("GET {path} HTTP/1.1\r\nHost: m\r\n\r\n"))
    }

    /// The sum of the series of metric `name` that have all of `labels`, each written as `key="value"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.scrape("/metrics").assert_status(200).text();
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let chosen = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        let values = chosen.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} {labels:?} in\n{text}"))
    }

    /// The address in the line `outgate: WHAT ADDRESS[SUFFIX]` on standard error.
    #[track_caller]
    pub fn announced(&self, what: &str, suffix: &str) -> SocketAddr {
        let prefix = format!("outgate: {what} ");
        let address = |line: &str| line.strip_prefix(&prefix)?.strip_suffix(suffix)?.parse().ok();
        self.stderr().lines().find_map(address).unwrap_or_else(|| panic!("no line {prefix}ADDRESS{suffix}"))
    }

    #[track_caller]
    fn await_ready(&mut self) {
        wait_for("the proxy to be ready", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the proxy did not start");
            self.stderr().contains("outgate: ready").then_some(())
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the proxy's standard error\n{}--- the end of its log", self.stderr());
            let text = self.log_text();
            for line in text.lines().skip(text.lines().count().saturating_sub(12)) {
                eprintln!("{:.420}", line.split(",\"prev\":").next().unwrap());
            }
        }
    }
}

impl StartedRun {
    /// `RUN:TOKEN`.
    pub fn credentials(&self) -> &str {
        self.proxy_url.trim_start_matches("http://").split_once('@').expect("a token in proxy_url").0
    }

    pub fn token(&self) -> &str {
        self.credentials().split_once(':').unwrap().1
    }

    /// The `Proxy-Authorization` field with its CRLF, for [`Conn::connect`] and [`Conn::get`].
    pub fn authorization(&self) -> String {
        format!("Proxy-Authorization: {}\r\n", basic(self.credentials()))
    }
}
