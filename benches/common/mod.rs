//! What the benchmarks share. Each takes it in with `#[path = "../common/mod.rs"] mod common;`.
#![allow(dead_code, reason = "no benchmark uses all of it")]

pub mod control;
pub mod dns;
pub mod process;
pub mod seal;
pub mod table;
pub mod tls;
pub mod wire;

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

/// The binary to measure: `$OUTGATE`, or the one that cargo built beside the benchmark.
pub fn outgate() -> PathBuf {
    let path = std::env::var_os("OUTGATE").unwrap_or_else(|| env!("CARGO_BIN_EXE_outgate").into());
    std::path::absolute(&path).unwrap_or_else(|_| path.into())
}

/// Runs `body` under `cargo bench` only, since `cargo test --all-targets` starts benchmarks too.
/// The exit status is 1 if it gives `false`, and 2 if it could not measure.
pub fn main(body: impl FnOnce() -> io::Result<bool>) -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        eprintln!("nothing measured: use `cargo bench`, or pass --bench");
        return ExitCode::SUCCESS;
    }
    match body() {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

/// What a command prints, if it succeeds.
pub fn output(command: &mut Command) -> io::Result<String> {
    let output = command.output().map_err(|error| io::Error::other(format!("{command:?}: {error}")))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return Err(io::Error::other(format!("{command:?}: {}: {said}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn ensure(condition: bool, problem: &'static str) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::other(problem)) }
}

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
