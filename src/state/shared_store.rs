//! Runs and suspensions in a fleet's store. Each change raises the revision and tells the other replicas.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use tokio_postgres::Row;

use super::leases::Leases;
use super::store::StoredRun;
use super::{Answers, RunSpec};
use crate::audit::{Actor, Why};
use crate::database::{Database, DatabaseError};
use crate::wire::RunId;

const PAGE: i64 = 1000;
/// A replica that starts reads the live runs, those that hold an address, and this many of the latest changes.
const REMEMBERED: i64 = 100_000;

/// Prefixes a statement with a clause that raises the revision, notifies the replicas, and offers the new
/// revision as the table `next`.
macro_rules! revising {
    ($statement:literal) => {
        concat!(
            "with next as (update outgate.state set revision = revision + 1 returning revision, pg_notify('outgate', '')) ",
            $statement
        )
    };
}

#[derive(Clone)]
pub struct SharedStore {
    pub database: Arc<Database>,
    pub leases: Arc<Leases>,
}

/// A run as it stands at `revision`.
pub(super) struct RunRow {
    pub revision: i64,
    pub run: StoredRun,
    pub ended: Option<Why>,
}

impl SharedStore {
    /// Stores a new run. Returns false if its id has been used, or a live run has its address.
    pub(super) async fn insert(&self, spec: &RunSpec, env: &str) -> Result<bool, DatabaseError> {
        let sql = revising!(
            "insert into outgate.runs (id, revision, client, env, spec) select $1, revision, $2, $3, $4 from next
             where not exists (select from outgate.listings where run = $1) on conflict do nothing returning 1"
        );
        let client = spec.client.map(|client| client.to_string());
        Ok(!self
            .database
            .query(sql, &[&spec.id.as_str(), &client, &env, &json!(spec).to_string()])
            .await?
            .is_empty())
    }

    pub async fn has_run(&self, id: &RunId) -> Result<bool, DatabaseError> {
        Ok(!self.database.query("select from outgate.runs where id = $1", &[&id.as_str()]).await?.is_empty())
    }

    /// Moves a run to `env`. Returns false if the run has ended.
    pub(super) async fn set_environment(&self, id: &RunId, env: &str) -> Result<bool, DatabaseError> {
        let sql = revising!(
            "update outgate.runs set revision = next.revision, env = $2 from next where id = $1 and stage = 'live' returning 1"
        );
        Ok(!self.database.query(sql, &[&id.as_str(), &env]).await?.is_empty())
    }

    /// Applies `change` to the stored answers, and tries again if another replica has changed them meanwhile.
    /// Returns `None` if the run has ended.
    pub(super) async fn amend<T>(
        &self,
        id: &RunId,
        change: impl Fn(Answers) -> (Answers, T),
    ) -> Result<Option<(Answers, T)>, DatabaseError> {
        let write = revising!(
            "update outgate.runs r set revision = next.revision, answers = $3 from next where id = $1 and r.revision = $2 returning 1"
        );
        loop {
            let read = "select revision, answers from outgate.runs where id = $1 and stage = 'live'";
            let Some(row) = self.database.query(read, &[&id.as_str()]).await?.pop() else { return Ok(None) };
            let revision: i64 = row.get(0);
            let (answers, outcome) = change(serde_json::from_str(row.get(1))?);
            if !self
                .database
                .query(write, &[&id.as_str(), &revision, &json!(answers).to_string()])
                .await?
                .is_empty()
            {
                return Ok(Some((answers, outcome)));
            }
        }
    }

    /// Marks a run as ending. Returns false if it had ended already.
    pub(super) async fn end(&self, id: &RunId, why: Why) -> Result<bool, DatabaseError> {
        let sql = revising!(
            "update outgate.runs set revision = next.revision, stage = 'ending', why = $2 from next where id = $1 and stage = 'live' returning 1"
        );
        Ok(!self.database.query(sql, &[&id.as_str(), &why.name()]).await?.is_empty())
    }

    pub(super) async fn set_suspended(&self, env: &str, by: Option<&Actor>) -> Result<(), DatabaseError> {
        let suspend = revising!(
            "insert into outgate.suspensions (env, by) select $1, $2 from next on conflict do nothing"
        );
        let resume = revising!("delete from outgate.suspensions using next where env = $1");
        match by {
            Some(by) => self.database.query(suspend, &[&env, &by.to_string()]).await.map(drop),
            None => self.database.query(resume, &[&env]).await.map(drop),
        }
    }

    /// Lists each suspended environment, and who suspended it.
    pub(super) async fn suspensions(&self) -> Result<BTreeMap<Arc<str>, Actor>, DatabaseError> {
        let rows = self.database.query("select env, by from outgate.suspensions", &[]).await?;
        Ok(rows.iter().map(|row| (row.get::<_, &str>(0).into(), Actor::named(row.get(1)))).collect())
    }

    /// Fetches the next runs that have changed after `revision`, in the order of their changes.
    pub(super) async fn changes(&self, revision: i64, is_first: bool) -> Result<Vec<RunRow>, DatabaseError> {
        let sql = "
            select r.revision, spec, env, answers, why from outgate.runs r, outgate.state s
            where r.revision > $1 and (not $2 or stage = 'live' or client is not null or r.revision > s.revision - $3)
            order by r.revision limit $4";
        let read = |row: &Row| {
            let spec = serde_json::from_str(row.get(1))?;
            let answers = serde_json::from_str(row.get(3))?;
            let run = StoredRun { spec, env: row.get::<_, &str>(2).into(), answers };
            Ok(RunRow { revision: row.get(0), run, ended: row.get::<_, Option<&str>>(4).map(Why::named) })
        };
        self.database
            .query(sql, &[&revision, &is_first, &REMEMBERED, &PAGE])
            .await?
            .iter()
            .map(read)
            .collect()
    }
}
