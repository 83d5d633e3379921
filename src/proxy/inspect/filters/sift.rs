//! Reading a listing's dates, and taking the versions out of it that the package rules refuse.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use url::Url;

use super::download::{Fact, ListedFiles, PendingDownload, location};
use super::held::HeldListing;
use super::listing::{Reader, format_of};
use super::{Filter, unpack};
use crate::audit::{self, record::PackageNote};
use crate::net::http::{Body, Piece, Response, Transform};
use crate::policy::inspect::Inspection;
use crate::policy::packages::{Contents, Date, DatedFile, Ecosystem, PackageFile, Sifted, Subject};
use crate::state::{Account, Lead, Withheld};
use crate::wire::Reason;
use crate::wire::http::{Framing, Headers};
use crate::wire::link::{Link, Resolver};
use crate::wire::listing::{Edit, Scanner};

/// The second reading takes this much at a time, so that its output stays small.
const STEP: usize = 64 << 10;

pub struct Sift {
    pub download: Box<PendingDownload>,
    pub lead: Lead,
    pub entry: Arc<Inspection>,
    pub note: Arc<Mutex<PackageNote>>,
    pub is_own: bool,
    pub client_takes_gzip: bool,
}

/// A listing that has been read to its end.
struct Listing<'a> {
    url: &'a Url,
    lead: &'a Lead,
    entry: &'a Inspection,
    account: &'a Account,
}

struct SecondReading {
    scanner: Scanner,
    sifted: Sifted,
}

#[async_trait]
impl Filter for Sift {
    async fn apply(self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason> {
        let Self { download, lead, entry, note, is_own, client_takes_gzip } = *self;
        let account = download.account.clone();
        let url = download.url.clone();
        forbid_caching(&mut response.head.headers);
        if response.head.status != 200 || !response.body.framing.has_body() {
            if let Some(next) = location(&response.head, &url) {
                account.packages.set_lead(Link::of(&next), lead);
            }
            if !client_takes_gzip && response.body.framing.has_body() {
                unpack::content(response)?;
            }
            return download.apply(response).await;
        }

        let format = format_of(lead.ecosystem, &response.head);
        let mut held = (!is_own).then(|| HeldListing::new(response));
        let mut links = ListedFiles::new(download, &mut response.head, format);
        let mut reader = Reader::new(&response.head, format)?;
        let mut contents = Contents::default();
        let mut visit = |member| {
            links.add(&member);
            contents.add(member);
            Edit::Keep
        };
        while let Piece::Data(mut piece) = response.body.next().await? {
            if let Some(held) = &mut held {
                held.add(&piece, &account).await?;
            }
            while !piece.is_empty() {
                reader.read(&mut piece, &mut visit)?;
                tokio::task::coop::consume_budget().await;
            }
        }
        reader.finish(&mut visit)?;

        let listing = Listing { url: &url, lead: &lead, entry: &entry, account: &account };
        let files = listing.date(&mut contents)?;
        let sifted = contents.sift(&files, &entry.packages, audit::now());
        listing.remember(&files, &sifted);
        let Some(held) = held else {
            response.body = Body::buffered(Bytes::new());
            return Ok(());
        };
        *note.lock() = PackageNote {
            withheld: Some(sifted.dropped()).filter(|dropped| *dropped > 0),
            undated: entry.packages.gives_way()
                && files.first().is_some_and(|file| file.date == Date::NeverGiven),
            ..PackageNote::default()
        };
        for reason in [Reason::PackageTooNew, Reason::PackageDenied] {
            listing.tell(&sifted, reason, &mut response.head.headers);
        }

        held.give_to(response)?;
        if sifted.dropped() > 0
            || !(client_takes_gzip && response.head.headers.lists("content-encoding", "gzip"))
        {
            unpack::content(response)?;
        }
        if sifted.dropped() > 0 {
            unpack::forget_content(&mut response.head.headers);
            response.body.framing = Framing::Chunked;
            response.body.transform(SecondReading { scanner: Scanner::new(format), sifted });
        }
        Ok(())
    }

    fn unsent(self: Box<Self>) {
        self.download.unsent();
    }
}

impl Listing<'_> {
    fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// A page has only the dates that the same listing has given as JSON.
    fn date(&self, contents: &mut Contents) -> Result<Vec<DatedFile>, Reason> {
        let name = if let Subject::Listing { name } = &self.lead.subject { name.as_deref() } else { None };
        let mut files = contents.take_files(self.lead.ecosystem, name).or(Err(Reason::UpstreamUnreadable))?;
        for listed in files.iter_mut().filter(|listed| listed.date == Date::Missing) {
            let earlier = listed.file.as_ref().and_then(|file| self.account.packages.date(self.host(), file));
            listed.date = earlier.filter(|date| matches!(date, Date::Known(_))).unwrap_or(Date::Missing);
        }
        let gives_dates = Fact::GivesDates(self.host(), self.lead.ecosystem);
        if files.iter().any(|listed| listed.date != Date::Missing) {
            self.account.issued.remember(gives_dates);
        } else if self.entry.packages.has_cut_off() && !self.account.issued.knows(gives_dates) {
            files.iter_mut().for_each(|listed| listed.date = Date::NeverGiven);
        }
        Ok(files)
    }

    /// Notes what the requests for its files will need to know.
    fn remember(&self, files: &[DatedFile], sifted: &Sifted) {
        let facts = &self.account.packages;
        if files.first().is_some_and(|listed| listed.date == Date::NeverGiven) {
            facts.note_no_dates(self.url);
        }
        let mut resolver = Resolver::default();
        for DatedFile { file, link, date, .. } in files {
            let Some(file) = file else { continue };
            let lead = |subject| Lead { subject, date: Some(*date), ..self.lead.clone() };
            facts.set_date(self.host(), file, *date);
            if let Some(link) = link.as_ref().and_then(|link| resolver.resolve(self.url, link)) {
                if link.host != self.host() {
                    facts.set_date(link.host, file, *date);
                }
                if !self.is_named_by(link.path(), file) {
                    facts.set_lead(link, lead(Subject::File(file.clone())));
                }
            }
            for tag in ["latest", "next"]
                .into_iter()
                .filter(|tag| sifted.tags.get(*tag) == Some(&file.package.version))
            {
                if let Ok(of_tag) = self.url.join(&format!("{}/{tag}", self.url.path())) {
                    facts.set_lead(Link::of(&of_tag), lead(Subject::Metadata(file.clone())));
                }
            }
        }
        let first = files.first().and_then(|listed| listed.file.as_ref());
        let own_path = first.map(|file| self.lead.ecosystem.listing_path(&file.package.name));
        let index = own_path.and_then(|path| Url::parse(self.url.as_str().strip_suffix(&path)?).ok());
        if let Some(index) = index {
            facts.set_index(self.lead.ecosystem, index);
        }
    }

    /// What a path itself says of its file wins over any listing.
    fn is_named_by(&self, path: &str, file: &PackageFile) -> bool {
        let is_usual = match &file.file_name {
            Some(name) => path.ends_with(name),
            None => path.contains("/-/") && path.ends_with(".tgz"),
        };
        is_usual || matches!(self.lead.ecosystem.subject(path), Some(Subject::File(_)))
    }

    /// For each reason, it names the version that a resolver would most likely have picked.
    fn tell(&self, sifted: &Sifted, reason: Reason, fields: &mut Headers) {
        let is_stable = |file: &PackageFile| !file.package.version.contains('-');
        let all = sifted.withheld.iter().filter(|(.., own)| *own == reason);
        let versions: HashSet<_> = all.clone().map(|(file, ..)| &file.package.version).collect();
        let newest = all.max_by_key(|(file, date, _)| {
            (is_stable(file), if let Date::Known(time) = date { Some(*time) } else { None })
        });
        let Some((file, date, _)) = newest else { return };
        let package = &file.package;
        let withheld = Withheld { others: versions.len() - 1, ..Withheld::new(package, reason, *date) };
        self.account.packages.withhold(package, withheld);
        // Under a fixed date nearly every package has later versions, and the user knows that.
        let is_news = self.entry.packages.cut_off.is_none_or(|cut_off| cut_off.before.is_none());
        if self.lead.ecosystem == Ecosystem::Npm && is_news && is_stable(file) && package.is_plain() {
            let remedy = match reason {
                Reason::PackageTooNew => format!("; --allow-package '{package}' allows it"),
                _ => String::new(),
            };
            fields.set("npm-notice", format!("outgate withholds {package}: {reason}{remedy}").as_bytes());
        }
    }
}

impl Transform for SecondReading {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        let piece = input.split_to(input.len().min(STEP));
        let mut output = Vec::with_capacity(piece.len());
        let read = self.scanner.read(&piece, &mut |member| self.sifted.edit(member), Some(&mut output));
        read.map(|()| output.into()).or(Err(Reason::UpstreamUnreadable))
    }

    fn end(&mut self, _: &mut Headers) -> Result<Bytes, Reason> {
        let mut output = Vec::new();
        let read = self.scanner.finish(&mut |member| self.sifted.edit(member), Some(&mut output));
        read.map(|()| output.into()).or(Err(Reason::UpstreamUnreadable))
    }
}

/// The same listing is sifted differently tomorrow.
fn forbid_caching(fields: &mut Headers) {
    for name in ["etag", "last-modified", "expires", "age"] {
        fields.remove(name);
    }
    fields.set("Cache-Control", b"no-store");
}
