//! What the request path counts for the metrics. Labels come from closed sets, never from a client.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, Opts};

use crate::policy::StopOn;
use crate::wire::{Reason, Verdict};

pub struct Counters {
    families: [IntCounterVec; 4],
    tripwires: IntCounterVec,
    /// Both by the reason's index, since a look-up by label hashes and locks.
    decisions: Vec<IntCounter>,
    closes: Vec<IntCounter>,
    suppressed: IntCounter,
    pub(super) bytes_up: IntCounter,
    pub(super) bytes_down: IntCounter,
}

impl Counters {
    pub fn collectors(&self) -> impl Iterator<Item = Box<dyn Collector>> {
        self.families.clone().into_iter().chain([self.tripwires.clone()]).map(|family| Box::new(family) as _)
    }

    pub(super) fn decided(&self, reason: Reason) {
        self.decisions[reason.index()].inc();
    }

    pub(super) fn only_counted(&self, reason: Reason) {
        self.decided(reason);
        self.suppressed.inc();
    }

    pub(super) fn tripped(&self, key: &str) {
        self.tripwires.with_label_values(&[key]).inc();
    }

    pub(super) fn closed(&self, reason: Reason) {
        self.closes[reason.index()].inc();
    }
}

impl Default for Counters {
    fn default() -> Self {
        let family = |name, help, labels| {
            IntCounterVec::new(Opts::new(name, help), labels).expect("the names are valid")
        };
        let decisions = family(
            "outgate_decisions_total",
            "Requests judged, suppressed ones included.",
            &["verdict", "reason"],
        );
        let closes = family("outgate_closes_total", "Allowed requests that have ended.", &["reason"]);
        let suppressed =
            family("outgate_suppressed_total", "Refusals that were counted without a record.", &[]);
        let bytes = family("outgate_bytes_total", "Bytes to (up) and from (down) origins.", &["direction"]);
        let tripwires =
            family("outgate_tripwires_total", "Runs that a key of `stop_on` has ended.", &["key"]);
        StopOn::KEYS.iter().for_each(|key| tripwires.with_label_values(&[key]).reset());
        let decision = |reason: &Reason| {
            decisions.with_label_values(&[Verdict::as_str(reason.verdict()), reason.code()])
        };
        Self {
            decisions: Reason::ALL.iter().map(decision).collect(),
            closes: Reason::ALL.iter().map(|reason| closes.with_label_values(&[reason.code()])).collect(),
            suppressed: suppressed.with_label_values::<&str>(&[]),
            bytes_up: bytes.with_label_values(&["up"]),
            bytes_down: bytes.with_label_values(&["down"]),
            tripwires,
            families: [decisions, closes, suppressed, bytes],
        }
    }
}
