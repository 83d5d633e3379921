//! The table of decisions: the first of each kind, so that a flood of one kind hides no other.

use std::collections::HashMap;

use askama::Template;
use jiff::Timestamp;

use super::show;
use crate::audit::read::{Entry, EventKind, Record};
use crate::report::format::{bytes, duration};
use crate::report::groups::Destination;
use crate::report::refusals::Class;
use crate::report::requests::{LoggedRequest, Requests};
use crate::report::summary::reason_and_limit;
use crate::wire::{Reason, Verdict};

/// Rows of each kind: allowed, failed, and each class of refusal.
pub const MAX_OF_A_KIND: u64 = 1000;

#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
    pub total: u64,
    kinds: HashMap<(Verdict, Option<Class>), u64>,
    /// The row of each request that has one.
    requests: Requests<Option<usize>>,
}

#[derive(Template)]
#[template(path = "decision.html")]
pub struct Row {
    pub seq: u64,
    pub time: Timestamp,
    pub verdict: Verdict,
    pub request: String,
    pub reason: String,
    pub detail: Vec<String>,
    pub sent: String,
    pub received: String,
}

impl Table {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        match record.event {
            EventKind::Decision => {
                let verdict = record.verdict.unwrap_or(Verdict::Error);
                let seen = self.kinds.entry((verdict, Class::of(record))).or_default();
                *seen += 1;
                self.total += 1;
                let row = (*seen <= MAX_OF_A_KIND).then_some(self.rows.len());
                self.rows.extend(row.map(|_| Row::new(record, verdict)));
                if verdict == Verdict::Allow {
                    self.requests.open(entry, row);
                }
            }
            EventKind::Progress | EventKind::Close => {
                if let Some(request) = self.requests.update(entry, || None) {
                    self.complete_row(&request, Some(record));
                }
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Self {
        for request in self.requests.finish() {
            self.complete_row(&request, None);
        }
        self
    }

    pub fn is_condensed(&self) -> bool {
        self.total > self.rows.len() as u64
    }

    fn complete_row(&mut self, request: &LoggedRequest<Option<usize>>, close: Option<&Record<'_>>) {
        let Some(row) = request.tag.and_then(|row| self.rows.get_mut(row)) else { return };
        let at_least = if request.closed { "" } else { "at least " };
        [row.sent, row.received] =
            [request.bytes_up, request.bytes_down].map(|n| format!("{at_least}{}", bytes(n)));
        row.detail.extend(close.and_then(|close| close.duration_ms).map(duration));
        if let Some(close) = close {
            row.detail.extend(close.purl.as_deref().map(str::to_owned));
            row.detail.extend(close.partial.then(|| "broken off or resumed".into()));
            row.detail.extend((close.withheld > 0).then(|| format!("{} withheld", close.withheld)));
            row.detail.extend(close.undated.then(|| "undated".into()));
        }
        row.detail.extend(match close {
            Some(close) if close.code() != Some(Reason::Closed) => {
                Some(format!("ended by {}", reason_and_limit(close)))
            }
            _ => (!request.closed).then(|| "not closed".into()),
        });
    }
}

impl Row {
    fn new(record: &Record<'_>, verdict: Verdict) -> Self {
        let destination = Destination { host: record.host.as_deref().map(str::to_owned), port: record.port };
        let facts = [
            ("", &record.rule),
            ("to ", &record.address),
            ("offered ", &record.offered),
            ("limit ", &record.limit),
        ];
        let facts = facts.into_iter().filter_map(|(name, value)| Some(format!("{name}{}", value.as_ref()?)));
        let flags = [
            ("inspected", record.inspected),
            ("brokered", record.brokered),
            ("by outgate itself", record.is_by_outgate()),
            ("ECH", record.ech),
            ("guard left to the parent", record.guarded == Some(false)),
        ];
        Self {
            seq: record.seq,
            time: record.time,
            verdict,
            request: format!("{} {destination}", record.method.as_deref().unwrap_or("")),
            reason: record.reason.as_deref().unwrap_or("").to_owned(),
            detail: facts.chain(flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0.into())).collect(),
            sent: String::new(),
            received: String::new(),
        }
    }
}
