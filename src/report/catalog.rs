//! The runs of a log, a line each, kept up to date record by record and searched without reading it again.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use crate::audit::read::{Entry, EventKind};
use crate::store::{Facet, Listing, Search};
use crate::wire::{Reason, Verdict};

/// A run that names more is found by any host, so that a flood of names cannot hide one.
const MAX_HOSTS: usize = 1000;

#[derive(Default)]
pub struct Catalog {
    runs: HashMap<String, Known>,
    by_start: BTreeSet<(Timestamp, String)>,
}

#[derive(Default)]
struct Known {
    listing: Listing,
    hosts: BTreeSet<String>,
    has_report_only: bool,
    /// The last `seq` of each chain, since a packed segment is read again.
    chains: Vec<(String, u64)>,
}

impl Catalog {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        if entry.is_prune() {
            for run in entry.fields().get::<Vec<String>>("runs").unwrap_or_default() {
                if let Some(known) = self.runs.remove(&run) {
                    self.by_start.remove(&(known.listing.started, run));
                }
            }
            return;
        }
        let known = match self.runs.get_mut(&*record.run) {
            Some(known) => known,
            None => {
                let listing =
                    Listing { run: record.run.to_string(), started: record.time, ..Listing::default() };
                self.by_start.insert((record.time, listing.run.clone()));
                self.runs.entry(listing.run.clone()).or_insert(Known { listing, ..Known::default() })
            }
        };
        known.add(entry);
    }

    /// Lists the runs that match, the newest first.
    pub fn search(&self, search: &Search) -> Vec<Listing> {
        let newest_first = self.by_start.iter().rev().filter_map(|(_, run)| self.runs.get(run));
        let found = newest_first.filter(|known| known.meets(search));
        found.skip(search.skip).take(search.most).map(|known| known.listing.clone()).collect()
    }
}

impl Search {
    /// Words, each of which may begin with `id:`, `env:`, `label:` or `host:`.
    pub fn terms(text: &str) -> Vec<(Facet, String)> {
        let facets =
            [("id:", Facet::Id), ("env:", Facet::Env), ("label:", Facet::Label), ("host:", Facet::Host)];
        let term = |word: &str| {
            let named = facets
                .iter()
                .find_map(|(prefix, facet)| Some((*facet, word.strip_prefix(prefix)?.to_owned())));
            named.unwrap_or((Facet::Any, word.to_owned()))
        };
        text.to_lowercase().split_whitespace().take(8).map(term).collect()
    }
}

impl Known {
    fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        let listing = &mut self.listing;
        match self.chains.iter_mut().rfind(|(chain, _)| *chain == *record.chain) {
            Some((_, last)) if *last >= record.seq => return,
            Some((_, last)) => *last = record.seq,
            None => self.chains.push((record.chain.to_string(), record.seq)),
        }
        listing.last = listing.last.max(record.time);
        match record.event {
            EventKind::RunStart => {
                let fields = entry.fields();
                listing.kind = fields.text("kind").unwrap_or_default();
                listing.ended = None;
                listing.labels = fields.get("labels").unwrap_or_default();
            }
            _ if entry.ends_its_run() => listing.ended = entry.fields().text("why"),
            EventKind::Suppressed => listing.refused = listing.refused.saturating_add(record.count),
            event if event == EventKind::Decision || record.is_lookup() => {
                listing.allowed += u64::from(record.verdict == Some(Verdict::Allow));
                listing.refused += u64::from(record.verdict == Some(Verdict::Deny));
                self.has_report_only |= record.reason.as_deref() == Some(Reason::ReportOnly.code());
                let is_new = |host: &&str| self.hosts.len() < MAX_HOSTS && !self.hosts.contains(*host);
                if let Some(host) = record.host.as_deref().filter(is_new) {
                    self.hosts.insert(host.to_owned());
                }
            }
            _ => {}
        }
        if let (EventKind::RunStart | EventKind::Policy, Some(env)) = (record.event, &record.env) {
            listing.env = env.to_string();
        }
    }

    fn meets(&self, search: &Search) -> bool {
        let Listing { started, last, ended, refused, .. } = &self.listing;
        search.since.is_none_or(|since| since <= *last || ended.is_none())
            && search.until.is_none_or(|until| *started <= until)
            && search.ended.is_none_or(|wanted| wanted == ended.is_some())
            && (!search.with_refusals || *refused > 0 || self.has_report_only)
            && search.terms.iter().all(|(facet, word)| self.has(*facet, word))
    }

    fn has(&self, facet: Facet, word: &str) -> bool {
        let Listing { run, env, labels, .. } = &self.listing;
        let holds = |text: &str| text.to_lowercase().contains(word);
        match facet {
            Facet::Any => [Facet::Id, Facet::Env, Facet::Label, Facet::Host]
                .into_iter()
                .any(|facet| self.has(facet, word)),
            Facet::Id => holds(run),
            Facet::Env => holds(env),
            Facet::Label => labels.iter().any(|(key, value)| holds(&format!("{key}={value}"))),
            Facet::Host => self.hosts.len() >= MAX_HOSTS || self.hosts.iter().any(|host| host.contains(word)),
        }
    }
}
