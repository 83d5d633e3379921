//! Leasing budgets from a fleet's store, for many accounts in one statement.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::balance::Claim;
use super::quota::{Backing, Quota};
use super::usage::{Counter, Usage};
use crate::audit::outbox::Outbox;
use crate::database::{Database, DatabaseError};
use crate::wire::RunId;

/// Each account in a statement takes a lock in the store, whose table of locks is small.
const ACCOUNTS_AT_ONCE: usize = 200;
/// How long an account that got too little waits for the others to give some back.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Leases {
    database: Arc<Database>,
    outbox: Arc<Outbox>,
    due: (UnboundedSender<Arc<Quota>>, Mutex<UnboundedReceiver<Arc<Quota>>>),
    round: AtomicI64,
    /// This is held for a whole round, since a claim must be settled before the next is made.
    turn: Mutex<()>,
}

impl Leases {
    pub fn new(database: Arc<Database>, outbox: Arc<Outbox>) -> Arc<Self> {
        let (sender, receiver) = mpsc::unbounded_channel();
        Arc::new(Self {
            database,
            outbox,
            due: (sender, receiver.into()),
            round: AtomicI64::new(0),
            turn: Mutex::default(),
        })
    }

    /// Renews the leases of quotas as they fall due. It never returns.
    pub async fn renew(self: Arc<Self>) {
        let mut due = self.due.1.lock().await;
        let mut quotas = Vec::new();
        while due.recv_many(&mut quotas, ACCOUNTS_AT_ONCE).await > 0 {
            // The error is ignored, since the tasks that write the log and follow the store stop traffic
            // while it is down.
            let satisfied = self.round(&quotas, false).await.unwrap_or_default();
            for (index, quota) in quotas.drain(..).enumerate() {
                if satisfied.get(index) == Some(&true) {
                    quota.end_renewal();
                } else {
                    tokio::spawn(async move { (tokio::time::sleep(PAUSE).await, quota.end_renewal()) });
                }
            }
        }
    }

    /// Gives back all that is unspent, so that leaving costs the accounts nothing.
    pub async fn give_back(&self, quotas: &[Arc<Quota>]) -> Result<(), DatabaseError> {
        for quotas in quotas.chunks(ACCOUNTS_AT_ONCE) {
            self.round(quotas, true).await?;
        }
        Ok(())
    }

    /// What each run has spent through other replicas, as of a second ago.
    pub async fn spent_elsewhere(&self, runs: &[&RunId]) -> Result<HashMap<String, Usage>, DatabaseError> {
        let sql = "
            select substr(account, 5), counter, sum(spent)::int8 from outgate.leases
            where account = any ($1) and replica <> $2 group by account, counter";
        let accounts: Vec<_> = runs.iter().map(|run| format!("run {run}")).collect();
        let mut usages = HashMap::<String, Usage>::new();
        for row in self.database.query(sql, &[&accounts, &&*self.outbox.replica()]).await? {
            *usages.entry(row.get(0)).or_default().of_mut(&Counter::named(row.get(1))) =
                row.get::<_, i64>(2) as u64;
        }
        Ok(usages)
    }

    /// Removes the leases of past days, and those that were stored after their run had ended.
    pub async fn forget_old(&self) -> Result<(), DatabaseError> {
        let sql = "
            delete from outgate.leases where case split_part(account, ' ', 1)
                when 'day' then split_part(account, ' ', 2)::int8 < extract(epoch from now())::int8 / 86400 - 1
                else not exists (select from outgate.runs where id = substr(account, 5) and stage <> 'ended') end";
        self.database.query(sql, &[]).await.map(drop)
    }

    pub(super) fn backing(&self, account: String) -> Backing {
        Backing::Fleet { account, due: self.due.0.clone() }
    }

    /// Sends the quotas' claims to the store in one statement, and says of each quota whether it got all that
    /// it wanted.
    async fn round(&self, quotas: &[Arc<Quota>], is_leaving: bool) -> Result<Vec<bool>, DatabaseError> {
        let _turn = self.turn.lock().await;
        let replica = self.outbox.replica();
        let mut claims = Vec::new();
        for (index, quota) in quotas.iter().enumerate() {
            let (account, own) = quota.claims(&replica, is_leaving);
            claims.extend(own.into_iter().map(|claim| (account.clone(), claim, index)));
        }
        let mut satisfied = vec![true; quotas.len()];
        if claims.is_empty() {
            return Ok(satisfied);
        }
        claims.sort_by(|a, b| a.0.cmp(&b.0));
        let numbers =
            |field: fn(&Claim) -> u64| Vec::from_iter(claims.iter().map(|(_, claim, _)| field(claim) as i64));
        let rows = self
            .database
            .query(
                "select * from outgate.lease($1, $2, $3, $4, $5, $6, $7, $8)",
                &[
                    &&*replica,
                    &self.round.fetch_add(1, Ordering::Relaxed),
                    &Vec::from_iter(claims.iter().map(|(account, ..)| account)),
                    &Vec::from_iter(claims.iter().map(|(_, claim, _)| claim.counter.to_string())),
                    &numbers(|claim| claim.spent),
                    &numbers(|claim| claim.floor),
                    &numbers(|claim| claim.wanted),
                    &numbers(|claim| claim.budget),
                ],
            )
            .await?;
        if rows.is_empty() {
            return Err(DatabaseError::Fenced);
        }
        for ((account, claim, index), row) in claims.iter().zip(rows) {
            let [granted, elsewhere] = [0, 1].map(|column| row.get::<_, i64>(column) as u64);
            satisfied[*index] &= quotas[*index].settle(account, claim, granted, elsewhere);
        }
        Ok(satisfied)
    }
}
