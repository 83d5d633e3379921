//! `log summary`: what was talked to, how often, and with how many bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::format::{self, Style, Tone, bytes_at_least, columns, is_zero};
use super::grants::Grants;
use super::groups::{Destination, Groups, Key, condensed_note};
use super::requests::{LoggedRequest, Requests};
use super::sandbox::Sandbox;
use super::tripwires::Tripwires;
use super::unenforced::Unenforced;
use super::withheld::Withheld;
use crate::audit;
use crate::audit::read::{Entry, EventKind, Record, count, list, thousands};
use crate::wire::{Reason, Verdict};

pub(super) const UNTRUSTED: &str = "Not trusted by the client";
pub(super) const UNTRUSTED_ADVICE: &str = "The client left an inspected host before its first request. If it has roots of \
    its own, give it outgate's CA: under exec, the file that SSL_CERT_FILE names.";
pub const BACKGROUND: &str = "Background calls, which the policy expects and did not pass on";

#[derive(Default)]
pub struct Tally {
    summary: Summary,
    groups: Groups<Row>,
    lookups: Groups<Row>,
    /// Each request is tagged with the index of its row.
    requests: Requests<usize>,
    last_chain: Option<usize>,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub runs: BTreeSet<String>,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub totals: Totals,
    /// Allowed, then denied, then failed; the most frequent first.
    pub rows: Vec<Row>,
    /// The refusals that the policy expects. `rows` and the count of the denied leave them out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<Row>,
    /// The SRV, TXT and MX questions that went to DNS. They are no requests, and `sandbox` names them.
    #[serde(skip)]
    pub lookups: Vec<Row>,
    /// Requests that were refused and only counted, by reason and limit. Repeats are in `rows` instead.
    pub suppressed: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Withheld::is_empty")]
    pub withheld: Withheld,
    #[serde(flatten)]
    pub unenforced: Unenforced,
    pub condensed: bool,
    #[serde(skip_serializing_if = "Grants::is_empty")]
    pub grants: Grants,
    #[serde(skip_serializing_if = "Tripwires::is_empty")]
    pub tripwires: Tripwires,
    #[serde(flatten)]
    pub sandbox: Sandbox,
}

#[derive(Default, Serialize)]
pub struct Totals {
    #[serde(flatten)]
    pub sums: audit::Totals,
    /// Allowed requests without a `close`. If there are any, the bytes are a lower bound.
    pub unclosed: u64,
}

#[derive(Serialize)]
pub struct Row {
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(flatten)]
    pub destination: Destination,
    pub verdict: Verdict,
    pub reason: String,
    /// How many of `count` repeated the others, and have no record of their own.
    #[serde(skip_serializing_if = "is_zero")]
    pub repeated: u64,
    /// How many of `count` outgate made itself, to date or name a package.
    #[serde(skip_serializing_if = "is_zero")]
    pub by_outgate: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub unclosed: u64,
    /// How many outgate cut in mid-stream, by reason and limit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cut: BTreeMap<String, u64>,
    /// This counts the cuts in `cut` that were refusals.
    #[serde(skip)]
    pub refused_midway: BTreeMap<String, u64>,
    /// The requests that got no whole response, by the reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed: BTreeMap<String, u64>,
    /// How many ended with `CLIENT_TLS_FAILED`, as those of a client that does not trust the CA do.
    #[serde(skip_serializing_if = "is_zero")]
    pub untrusted: u64,
}

impl Tally {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        let summary = &mut self.summary;
        summary.first = Some(summary.first.map_or(record.time, |first| first.min(record.time)));
        summary.last = summary.last.max(Some(record.time));
        if self.last_chain.replace(entry.chain) != Some(entry.chain) && !summary.runs.contains(&*record.run) {
            summary.runs.insert(record.run.to_string());
        }
        summary.sandbox.add(entry);
        summary.grants.add(entry);
        summary.tripwires.add(entry);
        summary.unenforced.add(entry);
        summary.withheld.add(record);
        match record.event {
            EventKind::Decision => self.decide(entry),
            EventKind::Progress | EventKind::Close => {
                let orphan = || position(&mut self.groups, record, Verdict::Allow, "");
                let Some(request) = self.requests.update(entry, orphan) else { return };
                if is_cut(record) {
                    *self.groups.rows[request.tag].cut.entry(reason_and_limit(record)).or_default() += 1;
                }
                if is_refused_midway(record) {
                    let row = &mut self.groups.rows[request.tag];
                    *row.refused_midway.entry(reason_and_limit(record)).or_default() += 1;
                }
                let row = &mut self.groups.rows[request.tag];
                // Many servers end a tunnel with a reset, after all has been said.
                if has_failed(record) && row.method.as_deref() != Some("CONNECT") {
                    *row.failed.entry(reason_and_limit(record)).or_default() += 1;
                }
                row.untrusted += u64::from(record.code() == Some(Reason::ClientTlsFailed));
                self.count_bytes(&request);
            }
            EventKind::Suppressed if record.repeated => {
                add_to(&mut summary.totals.sums.suppressed, record.count);
                let reason = record.reason.as_deref().unwrap_or("");
                let row = position(&mut self.groups, record, Verdict::Deny, reason);
                add_to(&mut self.groups.rows[row].count, record.count);
                add_to(&mut self.groups.rows[row].repeated, record.count);
            }
            EventKind::Suppressed => {
                add_to(&mut summary.totals.sums.suppressed, record.count);
                add_to(summary.suppressed.entry(reason_and_limit(record)).or_default(), record.count);
            }
            _ if record.is_lookup() => {
                let reason = record.reason.as_deref().unwrap_or("");
                let row = position(&mut self.lookups, record, Verdict::Allow, reason);
                self.lookups.rows[row].count += 1;
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Summary {
        for request in self.requests.finish() {
            self.count_bytes(&request);
        }
        let mut rows = self.groups.rows;
        rows.retain(|row| row.count > 0 || row.bytes_up > 0 || row.bytes_down > 0);
        let rank = |row: &Row| (row.verdict, Reverse(row.count));
        rows.sort_by(|a, b| (rank(a), &a.destination).cmp(&(rank(b), &b.destination)));
        // A program may look a name up, and then hand it to the proxy.
        for host in rows.iter().filter_map(|row| row.destination.host.as_deref()) {
            self.summary.sandbox.looked_up.names.remove(host);
        }
        let background = rows.extract_if(.., |row| row.reason == Reason::BackgroundCall.code()).collect();
        let mut lookups = self.lookups.rows;
        // Nobody asked for the port that such a record names.
        lookups.iter_mut().for_each(|row| row.destination.port = None);
        Summary { rows, background, lookups, condensed: self.groups.condensed, ..self.summary }
    }

    fn decide(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        let verdict = record.verdict.unwrap_or(Verdict::Error);
        if record.code() != Some(Reason::BackgroundCall) {
            self.summary.totals.sums.count(verdict);
        }
        let row = position(&mut self.groups, record, verdict, record.reason.as_deref().unwrap_or(""));
        add_to(&mut self.groups.rows[row].count, 1);
        self.groups.rows[row].by_outgate += u64::from(record.is_by_outgate());
        if verdict == Verdict::Allow
            && let Some(displaced) = self.requests.open(entry, row)
        {
            self.count_bytes(&displaced);
        }
    }

    fn count_bytes(&mut self, request: &LoggedRequest<usize>) {
        let row = &mut self.groups.rows[request.tag];
        let totals = &mut self.summary.totals;
        add_to(&mut row.bytes_up, request.bytes_up);
        add_to(&mut row.bytes_down, request.bytes_down);
        add_to(&mut totals.sums.bytes_up, request.bytes_up);
        add_to(&mut totals.sums.bytes_down, request.bytes_down);
        row.unclosed += u64::from(!request.closed);
        totals.unclosed += u64::from(!request.closed);
    }
}

impl Summary {
    /// Every allowed row, and up to `most` of the refused and of the failed.
    pub fn text(&self, style: Style, most: usize) -> String {
        let mut text = format!("{}\n", self.scope());
        let Totals { sums: totals, unclosed } = self.totals;
        let untrusted = self.untrusted();
        let sections = [
            (Verdict::Allow, "Allowed", totals.allowed.saturating_sub(untrusted)),
            (Verdict::Deny, "Refused", self.refused()),
            (Verdict::Error, "Failed", totals.errors),
        ];
        for (verdict, title, total) in sections {
            let rows: Vec<_> = self.rows_of(verdict).collect();
            if rows.is_empty() && (verdict != Verdict::Allow || untrusted > 0) {
                continue;
            }
            text += &format!("\n{}: {}", style.paint(verdict.into(), title), count(total, "request"));
            let shown = if verdict == Verdict::Allow { rows.len() } else { most.min(rows.len()) };
            if verdict == Verdict::Allow {
                text += &format!(", {}", traffic(totals.bytes_up, totals.bytes_down, unclosed));
            }
            text += "\n";
            text += &columns(rows[..shown].iter().map(|row| (row.title(row.trusted()), row.detail())));
            if shown < rows.len() {
                let more = count((rows.len() - shown) as u64, "more row");
                text += &format!("  and {more}; `outgate log summary --all` prints them\n");
            }
        }
        if untrusted > 0 {
            let title = style.paint(Tone::Bad, UNTRUSTED);
            text += &format!("\n{title}: {}\n", count(untrusted, "request"));
            let rows = self.rows.iter().filter(|row| row.untrusted > 0);
            text += &columns(
                rows.map(|row| (row.title(row.untrusted), Reason::ClientTlsFailed.code().to_owned())),
            );
            text += &format!("  {UNTRUSTED_ADVICE}\n");
        }
        if !self.suppressed.is_empty() {
            let title = style.paint(Tone::Bad, "Refused and only counted");
            text += &format!("\n{title}: {}\n", count(self.over_limits(), "request"));
            text += &columns(self.suppressed.iter().map(|(why, number)| (format!("{number}x"), why.clone())));
        }
        text += &self.background_text(style);
        text += &self.withheld.text(style);
        text += &self.grants.text(style);
        text += &self.tripwires.text(style);
        text += &self.sandbox.text(style, most);
        text += &self.unenforced.text(style);
        if self.condensed {
            text += &format!("\n{}\n", condensed_note());
        }
        text
    }

    /// The requests in the rows of refusals.
    pub(super) fn refused(&self) -> u64 {
        self.rows.iter().map(|row| row.repeated).fold(self.totals.sums.denied, u64::saturating_add)
    }

    /// The refused requests that are in no row.
    pub(super) fn over_limits(&self) -> u64 {
        self.suppressed.values().copied().fold(0, u64::saturating_add)
    }

    /// A line for each of up to `most` refused rows, and one for those that are left out.
    pub(super) fn refusal_lines(&self, most: usize) -> Vec<String> {
        let mut refusals = Vec::new();
        for row in self.rows_of(Verdict::Deny) {
            refusals.push((row.trusted(), format!("{}: {}", row.target(), row.reason)));
        }
        for row in &self.rows {
            for (why, &number) in &row.refused_midway {
                refusals.push((number, format!("{} in mid-stream: {why}", row.target())));
            }
        }
        let (shown, rest) = refusals.split_at(most.min(refusals.len()));
        let mut lines: Vec<_> =
            shown.iter().map(|(number, what)| format!("refused {number}x {what}")).collect();
        let left_out = rest.iter().map(|(number, _)| number).sum::<u64>() + self.over_limits();
        if left_out > 0 {
            lines.push(format!(
                "refused {}; `outgate log refusals` has more",
                count(left_out, "more request")
            ));
        }
        lines
    }

    /// The requests that were allowed and still did not work. They have a section of their own.
    pub(super) fn untrusted(&self) -> u64 {
        self.rows.iter().map(|row| row.untrusted).sum()
    }

    pub(super) fn rows_of(&self, verdict: Verdict) -> impl Iterator<Item = &Row> {
        self.rows
            .iter()
            .filter(move |row| row.verdict == verdict && (row.untrusted == 0 || row.trusted() > 0))
    }

    pub(super) fn background_text(&self, style: Style) -> String {
        if self.background.is_empty() {
            return String::new();
        }
        let rows = columns(self.background.iter().map(|row| (row.title(row.count), row.detail())));
        format!("\n{}\n{rows}", style.paint(Tone::Quiet, BACKGROUND))
    }

    /// Says what the summary covers, such as `Run audit-7, TIME to TIME`.
    pub fn scope(&self) -> String {
        let runs = match self.runs.len() {
            0 => return "No records".into(),
            1 => "Run".into(),
            runs => format!("{} runs:", thousands(runs as u64)),
        };
        let [first, last] = [self.first, self.last].map(|time| time.map(format::time).unwrap_or_default());
        format!("{runs} {}, {first} to {last}", list(&self.runs, 5))
    }
}

impl Row {
    /// Writes the method and the destination, such as `CONNECT github.com:443`.
    pub(super) fn target(&self) -> String {
        match &self.method {
            Some(method) => format!("{method} {}", self.destination),
            None => self.destination.to_string(),
        }
    }

    pub(super) fn trusted(&self) -> u64 {
        self.count.saturating_sub(self.untrusted)
    }

    fn title(&self, count: u64) -> String {
        format!("{count}x {}", self.target())
    }

    /// The reason of a refusal or a failure.
    pub(super) fn cause(&self) -> String {
        let mut parts = vec![self.reason.clone()];
        parts.extend((self.repeated > 0).then(|| format!("{} only counted", count(self.repeated, "repeat"))));
        parts.extend(by_outgate(self.by_outgate));
        parts.join("; ")
    }

    fn detail(&self) -> String {
        if self.verdict != Verdict::Allow {
            return self.cause();
        }
        [vec![traffic(self.bytes_up, self.bytes_down, self.unclosed)], self.notes()].concat().join("; ")
    }

    /// What is unusual about an allowed row.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut parts = Vec::from_iter((self.unclosed > 0).then(|| format!("{} not closed", self.unclosed)));
        parts.extend(by_outgate(self.by_outgate));
        parts.extend(self.cut.iter().map(|(why, number)| format!("{number} cut by {why}")));
        parts.extend(self.failed.iter().map(|(why, number)| format!("{number} failed with {why}")));
        match self.reason.as_str() {
            "" => parts.push("opened before this input begins".into()),
            reason if reason != Reason::Allowed.code() => parts.push(reason.into()),
            _ => {}
        }
        parts
    }
}

/// Whether a `close` tells of a refusal in mid-stream.
pub(super) fn is_cut(close: &Record<'_>) -> bool {
    close.code().is_some_and(|reason| reason.verdict() == Verdict::Deny || reason == Reason::LogUnavailable)
}

/// Whether a `close` tells of a fault on the origin's side.
fn has_failed(close: &Record<'_>) -> bool {
    close.reason.as_deref().is_some_and(|code| code.starts_with("UPSTREAM_") || code.starts_with("PARENT_"))
}

/// Whether it is the `close` of something that was allowed at first and then refused. A connection that fell
/// silent, or was still open when its run ended, was refused nothing.
pub fn is_refused_midway(record: &Record<'_>) -> bool {
    use Reason::*;
    let is_refusal = |reason: Reason| {
        reason.verdict() == Verdict::Deny && !matches!(reason, RunEnded | ClientTimeout | BackgroundCall)
    };
    record.event == EventKind::Close && record.code().is_some_and(is_refusal)
}

/// Writes the reason with its limit, such as `RESOURCE_LIMIT_EXCEEDED (upload)`.
pub(super) fn reason_and_limit(record: &Record<'_>) -> String {
    let reason = record.reason.as_deref().unwrap_or("");
    record.limit.as_ref().map_or_else(|| reason.to_owned(), |limit| format!("{reason} ({limit})"))
}

pub(super) fn traffic(up: u64, down: u64, unclosed: u64) -> String {
    format!("{} up, {} down", bytes_at_least(up, unclosed > 0), bytes_at_least(down, unclosed > 0))
}

/// Says how many of a row's requests the sandbox did not make.
pub(super) fn by_outgate(requests: u64) -> Option<String> {
    (requests > 0).then(|| format!("{} by outgate itself, to check packages", thousands(requests)))
}

/// A file can claim any number.
pub(super) fn add_to(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

fn position(groups: &mut Groups<Row>, record: &Record<'_>, verdict: Verdict, reason: &str) -> usize {
    let method = record.method.as_deref();
    let kind = [reason, method.unwrap_or("")];
    let key = Key { class: verdict as u8, kind, host: record.host.as_deref(), port: record.port };
    groups.position(key, |destination| Row {
        count: 0,
        method: method.map(str::to_owned),
        destination,
        verdict,
        reason: reason.to_owned(),
        repeated: 0,
        by_outgate: 0,
        bytes_up: 0,
        bytes_down: 0,
        unclosed: 0,
        cut: BTreeMap::new(),
        refused_midway: BTreeMap::new(),
        failed: BTreeMap::new(),
        untrusted: 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_run_and_silence_are_no_refusals() {
        let is_refused = |reason: &str| {
            let line = format!(
                r#"{{"v":1,"time":"2026-12-25T00:00:00Z","run":"a","chain":"c","seq":2,"event":"close","reason":"{reason}","prev":""}}"#
            );
            is_refused_midway(&Record::parse(&line).unwrap())
        };
        for reason in ["SNI_MISMATCH", "HOST_NOT_ALLOWED", "RESOURCE_LIMIT_EXCEEDED"] {
            assert!(is_refused(reason), "{reason}");
        }
        for reason in ["CLOSED", "RUN_ENDED", "SHUTDOWN", "IDLE_TIMEOUT", "CLIENT_TIMEOUT"] {
            assert!(!is_refused(reason), "{reason}");
        }
    }
}
