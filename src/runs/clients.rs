//! The accounts of client addresses, which start afresh each day, UTC.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;

use super::{Account, Ledger, Spent, Store, StoreError};
use crate::audit::Chain;

/// Further addresses share one account until the day ends. Forgetting one would give back its budgets.
const MAX_ADDRESSES: usize = 65_536;

pub struct Clients {
    accounts: RwLock<HashMap<IpAddr, Arc<Account>>>,
    overflow: Arc<Account>,
    /// False under `exec`, where `overflow` is the one account of the whole run.
    by_address: bool,
    store: Option<Arc<Store>>,
}

impl Clients {
    pub fn restore(store: Option<Arc<Store>>) -> Result<Self, StoreError> {
        let mut accounts = HashMap::new();
        if let Some(store) = &store {
            for (address, spent) in store.client_ledgers()? {
                let ledger = Ledger::new(spent, Some(store.client_ledger(address)));
                ledger.begin_day(day(crate::audit::now()));
                accounts.insert(address, Account::new(ledger));
            }
        }
        Ok(Self { accounts: RwLock::new(accounts), store, by_address: true, ..Self::one_for_all() })
    }

    /// For a sandbox that could otherwise get a new budget from each loopback address, and at midnight.
    pub fn one_for_all() -> Self {
        let overflow = Account::new(Ledger::new(today(), None));
        Self { accounts: RwLock::default(), overflow, by_address: false, store: None }
    }

    pub fn account(&self, address: IpAddr) -> Arc<Account> {
        if let Some(account) = self.accounts.read().get(&address) {
            return account.clone();
        }
        let mut accounts = self.accounts.write();
        if accounts.len() >= MAX_ADDRESSES || !self.by_address {
            return self.overflow.clone();
        }
        let file = self.store.as_ref().map(|store| store.client_ledger(address));
        accounts.entry(address).or_insert_with(|| Account::new(Ledger::new(today(), file))).clone()
    }

    /// Settles each account into the process's `chain`, and turns the day. Call it once a second.
    pub fn settle(&self, chain: &Chain, now: Timestamp) {
        let today = day(now);
        let accounts: Vec<_> =
            self.accounts.read().iter().map(|(&address, account)| (address, account.clone())).collect();
        for (address, account) in accounts {
            account.settle(chain, Some(address));
            if account.ledger.begin_day(today) {
                drop(account);
                self.forget_if_unused(address);
            }
        }
        self.overflow.settle(chain, None);
        if self.by_address {
            self.overflow.ledger.begin_day(today);
        }
    }

    fn forget_if_unused(&self, address: IpAddr) {
        let mut accounts = self.accounts.write();
        if accounts.get(&address).is_some_and(|account| Arc::strong_count(account) == 1) {
            accounts.remove(&address);
            if let Some(store) = &self.store {
                let _a_stale_day_is_ignored_anyway = std::fs::remove_file(store.client_ledger(address));
            }
        }
    }
}

fn today() -> Spent {
    Spent { day: Some(day(crate::audit::now())), ..Spent::default() }
}

fn day(time: Timestamp) -> i64 {
    time.as_second().div_euclid(24 * 60 * 60)
}
