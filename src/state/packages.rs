//! What registries have told one account of their packages, and what was kept from it. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use url::Url;

use super::Issued;
use crate::policy::packages::{Date, Ecosystem, Package, PackageFile, Subject};
use crate::wire::link::Link;
use crate::wire::{Reason, spelling};

const MAX_WITHHELD: usize = 4096;

#[derive(Default)]
pub struct PackageFacts {
    dates: Issued<Date>,
    /// These listings came from hosts that had given no date.
    undated: Issued,
    leads: Issued<Arc<Lead>>,
    /// For each ecosystem, this has the index that last gave a listing.
    indexes: Issued<Arc<Url>>,
    withheld: Mutex<BTreeMap<(Ecosystem, String, &'static str), Withheld>>,
}

/// What a request is about. A redirect hands it on to a URL that would not say.
#[derive(Clone)]
pub struct Lead {
    pub ecosystem: Ecosystem,
    pub subject: Subject,
    /// `None` unless a listing has had the file.
    pub date: Option<Date>,
    pub is_recorded: bool,
}

/// A version that was kept from the account. It stays in memory, since the log names no package unless asked to.
#[derive(Clone, Serialize)]
pub struct Withheld {
    /// It is written as a rule names it.
    pub package: String,
    pub reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<jiff::Timestamp>,
    /// Its file was asked for and refused. Otherwise it only left a listing.
    pub refused: bool,
    /// This many other versions of the package left that listing.
    pub others: usize,
}

impl PackageFacts {
    pub fn date(&self, host: &str, file: &PackageFile) -> Option<Date> {
        self.dates.get(key(host, file))
    }

    /// A listing without dates must not undo what another has said.
    pub fn set_date(&self, host: &str, file: &PackageFile, date: Date) {
        if matches!(date, Date::Known(_))
            || self.date(host, file).is_none_or(|earlier| earlier == Date::NeverGiven)
        {
            self.dates.set(key(host, file), date);
        }
    }

    pub fn has_no_dates(&self, listing: &Url) -> bool {
        self.undated.knows((listing.host_str(), spelling::canonical(listing.path())))
    }

    pub fn note_no_dates(&self, listing: &Url) {
        self.undated.remember((listing.host_str(), spelling::canonical(listing.path())));
    }

    pub fn lead(&self, host: &str, path: &str) -> Option<Arc<Lead>> {
        self.leads.get((host, spelling::canonical(path)))
    }

    pub fn set_lead(&self, link: Link<'_>, lead: Lead) {
        self.leads.set((link.host, spelling::canonical(link.path())), Arc::new(lead));
    }

    pub fn index(&self, ecosystem: Ecosystem) -> Option<Url> {
        self.indexes.get(ecosystem).map(Arc::unwrap_or_clone)
    }

    pub fn set_index(&self, ecosystem: Ecosystem, index: Url) {
        self.indexes.set(ecosystem, Arc::new(index));
    }

    /// It keeps one version of each package for each reason, and prefers one that was refused.
    pub fn withhold(&self, package: &Package, withheld: Withheld) {
        let all = &mut *self.withheld.lock();
        let key = (package.ecosystem, package.name.clone(), withheld.reason.code());
        let has_room =
            all.get(&key).map_or(all.len() < MAX_WITHHELD, |earlier| withheld.refused || !earlier.refused);
        if has_room && package.is_plain() {
            all.insert(key, withheld);
        }
    }

    /// Gives the refused ones first.
    pub fn withheld(&self) -> Vec<Withheld> {
        let mut all: Vec<_> = self.withheld.lock().values().cloned().collect();
        all.sort_by_key(|withheld| !withheld.refused);
        all
    }
}

impl Withheld {
    pub fn new(package: &Package, reason: Reason, date: Date) -> Self {
        let published = if let Date::Known(time) = date { Some(time) } else { None };
        Self { package: package.to_string(), reason, published, refused: false, others: 0 }
    }
}

/// Two registries may have different files of one name. Cargo's listings have no links, and so do not say where theirs are.
fn key<'a>(host: &'a str, file: &'a PackageFile) -> (Option<&'a str>, &'a PackageFile) {
    (Some(host).filter(|_| file.package.ecosystem != Ecosystem::Cargo), file)
}
