//! The console's socket, and its TLS.

use std::error::Error;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::access::Logins;
use super::cache::Cache;
use super::parts::Parts;
use super::routes::Site;
use crate::audit::read::Signatures;
use crate::audit::{Actor, Journal};
use crate::config::console::{ConsoleSettings, ConsoleTls};
use crate::config::{Config, text};
use crate::server::api::Api;
use crate::server::logs::Logs;
use crate::server::records::signatures_of;
use crate::server::{ActivatedSockets, http, listeners};

const MAX_CONNECTIONS: usize = 256;
/// How often the certificate is read again, since it may be renewed.
const RENEW_EVERY: Duration = Duration::from_mins(1);

/// A console's socket, which has nothing to show yet.
pub struct Listener {
    socket: TcpListener,
    /// `listen` is the address that was bound, so its port is never 0.
    settings: ConsoleSettings,
    tls: Option<Mutex<(Instant, TlsAcceptor)>>,
}

pub struct Console {
    listener: Listener,
    parts: Parts,
    links: Option<Arc<Links>>,
}

struct Links {
    base: String,
    logins: Arc<Logins>,
}

impl Listener {
    pub fn bind(settings: &ConsoleSettings, activated: &ActivatedSockets) -> Result<Self, Box<dyn Error>> {
        let tls = acceptor(settings).transpose()?.map(|acceptor| Mutex::new((Instant::now(), acceptor)));
        let (socket, listen) = listeners::bind(settings.listen, false, activated)?;
        Ok(Self { socket, settings: ConsoleSettings { listen, ..settings.clone() }, tls })
    }

    /// Makes the console of a running proxy. Call it before the first record is written, so that it misses
    /// none.
    pub fn read_from(self, config: &Config, journal: &Journal) -> Result<Console, Box<dyn Error>> {
        let logs = match Logs::of_proxy(config)? {
            Some(logs) => logs,
            None => Logs::spooled(journal).map_err(|error| {
                format!("the console cannot keep a copy of the log: {error}; add --log-dir DIR")
            })?,
        };
        Ok(self.showing(logs, signatures_of(journal)))
    }

    pub fn showing(self, logs: Logs, signatures: Signatures) -> Console {
        let links = self.settings.is_local().then(|| {
            let logins = Logins::new(Actor::of_user(rustix::process::geteuid().as_raw()));
            Arc::new(Links { base: self.base(), logins: Arc::new(logins) })
        });
        let parts = Parts { logs: Arc::new(logs), signatures, cache: Cache::new() };
        Console { listener: self, parts, links }
    }

    fn base(&self) -> String {
        format!("{}://{}/", if self.tls.is_some() { "https" } else { "http" }, self.settings.listen)
    }

    fn acceptor(&self) -> Option<TlsAcceptor> {
        let (read, current) = &mut *self.tls.as_ref()?.lock();
        if read.elapsed() >= RENEW_EVERY {
            *read = Instant::now();
            match acceptor(&self.settings)? {
                Ok(renewed) => *current = renewed,
                Err(error) => tracing::warn!("the console keeps its certificate: {error}"),
            }
        }
        Some(current.clone())
    }
}

impl Console {
    pub fn address(&self) -> SocketAddr {
        self.listener.settings.listen
    }

    /// Gives the console's URL. On loopback, the URL holds a one-time login.
    pub fn link(&self) -> String {
        self.links.as_ref().map_or_else(|| self.listener.base(), |links| links.make())
    }

    pub(in crate::server) fn link_maker(&self) -> Option<Box<dyn Fn() -> String + Send + Sync>> {
        self.links.clone().map(|links| Box::new(move || links.make()) as _)
    }

    /// Serves stored logs with no proxy behind them, and never returns.
    pub async fn serve_alone(self) {
        self.serve(None).await;
    }

    pub(in crate::server) async fn serve(self, api: Option<Arc<Api>>) {
        // With no control socket to ask for another link, the next one is printed as soon as this one is used.
        let next_link = self.link_maker().filter(|_| api.is_none());
        let Self { listener, parts, links } = self;
        let settings = listener.settings.clone();
        let logins = links.map(|links| links.logins.clone());
        let site = Arc::new(Site { settings, logins, next_link, parts, api });
        http::accept(&listener.socket, MAX_CONNECTIONS, |stream| {
            let site = site.clone();
            let acceptor = listener.acceptor();
            async move {
                let answer = |request| site.answer(request);
                let Some(acceptor) = acceptor else { return http::serve_connection(stream, answer).await };
                if let Ok(Ok(stream)) =
                    tokio::time::timeout(http::REQUEST_TIME, acceptor.accept(stream)).await
                {
                    http::serve_connection(stream, answer).await;
                }
            }
        })
        .await;
    }
}

impl Links {
    /// The code stands in the fragment, which a browser sends to nobody.
    fn make(&self) -> String {
        format!("{}#login={}", self.base, self.logins.new_code().reveal())
    }
}

fn acceptor(settings: &ConsoleSettings) -> Option<Result<TlsAcceptor, String>> {
    let Some(ConsoleTls::Own { cert, key }) = &settings.tls else { return None };
    let unreadable = |path: &Path, error| format!("console.tls: {}: {error}", path.display());
    let build = || {
        // People join a chain's certificates in an editor, whereas a key is a program's output.
        let chain = text::read(cert).map_err(|error| unreadable(cert, error))?;
        let key = zeroize::Zeroizing::new(text::read_utf8(key).map_err(|error| unreadable(key, error))?);
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .or(Err("console.tls: `key` holds no unencrypted PEM key"))?;
        let config = ServerConfig::builder_with_provider(crate::net::crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| format!("console.tls: `cert` must be the PEM certificate of `key`: {error}"))?;
        Ok(TlsAcceptor::from(Arc::new(config)))
    };
    Some(build())
}
