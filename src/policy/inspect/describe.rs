//! An entry as the log records it, and as `check` explains it.

use std::ops::Not;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::credential::PLACEHOLDER;
use super::git::{GitRules, RepositoryRule};
use super::profile::Shapes;
use super::request::RequestRule;
use super::{Credential, Form, Inspection, SecretPlace, Source};

/// What an inspected host lets through.
#[derive(Clone, Debug, Serialize)]
pub struct Exposure {
    pub host: String,
    pub source: Arc<str>,
    /// Requests outside `allows` are refused.
    pub limited: bool,
    pub brokered: bool,
    pub strict: bool,
    /// Some allowed request can store data at the origin.
    pub takes_uploads: bool,
    pub allows: Vec<String>,
    /// These requests and repositories are refused, whatever else allows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denies: Vec<String>,
    pub can_leave: Vec<String>,
    /// What `strict: true` would close, on an entry that has a profile and is not strict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub strict_would_close: Vec<&'static str>,
    /// Refused like any other request, and listed apart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<String>,
    /// It comes from a preset, and so gives way to a rule of the operator's own.
    #[serde(skip_serializing_if = "Not::not")]
    pub preset: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
}

impl Exposure {
    pub fn kind(&self) -> &'static str {
        match (self.limited, self.brokered) {
            (true, true) => "limited by request, brokered",
            (true, false) => "limited by request",
            (false, true) => "brokered",
            (false, false) if !self.denies.is_empty() => "inspected, some requests denied",
            (false, false) => "inspected, every request allowed",
        }
    }
}

impl Inspection {
    pub fn exposure(&self) -> Exposure {
        let writes = |rule: &RequestRule| !rule.from_profile && rule.takes_a_body();
        let mut allows: Vec<String> = self.open_requests().map(|rule| rule.text.clone()).collect();
        if let Some(graphql) = &self.graphql {
            allows.push(format!("GraphQL queries at {}", graphql.paths.join(", ")));
            allows.extend(graphql.mutations.iter().map(|name| format!("GraphQL mutation {name}")));
        }
        if let Some(git) = &self.git {
            allows.extend(git.fetch.iter().map(|rule| format!("git fetch {}", rule.text)));
            allows.extend(git.push.iter().map(|rule| format!("git push {}{}", rule.text, exceptions(git))));
        }
        Exposure {
            host: self.rule.pattern.to_string(),
            source: self.rule.source.clone(),
            limited: self.limited,
            brokered: self.credential.is_some(),
            strict: self.is_strict(),
            takes_uploads: !self.limited
                || self.requests.iter().any(writes)
                || self.profile.is_some_and(|profile| profile.takes_uploads)
                || self.git.as_ref().is_some_and(|git| !git.push.is_empty())
                || self.graphql.as_ref().is_some_and(|graphql| !graphql.mutations.is_empty()),
            strict_would_close: match self.profile.filter(|_| !self.is_strict()).map(|profile| profile.shapes)
            {
                Some(Shapes::Model(_)) => {
                    vec!["content by URL, hosted tools, remote MCP servers, containers and stored files"]
                }
                Some(Shapes::Downloads(_)) => {
                    vec!["header fields and queries", "paths that the registry lacks, beyond `limits.misses`"]
                }
                None => Vec::new(),
            },
            can_leave: if self.limited && allows.is_empty() { Vec::new() } else { self.can_leave() },
            allows,
            denies: self.deny_rules().map(|(text, _)| text.into()).collect(),
            background: self.background.iter().map(|rule| rule.text.clone()).collect(),
            preset: self.is_preset,
            packages: self.packages.describe(),
        }
    }

    /// A strict entry refuses the audits that its profile has.
    fn open_requests(&self) -> impl Iterator<Item = &RequestRule> {
        let only_downloads = self.only_downloads();
        self.requests.iter().filter(move |rule| !(only_downloads && rule.from_profile && rule.takes_a_body()))
    }

    fn can_leave(&self) -> Vec<String> {
        let mut ways = Vec::new();
        let mut add = |what: &str, texts: Vec<&str>| {
            if !texts.is_empty() {
                ways.push(format!("{what} {}", texts.join(", ")));
            }
        };
        let requests = |keep: fn(&RequestRule) -> bool| {
            self.open_requests().filter(|rule| keep(rule)).map(|rule| rule.text.as_str()).collect()
        };
        add("the bodies of", requests(RequestRule::takes_a_body));
        add(
            "WebSocket messages, if the origin accepts one at",
            requests(|rule| !rule.from_profile && rule.takes("GET")),
        );
        if let Some(git) = &self.git {
            add("whatever is pushed to", texts(&git.push));
            add("the negotiation of a fetch from", texts(&git.fetch));
        }
        if self.graphql.is_some() {
            ways.push("the arguments of GraphQL queries and of the allowed mutations".into());
        }
        let only_downloads = self.only_downloads();
        ways.push(match self.limited {
            true if only_downloads => {
                "the choice among the files that exist, and `limits.misses` bytes of other paths".into()
            }
            true => "the URLs and header fields of allowed requests".into(),
            false => "anything, in any request".into(),
        });
        match self.is_strict() {
            true => ways.extend(
                self.features
                    .iter()
                    .map(|feature| format!("what the feature {feature} has the provider send on")),
            ),
            false => ways.extend(self.profile.and_then(|profile| profile.caveat).map(String::from)),
        }
        if self.credential.is_none()
            && !(only_downloads && self.requests.iter().all(|rule| rule.from_profile))
        {
            ways.push("any of this under the sandbox's own credentials, since none is brokered".into());
        }
        ways
    }
}

/// Shaped like the policy file's entry, with the profile written out.
impl Serialize for Inspection {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rules = |rules: &[RequestRule]| {
            rules.iter().map(|rule| json!({"rule": rule.text, "source": rule.source})).collect()
        };
        let git = |git: &GitRules| json!({"fetch": texts(&git.fetch), "push": texts(&git.push), "protect": branches(git), "lfs": git.lfs});
        object([
            ("host", Some(json!(self.rule.pattern.to_string()))),
            ("source", Some(json!(self.rule.source))),
            ("ports", self.rule.ports.as_ref().map(|ports| json!(ports))),
            ("profile", self.profile.map(|profile| json!(profile.name))),
            ("base", (!self.base.is_empty()).then(|| json!(self.base))),
            ("strict", self.is_strict().then_some(Value::Bool(true))),
            ("allow_features", (!self.features.is_empty()).then(|| json!(self.features))),
            ("requests", self.limited.then(|| rules(&self.requests))),
            ("background", (!self.background.is_empty()).then(|| rules(&self.background))),
            ("deny", (!self.forbidden.requests.is_empty()).then(|| rules(&self.forbidden.requests))),
            (
                "git_deny",
                (!self.forbidden.repositories.is_empty()).then(|| json!(texts(&self.forbidden.repositories))),
            ),
            ("git", self.git.as_ref().map(git)),
            (
                "graphql",
                self.graphql
                    .as_ref()
                    .map(|graphql| json!({"paths": graphql.paths, "mutations": graphql.mutations})),
            ),
            ("packages", self.packages.has_effect().then(|| json!(self.packages))),
            ("preset", self.is_preset.then_some(Value::Bool(true))),
            ("credential", self.credential.as_ref().map(credential)),
        ])
        .serialize(serializer)
    }
}

impl Source {
    /// Leaves out a command's arguments, which may hold a secret.
    pub fn describe(&self) -> Value {
        match self {
            Self::Env(name) => json!({"env": name}),
            Self::File(path) => json!({"file": path.to_string_lossy()}),
            Self::Command(words) => json!({"command": words.get(..1)}),
            Self::Held(held) => match &held.place {
                SecretPlace::Passed(name) => json!({"env": name}),
                SecretPlace::Settings { manager, .. } => json!({"settings": manager}),
            },
        }
    }
}

fn credential(credential: &Credential) -> Value {
    let form = match &credential.form {
        Form::Template { before, after } => ("value", Some(json!(format!("{before}{PLACEHOLDER}{after}")))),
        Form::Basic { user } => ("basic", Some(json!(user))),
    };
    let from = credential.from.describe();
    object([
        ("header", Some(json!(credential.header))),
        form,
        ("from", Some(from)),
        ("variable", credential.variable.as_ref().map(|name| json!(name))),
    ])
}

fn object<const N: usize>(fields: [(&str, Option<Value>); N]) -> Value {
    fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect::<Map<_, _>>().into()
}

fn texts(rules: &[RepositoryRule]) -> Vec<&str> {
    rules.iter().map(|rule| rule.text.as_str()).collect()
}

fn branches(git: &GitRules) -> Vec<&str> {
    git.protect.iter().map(|rule| rule.text.as_str()).collect()
}

fn exceptions(git: &GitRules) -> String {
    if git.protects_any() { format!(" (not to {})", branches(git).join(", ")) } else { String::new() }
}
