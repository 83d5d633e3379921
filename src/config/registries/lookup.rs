//! Finding the registries of each kind: in what was saved for these settings, or else by a search.

use std::path::PathBuf;
use std::thread;

use jiff::Timestamp;

use super::document::{Document, Registry};
use super::finding::{Finding, Gap, Searcher, WayOut};
use super::saved::{Saved, Unfinished};
use super::settings::{Settings, fingerprint};
use crate::config::ledger::Ledger;

/// Where a load takes the registries from.
#[derive(Clone, Debug, Default)]
pub enum Lookup {
    /// No program is run, and nothing is fetched.
    #[default]
    Saved,
    Search(Searcher),
    File(PathBuf),
    /// A run keeps the registries that it began with, whatever it does to the settings.
    Known(Vec<Registry>),
}

pub struct Finder<'a> {
    pub ledger: Option<&'a Ledger>,
    pub searcher: Option<Searcher>,
    pub way_out: &'a WayOut,
    /// It searches even where an earlier search has finished.
    pub is_forced: bool,
}

impl Finder<'_> {
    /// The searches run side by side.
    pub fn find_all(&self, all: &[Settings]) -> Vec<Finding> {
        thread::scope(|scope| {
            let started = all.iter().map(|settings| {
                let saved = self.ledger.and_then(|ledger| Saved::read(ledger, settings));
                match self.searcher.filter(|_| !settings.programs.is_empty() && self.is_due(saved.as_ref())) {
                    Some(searcher) => Err(scope.spawn(move || self.search(searcher, settings, saved))),
                    None => Ok(self.recall(settings, saved)),
                }
            });
            let finish = |search: thread::ScopedJoinHandle<'_, _>| {
                search.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            Vec::from_iter(started).into_iter().map(|each| each.unwrap_or_else(finish)).collect()
        })
    }

    fn is_due(&self, saved: Option<&Saved>) -> bool {
        let is_due = |unfinished: &Unfinished| {
            unfinished.is_due(&fingerprint(&self.way_out.summary()), Timestamp::now())
        };
        self.is_forced || saved.is_none_or(|saved| saved.unfinished.as_ref().is_some_and(is_due))
    }

    fn recall(&self, settings: &Settings, saved: Option<Saved>) -> Finding {
        if let Some(Saved { document, unfinished }) = saved {
            return Finding::new(settings.kind, document.registries, unfinished.map(|_| Gap::Unfinished));
        }
        let gap = if settings.programs.is_empty() { Gap::NotInstalled } else { Gap::NotSearched };
        self.refuse_doubted(settings)
            .unwrap_or_else(|| Finding::new(settings.kind, settings.indexes(), Some(gap)))
    }

    fn search(&self, searcher: Searcher, settings: &Settings, earlier: Option<Saved>) -> Finding {
        if let Some(refusal) = self.refuse_doubted(settings) {
            return refusal;
        }
        let guarded = self.ledger.map(|ledger| settings.guarded(ledger));
        let mut finding =
            Finding { is_new: true, ..searcher(guarded.as_ref().unwrap_or(settings), self.way_out) };
        let mut registries = settings.indexes();
        let (known, unfinished) = earlier.map(|saved| (saved.document.registries, saved.unfinished)).unzip();
        // A search that was cut short takes nothing away from an earlier one.
        let known = known.filter(|_| finding.gap.is_some()).unwrap_or_default();
        for seen in finding.registries.drain(..).chain(known) {
            if !registries
                .iter()
                .any(|other| other.url.origin() == seen.url.origin() && other.index >= seen.index)
            {
                registries.push(seen);
            }
        }
        let unfinished = finding.gap.as_ref().map(|_| Unfinished {
            tries: unfinished.flatten().map_or(1, |earlier| earlier.tries.saturating_add(1)),
            at: Timestamp::now(),
            way_out: fingerprint(&self.way_out.summary()),
        });
        let saved = Saved { document: Document::new(registries), unfinished };
        if let Some(Err(error)) = self.ledger.map(|ledger| saved.write(ledger, settings)) {
            tracing::warn!("the registries cannot be saved, so the next run looks for them again: {error}");
        }
        Finding { registries: saved.document.registries, ..finding }
    }

    /// Settings that a sandbox may have written could name any host, and have a manager run any program.
    fn refuse_doubted(&self, settings: &Settings) -> Option<Finding> {
        let ledger = self.ledger?;
        let program = settings.programs.iter().find(|(_, program)| ledger.may_have_written(program));
        let program = program.map(|(_, program)| format!("a sandbox may have written {}", program.display()));
        let cause = program.or_else(|| {
            settings.files.iter().find_map(|file| {
                let cause =
                    ledger.check(&file.path, &Ledger::content_of(&file.path).unwrap_or_default()).err()?;
                Some(format!("{} {cause}", file.path.display()))
            })
        })?;
        Some(Finding { is_new: true, ..Finding::new(settings.kind, Vec::new(), Some(Gap::Failed(cause))) })
    }
}
