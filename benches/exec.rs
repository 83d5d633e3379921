//! What `outgate exec -- true` costs, both proofs included, beside the two things that it stands in for:
//! `unshare -rn true`, and one curl through an outgate that is already running.
//! Then the same in a large repository and a large home, and what a captured tunnel costs, beside a CONNECT in a sandbox without capture.
//!
//! `cargo bench --bench exec [-- start-up | large | capture]`, as root: it runs in a lab. $OUTGATE_BASELINE names an earlier
//! build, whose start-up is timed too.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "common/mod.rs"]
mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use common::process::Family;
use common::table::{figure, median, print};
use support::lab::{self, Lab};
use support::{Hello, Response, json, log};

const ROUNDS: usize = 200;
const WARM_UP: usize = 5;
/// The kernel takes a network namespace apart in the background, which must not be charged to the next command.
const SETTLE: Duration = Duration::from_millis(50);
/// The most that `exec` may take, as a multiple of the other two together.
const GOAL: f64 = 3.0;
/// The most that it may take, as a multiple of the baseline's time.
const BASELINE_GOAL: f64 = 1.5;
const HOST: &str = "ok.example.test";

/// Each way in gets this many turns at each load.
const TURNS: usize = 7;
const TURN: Duration = Duration::from_secs(1);
/// The most CPU that outgate may spend on a captured tunnel, as a multiple of a CONNECT's.
const TUNNEL_GOAL: f64 = 1.2;
const BULK_GOAL: f64 = 1.1;
/// What a client sends after its hello, to ask for one byte or for bytes without end.
const ONE_BYTE: u8 = b'1';
const ENDLESS: u8 = b'*';

/// It says whether its goals were met.
type Part = fn(&Lab) -> bool;

fn main() -> ExitCode {
    let has = |word: &str| env::args().any(|argument| argument == word);
    if has("--client") {
        run_client();
        return ExitCode::SUCCESS;
    }
    common::main(|| {
        lab::main(&["curl", "git"], |lab| {
            let parts: [(&str, Part); 3] = [("start-up", start_up), ("large", large), ("capture", capture)];
            let runs_all = !parts.iter().any(|(name, _)| has(name));
            if let Some(baseline) = env::var_os("OUTGATE_BASELINE") {
                fs::copy(baseline, lab.path("bin/baseline")).unwrap();
            }
            let chosen = parts.iter().filter(|(name, _)| runs_all || has(name));
            let missed = chosen.filter(|(_, part)| !part(lab)).count();
            assert_eq!(missed, 0, "a goal was missed");
        });
        Ok(true)
    })
}

fn start_up(lab: &Lab) -> bool {
    // Plain HTTP, which makes curl as quick as it gets, and the goal as hard.
    let origin = lab.http(HOST, |_| Response::ok("hello"));
    let proxy = lab.proxy(&format!("environments: {{default: {{allow: [{HOST}]}}}}")).start();
    let as_user = |line: String| {
        let mut words = line.split(' ');
        let mut command = in_project(lab, words.next().unwrap());
        command.args(words).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let mut commands = vec![
        ("`unshare -rn true`", as_user("unshare -rn true".into())),
        ("curl through a running outgate", as_user(format!("curl -sf -x {} http://{HOST}/", proxy.url()))),
        ("`outgate exec -- true`", as_user(format!("outgate exec --allow {HOST} -- true"))),
        (
            "The same with `--no-capture`",
            as_user(format!("outgate exec --allow {HOST} --no-capture -- true")),
        ),
    ];

    if lab.path("bin/baseline").exists() {
        commands.push((
            "The baseline's `exec -- true`",
            as_user(format!("baseline exec --allow {HOST} -- true")),
        ));
    }

    let mut times = vec![Vec::new(); commands.len()];
    for round in 0..WARM_UP + ROUNDS {
        for ((_, command), times) in commands.iter_mut().zip(&mut times) {
            let milliseconds = time(command);
            times.extend((round >= WARM_UP).then_some(milliseconds));
        }
    }
    let proofs =
        log::records(&lab.user_home().join(".local/state/outgate"), &json!({"event": "probe", "held": true}));
    assert_eq!(
        (proofs.len(), origin.requests().len()),
        (2 * (commands.len() - 2) * (WARM_UP + ROUNDS), WARM_UP + ROUNDS)
    );

    let mut rows = vec![["Command", "Median, ms", "90th percentile, ms"].map(String::from).to_vec()];
    for ((name, _), times) in commands.iter().zip(&mut times) {
        times.sort_by(f64::total_cmp);
        rows.push(vec![(*name).into(), figure(median(times).unwrap()), figure(times[ROUNDS * 9 / 10])]);
    }
    print(&rows);
    let medians: Vec<_> = times.iter().map(|times| median(times).unwrap()).collect();
    let (unshare, curl, exec) = (medians[0], medians[1], medians[2]);
    let ratio = exec / (unshare + curl);
    let machine = common::process::machine().unwrap();
    println!("`exec` takes {ratio:.2} times as long as the other two together; the goal is at most {GOAL}.");
    println!("{ROUNDS} runs of each, as a user who is not root, on {machine}.");
    let of_baseline = medians.get(4).map(|baseline| exec / baseline);
    if let Some(ratio) = of_baseline {
        println!("It takes {ratio:.2} times as long as the baseline; the goal is at most {BASELINE_GOAL}.");
    }
    ratio <= GOAL && of_baseline.is_none_or(|ratio| ratio <= BASELINE_GOAL)
}

/// A repository of 100,000 files and a home of 300,000, each in folders of about the size that real ones have.
fn large(lab: &Lab) -> bool {
    let home = lab.user_home();
    let repository = home.join("large");
    fill(&repository, 100_000);
    for number in 0..30 {
        fill(&home.join(format!("{}folder-{number}", if number % 2 == 0 { "." } else { "" })), 10_000);
    }
    let settings = [
        (".gitconfig", "[user]\nname = Lab User\nemail = user@example.test\n"),
        (".npmrc", "ignore-scripts=true\n//npm.example.test/:_authToken=made-up\n"),
        (".ssh/id_ed25519", "made up"),
        (".bashrc", ""),
        ("large/.vscode/settings.json", "{}"),
    ];
    settings.iter().for_each(|(name, text)| drop(support::write(home.join(name), text)));
    lab.give_to_user(&home);
    let in_repository = |program: &str| {
        let mut command = lab.as_user(program);
        command.current_dir(&repository).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    time(
        in_repository("sh")
            .args(["-ec", "git init; git add .; git -c gc.auto=0 commit -m first; git gc; sync"]),
    );

    let programs = ["outgate", "baseline"].into_iter().filter(|name| lab.path("bin").join(name).exists());
    let mut commands: Vec<_> = programs.map(|name| (name, in_repository(name), Vec::new())).collect();
    commands.iter_mut().for_each(|(_, command, _)| _ = command.args(["exec", "--allow", HOST, "--", "true"]));
    for _ in 0..=ROUNDS {
        commands.iter_mut().for_each(|(_, command, times)| times.push(time(command)));
    }
    let mut rows =
        vec![["Build", "First run, ms", "Median, ms", "90th percentile, ms"].map(String::from).to_vec()];
    let mut medians = Vec::new();
    for (name, _, times) in &mut commands {
        let first = times.remove(0);
        times.sort_by(f64::total_cmp);
        medians.extend(median(times));
        rows.push(vec![
            (*name).into(),
            figure(first),
            figure(median(times).unwrap()),
            figure(times[ROUNDS * 9 / 10]),
        ]);
    }
    print(&rows);
    let ratio = medians.get(1).map(|baseline| medians[0] / baseline);
    if let Some(ratio) = ratio {
        println!("It takes {ratio:.2} times as long as the baseline; the goal is at most {BASELINE_GOAL}.");
    }
    ratio.is_none_or(|ratio| ratio <= BASELINE_GOAL)
}

/// Every folder has 15 files, as the Linux source has on average, and all but the deepest have six subfolders.
fn fill(root: &Path, files: usize) {
    const FILES: usize = 15;
    const SUBFOLDERS: usize = 6;
    let mut folders = vec![root.to_owned()];
    for number in 0..files {
        let folder = number / FILES;
        if folder == folders.len() {
            folders.push(folders[(folder - 1) / SUBFOLDERS].join(format!("module-{folder}")));
        }
        support::write(folders[folder].join(format!("source-{number}.c")), (number % 1000).to_string());
    }
}

/// `exec` does not start in the home itself.
fn in_project(lab: &Lab, program: &str) -> Command {
    let project = lab.user_home().join("project");
    fs::create_dir_all(&project).unwrap();
    lab.give_to_user(&project);
    let mut command = lab.as_user(program);
    command.current_dir(project);
    command
}

fn time(command: &mut Command) -> f64 {
    std::thread::sleep(SETTLE);
    let started = Instant::now();
    let status = command.status().unwrap();
    let elapsed = started.elapsed();
    assert!(status.success(), "{command:?}: {status}");
    elapsed.as_secs_f64() * 1000.0
}

fn capture(lab: &Lab) -> bool {
    let origin = lab.in_world(|| TcpListener::bind((lab.name(HOST), 443)).unwrap());
    thread::spawn(move || origin.incoming().flatten().for_each(|stream| _ = answer(stream)));
    fs::copy(env::current_exe().unwrap(), lab.path("bin/client")).unwrap();
    let policy =
        format!("environments: {{default: {{allow: [{HOST}], limits: {{requests_per_second: 1000000}}}}}}");
    lab.write("policy.yaml", policy);

    let mut sandboxes = [Sandbox::start(lab, &["--no-capture"]), Sandbox::start(lab, &[])];
    let loads = [
        ("CONNECT, a tunnel", 0, "connect tunnels"),
        ("Captured, a tunnel", 1, "captured tunnels"),
        ("Captured, a tunnel after a look-up of its own", 1, "looked-up tunnels"),
        ("CONNECT, a MB", 0, "connect bulk"),
        ("Captured, a MB", 1, "captured bulk"),
    ];
    let mut samples = loads.map(|_| (Vec::new(), Vec::new()));
    for _ in 0..TURNS {
        for ((_, sandbox, order), (cpu, rate)) in loads.iter().zip(&mut samples) {
            let (seconds, done) = sandboxes[*sandbox].measure(order);
            cpu.push(seconds * 1e6 / done);
            rate.push(done / TURN.as_secs_f64());
        }
    }
    sandboxes.into_iter().for_each(Sandbox::finish);

    let medians = samples.map(|(cpu, rate)| (median(&cpu).unwrap(), median(&rate).unwrap()));
    let mut rows = vec![["Load", "outgate's CPU, µs", "Each second"].map(String::from).to_vec()];
    for ((name, ..), (cpu, rate)) in loads.iter().zip(medians) {
        rows.push(vec![(*name).into(), figure(cpu), figure(rate)]);
    }
    print(&rows);
    let [connect, captured, _, connect_bulk, captured_bulk] = medians.map(|(cpu, _)| cpu);
    let (tunnel, bulk) = (captured / connect, captured_bulk / connect_bulk);
    println!("A captured tunnel takes {tunnel:.2} times a CONNECT's CPU; the goal is at most {TUNNEL_GOAL}.");
    println!("Its bulk takes {bulk:.2} times as much; the goal is at most {BULK_GOAL}.");
    println!("Medians of {TURNS} turns, with one client, on {}.", common::process::machine().unwrap());
    tunnel <= TUNNEL_GOAL && bulk <= BULK_GOAL
}

/// `outgate exec`, with this program inside as a client that takes orders.
struct Sandbox(Child);

impl Sandbox {
    fn start(lab: &Lab, flags: &[&str]) -> Self {
        let mut command = in_project(lab, "outgate");
        command.arg("exec").arg("--config").arg(lab.path("policy.yaml")).args(flags);
        command.args(["--", "client", "--client"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut sandbox = Self(command.stderr(Stdio::null()).spawn().unwrap());
        sandbox.measure("connect tunnels");
        sandbox
    }

    /// The CPU seconds that outgate spent on one turn, and how many tunnels or MB the client got.
    fn measure(&mut self, order: &str) -> (f64, f64) {
        let outgate = Family::alone(self.0.id());
        let before = outgate.cpu_seconds().unwrap();
        writeln!(self.0.stdin.as_mut().unwrap(), "{order}").unwrap();
        let done = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().expect("the client failed");
        (outgate.cpu_seconds().unwrap() - before, done.unwrap().parse().unwrap())
    }

    fn finish(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

fn run_client() {
    let hello = Hello::new(HOST).bytes();
    let look_up = || (HOST, 443).to_socket_addrs().unwrap().next().unwrap();
    for order in io::stdin().lines().map(Result::unwrap) {
        let (way, load) = order.split_once(' ').unwrap();
        let known = (way == "captured").then(look_up);
        let open = |request: u8| {
            let mut stream = match way {
                "connect" => connect(),
                _ => TcpStream::connect(known.unwrap_or_else(look_up)).unwrap(),
            };
            stream.write_all(&[&hello[..], &[request]].concat()).unwrap();
            stream
        };
        let (started, mut done) = (Instant::now(), 0.0);
        let (mut endless, mut buffer) = ((load == "bulk").then(|| open(ENDLESS)), vec![0; 1_000_000]);
        while started.elapsed() < TURN {
            match &mut endless {
                Some(stream) => stream.read_exact(&mut buffer).unwrap(),
                None => open(ONE_BYTE).read_exact(&mut buffer[..1]).unwrap(),
            }
            assert_eq!(buffer[0], ONE_BYTE, "the origin did not answer");
            done += 1.0;
        }
        println!("{done}");
    }
}

fn connect() -> TcpStream {
    const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";
    let mut stream = TcpStream::connect(SocketAddr::from(([127, 0, 0, 1], 3128))).unwrap();
    stream.write_all(format!("CONNECT {HOST}:443 HTTP/1.1\r\nHost: {HOST}:443\r\n\r\n").as_bytes()).unwrap();
    let mut reply = [0; ESTABLISHED.len()];
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(reply, ESTABLISHED);
    stream
}

/// The origin's side of one tunnel.
fn answer(mut stream: TcpStream) -> io::Result<()> {
    let mut request = vec![0; Hello::new(HOST).bytes().len() + 1];
    stream.read_exact(&mut request)?;
    if request.last() == Some(&ONE_BYTE) {
        return stream.write_all(&[ONE_BYTE]);
    }
    let block = vec![ONE_BYTE; 1 << 18];
    loop {
        stream.write_all(&block)?;
    }
}
