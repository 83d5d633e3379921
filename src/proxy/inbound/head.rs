//! Waiting for a request in HTTP/1, and reading its head.

use std::pin::pin;

use tokio::time::{Instant, timeout_at};

use crate::net::{HeadError, Link, Reader, read_until};
use crate::policy::Denial;
use crate::proxy::pipeline::Client;
use crate::wire::Reason;
use crate::wire::http::{Invalid, RequestHead};

/// How many bytes of empty lines may come before a request.
const MAX_EMPTY_LINES: usize = 64;

/// `None` if the client asks nothing more. The first head has a `deadline` that runs from the accept.
/// A later one has the head's time from its first byte, and the idle limit before that.
pub(super) async fn read(
    client: &Client,
    link: &mut Link,
    deadline: Option<Instant>,
) -> Result<Option<RequestHead>, Denial> {
    let connection = &client.connection;
    let (mut from, _) = link.split();
    connection.set_judging(false);
    let arrival = async {
        let arrival = await_request(&mut from);
        match deadline {
            Some(deadline) => timeout_at(deadline, arrival).await.unwrap_or(Err(Reason::ClientTimeout)),
            None => arrival.await,
        }
    };
    let arrived = connection.switch.unless_cut(pin!(arrival)).await;
    connection.set_judging(true);
    match arrived {
        Ok(true) => {}
        Err(Reason::ClientTimeout) if client.is_waiting() => return Err(Reason::ClientTimeout.into()),
        Err(Reason::RequestInvalid) => return Err(Invalid::Syntax.into()),
        Ok(false) | Err(_) => return Ok(None),
    }
    let deadline = deadline.unwrap_or_else(|| Instant::now() + client.head_time());
    let rest = async {
        match timeout_at(deadline, read_until(&mut from, RequestHead::parse)).await {
            Ok(Ok(parsed)) => Ok(parsed),
            Ok(Err(HeadError::Invalid(invalid))) => Err(Denial::from(invalid)),
            Ok(Err(HeadError::Ended)) => Err(Invalid::Syntax.into()),
            Ok(Err(HeadError::Failed(reason))) => Err(reason.into()),
            Err(_) => Err(Reason::ClientTimeout.into()),
        }
    };
    let (head, len) = connection.switch.unless_cut(pin!(rest)).await?;
    from.consume(len);
    Ok(Some(head))
}

/// Waits for the first byte of a request, past any empty lines (RFC 9112 §2.2). False if the stream ends.
async fn await_request(from: &mut Reader<'_>) -> Result<bool, Reason> {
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
