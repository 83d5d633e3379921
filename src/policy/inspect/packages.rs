//! An entry's part in the package rules: which rules hold for it, and where the listings for its files are.

use jiff::Timestamp;
use url::Url;

use super::Inspection;
use super::profile::Profile;
use super::spec::{Problems, Spec};
use crate::policy::packages::{CutOff, Ecosystem, PackageRules, Subject};
use crate::policy::{Denial, Environment};
use crate::wire::http::Destination;
use crate::wire::{Host, Reason};

impl Spec {
    pub(super) fn check_packages(&self, profile: Option<&Profile>, problems: &mut Problems) {
        let fault = match profile.and_then(Profile::registry).and_then(|registry| registry.ecosystem) {
            _ if self.packages == PackageRules::default() => return,
            None => {
                "it needs a `profile` that names packages: npm, pypi, cargo, go, maven, rubygems, nuget, apt or apk"
            }
            Some(_) if self.strict == Some(false) => {
                "its rules hold only on a strict entry; remove `strict: false`"
            }
            Some(ecosystem) if self.packages.has_cut_off() && !ecosystem.has_dates() => {
                "only npm, pypi and cargo say when a version was published; remove `min_age` and `before`"
            }
            Some(_) => return,
        };
        problems.add("packages", fault);
    }
}

impl Inspection {
    /// `None` unless its profile names packages.
    pub fn ecosystem(&self) -> Option<Ecosystem> {
        self.profile?.registry()?.ecosystem
    }

    /// Gives this entry under its environment's package rules, and those of the flags. The flags win over the entry's
    /// own, and those over the environment's, and those over a preset's default. `None` if it can have none.
    pub fn under(&self, of_environment: &PackageRules, of_flags: &PackageRules) -> Option<Self> {
        let ecosystem = self.ecosystem().filter(|_| self.strict != Some(false))?;
        let mut packages = match self.is_preset {
            true => self.packages.overridden_by(of_environment),
            false => of_environment.overridden_by(&self.packages),
        }
        .overridden_by(of_flags);
        packages.cut_off.take_if(|_| !ecosystem.has_dates());
        let strict = self.strict.or(packages.has_effect().then_some(true));
        Some(Self { packages, strict, ..self.clone() })
    }

    /// Gives this entry without the versions of that date or later. `None` if its registry has no dates.
    pub fn with_nothing_from(&self, date: Timestamp) -> Option<Self> {
        self.ecosystem().filter(|ecosystem| ecosystem.has_dates())?;
        let before = self.packages.cut_off.and_then(|own| own.before).map_or(date, |own| own.min(date));
        let of_run =
            PackageRules { cut_off: CutOff::asked_for(None, Some(before)), ..PackageRules::default() };
        self.under(&PackageRules::default(), &of_run)
    }

    /// `None` if the path is about no package.
    pub fn subject(&self, path: &str) -> Option<Subject> {
        let path = self.as_servers_read(path);
        let in_base = path.strip_prefix(&self.base).filter(|rest| rest.starts_with('/'));
        self.ecosystem()?.subject(in_base.unwrap_or(&path))
    }

    /// Gives the indexes that may list a file of this entry's at `destination`, the likeliest first. The client has
    /// been `seen` to use one.
    pub fn indexes(
        &self,
        destination: &Destination,
        environment: &Environment,
        seen: Option<Url>,
    ) -> Vec<Url> {
        let host = destination.target.host.to_string();
        let scheme = if destination.secure { "https" } else { "http" };
        let own_roots = self.usual_roots(&format!("{scheme}://{}", destination.authority()));
        let mut indexes = Vec::new();
        // An npm registry has its listings beside its files, as a rule.
        if self.ecosystem() == Some(Ecosystem::Npm) && self.packages.indexes.is_empty() {
            indexes.extend(own_roots.clone());
        }
        // A private package's name should not go to another host before its own has been asked.
        let mut known: Vec<_> = seen.into_iter().chain(self.packages.indexes.clone()).collect();
        known.sort_by_key(|index| (index.host_str() != Some(&host), !index.path().starts_with(&self.base)));
        indexes.extend(known);
        if self.packages.indexes.is_empty() {
            indexes.extend(own_roots);
            let others = environment.inspect.iter().filter(|other| {
                other.ecosystem() == self.ecosystem() && !other.rule.matches_host(&destination.target.host)
            });
            indexes.extend(others.flat_map(|other| other.usual_indexes(environment, scheme)));
        }
        let mut distinct = Vec::new();
        for index in indexes {
            if !distinct.iter().any(|other: &Url| {
                other.as_str().trim_end_matches('/') == index.as_str().trim_end_matches('/')
            }) {
                distinct.push(index);
            }
        }
        distinct
    }

    /// A refusal by a preset's entry names the rule that would allow the request.
    pub fn explain(&self, denial: Denial, host: &Host) -> Denial {
        let mut denial = denial;
        if self.is_preset && denial.reason == Reason::RequestNotAllowed && denial.pattern.is_none() {
            let remedy = format!(
                "This host is open for downloads only. The operator can open it with `--allow {host}`."
            );
            denial.detail = format!("{} {remedy}", denial.detail).into();
            denial.rule.get_or_insert_with(|| self.rule.source.clone());
        }
        // npm shows nothing of an error's body but this field.
        match self.ecosystem() {
            Some(Ecosystem::Npm) if denial.reply.is_none() && denial.reason.status() == 403 => {
                denial.in_json(|message| serde_json::json!({"error": message}))
            }
            _ => denial,
        }
    }

    fn usual_indexes(&self, environment: &Environment, scheme: &str) -> Vec<Url> {
        let Ok(host) = self.rule.pattern.to_string().parse::<Host>() else { return Vec::new() };
        let excepted = environment.exceptions.iter().filter(|each| each.rule.matches_host(&host));
        let ports = self
            .rule
            .ports
            .as_ref()
            .or_else(|| excepted.into_iter().find_map(|each| each.rule.ports.as_ref()));
        self.usual_roots(&match ports.filter(|ports| !ports.contains(&443)).and_then(|ports| ports.first()) {
            None => format!("https://{host}"),
            Some(80) => format!("http://{host}"),
            Some(port) => format!("{scheme}://{host}:{port}"),
        })
    }

    fn usual_roots(&self, origin: &str) -> Vec<Url> {
        let base = &self.base;
        let below: &[&str] = match self.ecosystem() {
            Some(Ecosystem::Pypi) if base.is_empty() => &["/simple"],
            Some(Ecosystem::Pypi) if !base.ends_with("simple") => &["/simple", ""],
            Some(Ecosystem::Cargo) if !base.ends_with("index") => &["", "/index"],
            _ => &[""],
        };
        below.iter().filter_map(|below| Url::parse(&format!("{origin}{base}{below}")).ok()).collect()
    }
}
