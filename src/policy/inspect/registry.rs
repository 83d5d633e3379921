//! What a download from each kind of registry looks like: its paths, its query and the media types that it asks for.

use std::fmt;
use std::sync::OnceLock;

use regex::Regex;

const MAX_PATH: usize = 512;

/// The words that the grammars are written in. None has a second spelling that a client could choose freely.
const WORDS: [(&str, &str); 6] = [
    ("DIRS", "(?:/SEGMENT)"),
    ("PACKAGE", "[A-Za-z0-9_~-][A-Za-z0-9._~-]*"),
    ("MODULE", "(?:/(?:[a-z0-9._~-]|(?:!|%21)[a-z])+){1,16}"),
    ("DIGEST", "(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})"),
    ("SEGMENT", "(?:[A-Za-z0-9._~+!:=,-]|%2[1Bb]|%7[Ee]|%3[Aa])+"),
    ("VERSION", "(?:[A-Za-z0-9.!_+-]|%2[1Bb])+"),
];

pub struct Registry {
    /// Completes "This path is not one of …".
    pub(super) name: &'static str,
    paths: &'static [&'static str],
    /// The query parameters that may stay.
    pub(super) parameters: &'static [&'static str],
    /// Set where dropping another parameter would change the answer unseen.
    pub(super) refuses_other_parameters: bool,
    /// For the first of these types that the client accepts, what outgate asks for.
    pub(super) accepts: &'static [(&'static str, &'static str)],
    compiled: OnceLock<Regex>,
}

pub(super) static NPM: Registry = Registry::new(
    "an npm registry",
    &[
        "/(?:(?:@|%40)PACKAGE(?:%2[Ff]|/))?PACKAGE(?:/(?:latest|next|v?[0-9]VERSION))?",
        r"/(?:(?:@|%40)PACKAGE(?:%2[Ff]|/))?PACKAGE/-/(?:@PACKAGE/)?SEGMENT\.tgz",
        "/-/(?:ping|npm/v1/keys|package/(?:@PACKAGE%2[Ff])?PACKAGE/dist-tags)",
    ],
    &[],
    &[
        (
            "application/vnd.npm.install-v1+json",
            "application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8, */*",
        ),
        ("application/json", "application/json"),
    ],
);

pub(super) static PYPI: Registry = Registry::new(
    "a Python package index",
    &[
        r"(?:DIRS{0,4}/\+?simple)(?:/[a-z0-9][a-z0-9._-]*)?/?",
        "/[a-z0-9][a-z0-9-]*/",
        "DIRS{0,4}/pypi/PACKAGE(?:/VERSION)?/json",
        r"DIRS{0,8}/SEGMENT\.(?:whl|tar\.gz|tar\.bz2|tgz|zip|egg)(?:\.metadata)?",
    ],
    &[],
    &[
        (
            "application/vnd.pypi.simple.v1+json",
            "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01",
        ),
        ("text/html", "text/html"),
    ],
);

pub(super) static RUBYGEMS: Registry = Registry::new(
    "a gem server",
    &[
        r"/(?:|versions|names|info/PACKAGE|api/v1/dependencies|(?:latest_|prerelease_)?specs\.4\.8(?:\.gz)?)",
        r"/(?:quick/Marshal\.4\.8/SEGMENT\.gemspec\.rz|gems/SEGMENT\.gem)",
    ],
    &["gems"],
    &[],
);

pub(super) static CARGO: Registry = Registry::new(
    "a Cargo registry",
    &[
        r"DIRS{0,4}/config\.json",
        "DIRS{0,4}/(?:1/[a-z0-9]|2/[a-z0-9_-]{2}|3/[a-z0-9]/[a-z0-9_-]{3}|[a-z0-9_-]{2}/[a-z0-9_-]{2}/[a-z0-9_-]{4,})",
        r"DIRS{0,6}/[A-Za-z0-9_-]+/(?:[0-9]VERSION/download|SEGMENT\.crate)",
    ],
    &[],
    &[],
);

pub(super) static GO: Registry = Registry::new(
    "a Go module proxy",
    &[
        r"MODULE/(?:@latest|@v/(?:list|VERSION\.(?:info|mod|zip)))",
        r"(?:/sumdb/SEGMENT)?/(?:supported|latest|lookupMODULE@VERSION|tile/[0-9]{1,2}/(?:[0-9]{1,2}|data)(?:/x?[0-9]{3}){1,6}(?:\.p/[0-9]{1,3})?)",
    ],
    &[],
    &[],
);

pub(super) static MAVEN: Registry = Registry::new(
    "a Maven repository",
    &[
        r"DIRS{1,20}/SEGMENT\.(?:pom|jar|xml|module|aar|war|ear|zip|klib|exe|json|toml|tar\.gz)(?:\.(?:sha1|sha256|sha512|md5|asc))?",
        r"DIRS{0,4}/(?:archetype-catalog\.xml|\.meta/prefixes\.txt)(?:\.(?:sha1|md5))?",
    ],
    &[],
    &[],
);

pub(super) static APT: Registry = Registry::new(
    "an apt repository",
    &[
        r"DIRS{0,12}/(?:InRelease|Release(?:\.gpg)?|by-hash/(?:MD5Sum|SHA1|SHA256|SHA512)/[0-9a-f]{32,128})",
        r"DIRS{0,12}/(?:Packages|Sources|(?:Translation|Contents|Components|Commands|icons)-SEGMENT)(?:\.(?:gz|xz|bz2|lzma|lz4|zst|diff/SEGMENT))?",
        r"DIRS{0,12}/SEGMENT\.(?:deb|udeb|ddeb|dsc|diff\.gz|tar\.(?:gz|xz|bz2|zst)(?:\.asc)?)",
    ],
    &[],
    &[],
);

pub(super) static OCI: Registry = Registry::new(
    "a container registry",
    &[
        "/v2/?",
        "/v2(?:/[a-z0-9][a-z0-9._-]*){1,8}/(?:manifests/(?:[A-Za-z0-9_][A-Za-z0-9._-]*|DIGEST)|(?:blobs|referrers)/DIGEST|tags/list)",
        "DIRS{0,4}/(?:token|auth|proxy_auth)/?",
    ],
    &["scope", "service", "n", "last"],
    &[(
        "manifest",
        "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
         application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json",
    )],
);

pub(super) static GITHUB: Registry = Registry::new(
    "GitHub's",
    &["(?:/(?:[A-Za-z0-9._~+!:=,@-]|%(?:20|23|2B|2F|3A|40|5B|5D))+){0,32}/?"],
    &[
        "page",
        "per_page",
        "ref",
        "sha",
        "path",
        "state",
        "base",
        "head",
        "sort",
        "direction",
        "recursive",
        "refspec",
    ],
    &[
        ("diff", "application/vnd.github.diff"),
        ("patch", "application/vnd.github.patch"),
        ("raw", "application/vnd.github.raw"),
        ("application/octet-stream", "application/octet-stream"),
        ("application/vnd.github", "application/vnd.github+json"),
    ],
)
.refusing_other_parameters();

impl Registry {
    const fn new(
        name: &'static str,
        paths: &'static [&'static str],
        parameters: &'static [&'static str],
        accepts: &'static [(&'static str, &'static str)],
    ) -> Self {
        Self { name, paths, parameters, refuses_other_parameters: false, accepts, compiled: OnceLock::new() }
    }

    const fn refusing_other_parameters(mut self) -> Self {
        self.refuses_other_parameters = true;
        self
    }

    /// `path` is as it was sent, without the entry's `base`.
    pub(super) fn has(&self, path: &str) -> bool {
        let compile = || {
            let pattern = WORDS
                .iter()
                .fold(self.paths.join("|"), |pattern, (word, meaning)| pattern.replace(word, meaning));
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
