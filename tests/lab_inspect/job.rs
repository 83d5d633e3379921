//! Scripts under `outgate exec`, run by the lab's user.

use std::path::PathBuf;
use std::process::Command;

use crate::support::lab::Lab;
use crate::support::*;

pub const SECRET: &str = "canary-7f3a9c51e2";

pub struct Job<'a> {
    lab: &'a Lab,
}

impl<'a> Job<'a> {
    /// Each of `entries` is the inside of one `inspect` entry's braces.
    pub fn new(lab: &'a Lab, entries: &[&str]) -> Self {
        Self::with(lab, "", entries)
    }

    /// `settings` are more top-level keys.
    pub fn with(lab: &'a Lab, settings: &str, entries: &[&str]) -> Self {
        lab.trust_ca();
        let entries: String = entries.iter().map(|entry| format!("      - {{{entry}}}\n")).collect();
        let job = Self { lab };
        job.write("policy.yaml", format!("{settings}\nenvironments:\n  job:\n    inspect:\n{entries}"));
        job
    }

    /// A path in the working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.user_home().join("work").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write(self.path(name), content);
        self.lab.give_to_user(self.path(""));
    }

    /// outgate, with [`SECRET`] in the variables that the policies read.
    pub fn outgate(&self) -> Command {
        let mut command = self.lab.as_user("outgate");
        command.envs(["REAL_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"].map(|name| (name, SECRET)));
        command.current_dir(self.path(""));
        command
    }

    pub fn exec(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.outgate();
        command.args(["exec", "--config", "policy.yaml", "--log-dir"]).arg(self.log_dir()).args(flags);
        command.args(["--", "sh", "-ec", &dedent(script)]);
        command
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Ran {
        self.exec(&[], script).run()
    }

    pub fn log_dir(&self) -> PathBuf {
        self.lab.user_home().join("log")
    }

    #[track_caller]
    pub fn assert_logged(&self, pattern: Value) {
        assert!(!log::records(&self.log_dir(), &pattern).is_empty(), "no {pattern} in the log");
    }
}
