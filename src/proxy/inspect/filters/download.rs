//! What the reply to a strict download shows: whether its path was a miss, and where the client may go next.

use std::sync::Arc;

use async_trait::async_trait;
use url::Url;

use super::listing::{Passing, Reader, format_of};
use super::{Filter, unpack};
use crate::net::http::{Body, Response};
use crate::policy::Environment;
use crate::policy::inspect::VALIDATORS;
use crate::policy::packages::{Ecosystem, has_package_ending};
use crate::proxy::inspect::links::IssuedLink;
use crate::state::{Account, Quote, Stake};
use crate::wire::http::{Headers, ResponseHead};
use crate::wire::link::{Link, Resolver};
use crate::wire::listing::{Edit, Format, ListedFile, Member};
use crate::wire::{Host, Reason, Target, git, path, spelling};

const MAX_NEXT_PAGES: usize = 8;
/// An LFS object is named by 32 bytes, and its size takes up to 8.
const OBJECT_COST: u64 = 40;

/// What an account remembers of its downloads.
#[derive(Hash)]
pub enum Fact<'a> {
    /// The account has sent this before, so sending it again says nothing new.
    SentPath {
        host: &'a Host,
        path: &'a str,
    },
    SentText(&'a str),
    /// A listing without links has had this name and version.
    Listed(&'a str, &'a str),
    /// The host has dated a file of this kind.
    GivesDates(&'a str, Ecosystem),
    /// The operator has been told that this entry lacks a login.
    ToldOfLogin(&'a str),
    /// A link has led to a file here.
    Arrived(&'a Place),
    Validator {
        host: &'a Host,
        path: &'a str,
        field: &'a str,
        value: &'a [u8],
    },
}

/// Where a redirect leads. The query is left out, since a signed one is new each time.
#[derive(Hash)]
pub struct Place {
    host: String,
    path: String,
}

/// A request that waits for its reply. If it is dropped before that has shown a file, its path was a miss.
pub struct PendingDownload {
    /// This is set if it asks for a package's listing.
    pub listing: Option<Ecosystem>,
    /// This is where the entry stands, if it has no credential.
    pub entry_without_login: Option<Arc<str>>,
    pub stake: Option<Stake>,
    pub(super) account: Arc<Account>,
    pub(super) environment: Arc<Environment>,
    pub(super) url: Url,
    host: Host,
    target: String,
    is_linked: bool,
    /// `None` if the path costs nothing, and once the reply has settled what it costs.
    quote: Option<Quote>,
    /// An origin answers whatever these hold, so they are always paid for.
    texts: Vec<String>,
    /// Each is paid for unless the LFS server has it.
    objects: Vec<String>,
    /// A relay passes this module's name on, at this price.
    relayed: Option<(String, u64)>,
}

impl PendingDownload {
    pub fn new(
        account: &Arc<Account>,
        environment: &Arc<Environment>,
        host: &Host,
        url: Url,
        target: &str,
        is_linked: bool,
    ) -> Self {
        let path = path::split(target).0;
        let is_free = is_linked || account.issued.knows(Fact::SentPath { host, path });
        Self {
            listing: None,
            entry_without_login: None,
            url,
            relayed: None,
            stake: None,
            account: account.clone(),
            environment: environment.clone(),
            host: host.clone(),
            target: target.to_owned(),
            is_linked,
            quote: (!is_free).then(|| account.misses.quote(path)),
            texts: Vec::new(),
            objects: Vec::new(),
        }
    }

    pub fn add_texts(&mut self, texts: Vec<String>) {
        self.texts.extend(texts.into_iter().filter(|text| !self.account.issued.knows(Fact::SentText(text))));
    }

    pub fn add_objects(&mut self, objects: Vec<String>) {
        self.objects.extend(objects);
    }

    pub fn add_relayed(&mut self, module: &str, version: &str) {
        self.add_texts(vec![version.to_owned()]);
        if !self.account.issued.knows(Fact::SentText(module)) {
            self.relayed = Some((module.to_owned(), self.account.misses.price_alone(module)));
        }
    }

    pub fn most_cost(&self) -> u64 {
        let of_path = self.quote.as_ref().map_or(0, |quote| quote.price);
        let of_texts: usize = self.texts.iter().map(String::len).sum();
        let of_module = self.relayed.as_ref().map_or(0, |(_, price)| *price);
        of_path + of_module + of_texts as u64 + OBJECT_COST * self.objects.len() as u64
    }

    fn path(&self) -> &str {
        path::split(&self.target).0
    }

    fn place(&self) -> Place {
        Place { host: self.host.to_string(), path: spelling::canonical(self.path()).into() }
    }

    fn remember_what_was_sent(&self, fields: &Headers) {
        let issued = &self.account.issued;
        let host = &self.host;
        let path = self.path();
        issued.remember(Fact::SentPath { host, path });
        for text in &self.texts {
            issued.remember(Fact::SentText(text));
        }
        if let Some((module, _)) = &self.relayed {
            issued.remember(Fact::SentText(module));
            self.account.misses.learn(|pricing| {
                pricing.paid_alone(module);
                0
            });
        }
        for (field, _) in VALIDATORS {
            if let Some(value) = fields.all(field).next() {
                issued.remember(Fact::Validator { host, path, field, value });
            }
        }
    }

    /// Gives the URL, if the origin's text is one.
    fn remember_link(&self, link: &[u8]) -> Option<Url> {
        let url = self.url.join(str::from_utf8(link).ok()?).ok()?;
        IssuedLink::remember(&self.account, Link::of(&url), url.host() == self.url.host());
        Some(url)
    }

    fn read_head(&self, head: &mut ResponseHead) {
        self.remember_what_was_sent(&head.headers);
        for link in next_pages(&head.headers).take(MAX_NEXT_PAGES) {
            self.remember_link(link);
        }
        // Only the rest of a file can be asked for, so no client should count on other ranges.
        head.headers.remove("accept-ranges");

        if let Some(entry) = self.entry_without_login.as_deref().filter(|_| head.status == 401)
            && self.account.issued.remember(Fact::ToldOfLogin(entry))
        {
            tracing::warn!(
                "{} asks for a login, and no login of the sandbox's own is passed on there ({entry}); \
                 for a forge add --pass-env GH_TOKEN or GITLAB_TOKEN, and for a registry see docs/reference/presets.md#logins",
                self.host
            );
        }
    }

    fn found_file(&mut self) {
        let quote = self.quote.take();
        if let Some((stake, quote)) = self.stake.as_mut().zip(quote.as_ref()) {
            stake.give_back(quote.price);
        }
        let quote = quote.unwrap_or_else(|| self.account.misses.quote(self.path()));
        // Any number of paths can redirect to one file, and it vouches only for the first.
        let place = self.is_linked.then(|| self.place());
        let place = place.filter(|place| self.account.issued.remember(Fact::Arrived(place)));
        self.account
            .misses
            .learn(|pricing| place.map_or(0, |place| pricing.arrive(place)) + pricing.hit(quote));
    }

    /// Many origins redirect every path, so only a file at the end shows that this one named something.
    fn found_redirect(&mut self, url: &Url) {
        let host = url.host_str().unwrap_or_default();
        // outgate will not see the end, and the client can tell such a host anything in any case.
        if Target::parse(host, Some(443)).is_ok_and(|target| self.environment.leaves_open(&target)) {
            return self.found_file();
        }
        let to = Place { host: host.to_owned(), path: spelling::canonical(url.path()).into() };
        let quote = self.quote.take();
        self.account.misses.learn(|pricing| {
            match quote {
                Some(quote) => pricing.miss(quote, Some(to)),
                None => pricing.lead_on(self.place(), to),
            }
            0
        });
    }

    async fn read_batch(&mut self, response: &mut Response<'_>) -> Result<(), Reason> {
        let document = unpack::document(response).await?;
        let reply = serde_json::from_slice(&document).or(Err(Reason::UpstreamUnreadable))?;
        for (id, link) in git::offered_downloads(&reply) {
            self.remember_link(link.as_bytes());
            if let Some((index, stake)) =
                self.objects.iter().position(|asked| asked == id).zip(self.stake.as_mut())
            {
                self.objects.swap_remove(index);
                stake.give_back(OBJECT_COST);
            }
        }
        response.body = Body::buffered(document.into());
        Ok(())
    }
}

#[async_trait]
impl Filter for PendingDownload {
    async fn apply(mut self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason> {
        let head = &mut response.head;
        if let Some(ecosystem) =
            self.listing.filter(|_| head.status == 200 && response.body.framing.has_body())
        {
            let format = format_of(ecosystem, head);
            let mut files = ListedFiles::new(self, head, format);
            let visit = move |member| {
                files.add(&member);
                Edit::Keep
            };
            response.body.transform(Passing { reader: Reader::new(head, format).ok(), visit });
            return Ok(());
        }
        self.read_head(head);
        let location = head.headers.all("location").next().and_then(|link| self.remember_link(link));
        match (head.status, location) {
            (300..400, Some(url)) => self.found_redirect(&url),
            (200..300, _) if self.listing.is_none() && !is_page(head) => {
                self.found_file();
                if !self.objects.is_empty() {
                    self.read_batch(response).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn unsent(mut self: Box<Self>) {
        self.quote = None;
        if let Some(stake) = &mut self.stake {
            stake.give_back(u64::MAX);
        }
    }
}

impl Drop for PendingDownload {
    fn drop(&mut self) {
        // Without a stake the request was refused, and nothing has been paid for.
        if let Some(quote) = self.quote.take().filter(|_| self.stake.is_some()) {
            self.account.misses.learn(|pricing| {
                pricing.miss(quote, None::<Place>);
                0
            });
        }
    }
}

/// A listing is a hit only if it has a file that no other has had, since some origins answer every path with one page.
pub(super) struct ListedFiles {
    download: Box<PendingDownload>,
    resolver: Resolver,
    is_page: bool,
    is_settled: bool,
}

impl ListedFiles {
    pub fn new(download: Box<PendingDownload>, head: &mut ResponseHead, format: Format) -> Self {
        download.read_head(head);
        Self { download, resolver: Resolver::default(), is_page: format == Format::Html, is_settled: false }
    }

    pub fn add(&mut self, member: &Member) {
        let PendingDownload { account, url: own, .. } = &*self.download;
        let is_new = match member {
            Member::File(ListedFile { link: Some(link), .. }) => {
                let Some(link) = self.resolver.resolve(own, link) else { return };
                let is_package = has_package_ending(link.path());
                (is_package || !self.is_page)
                    && IssuedLink::remember(account, link, is_package && Some(link.host) == own.host_str())
            }
            Member::File(ListedFile { name: Some(name), id, .. }) if !self.is_settled => {
                account.issued.remember(Fact::Listed(name, id))
            }
            _ => false,
        };
        if is_new && !self.is_settled {
            self.is_settled = true;
            self.download.found_file();
            self.download.stake = None;
        }
    }
}

pub fn location(head: &ResponseHead, of: &Url) -> Option<Url> {
    of.join(str::from_utf8(head.headers.all("location").next()?).ok()?).ok()
}

pub(super) fn is_page(head: &ResponseHead) -> bool {
    let is_html = |media_type: &[u8]| {
        let family = media_type.split(|&byte| byte == b';').next().unwrap_or_default().to_ascii_lowercase();
        memchr::memmem::find(&family, b"html").is_some()
    };
    head.headers.all("content-type").any(is_html)
}

fn next_pages(fields: &Headers) -> impl Iterator<Item = &[u8]> {
    fields.list("link").filter_map(|link| link.strip_prefix(b"<")?.split(|&byte| byte == b'>').next())
}
