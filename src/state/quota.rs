//! What an account has spent, held against its budgets to the byte.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Poll, ready};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::store::{self, StoreError};
use crate::net::{Direction, Moved};
use crate::policy::Limits;
use crate::wire::{Limit, Reason, Target};

/// Spending is saved each time that it grows by this share of a budget, and no one transfer is
/// larger than that or than `LEAST_TRANSFER`. So a crash gives back at most 1% and 4 KiB.
const SAVES_PER_BUDGET: u64 = 200;
const LEAST_TRANSFER: u64 = 4096;

pub struct Quota {
    books: Mutex<Books>,
    /// Locked while `books` is, so that the file never goes back to an older state.
    file: Option<Mutex<PathBuf>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// For a client address: the UTC day, counted from 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<i64>,
    pub up: u64,
    pub down: u64,
    pub log: u64,
    /// By the key of `upload_per_host`, so that a move or a reload resets nothing.
    pub hosts: BTreeMap<Arc<str>, u64>,
}

/// The budgets that traffic with one target counts against.
#[derive(Default)]
pub struct Budgets(Vec<Budget>);

struct Budget {
    item: Item,
    bytes: u64,
}

enum Item {
    Upload,
    Host(Arc<str>),
    Download,
}

struct Books {
    spent: Usage,
    saved: Usage,
}

impl Budgets {
    pub fn of(limits: &Limits, target: &Target) -> Self {
        let hosts = limits.upload_per_host.iter().filter(|budget| budget.covers(target));
        let hosts = hosts.map(|budget| Budget { item: Item::Host(budget.key.clone()), bytes: budget.bytes });
        let upload = limits.upload.map(|bytes| Budget { item: Item::Upload, bytes });
        let download = limits.download.map(|bytes| Budget { item: Item::Download, bytes });
        Self(upload.into_iter().chain(hosts).chain(download).collect())
    }

    fn towards(&self, direction: Direction) -> impl Iterator<Item = &Budget> {
        self.0
            .iter()
            .filter(move |budget| matches!(budget.item, Item::Download) == (direction == Direction::Down))
    }
}

impl Quota {
    pub(super) fn new(spent: Usage, file: Option<PathBuf>) -> Self {
        Self { books: Mutex::new(Books { saved: spent.clone(), spent }), file: file.map(Mutex::new) }
    }

    pub fn usage(&self) -> Usage {
        self.books.lock().spent.clone()
    }

    /// Refuses a new request once any of its budgets is used up.
    pub fn admit(&self, budgets: &Budgets) -> Result<(), Reason> {
        let used_up = budgets.0.iter().find(|budget| budget.left(&self.books.lock().spent) == 0);
        used_up.map_or(Ok(()), |budget| Err(budget.limit().into()))
    }

    /// Calls `transfer` with how many of the `wanted` bytes the budgets leave, and books what it moved.
    ///
    /// Under a budget the account's lock is held for that one non-blocking call, which is what makes
    /// the count exact across parallel tunnels.
    pub fn pass(
        &self,
        budgets: &Budgets,
        direction: Direction,
        wanted: usize,
        transfer: &mut dyn FnMut(usize) -> Moved,
    ) -> Moved {
        if budgets.towards(direction).next().is_none() {
            let moved = ready!(transfer(wanted))?;
            self.books.lock().spent.add(budgets, direction, moved as u64);
            return Poll::Ready(Ok(moved));
        }
        let mut books = self.books.lock();
        let mut room = wanted as u64;
        for budget in budgets.towards(direction) {
            self.save_if_due(&mut books, budget)?;
            let left = budget.left(&books.spent);
            if left == 0 {
                // A download that ends exactly on its budget is not over it, and only a read can tell.
                let ended = direction == Direction::Down && ready!(transfer(1))? == 0;
                return Poll::Ready(if ended { Ok(0) } else { Err(budget.limit().into()) });
            }
            room = room.min(left).min(budget.step().max(LEAST_TRANSFER));
        }
        let moved = ready!(transfer(room as usize))?;
        books.spent.add(budgets, direction, moved as u64);
        Poll::Ready(Ok(moved))
    }

    /// Books bytes that leave all at once or not at all, such as a name on its way to DNS.
    pub fn upload_whole(&self, budgets: &Budgets, bytes: u64) -> Result<(), Reason> {
        let mut books = self.books.lock();
        for budget in budgets.towards(Direction::Up) {
            self.save_if_due(&mut books, budget)?;
            if budget.left(&books.spent) < bytes {
                return Err(budget.limit().into());
            }
        }
        books.spent.add(budgets, Direction::Up, bytes);
        Ok(())
    }

    pub fn has_log_room(&self, limit: u64) -> bool {
        self.books.lock().spent.log < limit
    }

    pub fn add_log(&self, bytes: u64) {
        self.books.lock().spent.log += bytes;
    }

    /// Starts afresh if `day` is a new one, and says whether it was.
    pub(super) fn begin_day(&self, day: i64) -> bool {
        let spent = &mut self.books.lock().spent;
        let new = spent.day < Some(day);
        if new {
            *spent = Usage { day: Some(day), ..Usage::default() };
        }
        new
    }

    /// Traffic goes on meanwhile, so a slow disk holds up only the caller.
    pub(super) fn save(&self) -> Result<(), StoreError> {
        let books = self.books.lock();
        let Some(file) = self.file.as_ref().filter(|_| books.saved != books.spent) else { return Ok(()) };
        let (spent, file) = (books.spent.clone(), file.lock());
        drop(books);
        store::overwrite(&file, &spent)?;
        drop(file);
        // If a transfer has saved more since, this only brings its next save forward.
        self.books.lock().saved = spent;
        Ok(())
    }

    fn save_if_due(&self, books: &mut Books, budget: &Budget) -> Result<(), Reason> {
        let is_due = || budget.spent(&books.spent).abs_diff(budget.spent(&books.saved)) > budget.step();
        if let Some(file) = self.file.as_ref().filter(|_| is_due()) {
            // Spending that cannot be saved would come back at the next start.
            store::overwrite(&file.lock(), &books.spent).map_err(|_| Reason::LogUnavailable)?;
            books.saved.clone_from(&books.spent);
        }
        Ok(())
    }
}

impl Usage {
    fn add(&mut self, budgets: &Budgets, direction: Direction, bytes: u64) {
        match direction {
            Direction::Up => self.up += bytes,
            Direction::Down => self.down += bytes,
        }
        for budget in budgets.towards(direction) {
            if let Item::Host(key) = &budget.item {
                *self.hosts.entry(key.clone()).or_default() += bytes;
            }
        }
    }
}

impl Budget {
    fn spent(&self, spent: &Usage) -> u64 {
        match &self.item {
            Item::Upload => spent.up,
            Item::Host(key) => spent.hosts.get(key).copied().unwrap_or(0),
            Item::Download => spent.down,
        }
    }

    fn left(&self, spent: &Usage) -> u64 {
        self.bytes.saturating_sub(self.spent(spent))
    }

    fn step(&self) -> u64 {
        self.bytes / SAVES_PER_BUDGET
    }

    fn limit(&self) -> Limit {
        match self.item {
            Item::Upload => Limit::Upload,
            Item::Host(_) => Limit::UploadPerHost,
            Item::Download => Limit::Download,
        }
    }
}
