//! What a strict entry makes of a download: a request that says which file it wants, and nothing else.

use super::registry::Registry;
use crate::policy::Denial;
use crate::wire::http::{Headers, RequestHead};
use crate::wire::path;

/// Some forges serve git only to a client whose name begins so.
const GIT_AGENT: &str = "git/2.0 (outgate)";
const AGENT: &str = concat!("outgate/", env!("CARGO_PKG_VERSION"));
/// Each is sent if the client's own is the same.
const FIXED: [(&str, &str); 3] =
    [("Git-Protocol", "version=2"), ("Content-Encoding", "gzip"), ("Cache-Control", "no-cache")];
/// A reply's field, and the field in which a client may send its value back.
pub const VALIDATORS: [(&str, &str); 2] = [("etag", "If-None-Match"), ("last-modified", "If-Modified-Since")];
const MAX_VALUE: usize = 256;

pub struct Download<'a> {
    pub registry: &'static Registry,
    /// Without the entry's `base`. `None` if a rule of the entry's own, or its git rules, vouch for the path.
    pub(super) unvouched_path: Option<&'a str>,
    pub(super) is_git: bool,
}

impl Download<'_> {
    /// Gives the target with only the parameters that may stay. Do not ask for one that the origin has issued.
    pub fn target(&self, target: &str) -> Result<String, Denial> {
        let registry = self.registry;
        if self.unvouched_path.is_some_and(|path| !registry.has(path)) {
            let what = registry.name;
            return Err(Denial::request(format!(
                "This is not the path of a download from {what}. A mirror's own prefix belongs in `base`."
            )));
        }
        let names = if self.is_git { &["service", "refspec"] } else { registry.parameters };
        let (kept, dropped) = keep_parameters(target, names);
        if dropped && registry.refuses_other_parameters {
            return Err(Denial::request(format!(
                "A query on this host may have only these parameters: {}.",
                names.join(", ")
            )));
        }
        Ok(kept)
    }

    /// The fields that go up. `is_issued` says whether the origin gave this value in a reply's field of that name.
    pub fn fields(
        &self,
        RequestHead { headers: asked, .. }: &RequestHead,
        is_issued: impl Fn(&str, &[u8]) -> bool,
    ) -> Headers {
        let accepts = |media_type: &str| {
            asked.all("accept").any(|value| memchr::memmem::find(value, media_type.as_bytes()).is_some())
        };
        let accept = self.registry.accepts.iter().find(|(wanted, _)| accepts(wanted) && !self.is_git);
        let mut fields = Headers::default();
        fields.push("User-Agent", if self.is_git { GIT_AGENT } else { AGENT }.as_bytes());
        fields.push("Accept", accept.map_or("*/*", |(_, value)| value).as_bytes());
        fields.push("Accept-Encoding", if asked.accepts_gzip() { b"gzip" } else { b"identity" });
        for (name, value) in FIXED.iter().filter(|(name, value)| asked.lists(name, value)) {
            fields.push(name, value.as_bytes());
        }
        for (issued_in, name) in VALIDATORS {
            asked
                .all(name)
                .take(1)
                .filter(|value| is_issued(issued_in, value))
                .for_each(|value| fields.push(name, value));
        }
        fields
    }
}

/// `target` with only the parameters of these names, and whether any were dropped.
pub fn keep_parameters(target: &str, names: &[&str]) -> (String, bool) {
    let (path, query) = path::split(target);
    let is_plain = |value: &str| {
        value.len() <= MAX_VALUE
            && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:/,%+-".contains(&byte))
    };
    let stays = |pair: &&str| {
        pair.split_once('=').is_some_and(|(name, value)| names.contains(&name) && is_plain(value))
    };
    let (kept, dropped): (Vec<_>, Vec<_>) = query.split('&').filter(|pair| !pair.is_empty()).partition(stays);
    (
        if kept.is_empty() { path.to_owned() } else { format!("{path}?{}", kept.join("&")) },
        !dropped.is_empty(),
    )
}
