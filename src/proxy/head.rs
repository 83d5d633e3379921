//! Reading a request's or a response's head off a link.

use crate::net::Reader;
use crate::wire::Reason;
use crate::wire::http::{Invalid, MAX_HEAD};

/// In bytes.
const MAX_EMPTY_LINES: usize = 64;

pub(super) enum HeadError {
    Invalid(Invalid),
    /// The stream ended first.
    Ended,
    Failed(Reason),
}

/// Reads until `parse` has its answer, which it may give before the head is whole.
pub(super) async fn read_until<T>(
    from: &mut Reader<'_>,
    parse: impl Fn(&[u8]) -> Result<Option<T>, Invalid>,
) -> Result<T, HeadError> {
    let mut seen = 0;
    loop {
        let unread = from.unread();
        // Only a line end can complete a head. Parsing on every byte would be quadratic.
        let worth_parsing = seen == 0 || unread.len() >= MAX_HEAD || unread[seen..].contains(&b'\n');
        if !unread.is_empty()
            && worth_parsing
            && let Some(found) = parse(unread).map_err(HeadError::Invalid)?
        {
            return Ok(found);
        }
        seen = unread.len();
        if !from.fill().await.map_err(HeadError::Failed)? {
            return Err(HeadError::Ended);
        }
    }
}

/// Waits for the first byte of a request, past any empty lines (RFC 9112 §2.2). False if the stream ends.
pub(super) async fn await_request(from: &mut Reader<'_>) -> Result<bool, Reason> {
    let mut skipped = 0;
    loop {
        let empty = from.unread().iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        skipped += empty;
        if skipped > MAX_EMPTY_LINES {
            return Err(Reason::RequestInvalid);
        }
        from.consume(empty);
        if !from.unread().is_empty() {
            return Ok(true);
        }
        if !from.fill().await? {
            return Ok(false);
        }
    }
}
