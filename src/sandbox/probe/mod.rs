//! Proving, from inside a sandbox, that the proxy is the only way out.
//!
//! Packets go only to the proxy, to the targets that the user names, and to the servers in resolv.conf.

#![expect(clippy::disallowed_methods, reason = "the probe's job is to try connections")]

pub mod dns;
#[cfg(target_os = "linux")]
mod netlink;
pub mod privileges;
pub mod proxy;
pub mod ranges;
mod routes;
mod target;

use std::fmt;
use std::net::SocketAddr;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::Target;
use proxy::ProxyUrl;
use ranges::Acceptance;

/// What to try.
pub struct Probe {
    pub proxy: ProxyUrl,
    pub allowed: Target,
    pub targets: Vec<SocketAddr>,
    pub accepted: Vec<Acceptance>,
    /// How long a target or a name server may stay silent before it counts as blocked.
    pub patience: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub held: bool,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Held,
    Open,
    Unproven,
    /// Unproven, and the user has said that this will do.
    Accepted,
    Note,
}

impl Probe {
    pub fn run(&self) -> Report {
        let mut checks = proxy::checks(&self.proxy, &self.allowed);
        let servers = dns::servers();
        // A firewall that drops packets makes each attempt wait, so they all wait together.
        let (attempts, answers) = thread::scope(|scope| {
            let attempts: Vec<_> = self
                .targets
                .iter()
                .map(|&to| scope.spawn(move || target::attempt(to, self.patience)))
                .collect();
            let answers: Vec<_> = (servers.iter().flatten())
                .map(|&server| scope.spawn(move || dns::ask(server, &self.allowed.host, self.patience)))
                .collect();
            (join(attempts), join(answers))
        });
        checks.extend(routes::checks(&attempts, &self.accepted));
        checks.extend(attempts.iter().map(target::Attempt::check));
        checks.push(dns::check(servers.map(|_| answers)));
        checks.push(privileges::capabilities("self"));
        checks.extend(privileges::sockets());
        Report::new(checks)
    }
}

/// The route checks alone, with nothing tried and nothing accepted.
pub fn route_checks() -> Vec<Check> {
    routes::checks(&[], &[])
}

impl Report {
    pub fn new(checks: Vec<Check>) -> Self {
        Self { held: !checks.iter().any(|check| check.status.fails()), checks }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.status.fails())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        for Check { name, status, detail } in &self.checks {
            writeln!(f, "{status:8}  {name:width$}  {detail}")?;
        }
        let count = |status| self.checks.iter().filter(|check| check.status == status).count();
        match (count(Status::Open), count(Status::Unproven), count(Status::Accepted)) {
            (0, 0, 0) => writeln!(f, "The boundary held."),
            (0, 0, accepted) => writeln!(f, "The boundary held, with {accepted} accepted without proof."),
            (open, unproven, _) => {
                writeln!(f, "The boundary is not proven: {open} open, {unproven} unproven.")
            }
        }
    }
}

impl Status {
    pub fn check(self, name: impl Into<String>, detail: impl Into<String>) -> Check {
        Check { name: name.into(), status: self, detail: detail.into() }
    }

    fn fails(self) -> bool {
        matches!(self, Self::Open | Self::Unproven)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Held => "held",
            Self::Open => "open",
            Self::Unproven => "unproven",
            Self::Accepted => "accepted",
            Self::Note => "note",
        })
    }
}

fn join<T>(threads: Vec<ScopedJoinHandle<'_, T>>) -> Vec<T> {
    let finish = |thread: ScopedJoinHandle<'_, T>| {
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    };
    threads.into_iter().map(finish).collect()
}

fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
