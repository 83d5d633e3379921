//! The accounts of client addresses, which start afresh each day, UTC.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::RwLock;

use super::Account;
use crate::audit::Chain;
use crate::store::{Owner, Store, Usage};

/// Further addresses share one account until the day ends. Forgetting one would give back its budgets.
const MAX_ADDRESSES: usize = 65_536;
/// The shared account is stored under an address that no client has.
const SHARED: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

pub struct Clients {
    accounts: RwLock<HashMap<IpAddr, Arc<Account>>>,
    shared: Arc<Account>,
    /// This stays set for the rest of the day once an address has had to share. After a restart there may be
    /// room again, and an account of its own would give that address new budgets.
    full: AtomicBool,
    store: Arc<dyn Store>,
}

impl Clients {
    /// `stored` is what a log folder holds of each address.
    pub fn restore(store: Arc<dyn Store>, stored: Vec<(IpAddr, Usage)>) -> Self {
        let mut stored: HashMap<_, _> = stored.into_iter().collect();
        for (address, _) in stored.extract_if(|_, spent| spent.day < today().day) {
            store.forget(Owner::Client(address));
        }
        let account = |address, spent| Account::new(store.quota(Owner::Client(address), spent));
        let shared = stored.remove(&SHARED);
        let full = shared.as_ref().is_some_and(|spent| *spent != today());
        let accounts = stored.into_iter().map(|(address, spent)| (address, account(address, spent)));
        let clients = Self {
            accounts: RwLock::new(accounts.collect()),
            shared: account(SHARED, shared.unwrap_or_else(today)),
            full: AtomicBool::new(false),
            store,
        };
        if full {
            clients.report_full();
        }
        clients
    }

    /// Whether new addresses share one account.
    pub fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    pub fn account(&self, address: IpAddr) -> Arc<Account> {
        if let Some(account) = self.accounts.read().get(&address) {
            return account.clone();
        }
        if self.is_full() {
            return self.shared.clone();
        }
        let mut accounts = self.accounts.write();
        if accounts.len() >= MAX_ADDRESSES && !accounts.contains_key(&address) {
            self.report_full();
            return self.shared.clone();
        }

        accounts
            .entry(address)
            .or_insert_with(|| Account::new(self.store.quota(Owner::Client(address), today())))
            .clone()
    }

    /// Flushes each account into the process's `chain`, and resets the accounts when a new day begins. Call
    /// it once a second.
    pub fn flush(&self, chain: &Chain, now: Timestamp) {
        let today = day(now);
        let accounts: Vec<_> =
            self.accounts.read().iter().map(|(&address, account)| (address, account.clone())).collect();
        for (address, account) in accounts {
            account.flush(chain, Some(address));
            if account.quota.begin_day(today) {
                drop(account);
                self.forget_if_unused(address);
            }
        }
        self.shared.flush(chain, None);
        if self.shared.quota.begin_day(today) {
            self.full.store(false, Ordering::Relaxed);
        }
    }

    fn report_full(&self) {
        if !self.full.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the table of {MAX_ADDRESSES} client addresses is full, so further addresses share one set \
                 of limits and budgets until midnight UTC; give sandboxes runs of their own"
            );
        }
    }

    fn forget_if_unused(&self, address: IpAddr) {
        let mut accounts = self.accounts.write();
        if accounts.get(&address).is_some_and(|account| Arc::strong_count(account) == 1) {
            accounts.remove(&address);
            self.store.forget(Owner::Client(address));
        }
    }
}

fn today() -> Usage {
    Usage { day: Some(day(crate::audit::now())), ..Usage::default() }
}

fn day(time: Timestamp) -> i64 {
    time.as_second().div_euclid(24 * 60 * 60)
}
