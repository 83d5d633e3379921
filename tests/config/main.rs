//! Policies, lists and presets, and the commands `check`, `presets` and `import`, through the binary.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod check;
mod completions;
mod errors;
mod examples;
mod flags;
mod held;
mod import;
mod init;
mod limits;
mod presets;
mod registries;
mod saved;
mod squid;
mod stored;
mod values;

use std::path::PathBuf;
use std::process::Command;

use support::*;

/// A folder of files, in which commands run.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `policy.yaml`, whose text may be indented with the code.
    fn with_policy(policy: &str) -> Self {
        Self::new().file("policy.yaml", dedent(policy))
    }

    fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        write(self.path(name), content);
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `arguments` are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = outgate();
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).run()
    }

    #[track_caller]
    fn check(&self) -> Ran {
        self.run("check --config policy.yaml")
    }

    /// What `check --json` says of the first environment.
    #[track_caller]
    fn exposure(&self) -> Value {
        self.run("check --config policy.yaml --json").success().json()["environments"][0].take()
    }

    /// The parent proxy that `policy.yaml` sends an allowed target through.
    #[track_caller]
    fn parent_of(&self, target: &str) -> Value {
        self.run(&format!("explain {target} --config policy.yaml --json")).success().json()["parent"].take()
    }

    /// The reason that `policy.yaml` gives for a target.
    #[track_caller]
    fn reason(&self, target: &str) -> String {
        self.run(&format!("explain {target} --config policy.yaml --json")).json()["reason"]
            .as_str()
            .unwrap()
            .into()
    }
}

/// A policy whose one environment has `keys`, all on line 1.
fn environment(keys: &str) -> Folder {
    Folder::with_policy(&format!("environments: {{default: {{{keys}}}}}"))
}

/// One field of each object in a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}
