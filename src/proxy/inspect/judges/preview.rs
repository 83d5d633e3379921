//! Reading a request's body before any of it leaves.

use std::num::NonZero;
use std::sync::LazyLock;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::case::{Asker, Case};
use crate::net::http::{Piece, Requester};
use crate::policy::Denial;
use crate::state::{Account, BodyRoom};
use crate::wire::Reason;
use crate::wire::http::Framing;

/// This much takes no room, as a connection's own buffer takes none. So a small request never waits for memory.
const FREE_BYTES: usize = 64 << 10;

/// There is one turn for each core. An account waits for one at a time, so the accounts take turns.
static PARSERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

/// The start of a request's body, without its framing.
pub struct Preview<'p, 'a> {
    requester: &'p mut Requester<'a>,
    asker: Asker<'p>,
    /// It reads no further once it has more than this.
    most: usize,
    held: Held,
}

/// The room is given back when the last of the bytes has been sent or dropped.
#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    room: Option<BodyRoom>,
}

/// Reads a whole body, and makes sure that the origin will take it for the JSON that is checked.
pub async fn read_json(case: &mut Case<'_, '_>, most: usize) -> Result<Bytes, Denial> {
    let is_other_charset = |value: &[u8]| {
        let value = String::from_utf8_lossy(value).to_ascii_lowercase().replace([' ', '"', '-'], "");
        value.split(';').any(|parameter| parameter.starts_with("charset") && parameter != "charset=utf8")
    };
    let fields = &mut case.head.headers;
    if fields.lists_a_coding("content-encoding") || fields.all("content-type").any(is_other_charset) {
        return Err(Denial::request("The body must be plain JSON in UTF-8, with no Content-Encoding."));
    }
    // Sent as a form, the same bytes could hold other fields than the ones that were judged.
    fields.set("Content-Type", b"application/json");

    let declares_more =
        matches!(case.requester.body.framing, Framing::Length(length) if length > most as u64);
    let mut preview = Preview::new(case.requester, case.asker, most);
    if declares_more || preview.read_past(most).await? {
        return Err(Denial::request(format!("A body here may have {} MiB.", most >> 20)));
    }
    Ok(preview.put_back())
}

/// Runs `parse` on a body. One of more than `light` bytes goes to another thread, so that no worker waits for it.
pub async fn parse_aside<T: Send + 'static>(
    account: &Account,
    body: Bytes,
    light: usize,
    parse: impl FnOnce(&[u8]) -> Result<T, Denial> + Send + 'static,
) -> Result<T, Denial> {
    if body.len() <= light {
        return parse(&body);
    }
    let own_turn = account.parser.clone().acquire_owned().await;
    let turn = PARSERS.acquire().await;
    // The turns go with the work, which goes on even if the request is cut.
    let work = move || {
        let _turns = (own_turn, turn);
        parse(&body)
    };
    tokio::task::spawn_blocking(work).await.or(Err(Reason::InternalError))?
}

impl<'p, 'a> Preview<'p, 'a> {
    pub fn new(requester: &'p mut Requester<'a>, asker: Asker<'p>, most: usize) -> Self {
        Self { requester, asker, most, held: Held::default() }
    }

    pub fn seen(&self) -> &[u8] {
        &self.held.bytes
    }

    /// Reads until more than `length` bytes are seen. False if the body ends first.
    pub async fn read_past(&mut self, length: usize) -> Result<bool, Denial> {
        while self.held.bytes.len() <= length {
            let Some(payload) = self.next().await? else { return Ok(false) };
            if self.held.room.is_none() && self.held.bytes.len() + payload.len() > FREE_BYTES {
                self.reserve().await?;
            }
            self.held.bytes.extend_from_slice(&payload);
        }
        Ok(true)
    }

    /// Gives what was seen, and has it sent on first.
    pub fn put_back(mut self) -> Bytes {
        if let Some(room) = &mut self.held.room {
            room.arrived(self.held.bytes.len());
        }
        let seen = Bytes::from_owner(self.held);
        self.requester.body.put_back(seen.clone());
        seen
    }

    async fn reserve(&mut self) -> Result<(), Reason> {
        let bytes = match self.requester.body.framing {
            Framing::Length(length) => length.min(self.most as u64) as usize,
            _ => self.most,
        };
        let room = self.asker.memory.reserve(self.asker.account, bytes as u32).await;
        self.held.room = Some(room.ok_or(Reason::InternalError)?);
        // Memory that is not written to is not taken, and growing it bit by bit would copy it.
        self.held.bytes.reserve_exact(bytes.saturating_sub(self.held.bytes.len()));
        Ok(())
    }

    /// Only the client's own silence counts against it, and not a wait for memory.
    async fn next(&mut self) -> Result<Option<Bytes>, Denial> {
        let reading = async {
            // The origin may not be asked yet, so outgate invites the body itself.
            self.requester.responder.invite().await?;
            self.requester.body.next().await
        };
        let evicted = async {
            match &self.held.room {
                Some(room) => room.evicted().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = evicted => {
                Err(Denial::new(Reason::ClientTimeout, "The body came too slowly for the memory that it takes."))
            }
            piece = timeout(self.asker.patience, reading) => match piece.or(Err(Reason::ClientTimeout))?? {
                Piece::Data(payload) => Ok(Some(payload)),
                Piece::End(_) => Ok(None),
            },
        }
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
