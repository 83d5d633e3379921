//! The registries that a policy's presets stand for, and what the user is told about them.

use url::Url;

use super::draft::Draft;
use super::loader::Loader;
use super::registries::login::Logins;
use super::registries::settings::Settings;
use super::registries::{Document, Finder, Finding, Gap, Kind, Lookup, Registry, WayOut, entries};
use crate::policy::Mode;

/// The registries of one kind.
pub struct UserRegistries {
    pub finding: Finding,
    pub logins: Logins,
}

impl Loader<'_> {
    /// A question or a run's own rules may add any kind, but only a preset in use is worth a search.
    pub fn user_registries(&mut self, drafts: &[Draft], way_out: &WayOut) -> Vec<UserRegistries> {
        let in_use = || drafts.iter().filter(|draft| draft.is_in_use);
        let is_wanted = |kind: &Kind| in_use().any(|draft| draft.allowed.kinds().contains(kind));
        let (wanted, mut offered): (Vec<_>, Vec<_>) = Kind::ALL.into_iter().partition(is_wanted);
        let may_add =
            |draft: &Draft| draft.environment.mode == Mode::Ask || draft.environment.ceiling.is_some();
        offered.retain(|_| in_use().any(may_add));

        let ledger = self.sources.ledger.as_ref();
        let searched = wanted.len();
        let settings: Vec<_> = wanted.into_iter().chain(offered).map(Settings::read).collect();
        let recall = Finder { ledger, searcher: None, way_out, is_forced: false };
        let findings = match &self.sources.registries {
            Lookup::Known(known) => listed(known, &settings, Gap::NotAtStart),
            Lookup::File(_) if settings.is_empty() => Vec::new(),
            Lookup::File(path) => listed(&self.registries_file(path), &settings, Gap::NotListed),
            Lookup::Search(searcher) if self.error_count() == 0 => {
                let search = Finder { searcher: Some(*searcher), ..recall };
                [search.find_all(&settings[..searched]), recall.find_all(&settings[searched..])].concat()
            }
            Lookup::Search(_) | Lookup::Saved => recall.find_all(&settings),
        };
        self.note_gaps(&findings[..searched], drafts);

        // `serve` has other people's sandboxes for clients, which must not get its user's logins unasked.
        let logins = |settings: &Settings| {
            if self.sources.is_exec { Logins::of(settings) } else { Logins::none(settings.kind) }
        };
        findings
            .into_iter()
            .zip(&settings)
            .map(|(finding, settings)| UserRegistries { finding, logins: logins(settings) })
            .collect()
    }

    fn registries_file(&mut self, path: &std::path::Path) -> Vec<Registry> {
        let Some((file, text)) = self.read_file(path) else { return Vec::new() };
        let refuse = |cause| {
            let message =
                format!("this is no list of registries: {cause}; write it with `outgate registries --json`");
            self.error_at(file.place, message);
        };
        Document::parse(&text).map_err(refuse).map(|document| document.registries).unwrap_or_default()
    }

    /// Few users have all four managers, so a command under `developer` hears only of what a search has just met.
    fn note_gaps(&mut self, findings: &[Finding], drafts: &[Draft]) {
        let is_named =
            |kind: Kind| drafts.iter().any(|draft| draft.is_in_use && draft.allowed.names(kind.name()));
        let is_told = |finding: &&Finding| finding.is_new || !self.sources.is_exec || is_named(finding.kind);
        let notes: Vec<_> = findings.iter().filter(is_told).filter_map(Finding::note).collect();
        self.notes.extend(notes);
        for Finding { registries, .. } in findings {
            let has_bucket = |url: &Url| {
                registries.iter().any(|other| other.url.origin() == url.origin() && other.url.path() != "/")
            };
            for Registry { preset, url, .. } in registries
                .iter()
                .filter(|each| entries::is_shared_storage(&each.url) && !has_bucket(&each.url))
            {
                self.note(format!(
                    "the preset {preset} leaves {url} closed, since anyone can have a bucket there; add an `inspect` entry with \
                     your registry's bucket as its `base`"
                ));
            }
        }
    }
}

fn listed(registries: &[Registry], settings: &[Settings], if_none: Gap) -> Vec<Finding> {
    let finding = |&Settings { kind, .. }: &Settings| {
        let own: Vec<_> = registries.iter().filter(|registry| registry.preset == kind).cloned().collect();
        let gap = own.is_empty().then(|| if_none.clone());
        Finding::new(kind, own, gap)
    };
    settings.iter().map(finding).collect()
}
