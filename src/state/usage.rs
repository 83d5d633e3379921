//! What an account has spent, and the budgets that it is held against. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::net::Direction;
use crate::policy::Limits;
use crate::wire::{Limit, Target};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// For a client address: the UTC day, counted from 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<i64>,
    pub up: u64,
    pub down: u64,
    pub log: u64,
    /// By the key of `upload_per_host`, so that a move or a reload resets nothing.
    pub hosts: BTreeMap<Arc<str>, u64>,
}

/// The budgets that traffic with one target counts against.
#[derive(Default)]
pub struct Budgets(pub(super) Vec<Budget>);

pub(super) struct Budget {
    pub limit: Limit,
    pub bytes: u64,
    /// The key, for `upload_per_host`.
    host: Option<Arc<str>>,
}

impl Usage {
    /// Changes every count that traffic in this direction adds to.
    pub(super) fn update(&mut self, budgets: &Budgets, direction: Direction, change: impl Fn(u64) -> u64) {
        let total = if direction == Direction::Up { &mut self.up } else { &mut self.down };
        *total = change(*total);
        for key in budgets.towards(direction).filter_map(|budget| budget.host.clone()) {
            let count = self.hosts.entry(key).or_default();
            *count = change(*count);
        }
    }

    pub(super) fn of(&self, budget: &Budget) -> u64 {
        match &budget.host {
            Some(key) => self.hosts.get(key).copied().unwrap_or(0),
            None if budget.limit == Limit::Download => self.down,
            None => self.up,
        }
    }
}

impl Budgets {
    pub fn of(limits: &Limits, target: &Target) -> Self {
        let total = |limit, bytes: Option<u64>| bytes.map(|bytes| Budget { limit, bytes, host: None });
        let hosts = limits.upload_per_host.iter().filter(|budget| budget.covers(target));
        let hosts = hosts.map(|each| Budget {
            limit: Limit::UploadPerHost,
            bytes: each.bytes,
            host: Some(each.key.clone()),
        });
        let (upload, download) =
            (total(Limit::Upload, limits.upload), total(Limit::Download, limits.download));
        Self(upload.into_iter().chain(hosts).chain(download).collect())
    }

    /// Each limit of an environment, with its host rule if it has one, its size, and how much of it is used.
    pub fn filling<'a>(
        limits: &'a Limits,
        usage: &'a Usage,
    ) -> impl Iterator<Item = (Limit, Option<&'a str>, u64, u64)> {
        let hosts = limits.upload_per_host.iter().map(|each| {
            (
                Limit::UploadPerHost,
                Some(&*each.key),
                each.bytes,
                usage.hosts.get(&each.key).copied().unwrap_or(0),
            )
        });
        let upload = limits.upload.map(|bytes| (Limit::Upload, None, bytes, usage.up));
        let download = limits.download.map(|bytes| (Limit::Download, None, bytes, usage.down));
        upload.into_iter().chain(hosts).chain(download)
    }

    pub(super) fn towards(&self, direction: Direction) -> impl Iterator<Item = &Budget> {
        self.0
            .iter()
            .filter(move |budget| (budget.limit == Limit::Download) == (direction == Direction::Down))
    }
}
