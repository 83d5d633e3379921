//! `outgate keygen` and `outgate log`, through the binary.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod collected;
mod counted;
mod export;
mod folder;
mod keys;
mod live;
mod packages;
mod policies;
mod prune;
mod reports;
mod show;
mod subscribers;
mod unenforced;
mod verify;
mod writer;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use outgate::audit::keys::SigningKey;
use serde_json::Value;
use support::{Ran, Run, outgate, write};

/// A temporary folder in which commands run.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With one file, `log.jsonl`.
    fn with(log: impl AsRef<[u8]>) -> Self {
        let desk = Self::new();
        desk.write("log.jsonl", log);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        write(self.path(name), content);
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Makes NAME and NAME.pub.
    fn key(&self, name: &str) -> Arc<SigningKey> {
        self.run(&format!("keygen {name}")).success();
        Arc::new(SigningKey::load(&self.path(name)).unwrap())
    }

    /// The arguments are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = outgate();
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).run()
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).success().json()
    }

    /// What a command prints to a terminal on both its outputs.
    fn on_terminal(&self, arguments: &str) -> String {
        let terminal = rustix_openpty::openpty(None, None).unwrap();
        let mut command = self.command(arguments);
        command.env_remove("NO_COLOR").env("TERM", "xterm");
        let mut child =
            command.stdout(terminal.user.try_clone().unwrap()).stderr(terminal.user).spawn().unwrap();
        drop(command);
        let mut shown = Vec::new();
        // The end of a terminal's output reads as an error.
        let _ = std::io::Read::read_to_end(&mut std::fs::File::from(terminal.controller), &mut shown);
        assert!(child.wait().unwrap().success());
        String::from_utf8(shown).unwrap()
    }
}

/// One field of each element of an array.
fn each(array: &Value, field: &str) -> Value {
    array.as_array().unwrap().iter().map(|element| element[field].clone()).collect()
}
