//! Decisions over time, in intervals that widen as the run goes on.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::audit::read::{EventKind, Record};
use crate::report::format::duration;
use crate::report::summary::add_to;
use crate::wire::Verdict;

const MAX_INTERVALS: i64 = 90;

/// The widths are in milliseconds. Each divides the next, so that intervals merge exactly; after the last
/// they double.
const WIDTHS: [i64; 15] = [
    10, 50, 100, 500, 1_000, 5_000, 10_000, 30_000, 60_000, 300_000, 600_000, 1_800_000, 3_600_000,
    21_600_000, 86_400_000,
];

pub struct Timeline {
    width: i64,
    /// Allowed, denied and failed, by the interval's number since the epoch.
    intervals: BTreeMap<i64, [u64; 3]>,
}

/// Positions and sizes are in percent of the plot.
#[derive(Default)]
pub struct Chart {
    pub blocks: Vec<Block>,
    pub block_width: f64,
    pub ticks: Vec<(f64, String)>,
    pub interval: String,
    pub highest: u64,
}

pub struct Block {
    pub verdict: Verdict,
    pub x: f64,
    pub y: f64,
    pub height: f64,
    pub title: String,
}

impl Timeline {
    pub fn add(&mut self, record: &Record<'_>) {
        let counts = self.intervals.entry(record.time.as_millisecond().div_euclid(self.width)).or_default();
        match (record.event, record.verdict) {
            (EventKind::Decision, Some(verdict)) => add_to(&mut counts[verdict as usize], 1),
            (EventKind::Suppressed, _) => add_to(&mut counts[Verdict::Deny as usize], record.count),
            _ => {}
        }
        while self.span().is_some_and(|(_, length)| length > MAX_INTERVALS) {
            self.widen();
        }
    }

    pub fn chart(&self) -> Chart {
        let Some((first, length)) = self.span() else { return Chart::default() };
        // A very short run would otherwise be a few huge blocks.
        let length = length.max(MAX_INTERVALS / 3);
        let slot = 100.0 / length as f64;
        let total =
            |counts: &[u64; 3]| counts.iter().fold(0, |total: u64, &count| total.saturating_add(count));
        let highest = self.intervals.values().map(total).max().unwrap_or(0);

        let mut blocks = Vec::new();
        for (&interval, counts) in &self.intervals {
            let x = ((interval - first) as f64 + 0.1) * slot;
            let mut y = 100.0;
            for (verdict, &count) in [Verdict::Allow, Verdict::Deny, Verdict::Error].into_iter().zip(counts) {
                if count > 0 {
                    // One refusal must stay visible on top of a million allowed requests.
                    let height = (96.0 * count as f64 / highest as f64).max(2.0);
                    y -= height;
                    let title = format!("{}: {count} {}", self.label(interval), verdict.as_str());
                    blocks.push(Block { verdict, x, y, height, title });
                }
            }
        }
        let ticks = (0..length - length / 10).step_by(length as usize / 6 + 1);
        let ticks = ticks.map(|at| (at as f64 * slot, self.label(first + at))).collect();
        let interval =
            duration(self.width.unsigned_abs()).replace(" 0 s", "").replace(" 0 min", "").replace(" 0 h", "");
        Chart { blocks, block_width: 0.8 * slot, ticks, interval, highest }
    }

    /// The first interval, and how many there are up to the last.
    fn span(&self) -> Option<(i64, i64)> {
        let first = self.intervals.first_key_value()?.0;
        let last = self.intervals.last_key_value()?.0;
        Some((*first, last - first + 1))
    }

    fn widen(&mut self) {
        let wider = WIDTHS.into_iter().find(|&width| width > self.width).unwrap_or(self.width * 2);
        for (interval, counts) in std::mem::take(&mut self.intervals) {
            let merged = self.intervals.entry(interval.div_euclid(wider / self.width)).or_default();
            merged.iter_mut().zip(counts).for_each(|(total, count)| add_to(total, count));
        }
        self.width = wider;
    }

    fn label(&self, interval: i64) -> String {
        let pattern = match self.width {
            ..1_000 => "%H:%M:%S%.3f",
            1_000..600_000 => "%H:%M:%S",
            _ => "%Y-%m-%d %H:%M",
        };
        let start = Timestamp::from_millisecond(interval * self.width);
        start.map(|start| start.strftime(pattern).to_string()).unwrap_or_default()
    }
}

impl Default for Timeline {
    fn default() -> Self {
        Self { width: WIDTHS[0], intervals: BTreeMap::new() }
    }
}
