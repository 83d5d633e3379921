//! What the log says that `state/` should hold, for a start that finds some of it deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::audit::read::{ActionKind, Entry, EventKind, ReadError, Reader, Signatures, Sources, first_line};
use crate::store::RunSpec;
use crate::wire::RunId;

/// Spending is saved each second, so a log that went on this long after some shows that it was saved.
const SURELY_SAVED: SignedDuration = SignedDuration::from_secs(5);

/// A started run, as its log tells it.
#[derive(Default)]
pub struct LoggedRun {
    /// The run's spec and environment. The spec has a token that nobody holds, since the log keeps nothing of
    /// the real one.
    pub start: Option<(RunSpec, Arc<str>)>,
    /// This is the `why` of the last record, if that is a `run_end`.
    ended: Option<String>,
    first_spending: Option<Timestamp>,
    last: Timestamp,
}

impl LoggedRun {
    pub fn read(files: &[PathBuf], run: &RunId) -> Result<Self, ReadError> {
        let mut logged = Self::default();
        Sources::find(files)?
            .read_all(Reader::new(None, Signatures::Ignore), |entry| logged.add(entry, run))?;
        Ok(logged)
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        let goes_on = self.ended.as_ref().is_none_or(|why| why == "shutdown");
        goes_on && self.start.as_ref().is_some_and(|(spec, _)| Some(now) < spec.expires)
    }

    pub fn saved_its_spending(&self) -> bool {
        let was_saved = |first| self.ended.is_some() || self.last.duration_since(first) > SURELY_SAVED;
        self.first_spending.is_some_and(was_saved)
    }

    fn add(&mut self, entry: &Entry<'_>, run: &RunId) {
        let record = entry.record;
        self.last = record.time;
        self.ended = (record.event == EventKind::RunEnd).then(|| entry.fields().text("why")).flatten();
        if record.bytes_up > 0 || record.bytes_down > 0 {
            self.first_spending.get_or_insert(record.time);
        }
        if record.seq == 1 && self.start.is_none() {
            let fields = entry.fields();
            let spec = fields.get("expires").map(|expires| RunSpec {
                started: record.time,
                expires: Some(expires),
                client: fields.get("client"),
                labels: fields.get("labels").unwrap_or_default(),
                ..RunSpec::new(run.clone())
            });
            self.start = spec.zip(fields.get("env"));
        }
    }
}

/// Whether the log that begins in this file is of a started run that may be live, or that holds an address.
pub fn needs_state(oldest: &Path) -> bool {
    #[derive(Deserialize)]
    struct Start<'a> {
        kind: &'a str,
        expires: Timestamp,
        client: Option<IpAddr>,
    }
    let line = first_line(oldest).unwrap_or_default();
    serde_json::from_slice::<Start<'_>>(&line).is_ok_and(|start| {
        start.kind == "run" && (start.client.is_some() || crate::audit::now() < start.expires)
    })
}

/// Finds the environments whose last record is a suspension. Returns `None` if the log cannot tell, because
/// it holds no process's start, which is where standing suspensions are repeated.
pub fn suspensions(folder: &Path) -> Result<Option<BTreeSet<Arc<str>>>, ReadError> {
    let mut latest = BTreeMap::<Arc<str>, (Timestamp, bool)>::new();
    let mut has_start = false;
    Sources::find(&[folder.to_owned()])?.read_all(Reader::new(None, Signatures::Ignore), |entry| {
        let record = entry.record;
        has_start |= record.event == EventKind::RunStart && record.env.is_none();
        let Some(env) = record.env.as_deref() else { return };
        let suspended = match record.action {
            ActionKind::EnvSuspend | ActionKind::EnvStillSuspended => true,
            ActionKind::EnvResume => false,
            _ => return,
        };
        let known = latest.entry(env.into()).or_insert((record.time, suspended));
        *known = (record.time, suspended).max(*known);
    })?;
    let suspended: BTreeSet<_> = latest.into_iter().filter(|(_, (_, is))| *is).map(|(env, _)| env).collect();
    Ok((has_start || !suspended.is_empty()).then_some(suspended))
}
