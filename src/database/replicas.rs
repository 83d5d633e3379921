//! Which replicas are alive, and how far each has followed the shared state.

use std::time::Duration;

use super::connection::{Database, DatabaseError};

/// A replica that has lost the store has cut all its connections well before this.
const DEAD_AFTER: Duration = Duration::from_secs(8);

impl Database {
    pub async fn register(&self, replica: &str) -> Result<(), DatabaseError> {
        let sql = "insert into outgate.replicas (id, about) values ($1, '') on conflict do nothing";
        self.query(sql, &[&replica]).await.map(drop)
    }

    /// Sends a heartbeat, and gives what each other replica says of itself. `applied` is the revision up to
    /// which this replica has cut the connections of ended runs and closed their chains.
    pub async fn beat(&self, replica: &str, applied: i64, about: &str) -> Result<Vec<String>, DatabaseError> {
        let sql = "
            with me as (
                update outgate.replicas set seen = now(), applied = greatest(applied, $2), about = $3
                where id = $1 returning 1
            )
            select array(select about from outgate.replicas where id <> $1 order by id) from me";
        let rows = self.query(sql, &[&replica, &applied, &about]).await?;
        rows.first().map(|row| row.get(0)).ok_or(DatabaseError::Fenced)
    }

    /// What the replicas that answer say of themselves.
    pub async fn answering(&self) -> Result<Vec<String>, DatabaseError> {
        let rows =
            self.query("select about from outgate.replicas where seen > now() - interval '2 s'", &[]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    pub async fn leave(&self, replica: &str) -> Result<(), DatabaseError> {
        self.query("delete from outgate.replicas where id = $1", &[&replica]).await.map(drop)
    }

    /// Removes the replicas whose heartbeats have stopped. After an outage of the store every replica looks
    /// dead, so only one that has been connected for long may judge.
    pub async fn fence_the_dead(&self) -> Result<(), DatabaseError> {
        if self.connected_for().await >= DEAD_AFTER {
            let sql = "delete from outgate.replicas where seen < now() - make_interval(secs => $1)";
            self.query(sql, &[&DEAD_AFTER.as_secs_f64()]).await?;
        }
        Ok(())
    }

    pub async fn revision(&self) -> Result<i64, DatabaseError> {
        Ok(self.query("select revision from outgate.state", &[]).await?.first().map_or(0, |row| row.get(0)))
    }

    /// Whether every other replica that is answering has followed the state up to `revision`.
    pub async fn is_applied(&self, replica: &str, revision: i64) -> Result<bool, DatabaseError> {
        let sql =
            "select from outgate.replicas where id <> $1 and applied < $2 and seen > now() - interval '2 s'";
        Ok(self.query(sql, &[&replica, &revision]).await?.is_empty())
    }

    /// Stores `offer` under `name` unless another replica was first, and gives the value that is stored.
    pub async fn agree_on(&self, name: &str, offer: &str) -> Result<String, DatabaseError> {
        let sql = "
            insert into outgate.secrets (name, value) values ($1, $2)
            on conflict (name) do update set name = $1 returning value";
        Ok(self.query(sql, &[&name, &offer]).await?.first().map(|row| row.get(0)).unwrap_or_default())
    }
}
