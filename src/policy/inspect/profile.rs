//! Ready-made entries. A profile knows an API's paths, and leaves its host to the user.

use super::model::Provider;
use super::registry::{self, Registry};
use super::spec::{CredentialSpec, Source, Sourced};

#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    /// Each rule's methods and path.
    requests: &'static [(&'static str, &'static str)],
    fetch: &'static [&'static str],
    /// What `strict` holds its requests to.
    pub(super) shapes: Shapes,
    key: Key,
    /// Where the API's clients look for a key.
    variable: Option<&'static str>,
    /// What the allowed bodies can do, where that is more than meets the eye.
    pub(super) caveat: Option<&'static str>,
    /// Whether the allowed bodies carry whatever the sandbox likes to somewhere that keeps it.
    pub(super) takes_uploads: bool,
}

/// The kind of API that a profile describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shapes {
    /// Bodies may not make the provider reach out or keep data.
    Model(Provider),
    /// A request may say which file it wants, and nothing else.
    Downloads(&'static Registry),
}

/// How the API takes a key.
#[derive(Debug)]
enum Key {
    /// Always brokered, in this field, and by default from the profile's variable.
    Required {
        header: &'static str,
    },
    /// These three are used if the entry has a `credential`.
    Bearer,
    Bare,
    Basic(&'static str),
}

const DOWNLOADS: (&str, &str) = ("GET,HEAD", "/**");
const HOSTED_TOOLS: &str =
    "what a prompt asks the provider's own tools to send on, such as a web fetch or a remote MCP server";

pub static PROFILES: &[Profile] = &[
    Profile {
        name: "anthropic",
        requests: &[
            ("POST", "/v1/messages"),
            ("POST", "/v1/messages/count_tokens"),
            ("GET", "/v1/models/**"),
        ],
        fetch: &[],
        shapes: Shapes::Model(Provider::Anthropic),
        key: Key::Required { header: "x-api-key" },
        variable: Some("ANTHROPIC_API_KEY"),
        caveat: Some(HOSTED_TOOLS),
        takes_uploads: true,
    },
    Profile {
        name: "openai",
        requests: &[
            ("POST", "/v1/responses"),
            ("POST", "/v1/responses/compact"),
            ("POST", "/v1/responses/input_tokens"),
            ("POST", "/v1/chat/completions"),
            ("POST", "/v1/completions"),
            ("POST", "/v1/embeddings"),
            ("POST", "/v1/moderations"),
            ("GET", "/v1/models/**"),
        ],
        fetch: &[],
        shapes: Shapes::Model(Provider::OpenAi),
        key: Key::Required { header: "authorization" },
        variable: Some("OPENAI_API_KEY"),
        caveat: Some(HOSTED_TOOLS),
        takes_uploads: true,
    },
    Profile {
        // A repository has an owner and a name, and a gist only a name.
        fetch: &["*/*", "*"],
        // gh sends no request at all without it.
        variable: Some("GH_TOKEN"),
        ..Profile::downloads("github", &registry::GITHUB, Key::Basic("x-access-token"))
    },
    // Groups may be nested.
    Profile { fetch: &["**"], ..Profile::downloads("gitlab", &registry::GITLAB, Key::Basic("oauth2")) },
    Profile {
        requests: &[
            DOWNLOADS,
            ("POST", "/-/npm/v1/security/advisories/bulk"),
            ("POST", "/-/npm/v1/security/audits"),
            ("POST", "/-/npm/v1/security/audits/quick"),
        ],
        ..Profile::downloads("npm", &registry::NPM, Key::Bearer)
    },
    Profile::downloads("pypi", &registry::PYPI, Key::Basic("__token__")),
    Profile::downloads("rubygems", &registry::RUBYGEMS, Key::Bare),
    Profile::downloads("cargo", &registry::CARGO, Key::Bare),
    Profile::downloads("go", &registry::GO, Key::Bearer),
    Profile::downloads("maven", &registry::MAVEN, Key::Bearer),
    Profile::downloads("apt", &registry::APT, Key::Bearer),
    Profile::downloads("apk", &registry::APK, Key::Bearer),
    Profile::downloads("nuget", &registry::NUGET, Key::Bearer),
    Profile {
        requests: &[DOWNLOADS, ("POST", "/downloads/"), ("POST", "/api/security-advisories/")],
        ..Profile::downloads("composer", &registry::COMPOSER, Key::Bearer)
    },
    Profile::downloads("oci", &registry::OCI, Key::Bearer),
    Profile::downloads("files", &registry::FILES, Key::Bearer),
];

impl Profile {
    pub(super) fn named(name: &str) -> Result<&'static Self, String> {
        PROFILES.iter().find(|profile| profile.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let names: Vec<_> = PROFILES.iter().map(|profile| profile.name).collect();
            format!("there is no profile {name:?}; the profiles are {}", names.join(", "))
        })
    }

    pub(super) fn registry(&self) -> Option<&'static Registry> {
        if let Shapes::Downloads(registry) = self.shapes { Some(registry) } else { None }
    }

    /// Its request rules under `base`, as if they stood at `line`.
    pub(super) fn requests(&self, base: &str, line: &Sourced) -> Vec<Sourced> {
        let texts = self.requests.iter().map(|(methods, path)| format!("{methods} {base}{path}"));
        texts.map(|text| Sourced { text, source: line.source.clone() }).collect()
    }

    /// Its `git.fetch` patterns under `base`, as if they stood at `line`.
    pub(super) fn fetch(&self, base: &str, line: &Sourced) -> Vec<Sourced> {
        let texts = self.fetch.iter().map(|pattern| format!("{base}/{pattern}"));
        texts.map(|text| Sourced { text, source: line.source.clone() }).collect()
    }

    /// Fills in what the entry's own `credential` leaves out.
    pub(super) fn credential(&self, written: Option<CredentialSpec>) -> Option<CredentialSpec> {
        let required = matches!(self.key, Key::Required { .. });
        let mut spec = written.or_else(|| required.then(CredentialSpec::default))?;
        spec.variable = spec.variable.or(self.variable.map(String::from));
        spec.from = spec.from.or(self.variable.filter(|_| required).map(|name| Source::Env(name.into())));
        // Another field, or Basic, is another way of logging in, to which the profile's own does not apply.
        let takes_form = spec.header.is_none() && spec.value.is_none() && spec.basic.is_none();
        match self.key {
            Key::Required { header } if spec.basic.is_none() => {
                spec.header.get_or_insert_with(|| header.into());
            }
            Key::Bare if takes_form => spec.value = Some(super::credential::PLACEHOLDER.into()),
            Key::Basic(user) if takes_form => spec.basic = Some(user.into()),
            _ => {}
        }
        Some(spec)
    }

    const fn downloads(name: &'static str, registry: &'static Registry, key: Key) -> Self {
        Self {
            name,
            requests: &[DOWNLOADS],
            fetch: &[],
            shapes: Shapes::Downloads(registry),
            key,
            variable: None,
            caveat: None,
            takes_uploads: false,
        }
    }
}
