//! Shows that cost grows no faster than the job: each job at its usual size, and at ten times that.
//!
//! `cargo bench --bench limits`, as root, since it runs in a lab. It fails if a cost grew much faster than its job.
//! `-- --quick` tries each job once, at a tenth of the size.
#![allow(clippy::unwrap_used, reason = "like the harness that it uses, it fails by panicking")]

#[cfg(target_os = "linux")]
#[path = "common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
#[path = "../tests/support/mod.rs"]
mod support;

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("this benchmark needs Linux");
}

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    common::main(|| {
        support::lab::main(&[], |_| jobs::measure_all());
        Ok(true)
    })
}

#[cfg(target_os = "linux")]
mod jobs {
    use std::io::{BufRead, BufReader, Write};
    use std::path::Path;
    use std::process::Stdio;
    use std::time::{Duration, Instant};

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use crate::common::process::{self, Family};
    use crate::common::table::{self, figure, median};
    use crate::support::*;

    const SCALE: usize = 10;
    /// Caches make a larger job somewhat dearer by the piece. A square law would give 100.
    const MOST_GROWTH: f64 = 20.0;
    const ROUNDS: usize = 5;
    const REQUESTS: u32 = 2_000;
    const HOST: &str = "ok.example.test";

    /// What is measured, its usual size, and how.
    type Job = (&'static str, usize, fn(usize) -> Cost);

    const JOBS: [Job; 15] = [
        ("Start-up: names in a list", 10_000, |count| {
            start_with_list(count, |n| format!("host{n}.example.test"))
        }),
        ("Start-up: regexes for a domain", 10_000, |count| {
            start_with_list(count, |n| format!(r"(^|\.)host{n}\.example\.test$"))
        }),
        ("Start-up: regexes that must be run", 10_000, |count| {
            start_with_list(count, |n| format!(r"^(api|cdn)[0-9]+\.host{n}\.example\.test$"))
        }),
        ("Start-up: bytes in each of 200 regexes", 400, long_regexes),
        ("Start-up: exceptions, each with a fixed address and a budget", 100, exceptions),
        ("Start-up: rules in the policy file", 10_000, inline_rules),
        ("Start-up: environments that share an alias", 100, environments),
        ("One request: bytes of head", 6_000, request_head),
        ("One tunnel: bytes of ClientHello", 2_000, client_hello),
        ("Starting and stopping: runs", 100, runs),
        ("One control request: bytes of labels", 6_000, control_request),
        ("Restart: live runs", 500, restart),
        ("`log verify`: rules in one log line", 10_000, log_line),
        ("`log verify`: records in a gzip file", 5_000, gzipped_log),
        ("`import tinyproxy`: filter lines", 1_000, import),
    ];

    struct Cost {
        time: Duration,
        /// Of a running proxy.
        peak_kib: Option<f64>,
    }

    pub fn measure_all() {
        let head = ["Job", "Usual size", "Time, ms", "At ten times", "Growth", "Memory, MiB", "At ten times"];
        let (mut rows, mut too_steep) = (vec![head.map(String::from).to_vec()], Vec::new());
        let quick = std::env::args().any(|argument| argument == "--quick");
        let rounds = if quick { 1 } else { ROUNDS };
        for (name, size, job) in JOBS {
            let size = if quick { size / SCALE } else { size };
            let [usual, tenfold] = [size, size * SCALE].map(|size| {
                let costs: Vec<_> = (0..rounds).map(|_| job(size)).collect();
                let times: Vec<_> = costs.iter().map(|cost| cost.time.as_secs_f64() * 1000.0).collect();
                let peaks: Vec<_> = costs.iter().filter_map(|cost| Some(cost.peak_kib? / 1024.0)).collect();
                (median(&times).unwrap(), median(&peaks).map(figure).unwrap_or_default())
            });
            let growth = tenfold.0 / usual.0;
            too_steep.extend((growth > MOST_GROWTH).then_some(name));
            let figures = [figure(size as f64), figure(usual.0), figure(tenfold.0), format!("{growth:.1}×")];
            rows.push([name.into()].into_iter().chain(figures).chain([usual.1, tenfold.1]).collect());
        }
        table::print(&rows);
        println!(
            "Medians of {rounds}, in elapsed time and peak resident memory. {}",
            process::machine().unwrap()
        );
        assert!(too_steep.is_empty(), "these grew more than {MOST_GROWTH} times: {too_steep:?}");
    }

    fn start_with_list(count: usize, rule: fn(usize) -> String) -> Cost {
        start("environments: {default: {allowlists: [allow.txt]}}", &lines(count, rule))
    }

    fn inline_rules(count: usize) -> Cost {
        let rules = lines(count, |n| format!("      - host{n}.example.test"));
        start(&format!("environments:\n  default:\n    allow:\n{rules}"), "")
    }

    fn long_regexes(bytes: usize) -> Cost {
        let words = Vec::from_iter((0..bytes / 10 - 4).map(|n| format!("word-{n:04}"))).join("|");
        let list = lines(200, |n| format!(r"^({words})[0-9]+\.host{n}\.example\.test$"));
        start("environments: {default: {allowlists: [allow.txt]}}", &list)
    }

    fn exceptions(count: usize) -> Cost {
        let each = |line: &str| {
            lines(count, |n| {
                let address = format!("10.0.{}.{}", n / 256, n % 256);
                line.replace("HOST", &format!("host{n}.example.test")).replace("ADDRESS", &address)
            })
        };
        let policy = [
            "dns:\n  hosts:\n",
            &each("    HOST: ADDRESS"),
            "environments:\n  default:\n    exceptions:\n",
            &each("      - {host: HOST, addresses: [ADDRESS], owner: a, reason: b, expires: 2100-01-01}"),
            "    limits:\n      upload_per_host:\n",
            &each("        HOST: 1MiB"),
        ];
        start(&policy.concat(), "")
    }

    fn environments(count: usize) -> Cost {
        let rules = lines(50, |n| format!("      - host{n}.example.test"));
        let others = lines(count - 1, |n| format!("  other{n}: *first"));
        start(&format!("environments:\n  first: &first\n    clients: []\n    allow:\n{rules}{others}"), "")
    }

    fn start(policy: &str, list: &str) -> Cost {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path().join("policy.yaml"), policy);
        write(folder.path().join("allow.txt"), list);
        time_to_ready(folder.path())
    }

    /// From the start of the process to `ready`, which follows the record of the whole policy.
    fn time_to_ready(folder: &Path) -> Cost {
        let mut command = outgate();
        command.args(["serve", "--config", "policy.yaml", "--listen", "127.0.0.1:0", "--log-dir", "log"]);
        let started = Instant::now();
        let mut child = command.current_dir(folder).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(said.any(|line| line.contains("outgate: ready")), "outgate did not start");
        let cost = cost(started.elapsed(), child.id());
        child.kill().and_then(|()| child.wait()).unwrap();
        cost
    }

    fn request_head(bytes: usize) -> Cost {
        let origin = Origin::http(|_| Response::ok(""));
        let proxy = unthrottled(&origin);
        let fields = lines(bytes / 300, |n| format!("X-Field-{n:03}: {}\r", "v".repeat(285)));
        let (mut client, url) = (proxy.client(), origin.url(HOST, "/"));
        each_request(&proxy, || {
            client.get(&url, &fields).assert_status(200);
        })
    }

    fn client_hello(bytes: usize) -> Cost {
        let origin = Origin::echo();
        let proxy = unthrottled(&origin);
        let hello = Hello::new(HOST).padding(bytes).bytes();
        each_request(&proxy, || {
            proxy.tunnel(&origin.authority(HOST)).assert_echoes(&hello);
        })
    }

    fn runs(count: usize) -> Cost {
        let proxy = Proxy::start("environments: {default: {clients: [], presets: [analysis]}}");
        let started = Instant::now();
        let runs: Vec<_> = (0..count).map(|_| proxy.start_run(json!({"env": "default"}))).collect();
        for run in runs {
            proxy.api("DELETE", &format!("/v1/runs/{}", run.id), "").assert_status(200);
        }
        cost(started.elapsed(), proxy.pid())
    }

    /// The environment does not exist, so the request is read and parsed, and no run piles up.
    fn control_request(bytes: usize) -> Cost {
        let proxy = Proxy::start("environments: {default: {clients: [], presets: [analysis]}}");
        let labels = Value::from_iter((0..bytes / 1000).map(|n| (format!("label{n}"), "v".repeat(985))));
        let body = json!({"env": "absent", "labels": labels}).to_string();
        each_request(&proxy, || {
            assert!(proxy.api("POST", "/v1/runs", &body).text().contains("absent"));
        })
    }

    fn restart(count: usize) -> Cost {
        let mut proxy = Proxy::start("environments: {default: {clients: [], presets: [analysis]}}");
        (0..count).for_each(|_| drop(proxy.start_run(json!({"env": "default"}))));
        proxy.stop();
        time_to_ready(&proxy.path(""))
    }

    fn log_line(rules: usize) -> Cost {
        let setup = Proxy::with("environments: {default: {allowlists: [allow.txt]}}");
        let mut proxy = setup.file("allow.txt", lines(rules, |n| format!("host{n}.example.test"))).start();
        proxy.stop();
        timed(outgate().args(["log", "verify"]).arg(proxy.log_dir()))
    }

    fn gzipped_log(records: usize) -> Cost {
        let mut proxy = unthrottled(&Origin::echo());
        for n in 0..records {
            proxy.connect(&format!("host{n}.example.test:443")).assert_status(403);
        }
        proxy.stop();
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(proxy.log_text().as_bytes()).unwrap();
        timed(outgate().args(["log", "verify"]).arg(write(proxy.path("log.gz"), packed.finish().unwrap())))
    }

    fn import(count: usize) -> Cost {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path().join("filter"), lines(count, |n| format!("host{n}.example.test")));
        let configuration = write(folder.path().join("conf"), "Filter \"filter\"\nFilterDefaultDeny Yes\n");
        timed(outgate().args(["import", "tinyproxy"]).arg(configuration))
    }

    fn unthrottled(origin: &Origin) -> Proxy {
        let keys =
            format!("exceptions: [{}], limits: {{requests_per_second: 1000000}}", exception(HOST, origin));
        Proxy::with(&format!("environments: {{default: {{{keys}}}}}")).resolve(HOST, origin).start()
    }

    fn each_request(proxy: &Proxy, mut request: impl FnMut()) -> Cost {
        let started = Instant::now();
        (0..REQUESTS).for_each(|_| request());
        cost(started.elapsed() / REQUESTS, proxy.pid())
    }

    fn timed(command: &mut std::process::Command) -> Cost {
        let started = Instant::now();
        let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
        assert!(status.success(), "{command:?}: {status}");
        Cost { time: started.elapsed(), peak_kib: None }
    }

    fn cost(time: Duration, pid: u32) -> Cost {
        Cost { time, peak_kib: Some(Family::alone(pid).peak_kib().unwrap()) }
    }

    fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
        (0..count).map(|n| line(n) + "\n").collect()
    }
}
