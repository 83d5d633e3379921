//! A run from its first proof to its last record.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde::Serialize;
use serde_json::json;
use tokio::runtime::Runtime;

use super::error::{Context, Error};
use super::files::Watch;
use super::held::{Kind, Settled, Shield};
use super::netns_helper::NetnsHelper;
use super::network::Services;
use super::panics;
use super::sandbox::{EXPIRED, Exit, Sandbox, TRIPPED, killed_by};
use super::search::Findings;
use super::signals::{self, Signals};
use super::terminal;
use super::trust::Bundle;
use crate::audit::record::Phase;
use crate::audit::{Action, Event, Totals, Why};
use crate::policy::Tripwire;
use crate::sandbox::UNAVAILABLE;
use crate::sandbox::probe::{Check, Report, Status};
use crate::server::Server;
use crate::state::Withheld;
use crate::wire::RunId;

/// How often the guarded files, and whether the run was stopped, are looked at.
const TICK: Duration = Duration::from_millis(100);

/// How a run went.
#[derive(Serialize)]
pub struct Finished {
    pub run: RunId,
    pub status: u8,
    pub why: Why,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tripwire: Option<Tripwire>,
    pub log: Option<PathBuf>,
    pub totals: Totals,
    /// How many proofs held.
    pub proofs: usize,
    /// What stopped the sandbox from starting or holding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    pub not_enforced: Vec<String>,
    /// What the sandbox kept the command from doing, and the remedy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hints: Vec<String>,
    /// The changes that wait for `outgate review`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<HeldChange>,
    /// The versions that package rules kept out, one for each package.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Withheld>,
    /// What looked like work, and went with the sandbox.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub thrown_away: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<Findings>,
    /// The key press that ended the command. See [`Finished::pass_on_key_press`].
    #[serde(skip)]
    key_press: Option<Signal>,
}

#[derive(Serialize)]
pub struct HeldChange {
    pub path: String,
    pub change: Kind,
    /// Git tracks the path, or may, and so takes it for deleted.
    pub missed_by_git: bool,
}

impl Finished {
    /// While the command gets the keys, Ctrl-C reaches it alone. If that ended it, the script or
    /// pipeline that outgate is part of must get the signal too, as it would without outgate.
    pub fn pass_on_key_press(&self) {
        if let Some(signal) = self.key_press {
            signals::die_with_group(signal);
        } else if self.status == killed_by(libc::SIGINT) {
            signals::die_if_interrupted();
        }
    }
}

pub struct Supervisor<'a> {
    pub runtime: &'a Runtime,
    pub server: Server,
    pub services: Services,
    pub helper: NetnsHelper,
    pub sandbox: Box<dyn Sandbox>,
    /// It comes after the sandbox, which must be gone when it is dropped.
    pub shield: Shield,
    pub watch: Watch,
    pub signals: Signals,
    /// How many proofs have held.
    pub proofs: usize,
}

impl Supervisor<'_> {
    pub fn run(
        mut self,
        trust: Bundle,
        ttl: Option<Duration>,
        reprove: Option<Duration>,
    ) -> Result<Finished, Error> {
        let mut not_enforced = Vec::new();
        let mut findings = None;
        let mut settled = Settled::default();
        let ending = self.set_up(trust).and_then(|unenforced| {
            not_enforced = unenforced;
            let ending = self.run_command(ttl, reprove);
            self.sandbox.kill();
            self.helper.begin_proof(&self.server.proof_credentials());
            let settling = self.shield.settle().map(|left| settled = left).context(
                "the command left something that may run by itself, and that could not be held; remove it before \
                 you use git, a shell or an editor there",
            );
            let proof = self.finish_proof(Phase::After, Vec::new());
            if !settled.held.is_empty() {
                // The command chose the paths, so the log has only their number.
                self.record_sandbox("held", json!({"changes": settled.held.len()}))?;
            }
            self.runtime.block_on(panics::unless_stuck(self.services.stop()))?.context("the log cannot be written")?;
            findings = self.sandbox.search();
            if let Some(findings) = &findings {
                self.record_sandbox("searched", json!(findings))?;
            }
            settling.and(ending).and_then(|ending| panics::check().and(proof).and(self.check_log()).map(|()| ending))
        });
        self.helper.shut_down();

        let ((Exit { status, key_press }, why), failure) = match ending {
            Ok(ending) => (ending, None),
            Err(error) => {
                ((Exit { status: UNAVAILABLE, key_press: None }, Why::ProofFailed), Some(error.to_string()))
            }
        };
        // The command may have ended by itself, on the refusal that tripped.
        let tripwire = self.server.tripwire();
        let (status, why) =
            if tripwire.is_some() && failure.is_none() { (TRIPPED, Why::Tripwire) } else { (status, why) };
        self.runtime.block_on(self.server.tell_of_tripwire());
        let hints = if why == Why::Exited { self.sandbox.hints(status) } else { Vec::new() };
        let thrown_away: BTreeSet<_> = settled.lost.into_iter().chain(self.sandbox.thrown_away()).collect();
        let thrown_away = thrown_away.iter().map(|path| path.display().to_string()).collect();
        let held = settled.held.iter().map(|change| HeldChange {
            path: change.path.display().to_string(),
            change: change.kind,
            missed_by_git: settled.missed.contains(&change.path.0),
        });
        let held = held.collect();
        // Without a log this fails too, and `stop` reports it.
        let _ = self.record_sandbox("ended", json!({"status": status}));
        let run = self.server.run_id().clone();
        let log = self.server.log_path();
        let proofs = self.proofs;
        let withheld = self.server.withheld_packages();
        let totals = self.runtime.block_on(panics::unless_stuck(self.server.stop(why)))?;
        let totals = totals.context("the run's log is incomplete")?;
        Ok(Finished {
            run,
            status,
            why,
            tripwire,
            log,
            totals,
            proofs,
            failure,
            not_enforced,
            hints,
            held,
            withheld,
            thrown_away,
            findings,
            key_press,
        })
    }

    /// Completes the sandbox and proves it. Returns what it does not enforce.
    fn set_up(&mut self, trust: Bundle) -> Result<Vec<String>, Error> {
        self.helper.begin_proof(&self.server.proof_credentials());
        let roots = trust.read(self.server.ca_pem().as_deref(), self.server.refusal_ca_pem().as_deref())?;
        let mut setup = self.sandbox.finish_setup(roots, &mut self.shield)?;
        setup.not_enforced.extend(self.watch.not_enforced());
        setup.not_enforced.extend(terminal::not_enforced());
        setup.not_enforced.extend(self.services.not_enforced.take());
        setup.description["capture"] = json!(self.services.capture);
        setup.description["not_enforced"] = json!(setup.not_enforced);
        self.record_sandbox("sealed", setup.description)?;
        self.finish_proof(Phase::Before, setup.checks)?;
        if let Some(listener) = self.sandbox.open_ssh_agent()? {
            self.runtime
                .block_on(self.services.lend_ssh_agent(listener))
                .context("the SSH agent cannot be lent")?;
        }
        Ok(setup.not_enforced)
    }

    /// Starts the command, and waits until it must end.
    fn run_command(
        &mut self,
        ttl: Option<Duration>,
        reprove: Option<Duration>,
    ) -> Result<(Exit, Why), Error> {
        if let Some(signal) = self.signals.take_to_pass_on().find(|&signal| signals::is_fatal(signal)) {
            return Ok((Exit { status: killed_by(signal.as_raw()), key_press: None }, Why::Exited));
        }
        let after = |wait: Option<Duration>| Instant::now().checked_add(wait?);
        let expiry = after(ttl);
        let mut next_proof = after(reprove);
        let expired = (Exit { status: EXPIRED, key_press: None }, Why::Expired);
        self.sandbox.start()?;
        loop {
            panics::check()?;
            let is_due = |moment: Option<Instant>| moment.is_some_and(|moment| moment <= Instant::now());
            if is_due(expiry) {
                return Ok(expired);
            }
            if self.server.is_stopped() {
                return Ok((
                    Exit { status: killed_by(Signal::KILL.as_raw()), key_press: None },
                    Why::Stopped,
                ));
            }
            if let Some(breach) = self.shield.breach() {
                // The command goes first, since the proof takes a while.
                self.sandbox.kill();
                self.helper.begin_proof(&self.server.proof_credentials());
                self.finish_proof(Phase::During, vec![Status::Open.check("repository", breach)])?;
            }
            if is_due(next_proof) || !self.watch.is_intact() {
                self.prove(Phase::During)?;
                next_proof = after(reprove);
            }
            let waits = [expiry, next_proof]
                .into_iter()
                .flatten()
                .map(|moment| moment.saturating_duration_since(Instant::now()));
            self.sandbox.wait(self.signals.as_fd(), waits.fold(TICK, Duration::min));
            for signal in self.signals.take_to_pass_on() {
                self.sandbox.signal(signal);
            }
            if let Some(exit) = self.sandbox.advance()? {
                // The sandbox keeps the time too, in case outgate is suspended.
                return Ok(if is_due(expiry) { expired } else { (exit, Why::Exited) });
            }
        }
    }

    fn prove(&mut self, phase: Phase) -> Result<(), Error> {
        self.helper.begin_proof(&self.server.proof_credentials());
        self.finish_proof(phase, Vec::new())
    }

    fn finish_proof(&mut self, phase: Phase, more: Vec<Check>) -> Result<(), Error> {
        let report = Report::new([self.helper.checks(), more, vec![self.watch.check()]].concat());
        self.record(Event::Probe { phase, held: report.held, checks: &report.checks })?;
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

    fn check_log(&self) -> Result<(), Error> {
        const DISTURBED: &str =
            "another program removed or changed the run's log; keep it away from the log folder";
        if self.server.log_was_disturbed() { Err(Error::Unavailable(DISTURBED.into())) } else { Ok(()) }
    }

    fn record_sandbox(&self, stage: &'static str, fields: serde_json::Value) -> Result<(), Error> {
        self.record(Event::Control(&Action::Sandbox { stage, fields: &fields }))
    }

    fn record(&self, event: Event<'_>) -> Result<(), Error> {
        self.runtime
            .block_on(panics::unless_stuck(self.server.record(event)))?
            .context("the log cannot be written")
    }
}
