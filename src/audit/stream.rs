//! A queue of lines in front of one output.
//!
//! There is no writer thread: the first task that needs its line written writes everyone's. Only a
//! write that would block goes to a thread, so a stalled reader cannot freeze the workers. A line
//! that fails stays queued, so that the chain is whole when the output recovers.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::LogUnavailable;
use super::health::Health;
use super::output::Output;

/// A write that makes no progress for this long counts as failing.
const STALL: Duration = Duration::from_secs(1);
/// A buffer that grew past this is freed once it is written, since thousands of runs each have two.
const KEPT_CAPACITY: usize = 64 * 1024;

pub(super) struct Stream {
    queue: Mutex<Queue>,
    /// This counts the bytes that have been written, of all that were ever queued.
    written: AtomicU64,
    changed: Notify,
    health: Arc<Health>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<u8>,
    /// How many bytes were ever queued.
    queued: u64,
    /// Each entry is the count of queued bytes at which a segment ends, and that segment's number.
    rolls: VecDeque<(u64, u64)>,
    /// Whoever takes this is the one writer, until they put it back.
    writer: Option<Writer>,
    /// When a write on a thread last made progress.
    blocked_since: Option<Instant>,
    failing: bool,
}

struct Writer {
    output: Output,
    batch: Vec<u8>,
    /// How much of the batch the output has taken.
    sent: usize,
    /// The segment that ends before this batch.
    roll: Option<u64>,
}

impl Stream {
    pub fn new(output: Output, health: Arc<Health>) -> Arc<Self> {
        let writer = Some(Writer { output, batch: Vec::new(), sent: 0, roll: None });
        let queue = Mutex::new(Queue { writer, ..Queue::default() });
        Arc::new(Self { queue, written: AtomicU64::new(0), changed: Notify::new(), health })
    }

    /// Queues a line, and returns where it ends, for [`write_through`](Self::write_through).
    pub fn queue(&self, line: &[u8]) -> u64 {
        let mut queue = self.queue.lock();
        queue.waiting.extend_from_slice(line);
        queue.queued += line.len() as u64;
        queue.queued
    }

    /// Ends segment `number` after what is queued so far.
    pub fn roll(&self, number: u64) {
        let mut queue = self.queue.lock();
        let end = queue.queued;
        queue.rolls.push_back((end, number));
    }

    pub async fn write_through(self: &Arc<Self>, end: u64) -> Result<(), LogUnavailable> {
        let written = || self.written.load(Ordering::Acquire) >= end;
        while !written() {
            let changed = self.changed.notified();
            self.flush();
            if written() {
                break;
            }
            if self.queue.lock().failing {
                return Err(LogUnavailable);
            }
            changed.await;
        }
        Ok(())
    }

    /// Writes what nobody is waiting for, retries a failure, and notices a stall. Returns true if lines
    /// remain.
    pub fn maintain(self: &Arc<Self>) -> bool {
        self.flush();
        let mut queue = self.queue.lock();
        if queue.blocked_since.is_some_and(|since| since.elapsed() >= STALL) {
            self.report(&mut queue, Err(io::Error::other("its output has stalled")));
        }
        self.written.load(Ordering::Acquire) < queue.queued
    }

    fn flush(self: &Arc<Self>) {
        let Some(mut writer) = self.take_writer() else { return };
        match writer.send(Output::write_now, || ()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let stream = Arc::clone(self);
                let progress = move |stream: &Self| stream.queue.lock().blocked_since = Some(Instant::now());
                progress(self);
                tokio::task::spawn_blocking(move || {
                    let sent = writer.send(Output::write_waiting, || progress(&stream));
                    let outcome = sent.and_then(|()| writer.output.sync());
                    stream.put_back(writer, outcome);
                });
            }
            outcome => self.put_back(writer, outcome),
        }
    }

    /// Takes the writer with its next batch, unless it is busy or there is nothing to write.
    fn take_writer(&self) -> Option<Writer> {
        let queue = &mut *self.queue.lock();
        let mut writer =
            queue.writer.take_if(|writer| !writer.batch.is_empty() || !queue.waiting.is_empty())?;
        if writer.batch.is_empty() {
            let written = self.written.load(Ordering::Acquire);
            writer.roll = queue.rolls.pop_front_if(|(end, _)| *end == written).map(|(_, number)| number);
            std::mem::swap(&mut writer.batch, &mut queue.waiting);
            if let Some((end, _)) = queue.rolls.front() {
                queue.waiting = writer.batch.split_off((end - written) as usize);
            }
        }
        Some(writer)
    }

    fn put_back(&self, mut writer: Writer, outcome: io::Result<()>) {
        let mut queue = self.queue.lock();
        if outcome.is_ok() {
            self.written.fetch_add(writer.batch.len() as u64, Ordering::Release);
            writer.batch.clear();
            if writer.batch.capacity() > KEPT_CAPACITY {
                writer.batch = Vec::new();
            }
            writer.sent = 0;
        }
        queue.writer = Some(writer);
        queue.blocked_since = None;
        self.report(&mut queue, outcome);
    }

    fn report(&self, queue: &mut Queue, outcome: io::Result<()>) {
        self.health.update(queue.failing, outcome.is_err());
        match (std::mem::replace(&mut queue.failing, outcome.is_err()), outcome) {
            (false, Err(error)) => {
                tracing::error!("the log cannot be written, so traffic stops until it can: {error}");
            }
            (true, Ok(())) => tracing::info!("the log is being written again"),
            _ => {}
        }
        self.changed.notify_waiters();
    }
}

impl Writer {
    fn send(
        &mut self,
        write: fn(&mut Output, &[u8]) -> io::Result<usize>,
        progress: impl Fn(),
    ) -> io::Result<()> {
        if let Some(number) = self.roll.take() {
            self.output.roll(number);
        }
        loop {
            // `write` is called even when all is sent: a batch whose sync failed must go back to the thread.
            match write(&mut self.output, &self.batch[self.sent..]) {
                Ok(len) if self.sent + len == self.batch.len() => {
                    self.sent += len;
                    return Ok(());
                }
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(len) => self.sent += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            progress();
        }
    }
}
