//! A run from its first proof to its last record.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;
use tokio::runtime::Runtime;

use super::channel::wait_readable;
use super::error::{Context, Error};
use super::files::Watch;
use super::signals::{self, Signals};
use super::trust::Bundle;
use super::warden::Warden;
use super::{EXPIRED, Exit, Findings, Finished, Sandbox, UNAVAILABLE, killed_by};
use crate::audit::Why;
use crate::sandbox::probe::{Check, Report};
use crate::server::Server;

/// How often the guarded files are looked at.
const TICK: Duration = Duration::from_millis(100);

pub struct Supervisor<'a> {
    pub runtime: &'a Runtime,
    pub server: Server,
    pub warden: Warden,
    pub sandbox: Box<dyn Sandbox>,
    pub watch: Watch,
    pub signals: Signals,
    /// How many proofs have held.
    pub proofs: usize,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Phase {
    Before,
    During,
    After,
}

enum Ending {
    Exited(Exit),
    Expired,
}

impl Supervisor<'_> {
    pub fn run(
        mut self,
        trust: Option<Bundle>,
        ttl: Option<Duration>,
        reprove: Option<Duration>,
    ) -> Result<Finished, Error> {
        let (mut not_enforced, mut findings) = (Vec::new(), None);
        let ending = self.seal(trust).and_then(|unenforced| {
            not_enforced = unenforced;
            let ending = self.attend(ttl, reprove);
            self.sandbox.kill();
            let proof = self.prove(Phase::After);
            findings = self.search()?;
            ending.and_then(|ending| proof.map(|()| ending))
        });
        self.warden.dismiss();

        let plain = |status| Exit { status, key_press: None };
        let (Exit { status, key_press }, why, failure) = match ending {
            Ok(Ending::Exited(exit)) => (exit, Why::Exited, None),
            Ok(Ending::Expired) => (plain(EXPIRED), Why::Expired, None),
            Err(error) => (plain(UNAVAILABLE), Why::ProofFailed, Some(error.to_string())),
        };
        // Without a log this fails too, and `stop` reports it.
        let _ = self.record_sandbox("ended", json!({"status": status}));
        let (run, log, proofs) = (self.server.run_id().clone(), self.server.log_path(), self.proofs);
        let totals = self.runtime.block_on(self.server.stop(why)).context("the run's log is incomplete")?;
        Ok(Finished { run, status, why, log, totals, proofs, failure, not_enforced, findings, key_press })
    }

    /// Completes the sandbox and proves it. Returns what it does not enforce.
    fn seal(&mut self, trust: Option<Bundle>) -> Result<Vec<String>, Error> {
        self.warden.begin_proof(&self.server.proof_credentials());
        let bundle = trust.map(|trust| trust.text(self.server.ca_pem().as_deref())).transpose()?;
        let mut furnished = self.sandbox.furnish(bundle)?;
        furnished.description["not_enforced"] = json!(furnished.not_enforced);
        self.record_sandbox("sealed", furnished.description)?;
        self.finish_proof(Phase::Before, furnished.checks)?;
        Ok(furnished.not_enforced)
    }

    /// Starts the command, and stays with it until it must end.
    fn attend(&mut self, ttl: Option<Duration>, reprove: Option<Duration>) -> Result<Ending, Error> {
        if let Some(signal) = self.signals.take().into_iter().find(|&signal| signals::is_fatal(signal)) {
            return Ok(Ending::Exited(Exit { status: killed_by(signal as i32), key_press: None }));
        }
        let after = |wait: Option<Duration>| Instant::now().checked_add(wait?);
        let (expiry, mut next_proof) = (after(ttl), after(reprove));
        self.sandbox.start()?;
        loop {
            let is_due = |moment: Option<Instant>| moment.is_some_and(|moment| moment <= Instant::now());
            if is_due(expiry) {
                return Ok(Ending::Expired);
            }
            if is_due(next_proof) || !self.watch.is_intact() {
                self.prove(Phase::During)?;
                next_proof = after(reprove);
            }
            let waits = [expiry, next_proof]
                .into_iter()
                .flatten()
                .map(|moment| moment.saturating_duration_since(Instant::now()));
            wait_readable(
                self.sandbox.events().into_iter().chain([self.signals.as_fd()]),
                Some(waits.fold(TICK, Duration::min)),
            );
            for signal in self.signals.take() {
                self.sandbox.signal(signal);
            }
            if let Some(exit) = self.sandbox.advance()? {
                // The sandbox keeps the time too, in case outgate is suspended.
                return Ok(if is_due(expiry) { Ending::Expired } else { Ending::Exited(exit) });
            }
        }
    }

    fn prove(&mut self, phase: Phase) -> Result<(), Error> {
        self.warden.begin_proof(&self.server.proof_credentials());
        self.finish_proof(phase, Vec::new())
    }

    fn finish_proof(&mut self, phase: Phase, more: Vec<Check>) -> Result<(), Error> {
        let report = Report::new([self.warden.checks(), more, vec![self.watch.check()]].concat());
        self.record("probe", &json!({"phase": phase, "held": report.held, "checks": report.checks}))?;
        if report.held {
            self.proofs += 1;
            return Ok(());
        }
        let when = match phase {
            Phase::Before => "before the command, which did not run",
            Phase::During => "during the run, which was ended",
            Phase::After => "after the command",
        };
        let lines =
            report.failures().map(|check| format!("\n  {} {}: {}", check.status, check.name, check.detail));
        Err(Error::Unavailable(format!("the proof failed {when}:{}", lines.collect::<String>())))
    }

    fn search(&self) -> Result<Option<Findings>, Error> {
        let findings = self.sandbox.search();
        if let Some(findings) = &findings {
            self.record_sandbox("searched", json!(findings))?;
        }
        Ok(findings)
    }

    fn record_sandbox(&self, stage: &str, fields: serde_json::Value) -> Result<(), Error> {
        #[derive(Serialize)]
        struct Record<'a> {
            action: &'a str,
            stage: &'a str,
            #[serde(flatten)]
            fields: serde_json::Value,
        }
        self.record("control", &Record { action: "sandbox", stage, fields })
    }

    fn record(&self, event: &'static str, fields: &impl Serialize) -> Result<(), Error> {
        self.runtime.block_on(self.server.record(event, fields)).context("the log cannot be written")
    }
}
