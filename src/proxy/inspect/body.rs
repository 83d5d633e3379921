//! Reading a request's body before any of it leaves.

use tokio::sync::OwnedSemaphorePermit;

use crate::policy::Denial;
use crate::state::Account;
use crate::wire::Reason;
use crate::wire::http::{Framing, RequestHead};

/// The start of a request's body, without its framing. All of it is sent on afterwards.
pub trait Preview {
    fn seen(&self) -> &[u8];

    /// Reads some more. False at the body's end.
    fn more(&mut self) -> impl Future<Output = Result<bool, Reason>> + Send;

    /// Ends when the client has left, and takes nothing of the body.
    fn client_left(&mut self) -> impl Future<Output = ()> + Send;
}

/// Reads until more than `length` bytes are seen. False if the body ends first.
pub(super) async fn read_past(length: usize, body: &mut impl Preview) -> Result<bool, Denial> {
    while body.seen().len() <= length {
        if !body.more().await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads a whole body, and makes sure that the origin will take it for the JSON that is checked. Gives its place
/// among the bodies that the account may have in memory.
pub(super) async fn read_json(
    head: &mut RequestHead,
    body: &mut impl Preview,
    most: usize,
    account: &Account,
) -> Result<OwnedSemaphorePermit, Denial> {
    let is_other_charset = |value: &[u8]| {
        let value = String::from_utf8_lossy(value).to_ascii_lowercase().replace([' ', '"', '-'], "");
        value.split(';').any(|parameter| parameter.starts_with("charset") && parameter != "charset=utf8")
    };
    let is_coded = head.headers.lists_a_coding("content-encoding");
    if is_coded || head.headers.all("content-type").any(is_other_charset) {
        return Err(Denial::request("The body must be plain JSON in UTF-8, with no Content-Encoding."));
    }
    // Sent as a form, the same bytes could hold other fields than the ones that were judged.
    head.headers.set("Content-Type", b"application/json");

    let too_large = || Denial::request(format!("A body here may have {} MiB.", most >> 20));
    let room = match head.framing()? {
        Framing::Length(length) => {
            usize::try_from(length).ok().filter(|&length| length <= most).ok_or_else(too_large)?
        }
        Framing::None => 0,
        Framing::Chunked | Framing::UntilClose => most,
    };
    let mut place =
        account.bodies.clone().acquire_many_owned(room as u32).await.or(Err(Reason::InternalError))?;
    if read_past(most, body).await? {
        return Err(too_large());
    }
    Ok(place.split(body.seen().len()).unwrap_or(place))
}
