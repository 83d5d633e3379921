//! The HTML export: one page about one run, for people who will not read JSON.
//!
//! The page has a bounded size however long the run was, and says wherever it condenses. The
//! template escapes every value, and its content security policy allows no request and only the
//! page's own script.

mod capped;
pub mod decisions;
mod hosts;
mod policy;
mod refusal_table;
pub mod show;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use askama::Template;
use aws_lc_rs::digest::{Context, SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;

use super::packages::{self, Packages};
use super::refusals::{self, Refusals};
use super::show::{Check, pairs};
use super::withheld::HOW_COUNTED;
use crate::audit::read::{
    ActionKind, Assurance, Entry, EventKind, PolicyChangeKind, Reading, Start, Text, Verification, list,
};
use capped::{Capped, MAX_ROWS, first_rows};
pub use refusal_table::RefusalTable;

pub const STYLE: &str = include_str!("../../../templates/report.css");
const SCRIPT: &str = include_str!("../../../templates/filter.js");

/// Boundary proofs that held, and as many that did not.
const MAX_PROBES: usize = 10;
/// A large project installs about this many package files.
const MAX_PACKAGES: usize = 2000;
/// A longer table of packages starts folded, so that the rest of the page stays in reach.
const MAX_UNFOLDED: usize = 25;

#[derive(Default)]
pub struct Collector {
    about: Option<About>,
    refusals: refusals::Collector,
    packages: packages::Collector,
    decisions: decisions::Table,
    timeline: timeline::Timeline,
    policies: policy::Policies,
    probes: Capped<Probe>,
    events: Capped<Happening>,
    /// This hashes the lines of the JSONL export, to tie the page to it.
    lines: Option<Context>,
}

/// The parts of the page that the console shows too, as HTML.
pub struct Parts {
    pub facts: String,
    /// The outcome of the verification.
    pub result: String,
    /// The warnings and the totals.
    pub overview: String,
    /// This is the HTML of everything but the table of decisions.
    pub sections: String,
}

#[derive(Template)]
#[template(path = "report.html", blocks = ["facts", "result", "overview", "sections"])]
struct Page<'a> {
    about: About,
    verification: Verification<'a>,
    /// What the input held besides records.
    skipped: Vec<String>,
    tokenless: bool,
    export_sha256: String,
    refusals: Refusals,
    packages: Packages,
    hosts: hosts::Chart,
    timeline: timeline::Chart,
    decisions: decisions::Table,
    policies: policy::Policies,
    probes: Capped<Probe>,
    events: Capped<Happening>,
}

/// What the run's first record says about it.
#[derive(Default)]
struct About {
    run: String,
    version: Option<String>,
    environment: Option<String>,
    labels: Vec<(String, String)>,
}

struct Probe {
    time: Timestamp,
    phase: String,
    held: bool,
    /// Each row has the checks' names, status and detail. Neighbours with the same result share a row.
    checks: Vec<[String; 3]>,
}

/// A record that is not traffic.
struct Happening {
    time: Timestamp,
    title: String,
    detail: Vec<(String, String)>,
}

impl Collector {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let lines = self.lines.get_or_insert_with(|| Context::new(&SHA256));
        lines.update(entry.line.as_bytes());
        lines.update(b"\n");
        self.about.get_or_insert_with(|| About::of(entry));
        self.refusals.add(entry);
        self.packages.add(entry);
        self.decisions.add(entry);
        self.timeline.add(entry.record);
        self.policies.add(entry);

        match entry.record.event {
            EventKind::Decision
            | EventKind::Progress
            | EventKind::Close
            | EventKind::Seal
            | EventKind::Suppressed => {}
            EventKind::Probe => {
                let probe = Probe::of(entry);
                let alike = self.probes.shown.iter().filter(|other| other.held == probe.held).count();
                self.probes.push(alike < MAX_PROBES, || probe);
            }
            // These have sections of their own.
            EventKind::Control
                if matches!(
                    entry.record.action,
                    ActionKind::OpeningUsed
                        | ActionKind::OpeningTraffic
                        | ActionKind::LookedUp
                        | ActionKind::DnsQuery
                ) => {}
            event => {
                let room = if event == EventKind::RunEnd { 2 * MAX_ROWS } else { MAX_ROWS };
                self.events.push(self.events.shown.len() < room, || Happening::of(entry));
            }
        }
    }

    pub fn write(self, reading: &Reading, out: &mut impl Write) -> io::Result<()> {
        out.write_all(self.page(reading).render().map_err(io::Error::other)?.as_bytes())
    }

    pub fn parts(self, reading: &Reading) -> askama::Result<(Parts, decisions::Table)> {
        let page = self.page(reading);
        let parts = Parts {
            facts: page.as_facts().render()?,
            result: page.as_result().render()?,
            overview: page.as_overview().render()?,
            sections: page.as_sections().render()?,
        };
        Ok((parts, page.decisions))
    }

    fn page(self, reading: &Reading) -> Page<'_> {
        let refusals = self.refusals.finish();
        Page {
            about: self.about.unwrap_or_default(),
            // An open log is shown as open, which says more than "failed".
            verification: reading.verify(true),
            skipped: reading.skipped.notes(),
            tokenless: reading.chains.iter().any(|chain| chain.tokenless),
            export_sha256: self.lines.map(|lines| hex::encode(lines.finish())).unwrap_or_default(),
            hosts: hosts::Chart::of(&refusals.summary),
            timeline: self.timeline.chart(),
            refusals,
            packages: self.packages.finish(reading),
            decisions: self.decisions.finish(),
            policies: self.policies,
            probes: self.probes,
            events: self.events,
        }
    }
}

impl Page<'_> {
    /// The banner's style and its heading.
    fn banner(&self) -> (&'static str, &'static str) {
        match self.verification.proof {
            Assurance::Signed => ("good", "Verified"),
            Assurance::SignedInPart if self.ending().is_none() => {
                ("caution", "Verified in part: the run has no end in this log")
            }
            Assurance::SignedInPart => {
                ("caution", "Verified in part: the run was pruned, or may have been cut")
            }
            Assurance::Hashes if self.ending().is_none() => {
                ("caution", "Not authenticated, and the run has no end in this log")
            }
            Assurance::Hashes => ("caution", "Consistent, but not authenticated"),
            Assurance::None => ("bad", "Verification failed: do not rely on this page"),
        }
    }

    fn ending(&self) -> Option<&str> {
        let chains = self.verification.chains;
        chains.last()?.ended.as_deref().filter(|_| !crate::audit::read::is_open(chains))
    }

    /// Tells whether every proof held, or gives `None` if there was none. The first that failed is always
    /// among those shown.
    fn boundary_held(&self) -> Option<bool> {
        self.probes.shown.iter().map(|probe| probe.held).reduce(|all, held| all && held)
    }

    /// Names the checks that the proofs took on trust.
    fn accepted_checks(&self) -> Option<String> {
        let rows = self.probes.shown.iter().flat_map(|probe| &probe.checks);
        let names: BTreeSet<_> = rows
            .filter(|[_, status, _]| status == "accepted")
            .flat_map(|[names, ..]| names.split(", "))
            .collect();
        (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
    }

    fn period(&self) -> Option<(Timestamp, String)> {
        let (first, last) = self.refusals.summary.first.zip(self.refusals.summary.last)?;
        Some((first, show::span(&first, &last)))
    }

    fn script_hash(&self) -> String {
        BASE64.encode(digest(&SHA256, SCRIPT.as_bytes()))
    }
}

impl About {
    fn of(entry: &Entry<'_>) -> Self {
        let fields = entry.fields();
        let labels = fields.get::<BTreeMap<Text<'_>, Text<'_>>>("labels").unwrap_or_default();
        Self {
            run: entry.record.run.to_string(),
            version: fields.text("version"),
            environment: fields.text("env"),
            labels: labels
                .iter()
                .take(MAX_ROWS)
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
        }
    }
}

impl Probe {
    fn of(entry: &Entry<'_>) -> Self {
        let fields = entry.fields();
        let checks = fields.get::<Vec<Check<'_>>>("checks").unwrap_or_default();
        let rows = checks.chunk_by(|a, b| (&a.status, &a.detail) == (&b.status, &b.detail)).map(|alike| {
            let names = list(alike.iter().map(|check| &check.name), MAX_ROWS);
            [names, alike[0].status.to_string(), alike[0].detail.to_string()]
        });
        Self {
            time: entry.record.time,
            phase: fields.text("phase").unwrap_or_default(),
            held: fields.get("held").unwrap_or(false),
            checks: rows.collect(),
        }
    }
}

impl Happening {
    fn of(entry: &Entry<'_>) -> Self {
        let fields = entry.fields();
        let action = fields.text("action").unwrap_or_default();
        let unknown = if action.is_empty() { "Unknown record" } else { &action };
        let title = match entry.record.event {
            EventKind::RunStart => "Run started",
            EventKind::RunEnd => "Run ended",
            EventKind::Policy => match fields.get("action").unwrap_or_default() {
                PolicyChangeKind::Reload => "Policy reloaded",
                PolicyChangeKind::ReloadFailed => "Policy reload failed",
                PolicyChangeKind::Move => "Moved to other rules",
                PolicyChangeKind::Unknown => unknown,
            },
            _ => match entry.record.action {
                ActionKind::EnvSuspend => "Environment suspended",
                ActionKind::EnvResume => "Environment resumed",
                ActionKind::Restart => "Proxy restarted after a crash",
                ActionKind::Segment => "New log segment",
                ActionKind::Mint => "Credential command run",
                ActionKind::ChainList => "Run closed, with the list of its chains",
                ActionKind::PolicyDiffers => "Policies of the replicas compared",
                ActionKind::StoreRestored => "Lost commits written again",
                ActionKind::Grant => "Grant given",
                ActionKind::GrantRevoke => "Grant revoked",
                ActionKind::Tripwire => "Tripwire tripped",
                ActionKind::AskDeny => "Operator said no",
                ActionKind::EnvStillSuspended => "Environment still suspended",
                ActionKind::Prune => "Older records pruned",
                ActionKind::LogRestored => "Log file removed from outside, and restored",
                ActionKind::LogAltered => "Log file truncated or changed from outside",
                ActionKind::Sandbox
                | ActionKind::OpeningUsed
                | ActionKind::OpeningTraffic
                | ActionKind::LookedUp
                | ActionKind::DnsQuery => "Sandbox",
                ActionKind::Opening => "Opening made",
                ActionKind::RunStart => "Operator started a run",
                ActionKind::RunStop => "Operator stopped a run",
                ActionKind::RunMove => "Operator moved a run",
                ActionKind::Refused => "Operator's request refused",
                ActionKind::Unknown => unknown,
            },
        };
        let mut detail = pairs(&fields, &["action", "version", "labels", "key", "totals", "listen"]);
        detail.iter_mut().for_each(|(_, value)| {
            *value = value.replace("\",\"", ", ").trim_matches(['[', ']', '"']).into()
        });
        Self { time: entry.record.time, title: title.into(), detail }
    }
}

/// The log's text never becomes a class name.
fn status_class(status: &str) -> &'static str {
    ["held", "open", "unproven", "accepted"].into_iter().find(|&known| known == status).unwrap_or("note")
}

fn sentence(note: &str) -> String {
    let mut characters = note.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).chain(['.']).collect()
}
