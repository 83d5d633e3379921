//! Entries that share a host, each for the profile that is served under its `base`.

use std::sync::Arc;

use super::{Inspection, Request};
use crate::wire::path::{self, Path, Segment};

impl Inspection {
    /// Whether the two can stand together, though they are for the same host and ports.
    pub fn can_share_its_host_with(&self, other: &Self) -> bool {
        self.host == other.host
            && self.profile.is_some()
            && other.profile.is_some()
            && folders(&self.base) != folders(&other.base)
    }

    /// Of the `entries` for this one's host, the one that judges `request`: that with the longest `base` above its
    /// path, or else the first that allows it.
    pub fn sharer_for<'a>(
        self: &'a Arc<Self>,
        entries: &'a [Arc<Self>],
        request: &Request<'_>,
    ) -> &'a Arc<Self> {
        let mut sharing = entries.iter().filter(|entry| entry.host == self.host);
        if sharing.clone().nth(1).is_none() {
            return self;
        }
        let asked = folders(path::split(request.target).0);
        let above = sharing.clone().filter(|entry| asked.starts_with(&folders(&entry.base)));
        above
            .max_by_key(|entry| folders(&entry.base).len())
            .or_else(|| sharing.find(|entry| entry.judge(request).is_ok()))
            .unwrap_or(self)
    }
}

/// Reads a path as the most eager server would, so that no spelling of one `base` falls to another entry.
fn folders(path: &str) -> Vec<Vec<u8>> {
    let Ok(path) = Path::parse(path) else { return Vec::new() };
    let pieces = path.segments().iter().flat_map(Segment::pieces);
    pieces.filter(|piece| !piece.is_empty()).map(<[u8]>::to_ascii_lowercase).collect()
}
