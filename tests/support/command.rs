//! Running outgate and other programs to their end.
//!
//! ```ignore
//! let verdict = outgate().args(["explain", "a.test", "--allow", "a.test", "--json"]).run().success().json();
//! outgate().args(["log", "verify", "-"]).run_with_input("{}").exits(1).says("line 1");
//! ```

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

/// The binary under test. `.ci/cross` names one that was built for another processor.
pub const OUTGATE: &str = match option_env!("OUTGATE_UNDER_TEST") {
    Some(other) => other,
    None => env!("CARGO_BIN_EXE_outgate"),
};

/// Compilers and container engines are slow on a busy machine.
const COMMAND_PATIENCE: Duration = Duration::from_secs(300);

pub const NO_REGISTRIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/no_registries.json");

/// The binary under test, without the caller's proxy settings.
pub fn outgate() -> Command {
    let mut command = Command::new(OUTGATE);
    without_proxy_variables(&mut command);
    // The caller's own saved set-up and held changes stay out of the tests.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    command.env("XDG_CONFIG_HOME", folder.join("config")).env("XDG_STATE_HOME", folder.join("state"));
    // A search would send this machine's package managers to their real registries.
    command.env("OUTGATE_REGISTRIES", NO_REGISTRIES);
    command
}

pub fn without_proxy_variables(command: &mut Command) {
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
}

/// Runs a command to its end, and kills it if that takes too long.
pub trait Run {
    fn run_within(&mut self, patience: Duration, input: &[u8]) -> Ran;

    #[track_caller]
    fn run_with_input(&mut self, input: impl AsRef<[u8]>) -> Ran {
        self.run_within(COMMAND_PATIENCE, input.as_ref())
    }

    #[track_caller]
    fn run(&mut self) -> Ran {
        self.run_with_input("")
    }
}

/// A finished command. Its assertions chain, and show all the output when they fail.
#[derive(Clone)]
pub struct Ran {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Run for Command {
    #[track_caller]
    fn run_within(&mut self, patience: Duration, input: &[u8]) -> Ran {
        // Files, since a daemon that the command leaves behind would hold a pipe open.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdin(Stdio::piped()).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let mut child = match self.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot run the program {:?}: {error}", self.get_program()),
        };
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));

        let started = Instant::now();
        let mut pause = Duration::from_millis(1);
        while child.try_wait().unwrap().is_none() && started.elapsed() < patience {
            thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
        let finished = child.try_wait().unwrap().is_some();
        child.kill().ok();
        let status = child.wait().unwrap();
        let ran = Ran { command: format!("{self:?}"), status, stdout: text(stdout), stderr: text(stderr) };
        assert!(finished, "the command did not finish: {ran}");
        ran
    }
}

impl Ran {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn failure(self) -> Self {
        assert!(!self.status.success(), "expected a failure: {self}");
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}: {self}");
        self
    }

    /// Asserts that standard output or standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.output().contains(text), "expected {text:?} in the output: {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.output().contains(text), "did not expect {text:?} in the output: {self}");
        self
    }

    /// Standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("standard output is not JSON ({error}): {self}"),
        }
    }

    /// Standard output, then standard error.
    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n--- stdout\n{}--- stderr\n{}", self.command, self.status, self.stdout, self.stderr)
    }
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
