//! Connecting to whichever of the store's hosts answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::poll_fn;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use zeroize::Zeroizing;

use super::error::PostgresError;
use super::tls;
use crate::config::store::StoreSettings;
use crate::config::text;
use crate::policy::inspect::Source;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Each host is tried this long after the one before it, so that a silent one holds nothing up.
const STAGGER: Duration = Duration::from_millis(200);

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Connector {
    pub settings: StoreSettings,
    tls: ClientConfig,
    /// The host that answered last is tried first.
    preferred: AtomicUsize,
    /// This is notified when some replica has changed runs or suspensions.
    pub changed: Arc<Notify>,
}

pub(super) struct Session {
    pub client: Client,
    statements: Mutex<HashMap<&'static str, Statement>>,
    /// The oldest statement that awaits its answer holds this.
    oldest: tokio::sync::Mutex<()>,
    driver: AbortHandle,
}

impl Connector {
    pub fn new(settings: StoreSettings) -> Result<Self, PostgresError> {
        Ok(Self {
            tls: tls::client_config(&settings)?,
            settings,
            preferred: AtomicUsize::new(0),
            changed: Arc::default(),
        })
    }

    pub async fn connect(&self) -> Result<Session, PostgresError> {
        let password = self.password()?;
        let mut tls = self.tls.clone();
        if let Some(certificate) = &self.settings.certificate {
            tls::identify(&mut tls, certificate)?;
        }
        let tls = MakeRustlsConnect::new(tls);
        let hosts = &self.settings.hosts;
        let first = self.preferred.load(Ordering::Relaxed);
        let attempt = |place: usize| {
            let index = (first + place) % hosts.len();
            let mut config = hosts[index].clone();
            if let Some(password) = &password {
                config.password(password.trim_end_matches(['\r', '\n']));
            }
            let connecting = self.connect_to(config, tls.clone());
            async move {
                sleep(STAGGER * place as u32).await;
                connecting.await.inspect(|_| self.preferred.store(index, Ordering::Relaxed))
            }
        };
        let mut attempts: FuturesUnordered<_> = (0..hosts.len()).map(attempt).collect();
        // A server's own refusal says more than the failure to reach another host.
        let mut failure = None::<tokio_postgres::Error>;
        let racing = async {
            while let Some(outcome) = attempts.next().await {
                match outcome {
                    Ok(session) => return Some(session),
                    Err(_) if failure.as_ref().is_some_and(|failure| failure.as_db_error().is_some()) => {}
                    Err(error) => failure = Some(error),
                }
            }
            None
        };
        let session = timeout(CONNECT_TIME, racing).await.ok().flatten();
        session.ok_or_else(|| failure.map_or(PostgresError::Silent, PostgresError::from))
    }

    async fn connect_to(
        &self,
        mut config: Config,
        tls: MakeRustlsConnect,
    ) -> Result<Session, tokio_postgres::Error> {
        config.application_name("outgate").keepalives_idle(CONNECT_TIME).tcp_user_timeout(3 * CONNECT_TIME);
        let (client, mut connection) = config.connect(tls).await?;
        let changed = self.changed.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(_)) = poll_fn(|cx| connection.poll_message(cx)).await {
                changed.notify_one();
            }
            changed.notify_one();
        });
        Ok(Session {
            client,
            statements: Mutex::default(),
            oldest: tokio::sync::Mutex::default(),
            driver: driver.abort_handle(),
        })
    }

    /// Reads the password anew for each connection, since it may be rotated.
    fn password(&self) -> Result<Option<Zeroizing<String>>, PostgresError> {
        let read = |source: &Source| match source {
            Source::File(path) => text::read_utf8(path).map_err(std::io::Error::other),
            Source::Env(name) => std::env::var(name).map_err(std::io::Error::other),
            Source::Command(_) | Source::Held(_) => Err(std::io::ErrorKind::Unsupported.into()),
        };
        let password = match &self.settings.password {
            Some(source) => {
                Some(read(source).map_err(|error| PostgresError::Password(source.clone(), error))?)
            }
            None => std::env::var("PGPASSWORD").ok().filter(|_| !self.settings.has_password_in_url()),
        };
        Ok(password.map(Into::into))
    }
}

impl Session {
    pub async fn prepare(&self, sql: &'static str) -> Result<Statement, tokio_postgres::Error> {
        if let Some(statement) = self.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.statements.lock().insert(sql, statement.clone());
        Ok(statement)
    }

    /// Gives `None` if the answer has not come in time. The server takes a connection's statements in turn, so the time
    /// counts from when those before this one have been answered.
    pub async fn within<T>(&self, time: Duration, answer: impl Future<Output = T>) -> Option<T> {
        let silence = async {
            let _oldest = self.oldest.lock().await;
            tokio::time::sleep(time).await;
        };
        tokio::select! {
            biased;
            answer = answer => Some(answer),
            () = silence => None,
        }
    }

    /// Closes the connection at once, so that every statement which waits on it fails.
    pub fn abort(&self) {
        self.driver.abort();
    }
}
