//! Making and migrating the schema.
//!
//! A migration may only add what the release before it can ignore. `oldest` then lets that release run beside
//! this one, and names the first version that cannot be left behind.

use std::time::Duration;

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::connection::Connector;
use super::error::PostgresError;

/// Each version's statements, and the oldest version whose release can still use the result.
const MIGRATIONS: [(&str, i32); 2] = [(include_str!("1.sql"), 1), (include_str!("2.sql"), 1)];
const VERSION: i32 = MIGRATIONS.len() as i32;
/// This is the first release of PostgreSQL that has `xid8`.
const OLDEST_SERVER: u32 = 130_000;
const TRIES: usize = 100;
const PAUSE: Duration = Duration::from_millis(200);

/// Creates the schema or brings it up to date.
pub(super) async fn migrate(connector: &Connector) -> Result<(), PostgresError> {
    let mut session = connector.connect().await?;
    check_server(&session.client, &connector.connect().await?.client).await?;
    for _ in 1..TRIES {
        match try_to_migrate(&mut session.client).await {
            Err(PostgresError::Postgres(error)) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                tokio::time::sleep(PAUSE).await
            }
            outcome => return outcome,
        }
    }
    try_to_migrate(&mut session.client).await
}

/// The schema's version, if this release can use it.
pub(super) async fn check(client: &Client) -> Result<i32, PostgresError> {
    let row = client.query_one("select version, oldest from outgate.version", &[]).await;
    let row = row.map_err(|error| match error.code() {
        Some(&SqlState::UNDEFINED_TABLE) => PostgresError::NoSchema,
        _ => error.into(),
    })?;
    match (row.get(0), row.get(1)) {
        (version, ..=VERSION) => Ok(version),
        (version, _) => Err(PostgresError::Newer(version)),
    }
}

/// A pooler in transaction mode shows in that two clients share a server process, or that one client has several.
async fn check_server(one: &Client, other: &Client) -> Result<(), PostgresError> {
    if value(one, "show server_version_num").await?.parse().is_ok_and(|number: u32| number < OLDEST_SERVER) {
        return Err(PostgresError::TooOld(value(one, "show server_version").await?));
    }
    let process = async |client| value(client, "select pg_backend_pid()").await;
    let [first, others, second] = [process(one).await?, process(other).await?, process(one).await?];
    if first == others || first != second { Err(PostgresError::Pooler) } else { Ok(()) }
}

/// Reads one value without preparing a statement.
async fn value(client: &Client, sql: &str) -> Result<String, PostgresError> {
    let first_column = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    };
    Ok(client.simple_query(sql).await?.iter().find_map(first_column).unwrap_or_default())
}

/// A lock makes replicas that start together take turns. A table's lock is not waited for long, since the traffic of
/// the replicas that are running queues behind it.
async fn try_to_migrate(client: &mut Client) -> Result<(), PostgresError> {
    let transaction = client.transaction().await?;
    let turn = "select pg_advisory_xact_lock(hashtext('outgate'), 0); set local lock_timeout = '200ms'";
    transaction.batch_execute(turn).await?;
    let exists: bool =
        transaction.query_one("select to_regclass('outgate.version') is not null", &[]).await?.get(0);
    if !exists {
        // An administrator may have made the schema for a role that cannot make one.
        if transaction.query_opt("select from pg_namespace where nspname = 'outgate'", &[]).await?.is_none() {
            transaction.batch_execute("create schema outgate").await?;
        }
        let table = "create table outgate.version (version int not null, oldest int not null);
                     insert into outgate.version values (0, 0)";
        transaction.batch_execute(table).await?;
    }
    let found = check(transaction.client()).await?;
    if let Some(due @ [.., (_, oldest)]) = MIGRATIONS.get(found as usize..) {
        for (statements, _) in due {
            transaction.batch_execute(statements).await?;
        }
        // This comes last, since under a publication the table cannot be updated until it has its key.
        transaction
            .execute("update outgate.version set version = $1, oldest = $2", &[&VERSION, oldest])
            .await?;
    }
    Ok(transaction.commit().await?)
}
