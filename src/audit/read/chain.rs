//! Follows one hash chain, line by line, up to the first thing that is wrong with it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;
use serde::Serialize;

use super::fault::{Break, Fault, FaultKind};
use super::link::Link;
use super::{ActionKind, Entry, EventKind, Place, Record};
use crate::audit::keys::PublicKey;
use crate::audit::record::{Gap, HeadCheck, ListedChain};

/// A seal follows within a second. One that is this late has been missed.
const SEAL_OVERDUE_SECONDS: i64 = 5;
/// A jump of the clock or a stalled disk can each explain one missed seal, but not this many in a row.
const MAX_MISSED_SEALS: u32 = 3;

/// Which signatures to check.
#[derive(Clone, Debug, Default)]
pub enum Signatures {
    Ignore,
    /// Signatures are checked against the key that the log names. That shows accidents only: a forger would
    /// name their own.
    #[default]
    AsNamed,
    /// Every chain must be signed by one of these keys.
    Require(Vec<PublicKey>),
}

/// What the lines that were read show of one chain.
#[derive(Debug, Default, Serialize)]
pub struct ChainReport {
    pub run: String,
    #[serde(rename = "chain")]
    pub id: String,
    pub records: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    #[serde(flatten)]
    pub start: Option<Start>,
    /// This is the `why` of the chain's `run_end`, and `None` while the chain is open.
    pub ended: Option<String>,
    /// How many records, from the first, a valid signature covers.
    pub signed: u64,
    /// How often a later process took the chain up after a crash.
    pub restarts: u64,
    /// How many records had no signature when a later process took the chain up and signed them.
    pub adopted: u64,
    /// This is set if the chain's first lines were removed by a `prune` record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned: Option<PrunedStart>,
    /// Another program cut or added to the file while it was being written.
    #[serde(skip)]
    pub(super) altered: bool,
    /// This is how the chain's first start found the run's head file. It is `None` if the log does not say.
    #[serde(skip)]
    pub(super) head_check: Option<HeadCheck>,
    /// A later process took the chain up with nothing signed to show that it had not been ended.
    #[serde(skip)]
    pub(super) doubtful_restart: bool,
    /// This is set if this chain is a `prune` record.
    #[serde(skip)]
    pub(super) prune: Option<Box<PrunedSegments>>,
    /// This is set if this chain is the list of its run's other chains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lists: Option<Vec<ListedChain>>,
    /// This is set if that list may be incomplete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    /// At some time the sandbox could have dropped its token and still been served.
    pub tokenless: bool,
    /// The hash of its last sound line, in hex.
    #[serde(rename = "head", serialize_with = "serialize_head")]
    pub(super) head: Option<Link>,
    #[serde(skip)]
    key: Option<PublicKey>,
    #[serde(skip)]
    unsealed: Option<Unsealed>,
    #[serde(skip)]
    trouble: Option<Box<Trouble>>,
}

/// Where what is left of a pruned chain begins.
#[derive(Debug, Serialize)]
pub struct PrunedStart {
    pub from_seq: u64,
}

/// What a `prune` record says of the segments that it removed.
#[derive(Debug)]
pub(super) struct PrunedSegments {
    pub last: Option<String>,
    pub unverified: bool,
    chain_key: Option<String>,
}

/// What `run_start` says.
#[derive(Debug, Serialize)]
pub struct Start {
    pub kind: Option<String>,
    pub key: Option<String>,
    pub previous: Option<String>,
    /// This names the replica that wrote the chain, if it was written to a store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    #[serde(skip)]
    pub(super) place: Place,
}

/// The lines since the last valid signature.
#[derive(Debug)]
struct Unsealed {
    first: Place,
    waiting_since: Timestamp,
    missed: u32,
}

#[derive(Debug)]
enum Trouble {
    /// A link is broken, and the lines that follow will tell what happened.
    Break(Box<Break>),
    Found(Fault),
}

impl ChainReport {
    pub(super) fn new(record: &Record<'_>) -> Self {
        let run = record.run.to_string();
        let id = record.chain.to_string();
        Self { run, id, first: record.time, last: record.time, ..Self::default() }
    }

    pub fn head_hex(&self) -> Option<String> {
        self.head.as_ref().map(|head| hex::encode(head.hash))
    }

    /// The first thing that is wrong with the lines that are there.
    pub fn fault(&self) -> Option<Fault> {
        let fault = match (self.trouble.as_deref(), &self.unsealed) {
            (Some(Trouble::Break(broken)), _) => broken.explain(),
            (Some(Trouble::Found(fault)), _) => fault.clone(),
            (None, Some(unsealed)) if unsealed.missed >= MAX_MISSED_SEALS => Fault::new(
                FaultKind::Unsigned,
                &unsealed.first,
                "the seals are missing from here on, though outgate writes one within a second of any record",
            ),
            (None, _) => return None,
        };
        Some(fault.in_chain(&self.run, &self.id))
    }

    /// Takes the chain up at `first`, which follows the last line that `prune` removed.
    pub(super) fn resume(&mut self, prune: &Self, first: &Link, keys: &Signatures) {
        let (Some(removed), Some(start), Some(hash), 2..) =
            (&prune.prune, &prune.start, first.prev, first.seq)
        else {
            return;
        };
        if prune.run != self.run {
            return;
        }
        let key = removed.chain_key.clone().or_else(|| start.key.clone());
        self.key = key.as_deref().and_then(PublicKey::from_base64);
        self.start = Some(Start {
            kind: start.kind.clone(),
            key,
            previous: None,
            replica: None,
            place: first.place.clone(),
        });
        self.head = Some(Link { place: start.place.clone(), seq: first.seq - 1, prev: None, hash });
        self.pruned = Some(PrunedStart { from_seq: first.seq });
        self.tokenless = prune.tokenless;
        if let Signatures::Require(trusted) = keys {
            self.trouble = check_key(self.key, trusted, &first.place).err().map(Trouble::Found).map(Box::new);
        }
    }

    /// Takes the chain's next line. `damage` is the latest line of the input that could not be read.
    pub(super) fn push(&mut self, entry: &Entry<'_>, link: Link, keys: &Signatures, damage: Option<&Place>) {
        let record = entry.record;
        let was_ended = self.ended.is_some();
        self.describe(entry, &link.place);

        match self.trouble.as_deref_mut() {
            Some(Trouble::Break(broken)) => return broken.observe(link),
            Some(Trouble::Found(_)) => return,
            None => {}
        }
        if !link.follows(self.head.as_ref()) {
            let before_is_signed = self.head.is_some() && self.signed + 1 == self.records;
            let broken = Break::new(self.head.clone(), before_is_signed, link, damage);
            self.trouble = Some(Box::new(Trouble::Break(Box::new(broken))));
            return;
        }
        let checked = if was_ended {
            Err(Fault::new(FaultKind::Inserted, &link.place, "nothing may follow run_end"))
        } else if (record.seq == 1) != (record.event == EventKind::RunStart || entry.stands_alone()) {
            Err(Fault::new(FaultKind::Edited, &link.place, "run_start must be a chain's first line only"))
        } else {
            self.check_signature(entry, &link.place, keys)
        };
        match checked {
            Ok(()) => self.head = Some(link),
            Err(fault) => self.trouble = Some(Box::new(Trouble::Found(fault))),
        }
    }

    /// Notes what the record says of the chain.
    fn describe(&mut self, entry: &Entry<'_>, place: &Place) {
        let record = entry.record;
        self.records += 1;
        self.first = self.first.min(record.time);
        self.last = self.last.max(record.time);
        self.tokenless |= record.tokenless;
        if !matches!(record.event, EventKind::RunStart | EventKind::Control | EventKind::RunEnd) {
            return;
        }
        let fields = entry.fields();
        if record.event == EventKind::RunStart || entry.stands_alone() {
            self.head_check = fields.get("head_file");
            self.start.get_or_insert_with(|| Start {
                kind: fields.text("kind"),
                key: fields.text("key"),
                previous: fields.text("previous"),
                replica: fields.text("replica"),
                place: place.clone(),
            });
        }
        match (record.event, record.action) {
            (EventKind::RunEnd, _) => self.ended = Some(fields.text("why").unwrap_or_default()),
            (_, ActionKind::Restart) => {
                self.restarts += 1;
                let matched = fields.get("head_file") == Some(HeadCheck::Matched);
                self.doubtful_restart |= self.signed == 0 || (self.head_check.is_some() && !matched);
                self.adopted += if self.key.is_some() { self.records - 1 - self.signed } else { 0 };
            }
            (_, ActionKind::LogAltered) => self.altered = true,
            _ if entry.is_chain_list() => {
                self.ended = Some(fields.text("why").unwrap_or_default());
                self.lists = Some(fields.get("chains").unwrap_or_default());
                self.gap = fields.get("gap");
            }
            _ if entry.is_prune() => {
                self.ended = Some("pruned".into());
                self.prune = Some(Box::new(PrunedSegments {
                    last: fields.text("last"),
                    unverified: fields.get("unverified").unwrap_or(false),
                    chain_key: fields.text("chain_key"),
                }));
            }
            _ => {}
        }
    }

    fn check_signature(&mut self, entry: &Entry<'_>, place: &Place, keys: &Signatures) -> Result<(), Fault> {
        if matches!(keys, Signatures::Ignore) {
            return Ok(());
        }
        if entry.names_key() {
            self.key = entry.fields().text("key").and_then(|key| PublicKey::from_base64(&key));
            self.unsealed = None;
            if let Signatures::Require(trusted) = keys {
                check_key(self.key, trusted, place)?;
            }
        }
        let Some(key) = self.key else { return Ok(()) };
        let record = entry.record;
        if !matches!(record.event, EventKind::Seal | EventKind::RunEnd) && !entry.stands_alone() {
            let start = || Unsealed { first: place.clone(), waiting_since: record.time, missed: 0 };
            self.unsealed.get_or_insert_with(start).extend(record.time);
            return Ok(());
        }

        let Some((message, signature)) = split_signature(entry.line) else {
            return Err(Fault::new(FaultKind::Unsigned, place, "its signature is missing or malformed"));
        };
        if !key.verifies(message.as_bytes(), &signature) {
            let mut message = "the signature does not match: this line was edited".to_owned();
            if let Some(unsealed) = &self.unsealed {
                message += &format!(", or the chain was rewritten at or after {}", unsealed.first);
            }
            return Err(Fault::new(FaultKind::BadSignature, place, message));
        }
        self.signed = self.records;
        self.unsealed = None;
        Ok(())
    }
}

impl Unsealed {
    fn extend(&mut self, time: Timestamp) {
        if time.as_second() - self.waiting_since.as_second() > SEAL_OVERDUE_SECONDS {
            self.waiting_since = time;
            self.missed += 1;
        }
    }
}

fn check_key(named: Option<PublicKey>, trusted: &[PublicKey], place: &Place) -> Result<(), Fault> {
    let Some(key) = named else {
        let message = "a key was given, but the chain names none: it was written without one, or stripped";
        return Err(Fault::new(FaultKind::Unsigned, place, message));
    };
    if !trusted.contains(&key) {
        let message = format!("the chain names the key {key}, which is not a key that was given");
        return Err(Fault::new(FaultKind::WrongKey, place, message));
    }
    Ok(())
}

/// Splits a line into the text that was signed, which lacks the last field, and the signature in that field.
fn split_signature(line: &str) -> Option<(String, Vec<u8>)> {
    let (rest, signature) = line.strip_suffix("\"}")?.rsplit_once(",\"sig\":\"")?;
    Some((format!("{rest}}}"), BASE64.decode(signature).ok()?))
}

fn serialize_head<S: serde::Serializer>(head: &Option<Link>, serializer: S) -> Result<S::Ok, S::Error> {
    head.as_ref().map(|head| hex::encode(head.hash)).serialize(serializer)
}
