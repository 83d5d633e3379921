//! A working folder from which a test runs `outgate exec`.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::support::lab::Lab;
use crate::support::*;

pub const ALLOWED: &str = "ok.example.test";
pub const ALLOW: &str = "--allow ok.example.test";

pub struct Job<'a> {
    pub lab: &'a Lab,
    pub is_root: bool,
    /// For every command.
    pub variables: Vec<(&'static str, &'static str)>,
    /// It holds `home`, `logs` and the working folder, `work`.
    base: PathBuf,
}

impl<'a> Job<'a> {
    pub fn of_root(lab: &'a Lab) -> Self {
        Self::new(lab, true)
    }

    pub fn of_user(lab: &'a Lab) -> Self {
        Self::new(lab, false)
    }

    pub fn both(lab: &'a Lab) -> [Self; 2] {
        [Self::of_root(lab), Self::of_user(lab)]
    }

    fn new(lab: &'a Lab, is_root: bool) -> Self {
        let base = tempfile::Builder::new().prefix("job-").tempdir_in("/run").unwrap().keep();
        let job = Self { lab, is_root, variables: Vec::new(), base };
        for folder in ["work", "home", "logs"] {
            fs::create_dir(job.base.join(folder)).unwrap();
        }
        job.hand_over();
        job
    }

    /// Relative to the working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.base.join("work").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write(self.path(name), content);
        self.hand_over();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Gives the job's user whatever the test has made.
    pub fn hand_over(&self) {
        if !self.is_root {
            self.lab.give_to_user(&self.base);
        }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = if self.is_root { Command::new(program) } else { self.lab.as_user(program) };
        command.current_dir(self.base.join("work")).env("HOME", self.base.join("home"));
        command.env("XDG_STATE_HOME", self.base.join("logs")).envs(self.variables.clone());
        command
    }

    /// `outgate exec FLAGS -- sh -ec SCRIPT`.
    pub fn exec(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command("outgate");
        command.arg("exec").args(flags.split_whitespace()).args(["--", "sh", "-ec", script]);
        command
    }

    #[track_caller]
    pub fn inside(&self, flags: &str, script: &str) -> Ran {
        self.exec(flags, script).run()
    }

    #[track_caller]
    pub fn outside(&self, script: &str) -> Ran {
        self.command("sh").args(["-ec", script]).run()
    }

    /// Asserts that `attempt` fails in the sandbox, and then that it works outside.
    #[track_caller]
    pub fn assert_stopped(&self, flags: &str, attempt: &str) {
        self.assert_fails_inside(flags, attempt);
        self.outside(attempt).success();
    }

    #[track_caller]
    pub fn assert_fails_inside(&self, flags: &str, attempt: &str) {
        let mut command = self.exec(flags, r#"if sh -ec "$0"; then echo worked; else echo stopped; fi"#);
        let ran = command.arg(attempt).run().success();
        assert!(ran.stdout.ends_with("stopped\n"), "{ran}");
    }

    /// Starts `command`, whose script must make the file `started`, and waits for that.
    pub fn start(&self, mut command: Command) -> Child {
        let _ = fs::remove_file(self.path("started"));
        let mut child = command.stdin(Stdio::null()).spawn().unwrap();
        wait_until("the command to start", || {
            let ended = child.try_wait().unwrap();
            self.path("started").exists() || ended.is_some_and(|status| panic!("it ended first: {status}"))
        });
        child
    }

    pub fn log_folder(&self) -> PathBuf {
        self.base.join("logs/outgate")
    }

    pub fn records(&self, pattern: Value) -> Vec<Value> {
        log::records(&self.log_folder(), &pattern)
    }

    /// Each proof of `run`, as `before: true`.
    pub fn proofs(&self, run: &str) -> Vec<String> {
        let records = self.records(json!({"run": run, "event": "probe"}));
        records
            .iter()
            .map(|proof| format!("{}: {}", proof["phase"].as_str().unwrap(), proof["held"]))
            .collect()
    }
}

pub fn finish(child: &mut Child) -> ExitStatus {
    wait_for("the process to end", || child.try_wait().unwrap())
}

pub fn signal(child: &Child, signal: Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// The ids of the lab's processes that have exactly these arguments.
pub fn processes(arguments: &[&str]) -> Vec<String> {
    let wanted = arguments.join("\0") + "\0";
    let matches = |entry: &fs::DirEntry| {
        fs::read(entry.path().join("cmdline")).is_ok_and(|found| found == wanted.as_bytes())
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(matches)
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}
