//! The list of package files, and the sentences that say what it leaves out.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::coverage::{Coverage, Covered, Recording, Unrecorded};
use crate::audit::read::{Entry, EventKind, Reading, Record, count, is_open, list, thousands};
use crate::report::format::{Style, Tone, columns};

/// The most distinct files that are listed. Each takes a few hundred bytes.
const MAX_FILES: usize = 100_000;
/// outgate writes no longer purl or host, and CycloneDX takes no longer version.
const MAX_PURL: usize = 1024;
const MAX_HOST: usize = 255;
const MAX_RUNS: usize = 100;
/// The most hosts or files that one sentence names.
const MAX_NAMED: usize = 10;

#[derive(Default)]
pub struct Collector {
    files: BTreeMap<File, u64>,
    over_limit: u64,
    malformed: u64,
    coverage: Coverage,
    runs: BTreeSet<String>,
    has_more_runs: bool,
    last: Option<Timestamp>,
    was_pruned: bool,
}

#[derive(Serialize)]
pub struct Packages {
    pub runs: BTreeSet<String>,
    #[serde(skip)]
    has_more_runs: bool,
    #[serde(skip)]
    pub last: Option<Timestamp>,
    pub recording: Recording,
    /// Whether `packages` has every package file that came through outgate. If not, `left_out` says why.
    pub complete: bool,
    pub left_out: Vec<String>,
    /// The files that came whole, under a name that the registry confirmed.
    pub packages: Vec<Fetched>,
    /// The files that came whole, and have only their hash.
    pub unnamed: Vec<Fetched>,
    /// The files that were broken off or resumed, and so have no hash.
    pub partial: Vec<Fetched>,
    pub unrecorded: Vec<Unrecorded>,
}

#[derive(Serialize)]
pub struct Fetched {
    #[serde(flatten)]
    pub file: File,
    pub count: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct File {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purl: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    pub host: String,
}

impl Collector {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        self.coverage.add(entry);
        self.last = self.last.max(Some(record.time));
        self.was_pruned |= entry.is_prune();
        if !self.runs.contains(&*record.run) {
            if self.runs.len() < MAX_RUNS {
                self.runs.insert(record.run.to_string());
            } else {
                self.has_more_runs = true;
            }
        }
        let is_file = record.purl.is_some() || record.sha256.is_some() || record.partial;
        if record.event != EventKind::Close || !is_file {
            return;
        }
        match File::of(record) {
            None => self.malformed += 1,
            Some(file) if self.files.len() < MAX_FILES || self.files.contains_key(&file) => {
                *self.files.entry(file).or_default() += 1;
            }
            Some(_) => self.over_limit += 1,
        }
    }

    pub fn finish(self, reading: &Reading) -> Packages {
        let Covered { recording, unrecorded, unclosed } = self.coverage.finish();
        let files = self.files.into_iter().map(|(file, count)| Fetched { file, count });
        let (whole, partial): (Vec<_>, Vec<_>) = files.partition(|each| each.file.sha256.is_some());
        let (packages, unnamed): (Vec<_>, Vec<_>) =
            whole.into_iter().partition(|each| each.file.purl.is_some());

        let mut left_out = Vec::from_iter(gap_in(recording, &unrecorded));
        if !unnamed.is_empty() {
            let files = count(unnamed.len() as u64, "file");
            left_out.push(format!("{files} came whole under no name that the registry confirmed."));
        }
        if !partial.is_empty() {
            let downloads = count(partial.iter().map(|each| each.count).sum(), "download");
            let names = list(partial.iter().map(|each| each.file.name()), MAX_NAMED);
            left_out.push(format!("No SHA-256 is known for {downloads}, broken off or resumed: {names}."));
        }
        if unclosed > 0 {
            let requests = count(unclosed, "request");
            left_out.push(format!("The log has no end for {requests}, which may have brought a file."));
        }
        if self.over_limit > 0 {
            let downloads = count(self.over_limit, "more download");
            let most = thousands(MAX_FILES as u64);
            left_out.push(format!(
                "The list stops at {most} files, and lacks {downloads}. The CSV export of a run has each."
            ));
        }
        if self.malformed > 0 {
            let records = count(self.malformed, "record");
            left_out.push(format!("{records} had a purl, hash or host that outgate would not write."));
        }
        left_out.extend(gaps_in_the_log(reading, self.was_pruned).map(String::from));
        Packages {
            runs: self.runs,
            has_more_runs: self.has_more_runs,
            last: self.last,
            recording,
            complete: left_out.is_empty(),
            left_out,
            packages,
            unnamed,
            partial,
            unrecorded,
        }
    }
}

impl Packages {
    pub fn text(&self, style: Style) -> String {
        let mut text = format!("{}\n\n{}\n", self.scope(), style.paint(Tone::Heading, self.headline()));
        text += &columns(self.packages.iter().map(Fetched::cells));
        for (title, files) in [("Unnamed", &self.unnamed), ("Broken off or resumed", &self.partial)] {
            if !files.is_empty() {
                text += &format!("\n{}\n", style.paint(Tone::Caution, title));
                text += &columns(files.iter().map(Fetched::cells));
            }
        }
        if !self.complete {
            text += &format!("\n{}\n", style.paint(Tone::Caution, "Left out"));
            text.extend(self.left_out.iter().map(|line| format!("  {line}\n")));
        }
        text
    }

    /// Says how many files are listed, and never that none came in unless the log shows it.
    pub fn headline(&self) -> String {
        let files = count(self.packages.len() as u64, "package file");
        match (self.packages.is_empty(), self.complete) {
            (true, _) if self.recording == Recording::Off => "Packages were not recorded".into(),
            (true, false) => "No package file is on record by name, but some may have come in".into(),
            (true, true) => "No package file came in through outgate".into(),
            (false, false) => format!("{files} came in, and more may have"),
            (false, true) => format!("{files} came in"),
        }
    }

    /// Gives every file that the log tells of, the named and whole ones first.
    pub fn files(&self) -> impl Iterator<Item = &Fetched> {
        self.packages.iter().chain(&self.unnamed).chain(&self.partial)
    }

    /// Whether anyone asked for the list, as far as the log shows.
    pub fn was_asked_for(&self) -> bool {
        matches!(self.recording, Recording::On | Recording::SomeHosts) || self.files().next().is_some()
    }

    pub(super) fn scope(&self) -> String {
        let runs = match self.runs.len() as u64 {
            1 => "Run".into(),
            runs if self.has_more_runs => format!("Over {runs} runs:"),
            runs => format!("{runs} runs:"),
        };
        format!("{runs} {}", list(&self.runs, 5))
    }
}

impl Fetched {
    fn cells(&self) -> (String, String) {
        let File { purl, sha256, host } = &self.file;
        let hash = sha256.as_ref().map(|hash| format!("sha256:{hash}  ")).unwrap_or_default();
        (format!("{}x {}", self.count, purl.as_deref().unwrap_or("(unnamed)")), format!("{hash}{host}"))
    }
}

impl File {
    /// Gives `None` for what only a forger would write, which would break a bound or CycloneDX's schema.
    fn of(record: &Record<'_>) -> Option<Self> {
        let is_purl = |purl: &str| purl.len() <= MAX_PURL && purl.starts_with("pkg:") && purl.contains('/');
        let is_hash = |hash: &str| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        let host = record.host.as_deref().filter(|host| host.len() <= MAX_HOST)?;
        let purl = record.purl.as_deref();
        let sha256 = record.sha256.as_deref().filter(|_| !record.partial);
        (purl.is_none_or(is_purl) && sha256.is_none_or(is_hash)).then(|| Self {
            purl: purl.map(str::to_owned),
            sha256: sha256.map(str::to_owned),
            host: host.to_owned(),
        })
    }

    fn name(&self) -> String {
        self.purl.clone().unwrap_or_else(|| format!("an unnamed file from {}", self.host))
    }
}

fn gap_in(recording: Recording, unrecorded: &[Unrecorded]) -> Option<String> {
    let requests = count(unrecorded.iter().map(|each| each.requests).sum(), "request");
    let hosts = list(unrecorded.iter().map(|each| &each.host), MAX_NAMED);
    Some(match recording {
        Recording::On => return None,
        Recording::SomeHosts => {
            format!("Recording covered only some hosts. It did not cover {requests} to {hosts}.")
        }
        Recording::Off => "Recording was off, so the log cannot say what came in. To turn it on, add \
            --record-packages, or `packages: {record: true}` to the policy."
            .into(),
        Recording::Unknown if unrecorded.is_empty() => {
            "The input lacks the policy, so it does not show whether recording was on.".into()
        }
        Recording::Unknown => {
            format!("The input lacks a policy, so recording may not have covered {requests} to {hosts}.")
        }
    })
}

fn gaps_in_the_log(reading: &Reading, was_pruned: bool) -> impl Iterator<Item = &'static str> {
    let is_open = is_open(&reading.chains);
    let gaps = [
        (is_open, "A run has no end in this log, so more may have come in since."),
        (was_pruned, "Older records were pruned."),
        (!reading.verify(true).ok, "The log does not verify, so records may be missing or changed."),
        (
            reading.chains.iter().any(|chain| chain.tokenless),
            "The sandbox could drop its token, and fetch packages outside its run.",
        ),
    ];
    gaps.into_iter().filter_map(|(applies, sentence)| applies.then_some(sentence))
}
