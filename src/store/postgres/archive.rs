//! Reading the log in a store. It needs only a role that may select, and every call blocks.

use std::io::{self, BufWriter, Write};
use std::pin::pin;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, Row};

use super::connection::{Connector, Parameters, Session};
use super::error::PostgresError;
use super::schema;
use crate::audit::read::{ReadError, Sources};
use crate::config::store::StoreSettings;
use crate::wire::RunId;

const PAGE: i64 = 2000;
const TAIL: i64 = 250;

/// Gives the store's name, the keys of the oldest open transaction and of the next one, and the newest line's key.
/// The columns of `state` are read through JSON, since a reader may meet a store of schema 1.
const HORIZON: &str = "
    select (s->>'id')::int8,
        pg_snapshot_xmin(pg_current_snapshot())::text::int8 + coalesce((s->>'xid_offset')::int8, 0),
        pg_snapshot_xmax(pg_current_snapshot())::text::int8 + coalesce((s->>'xid_offset')::int8, 0),
        coalesce((select xid::text::int8 from outgate.log l order by l.xid desc limit 1), 0)
    from outgate.state, to_jsonb(state) s";

pub struct Archive {
    connector: Connector,
    idle: Mutex<Vec<Connection>>,
}

/// How far a follower has come. It stays behind every transaction that is still open, so no line is passed over.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    xid: i64,
    id: i64,
    /// This names the store in which the position holds. A store of schema 1 has no name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    store: Option<i64>,
}

/// A session and the runtime that drives it. The runtime is an `Option` only so that `drop` can take it.
struct Connection(Option<Runtime>, Session);

impl Archive {
    pub fn open(settings: StoreSettings) -> Result<Self, ReadError> {
        let name = settings.to_string().into();
        let connector = Connector::new(settings)
            .map_err(|error| ReadError::Input { name, error: io::Error::other(error) })?;
        Ok(Self { connector, idle: Mutex::default() })
    }

    pub fn name(&self) -> String {
        self.connector.settings.to_string()
    }

    pub fn short_name(&self) -> String {
        self.connector.settings.short_name()
    }

    /// Adds the lines of these runs, or of all, to `sources`. One statement reads them, so they are of one instant.
    pub fn fetch(&self, runs: Option<&[RunId]>, sources: &mut Sources) -> Result<(), ReadError> {
        let copy = self.with(async |client| match runs {
            Some(runs) => {
                let sql =
                    "select line from outgate.log where run = any ($1) order by vouches_for is null, id";
                copy_lines(client, sql, &[&Vec::from_iter(runs.iter().map(RunId::as_str))]).await
            }
            None => {
                copy_lines(client, "select line from outgate.log order by vouches_for is null, id", &[]).await
            }
        })?;
        sources.add_copy(&self.name(), copy)
    }

    /// The run that started last.
    pub fn last_run(&self) -> Result<Option<RunId>, ReadError> {
        let rows = self.query(
            "select run from outgate.listings where kind <> 'prune' order by started desc limit 1",
            &[],
        )?;
        Ok(rows.first().and_then(|row| row.get::<_, &str>(0).parse().ok()))
    }

    /// Whether the replica that started last signs its log.
    pub fn is_signed(&self) -> Result<bool, ReadError> {
        let sql = "
        select line from outgate.log
        where seq = 1 and run = (select run from outgate.listings where kind = 'process' order by started desc limit 1)";
        let has_key = |row: &Row| {
            serde_json::from_str::<serde_json::Value>(row.get(0)).is_ok_and(|start| start["key"].is_string())
        };
        Ok(self.query(sql, &[])?.iter().any(has_key))
    }

    /// The newest lines of each of the run's chains.
    pub fn tail(&self, run: &RunId) -> Result<String, ReadError> {
        let sql = "
            select line from outgate.log where run = $1 and (chain, seq) in (
                select chain, generate_series(greatest(1, seq - $2), seq) from outgate.chains where run = $1
            ) and exists (select from outgate.listings where run = $1 and ended is null)
            order by id desc limit $2";
        Ok(self
            .query(sql, &[&run.as_str(), &TAIL])?
            .iter()
            .rev()
            .flat_map(|row| [row.get(0), "\n"])
            .collect())
    }

    /// Fetches a page of the lines after `position`, and moves `position` past them.
    pub fn next_page(&self, run: Option<&RunId>, position: &mut Position) -> Result<String, ReadError> {
        let Some(horizon) = self.query(HORIZON, &[])?.pop() else { return Ok(String::new()) };
        let store: Option<i64> = horizon.get(0);
        let [oldest_open, next, newest] = [1, 2, 3].map(|column| horizon.get::<_, i64>(column));
        let is_of_another_store = match position.store {
            Some(named) => store != Some(named),
            None => position.xid > next.max(newest),
        };
        if is_of_another_store {
            tracing::warn!(
                "the saved position is not one of {}, so its log is read from the start",
                self.name()
            );
            *position = Position::default();
        }
        position.store = store;
        // Lines with keys that are yet to come were restored from another server. No replica has written since.
        let end = if newest >= next { newest + 1 } else { oldest_open };
        let sql = "
            select line, xid::text::int8, id from outgate.log
            where xid >= $1::int8::text::xid8 and (xid > $1::int8::text::xid8 or id > $2)
            and xid < $5::int8::text::xid8 and ($3::text is null or run = $3)
            order by log.xid, id limit $4";
        let rows = self.query(sql, &[&position.xid, &position.id, &run.map(RunId::as_str), &PAGE, &end])?;
        *position = rows.last().map_or(*position, |row| Position { xid: row.get(1), id: row.get(2), store });
        Ok(rows.iter().flat_map(|row| [row.get(0), "\n"]).collect())
    }

    /// Runs a search that might read the whole log. The store gives up on it after a few seconds.
    pub(super) fn query_briefly(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, ReadError> {
        self.with(async |client| {
            let transaction = client.transaction().await?;
            transaction.batch_execute("set local statement_timeout = '5s'").await?;
            let rows = transaction.query(sql, parameters).await?;
            Ok(transaction.commit().await.map(|()| rows)?)
        })
    }

    fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, ReadError> {
        self.with(async |client| Ok(client.query(sql, parameters).await?))
    }

    /// Runs `work` on an idle connection, or on a new one. A connection whose work has failed is not used
    /// again.
    pub(super) fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, PostgresError>,
    ) -> Result<T, ReadError> {
        let attempt = || {
            let idle = self.idle.lock().pop();
            let mut connection = idle.map_or_else(|| self.connect(), Ok)?;
            let Connection(runtime, session) = &mut connection;
            let outcome =
                runtime.as_ref().ok_or(PostgresError::Silent)?.block_on(work(&mut session.client))?;
            self.idle.lock().push(connection);
            Ok(outcome)
        };
        attempt().map_err(|error: PostgresError| self.failed(io::Error::other(error)))
    }

    pub fn failed(&self, error: io::Error) -> ReadError {
        ReadError::Input { name: self.name().into(), error }
    }

    fn connect(&self) -> Result<Connection, PostgresError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let session = runtime.block_on(self.connector.connect())?;
        runtime.block_on(schema::check(&session.client))?;
        Ok(Connection(Some(runtime), session))
    }
}

/// The console drops connections inside its own runtime, where a plain drop of another runtime would panic.
impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Copies a query's lines to a temporary file, so that a connection that breaks gives an error and never a
/// short log.
pub(super) async fn copy_lines(
    client: &Client,
    sql: &str,
    parameters: Parameters<'_>,
) -> Result<std::fs::File, PostgresError> {
    let mut rows = pin!(client.query_raw(sql, parameters.iter().copied()).await?);
    let mut copy = BufWriter::new(tempfile::tempfile()?);
    while let Some(row) = rows.try_next().await? {
        writeln!(copy, "{}", row.get::<_, &str>(0))?;
    }
    Ok(copy.into_inner().map_err(io::IntoInnerError::into_error)?)
}
