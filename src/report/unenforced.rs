//! What a log shows that outgate did not enforce, or could not.

use serde::{Deserialize, Serialize, Serializer};

use super::format::{Style, Tone, is_zero};
use crate::audit::read::{ActionKind, Entry, EventKind, Record, Text, count};
use crate::wire::{Reason, Verdict};

/// A log of many runs, or a forged one, may name any number.
const MAX_GAPS: usize = 100;

pub(super) const TITLE: &str = "Not enforced";

#[derive(Default)]
pub struct Unenforced {
    /// Requests whose names went to a parent proxy, so that the guard never saw their addresses.
    pub unguarded: u64,
    /// Tunnels that were relayed unread after a hello with the ECH extension.
    pub ech: u64,
    raw: u64,
    report_only: u64,
    report_only_lookups: u64,
    tokenless: bool,
    /// What a sandbox could not set up, in the log's words.
    sandbox: Gaps,
    /// The checks of its proofs that did not hold.
    checks: Gaps,
    /// Requests that the default cut-off let through, since the registry gave no dates.
    undated: u64,
    undated_hosts: Gaps,
}

#[derive(Default)]
struct Gaps {
    listed: Vec<String>,
    has_more: bool,
}

/// What is needed of one check of a proof.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Check<'a> {
    name: Text<'a>,
    status: Text<'a>,
}

impl Unenforced {
    pub(super) fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        self.tokenless |= record.tokenless;
        match (record.event, record.action) {
            (EventKind::Decision, _) => self.add_decision(record),
            (EventKind::Close, _) if record.undated => {
                self.undated += 1;
                self.undated_hosts.add(record.host.as_deref().unwrap_or("A registry").to_owned());
            }
            (EventKind::Control, ActionKind::Sandbox) => {
                for gap in entry.fields().get::<Vec<Text<'_>>>("not_enforced").unwrap_or_default() {
                    self.sandbox.add(gap.to_string());
                }
            }
            (EventKind::Control, ActionKind::DnsQuery) => {
                self.report_only_lookups += u64::from(record.code() == Some(Reason::ReportOnly));
            }
            (EventKind::Probe, _) => {
                for check in entry.fields().get::<Vec<Check<'_>>>("checks").unwrap_or_default() {
                    let outcome = match &*check.status {
                        "held" | "note" => continue,
                        "open" => "did not hold",
                        _ => "is unproven",
                    };
                    self.checks.add(format!("The boundary check {} {outcome}.", check.name));
                }
            }
            _ => {}
        }
    }

    /// Gives a line for each thing that was not enforced.
    pub fn lines(&self) -> Vec<String> {
        [self.sandbox.list(), self.sentences()].concat()
    }

    /// Gives a sentence for everything but the sandbox's own gaps, which are only named.
    fn sentences(&self) -> Vec<String> {
        let mut lines = self.checks.list();
        if self.tokenless {
            lines.push("The sandbox could drop its token and be served outside its run.".into());
        }
        if self.report_only > 0 {
            let requests = count(self.report_only, "request");
            lines.push(format!("Report mode let through {requests} that the rules would refuse."));
        }
        if self.report_only_lookups > 0 {
            let lookups = count(self.report_only_lookups, "DNS look-up");
            lines.push(format!("Report mode let through {lookups} that the rules would refuse."));
        }
        if self.unguarded > 0 {
            let requests = count(self.unguarded, "request");
            lines.push(format!("The address guard was left to the parent proxy for {requests}."));
        }
        for host in &self.undated_hosts.listed {
            lines.push(format!("{host} gave no dates, so packages of any age could come from it."));
        }
        if self.undated_hosts.has_more {
            lines.push("More registries gave no dates than can be listed; read one run at a time.".into());
        }
        if self.raw > 0 {
            lines.push(format!("{} could carry any protocol, for any site.", count(self.raw, "raw tunnel")));
        }
        if self.ech > 0 {
            let tunnels = count(self.ech, "tunnel");
            lines.push(format!(
                "{tunnels} offered Encrypted Client Hello (ECH), which can hide another site's name."
            ));
        }
        lines
    }

    pub(super) fn text(&self, style: Style) -> String {
        let names = self.sandbox.list().join(", ");
        let sentences: String = self.sentences().iter().map(|line| format!("  {line}\n")).collect();
        if names.is_empty() && sentences.is_empty() {
            return String::new();
        }
        let heading = format!("{}: {names}", style.paint(Tone::Caution, TITLE));
        format!("\n{}\n{sentences}", heading.trim_end())
    }

    fn add_decision(&mut self, record: &Record<'_>) {
        self.unguarded += u64::from(record.guarded == Some(false));
        if record.verdict != Some(Verdict::Allow) {
            return;
        }
        // Under inspection the hello ends at outgate, and every request is judged.
        self.ech += u64::from(record.ech && !record.inspected);
        let is = |reason: Reason| record.reason.as_deref() == Some(reason.code());
        // The openings have a section of their own.
        self.raw += u64::from(record.protocol.as_deref() == Some("raw") && !is(Reason::AllowedByOpening));
        self.report_only += u64::from(is(Reason::ReportOnly));
    }
}

impl Gaps {
    fn add(&mut self, gap: String) {
        if self.listed.contains(&gap) {
            return;
        }
        if self.listed.len() < MAX_GAPS {
            self.listed.push(gap);
        } else {
            self.has_more = true;
        }
    }

    fn list(&self) -> Vec<String> {
        let mut gaps = self.listed.clone();
        if self.has_more {
            gaps.push("More than can be listed; read one run at a time.".into());
        }
        gaps
    }
}

impl Serialize for Unenforced {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json {
            not_enforced: Vec<String>,
            #[serde(skip_serializing_if = "is_zero")]
            unguarded: u64,
            #[serde(skip_serializing_if = "is_zero")]
            ech: u64,
            #[serde(skip_serializing_if = "is_zero")]
            undated: u64,
        }
        Json { not_enforced: self.lines(), unguarded: self.unguarded, ech: self.ech, undated: self.undated }
            .serialize(serializer)
    }
}
