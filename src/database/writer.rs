//! Committing the outbox's lines, a round at a time.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::connection::{Database, DatabaseError};
use crate::audit::outbox::{Batch, Duty, Outbox, Round};

/// Lines that nobody waits for, such as `close` records, are committed within this time.
const LINGER: Duration = Duration::from_millis(100);
/// Under load, commits are this far apart, so that each carries many requests.
const PACE: Duration = Duration::from_millis(4);
const RETRY: Duration = Duration::from_millis(200);

/// A round that is sent twice is stored once. Nothing is added to a run whose list of chains is written.
const APPEND: &str = "
    with me as (select id from outgate.replicas where id = $1 for key share),
    batch as (
        select b.* from me, unnest($2::text[], $3::text[], $4::int8[], $5::int8[], $6::text[], $7::text[], $8::text[], $9::text[])
            as b (run, chain, first_seq, last_seq, lines, totals, why, about)
        where not exists (select from outgate.runs r where r.id = b.run and r.stage = 'ended')
    ),
    lines as (
        insert into outgate.log (run, chain, seq, line)
        select run, chain, first_seq + n - 1, line
        from batch, unnest(string_to_array(lines, chr(10))) with ordinality as l (line, n)
        where line <> '' order by run, chain, n
        on conflict do nothing
    ),
    chains as (
        insert into outgate.chains as c (run, chain, replica, seq, totals, open) select run, chain, $1, last_seq, totals, why is null from batch
        on conflict (run, chain) do update set seq = excluded.seq, totals = excluded.totals, open = excluded.open
        where c.seq < excluded.seq
    ),
    listed as (
        insert into outgate.listings as l (run, kind, env, labels, label_words)
        select run, about::json->>0, about::json->>1, about::json->>2, about::json->>3 from batch
        where about is not null order by run
        on conflict (run) do update set env = excluded.env, ended = null, why = null
    ),
    over as (
        update outgate.listings l set ended = now(), why = b.why from batch b
        where l.run = b.run and b.why is not null and b.about is null and l.kind <> 'run'
    )
    select from me";

/// Commits the outbox's rounds, and never returns. A round that fails is sent again before any other, so that
/// each chain stays whole.
pub async fn write_log(database: Arc<Database>, outbox: Arc<Outbox>) {
    loop {
        let _ = timeout(LINGER, outbox.wanted()).await;
        let Some(round) = outbox.take() else { continue };
        let started = Instant::now();
        while round.replica == outbox.replica() {
            let outcome = append(&database, &round).await;
            database.report(&outbox, Duty::Writing, outcome.as_ref().err().map(|error| error as _));
            if outcome.is_ok() {
                outbox.committed(&round);
                break;
            }
            sleep(RETRY).await;
        }
        // A round that was queued under a name which the replica has given up is dropped, and its failure
        // must not keep traffic stopped.
        database.report(&outbox, Duty::Writing, None);
        if round.waiters > 1 {
            sleep_until(started + PACE).await;
        }
    }
}

impl Database {
    /// Stops or resumes traffic, and tells the operator.
    pub fn report(&self, outbox: &Outbox, duty: Duty, error: Option<&dyn std::error::Error>) {
        match (outbox.report(duty, error.is_some()), error) {
            (true, Some(error)) => tracing::error!("traffic stops until the store is back: {error}"),
            (true, None) => tracing::info!("the store is back"),
            (false, _) => {}
        }
    }
}

async fn append(database: &Database, Round { replica, batches, .. }: &Round) -> Result<(), DatabaseError> {
    fn column<'a, T>(batches: &'a [Batch], field: impl Fn(&'a Batch) -> T) -> Vec<T> {
        batches.iter().map(field).collect()
    }
    let about = |batch: &Batch| {
        let about = batch.about.as_ref()?;
        // PostgreSQL's text cannot hold a NUL, which a label can.
        let words: String =
            about.labels.iter().map(|(key, value)| format!("{key}={value}\n").replace('\0', "")).collect();
        Some(
            json!([about.kind, about.env, json!(about.labels).to_string(), words.to_lowercase()]).to_string(),
        )
    };
    let megabytes = batches.iter().map(|batch| batch.lines.len() as u64).sum::<u64>() >> 20;
    let stored = database
        .query_within(
            Duration::from_secs(megabytes),
            APPEND,
            &[
                &&**replica,
                &column(batches, |batch| batch.run.as_str()),
                &column(batches, |batch| &batch.chain),
                &column(batches, |batch| batch.first_seq as i64),
                &column(batches, |batch| batch.last_seq as i64),
                &column(batches, |batch| String::from_utf8_lossy(&batch.lines)),
                &column(batches, |batch| json!(batch.totals).to_string()),
                &column(batches, |batch| batch.ended.map(|why| why.name())),
                &column(batches, about),
            ],
        )
        .await?;
    if stored.is_empty() { Err(DatabaseError::Fenced) } else { Ok(()) }
}
