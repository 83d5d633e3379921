//! A record as it is read. `docs/reference/log-format.md` describes the fields.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Text;
use crate::audit::RECORD_START;
use crate::audit::event::{ActionKind, EventKind};
use crate::wire::{Reason, Verdict};

/// The fields of every record, and those of traffic. Nearly all lines are traffic, so these are
/// parsed in one pass with no allocation; [`Fields`] has the rest.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    pub v: u64,
    pub time: Timestamp,
    pub run: Text<'a>,
    pub chain: Text<'a>,
    pub seq: u64,
    pub event: EventKind,
    pub prev: Text<'a>,

    #[serde(default)]
    pub action: ActionKind,
    pub id: Option<u64>,
    pub env: Option<Text<'a>>,
    pub phase: Option<Text<'a>>,
    pub client: Option<Text<'a>>,
    pub method: Option<Text<'a>>,
    pub host: Option<Text<'a>>,
    pub port: Option<u16>,
    pub verdict: Option<Verdict>,
    /// The reason is kept as text, since a later version may have more codes.
    pub reason: Option<Text<'a>>,
    pub rule: Option<Text<'a>>,
    pub pattern: Option<Text<'a>>,
    pub address: Option<Text<'a>>,
    /// This is false if the address was left to a parent proxy.
    pub guarded: Option<bool>,
    pub via: Option<Text<'a>>,
    pub protocol: Option<Text<'a>>,
    #[serde(default)]
    pub ech: bool,
    #[serde(default)]
    pub inspected: bool,
    #[serde(default)]
    pub brokered: bool,
    pub would_deny: Option<Text<'a>>,
    pub offered: Option<Text<'a>>,
    pub limit: Option<Text<'a>>,
    pub policy: Option<Text<'a>>,
    #[serde(default)]
    pub bytes_up: u64,
    #[serde(default)]
    pub bytes_down: u64,
    pub duration_ms: Option<u64>,
    pub purl: Option<Text<'a>>,
    pub sha256: Option<Text<'a>>,
    /// A package file was broken off or resumed, so it has no `sha256`.
    #[serde(default)]
    pub partial: bool,
    /// This counts the versions or files that were taken out of a listing.
    #[serde(default)]
    pub withheld: u64,
    /// The registry gave no dates, so the default cut-off was not enforced.
    #[serde(default)]
    pub undated: bool,
    #[serde(default)]
    pub count: u64,
    /// A `suppressed` record counts the repeats of one decision.
    #[serde(default)]
    pub repeated: bool,
    #[serde(default)]
    pub tokenless: bool,
}

/// One record, with its own bytes.
pub struct Entry<'a> {
    pub record: &'a Record<'a>,
    /// The line as outgate wrote it: no prefix and no line end.
    pub line: &'a str,
    /// Numbers the chains of one reading. With `record.id` it names a request.
    pub chain: usize,
}

/// Every field of a record, each parsed only when it is asked for.
#[derive(Default)]
pub struct Fields<'a>(BTreeMap<Text<'a>, &'a RawValue>);

/// The start of a record, which says where it belongs even if the rest is missing.
#[derive(Clone, Debug, Deserialize)]
pub struct Stamp {
    pub time: Timestamp,
    pub run: String,
    pub chain: String,
    pub seq: u64,
}

impl<'a> Record<'a> {
    pub fn parse(line: &'a str) -> Result<Self, serde_json::Error> {
        serde_json::from_str(line).or_else(|error| Self::envelope(line).ok_or(error))
    }

    /// Parses `reason`, if this version knows the code.
    pub fn code(&self) -> Option<Reason> {
        self.reason.as_ref()?.parse().ok()
    }

    /// Whether it tells of an SRV, TXT or MX question that went to DNS.
    pub fn is_lookup(&self) -> bool {
        self.event == EventKind::Control && self.action == ActionKind::DnsQuery
    }

    /// Whether it decides a request that outgate made itself, to date or name a package.
    pub fn is_by_outgate(&self) -> bool {
        self.via.as_deref() == Some("outgate")
    }

    /// Gives `verdict`, or the one that goes without saying for this kind of record.
    pub fn implied_verdict(&self) -> Option<Verdict> {
        match self.event {
            EventKind::Suppressed => Some(Verdict::Deny),
            _ if self.is_lookup() => Some(Verdict::Allow),
            _ => self.verdict,
        }
    }

    /// Parses only the fields that every record has, since an event that is not traffic may use one of
    /// traffic's field names for something else.
    fn envelope(line: &'a str) -> Option<Self> {
        let fields = Fields::parse(line);
        let event = fields.get("event")?;
        if matches!(
            event,
            EventKind::Decision | EventKind::Progress | EventKind::Close | EventKind::Suppressed
        ) {
            return None;
        }
        Some(Self {
            v: fields.get("v")?,
            time: fields.get("time")?,
            run: fields.get("run")?,
            chain: fields.get("chain")?,
            seq: fields.get("seq")?,
            event,
            prev: fields.get("prev")?,
            action: fields.get("action").unwrap_or_default(),
            env: fields.get("env"),
            tokenless: fields.get("tokenless").unwrap_or(false),
            ..Self::default()
        })
    }
}

impl<'a> Entry<'a> {
    /// The fields that [`Record`] leaves out. This parses the line again.
    pub fn fields(&self) -> Fields<'a> {
        Fields::parse(self.line)
    }

    /// Tells whether this is a `prune` record, which is a chain of one line.
    pub fn is_prune(&self) -> bool {
        self.record.seq == 1
            && self.record.event == EventKind::Control
            && self.record.action == ActionKind::Prune
    }

    /// Tells whether this is the list of chains that ends a run in a store. That list is itself a chain of
    /// one line.
    pub fn is_chain_list(&self) -> bool {
        self.record.seq == 1
            && self.record.event == EventKind::Control
            && self.record.action == ActionKind::ChainList
    }

    /// Whether it is a whole chain, and so is signed itself.
    pub fn stands_alone(&self) -> bool {
        self.is_prune() || self.is_chain_list()
    }

    /// Whether nothing more of its run is to come, unless another start or replica takes the run up.
    pub fn ends_its_run(&self) -> bool {
        self.record.event == EventKind::RunEnd || self.is_chain_list()
    }

    /// Whether the record says which key signs from here on, or that none does.
    pub fn names_key(&self) -> bool {
        self.record.event == EventKind::RunStart
            || self.record.action == ActionKind::Restart
            || self.stands_alone()
    }
}

impl<'a> Fields<'a> {
    pub(super) fn parse(line: &'a str) -> Self {
        Self(serde_json::from_str(line).unwrap_or_default())
    }

    /// Parses one field. Returns `None` if it is missing or is not a `T`.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get::<Text<'a>>(name).map(|text| text.to_string())
    }

    /// The event's own fields, by name, as JSON.
    pub fn own(&self) -> impl Iterator<Item = (&str, &'a str)> {
        const ENVELOPE: [&str; 8] = ["v", "time", "run", "chain", "seq", "event", "prev", "sig"];
        self.0.iter().map(|(name, value)| (&**name, value.get())).filter(|(name, _)| !ENVELOPE.contains(name))
    }
}

impl Stamp {
    /// Reads the start of a record. `line` may have a prefix, and may end anywhere after `"event"`.
    pub fn peek(line: &[u8]) -> Option<Self> {
        let line = line.get(memchr::memmem::find(line, RECORD_START)?..)?;
        let head = line.get(..memchr::memmem::find(line, b",\"event\"")?)?;
        serde_json::from_slice(&[head, b"}"].concat()).ok()
    }
}
