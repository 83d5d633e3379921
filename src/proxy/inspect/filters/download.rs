//! What the reply to a strict download shows: whether its path was a miss, and where the client may go next.

use std::sync::Arc;

use async_trait::async_trait;
use url::Url;

use super::listing::{LinkReceiver, ListingReader};
use super::{Filter, unpack};
use crate::net::http::{Body, Response};
use crate::policy::Environment;
use crate::policy::inspect::{Listings, VALIDATORS};
use crate::proxy::inspect::links::IssuedLink;
use crate::state::{Account, Quote, Stake};
use crate::wire::http::{Headers, ResponseHead};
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
    pub listings: Option<&'static Listings>,
    pub stake: Option<Stake>,
    account: Arc<Account>,
    environment: Arc<Environment>,
    host: Host,
    target: String,
    is_linked: bool,
    /// `None` if the path costs nothing, and once the reply has settled what it costs.
    quote: Option<Quote>,
    /// An origin answers whatever these hold, so they are always paid for.
    texts: Vec<String>,
    /// Each is paid for unless the LFS server has it.
    objects: Vec<String>,
}

impl PendingDownload {
    pub fn new(
        account: &Arc<Account>,
        environment: &Arc<Environment>,
        host: &Host,
        target: &str,
        is_linked: bool,
    ) -> Self {
        let path = path::split(target).0;
        let is_free = is_linked || account.issued.knows(Fact::SentPath { host, path });
        Self {
            listings: None,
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

    pub fn most_cost(&self) -> u64 {
        let of_path = self.quote.as_ref().map_or(0, |quote| quote.price);
        let of_texts: usize = self.texts.iter().map(String::len).sum();
        of_path + of_texts as u64 + OBJECT_COST * self.objects.len() as u64
    }

    fn path(&self) -> &str {
        path::split(&self.target).0
    }

    fn url(&self) -> Option<Url> {
        Url::parse(&format!("https://{}{}", Target { host: self.host.clone(), port: 443 }, self.target)).ok()
    }

    fn place(&self) -> Place {
        Place { host: self.host.to_string(), path: spelling::canonical(self.path()) }
    }

    fn remember_what_was_sent(&self, fields: &Headers) {
        let issued = &self.account.issued;
        let host = &self.host;
        let path = self.path();
        issued.remember(Fact::SentPath { host, path });
        for text in &self.texts {
            issued.remember(Fact::SentText(text));
        }
        for (field, _) in VALIDATORS {
            if let Some(value) = fields.all(field).next() {
                issued.remember(Fact::Validator { host, path, field, value });
            }
        }
    }

    /// Gives the URL, if the origin's text is one.
    fn remember_link(&self, link: &[u8]) -> Option<Url> {
        let own = self.url()?;
        let url = own.join(str::from_utf8(link).ok()?).ok()?;
        IssuedLink::remember(&self.account, &url, url.host() == own.host());
        Some(url)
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
        if Target::parse(host, Some(443)).is_ok_and(|target| self.environment.leaves_open(&target.host)) {
            return self.found_file();
        }
        let to = Place { host: host.to_owned(), path: spelling::canonical(url.path()) };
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
        self.remember_what_was_sent(&head.headers);
        for link in next_pages(&head.headers).take(MAX_NEXT_PAGES) {
            self.remember_link(link);
        }
        // Only the rest of a file can be asked for, so no client should count on other ranges.
        head.headers.remove("accept-ranges");

        let location = head.headers.all("location").next().and_then(|link| self.remember_link(link));
        match (head.status, location, self.listings) {
            (300..400, Some(url), _) => self.found_redirect(&url),
            (200, _, Some(listings)) => {
                if let Some(url) = self.url() {
                    let is_html = is_page(head);
                    let receiver = ListedFiles { download: self, listings, url, is_html, is_settled: false };
                    ListingReader::attach(response, is_html, listings, receiver);
                }
            }
            (200..300, _, None) if !is_page(head) => {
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
struct ListedFiles {
    download: Box<PendingDownload>,
    listings: &'static Listings,
    url: Url,
    is_html: bool,
    is_settled: bool,
}

impl LinkReceiver for ListedFiles {
    fn found(&mut self, link: &str) {
        let Ok(url) = self.url.join(link) else { return };
        let is_package = self.listings.names_a_package(url.path());
        if self.is_html && !is_package {
            return;
        }
        let is_new =
            IssuedLink::remember(&self.download.account, &url, is_package && url.host() == self.url.host());
        if is_new && !self.is_settled {
            self.is_settled = true;
            self.download.found_file();
            self.download.stake = None;
        }
    }
}

fn is_page(head: &ResponseHead) -> bool {
    let is_html = |media_type: &[u8]| {
        let family = media_type.split(|&byte| byte == b';').next().unwrap_or_default().to_ascii_lowercase();
        memchr::memmem::find(&family, b"html").is_some()
    };
    head.headers.all("content-type").any(is_html)
}

fn next_pages(fields: &Headers) -> impl Iterator<Item = &[u8]> {
    fields.list("link").filter_map(|link| link.strip_prefix(b"<")?.split(|&byte| byte == b'>').next())
}
