//! Entries that share a host, each for the profile that is served under its `base`.

use std::sync::Arc;

use super::{Inspection, Profile, Request, forbidden};
use crate::policy::Environment;
use crate::policy::packages::Subject;
use crate::wire::path;

impl Inspection {
    /// Whether the two can stand together, though they are for the same host and ports.
    pub fn can_share_its_host_with(&self, other: &Self) -> bool {
        let profiles = self.profile.zip(other.profile);
        self.host == other.host
            && profiles.is_some_and(|(own, others)| {
                own.name != others.name || folders(&self.base) != folders(&other.base)
            })
    }

    /// Gives the entry for this one's host that judges `request`: that with the longest `base` above its path, or else
    /// the first that allows it.
    pub fn sharer_for<'a>(
        self: &'a Arc<Self>,
        environment: &'a Environment,
        request: &Request<'_>,
    ) -> &'a Arc<Self> {
        let mut sharing = environment
            .entries()
            .filter(|entry| entry.host == self.host && entry.is_preset == self.is_preset);
        if sharing.clone().nth(1).is_none() {
            return self;
        }
        let path = path::split(request.target).0;
        let asked = folders(path);
        let above = sharing.clone().filter(|entry| asked.starts_with(&folders(&entry.base)));
        above
            .rev()
            .max_by_key(|entry| {
                (folders(&entry.base).len(), entry.claim_to(path), entry.judge(request).is_ok())
            })
            .or_else(|| sharing.find(|entry| entry.judge(request).is_ok()))
            .unwrap_or(self)
    }

    /// Ranks the entries under one `base`. A package's file must meet the rules of the profile that can name it.
    fn claim_to(&self, path: &str) -> (bool, bool, bool) {
        let subject = self.subject(path);
        let registry = self.profile.and_then(Profile::registry);
        let has_path =
            registry.zip(path.strip_prefix(&self.base)).is_some_and(|(registry, path)| registry.has(path));
        (matches!(subject, Some(Subject::File(_) | Subject::Metadata(_))), has_path, subject.is_some())
    }
}

/// Reads a path as the most eager server would, so that no spelling of one `base` falls to another entry.
fn folders(path: &str) -> Vec<Vec<u8>> {
    forbidden::folders(path).unwrap_or_default()
}
