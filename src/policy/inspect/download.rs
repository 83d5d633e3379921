//! What a strict entry makes of a download: a request that says which file it wants, and nothing else.

use super::credential::KEY_PARAMETERS;
use super::registry::{Query, Registry};
use super::request::is_one_of;
use crate::policy::Denial;
use crate::policy::packages::Ecosystem;
use crate::wire::git::{LFS_MEDIA_TYPE, Service};
use crate::wire::http::Headers;
use crate::wire::http::range::Range;
use crate::wire::{path, spelling};

/// Some forges serve git only to a client whose name begins so.
const GIT_AGENT: &str = "git/2.0 (outgate)";
const AGENT: &str = concat!("outgate/", env!("CARGO_PKG_VERSION"));
/// Each is sent if the client's own is the same.
const FIXED: [(&str, &str); 2] = [("Git-Protocol", "version=2"), ("Cache-Control", "no-cache")];
/// A reply's field, and the field in which a client may send its value back.
pub const VALIDATORS: [(&str, &str); 2] = [("etag", "If-None-Match"), ("last-modified", "If-Modified-Since")];
const MAX_VALUE: usize = 1024;
/// No sandbox's author runs the server of these, so a module that is made up there is a miss.
const GO_HOSTS: [&str; 13] = [
    "github.com",
    "gitlab.com",
    "bitbucket.org",
    "codeberg.org",
    "gopkg.in",
    "golang.org",
    "google.golang.org",
    "cloud.google.com",
    "k8s.io",
    "sigs.k8s.io",
    "go.uber.org",
    "go.opentelemetry.io",
    "go.etcd.io",
];

pub struct Download {
    pub(super) registry: &'static Registry,
    pub(super) wanted: Wanted,
    /// The origin fetches what it lacks from the host that the path names.
    pub(super) is_relay: bool,
}

pub(super) enum Wanted {
    /// The registry's grammar must have this path, which is without the entry's `base`.
    File(String),
    /// A rule of the entry's own allows the path, or the origin has led out of `base` with it.
    Other,
    Git(Service),
    Graphql,
}

/// The header fields that go up.
#[derive(Default)]
pub struct Fields {
    pub headers: Headers,
    /// The values among them that the client chose.
    pub texts: Vec<String>,
}

impl Download {
    /// Gives the target with only the parameters that may stay. Do not ask for one that the origin has issued.
    pub fn target(&self, target: &str) -> Result<String, Denial> {
        let Registry { name, query, respells_paths, .. } = self.registry;
        let query = match &self.wanted {
            Wanted::File(path) if !self.registry.has(path) => {
                return Err(Denial::request(format!(
                    "This is not the path of a download from {name}. The operator can put a mirror's prefix in \
                     `base`, or allow the path under `requests`."
                )));
            }
            Wanted::Git(_) => &Query::Only(&["service", "refspec"]),
            _ => query,
        };
        let kept = match query {
            Query::Only(names) => keep_parameters(target, names),
            Query::Any => check_parameters(target)?.to_owned(),
        };
        Ok(if *respells_paths { spelling::canonical(&kept).into() } else { kept })
    }

    /// `None` unless it asks for a package's listing.
    pub fn listing(&self) -> Option<Ecosystem> {
        let is_listing = matches!(&self.wanted, Wanted::File(path) if self.registry.has_listing(path));
        self.registry.ecosystem.filter(|_| is_listing)
    }

    /// Gives the module and the version that a relay may ask a stranger's server for. Such a server can have any.
    pub fn relayed(&self) -> Option<(&str, &str)> {
        let Wanted::File(path) = &self.wanted else { return None };
        let path = path
            .split_once("/lookup/")
            .filter(|_| !path.contains("/@"))
            .map_or(path.trim_start_matches('/'), |(_, rest)| rest);
        let (module, version) = path.split_once('@').or_else(|| path.split_once("%40"))?;
        let version = version
            .strip_prefix("v/")
            .map_or(version, |file| file.rsplit_once('.').map_or("", |(stem, _)| stem));
        let is_known = module.split('/').next().is_some_and(|host| GO_HOSTS.contains(&host));
        (self.is_relay && !is_known).then_some((module.trim_end_matches('/'), version))
    }

    pub fn git_service(&self) -> Option<Service> {
        if let Wanted::Git(service) = self.wanted { Some(service) } else { None }
    }

    /// `is_issued` says whether the origin gave this value in a reply's field of that name.
    pub fn fields(&self, asked: &Headers, is_issued: impl Fn(&str, &[u8]) -> bool) -> Fields {
        let mut fields = Fields { headers: self.own_fields(asked), texts: Vec::new() };
        for (issued_in, name) in VALIDATORS {
            if let Some(value) = asked.all(name).next().filter(|value| is_issued(issued_in, value)) {
                fields.headers.push(name, value);
            }
        }
        for name in self.registry.passed_fields.iter().filter(|_| self.git_service().is_none()) {
            let value = asked.all(name).next().and_then(|value| str::from_utf8(value).ok());
            if let Some(value) = value.filter(|value| value.len() <= MAX_VALUE) {
                fields.pass(name, value.to_owned());
            }
        }
        fields.resume(asked, is_issued);
        fields
    }

    /// The fields whose values outgate writes.
    fn own_fields(&self, asked: &Headers) -> Headers {
        let accepts = |media_type: &str| {
            asked.all("accept").any(|value| memchr::memmem::find(value, media_type.as_bytes()).is_some())
        };
        let accept = match self.wanted {
            Wanted::Git(Service::LfsBatch | Service::Lfs(_)) if accepts(LFS_MEDIA_TYPE) => {
                Some(LFS_MEDIA_TYPE)
            }
            Wanted::Git(_) => None,
            _ => self.registry.accepts.iter().find(|(wanted, _)| accepts(wanted)).map(|(_, value)| *value),
        };
        let (agent, media_type) = match self.wanted {
            Wanted::Git(service) => (GIT_AGENT, service.media_type()),
            Wanted::Graphql => (AGENT, Some("application/json")),
            Wanted::File(_) | Wanted::Other => (AGENT, None),
        };
        let mut fields = Headers::default();
        fields.push("User-Agent", agent.as_bytes());
        fields.push("Accept", accept.unwrap_or("*/*").as_bytes());
        fields.push("Accept-Encoding", if asked.accepts_gzip() { b"gzip" } else { b"identity" });
        if let Some(media_type) = media_type {
            fields.push("Content-Type", media_type.as_bytes());
        }
        for (name, value) in FIXED.iter().filter(|(name, value)| asked.lists(name, value)) {
            fields.push(name, value.as_bytes());
        }
        fields
    }
}

impl Fields {
    /// Passes on a range that asks for the rest of a file. Without the client's condition the rest could be another
    /// file's, so if that cannot go up too, the whole file is asked for.
    fn resume(&mut self, asked: &Headers, is_issued: impl Fn(&str, &[u8]) -> bool) {
        let Some(range @ Range::From { last: None, .. }) = asked.all("range").next().and_then(Range::parse)
        else {
            return;
        };
        if asked.contains("if-match") || asked.contains("if-unmodified-since") {
            return;
        }
        if let Some(validator) = asked.all("if-range").next() {
            if !VALIDATORS.iter().any(|(issued_in, _)| is_issued(issued_in, validator)) {
                return;
            }
            self.headers.push("If-Range", validator);
        }
        self.pass("Range", range.to_string());
    }

    fn pass(&mut self, name: &str, value: String) {
        self.headers.set(name, value.as_bytes());
        self.texts.push(value);
    }
}

/// `target` with only the parameters of these names.
pub fn keep_parameters(target: &str, names: &[&str]) -> String {
    let (path, query) = path::split(target);
    let is_plain = |value: &str| {
        value.len() <= MAX_VALUE
            && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:/,%+-".contains(&byte))
    };
    let stays = |pair: &&str| {
        pair.split_once('=').is_some_and(|(name, value)| names.contains(&name) && is_plain(value))
    };
    let kept: Vec<_> = query.split('&').filter(stays).collect();
    if kept.is_empty() { path.to_owned() } else { format!("{path}?{}", kept.join("&")) }
}

/// A key of the sandbox's own would file the request under somebody's account.
fn check_parameters(target: &str) -> Result<&str, Denial> {
    match path::parameters(path::split(target).1).any(|(name, _)| is_one_of(&name, KEY_PARAMETERS)) {
        true => Err(Denial::request("A query on this host may not carry a credential.")),
        false => Ok(target),
    }
}
