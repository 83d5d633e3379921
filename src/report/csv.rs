//! The CSV export: a row for each request, with its bytes and its end, and for each DNS look-up.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use crate::audit::read::{Entry, EventKind, Record, Text};
use crate::wire::Verdict;

/// Rows wait for an earlier request's `close`, to stay in order. Past this many, that request gives
/// way and is written when it ends.
const MAX_WAITING: usize = 20_000;

const HEADER: [&str; 30] = [
    "seq",
    "time",
    "run",
    "env",
    "client",
    "method",
    "host",
    "port",
    "verdict",
    "reason",
    "rule",
    "address",
    "protocol",
    "inspected",
    "would_deny",
    "offered",
    "limit",
    "policy",
    "chain",
    "requests",
    "bytes_up",
    "bytes_down",
    "duration_ms",
    "ended",
    "via",
    "purl",
    "sha256",
    "partial",
    "withheld",
    "undated",
];

/// The `ended` of a request that has no `close`.
const NOT_CLOSED: &str = "not closed; bytes are at least these";

/// The `address` of a request whose name a parent proxy resolved.
const UNGUARDED: &str = "left to the parent";

pub struct Export<W: Write> {
    out: csv::Writer<W>,
    rows: u64,
    /// The rows are keyed by their number.
    waiting: BTreeMap<u64, Row>,
    overtaken: BTreeMap<u64, Row>,
    /// The row number of each request that has no `close` yet.
    open: HashMap<(usize, u64), u64>,
}

struct Row {
    cells: csv::StringRecord,
    /// The next four cells, which `progress` and `close` fill.
    outcome: [String; 4],
    via: String,
    /// The last cells, which the `close` of a request to a registry fills.
    package: [String; 5],
    done: bool,
}

impl<W: Write> Export<W> {
    pub fn new(out: W) -> Self {
        let out = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(out);
        Self { out, rows: 0, waiting: BTreeMap::new(), overtaken: BTreeMap::new(), open: HashMap::new() }
    }

    pub fn add(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        let record = entry.record;
        let request = (entry.chain, record.id.unwrap_or(0));
        let number = match (record.event, self.open.get(&request)) {
            (EventKind::Progress | EventKind::Close, Some(&number)) => number,
            // A `progress` or `close` whose decision is not in the input still gets a row, for its bytes.
            (EventKind::Decision | EventKind::Suppressed | EventKind::Progress | EventKind::Close, _) => {
                self.push(entry, request)?
            }
            _ if record.is_lookup() => self.push(entry, request)?,
            _ => return Ok(()),
        };
        if let Some(row) = self.waiting.get_mut(&number).or_else(|| self.overtaken.get_mut(&number)) {
            row.update(record);
        }
        if record.event == EventKind::Close {
            self.open.remove(&request);
            self.overtaken.remove(&number).map_or(Ok(()), |row| self.write(&row))?;
        }
        loop {
            let crowded = self.waiting.len() > MAX_WAITING;
            let first = self.waiting.first_entry().filter(|first| first.get().done || crowded);
            match first.map(|first| first.remove_entry()) {
                Some((_, row)) if row.done => self.write(&row)?,
                Some((number, row)) => _ = self.overtaken.insert(number, row),
                None => return Ok(()),
            }
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.rows == 0 {
            self.write_header()?;
        }
        self.overtaken.append(&mut self.waiting);
        std::mem::take(&mut self.overtaken).values().try_for_each(|row| self.write(row))?;
        self.out.flush()
    }

    fn push(&mut self, entry: &Entry<'_>, request: (usize, u64)) -> io::Result<u64> {
        if self.rows == 0 {
            self.write_header()?;
        }
        self.rows += 1;
        let row = Row::new(entry);
        if !row.done {
            self.open.insert(request, self.rows);
        }
        self.waiting.insert(self.rows, row);
        Ok(self.rows)
    }

    /// Without a byte-order mark, Excel takes UTF-8 for the local code page.
    fn write_header(&mut self) -> io::Result<()> {
        self.out.write_field(format!("\u{feff}{}", HEADER[0])).map_err(io_error)?;
        self.out.write_record(&HEADER[1..]).map_err(io_error)
    }

    fn write(&mut self, row: &Row) -> io::Result<()> {
        let rest = row.outcome.iter().chain([&row.via]).chain(&row.package);
        self.out.write_record(row.cells.iter().chain(rest.map(String::as_str))).map_err(io_error)
    }
}

impl Row {
    fn new(entry: &Entry<'_>) -> Self {
        let record = entry.record;
        let is_lookup = record.is_lookup();
        let (verdict, requests) = match record.event {
            EventKind::Decision => (record.verdict, 1),
            EventKind::Suppressed => (Some(Verdict::Deny), record.count),
            _ => (Some(Verdict::Allow), 0),
        };
        let cells = [
            record.seq.to_string(),
            inert(&format!("{:.6}", record.time)).into_owned(),
            inert(&record.run).into_owned(),
            text(&record.env),
            text(&record.client),
            if is_lookup { text(&entry.fields().get("type")) } else { text(&record.method) },
            text(&record.host),
            record.port.filter(|_| !is_lookup).map(|port| port.to_string()).unwrap_or_default(),
            verdict.map_or("", Verdict::as_str).to_owned(),
            if record.event == EventKind::Close { String::new() } else { text(&record.reason) },
            text(&record.rule),
            if record.guarded == Some(false) { UNGUARDED.into() } else { text(&record.address) },
            if is_lookup { "dns".into() } else { text(&record.protocol) },
            flag(record.inspected),
            text(&record.would_deny),
            text(&record.offered),
            text(&record.limit),
            hex(record.policy.as_deref()),
            hex(Some(&record.chain)),
            requests.to_string(),
        ];
        let done = is_lookup || verdict != Some(Verdict::Allow);
        let outcome = if done { [""; 4] } else { ["0", "0", "", NOT_CLOSED] };
        Self {
            cells: cells.iter().collect(),
            outcome: outcome.map(str::to_owned),
            via: text(&record.via),
            package: Default::default(),
            done,
        }
    }

    fn update(&mut self, record: &Record<'_>) {
        let [up, down, duration, ended] = &mut self.outcome;
        if matches!(record.event, EventKind::Progress | EventKind::Close) {
            *up = record.bytes_up.to_string();
            *down = record.bytes_down.to_string();
        }
        if record.event == EventKind::Close {
            *duration = record.duration_ms.map(|ms| ms.to_string()).unwrap_or_default();
            *ended = inert(&super::summary::reason_and_limit(record)).into_owned();
            self.package = [
                text(&record.purl),
                hex(record.sha256.as_deref()),
                flag(record.partial),
                if record.withheld > 0 { record.withheld.to_string() } else { String::new() },
                flag(record.undated),
            ];
            self.done = true;
        }
    }
}

fn text(text: &Option<Text<'_>>) -> String {
    inert(text.as_deref().unwrap_or("")).into_owned()
}

/// Hex such as 12e45678 would be read as a number.
fn hex(hex: Option<&str>) -> String {
    hex.map(|hex| format!("#{}", inert(hex))).unwrap_or_default()
}

fn flag(is_set: bool) -> String {
    if is_set { "yes" } else { "" }.to_owned()
}

/// Puts an apostrophe wherever a formula could begin: a valid host may start with `-`. That includes
/// after each `;`, which starts a new cell in many locales.
fn inert(text: &str) -> Cow<'_, str> {
    let is_safe = |part: &str| part.chars().next().is_none_or(|c| c.is_alphanumeric() || "[:/._".contains(c));
    if text.split(';').all(is_safe) {
        return text.into();
    }
    let parts = text.split(';').map(|part| if is_safe(part) { part.to_owned() } else { format!("'{part}") });
    parts.collect::<Vec<_>>().join(";").into()
}

/// Keeps the kind of the error, so that a closed pipe is still known as one.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
