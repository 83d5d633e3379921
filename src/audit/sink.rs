//! Where a chain's lines go. Traffic waits until every sink of its chain has the decision.

use std::sync::Arc;

use super::outbox::Outbox;
use super::shared::Shared;
use super::stream::Stream;
use super::{Event, LineWriter, LogUnavailable, Totals};

#[derive(Clone)]
pub(super) enum Sink {
    /// A file, or standard output.
    Stream(Arc<Stream>),
    Store(Arc<Outbox>),
}

/// The line that a chain has just written.
pub(super) struct Line<'a> {
    pub writer: &'a LineWriter,
    pub event: Event<'a>,
    pub totals: Totals,
    pub shared: Option<&'a mut Shared>,
}

impl Sink {
    /// Queues the line, and gives the mark for [`write_through`](Self::write_through).
    pub fn queue(&self, line: &mut Line<'_>) -> u64 {
        match (self, &mut line.shared) {
            (Self::Stream(stream), _) => stream.queue(line.writer.last()),
            (Self::Store(outbox), Some(shared)) => shared.queue(outbox, line.writer, line.totals, line.event),
            (Self::Store(_), None) => unreachable!("a journal with an outbox makes only shared chains"),
        }
    }

    /// The mark of the last line that was queued.
    pub fn end(&self) -> u64 {
        match self {
            Self::Stream(stream) => stream.queue(&[]),
            Self::Store(outbox) => outbox.last_round(),
        }
    }

    pub async fn write_through(&self, mark: u64) -> Result<(), LogUnavailable> {
        match self {
            Self::Stream(stream) => stream.write_through(mark).await,
            Self::Store(outbox) => outbox.write_through(mark).await,
        }
    }
}
