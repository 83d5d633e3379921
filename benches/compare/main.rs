//! Compares outgate with other proxies in a sealed namespace. `docs/internals/performance.md` gives the
//! method.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/support/mod.rs"]
mod support;

mod beside;
mod load;
mod origin;
mod proxies;
mod report;
mod sample;
mod traffic;
mod workloads;

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};

use common::{process, seal};
use proxies::Proxy;
use report::Results;
use sample::Bench;
use workloads::WORKLOADS;

/// Compares outgate with other proxies, and prints Markdown. Needs root and two cores.
///
/// $OUTGATE, $BASELINE, $HAPROXY, $TINYPROXY and $SQUID name other binaries. The exit status is 1 if
/// any operation failed.
#[derive(Parser)]
struct Options {
    /// Only these proxies [default: all that are installed]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Proxy>,
    /// Only these workloads [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|w| w.name)))]
    workloads: Vec<String>,
    /// Samples for each figure
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The length of one sample
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// A folder on a real disk, for the `disk` workloads
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    disk: PathBuf,
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    common::main(|| compare(&options))
}

fn compare(options: &Options) -> io::Result<bool> {
    let duration = Duration::try_from_secs_f64(options.seconds).map_err(io::Error::other)?;
    let sealed = seal::enter()?;
    let (proxies, versions) = installed(&options.only)?;
    let &[load_core, proxy_core, ..] = process::cores()?.as_slice() else {
        return Err(io::Error::other("two cores are needed"));
    };
    // The origin's threads inherit this.
    let own_id = std::process::id().to_string();
    common::output(Command::new("taskset").args(["--cpu-list", "--pid", &load_core.to_string(), &own_id]))?;
    let origin_root = origin::start(sealed)?;
    let bench =
        Bench { sealed, load_core, proxy_core, duration, disk: options.disk.canonicalize()?, origin_root };

    let runtime = common::runtime()?;
    let mut results = Results::default();
    let mut failures = Vec::new();
    // A round covers every workload, so that a machine that drifts affects them all alike.
    for round in 0..options.rounds {
        for workload in WORKLOADS {
            if !options.workloads.is_empty() && !options.workloads.iter().any(|name| name == workload.name) {
                continue;
            }
            eprintln!("round {}: {}", round + 1, workload.name);
            let turns = workload.proxies.iter().cycle().skip(round).take(workload.proxies.len());
            for &proxy in turns.filter(|proxy| proxies.contains(proxy)) {
                match runtime.block_on(bench.sample(proxy, workload)) {
                    Ok(sample) => results.add(workload.name, proxy, sample),
                    Err(error) => failures.push(format!("`{}`, {}: {error}", workload.name, proxy.name())),
                }
            }
        }
    }

    let (machine, versions) = (process::machine()?, versions.join(", "));
    println!("{machine}. {versions}. {} rounds of {} s.\n", options.rounds, options.seconds);
    results.print(&proxies);
    for failure in &failures {
        println!("- FAILED: {failure}");
    }
    Ok(failures.is_empty())
}

/// The proxies to measure, and their versions. A missing peer is an error only if it was asked for.
fn installed(only: &[Proxy]) -> io::Result<(Vec<Proxy>, Vec<String>)> {
    let (mut proxies, mut versions) = (Vec::new(), Vec::new());
    for &proxy in if only.is_empty() { Proxy::value_variants() } else { only } {
        match proxy.version() {
            Ok(version) => {
                if proxy != Proxy::SquidDstdomain || !proxies.contains(&Proxy::Squid) {
                    versions.push(format!("{} {version}", proxy.name()));
                }
                proxies.push(proxy);
            }
            Err(error) if only.is_empty() && proxy != Proxy::Outgate => {
                eprintln!("skipping {}: {error}", proxy.name());
            }
            Err(error) => return Err(error),
        }
    }
    Ok((proxies, versions))
}
