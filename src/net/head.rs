//! Reading a request's or a response's head off a link.

use super::Reader;
use crate::wire::Reason;
use crate::wire::http::{Invalid, MAX_HEAD};

pub enum HeadError {
    Invalid(Invalid),
    /// The stream ended first.
    Ended,
    Failed(Reason),
}

/// Reads until `parse` has its answer, which it may give before the head is whole.
pub async fn read_until<T>(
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
