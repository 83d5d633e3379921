//! The key `packages`, and its verdict on one version.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use url::Url;

use super::ecosystem::Ecosystem;
use super::pattern::PackagePattern;
use crate::wire::Reason;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackageRules {
    pub cut_off: Option<CutOff>,
    pub deny: Vec<PackagePattern>,
    /// These pass the cut-off. `deny` still wins.
    pub except: Vec<PackagePattern>,
    pub record: Option<bool>,
    /// These indexes have the listings for the entry's files.
    pub indexes: Vec<Url>,
}

/// A version must meet both limits. An age of zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CutOff {
    pub min_age: Option<Duration>,
    pub before: Option<Timestamp>,
    /// Nobody has asked for a preset's default, so it gives way where a registry has no dates at all.
    pub is_default: bool,
}

/// When a file was published, as far as its registry says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Date {
    Known(Timestamp),
    Missing,
    /// The registry has dated no file at all.
    NeverGiven,
}

/// The rules for the versions of one package.
pub struct Terms<'a> {
    ecosystem: Ecosystem,
    cut_off: Option<CutOff>,
    deny: Vec<&'a PackagePattern>,
    except: Vec<&'a PackagePattern>,
}

impl PackageRules {
    /// Gives these rules where `stronger` has none of its own. The lists add up.
    pub fn overridden_by(&self, stronger: &Self) -> Self {
        Self {
            cut_off: stronger
                .cut_off
                .map(|cut_off| cut_off.over(self.cut_off.unwrap_or_default()))
                .or(self.cut_off),
            deny: [&self.deny[..], &stronger.deny].concat(),
            except: [&self.except[..], &stronger.except].concat(),
            record: stronger.record.or(self.record),
            indexes: [&self.indexes[..], &stronger.indexes].concat(),
        }
    }

    pub fn has_cut_off(&self) -> bool {
        self.cut_off.is_some_and(CutOff::limits)
    }

    /// Whether a registry without dates is let off the cut-off.
    pub fn gives_way(&self) -> bool {
        self.cut_off.is_some_and(|cut_off| cut_off.is_default)
    }

    pub fn refuses_any(&self) -> bool {
        self.has_cut_off() || !self.deny.is_empty()
    }

    pub fn records(&self) -> bool {
        self.record == Some(true)
    }

    pub fn has_effect(&self) -> bool {
        self.refuses_any() || self.records()
    }

    pub fn terms(&self, ecosystem: Ecosystem, name: &str) -> Terms<'_> {
        let name = ecosystem.fold(name);
        let [deny, except] = [&self.deny, &self.except]
            .map(|patterns| patterns.iter().filter(|pattern| pattern.has_name(ecosystem, &name)).collect());
        Terms { ecosystem, cut_off: self.cut_off.filter(|cut_off| cut_off.limits()), deny, except }
    }

    /// Gives a line for each rule, as `check` shows them.
    pub fn describe(&self) -> Vec<String> {
        let list =
            |patterns: &[PackagePattern]| Vec::from_iter(patterns.iter().map(ToString::to_string)).join(", ");
        let cut_off = self.cut_off.filter(|cut_off| cut_off.limits()).map(|cut_off| {
            let proviso = if cut_off.is_default { ", if the registry gives dates" } else { "" };
            format!("only versions {}{proviso}", cut_off.describe())
        });
        let lines = [
            cut_off,
            (self.has_cut_off() && !self.except.is_empty())
                .then(|| format!("at any age: {}", list(&self.except))),
            (!self.deny.is_empty()).then(|| format!("never: {}", list(&self.deny))),
            self.records().then(|| "each file is logged, with its name and SHA-256".into()),
        ];
        lines.into_iter().flatten().collect()
    }
}

impl CutOff {
    pub const OF_PRESETS: Self =
        Self { min_age: Some(Duration::from_hours(24)), before: None, is_default: true };

    /// `None` if neither limit was given.
    pub fn asked_for(min_age: Option<Duration>, before: Option<Timestamp>) -> Option<Self> {
        (min_age.is_some() || before.is_some()).then_some(Self { min_age, before, is_default: false })
    }

    /// Completes "a version must be …".
    pub fn describe(self) -> String {
        let age = (!self.age().is_zero()).then(|| format!("at least {} old", format_age(self.age())));
        let date = self.before.map(|before| format!("published before {before}"));
        age.into_iter().chain(date).collect::<Vec<_>>().join(" and ")
    }

    fn age(self) -> Duration {
        self.min_age.unwrap_or_default()
    }

    /// A date does not lift an age, nor an age a date.
    fn over(self, weaker: Self) -> Self {
        Self { min_age: self.min_age.or(weaker.min_age), before: self.before.or(weaker.before), ..self }
    }

    fn limits(self) -> bool {
        !self.age().is_zero() || self.before.is_some()
    }

    fn admits(self, date: Date, now: Timestamp) -> bool {
        let Date::Known(published) = date else { return date == Date::NeverGiven && self.is_default };
        let is_old = || Duration::try_from(now.duration_since(published)).is_ok_and(|age| age >= self.age());
        (self.age().is_zero() || is_old()) && self.before.is_none_or(|before| published < before)
    }
}

impl Terms<'_> {
    pub fn denies_every_version(&self) -> bool {
        self.deny.iter().any(|pattern| pattern.has_every_version())
    }

    pub fn denies(&self, version: &str) -> bool {
        self.deny.iter().any(|pattern| pattern.has_version(self.ecosystem, version))
    }

    /// `None` if the version's date does not matter.
    pub fn cut_off_for(&self, version: &str) -> Option<CutOff> {
        self.cut_off
            .filter(|_| !self.except.iter().any(|pattern| pattern.has_version(self.ecosystem, version)))
    }

    pub fn judge(&self, version: &str, date: Date, now: Timestamp) -> Result<(), Reason> {
        if self.denies(version) {
            Err(Reason::PackageDenied)
        } else if self.cut_off_for(version).is_some_and(|cut_off| !cut_off.admits(date, now)) {
            Err(Reason::PackageTooNew)
        } else {
            Ok(())
        }
    }
}

/// It is shaped like the policy's key.
impl Serialize for PackageRules {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let cut_off = self.cut_off.unwrap_or_default();
        let texts = |texts: Vec<String>| (!texts.is_empty()).then(|| texts.into());
        let fields: [(_, Option<serde_json::Value>); 6] = [
            ("min_age", (!cut_off.age().is_zero()).then(|| format_age(cut_off.age()).into())),
            ("before", cut_off.before.map(|before| before.to_string().into())),
            ("deny", texts(self.deny.iter().map(ToString::to_string).collect())),
            ("except", texts(self.except.iter().map(ToString::to_string).collect())),
            ("record", self.records().then_some(true.into())),
            ("index", texts(self.indexes.iter().map(ToString::to_string).collect())),
        ];
        serializer.collect_map(fields.into_iter().filter_map(|(key, value)| Some((key, value?))))
    }
}

/// humantime would write 90 days as months and a remainder.
fn format_age(age: Duration) -> String {
    let seconds = age.as_secs();
    let units = [("d", 24 * 60 * 60), ("h", 60 * 60), ("min", 60)];
    let (unit, length) =
        units.into_iter().find(|(_, length)| seconds.is_multiple_of(*length)).unwrap_or(("s", 1));
    format!("{}{unit}", seconds / length)
}
