//! One run's records: their order, their totals, their seals and their end.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::file::LogFile;
use super::keys::SigningKey;
use super::outbox::Outbox;
use super::record::{Decision, Opened, Totals, Why};
use super::shared::Shared;
use super::sink::{Line, Sink};
use super::stream::Stream;
use super::{Action, Event, LineWriter, LogUnavailable};
use crate::policy::Tripwire;
use crate::wire::Verdict;

/// Short enough that, with the wait for the next tick, a seal follows within a second.
const SEAL_AFTER: Duration = Duration::from_millis(700);

pub struct Chain {
    state: Mutex<State>,
    file: Option<(Arc<LogFile>, Arc<Stream>)>,
    /// The first is the file or the store, and the second is standard output.
    sinks: [Option<Sink>; 2],
    common: Arc<Common>,
}

/// What the chains of one process share.
pub(super) struct Common {
    pub key: Option<Arc<SigningKey>>,
    pub stdout: Option<Arc<Stream>>,
    pub outbox: Option<Arc<Outbox>>,
    pub segment_limit: u64,
    /// Empty until someone subscribes, so that it costs nothing before.
    pub subscribers: OnceLock<broadcast::Sender<Arc<[u8]>>>,
}

/// Where a chain stands.
pub(super) struct State {
    pub lines: LineWriter,
    pub totals: Totals,
    pub segment: u64,
    pub segment_len: u64,
    pub shared: Option<Box<Shared>>,
    last_id: u64,
    /// Allowed requests that have no `close` yet, and guards.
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
pub struct ChainGuard(Arc<Chain>);

/// A line that is queued. It is written with the next batch, or sooner through [`Chain::commit`].
#[derive(Clone, Copy, Default)]
pub struct Receipt {
    /// The line's length, for the `log` limit.
    pub len: u64,
    /// Where the line ends in each sink.
    marks: [u64; 2],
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
            shared: None,
            open: 0,
            unsealed_since: None,
            ended: false,
            disturbed: false,
        }
    }

    fn count(&mut self, event: Event<'_>) {
        match event {
            Event::Decision { decision, .. } => {
                self.totals.count(decision.verdict);
                self.open += u64::from(decision.verdict == Verdict::Allow);
            }
            Event::Close(transfer) => {
                self.open = self.open.saturating_sub(1);
                self.totals.bytes_up += transfer.bytes_up;
                self.totals.bytes_down += transfer.bytes_down;
            }
            Event::Suppressed(suppressed) => self.totals.suppressed += suppressed.count,
            _ => {}
        }
    }
}

impl ChainGuard {
    pub fn chain(&self) -> &Arc<Chain> {
        &self.0
    }
}

impl Drop for ChainGuard {
    fn drop(&mut self) {
        self.0.state.lock().open -= 1;
    }
}

impl Chain {
    pub(super) fn new(state: State, file: Option<(Arc<LogFile>, Arc<Stream>)>, common: Arc<Common>) -> Self {
        let in_file = file.as_ref().map(|(_, stream)| Sink::Stream(stream.clone()));
        let sinks =
            [common.outbox.clone().map(Sink::Store).or(in_file), common.stdout.clone().map(Sink::Stream)];
        Self { state: Mutex::new(state), file, sinks, common }
    }

    /// Begins a started run's chain in the store, where it would otherwise wait for its first record.
    pub fn begin(&self) -> Receipt {
        self.live().map(|mut state| self.begin_shared(&mut state)).unwrap_or_default()
    }

    /// Whether bytes may move. A replica that has not heard from its store for long may have missed a stop.
    pub fn may_carry(&self) -> bool {
        self.common.outbox.as_ref().is_none_or(|outbox| !outbox.term.has_lapsed())
    }

    pub fn keep_open(self: &Arc<Self>) -> Result<ChainGuard, ChainEnded> {
        self.live()?.open += 1;
        Ok(ChainGuard(self.clone()))
    }

    /// Queues a record. A decision goes through [`decide`](Self::decide), which numbers it.
    pub fn append(&self, event: Event<'_>) -> Result<Receipt, ChainEnded> {
        Ok(self.push(&mut *self.live()?, event))
    }

    /// For what every replica learns of a run. One that has not served the run begins no chain for it.
    pub fn append_if_begun(&self, event: Event<'_>) -> Result<Receipt, ChainEnded> {
        let state = &mut *self.live()?;
        if self.has_begun(state) {
            return Ok(self.push(state, event));
        }
        if let (Some(shared), Event::Policy(change)) = (&mut state.shared, event) {
            shared.follow(change);
        }
        Ok(Receipt::default())
    }

    /// Queues a decision, and gives its id. An allowed one keeps the chain open until its `close`.
    pub fn decide(&self, decision: &Decision<'_>) -> Result<(u64, Receipt), ChainEnded> {
        let mut state = self.live()?;
        state.last_id += 1;
        let id = state.last_id;
        Ok((id, self.push(&mut state, Event::Decision { id, decision })))
    }

    pub fn totals(&self) -> Totals {
        self.state.lock().totals
    }

    /// Waits until no request is open. The caller has cut them all.
    pub async fn quiet(&self) {
        while self.state.lock().open > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Writes `run_end` once the chain is [`quiet`](Self::quiet).
    pub async fn end(&self, why: Why, tripwire: Option<&Tripwire>) -> Result<Totals, LogUnavailable> {
        // If the log is failing, its disk may hang, and `run_end` must be queued all the same.
        if self.file.is_some() && self.flush().await.is_ok() {
            self.check_file();
        }
        loop {
            match self.try_end(why, tripwire) {
                Ok(Some((totals, _))) => return self.finish(why).await.map(|()| totals),
                Ok(None) => self.quiet().await,
                Err(ChainEnded) => {
                    self.flush().await?;
                    return if self.is_incomplete() { Err(LogUnavailable) } else { Ok(self.totals()) };
                }
            }
        }
    }

    /// Queues `run_end`, unless an allowed request is still open.
    pub fn try_end(
        &self,
        why: Why,
        tripwire: Option<&Tripwire>,
    ) -> Result<Option<(Totals, Receipt)>, ChainEnded> {
        let mut state = self.live()?;
        if state.open > 0 {
            return Ok(None);
        }
        state.ended = true;
        let totals = state.totals;
        let receipt =
            self.has_begun(&state).then(|| self.write(&mut state, Event::RunEnd { why, tripwire, totals }));
        let receipt = receipt.unwrap_or_default();
        Ok(Some((totals, receipt)))
    }

    /// Waits until the line is written, and with `log.sync` until it is on the disk.
    pub async fn commit(&self, receipt: Receipt) -> Result<(), LogUnavailable> {
        // Group commit: every other task that is ready queues its line, and then one write serves all.
        tokio::task::yield_now().await;
        for (sink, mark) in self.sinks.iter().zip(receipt.marks) {
            if let Some(sink) = sink {
                sink.write_through(mark).await?;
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
        for incident in self.file.iter().flat_map(|(file, _)| file.check()) {
            self.state.lock().disturbed = true;
            // If the chain has ended, standard error alone tells of it.
            let _ = self.append(Event::Control(&incident));
        }
    }

    /// Waits until every line so far is written.
    pub async fn flush(&self) -> Result<(), LogUnavailable> {
        for sink in self.sinks.iter().flatten() {
            sink.write_through(sink.end()).await?;
        }
        Ok(())
    }

    /// Queues a signature, if there is a key and a record that needs one.
    pub(super) fn seal(&self) -> Option<Receipt> {
        let mut state = self.live().ok()?;
        state.unsealed_since.take()?;
        self.has_begun(&state).then(|| self.write(&mut state, Event::Seal {}))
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
        let waiting = self.file.as_ref().is_some_and(|(_, stream)| stream.maintain());
        waiting || !ended || self.is_incomplete()
    }

    /// Waits for `run_end`, and notes where the run's next chain must find it.
    async fn finish(&self, why: Why) -> Result<(), LogUnavailable> {
        self.flush().await?;
        let incomplete = self.is_incomplete();
        if let Some((file, _)) = &self.file {
            let head = self.state.lock().lines.head();
            file.finish((!matches!(why, Why::Stopped | Why::Tripwire | Why::Crashed)).then_some(head));
        }
        if incomplete { Err(LogUnavailable) } else { Ok(()) }
    }

    fn is_incomplete(&self) -> bool {
        self.file.as_ref().is_some_and(|(file, _)| file.is_incomplete())
    }

    fn live(&self) -> Result<MutexGuard<'_, State>, ChainEnded> {
        Some(self.state.lock()).filter(|state| !state.ended).ok_or(ChainEnded)
    }

    fn has_begun(&self, state: &State) -> bool {
        let both = state.shared.as_ref().zip(self.common.outbox.as_ref());
        both.is_none_or(|(shared, outbox)| shared.replica == Some(outbox.replica()))
    }

    /// Begins a chain in the store, unless there is one. It is signed at once, as any chain's start is.
    fn begin_shared(&self, state: &mut State) -> Receipt {
        let (false, Some(shared), Some(outbox)) =
            (self.has_begun(state), &mut state.shared, &self.common.outbox)
        else {
            return Receipt::default();
        };
        let replica = outbox.replica();
        let start = shared.start.clone();
        let key = self.common.key.as_ref().map(|key| key.public_base64());
        let opened = Opened { key, replica: Some(replica.to_string()), ..Opened::default() };
        state.lines = LineWriter::new(&shared.run, &super::new_chain_id());
        state.totals = Totals::default();
        shared.replica = Some(replica);
        let receipt = self.write(state, Event::RunStart { opened: &opened, run: &start.record() });
        if opened.key.is_some() { self.write(state, Event::Seal {}) } else { receipt }
    }

    fn push(&self, state: &mut State, event: Event<'_>) -> Receipt {
        self.begin_shared(state);
        if let (Some(shared), Event::Policy(change)) = (&mut state.shared, event) {
            shared.follow(change);
        }
        // Nothing may stand before a `run_start`, so a full file rolls after it.
        if let Some((_, stream)) = self.file.as_ref().filter(|_| state.lines.seq() > 0) {
            if state.segment_len >= self.common.segment_limit {
                stream.roll(state.segment);
                state.segment += 1;
                state.segment_len = 0;
            }
            // A crash in the middle of a roll leaves an empty file too.
            if state.segment_len == 0 {
                let checkpoint = Action::Segment { number: state.segment, totals: state.totals };
                self.write(state, Event::Control(&checkpoint));
            }
        }
        if self.common.key.is_some() {
            state.unsealed_since.get_or_insert_with(Instant::now);
        }
        // After the checkpoint, which counts only what stands above it.
        state.count(event);
        self.write(state, event)
    }

    fn write(&self, state: &mut State, event: Event<'_>) -> Receipt {
        let key =
            self.common.key.as_deref().filter(|_| matches!(event, Event::Seal {} | Event::RunEnd { .. }));
        state.lines.write(super::now(), event, key);
        let writer = &state.lines;
        let mut line = Line { writer, event, totals: state.totals, shared: state.shared.as_deref_mut() };
        let marks = self.sinks.each_ref().map(|sink| sink.as_ref().map_or(0, |sink| sink.queue(&mut line)));
        let receipt = Receipt { len: writer.last().len() as u64, marks };
        if let Some(subscribers) = self.common.subscribers.get() {
            // It fails only while nobody is listening.
            let _ = subscribers.send(writer.last().into());
        }
        state.lines.release();
        state.segment_len += receipt.len;
        receipt
    }
}
