//! One run's records: their order, their totals, their seals and their end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::json;

use super::file::LogFile;
use super::keys::SigningKey;
use super::record::{Decision, Suppressed, Totals, Transfer, Why};
use super::sink::Sink;
use super::{LineWriter, LogUnavailable};
use crate::wire::Verdict;

/// Short enough that, with the wait for the next tick, a seal follows within a second.
const SEAL_AFTER: Duration = Duration::from_millis(700);

pub struct Chain {
    state: Mutex<State>,
    key: Option<Arc<SigningKey>>,
    file: Option<Arc<Sink>>,
    stdout: Option<Arc<Sink>>,
    /// What `file` writes to.
    log_file: Option<Arc<LogFile>>,
    segment_limit: u64,
}

/// Where a chain stands.
pub(super) struct State {
    pub lines: LineWriter,
    pub totals: Totals,
    pub segment: u64,
    pub segment_len: u64,
    last_id: u64,
    /// Allowed requests that have no `close` yet, and holds.
    open: u64,
    unsealed_since: Option<Instant>,
    ended: bool,
    /// Another program removed, replaced or changed the file.
    disturbed: bool,
}

/// Nothing may follow a `run_end`.
#[derive(Debug)]
pub struct ChainEnded;

/// Keeps a chain from ending while a request is on its way to a decision.
pub struct Hold(Arc<Chain>);

/// A line that is queued. It is written with the next batch, or sooner through [`Chain::commit`].
#[derive(Clone, Copy)]
pub struct Receipt {
    /// The line's length, for the `log` limit.
    pub len: u64,
    file_end: u64,
    stdout_end: u64,
}

impl State {
    pub fn new(lines: LineWriter) -> Self {
        Self {
            // Each id took a line, so none so far is above the last line's number.
            last_id: lines.seq(),
            lines,
            totals: Totals::default(),
            segment: 1,
            segment_len: 0,
            open: 0,
            unsealed_since: None,
            ended: false,
            disturbed: false,
        }
    }
}

impl Hold {
    pub fn chain(&self) -> &Arc<Chain> {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.state.lock().open -= 1;
    }
}

impl Chain {
    pub(super) fn new(
        state: State,
        key: Option<Arc<SigningKey>>,
        [file, stdout]: [Option<Arc<Sink>>; 2],
        log_file: Option<Arc<LogFile>>,
        segment_limit: u64,
    ) -> Self {
        Self { state: Mutex::new(state), key, file, stdout, log_file, segment_limit }
    }

    pub fn hold(self: &Arc<Self>) -> Result<Hold, ChainEnded> {
        self.live()?.open += 1;
        Ok(Hold(self.clone()))
    }

    /// Queues a record that counts towards no total.
    pub fn append(&self, event: &'static str, fields: &impl Serialize) -> Result<Receipt, ChainEnded> {
        Ok(self.push(&mut *self.live()?, event, fields))
    }

    /// Queues a decision, and gives its id. An allowed one holds the chain open until its [`close`](Self::close).
    pub fn decide(&self, decision: &Decision<'_>) -> Result<(u64, Receipt), ChainEnded> {
        #[derive(Serialize)]
        struct Numbered<'a> {
            id: u64,
            #[serde(flatten)]
            decision: &'a Decision<'a>,
        }
        let mut state = self.live()?;
        let id = state.last_id + 1;
        let receipt = self.push(&mut state, "decision", &Numbered { id, decision });
        state.last_id = id;
        state.totals.count(decision.verdict);
        state.open += u64::from(decision.verdict == Verdict::Allow);
        Ok((id, receipt))
    }

    pub fn close(&self, transfer: &Transfer<'_>) -> Result<Receipt, ChainEnded> {
        let mut state = self.live()?;
        let receipt = self.push(&mut state, "close", transfer);
        state.open = state.open.saturating_sub(1);
        state.totals.bytes_up += transfer.bytes_up;
        state.totals.bytes_down += transfer.bytes_down;
        Ok(receipt)
    }

    pub fn suppress(&self, suppressed: &Suppressed) -> Result<Receipt, ChainEnded> {
        let mut state = self.live()?;
        let receipt = self.push(&mut state, "suppressed", suppressed);
        state.totals.suppressed += suppressed.count;
        Ok(receipt)
    }

    /// Waits until no request is open. The caller has cut them all.
    pub async fn quiet(&self) {
        while self.state.lock().open > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Writes `run_end` once the chain is [`quiet`](Self::quiet).
    pub async fn end(&self, why: Why) -> Result<Totals, LogUnavailable> {
        // If the log is failing, its disk may hang, and `run_end` must be queued all the same.
        if self.flush().await.is_ok() {
            self.check_file();
        }
        loop {
            match self.try_end(why) {
                Ok(Some((totals, _))) => return self.finish(why).await.map(|()| totals),
                Ok(None) => self.quiet().await,
                Err(ChainEnded) => return Ok(self.state.lock().totals),
            }
        }
    }

    /// Queues `run_end`, unless an allowed request is still open.
    pub fn try_end(&self, why: Why) -> Result<Option<(Totals, Receipt)>, ChainEnded> {
        let mut state = self.live()?;
        if state.open > 0 {
            return Ok(None);
        }
        state.ended = true;
        let totals = state.totals;
        let receipt =
            self.write(&mut state, "run_end", &json!({"why": why, "totals": totals}), self.key.as_deref());
        Ok(Some((totals, receipt)))
    }

    /// Waits until the line is written, and with `log.sync` until it is on the disk.
    pub async fn commit(&self, receipt: Receipt) -> Result<(), LogUnavailable> {
        // Group commit: every other task that is ready queues its line, and then one write serves all.
        tokio::task::yield_now().await;
        for (sink, end) in [(&self.file, receipt.file_end), (&self.stdout, receipt.stdout_end)] {
            if let Some(sink) = sink {
                sink.write_through(end).await?;
            }
        }
        if self.is_incomplete() { Err(LogUnavailable) } else { Ok(()) }
    }

    /// Whether another program has removed, replaced or changed the chain's file at any time until now.
    pub fn was_disturbed(&self) -> bool {
        self.check_file();
        self.is_incomplete() || self.state.lock().disturbed
    }

    /// Restores the file if it is gone, and records what was done to it. It waits for the disk.
    pub(super) fn check_file(&self) {
        for incident in self.log_file.iter().flat_map(|file| file.check()) {
            self.state.lock().disturbed = true;
            // If the chain has ended, standard error alone tells of it.
            let _ = self.append("control", &incident);
        }
    }

    /// Waits until every line so far is written.
    pub async fn flush(&self) -> Result<(), LogUnavailable> {
        for sink in [&self.file, &self.stdout].into_iter().flatten() {
            sink.write_through(sink.queue(&[])).await?;
        }
        Ok(())
    }

    /// Queues a signature, if there is a key and a record that needs one.
    pub(super) fn seal(&self) -> Option<Receipt> {
        let mut state = self.live().ok()?;
        state.unsealed_since.take()?;
        Some(self.write(&mut state, "seal", &json!({}), self.key.as_deref()))
    }

    /// Signs the records that have waited long enough, and writes the queued lines. False once there will never be more to do.
    pub(super) fn maintain(&self) -> bool {
        let (ended, unsealed_since) = {
            let state = self.state.lock();
            (state.ended, state.unsealed_since)
        };
        if unsealed_since.is_some_and(|since| since.elapsed() >= SEAL_AFTER) {
            self.seal();
        }
        let waiting = self.file.as_ref().is_some_and(Sink::maintain);
        waiting || !ended || self.is_incomplete()
    }

    /// Waits for `run_end`, and notes where the run's next chain must find it.
    async fn finish(&self, why: Why) -> Result<(), LogUnavailable> {
        self.flush().await?;
        let incomplete = self.is_incomplete();
        if let Some(file) = &self.log_file {
            let head = self.state.lock().lines.head();
            file.finish((!matches!(why, Why::Stopped | Why::Crashed)).then_some(head));
        }
        if incomplete { Err(LogUnavailable) } else { Ok(()) }
    }

    fn is_incomplete(&self) -> bool {
        self.log_file.as_ref().is_some_and(|file| file.is_incomplete())
    }

    fn live(&self) -> Result<MutexGuard<'_, State>, ChainEnded> {
        Some(self.state.lock()).filter(|state| !state.ended).ok_or(ChainEnded)
    }

    /// Callers add to the totals afterwards, so a segment's checkpoint counts only what stands above it.
    fn push(&self, state: &mut State, event: &str, fields: &impl Serialize) -> Receipt {
        // Nothing may stand before a `run_start`, so a full file rolls after it.
        let has_begun = state.lines.seq() > 0;
        if let Some(file) =
            self.file.as_ref().filter(|_| has_begun && state.segment_len >= self.segment_limit)
        {
            file.roll(state.segment);
            state.segment += 1;
            state.segment_len = 0;
        }
        // A crash in the middle of a roll leaves an empty file too.
        if has_begun && state.segment_len == 0 {
            let checkpoint = json!({"action": "segment", "number": state.segment, "totals": state.totals});
            self.write(state, "control", &checkpoint, None);
        }
        if self.key.is_some() {
            state.unsealed_since.get_or_insert_with(Instant::now);
        }
        self.write(state, event, fields, None)
    }

    fn write(
        &self,
        state: &mut State,
        event: &str,
        fields: &impl Serialize,
        key: Option<&SigningKey>,
    ) -> Receipt {
        let line = state.lines.write(super::now(), event, fields, key);
        let queue = |sink: &Option<Arc<Sink>>| sink.as_ref().map_or(0, |sink| sink.queue(line));
        let receipt =
            Receipt { len: line.len() as u64, file_end: queue(&self.file), stdout_end: queue(&self.stdout) };
        state.lines.release();
        state.segment_len += receipt.len;
        receipt
    }
}
