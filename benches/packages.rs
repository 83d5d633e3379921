//! What the default preset and its cut-off add to an install: each job with empty caches, straight against the lab's
//! mirror, through plain tunnels of `exec`, and through `exec --preset developer`. Also, what it costs to filter a large listing.
//!
//! `cargo bench --bench packages [-- --rounds N --only uv --round-trip MS]`, as root: it runs in a lab. Without a round
//! trip, the mirror answers at once.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "common/mod.rs"]
mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::env;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use common::table::{figure, median, print};
use support::lab::mirror::{self, Mirror};
use support::{Origin, Proxy, Response, exception, json, lab};

const ROUNDS: usize = 9;
/// The most that a job may take under the preset, as a multiple of its time without outgate.
const GOAL: f64 = 1.2;

struct Job {
    name: &'static str,
    project: &'static str,
    script: &'static str,
    /// How the path of each of its package files ends.
    ending: &'static str,
}

const UV_SYNC: &str = "uv sync --python /usr/bin/python3";
/// uv links files from its cache, but a sandbox's home is another mount, from which it must copy them. These two jobs
/// do the same work with and without a sandbox.
const UV_COPYING: &str = "uv sync --python /usr/bin/python3 --link-mode copy";
const UV_LINKING: &str = "uv sync --python /usr/bin/python3 --cache-dir .cache";

/// npm's audit is left out, since the preset would answer it without asking the mirror.
const JOBS: [Job; 9] = [
    Job { name: "`npm ci`", project: "npm", script: "npm ci --no-audit", ending: ".tgz" },
    Job {
        name: "`npm install`, without a lockfile",
        project: "npm",
        script: "rm package-lock.json; npm install --no-audit",
        ending: ".tgz",
    },
    Job { name: "`uv sync`, a web service", project: "python", script: UV_SYNC, ending: ".whl" },
    Job { name: "The same, with `--link-mode copy`", project: "python", script: UV_COPYING, ending: ".whl" },
    Job {
        name: "The same, with its cache in the project",
        project: "python",
        script: UV_LINKING,
        ending: ".whl",
    },
    Job { name: "`uv sync`, pandas and scikit-learn", project: "science", script: UV_SYNC, ending: ".whl" },
    Job { name: "The same, with `--link-mode copy`", project: "science", script: UV_COPYING, ending: ".whl" },
    Job {
        name: "The same, with its cache in the project",
        project: "science",
        script: UV_LINKING,
        ending: ".whl",
    },
    Job { name: "`cargo fetch`", project: "cargo", script: "cargo fetch --locked", ending: "/download" },
];

#[derive(Clone, Copy)]
enum Way {
    Direct,
    Tunnels,
    Preset,
}

const WAYS: [Way; 3] = [Way::Direct, Way::Tunnels, Way::Preset];

fn main() -> ExitCode {
    let option = |name: &str| env::args().skip_while(|argument| argument != name).nth(1);
    let only = option("--only").unwrap_or_default();
    let rounds = option("--rounds").map_or(ROUNDS, |number| number.parse().expect("--rounds takes a number"));
    let round_trip =
        option("--round-trip").map(|number| number.parse().expect("--round-trip takes milliseconds"));
    common::main(|| {
        lab::main(mirror::PROGRAMS, |lab| {
            if only.is_empty() {
                large_listings();
            }
            let mirror = Mirror::start(lab);
            let _link = round_trip.map(|milliseconds| mirror.move_away(Duration::from_millis(milliseconds)));
            let head = [
                "Job",
                "Files",
                "Direct, ms",
                "Tunnels, ms",
                "Preset, ms",
                "Tunnels / direct",
                "Preset / direct",
            ];
            let mut rows = vec![head.map(String::from).to_vec()];
            let mut worst = 0.0_f64;
            for job in JOBS.iter().filter(|job| job.script.contains(&only)) {
                let (files, [direct, tunnels, preset]) = measure(&mirror, job, rounds);
                let mut row = vec![job.name.into(), files.to_string()];
                row.extend([direct, tunnels, preset, tunnels / direct, preset / direct].map(figure));
                rows.push(row);
                worst = worst.max(preset / direct);
            }
            print(&rows);
            println!(
                "Under the preset a job takes up to {worst:.2} times as long; the goal is at most {GOAL}."
            );
            println!("Medians of {rounds} rounds, on {}.", common::process::machine().unwrap());
            assert!(worst <= GOAL, "the goal was missed");
        });
        Ok(true)
    })
}

/// Each version is about 5 KB, of which a tenth does not compress. One of them is withheld.
fn large_listings() {
    const HOST: &str = "npm.example.test";
    let mut rows =
        vec![["Listing, MB", "Time, ms", "Peak memory before, MiB", "After, MiB"].map(String::from).to_vec()];
    for versions in [200, 10_000, 40_000] {
        let mut random = fastrand::Rng::with_seed(1);
        let mut document = json!({"name": "app", "versions": {}, "time": {}});
        for patch in 0..versions {
            let version = format!("1.0.{patch}");
            let signature: String = (0..500).map(|_| random.alphanumeric()).collect();
            let dist =
                json!({"tarball": format!("http://{HOST}/app/-/app-{version}.tgz"), "signature": signature});
            document["versions"][&version] = json!({"dist": dist, "readme": "What it is for. ".repeat(270)});
            document["time"][&version] =
                if patch == 0 { "2999-01-01T00:00:00Z" } else { "2020-01-01T00:00:00Z" }.into();
        }
        let text = document.to_string();
        let megabytes = text.len() as f64 / 1e6;
        let origin = Origin::http(move |_| Response::ok(&*text).with("Content-Type", "application/json"));
        let entry = format!("{{host: {HOST}, profile: npm, packages: {{min_age: 1d}}}}");
        let policy = format!(
            "environments: {{default: {{exceptions: [{}], inspect: [{entry}]}}}}",
            exception(HOST, &origin)
        );
        let proxy = Proxy::with(&policy).resolve(HOST, &origin).start();
        let peak = || common::process::Family::alone(proxy.pid()).peak_kib().unwrap() / 1024.0;
        let before = peak();
        let started = Instant::now();
        let response = proxy.get(&origin.url(HOST, "/app"));
        let milliseconds = started.elapsed().as_secs_f64() * 1000.0;
        assert_eq!(response.json()["versions"].as_object().unwrap().len(), versions - 1);
        rows.push([megabytes, milliseconds, before, peak()].map(figure).to_vec());
    }
    print(&rows);
}

/// How many package files the job fetches, and its median milliseconds in each of [`WAYS`].
fn measure(mirror: &Mirror<'_>, job: &Job, rounds: usize) -> (usize, [f64; 3]) {
    // This lets outgate find the registries, and brings the programs and the packages into memory.
    run(mirror, job, Way::Preset);
    let (_, files) = run(mirror, job, Way::Direct);
    assert!(files > 0, "{} fetched nothing", job.name);

    let mut times = WAYS.map(|_| Vec::new());
    for round in 0..rounds {
        // The order rotates, so that no way always follows the same other one.
        for way in (0..WAYS.len()).map(|turn| (round + turn) % WAYS.len()) {
            let (milliseconds, fetched) = run(mirror, job, WAYS[way]);
            assert_eq!(fetched, files, "{} did other work this time", job.name);
            times[way].push(milliseconds);
        }
    }
    (files, times.map(|times| median(&times).unwrap()))
}

/// The milliseconds that one run took, and how many package files the mirror served.
fn run(mirror: &Mirror<'_>, job: &Job, way: Way) -> (f64, usize) {
    let project = mirror.project(job.project);
    let hosts = [mirror::NPM, mirror::PYPI, mirror::PYPI_FILES, mirror::CARGO, mirror::CARGO_FILES];
    let mut command = match way {
        Way::Direct => project.direct(job.script),
        Way::Tunnels => project.exec(&hosts.map(|host| format!("--allow {host} ")).concat(), job.script),
        Way::Preset => project.exec("--preset developer", job.script),
    };
    // The run before must not leave its writes for this one to pay for.
    Command::new("sync").arg("--file-system").arg(project.path("")).status().unwrap();
    let started = Instant::now();
    let output = command.stdin(Stdio::null()).output().unwrap();
    let elapsed = started.elapsed();

    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    if matches!(way, Way::Preset) {
        assert!(project.refusals().is_empty() && !project.records(json!({"inspected": true})).is_empty());
        assert!(project.records(json!({"undated": true})).is_empty(), "the cut-off was not enforced");
    }
    project.remove();
    (elapsed.as_secs_f64() * 1000.0, mirror.served().iter().filter(|path| path.ends_with(job.ending)).count())
}
