//! A person at a terminal. The agents draw on the whole screen and ask the terminal questions, so it is a real one: tmux.

use std::thread;
use std::time::{Duration, Instant};

use super::desk::Desk;
use crate::support::*;

/// The agents are large programs, and slow to start on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Terminal<'a> {
    desk: &'a Desk<'a>,
}

impl<'a> Terminal<'a> {
    /// Runs a command line, and then shows its status. Keys go to the terminal that was opened last.
    pub fn open(desk: &'a Desk<'a>, line: &str) -> Self {
        let terminal = Self { desk };
        let line = format!("{line}; echo \"status $?.\"; exec sleep infinity");
        terminal.tmux(&["new-session", "-d", "-x", "120", "-y", "60", &line]);
        terminal
    }

    /// Waits until the screen shows `text`.
    #[track_caller]
    pub fn sees(&self, text: &str) -> &Self {
        self.wait(text, || {})
    }

    /// Presses `key` until the screen shows `text`. The agents drop a key that comes just after a question does.
    #[track_caller]
    pub fn presses_until(&self, key: &str, text: &str) -> &Self {
        self.wait(text, || drop(self.tmux(&["send-keys", key])))
    }

    #[track_caller]
    pub fn types(&self, text: &str) -> &Self {
        self.tmux(&["send-keys", "-l", text]);
        self.sees(text)
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    #[track_caller]
    fn wait(&self, text: &str, meanwhile: impl Fn()) -> &Self {
        let started = Instant::now();
        while !self.screen().contains(text) {
            assert!(started.elapsed() < PATIENCE, "no {text:?} on the screen:\n{}", self.screen());
            meanwhile();
            thread::sleep(Duration::from_millis(500));
        }
        self
    }

    fn tmux(&self, words: &[&str]) -> String {
        // Labs share /tmp, where tmux would find another test's server.
        let socket = self.desk.project().with_file_name("tmux");
        self.desk.command("tmux").arg("-S").arg(socket).arg("-u").args(words).run().success().stdout
    }
}
