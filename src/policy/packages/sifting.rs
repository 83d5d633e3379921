//! What leaves a listing, so that a resolver picks among the versions that it may have.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::ecosystem::Ecosystem;
use super::naming::{PackageFile, has_package_ending};
use super::rules::{Date, PackageRules, Terms};
use crate::wire::Reason;
use crate::wire::listing::{Edit, ListedFile, Member, Unreadable};

/// This bounds what is kept of one listing. The largest real ones need a tenth of it.
const MAX_KEPT: usize = 32 << 20;
const OVERHEAD: usize = 256;

/// What a first reading of a listing has found.
#[derive(Default)]
pub struct Contents {
    name: Option<String>,
    files: Vec<ListedFile>,
    times: HashMap<String, Timestamp>,
    tags: Vec<(String, String)>,
    kept_bytes: usize,
}

pub struct DatedFile {
    id: String,
    /// `None` for a file of Python's whose name does not say what it is.
    pub file: Option<PackageFile>,
    pub link: Option<String>,
    pub date: Date,
}

/// What a second reading changes.
#[derive(Default)]
pub struct Sifted {
    /// These are in the listing's order.
    pub withheld: Vec<(PackageFile, Date, Reason)>,
    /// The tags that stay, each with its version.
    pub tags: HashMap<String, String>,
    dropped_ids: HashSet<String>,
    dropped_versions: HashSet<String>,
}

impl Contents {
    pub fn add(&mut self, member: Member) {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        self.kept_bytes += match &member {
            Member::File(file) => OVERHEAD + file.id.len() + length(&file.name) + length(&file.link),
            Member::Time { version, .. } => OVERHEAD + version.len(),
            Member::Tag { tag, version } => OVERHEAD + tag.len() + version.len(),
            Member::Name(_) | Member::Version(_) => 0,
        };
        match member {
            _ if self.kept_bytes > MAX_KEPT => {}
            Member::Name(name) => self.name = Some(name).filter(|name| name.len() <= OVERHEAD),
            Member::File(file) => self.files.push(file),
            Member::Time { version, time } => _ = self.times.insert(version, time),
            Member::Tag { tag, version } => self.tags.push((tag, version)),
            Member::Version(_) => {}
        }
    }

    /// Names and dates the files of the package that was `asked` for. A file without a date has [`Date::Missing`].
    pub fn take_files(
        &mut self,
        ecosystem: Ecosystem,
        asked: Option<&str>,
    ) -> Result<Vec<DatedFile>, Unreadable> {
        if self.kept_bytes > MAX_KEPT {
            return Err(Unreadable);
        }
        let listed = std::mem::take(&mut self.files).into_iter();
        let dated =
            listed.filter(|file| ecosystem != Ecosystem::Pypi || has_package_ending(&file.id)).map(|file| {
                let name = file.name.as_deref().or(self.name.as_deref()).or(asked);
                let named = match ecosystem {
                    Ecosystem::Pypi => PackageFile::of_python(&file.id),
                    _ => name.map(|name| ecosystem.version(name, &file.id)),
                };
                let time = file.time.or_else(|| self.times.get(&file.id).copied());
                DatedFile {
                    file: named,
                    date: time.map_or(Date::Missing, Date::Known),
                    id: file.id,
                    link: file.link,
                }
            });
        Ok(dated.collect())
    }

    pub fn sift(self, files: &[DatedFile], rules: &PackageRules, now: Timestamp) -> Sifted {
        let mut sifted = Sifted::default();
        let mut left = HashSet::new();
        let mut last: Option<(&str, Terms<'_>)> = None;
        for DatedFile { id, file, date, .. } in files {
            let Some(file) = file else {
                sifted.dropped_ids.extend(rules.refuses_any().then(|| id.clone()));
                continue;
            };
            let package = &file.package;
            last.take_if(|(name, _)| *name != package.name);
            let (_, terms) =
                last.get_or_insert_with(|| (&package.name, rules.terms(package.ecosystem, &package.name)));
            match terms.judge(&package.version, *date, now) {
                Ok(()) => _ = left.insert(package.version.as_str()),
                Err(reason) if sifted.dropped_ids.insert(id.clone()) => {
                    sifted.dropped_versions.insert(package.version.clone());
                    sifted.withheld.push((file.clone(), *date, reason));
                }
                Err(_) => {}
            }
        }
        sifted.dropped_versions.retain(|version| !left.contains(version.as_str()));
        for (tag, version) in self.tags {
            let version = match sifted.dropped_ids.contains(&version) {
                false => Some(version),
                true if tag == "latest" => latest_among(&left, &version).map(String::from),
                true => None,
            };
            sifted.tags.extend(version.map(|version| (tag, version)));
        }
        sifted
    }
}

impl Sifted {
    pub fn dropped(&self) -> usize {
        self.dropped_ids.len()
    }

    pub fn edit(&self, member: Member) -> Edit {
        match member {
            Member::File(ListedFile { id, .. }) | Member::Time { version: id, .. }
                if self.dropped_ids.contains(&id) =>
            {
                Edit::Drop
            }
            Member::Version(version) if self.dropped_versions.contains(&version) => Edit::Drop,
            Member::Tag { tag, .. } => self.tags.get(&tag).cloned().map_or(Edit::Drop, Edit::Replace),
            _ => Edit::Keep,
        }
    }
}

/// Gives the highest version that is not above `old`, and a stable one if there is any. A higher one may be a release
/// that its author has not made the latest.
fn latest_among<'a>(left: &HashSet<&'a str>, old: &str) -> Option<&'a str> {
    let old = semver::Version::parse(old).ok()?;
    let parsed = left.iter().filter_map(|text| Some((semver::Version::parse(text).ok()?, *text)));
    let ranked = parsed
        .filter(|(version, _)| *version <= old)
        .map(|(version, text)| (version.pre.is_empty(), version, text));
    ranked.max().map(|(.., text)| text)
}
