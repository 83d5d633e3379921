//! One connection, which all of a replica's statements share, and which is made again when it breaks.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::poll_fn;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::store::StoreSettings;
use crate::config::text;
use crate::net::{Trust, TrustError};
use crate::policy::inspect::Source;
use crate::wire::text::printable;

/// How long a replica waits for the store before it stops traffic.
pub const PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_TIME: Duration = Duration::from_secs(10);

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Database {
    pub settings: StoreSettings,
    tls: MakeRustlsConnect,
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
    /// This is notified when some replica has changed runs or suspensions.
    pub changed: Arc<Notify>,
}

pub(super) struct Session {
    pub client: Client,
    since: Instant,
    statements: Mutex<HashMap<&'static str, Statement>>,
    driver: AbortHandle,
}

/// Why the store could not be used. No variant quotes a password.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("the store failed: {}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("the store did not answer in time")]
    Silent,
    #[error("the other replicas have given this one up for dead")]
    Fenced,
    #[error("some replica has not ended its chain yet; the run's list follows once it has, or is fenced")]
    Unclosed,
    #[error("no password for the store from {0}: {1}")]
    Password(Source, std::io::Error),
    #[error("the store's `sslrootcert`: {0}")]
    Roots(#[from] TrustError),
    #[error("this database has no outgate schema; check its name, or start `outgate serve` on it")]
    NoSchema,
    #[error("the store's schema has version {0}, which this outgate cannot use; use a newer one")]
    Newer(i32),
    #[error("the store holds a row that this outgate cannot read: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Database {
    /// Prepares a connection, which is made when it is first used.
    pub fn new(settings: StoreSettings) -> Result<Self, DatabaseError> {
        let tls = match settings.uses_tls() {
            true => Trust::load(&settings.roots)?.client_config(),
            false => Trust::nobody(),
        };
        Ok(Self {
            settings,
            tls: MakeRustlsConnect::new(tls),
            session: Default::default(),
            changed: Arc::default(),
        })
    }

    pub async fn query(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, DatabaseError> {
        self.query_within(Duration::ZERO, sql, parameters).await
    }

    /// Runs a statement that may take `more` time than usual.
    pub(super) async fn query_within(
        &self,
        more: Duration,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, DatabaseError> {
        let mut used = None;
        let asking = async { used.insert(self.session().await?).query(sql, parameters).await };
        timeout(PATIENCE + more, asking).await.unwrap_or_else(|_| {
            // The session is dropped, since any other statement that is queued on it would wait as long.
            used.inspect(|session| session.driver.abort());
            Err(DatabaseError::Silent)
        })
    }

    /// How long the connection has been up.
    pub(super) async fn connected_for(&self) -> Duration {
        self.session.lock().await.as_ref().map(|session| session.since.elapsed()).unwrap_or_default()
    }

    /// Opens a connection that no other statement shares, for work that takes long.
    pub(super) async fn connect(&self) -> Result<Session, DatabaseError> {
        let mut config = self.settings.connection.clone();
        if let Some(password) = self.password()? {
            config.password(password.trim_end_matches(['\r', '\n']));
        }
        config.application_name("outgate").keepalives_idle(CONNECT_TIME).tcp_user_timeout(3 * CONNECT_TIME);
        let connecting = timeout(CONNECT_TIME, config.connect(self.tls.clone()));
        let (client, mut connection) = connecting.await.or(Err(DatabaseError::Silent))??;
        let changed = self.changed.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(_)) = poll_fn(|cx| connection.poll_message(cx)).await {
                changed.notify_one();
            }
            changed.notify_one();
        });
        Ok(Session {
            client,
            since: Instant::now(),
            statements: Mutex::default(),
            driver: driver.abort_handle(),
        })
    }

    async fn session(&self) -> Result<Arc<Session>, DatabaseError> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.client.is_closed()) {
            return Ok(session.clone());
        }
        let session = self.connect().await?;
        // The leases rely on this isolation level. Promise 3, that traffic is recorded first, relies on a
        // commit reaching the disk.
        let settings = "set default_transaction_isolation = 'read committed'; listen outgate;
                        select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";
        session.client.batch_execute(settings).await?;
        Ok(current.insert(Arc::new(session)).clone())
    }

    /// Reads the password anew for each connection, since it may be rotated.
    fn password(&self) -> Result<Option<zeroize::Zeroizing<String>>, DatabaseError> {
        let read = |source: &Source| match source {
            Source::File(path) => text::read_utf8(path).map_err(std::io::Error::other),
            Source::Env(name) => std::env::var(name).map_err(std::io::Error::other),
            Source::Command(_) | Source::Held(_) => Err(std::io::ErrorKind::Unsupported.into()),
        };
        let password = match &self.settings.password {
            Some(source) => {
                Some(read(source).map_err(|error| DatabaseError::Password(source.clone(), error))?)
            }
            None => {
                std::env::var("PGPASSWORD").ok().filter(|_| self.settings.connection.get_password().is_none())
            }
        };
        Ok(password.map(Into::into))
    }
}

impl Session {
    async fn query(&self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<Row>, DatabaseError> {
        let known = self.statements.lock().get(sql).cloned();
        let statement = match known {
            Some(statement) => statement,
            None => self
                .client
                .prepare(sql)
                .await
                .inspect(|new| drop(self.statements.lock().insert(sql, new.clone())))?,
        };
        Ok(self.client.query(&statement, parameters).await?)
    }
}

/// Gives the cause of an error, with advice. tokio-postgres's own message is only a heading, such as "db
/// error".
fn describe(error: &tokio_postgres::Error) -> String {
    let cause = match error.as_db_error() {
        Some(refusal) => refusal.message().to_owned(),
        None => error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")),
    };
    let advice = match &cause {
        cause if cause.contains("certificate") => "; name its root with `?sslrootcert=FILE` in the URL",
        cause if cause.contains("support TLS") => "; turn it on there, or add `?sslmode=disable` to the URL",
        cause if cause.contains("password") => "; give it under `store.password`, or in PGPASSWORD",
        _ => "",
    };
    format!("{}{advice}", printable(&cause))
}
