//! Leasing budgets from the store, for many accounts in one statement.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::database::{Result, Seat};
use super::replica::Replica;
use crate::store::Quota;

/// Each account in a statement takes a lock in the store, whose table of locks is small.
const ACCOUNTS_AT_ONCE: usize = 200;
/// How long an account that got too little waits for the others to give some back.
const PAUSE: Duration = Duration::from_millis(50);

impl Replica {
    /// Renews the leases of quotas as they fall due.
    pub(super) async fn keep_leasing(self: Arc<Self>) {
        let mut due = self.due_quotas.receiver.lock().await;
        let mut paused = VecDeque::<(Instant, Arc<Quota>)>::new();
        loop {
            let mut quotas = Vec::new();
            let receiving = due.recv_many(&mut quotas, ACCOUNTS_AT_ONCE);
            match paused.front() {
                Some((until, _)) => _ = timeout_at(*until, receiving).await,
                None => _ = receiving.await,
            }
            while let Some((_, quota)) = paused.pop_front_if(|(until, _)| *until <= Instant::now()) {
                quota.end_renewal();
            }
            // The error is ignored, since the duties that write and follow stop traffic while the store is down.
            let satisfied = self.lease(&quotas, false).await.unwrap_or_default();
            for (index, quota) in quotas.into_iter().enumerate() {
                match satisfied.get(index) {
                    Some(true) => quota.end_renewal(),
                    _ => paused.push_back((Instant::now() + PAUSE, quota)),
                }
            }
        }
    }

    /// Gives back all that is unspent, so that leaving costs the accounts nothing.
    pub(super) async fn give_back_leases(&self) -> Result<()> {
        for quotas in self.live_quotas().chunks(ACCOUNTS_AT_ONCE) {
            self.lease(quotas, true).await?;
        }
        Ok(())
    }

    pub(super) async fn restore_leases(&self, seat: &Seat) -> Result<()> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (replica, claims) in self.live_quotas().iter().filter_map(|quota| quota.holdings()) {
            by_name.entry(replica).or_default().extend(claims);
        }
        for (replica, claims) in by_name {
            self.database
                .restore_leases(&Seat { replica, ..seat.clone() }, self.next_round(), &claims)
                .await?;
        }
        Ok(())
    }

    pub(super) fn forget_unused_quotas(&self) {
        self.quotas.lock().retain(|quota| quota.strong_count() > 0);
    }

    fn live_quotas(&self) -> Vec<Arc<Quota>> {
        self.quotas.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Sends the quotas' claims to the store in one statement, and says of each quota whether it got all that
    /// it wanted.
    async fn lease(&self, quotas: &[Arc<Quota>], is_leaving: bool) -> Result<Vec<bool>> {
        let _turn = self.leasing.lock().await;
        // The round is numbered first, so that it cannot outrank the leases that a later recovery restores.
        let round = self.next_round();
        let seat = self.settled_seat()?;
        let mut claims = Vec::new();
        for (index, quota) in quotas.iter().enumerate() {
            claims.extend(quota.claims(&seat.replica, is_leaving).into_iter().map(|claim| (claim, index)));
        }
        let mut satisfied = vec![true; quotas.len()];
        if claims.is_empty() {
            return Ok(satisfied);
        }
        // The accounts are sorted, so that two statements cannot deadlock.
        claims.sort_by(|((a, _), _), ((b, _), _)| a.cmp(b));
        let (claims, owners): (Vec<_>, Vec<_>) = claims.into_iter().unzip();
        let leases = self.check(&seat, self.database.lease(&seat, round, &claims).await)?;
        self.accept(&seat, || {
            for (((account, claim), index), lease) in claims.iter().zip(owners).zip(leases) {
                satisfied[index] &=
                    quotas[index].settle(account, claim, lease.granted, lease.spent_elsewhere);
            }
            satisfied
        })
    }

    fn next_round(&self) -> u64 {
        self.lease_round.fetch_add(1, Ordering::Relaxed)
    }
}
