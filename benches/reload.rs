//! Shows what a reload costs in memory when every live run must record a long list.
//!
//! `cargo bench --bench reload` fails if the peak is twice the level before the reload, or more.
//! It sends no traffic, and writes about 600 MB of log to a temporary folder. `-- --quick` starts a tenth of the runs.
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
    use common::process::{self, Family};
    use common::table::{self, figure};
    use support::*;

    const NAMES: usize = 10_000;
    let runs = if std::env::args().any(|argument| argument == "--quick") { 50 } else { 500 };
    let list = |names: usize| String::from_iter((0..names).map(|n| format!("host{n}.example.test\n")));

    common::main(|| {
        let policy = "environments: {default: {clients: [], allowlists: [allow.txt]}}";
        let proxy = Proxy::with(policy).file("allow.txt", list(NAMES)).start();
        (0..runs).for_each(|_| drop(proxy.start_run(json!({"env": "default"}))));

        let memory = Family::alone(proxy.pid());
        memory.reset_peak()?;
        let before = memory.peak_kib()? / 1024.0;
        write(proxy.path("allow.txt"), list(NAMES + 1));
        let started = std::time::Instant::now();
        proxy.control(&["reload"]).success();
        let (seconds, peak) = (started.elapsed().as_secs_f64(), memory.peak_kib()? / 1024.0);

        let head = ["Names", "Live runs", "Before, MiB", "Peak, MiB", "Growth", "Reload, s"];
        let row = [NAMES as f64, runs as f64, before, peak, peak / before, seconds];
        table::print(&[head.map(String::from).to_vec(), row.map(figure).to_vec()]);
        println!("Resident memory. {}", process::machine()?);
        Ok(peak < 2.0 * before)
    })
}
