//! What a download from each kind of registry looks like: its paths, its query and its header fields.
//!
//! A grammar goes by the kind of file. Registries put their files at any depth, and `limits.misses` bounds what
//! the folders of a path can carry.

use std::fmt;
use std::sync::OnceLock;

use regex::Regex;

use crate::policy::packages::Ecosystem;

const MAX_PATH: usize = 512;

/// The words that the grammars are written in. None lets a letter or a digit be escaped.
const WORDS: [(&str, &str); 7] = [
    ("FOLDER", "(?:/(?:SEGMENT|%2[Ff])+)"),
    ("NPM_NAME", "(?:(?:@|%40)PACKAGE(?:%2[Ff]|/))?PACKAGE"),
    ("PACKAGE", "[A-Za-z0-9_~-][A-Za-z0-9._~-]*"),
    ("MODULE", "(?:/(?:[a-z0-9._~-]|(?:!|%21)[a-z])+)+"),
    ("DIGEST", "(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})"),
    ("SEGMENT", "(?:[A-Za-z0-9._~+!:=,@-]|%2[01Bb]|%3[Aa]|%40|%7[Ee])+"),
    ("VERSION", "(?:[A-Za-z0-9.!_+-]|%2[1Bb])+"),
];

pub struct Registry {
    /// Completes "This is not the path of a download from …".
    pub(super) name: &'static str,
    /// Its paths, but for those of its listings.
    paths: Grammar,
    /// These documents say where a package's files are.
    listings: Option<Grammar>,
    /// `None` if its paths name no packages.
    pub(super) ecosystem: Option<Ecosystem>,
    pub(super) query: Query,
    /// For the first of these types that the client accepts, what outgate asks for.
    pub(super) accepts: &'static [(&'static str, &'static str)],
    /// These fields choose the answer in too many ways to list, so they go up as they are, and count as misses.
    pub(super) passed_fields: &'static [&'static str],
    /// Its paths hold so much that can be escaped that the choice would carry data, and it reads all spellings alike.
    pub(super) respells_paths: bool,
}

pub(super) enum Query {
    /// Any other parameter is dropped.
    Only(&'static [&'static str]),
    /// Dropping a parameter would change the answer unseen.
    Any,
}

struct Grammar {
    patterns: &'static [&'static str],
    compiled: OnceLock<Regex>,
}

pub(super) static NPM: Registry = Registry {
    name: "an npm registry",
    paths: Grammar::of(&[
        r"FOLDER+/(?:SEGMENT|%2[Ff])+\.(?:tgz|tar\.gz)",
        "/download/NPM_NAME/VERSION/[0-9a-f]{40,128}",
        "/-/(?:ping|npm/v1/keys|npm/v1/attestations/NPM_NAME@VERSION|package/NPM_NAME/dist-tags)",
    ]),
    listings: Some(Grammar::of(&["/NPM_NAME(?:/(?:latest|next|v?[0-9]VERSION))?"])),
    ecosystem: Some(Ecosystem::Npm),
    accepts: &[
        (
            "application/vnd.npm.install-v1+json",
            "application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8, */*",
        ),
        ("application/json", "application/json"),
    ],
    query: Query::Only(&[]),
    passed_fields: &[],
    respells_paths: false,
};

pub(super) static PYPI: Registry = Registry {
    name: "a Python package index",
    paths: Grammar::of(&[
        r"FOLDER*/SEGMENT\.(?:whl|egg|zip|tar|tgz|tbz|txz|tar\.(?:gz|bz2|xz))(?:\.(?:metadata|asc|provenance)|/provenance)?",
    ]),
    listings: Some(Grammar::of(&[
        r"(?:FOLDER*/\+?[a-z0-9][a-z0-9._-]*)?/",
        r"FOLDER*/\+?simple(?:/[a-z0-9][a-z0-9._-]*)?",
        r"FOLDER*/SEGMENT\.html?",
        "FOLDER*/pypi/PACKAGE(?:/VERSION)?/json",
    ])),
    ecosystem: Some(Ecosystem::Pypi),
    query: Query::Only(&[]),
    accepts: &[
        (
            "application/vnd.pypi.simple.v1+json",
            "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01",
        ),
        ("text/html", "text/html"),
    ],
    passed_fields: &[],
    respells_paths: false,
};

pub(super) static RUBYGEMS: Registry = Registry::of_files(
    "a gem server",
    Ecosystem::Gem,
    &[
        r"/|FOLDER*/(?:versions|names|info/PACKAGE|api/v1/dependencies|(?:latest_|prerelease_)?specs\.4\.8(?:\.gz)?)",
        r"FOLDER*/SEGMENT\.(?:gem|gemspec\.rz)",
    ],
    &["gems"],
);

pub(super) static CARGO: Registry = Registry::of_files(
    "a Cargo registry",
    Ecosystem::Cargo,
    &[
        r"FOLDER*/config\.json",
        "FOLDER*/(?:1/[a-z0-9]|2/[a-z0-9_-]{2}|3/[a-z0-9]/[a-z0-9_-]{3}|[a-z0-9_-]{2}/[a-z0-9_-]{2}/[a-z0-9_-]{4,})",
        r"FOLDER*/(?:[0-9]VERSION/download|SEGMENT\.(?:crate|tar\.gz|tgz)|[0-9a-f]{64})",
    ],
    &[],
);

pub(super) static GO: Registry = Registry::of_files(
    "a Go module proxy",
    Ecosystem::Go,
    &[
        r"MODULE/(?:@|%40)(?:latest|v/(?:list|VERSION\.(?:info|mod|zip)))",
        r"(?:FOLDER*/sumdb/SEGMENT)?/(?:supported|latest|lookupMODULE@VERSION|tile/[0-9]{1,2}/(?:[0-9]{1,2}|data)(?:/x?[0-9]{3})+(?:\.p/[0-9]{1,3})?)",
    ],
    &[],
);

pub(super) static MAVEN: Registry = Registry::of_files(
    "a Maven repository",
    Ecosystem::Maven,
    &[
        // An artifact is NAME-VERSION with any ending, below its group, name and version.
        "FOLDER{3,}/SEGMENT-SEGMENT",
        // Metadata, and the files of an Ivy layout, are named in other ways.
        r"FOLDER*/SEGMENT\.(?:pom|jar|xml|module|aar|war|ear|zip|klib|exe|json|toml|tar\.gz)(?:\.(?:sha1|sha256|sha512|md5|asc))?",
        r"FOLDER*/\.meta/prefixes\.txt(?:\.(?:sha1|md5))?",
        // Gradle lists a folder to find the versions of a module that has no metadata.
        "FOLDER{2,}/",
    ],
    &[],
);

pub(super) static APT: Registry = Registry::of_files(
    "an apt repository",
    Ecosystem::Deb,
    &[
        r"FOLDER*/(?:InRelease|Release|by-hash/(?:MD5Sum|SHA1|SHA256|SHA512)/[0-9a-f]{32,128})",
        r"FOLDER*/(?:Packages|Sources|Index|(?:Translation|Contents|Components|Commands|CID-Index|icons)-SEGMENT)(?:\.(?:gz|xz|bz2|lzma|lz4|zst|diff/SEGMENT))?",
        r"FOLDER*/SEGMENT\.(?:deb|udeb|ddeb|dsc|diff\.gz|tar\.(?:gz|xz|bz2|lzma|zst))",
        // Signatures, and the keys that make them.
        r"FOLDER*/(?:SEGMENT\.(?:gpg|pgp|asc|key|pub)|gpg|gpgkey|key|(?:SEGMENT)?GPG-KEY(?:SEGMENT)?)",
    ],
    &[],
);

pub(super) static OCI: Registry = Registry {
    name: "a container registry",
    paths: Grammar::of(&["FOLDER*/v2/?", OCI_CONTENT, OCI_LOGIN]),
    listings: None,
    ecosystem: None,
    query: Query::Only(&["scope", "service", "n", "last", "ns"]),
    accepts: &[(
        "manifest",
        "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
         application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json",
    )],
    passed_fields: &[],
    respells_paths: false,
};

const OCI_CONTENT: &str = "/v2(?:/[a-z0-9][a-z0-9._-]*)+/(?:manifests/(?:[A-Za-z0-9_][A-Za-z0-9._-]*|DIGEST)|(?:blobs|referrers)/DIGEST|tags/list)";
/// Registries name their login `/token`, `/jwt/auth`, `/v2/proxy_auth` and the like.
const OCI_LOGIN: &str = r"FOLDER*/[a-z_-]*(?:token|auth|login)(?:\.json)?/?";

/// Any file of a repository has a path at a forge, so anything may be escaped but a letter, a digit and a control.
const ANY_PATH: &str = r"(?:/(?:[A-Za-z0-9._~+!:=,@$&'()*\[\]-]|%(?i:2[0-9a-f]|3[a-f]|40|5[b-f]|60|7[b-e]|[89a-f][0-9a-f]))+)*/?";

pub(super) static GITHUB: Registry =
    Registry::of_any_path("GitHub", &["Accept", "X-GitHub-Api-Version", "GraphQL-Features"]);
pub(super) static GITLAB: Registry = Registry::of_any_path("GitLab", &["Accept"]);
pub(super) static FILES: Registry = Registry::of_any_path("a file server", &["Accept"]);

pub(super) static APK: Registry = Registry::of_files(
    "an Alpine repository",
    Ecosystem::Apk,
    &[r"FOLDER*/SEGMENT\.(?:apk|adb|tar\.gz|pub|yaml|json|sha256|sha512|asc)"],
    &[],
);

pub(super) static NUGET: Registry = Registry::of_files(
    "a NuGet feed",
    Ecosystem::Nuget,
    &[r"FOLDER*/(?:SEGMENT\.(?:json|nupkg|nuspec|crt)|icon|readme|license|query|autocomplete)"],
    &["q", "id", "skip", "take", "prerelease", "semVerLevel", "packageType", "packageVersion"],
);

/// A package's files come from its forge, so no path here names one.
pub(super) static COMPOSER: Registry = Registry {
    name: "a Composer repository",
    paths: Grammar::of(&[r"FOLDER*/(?:SEGMENT|\$|%24)+\.(?:json|zip|tar|tar\.gz)"]),
    listings: None,
    ecosystem: None,
    query: Query::Only(&["q", "type", "vendor", "filter", "page"]),
    accepts: &[],
    passed_fields: &[],
    respells_paths: false,
};

impl Registry {
    const fn of_files(
        name: &'static str,
        ecosystem: Ecosystem,
        paths: &'static [&'static str],
        parameters: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            paths: Grammar::of(paths),
            listings: None,
            ecosystem: Some(ecosystem),
            query: Query::Only(parameters),
            accepts: &[],
            passed_fields: &[],
            respells_paths: false,
        }
    }

    const fn of_any_path(name: &'static str, passed_fields: &'static [&'static str]) -> Self {
        Self {
            name,
            paths: Grammar::of(&[ANY_PATH]),
            listings: None,
            ecosystem: None,
            query: Query::Any,
            accepts: &[],
            passed_fields,
            respells_paths: true,
        }
    }

    /// `path` is as it was sent, without the entry's `base`.
    pub(super) fn has(&self, path: &str) -> bool {
        self.paths.has(path) || self.listings.as_ref().is_some_and(|listings| listings.has(path))
    }

    pub(super) fn has_listing(&self, path: &str) -> bool {
        self.listings.as_ref().is_some_and(|listings| listings.has(path)) && !self.paths.has(path)
    }
}

/// Whether the path, without the entry's `base`, is that of an image's manifest, blob or tags.
pub(super) fn is_image_content(path: &str) -> bool {
    static CONTENT: Grammar = Grammar::of(&[OCI_CONTENT]);
    CONTENT.has(path)
}

/// Whether the path is named as a container registry's login is.
pub(super) fn is_registry_login(path: &str) -> bool {
    static LOGIN: Grammar = Grammar::of(&[OCI_LOGIN]);
    LOGIN.has(path)
}

impl Grammar {
    const fn of(patterns: &'static [&'static str]) -> Self {
        Self { patterns, compiled: OnceLock::new() }
    }

    fn has(&self, path: &str) -> bool {
        let compile = || {
            let pattern = WORDS
                .iter()
                .fold(self.patterns.join("|"), |pattern, (word, meaning)| pattern.replace(word, meaning));
            Regex::new(&format!("^(?:{pattern})$")).expect("the grammars are tested")
        };
        path.len() <= MAX_PATH && self.compiled.get_or_init(compile).is_match(path)
    }
}

impl PartialEq for Registry {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
