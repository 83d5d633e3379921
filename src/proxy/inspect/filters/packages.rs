//! Readying a download that package rules are about: what it asks for, and which filter its reply passes.

use std::sync::Arc;

use super::Filters;
use super::download::PendingDownload;
use super::package_file::PackageFileReply;
use super::sift::Sift;
use crate::policy::inspect::Inspection;
use crate::policy::packages::{Ecosystem, Subject};
use crate::state::Lead;
use crate::wire::http::RequestHead;

/// An entry turns this into the form of its own registry's listings that has dates.
pub const DATED_JSON: &str = "application/vnd.pypi.simple.v1+json, application/json";

pub struct PackageRequest {
    pub lead: Lead,
    pub entry: Arc<Inspection>,
    /// outgate has asked, and no client will read the reply.
    pub is_own: bool,
}

impl PackageRequest {
    pub fn attach(self, download: PendingDownload, head: &mut RequestHead, filters: &mut Filters) {
        let Self { lead, entry, is_own } = self;
        let note = filters.package_note.get_or_insert_default().clone();
        let fields = &mut head.headers;
        if matches!(lead.subject, Subject::Listing { .. }) && entry.packages.has_effect() {
            // What the client has was sifted at another time, and some registries give npm's two forms one ETag.
            for name in ["if-none-match", "if-modified-since", "if-range", "range"] {
                fields.remove(name);
            }
            if lead.ecosystem == Ecosystem::Npm && entry.packages.has_cut_off() {
                fields.set("Accept", b"application/json");
            }
            let client_takes_gzip = fields.accepts_gzip();
            fields.set("Accept-Encoding", b"gzip");
            filters.push(Sift { download: Box::new(download), lead, entry, note, is_own, client_takes_gzip });
        } else {
            // The digest must be that of the file itself.
            if lead.is_recorded {
                fields.set("Accept-Encoding", b"identity");
            }
            let reply = PackageFileReply::new(&download, lead, &entry, note);
            filters.push(download);
            filters.push(reply);
        }
    }
}
