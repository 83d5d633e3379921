//! The rules for a host whose TLS outgate opens. See `docs/reference/inspection.md`.

mod bases;
mod credential;
mod describe;
mod doubts;
mod download;
mod forbidden;
mod forge;
mod git;
mod graphql;
mod model;
mod packages;
mod pattern;
mod profile;
mod registry;
mod request;
mod spec;

use std::borrow::Cow;
use std::sync::Arc;

pub use credential::{Credential, DEFAULT_STAND_IN, Form, KEY_FIELDS, KEY_PARAMETERS, SEALED};
pub use describe::Exposure;
use download::Wanted;
pub use download::{Download, Fields, VALIDATORS, keep_parameters};
use forbidden::Forbidden;
pub use git::GitRules;
pub use graphql::GraphqlRules;
pub use model::{FEATURES, ModelBody, Provider};
use profile::Shapes;
pub use profile::{PROFILES, Profile};
pub use request::Request;
use request::RequestRule;
use spec::Problems;
pub use spec::{
    CredentialSpec, GitSpec, GraphqlSpec, HeldSecret, Problem, SecretPlace, Source, Sourced, Spec,
};

use super::packages::PackageRules;
use super::{Denial, Mark, Rule};
use crate::wire::Reason;
use crate::wire::git::Endpoint;
use crate::wire::path::{self, Path};

/// One `inspect` entry.
#[derive(Clone, Debug)]
pub struct Inspection {
    /// The entry's `host`.
    pub rule: Rule,
    /// The rule in its normal spelling, which is the same for the entries that share a host.
    host: String,
    pub credential: Option<Credential>,
    pub packages: PackageRules,
    /// A preset's entry gives way to a rule or a grant that opens its host.
    pub is_preset: bool,
    profile: Option<&'static Profile>,
    /// As written, so that a recipe can tell `false` from silence.
    strict: Option<bool>,
    features: Vec<String>,
    /// The path under which the profile's API is served, without a final slash.
    base: String,
    /// Whether a request needs one of `requests`, `git` or `graphql` to allow it.
    limited: bool,
    requests: Vec<RequestRule>,
    /// Requests whose refusal is expected.
    background: Vec<RequestRule>,
    forbidden: Forbidden,
    git: Option<GitRules>,
    graphql: Option<GraphqlRules>,
}

/// What a request's head decides.
pub enum Ruling<'a> {
    Allowed {
        rule: &'a Arc<str>,
        websocket: bool,
        only_reads: bool,
    },
    /// The git rules alone decide, so that no broad request rule gets around `protect`.
    Git {
        rules: &'a GitRules,
        endpoint: Endpoint,
    },
    /// The same for GraphQL, whose body decides.
    Graphql(&'a GraphqlRules),
}

/// What the reply of a container registry may hold.
#[derive(Clone, Copy, PartialEq)]
pub enum RegistryPath {
    /// It is an image's own, and holds no token.
    Content,
    Login,
    /// It could be a login under another name.
    Unknown,
}

/// What `strict` adds for one request.
pub enum Strictly {
    Model(ModelBody),
    Download(Download),
}

impl Inspection {
    pub fn new(rule: Rule, mut spec: Spec) -> Result<Self, Vec<Problem>> {
        let mut problems = Problems::default();
        let limited =
            spec.profile.is_some() || spec.requests.is_some() || spec.git.is_some() || spec.graphql.is_some();
        if spec.strict == Some(true) && spec.profile.is_none() {
            problems
                .add("strict", "it holds requests to the shapes that a profile knows, so it needs `profile`");
        }
        let forbidden = Forbidden::new(&spec, &mut problems);
        let lines = spec.requests.take().unwrap_or_default();
        let mut requests = problems.parse_each("requests", &lines, RequestRule::parse);
        let profile = expand_profile(&mut spec, &mut requests, &mut problems);
        spec.check_packages(profile, &mut problems);
        // Package rules go by a download's path, which only a strict entry holds to a grammar.
        let strict = spec.strict.or(spec.packages.has_effect().then_some(true));
        let features = problems
            .parse_each("allow_features", &spec.allow_features, |line| model::parse_feature(&line.text));
        if !features.is_empty()
            && profile.is_some_and(|profile| matches!(profile.shapes, Shapes::Downloads(_)))
        {
            problems.add("allow_features", "only the profile of a model API has features");
        }
        let base = spec.base.as_deref().unwrap_or_default().trim_end_matches('/').to_owned();
        let graphql = spec.graphql.map(|graphql| GraphqlRules::new(graphql, &mut problems));
        let background = problems.parse_each("background", &spec.background, RequestRule::parse);
        let git = spec.git.map(|git| GitRules::new(&git, &mut problems));

        if !limited && !background.is_empty() {
            problems.add("background", "this entry allows every request, so add `requests` or `profile`");
        }
        if rule.raw {
            problems.add("host", "an inspected host cannot be `raw`");
        }
        if spec.credential.is_some() && rule.pattern.is_wildcard() {
            problems.add("host", "a credential would go to every name that this matches; name one host");
        }
        let credential = spec.credential.and_then(|credential| Credential::new(credential, &mut problems));
        match problems.0 {
            none if none.is_empty() => Ok(Self {
                host: rule.to_string(),
                rule,
                credential,
                packages: spec.packages,
                is_preset: spec.is_preset,
                profile,
                strict,
                features,
                base,
                limited,
                requests,
                background,
                forbidden,
                git,
                graphql,
            }),
            problems => Err(problems),
        }
    }

    pub fn is_strict(&self) -> bool {
        self.strict == Some(true)
    }

    /// `None` unless the entry is for a container registry.
    pub fn registry_path(&self, target: &str) -> Option<RegistryPath> {
        self.profile.filter(|profile| profile.shapes == Shapes::Downloads(&registry::OCI))?;
        let path = path::split(target).0;
        Some(if path.strip_prefix(&self.base).is_some_and(registry::is_image_content) {
            RegistryPath::Content
        } else if registry::is_registry_login(path) {
            RegistryPath::Login
        } else {
            RegistryPath::Unknown
        })
    }

    fn only_downloads(&self) -> bool {
        matches!(self.shapes(), Some(Shapes::Downloads(_)))
    }

    /// What its requests are held to, if it is strict.
    fn shapes(&self) -> Option<Shapes> {
        self.profile.filter(|_| self.is_strict()).map(|profile| profile.shapes)
    }

    pub fn judge(&self, request: &Request<'_>) -> Result<Ruling<'_>, Denial> {
        self.forbidden.check(request, &self.base)?;
        // A foreign key is the more telling finding, so it is named even where no rule would match.
        // A preset's entry only drops one, as it does where it has no credential.
        if !self.is_preset
            && self.credential.as_ref().is_some_and(|credential| credential.finds_foreign(request))
        {
            return Err(Denial::new(
                Reason::ForeignCredential,
                "The request carries a credential of its own. Send the stand-in or none: the proxy adds the real one.",
            ));
        }
        request.check()?;
        let websocket = request.asks_for_websocket();
        let allowed =
            |rule| Ruling::Allowed { rule, websocket, only_reads: request.only_reads() && !websocket };
        if !self.limited {
            return Ok(allowed(&self.rule.source));
        }

        let (path, query) = path::split(request.target);
        let path = self.as_servers_read(path);
        let path = Path::parse(&path).map_err(|_| forbidden::unreadable_path())?;
        if let Some(rules) = &self.git
            && let Some(endpoint) = Endpoint::recognise(request.method, &path, query)?
        {
            return Ok(Ruling::Git { rules, endpoint });
        }
        if let Some(rules) = self.graphql.as_ref().filter(|rules| rules.concern(&path)) {
            return rules.check_head(request.method, request.target).map(|()| Ruling::Graphql(rules));
        }
        // The entry's own rules come before its profile's, so the first match is the most generous.
        match self.requests.iter().find(|rule| rule.matches(request.method, &path)) {
            // An audit names packages of the client's choice, and is answered whatever they are.
            Some(rule) if rule.from_profile && !request.only_reads() && self.only_downloads() => {
                let detail = "A strict entry sends no audit and no statistics. The operator can allow it under `requests`.";
                Err(Denial::new(Reason::BackgroundCall, detail).by_rule(&rule.source))
            }
            // Its messages would get around the shapes.
            Some(_) if websocket && self.is_strict() && self.profile_takes("POST", &path) => {
                Err(self.refusal(request, &path))
            }
            Some(rule) if !(websocket && rule.from_profile) => Ok(allowed(&rule.source)),
            // A mirror may keep its files outside the `base` of its index.
            None if request.is_own_link && request.only_reads() && !websocket && self.only_downloads() => {
                Ok(allowed(&self.rule.source))
            }
            _ => Err(self.refusal(request, &path)),
        }
    }

    /// For a request that [`judge`](Self::judge) has allowed. One that only a rule of the entry's own allows, and that is no
    /// download, has no known shape.
    pub fn strictly(&self, request: &Request<'_>, ruling: &Ruling<'_>) -> Option<Strictly> {
        let shapes = self.shapes()?;
        let plain = self.as_servers_read(path::split(request.target).0);
        let path = Path::parse(&plain).ok()?;
        let is_relay = self.rule.marks.contains(&Mark::Relay);
        let download = |registry, wanted| Some(Strictly::Download(Download { registry, wanted, is_relay }));
        match (shapes, ruling) {
            (Shapes::Model(provider), Ruling::Allowed { .. })
                if !request.only_reads() && self.profile_takes("POST", &path) =>
            {
                let decoded: Vec<_> =
                    path.segments().iter().map(|segment| String::from_utf8_lossy(segment.text())).collect();
                let own = format!("/{}", decoded[self.base.matches('/').count()..].join("/"));
                Some(Strictly::Model(provider.body_at(&own, &self.features)))
            }
            (Shapes::Downloads(registry), Ruling::Allowed { only_reads: true, .. }) => {
                let is_own = self
                    .requests
                    .iter()
                    .any(|rule| !rule.from_profile && rule.matches(request.method, &path));
                let wanted = match plain.strip_prefix(&self.base) {
                    _ if is_own => Wanted::Other,
                    Some(path) => Wanted::File(path.to_owned()),
                    None if request.is_own_link => Wanted::Other,
                    // `base` is spelled in another way, which no grammar has.
                    None => Wanted::File(String::new()),
                };
                download(registry, wanted)
            }
            (Shapes::Downloads(registry), Ruling::Git { endpoint, .. }) if endpoint.service.may_fetch() => {
                download(registry, Wanted::Git(endpoint.service))
            }
            (Shapes::Downloads(registry), Ruling::Graphql(_)) => download(registry, Wanted::Graphql),
            _ => None,
        }
    }

    /// Makes every rule as narrow as a profile's.
    pub fn without_websockets(self) -> Self {
        Self { requests: self.requests.into_iter().map(RequestRule::of_profile).collect(), ..self }
    }

    /// This entry with the request rules of `other`, an entry for the same host. Its own credential wins,
    /// and so does its own `strict`.
    pub fn extended_by(&self, other: &Self) -> Self {
        let mut entry = self.clone();
        if entry.limited {
            let is_new = |rule: &&RequestRule| self.requests.iter().all(|own| own.text != rule.text);
            entry.requests.extend(other.requests.iter().filter(is_new).cloned());
            entry.background.extend(other.background.iter().cloned());
            entry.strict = entry.strict.or(other.strict);
        }
        if entry.profile.is_none() {
            entry.profile = other.profile;
            entry.base = other.base.clone();
        }
        entry.features.extend(other.features.iter().cloned());
        if let Some(other) = &other.credential {
            let credential = entry.credential.get_or_insert_with(|| other.clone());
            credential.variable = credential.variable.take().or(other.variable.clone());
        }
        entry
    }

    /// Whether a request that this entry allowed may go on under the entry now in force, or under none.
    /// Its body is not at hand any more, so it goes on only if no body could make a difference.
    pub fn upheld_by(&self, now: Option<&Self>, request: &Request<'_>) -> Result<(), Reason> {
        let keeps_credential = self.credential.as_ref().is_none_or(|old| {
            now.and_then(|now| now.credential.as_ref()).is_some_and(|new| new.sends_the_same_as(old))
        });
        let keeps_rules =
            match now.map(|now| now.judge(request)).transpose().map_err(|denial| denial.reason)? {
                Some(Ruling::Git { rules, endpoint }) => rules.upholds(self.git.as_ref(), &endpoint),
                Some(Ruling::Graphql(rules)) => rules.upholds(self.graphql.as_ref()),
                Some(Ruling::Allowed { .. }) | None => true,
            };
        // A request that was not held to the shapes now in force may carry what they refuse.
        let keeps_shapes = now.filter(|now| now.is_strict()).is_none_or(|now| {
            self.shapes() == now.shapes()
                && self.features.iter().all(|feature| now.features.contains(feature))
        });
        let keeps_packages =
            now.is_none_or(|now| !now.packages.refuses_any() || now.packages == self.packages);
        if keeps_credential && keeps_rules && keeps_shapes && keeps_packages {
            Ok(())
        } else {
            Err(Reason::RequestNotAllowed)
        }
    }

    fn profile_takes(&self, method: &str, path: &Path<'_>) -> bool {
        self.requests.iter().any(|rule| rule.from_profile && rule.matches(method, path))
    }

    /// apt asks a flat repository for `/./Release`, and keeps a source's doubled slash. Every server reads those as one
    /// slash. More of them would be a way to spell out data.
    fn as_servers_read<'a>(&self, path: &'a str) -> Cow<'a, str> {
        let is_apt = self.profile.is_some_and(|profile| profile.shapes == Shapes::Downloads(&registry::APT));
        if is_apt { path.replacen("/./", "/", 1).replacen("//", "/", 2).into() } else { path.into() }
    }

    /// The refusal of a request that no rule allows.
    fn refusal(&self, request: &Request<'_>, path: &Path<'_>) -> Denial {
        let websocket = request.asks_for_websocket();
        let mut denial = Denial::request(if websocket {
            "No rule allows a WebSocket at this path."
        } else {
            "No rule allows this method and path on this host."
        });
        if let Some(rule) = self.background.iter().find(|rule| rule.matches(request.method, path)) {
            denial = Denial { reason: Reason::BackgroundCall, ..denial.by_rule(&rule.source) };
        }
        // Codex turns to POST at once on a 426. After any other status it tries again for several seconds.
        if websocket && self.profile_takes("POST", path) {
            const TEXT: &str = "outgate allows no WebSocket at this path. Use POST.\n";
            denial = denial.with_reply(426, "text/plain", TEXT.into());
        }
        denial
    }
}

/// Adds the profile's request rules to `requests`, and its other defaults to `spec`.
fn expand_profile(
    spec: &mut Spec,
    requests: &mut Vec<RequestRule>,
    problems: &mut Problems,
) -> Option<&'static Profile> {
    let Some(line) = &spec.profile else {
        if spec.base.is_some() {
            problems.add("base", "it moves a profile's paths, so it needs `profile`");
        }
        return None;
    };
    let profile = Profile::named(&line.text).map_err(|message| problems.add("profile", message)).ok()?;
    let base = spec.base.as_deref().unwrap_or_default().trim_end_matches('/');
    let rules = profile.requests(base, line).iter().map(RequestRule::parse).collect::<Result<Vec<_>, _>>();
    let Ok(rules) = rules else {
        problems.add("base", "write the mirror's path alone, such as /repository/npm");
        return None;
    };
    requests.extend(rules.into_iter().map(RequestRule::of_profile));

    let fetch = profile.fetch(base, line);
    if !fetch.is_empty() && spec.git.as_ref().is_none_or(|git| git.fetch.is_empty()) {
        spec.git.get_or_insert_default().fetch = fetch;
    }
    spec.credential = profile.credential(spec.credential.take());
    Some(profile)
}
