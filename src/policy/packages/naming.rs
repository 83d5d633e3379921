//! Which package the path of a download is about.

use std::sync::LazyLock;

use regex::Regex;

use super::ecosystem::{Ecosystem, Package};
use crate::wire::path::{Path, Segment};

const PYTHON_ENDINGS: [&str; 10] =
    [".whl", ".egg", ".zip", ".tar", ".tgz", ".tbz", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz"];
const PYTHON_SIDE_FILES: [&str; 3] = [".metadata", ".asc", ".provenance"];
const MAVEN_SIDE_FILES: [&str; 7] = [".pom", ".module", ".sha1", ".sha256", ".sha512", ".md5", ".asc"];

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// A page may list the files of many packages, and then it has no name.
    Listing {
        name: Option<String>,
    },
    /// This is npm's document of the version that a tag points to.
    Tag {
        name: String,
        tag: String,
    },
    /// It describes a file, and shares its fate.
    Metadata(PackageFile),
    File(PackageFile),
    /// It looks like a package's file, and does not say whose.
    Unnamed,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct PackageFile {
    pub package: Package,
    /// Python's files are dated one by one, since a new one can be added to an old version.
    pub file_name: Option<String>,
}

/// Gives the groups of a match.
macro_rules! groups {
    ($pattern:literal, $text:expr) => {{
        static PATTERN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("the patterns are tested"));
        PATTERN.captures($text).map(|found| found.extract().1)
    }};
}

impl Ecosystem {
    /// `path` is without the entry's `base`. It is read as the most eager server would, so that no other spelling of a
    /// file escapes its rules. `None` if it is about no package.
    pub fn subject(self, path: &str) -> Option<Subject> {
        let Ok(parsed) = Path::parse(path) else { return Some(Subject::Unnamed) };
        let pieces = parsed.segments().iter().flat_map(Segment::pieces);
        let pieces: Vec<_> = pieces.filter(|piece| !piece.is_empty()).map(String::from_utf8_lossy).collect();
        let plain = format!("/{}", pieces.join("/"));
        let file = pieces.last().map_or("", |file| file);
        let named = match self {
            Self::Npm => npm(&plain),
            Self::Pypi => pypi(&plain, file, path.ends_with('/')),
            Self::Cargo => cargo(&plain),
            Self::Go => go(&plain),
            Self::Maven => maven(&plain),
            Self::Gem => {
                self.file(groups!(r"^(.+?)-([0-9]+(?:\.[0-9A-Za-z]+)*)(?:-[A-Za-z].*)?\.gem$", file))
            }
            Self::Deb => self.file(groups!(r"^([^_]+)_([^_]+)_[^_]+(?:_[0-9a-f]{32,64})?\.[ud]?deb$", file)),
            Self::Apk => self.file(groups!(r"^(.+)-([0-9][^-]*-r[0-9]+)\.apk$", file)),
            Self::Nuget => nuget(&plain.to_ascii_lowercase()),
        };
        let file = file.to_ascii_lowercase();
        named.or_else(|| {
            self.endings().iter().any(|ending| file.ends_with(ending)).then_some(Subject::Unnamed)
        })
    }

    /// Gives the path of a package's listing, below the root of an index.
    pub fn listing_path(self, name: &str) -> String {
        match self {
            Self::Npm => format!("/{}", name.replace('/', "%2f")),
            Self::Cargo => {
                let name = name.to_ascii_lowercase();
                let part = |range| name.get(range).unwrap_or_default();
                match name.len() {
                    length @ ..3 => format!("/{length}/{name}"),
                    3 => format!("/3/{}/{name}", part(0..1)),
                    _ => format!("/{}/{}/{name}", part(0..2), part(2..4)),
                }
            }
            _ => format!("/{name}/"),
        }
    }

    fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Npm => &[".tgz", ".tar.gz"],
            Self::Pypi => &PYTHON_ENDINGS,
            Self::Cargo => &[".crate", ".tgz", ".tar.gz", "download"],
            Self::Gem => &[".gem"],
            Self::Go => &[".zip"],
            Self::Maven => &[".jar", ".aar", ".war", ".ear", ".zip", ".klib"],
            Self::Deb => &[".deb", ".udeb", ".ddeb"],
            Self::Apk => &[".apk"],
            Self::Nuget => &[".nupkg"],
        }
    }

    fn file(self, name_and_version: Option<[&str; 2]>) -> Option<Subject> {
        let [name, version] = name_and_version?;
        Some(Subject::File(self.version(name, version)))
    }

    pub(super) fn version(self, name: &str, version: &str) -> PackageFile {
        PackageFile {
            package: Package { ecosystem: self, name: name.into(), version: version.into() },
            file_name: None,
        }
    }
}

impl PackageFile {
    /// A wheel's name has no hyphen before its version, and a source archive's has none after it.
    pub(super) fn of_python(file_name: &str) -> Option<Self> {
        let ending = PYTHON_ENDINGS.iter().find(|ending| file_name.ends_with(**ending))?;
        let stem = file_name.strip_suffix(ending)?;
        let mut starts = stem.match_indices('-').map(|(index, _)| index + 1);
        // An old source archive may end in a post-release, as `3.2.3-2` does.
        let post_release =
            || groups!(r"-([0-9]+\.[^-]+-[0-9]+)$", stem).map(|[version]| stem.len() - version.len());
        let is_version = |start: &usize| stem[*start..].starts_with(|first: char| first.is_ascii_digit());
        let is_built = matches!(*ending, ".whl" | ".egg");
        let start =
            if is_built { starts.find(is_version) } else { post_release().or(starts.rfind(is_version)) }?;
        let version = if is_built { stem[start..].split('-').next()? } else { &stem[start..] };
        let name = Ecosystem::Pypi.fold(&stem[..start]);
        Some(Self { file_name: Some(file_name.into()), ..Ecosystem::Pypi.version(&name, version) })
    }
}

/// Whether a link of npm's or Python's listings leads to a package.
pub fn has_package_ending(path: &str) -> bool {
    PYTHON_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

fn npm(path: &str) -> Option<Subject> {
    const NPM: Ecosystem = Ecosystem::Npm;
    let stem = path.strip_suffix(".tgz");
    if let Some((before, file)) =
        stem.and_then(|stem| stem.rsplit_once("/-/").or(stem.rsplit_once("/download/")))
    {
        let (folders, own) = before.rsplit_once('/')?;
        let scope = folders.rsplit('/').next().filter(|folder| folder.starts_with('@'));
        let name = scope.map_or(own.into(), |scope| format!("{scope}/{own}"));
        let version = file.rsplit('/').next()?.strip_prefix(own)?.strip_prefix('-')?;
        return NPM.file(Some([&name, &without_padding(version)]));
    }
    // GitHub's and JSR's registries have layouts of their own.
    let of_github = || groups!(r"^/download/((?:@[^/]+/)?[^/]+)/([^/]+)/[0-9a-f]{40,}$", path);
    let of_jsr = || groups!(r"/(@[^/]+/[^/]+)/([0-9][^/]*)\.tgz$", path);
    if let Some(file) = NPM.file(of_github().or_else(of_jsr)) {
        return Some(file);
    }
    let [name, rest] = groups!(r"^/(@[^/]+/[^/]+|[^/@-][^/]*)((?:/[^/]+)?)$", path)?;
    let version = rest.trim_start_matches('/').trim_start_matches('v');
    match rest.strip_prefix('/') {
        None => Some(Subject::Listing { name: Some(name.into()) }),
        Some(file) if has_package_ending(file) => None,
        Some(_) if version.starts_with(|first: char| first.is_ascii_digit()) => {
            Some(Subject::Metadata(NPM.version(name, version)))
        }
        Some(tag) => Some(Subject::Tag { name: name.into(), tag: tag.into() }),
    }
}

/// A few old files have leading zeros in their versions, which the listing does not.
fn without_padding(version: &str) -> String {
    match groups!(r"^0*([0-9]+)\.0*([0-9]+)\.0*([0-9]+)(.*)$", version) {
        Some([major, minor, patch, rest]) => format!("{major}.{minor}.{patch}{rest}"),
        None => version.into(),
    }
}

fn pypi(path: &str, file: &str, is_folder: bool) -> Option<Subject> {
    if let Some(described) = PYTHON_SIDE_FILES.iter().find_map(|ending| file.strip_suffix(ending)) {
        return PackageFile::of_python(described).map(Subject::Metadata);
    }
    if let Some(file) = PackageFile::of_python(file) {
        return Some(Subject::File(file));
    }
    let in_simple = || groups!(r"/\+?simple/([^/]+)$", path);
    let in_json = || groups!(r"/pypi/([^/]+)(?:/[^/]+)?/json$", path);
    match in_simple().or_else(in_json) {
        Some([name]) => Some(Subject::Listing { name: Some(Ecosystem::Pypi.fold(name)) }),
        None if is_folder || file.ends_with(".html") || file.ends_with(".htm") => {
            Some(Subject::Listing { name: None })
        }
        None => None,
    }
}

fn cargo(path: &str) -> Option<Subject> {
    let in_folder = || groups!(r"/([^/.]+)/([0-9]+\.[^/]+?)(?:/download|\.crate)$", path);
    let in_name = || groups!(r"/([^/.]+)-([0-9]+\.[^/]+)\.(?:crate|tgz|tar\.gz)$", path);
    if let Some(file) = Ecosystem::Cargo.file(in_folder().or_else(in_name)) {
        return Some(file);
    }
    let name = path.rsplit('/').next()?;
    if path.ends_with(&Ecosystem::Cargo.listing_path(name)) && !name.contains('.') {
        return Some(Subject::Listing { name: Some(name.into()) });
    }
    // Some registries name a crate's file by its checksum alone.
    (name.len() == 64).then_some(Subject::Unnamed)
}

/// The `.mod` of a version is left alone, since `go` reads those of versions that it does not use.
fn go(path: &str) -> Option<Subject> {
    // A module's first element has a dot, and a mirror's folders before it do not.
    let [module, version] = groups!(r"^(?:/[^/.]+)*/(.+)/@v/([^/]+)\.zip$", path)?;
    let unescape = |text: &str| {
        let mut parts = text.split('!');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |text, part| {
            let (letter, rest) = part.split_at_checked(1).unwrap_or(("", part));
            text + &letter.to_ascii_uppercase() + rest
        })
    };
    Ecosystem::Go.file(Some([&unescape(module), &unescape(version)]))
}

fn maven(path: &str) -> Option<Subject> {
    let in_ivy_layout = groups!(
        r"/([^/]+)/([^/]+?)(?:/scala_[^/]+)?(?:/sbt_[^/]+)?/([0-9][^/]*)/(?:jars|bundles|srcs|docs)/[^/]+$",
        path
    );
    if let Some([group, artifact, version]) = in_ivy_layout.filter(|[group, _, _]| group.contains('.')) {
        return Some(Subject::File(Ecosystem::Maven.version(&format!("{group}:{artifact}"), version)));
    }
    let [group, artifact, version, file] = groups!(r"^(?:/maven2|/m2)?/(.+)/([^/]+)/([^/]+)/([^/]+)$", path)?;
    if file.starts_with("maven-metadata") || !file.contains(version.trim_end_matches("-SNAPSHOT")) {
        return None;
    }
    let named = Ecosystem::Maven.version(&format!("{}:{artifact}", group.replace('/', ".")), version);
    let is_beside = MAVEN_SIDE_FILES.iter().any(|ending| file.ends_with(ending));
    Some(if is_beside { Subject::Metadata(named) } else { Subject::File(named) })
}

fn nuget(path: &str) -> Option<Subject> {
    let in_folders = groups!(r"/([^/]+)/([0-9][^/]*)/[^/]+\.nupkg$", path);
    let in_folders = in_folders.filter(|[name, version]| path.ends_with(&format!("/{name}.{version}.nupkg")));
    Ecosystem::Nuget.file(in_folders.or_else(|| groups!(r"/([^/]+?)\.([0-9]+\.[0-9][^/]*)\.nupkg$", path)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Ecosystem::*;

    #[test]
    fn a_file_is_named_in_every_layout_and_spelling() {
        let of_github = format!("/download/@acme/app/1.0.0/{}", "a".repeat(40));
        for (ecosystem, path, purl) in [
            (Npm, "/ms/-/ms-2.1.3.tgz", "pkg:npm/ms@2.1.3"),
            (Npm, "/deep/%40a%2fb-1/-/@a/b-1-2.0.0-rc.1.tgz/;x", "pkg:npm/%40a/b-1@2.0.0-rc.1"),
            (Npm, "/~/11/@jsr/std__path/1.0.8.tgz", "pkg:npm/%40jsr/std__path@1.0.8"),
            (Npm, "/@a/b/download/@a/b-03.001.0000-dev.01.tgz", "pkg:npm/%40a/b@3.1.0-dev.01"),
            (Pypi, "/p/functools32-3.2.3-2.tar.gz", "pkg:pypi/functools32@3.2.3-2"),
            (Gem, "/gems/iso-639-0.3.5.gem", "pkg:gem/iso-639@0.3.5"),
            (Deb, "/pool/tpu_16.0_arm64_86fb6586830bf93d50323b24ab349ca2.deb", "pkg:deb/debian/tpu@16.0"),
            (Maven, "/sbt/org.a/b/scala_2.12/sbt_1.0/1.3.12/jars/b.jar", "pkg:maven/org.a/b@1.3.12"),
            (Npm, &of_github, "pkg:npm/%40acme/app@1.0.0"),
            (Pypi, "/p/Zope.Event-2.1%2Bcpu-1-py3-none-any.whl", "pkg:pypi/zope-event@2.1%2Bcpu"),
            (Pypi, "/p/python-3parclient-4.2.tar.gz", "pkg:pypi/python-3parclient@4.2"),
            (Cargo, "/api/v1/crates/md-5/0.10.6/download", "pkg:cargo/md-5@0.10.6"),
            (Cargo, "/crates/md-5/md-5-0.10.6-pre.1.crate", "pkg:cargo/md-5@0.10.6-pre.1"),
            (Gem, "/gems/a-2fa-1.16.0.rc1-x86_64-linux.gem", "pkg:gem/a-2fa@1.16.0.rc1"),
            (Go, "/repository/go/a.test/!burnt%21sushi/@v/v1.3.2.zip", "pkg:golang/a.test/BurntSushi@v1.3.2"),
            (Maven, "/maven2/org/a/b/1.0/b-1.0-linux.so", "pkg:maven/org.a/b@1.0"),
            (Deb, "/pool/main/g/gcc/g%2b%2b_12%7e1_amd64.deb", "pkg:deb/debian/g%2B%2B@12~1"),
            (Apk, "/v3.20/main/x86_64/py3-six-1.16.0-r9.apk", "pkg:apk/alpine/py3-six@1.16.0-r9"),
            (Nuget, "/flat/Log.4.5.Net/2.0.1/log.4.5.net.2.0.1.nupkg", "pkg:nuget/log.4.5.net@2.0.1"),
        ] {
            let Some(Subject::File(file)) = ecosystem.subject(path) else { panic!("{path} is no file") };
            assert_eq!(file.package.purl("mirror.test"), purl);
        }
    }

    #[test]
    fn a_file_that_names_another_package_or_none_is_unnamed() {
        for (ecosystem, path) in [
            (Npm, "/old/-/new-1.0.0.tgz"),
            (Npm, "/new/-/new-1.0.0.TGZ"),
            (Npm, "/files/new.tgz"),
            (Pypi, "/p/new.whl"),
            (Cargo, "/new/download"),
        ] {
            assert_eq!(ecosystem.subject(path), Some(Subject::Unnamed), "{path}");
        }
    }

    #[test]
    fn the_path_of_a_listing_names_its_package() {
        for (ecosystem, root, name) in [
            (Npm, "", "@a/b"),
            (Npm, "", "download"),
            (Pypi, "/simple", "six"),
            (Cargo, "/index", "a"),
            (Cargo, "", "syn"),
            (Cargo, "", "download"),
        ] {
            let path = format!("{root}{}", ecosystem.listing_path(name));
            assert_eq!(ecosystem.subject(&path), Some(Subject::Listing { name: Some(name.into()) }));
        }
        assert_eq!(Npm.subject("/-/ping"), None);
        assert_eq!(Cargo.subject("/config.json"), None);
    }
}
