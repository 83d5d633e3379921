//! PostgreSQL as a fleet's [`Database`]: each call is one statement of [`sql`].

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::error::PostgresError;
use super::lanes::{Lane, Postgres};
use super::rows::{self, NewsColumns, RunColumns};
use super::sql;
use crate::audit::Why;
use crate::audit::outbox::Batch;
use crate::store::fleet::database::{
    Abandoned, Claim, Closing, Cursor, DatabaseError, Deadline, Ending, Entry, Holes, Known, Lease, News,
    Outcome, Progress, Repairs, Restored, Result, Seat, SignedList,
};
use crate::store::fleet::{Database, PATIENCE};
use crate::store::{Change, Counter, RunRow, Usage, Version};
use crate::wire::RunId;

const PAGE: usize = 1000;
/// A statement that may handle every run gets this long. No request waits for one while it runs.
const BULK_TIME: Duration = Duration::from_secs(30);

impl Postgres {
    /// What the replicas that answer say of themselves.
    pub async fn answering(&self) -> Result<Vec<String>> {
        Ok(column(&self.query(Lane::Chores, sql::ANSWERING, &[]).await?, |row| row.get(0)))
    }

    /// Stores `offer` under `name` unless another replica was first, and gives the value that is stored.
    pub async fn agree_on(&self, name: &str, offer: &str) -> Result<String> {
        Ok(only(self.query(Lane::Chores, sql::AGREE_ON, &[&name, &offer]).await?)?.get(0))
    }
}

#[async_trait]
impl Database for Postgres {
    async fn enter(&self, replica: &str, known: &Known) -> Result<Entry> {
        let Known { timeline, revision, written, has_seen_loss } = known;
        let rows = self
            .query(
                Lane::Following,
                sql::ENTER,
                &[&replica, timeline, &int(*revision), &int(*written), has_seen_loss],
            )
            .await;
        let row = only(rows?)?;
        Ok(Entry {
            timeline: row.get(0),
            view: row.get(1),
            revision: count(&row, 2),
            written: row.get::<_, Option<i64>>(3).map(i64::cast_unsigned),
            replicas: row.get(4),
        })
    }

    async fn runs(&self, ids: &[RunId]) -> Result<Vec<RunRow>> {
        let time = PATIENCE * (1 + ids.len() / 5000) as u32;
        let rows =
            self.query_within(time, Lane::Following, sql::RUNS, &[&column(ids, RunId::as_str)]).await?;
        let runs: Vec<RunColumns> = parse(&only(rows)?, 0)?;
        runs.into_iter().map(|run| run.read().map_err(damaged)).collect()
    }

    async fn restore(&self, seat: &Seat, Repairs { runs, suspensions, gap }: &Repairs) -> Result<Restored> {
        let time = PATIENCE * (1 + runs.len() / 1000) as u32;
        let runs = Value::from_iter(runs.iter().map(rows::repair)).to_string();
        let suspensions = json!(suspensions).to_string();
        let rows = self
            .query_within(
                time,
                Lane::Following,
                sql::RESTORE,
                &[&&*seat.view, &runs, &suspensions, &int(*gap)],
            )
            .await;
        let row = only(rows?)?;
        let refused = row.get::<_, Vec<&str>>(1).into_iter().map(run_id).collect::<Result<_>>()?;
        Ok(Restored { changes: count(&row, 0), refused })
    }

    async fn restore_leases(&self, seat: &Seat, round: u64, claims: &[(String, Claim)]) -> Result<()> {
        self.query_within(
            PATIENCE * (1 + claims.len() / 5000) as u32,
            Lane::Following,
            sql::RESTORE_LEASES,
            &[
                &&*seat.replica,
                &&*seat.view,
                &int(round),
                &column(claims, |(account, _)| account),
                &column(claims, |(_, claim)| claim.counter.to_string()),
                &column(claims, |(_, claim)| int(claim.spent)),
                &column(claims, |(_, claim)| int(claim.floor)),
            ],
        )
        .await
        .map(drop)
    }

    async fn confirm(&self, seat: &Seat, is_new: bool, written: u64) -> Result<Version> {
        let rows = self
            .query(Lane::Following, sql::CONFIRM, &[&&*seat.replica, &&*seat.view, &is_new, &int(written)])
            .await;
        Ok(count(&only(rows?)?, 0))
    }

    async fn beat(&self, replica: &str, progress: Option<(&Seat, Progress)>) -> Result<()> {
        let rows = match progress {
            None => self.query(Lane::Heartbeat, sql::BEAT, &[&replica]).await?,
            Some((seat, Progress { followed, applied, written, written_before })) => {
                let [followed, applied, written, before] =
                    [followed, applied, written, written_before].map(int);
                let sql = sql::BEAT_WITH_PROGRESS;
                self.query(
                    Lane::Heartbeat,
                    sql,
                    &[&replica, &&*seat.view, &followed, &applied, &written, &before],
                )
                .await?
            }
        };
        let has_its_lines: bool = rows.first().ok_or(DatabaseError::Fenced)?.get(0);
        if has_its_lines { Ok(()) } else { Err(DatabaseError::Rewound) }
    }

    async fn introduce(&self, replica: &str, about: &str) -> Result<Vec<String>> {
        Ok(column(&self.query(Lane::Chores, sql::INTRODUCE, &[&replica, &about]).await?, |row| row.get(0)))
    }

    async fn follow(&self, Cursor { revision, is_first, chains }: &Cursor) -> Result<News> {
        let time = if *is_first { BULK_TIME } else { PATIENCE };
        let rows = self
            .query_within(
                time,
                Lane::Following,
                sql::FOLLOW,
                &[&int(*revision), is_first, chains, &int(PAGE as u64)],
            )
            .await;
        parse::<NewsColumns>(&only(rows?)?, 0)?.read(PAGE).map_err(damaged)
    }

    async fn changed(&self) {
        self.connector.changed.notified().await;
    }

    async fn change(
        &self,
        seat: &Seat,
        known: Version,
        deadline: Deadline,
        changes: &[Change],
    ) -> Result<Vec<Outcome>> {
        let changes = Value::from_iter(changes.iter().map(rows::change)).to_string();
        let rows = self
            .query_within(
                deadline.left + PATIENCE / 2,
                Lane::Changes,
                sql::CHANGE,
                &[&&*seat.replica, &&*seat.view, &int(known), &deadline.at.as_secs_f64(), &changes],
            )
            .await?;
        Ok(column(&rows, |row| match row.get(0) {
            true => Outcome::Applied(count(row, 1)),
            false => Outcome::Found(row.get::<_, Option<i64>>(1).map(i64::cast_unsigned)),
        }))
    }

    async fn append(&self, seat: &Seat, batches: &[Batch], holes: Holes) -> Result<u64> {
        let megabytes = batches.iter().map(|batch| batch.lines.len() as u64).sum::<u64>() >> 20;
        let time = PATIENCE + Duration::from_secs(megabytes);
        let values: [&(dyn ToSql + Sync); _] = [
            &&*seat.replica,
            &&*seat.view,
            &seat.is_recovering,
            &column(batches, |batch| batch.run.as_str()),
            &column(batches, |batch| &*batch.chain),
            &column(batches, |batch| int(batch.first_seq)),
            &column(batches, |batch| int(batch.last_seq)),
            &column(batches, |batch| str::from_utf8(&batch.lines).expect("a line of the log is JSON")),
            &column(batches, |batch| serde_json::to_string(&batch.totals).ok()),
        ];
        let only_continues = |batch: &Batch| {
            batch.first_seq > 1 && batch.totals.allowed > 0 && batch.ended.is_none() && batch.about.is_none()
        };
        let rows = if holes == Holes::Refused && batches.iter().all(only_continues) {
            self.query_within(time, Lane::Traffic, sql::CONTINUE, &values).await?
        } else {
            let more: [&(dyn ToSql + Sync); _] = [
                &column(batches, |batch| batch.ended.map(Why::name)),
                &column(batches, |batch| batch.about.as_ref().map(rows::about)),
                &column(batches, |batch| batch.totals.allowed > 0),
                &(holes == Holes::Allowed),
            ];
            self.query_within(time, Lane::Traffic, sql::APPEND, &[&values[..], &more].concat()).await?
        };
        Ok(count(&only(rows)?, 0))
    }

    async fn lease(&self, seat: &Seat, round: u64, claims: &[(String, Claim)]) -> Result<Vec<Lease>> {
        let rows = self
            .query(
                Lane::Traffic,
                sql::LEASE,
                &[
                    &&*seat.replica,
                    &&*seat.view,
                    &int(round),
                    &column(claims, |(account, _)| account),
                    &column(claims, |(_, claim)| claim.counter.to_string()),
                    &column(claims, |(_, claim)| int(claim.spent)),
                    &column(claims, |(_, claim)| int(claim.floor)),
                    &column(claims, |(_, claim)| int(claim.wanted)),
                    &column(claims, |(_, claim)| int(claim.budget)),
                ],
            )
            .await?;
        let leases = column(&rows, |row| Lease { granted: count(row, 0), spent_elsewhere: count(row, 1) });
        if leases.is_empty() { Err(DatabaseError::Fenced) } else { Ok(leases) }
    }

    async fn spent_elsewhere(&self, replica: &str, runs: &[RunId]) -> Result<HashMap<RunId, Usage>> {
        let accounts = column(runs, |run| format!("run {run}"));
        let mut usages = HashMap::<RunId, Usage>::new();
        for row in self.query(Lane::Chores, sql::SPENT_ELSEWHERE, &[&accounts, &replica]).await? {
            *usages.entry(run_id(row.get(0))?).or_default().of_mut(&Counter::named(row.get(1))) =
                count(&row, 2);
        }
        Ok(usages)
    }

    async fn forget_old_leases(&self) -> Result<()> {
        self.query(Lane::Chores, sql::FORGET_OLD_LEASES, &[]).await.map(drop)
    }

    async fn has_run(&self, run: &RunId) -> Result<bool> {
        Ok(!self.query(Lane::Chores, sql::HAS_RUN, &[&run.as_str()]).await?.is_empty())
    }

    async fn fence(&self, seat: &Seat, silence: Duration) -> Result<()> {
        self.query(Lane::Chores, sql::FENCE, &[&&*seat.view, &silence.as_secs_f64()]).await.map(drop)
    }

    async fn abandoned_chains(&self, seat: &Seat) -> Result<Vec<Abandoned>> {
        let read = |row: &Row| {
            let run = run_id(row.get(0))?;
            Ok(Abandoned {
                run,
                chain: row.get(1),
                seq: count(row, 2),
                totals: parse(row, 3)?,
                last_line: row.get(4),
            })
        };
        self.query(Lane::Chores, sql::ABANDONED_CHAINS, &[&&*seat.view]).await?.iter().map(read).collect()
    }

    async fn close_chain(
        &self,
        seat: &Seat,
        Abandoned { run, chain, seq, .. }: &Abandoned,
        lines: &[String],
    ) -> Result<()> {
        self.query(Lane::Chores, sql::CLOSE_CHAIN, &[&run.as_str(), chain, &int(*seq), &lines, &&*seat.view])
            .await
            .map(drop)
    }

    async fn endings(&self, seat: &Seat, run: Option<&RunId>) -> Result<Vec<Ending>> {
        let rows = match run {
            Some(run) => self.query(Lane::Chores, sql::ENDING, &[&&*seat.view, &run.as_str()]).await?,
            None => self.query(Lane::Chores, sql::READY_ENDINGS, &[&&*seat.view]).await?,
        };
        let read = |row: &Row| {
            Ok(Ending {
                run: run_id(row.get(0))?,
                why: Why::named(row.get::<_, Option<&str>>(1).unwrap_or_default()),
                first_version: count(row, 2),
                gap: count(row, 3),
                closing: match (row.get(4), row.get(5)) {
                    (true, _) => Closing::Closed,
                    (false, true) => Closing::Ready,
                    (false, false) => Closing::Waiting,
                },
                chains: parse(row, 6)?,
            })
        };
        rows.iter().map(read).collect()
    }

    async fn close_runs(&self, seat: &Seat, lists: &[SignedList]) -> Result<()> {
        let runs = column(lists, |list| list.run.as_str());
        let chains = column(lists, |list| &list.chain);
        let lines = column(lists, |list| &list.line);
        self.query(Lane::Chores, sql::CLOSE_RUNS, &[&&*seat.view, &runs, &chains, &lines]).await.map(drop)
    }

    async fn leave(&self, seat: &Seat) -> Result<()> {
        self.query(Lane::Chores, sql::LEAVE, &[&&*seat.replica, &&*seat.view]).await.map(drop)
    }
}

fn column<'a, T, U>(items: &'a [T], field: impl Fn(&'a T) -> U) -> Vec<U> {
    items.iter().map(field).collect()
}

fn only(mut rows: Vec<Row>) -> Result<Row> {
    rows.pop().ok_or_else(|| DatabaseError::Refused("the store's table `state` is empty".into()))
}

fn int(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn count(row: &Row, column: usize) -> u64 {
    row.get::<_, i64>(column).try_into().unwrap_or(0)
}

fn parse<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    serde_json::from_str(row.get(column)).map_err(damaged)
}

fn run_id(text: &str) -> Result<RunId> {
    rows::run_id(text).map_err(damaged)
}

fn damaged(error: serde_json::Error) -> DatabaseError {
    DatabaseError::Refused(PostgresError::Damaged(error).to_string())
}
