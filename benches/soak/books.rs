//! What the log says happened, read without outgate's own reader.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;

#[derive(Default)]
pub struct Books {
    /// By reason, with the refusals that were only counted.
    pub decisions: BTreeMap<String, u64>,
    pub closes: BTreeMap<String, u64>,
    /// Sums over the `close` records, and over the totals of `run_end`.
    pub closed: Bytes,
    pub totals: Bytes,
    /// For each chain and id, its allows less its closes, where that is not zero.
    pub unmatched: HashMap<(String, u64), i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Bytes {
    pub bytes_up: u64,
    pub bytes_down: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record<'a> {
    chain: &'a str,
    event: &'a str,
    id: u64,
    count: u64,
    verdict: &'a str,
    reason: &'a str,
    bytes_up: u64,
    bytes_down: u64,
    totals: Bytes,
}

impl Books {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut books = Self::default();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "jsonl") {
                for line in BufReader::new(File::open(path)?).lines() {
                    books.add(&serde_json::from_str(&line?)?);
                }
            }
        }
        Ok(books)
    }

    fn add(&mut self, record: &Record<'_>) {
        match record.event {
            "decision" => {
                *self.decisions.entry(record.reason.into()).or_default() += 1;
                self.pair(record, i32::from(record.verdict == "allow"));
            }
            "suppressed" => *self.decisions.entry(record.reason.into()).or_default() += record.count,
            "close" => {
                *self.closes.entry(record.reason.into()).or_default() += 1;
                self.pair(record, -1);
                self.closed.bytes_up += record.bytes_up;
                self.closed.bytes_down += record.bytes_down;
            }
            "run_end" => {
                self.totals.bytes_up += record.totals.bytes_up;
                self.totals.bytes_down += record.totals.bytes_down;
            }
            _ => {}
        }
    }

    fn pair(&mut self, record: &Record<'_>, change: i32) {
        let key = (record.chain.to_owned(), record.id);
        let balance = self.unmatched.remove(&key).unwrap_or(0) + change;
        if balance != 0 {
            self.unmatched.insert(key, balance);
        }
    }
}
