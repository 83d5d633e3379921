//! Making and migrating the schema.
//!
//! A migration may only add what the release before it can ignore. `oldest` then lets that release run beside
//! this one, and names the first version that cannot be left behind.

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::connection::{Database, DatabaseError};

/// Each version's statements, and the oldest version whose release can still use the result.
const MIGRATIONS: [(&str, i32); 1] = [(include_str!("1.sql"), 1)];
const VERSION: i32 = MIGRATIONS.len() as i32;

/// Creates the schema or brings it up to date. A lock makes replicas that start together take turns.
pub async fn migrate(database: &Database) -> Result<(), DatabaseError> {
    let mut session = database.connect().await?;
    let transaction = session.client.transaction().await?;
    transaction.batch_execute("select pg_advisory_xact_lock(hashtext('outgate'), 0)").await?;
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
    for (version, (statements, oldest)) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        transaction.batch_execute(statements).await?;
        transaction
            .execute("update outgate.version set version = $1, oldest = $2", &[&version, &oldest])
            .await?;
    }
    Ok(transaction.commit().await?)
}

/// The schema's version, if this release can use it.
pub(super) async fn check(client: &Client) -> Result<i32, DatabaseError> {
    let row = client.query_one("select version, oldest from outgate.version", &[]).await;
    let row = row.map_err(|error| match error.code() {
        Some(&SqlState::UNDEFINED_TABLE) => DatabaseError::NoSchema,
        _ => error.into(),
    })?;
    match (row.get(0), row.get(1)) {
        (version, ..=VERSION) => Ok(version),
        (version, _) => Err(DatabaseError::Newer(version)),
    }
}
