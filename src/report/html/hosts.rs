//! The chart of bytes for each host.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::audit::read::count;
use crate::config::exposure::KnownHosts;
use crate::policy::Mark;
use crate::report::summary::{Row, Summary, add_to};
use crate::wire::{Reason, Verdict};

/// Hosts with a bar of their own. The rest share one.
const MAX_BARS: usize = 100;

pub struct Chart {
    /// The hosts that were sent most come first, since that is how data leaves.
    pub bars: Vec<Bar>,
    pub hosts: u64,
    pub is_condensed: bool,
}

#[derive(Default)]
pub struct Bar {
    pub host: String,
    pub tags: Vec<&'static str>,
    pub requests: u64,
    pub sent: u64,
    pub received: u64,
    pub unclosed: bool,
}

impl Chart {
    pub fn of(summary: &Summary) -> Self {
        let mut hosts = BTreeMap::<&str, Bar>::new();
        for row in summary.rows.iter().filter(|row| row.verdict == Verdict::Allow) {
            let host = row.destination.host.as_deref().unwrap_or("");
            hosts.entry(host).or_insert_with(|| Bar { host: host.into(), ..Bar::default() }).add(row);
        }
        let mut bars: Vec<Bar> = hosts.into_values().collect();
        bars.sort_by_key(|bar| Reverse((bar.sent, bar.received)));
        let hosts = bars.len() as u64;
        let rest = bars.split_off(bars.len().min(MAX_BARS));

        let known_hosts = KnownHosts::built_in();
        for bar in &mut bars {
            let marks = bar.host.parse().map(|host| known_hosts.marks(&host).to_vec()).unwrap_or_default();
            bar.tags.extend(marks.into_iter().map(mark_text));
        }
        let is_condensed = !rest.is_empty();
        if is_condensed {
            let mut others = Bar { host: count(rest.len() as u64, "other host"), ..Bar::default() };
            rest.iter().for_each(|bar| others.add_counts(bar.requests, bar.sent, bar.received, bar.unclosed));
            bars.push(others);
        }
        Self { bars, hosts, is_condensed }
    }

    /// The lengths of a host's two bars, in percent. Each column has its own scale.
    pub fn widths(&self, bar: &Bar) -> [f64; 2] {
        let width = |of: fn(&Bar) -> u64| match of(bar) {
            0 => 0.0,
            bytes => (100.0 * bytes as f64 / self.bars.iter().map(of).max().unwrap_or(bytes) as f64).max(0.8),
        };
        [width(|bar| bar.sent), width(|bar| bar.received)]
    }
}

impl Bar {
    fn add(&mut self, row: &Row) {
        self.add_counts(row.count, row.bytes_up, row.bytes_down, row.unclosed > 0);
        let tag = match row.reason.parse() {
            Ok(Reason::AllowedByException) => Some("exception"),
            Ok(Reason::ReportOnly) => Some("report mode"),
            _ => None,
        };
        let ends = [
            (!row.cut.is_empty()).then_some("cut"),
            (!row.failed.is_empty()).then_some("failed"),
            (row.untrusted > 0).then_some("CA not trusted"),
        ];
        for tag in tag.into_iter().chain(ends.into_iter().flatten()) {
            if !self.tags.contains(&tag) {
                self.tags.push(tag);
            }
        }
    }

    fn add_counts(&mut self, requests: u64, sent: u64, received: u64, unclosed: bool) {
        self.requests += requests;
        add_to(&mut self.sent, sent);
        add_to(&mut self.received, received);
        self.unclosed |= unclosed;
    }
}

fn mark_text(mark: Mark) -> &'static str {
    match mark {
        Mark::Upload => "takes uploads",
        Mark::Relay => "relays",
    }
}
