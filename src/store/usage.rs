//! What an account has spent, and the budgets that it is held against. No I/O.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::net::Direction;
use crate::policy::Limits;
use crate::wire::{Limit, Target};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The counts of a client address are for this UTC day, counted from 1970. Those of a run have no day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<i64>,
    pub up: u64,
    pub down: u64,
    pub log: u64,
    #[serde(default)]
    pub misses: u64,
    /// Uploads are counted by their key in `upload_per_host`, so that a move or a reload resets nothing.
    pub hosts: BTreeMap<Arc<str>, u64>,
}

/// One of a [`Usage`]'s counts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    Up,
    Down,
    Misses,
    Host(Arc<str>),
}

/// The budgets that traffic with one target counts against.
#[derive(Default)]
pub struct Budgets(pub Vec<Budget>);

pub struct Budget {
    pub counter: Counter,
    pub bytes: u64,
}

impl Usage {
    pub fn of(&self, counter: &Counter) -> u64 {
        match counter {
            Counter::Up => self.up,
            Counter::Down => self.down,
            Counter::Misses => self.misses,
            Counter::Host(key) => self.hosts.get(key).copied().unwrap_or(0),
        }
    }

    pub fn of_mut(&mut self, counter: &Counter) -> &mut u64 {
        match counter {
            Counter::Up => &mut self.up,
            Counter::Down => &mut self.down,
            Counter::Misses => &mut self.misses,
            Counter::Host(key) => self.hosts.entry(key.clone()).or_default(),
        }
    }

    pub(super) fn counters(&self) -> impl Iterator<Item = Counter> {
        [Counter::Up, Counter::Down, Counter::Misses]
            .into_iter()
            .chain(self.hosts.keys().cloned().map(Counter::Host))
    }

    /// Applies `change` to the count of `total`, whether or not that has a budget, and to the counts of the
    /// hosts whose budgets go towards it.
    pub(super) fn update(&mut self, budgets: &Budgets, total: &Counter, change: impl Fn(u64) -> u64) {
        let hosts = budgets.towards(total).map(|budget| &budget.counter).filter(|counter| *counter != total);
        for counter in hosts.chain([total]) {
            let count = self.of_mut(counter);
            *count = change(*count);
        }
    }
}

impl Counter {
    pub fn limit(&self) -> Limit {
        match self {
            Self::Up => Limit::Upload,
            Self::Down => Limit::Download,
            Self::Misses => Limit::Misses,
            Self::Host(_) => Limit::UploadPerHost,
        }
    }

    /// Reads what `Display` writes.
    pub(super) fn named(name: &str) -> Self {
        let total =
            [Self::Up, Self::Down, Self::Misses].into_iter().find(|total| total.limit().as_str() == name);
        total.unwrap_or_else(|| Self::Host(name.trim_start_matches("host ").into()))
    }
}

/// Writes the counter's name in the store.
impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(key) => write!(f, "host {key}"),
            total => f.write_str(total.limit().as_str()),
        }
    }
}

impl From<Direction> for Counter {
    fn from(direction: Direction) -> Self {
        if direction == Direction::Up { Self::Up } else { Self::Down }
    }
}

impl Budgets {
    pub fn of(limits: &Limits, target: &Target) -> Self {
        Self::matching(limits, |budget| budget.covers(target))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lists every budget in `limits`, whichever target it covers.
    pub fn all(limits: &Limits) -> Vec<Budget> {
        Self::matching(limits, |_| true).0
    }

    pub fn of_misses(limits: &Limits) -> Self {
        Self(vec![Budget { counter: Counter::Misses, bytes: limits.misses }])
    }

    /// Selects the budgets that traffic counted in `total` is charged to. An upload is also charged to its
    /// host's budget.
    pub(super) fn towards(&self, total: &Counter) -> impl Iterator<Item = &Budget> {
        self.0.iter().filter(move |budget| match budget.counter {
            Counter::Host(_) => *total == Counter::Up,
            ref counter => counter == total,
        })
    }

    fn matching(limits: &Limits, covers: impl Fn(&&crate::policy::HostBudget) -> bool) -> Self {
        let total = |counter, bytes: Option<u64>| bytes.map(|bytes| Budget { counter, bytes });
        let hosts = limits.upload_per_host.iter().filter(covers);
        let hosts = hosts.map(|each| Budget { counter: Counter::Host(each.key.clone()), bytes: each.bytes });
        let upload = total(Counter::Up, limits.upload);
        let download = total(Counter::Down, limits.download);
        Self(upload.into_iter().chain(hosts).chain(download).collect())
    }
}
