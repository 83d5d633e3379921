//! Following a package's file through its redirects, and noting what came in.

use std::sync::Arc;

use async_trait::async_trait;
use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use parking_lot::Mutex;
use url::Url;

use super::Filter;
use super::download::{PendingDownload, is_page, location};
use crate::audit::record::PackageNote;
use crate::net::http::{Response, Transform};
use crate::policy::Environment;
use crate::policy::inspect::Inspection;
use crate::policy::packages::{Date, Subject};
use crate::state::{Account, Lead};
use crate::wire::http::{Framing, Headers};
use crate::wire::link::Link;
use crate::wire::{Reason, Target};

pub struct PackageFileReply {
    lead: Lead,
    url: Url,
    account: Arc<Account>,
    environment: Arc<Environment>,
    note: Arc<Mutex<PackageNote>>,
}

struct Digest {
    context: Context,
    /// A client may leave once it has this many more bytes, and before the body has ended.
    missing: Option<u64>,
    note: Arc<Mutex<PackageNote>>,
}

impl PackageFileReply {
    pub fn new(
        download: &PendingDownload,
        lead: Lead,
        entry: &Inspection,
        note: Arc<Mutex<PackageNote>>,
    ) -> Self {
        note.lock().undated = entry.packages.gives_way() && lead.date == Some(Date::NeverGiven);
        let PendingDownload { url, account, environment, .. } = download;
        Self { lead, url: url.clone(), account: account.clone(), environment: environment.clone(), note }
    }

    /// A listing confirms a name. Where outgate reads none, the registry does by serving the file.
    fn begin_record(&self, is_served: bool) -> bool {
        let is_confirmed = if self.lead.ecosystem.has_dates() { self.lead.date.is_some() } else { is_served };
        let package = match &self.lead.subject {
            Subject::File(file) => Some(&file.package).filter(|package| is_confirmed && package.is_plain()),
            Subject::Unnamed => None,
            _ => return false,
        };
        let note = &mut *self.note.lock();
        note.purl = package.map(|package| package.purl(self.url.host_str().unwrap_or_default()));
        note.partial = true;
        true
    }
}

#[async_trait]
impl Filter for PackageFileReply {
    async fn apply(self: Box<Self>, Response { head, body }: &mut Response<'_>) -> Result<(), Reason> {
        if let Some(next) = location(head, &self.url).filter(|_| (300..400).contains(&head.status)) {
            // outgate will not see a file that comes through a tunnel.
            let target = Target::parse(next.authority(), next.port_or_known_default());
            if self.lead.is_recorded && target.is_ok_and(|target| self.environment.leaves_open(&target)) {
                self.begin_record(false);
            }
            self.account.packages.set_lead(Link::of(&next), self.lead);
            return Ok(());
        }
        let is_served = matches!(head.status, 200 | 206) && body.framing.has_body() && !is_page(head);
        if self.lead.is_recorded && is_served && self.begin_record(true) && head.status == 200 {
            let missing = if let Framing::Length(length) = body.framing { Some(length) } else { None };
            body.transform(Digest { context: Context::new(&SHA256), missing, note: self.note });
        }
        Ok(())
    }
}

impl Digest {
    fn finish(&self) {
        let note = &mut *self.note.lock();
        note.sha256 = Some(hex::encode(self.context.clone().finish()));
        note.partial = false;
    }
}

impl Transform for Digest {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        self.context.update(input);
        self.missing = self.missing.map(|missing| missing.saturating_sub(input.len() as u64));
        if self.missing == Some(0) {
            self.finish();
        }
        Ok(std::mem::take(input))
    }

    fn end(&mut self, _: &mut Headers) -> Result<Bytes, Reason> {
        self.finish();
        Ok(Bytes::new())
    }
}
