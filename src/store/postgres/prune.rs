//! Removing ended runs from a store, and the old lines of replicas that have run for long. The record of a
//! removal is committed with it.

use std::time::Duration;

use jiff::Timestamp;
use tokio_postgres::{Client, Transaction};

use super::archive::{Archive, copy_lines};
use super::error::PostgresError;
use super::rows::run_id;
use super::schema;
use crate::audit::keys::SigningKey;
use crate::audit::read::{ReadError, Sources};
use crate::audit::{self, prune};
use crate::wire::RunId;

/// One transaction removes at most this many runs, and one record names them.
const AT_ONCE: usize = 500;

/// Old `prune` records go with the next removal. Alone, each would only be replaced by another.
const OLD_RUNS: &str = "
    with old as (
        select run, kind from outgate.listings l where ended < to_timestamp($1)
        and not exists (select from outgate.chains where run = l.run and open)
    )
    select run from old where exists (select from old where kind <> 'prune') order by run";

/// This keeps a replica from taking a pruned run for one that a failover has lost.
const NOTE_PRUNED: &str = "update outgate.state set pruned = greatest(pruned, (select max(revision) from outgate.runs where id = any ($1)))";

/// The row of a run that holds an address stays, since that address stays refused.
const REMOVE_RUNS: &str = "
    with lines as (delete from outgate.log where run = any ($1)),
    chains as (delete from outgate.chains where run = any ($1)),
    runs as (delete from outgate.runs where id = any ($1) and client is null),
    listings as (delete from outgate.listings where run = any ($1)),
    listed as (insert into outgate.listings (run, kind, ended, why) values ($2, 'prune', now(), 'pruned'))
    insert into outgate.log (run, chain, seq, line) values ($2, $3, 1, $4)";

/// The last line stays, since a crashed chain is closed from it. A started run's list needs its chains whole.
const OLD_LINES: &str = "
    select c.run, c.chain, max(l.seq) from outgate.chains c join outgate.listings using (run)
    join outgate.log l using (run, chain)
    where kind = 'process' and c.open and l.seq < c.seq and l.stored < to_timestamp($1) group by c.run, c.chain";

const THROUGH: &str = "
    select line from outgate.log where run = $1 and (vouches_for = $2 or chain = $2 and seq <= $3)
    order by vouches_for is null, seq";

const REMOVE_LINES: &str = "
    with lines as (delete from outgate.log where run = $1 and (vouches_for = $2 or chain = $2 and seq <= $3))
    insert into outgate.log (run, chain, seq, line, vouches_for) values ($1, $4, 1, $5, $2)";

/// What was removed, or would be.
#[derive(Default)]
pub struct Pruning {
    pub runs: Vec<RunId>,
    pub shortened: Vec<RunId>,
}

/// Removes what is older than `older_than`, and blocks meanwhile. `key` signs the records, and is needed if
/// the log is signed.
pub fn prune(
    archive: &Archive,
    older_than: Duration,
    key: Option<&SigningKey>,
    dry_run: bool,
) -> Result<Pruning, ReadError> {
    let cutoff =
        audit::now().checked_sub(older_than).unwrap_or(Timestamp::UNIX_EPOCH).max(Timestamp::UNIX_EPOCH);
    archive.with(async |client| {
        // Only one pruner may work at a time. The lock ends with the connection, which is dropped after a
        // failure.
        client.batch_execute("select pg_advisory_lock(hashtext('outgate'), 1)").await?;
        let pruning = remove(client, cutoff, key, dry_run).await?;
        client.batch_execute("select pg_advisory_unlock(hashtext('outgate'), 1)").await?;
        Ok(pruning)
    })
}

async fn remove(
    client: &mut Client,
    cutoff: Timestamp,
    key: Option<&SigningKey>,
    dry_run: bool,
) -> Result<Pruning, PostgresError> {
    let seconds = cutoff.as_duration().as_secs_f64();
    let runs = client.query(OLD_RUNS, &[&seconds]).await?;
    let runs = runs.iter().map(|row| run_id(row.get(0))).collect::<Result<Vec<_>, _>>()?;
    for runs in runs.chunks(AT_ONCE).filter(|_| !dry_run) {
        let id = prune::record_id();
        let names = Vec::from_iter(runs.iter().map(RunId::as_str));
        let record = prune::record(&id, cutoff, key, runs.iter().collect(), None);
        if schema::check(client).await? > 1 {
            client.execute(NOTE_PRUNED, &[&names]).await?;
        }
        client.execute(REMOVE_RUNS, &[&names, &id.as_str(), &record.chain(), &record.last_text()]).await?;
    }
    let mut shortened = Vec::new();
    for row in client.query(OLD_LINES, &[&seconds]).await? {
        let run = shortened.push_mut(run_id(row.get(0))?);
        if !dry_run {
            shorten(client.transaction().await?, run, row.get(1), row.get(2), cutoff, key).await?;
        }
    }
    Ok(Pruning { runs, shortened })
}

async fn shorten(
    transaction: Transaction<'_>,
    run: &RunId,
    chain: &str,
    through: i64,
    cutoff: Timestamp,
    key: Option<&SigningKey>,
) -> Result<(), PostgresError> {
    let lines = copy_lines(transaction.client(), THROUGH, &[&run.as_str(), &chain, &through]).await?;
    let summarise = || {
        let mut sources = Sources::find(&[])?;
        sources.add_copy(run.as_str(), lines)?;
        prune::summarise(run, sources)
    };
    let record =
        prune::record(run, cutoff, key, Vec::new(), Some(&summarise().map_err(std::io::Error::other)?));
    transaction
        .execute(REMOVE_LINES, &[&run.as_str(), &chain, &through, &record.chain(), &record.last_text()])
        .await?;
    Ok(transaction.commit().await?)
}
