//! The items of `deny` and `except`.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::ecosystem::Ecosystem;
use crate::policy::wildcard::glob;

/// It is written as `NAME` or `NAME@VERSION`, with `*` for any text, or as a purl, which holds for one ecosystem.
#[derive(Clone, Debug, PartialEq)]
pub struct PackagePattern {
    text: String,
    ecosystem: Option<Ecosystem>,
    name: String,
    version: Option<String>,
}

impl PackagePattern {
    /// `name` has been folded.
    pub(super) fn has_name(&self, ecosystem: Ecosystem, name: &str) -> bool {
        let own = ecosystem.fold(&self.name);
        let matches = |name: &str| glob(own.as_bytes(), name.as_bytes());
        // Without a `base`, the folders of a Maven repository look like the start of a group.
        let mut endings = name.match_indices('.').map(|(index, _)| &name[index + 1..]);
        self.ecosystem.is_none_or(|own| own == ecosystem)
            && (matches(name)
                || ecosystem == Ecosystem::Maven && endings.any(|end| end.contains(':') && matches(end)))
    }

    /// The versions of npm and Cargo have three numbers, so to their users fewer mean a range.
    pub(super) fn has_version(&self, ecosystem: Ecosystem, version: &str) -> bool {
        let Some(own) = &self.version else { return true };
        let version = plain_version(version);
        let is_range = matches!(ecosystem, Ecosystem::Npm | Ecosystem::Cargo) && own.matches('.').count() < 2;
        glob(own.as_bytes(), version.as_bytes())
            || is_range && version.strip_prefix(own).is_some_and(|rest| rest.starts_with('.'))
    }

    pub(super) fn has_every_version(&self) -> bool {
        self.version.as_ref().is_none_or(|version| version == "*")
    }
}

impl FromStr for PackagePattern {
    type Err = String;

    /// A pattern that could match nothing would deny nothing, silently.
    fn from_str(text: &str) -> Result<Self, String> {
        let (ecosystem, rest) = match text.strip_prefix("pkg:") {
            Some(purl) => read_purl(purl).map(|(ecosystem, rest)| (Some(ecosystem), rest))?,
            None => (None, text.to_owned()),
        };
        let (name, version) = match rest.rsplit_once('@') {
            Some((name, version)) if !name.is_empty() => (name, Some(version)),
            _ => (rest.as_str(), None),
        };
        let is_made_of = |text: &str, marks: &[u8]| {
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
        };
        let is_name = is_made_of(name.strip_prefix('@').unwrap_or(name), b"._-+~/:*")
            && name.matches(':').count() < 2
            && (!name.starts_with('@') || name.contains(['/', '*']));
        if !is_name {
            return Err(
                "is no package; write NAME, NAME@VERSION, '@SCOPE/*' or GROUP:ARTIFACT@VERSION".into()
            );
        }
        let version = version.map(plain_version);
        let is_version = |version: &String| {
            is_made_of(version, b"._-+~:!*")
                && version.starts_with(|first: char| first.is_ascii_digit() || first == '*')
                && !version.ends_with(".x")
        };
        if !version.iter().all(is_version) {
            return Err("has a range or a tag; write one version, or a pattern such as 'name@1.2.*'".into());
        }
        Ok(Self { text: text.into(), ecosystem, name: name.into(), version })
    }
}

impl fmt::Display for PackagePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Gives the rest as `NAME@VERSION`.
fn read_purl(purl: &str) -> Result<(Ecosystem, String), String> {
    let (kind, rest) = purl.split_once('/').unwrap_or((purl, ""));
    let ecosystem = Ecosystem::ALL.into_iter().find(|known| known.purl_type().eq_ignore_ascii_case(kind));
    let ecosystem = ecosystem.ok_or_else(|| {
        format!(
            "is of no type that outgate knows; those are {}",
            Ecosystem::ALL.map(Ecosystem::purl_type).join(", ")
        )
    })?;
    let rest = percent_decode_str(rest.split(['?', '#']).next().unwrap_or_default()).decode_utf8_lossy();
    let rest = match ecosystem {
        Ecosystem::Maven => rest.replacen('/', ":", 1),
        Ecosystem::Deb | Ecosystem::Apk => rest.rsplit('/').next().unwrap_or_default().to_owned(),
        _ => rest.into_owned(),
    };
    Ok((ecosystem, rest))
}

/// Only Go writes a `v` before a version, and the name of a Debian file lacks the epoch.
fn plain_version(version: &str) -> String {
    let version = version.split_once(':').map_or(version, |(_, rest)| rest);
    version.to_ascii_lowercase().trim_start_matches('v').to_owned()
}
