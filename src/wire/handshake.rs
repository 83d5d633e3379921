//! The hellos of a tunnel's TLS handshake, up to the origin's ServerHello.
//!
//! An origin that answers with a HelloRetryRequest reads a second ClientHello (RFC 8446 §4.1.4), and may
//! choose its site by that one. A client need not wait to be asked, so the rule does not depend on the request:
//! until the ServerHello, every handshake message of the client must be a hello for the tunnel's host.

use super::hello::{ALERT, Assembler, HANDSHAKE, Hello, RECORD_HEADER};
use super::{Host, Reason};

const CHANGE_CIPHER_SPEC: u8 = 20;
const APPLICATION_DATA: u8 = 23;
const SERVER_HELLO: u8 = 2;

/// A message's type and length, and in a ServerHello the version and the random that follow them.
const MESSAGE_START: usize = 4 + 2 + 32;
/// The random that makes a ServerHello a HelloRetryRequest (RFC 8446 §4.1.3).
pub const RETRY_RANDOM: [u8; 32] = [
    0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11, 0xbe, 0x1d, 0x8c, 0x02, 0x1e, 0x65, 0xb8, 0x91, 0xc2,
    0xa2, 0x11, 0x16, 0x7a, 0xbb, 0x8c, 0x5e, 0x07, 0x9e, 0x09, 0xe2, 0xc8, 0xa8, 0x33, 0x9c,
];

/// Follows both directions of one tunnel. It gives its memory back at the ServerHello. The default one
/// has nothing to watch.
#[derive(Default)]
pub struct Watch(Option<Box<Handshake>>);

/// What may be sent on, of the bytes that a [`Watch`] was shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passes {
    /// This many bytes pass. The others must be shown again, with more behind them.
    First(usize),
    /// All the bytes pass, and so does whatever follows in this direction.
    Everything,
}

struct Handshake {
    client: ClientRecords,
    origin: OriginRecords,
    refusal: Option<Reason>,
}

struct ClientRecords {
    host: Host,
    /// What is left of a record that is no part of a hello.
    unchecked: usize,
    assembler: Assembler,
    /// Whether the first hello had the ECH extension, which is what the decision says.
    first_had_ech: Option<bool>,
    /// The client has sent something that is no TLS record, so nobody can tell where its next one starts.
    is_lost: bool,
    offered: Option<Host>,
}

/// The origin's bytes are never held back, so this keeps its place from one byte to the next.
struct OriginRecords {
    header: [u8; RECORD_HEADER],
    /// How many bytes of the current record have come, with its header.
    in_record: usize,
    message: [u8; MESSAGE_START],
    /// How many bytes of the current handshake message have come.
    in_message: usize,
    asked_for_retry: bool,
}

impl Watch {
    /// It must be shown the client's bytes from the very first.
    pub fn new(host: Host) -> Self {
        let client = ClientRecords {
            host,
            unchecked: 0,
            assembler: Assembler::default(),
            first_had_ech: None,
            is_lost: false,
            offered: None,
        };
        let origin = OriginRecords {
            header: [0; RECORD_HEADER],
            in_record: 0,
            message: [0; MESSAGE_START],
            in_message: 0,
            asked_for_retry: false,
        };
        Self(Some(Box::new(Handshake { client, origin, refusal: None })))
    }

    /// A hello is held back until it is whole. Early data and ChangeCipherSpec pass as they come.
    pub fn client_sent(&mut self, bytes: &[u8]) -> Result<Passes, Reason> {
        let Some(handshake) = &mut self.0 else { return Ok(Passes::Everything) };
        let passes = handshake.client.read(bytes).inspect_err(|&reason| handshake.refusal = Some(reason))?;
        handshake.check().map(|()| passes)
    }

    pub fn origin_sent(&mut self, bytes: &[u8]) -> Result<Passes, Reason> {
        let Some(handshake) = &mut self.0 else { return Ok(Passes::Everything) };
        let takes_no_more_hellos = bytes.iter().any(|&byte| handshake.origin.read(byte));
        handshake.check()?;
        if takes_no_more_hellos {
            self.0 = None;
            return Ok(Passes::Everything);
        }
        Ok(Passes::First(bytes.len()))
    }

    /// Why the watch has ended the tunnel, if it has.
    pub fn refusal(&self) -> Option<Reason> {
        self.0.as_ref()?.refusal
    }

    /// The name in the hello that was refused.
    pub fn offered(&self) -> Option<&Host> {
        self.0.as_ref()?.client.offered.as_ref()
    }
}

impl Handshake {
    /// TLS has a server give up at a record of an unknown type. One that asks for another hello instead
    /// could find one where outgate cannot.
    fn check(&mut self) -> Result<(), Reason> {
        if self.client.is_lost && self.origin.asked_for_retry {
            self.refusal.get_or_insert(Reason::ProtocolNotAllowed);
        }
        self.refusal.map_or(Ok(()), Err)
    }
}

impl ClientRecords {
    /// A record's version is not looked at, since servers ignore it too (RFC 8446 §5.1).
    fn read(&mut self, bytes: &[u8]) -> Result<Passes, Reason> {
        let mut rest = bytes;
        while !self.is_lost {
            let skipped = self.unchecked.min(rest.len());
            self.unchecked -= skipped;
            rest = &rest[skipped..];
            let wait = Passes::First(bytes.len() - rest.len());
            match *rest {
                [] => return Ok(wait),
                [HANDSHAKE, ..] => {
                    let hello = self.assembler.advance(rest).map_err(|_| Reason::ProtocolNotAllowed)?;
                    let Some(hello) = hello else { return Ok(wait) };
                    self.check_hello(&hello)?;
                    self.unchecked = std::mem::take(&mut self.assembler).consumed();
                }
                [CHANGE_CIPHER_SPEC | ALERT | APPLICATION_DATA, ref header @ ..] => {
                    let [_, _, high, low, ..] = *header else { return Ok(wait) };
                    self.unchecked = RECORD_HEADER + usize::from(u16::from_be_bytes([high, low]));
                }
                _ => self.is_lost = true,
            }
        }
        Ok(Passes::Everything)
    }

    fn check_hello(&mut self, hello: &Hello) -> Result<(), Reason> {
        hello.check_name(&self.host).inspect_err(|_| self.offered = hello.host().cloned())?;
        // A second hello may add no extension (RFC 8446 §4.1.2), and this one would be missing from the log.
        let first_had_ech = *self.first_had_ech.get_or_insert(hello.ech);
        if hello.ech && !first_had_ech { Err(Reason::ProtocolNotAllowed) } else { Ok(()) }
    }
}

impl OriginRecords {
    /// Takes one byte. Returns true once the origin has sent its ServerHello, or has shown that it speaks no
    /// TLS.
    fn read(&mut self, byte: u8) -> bool {
        let is_in_header = self.in_record < RECORD_HEADER;
        if is_in_header {
            self.header[self.in_record] = byte;
        }
        self.in_record += 1;
        let [kind, _, _, high, low] = self.header;
        if self.in_record == RECORD_HEADER + usize::from(u16::from_be_bytes([high, low])) {
            self.in_record = 0;
        }
        match kind {
            HANDSHAKE => !is_in_header && self.read_message(byte),
            // A warning may come before the ServerHello, and a ChangeCipherSpec after a HelloRetryRequest.
            ALERT | CHANGE_CIPHER_SPEC => false,
            _ => !self.asked_for_retry,
        }
    }

    fn read_message(&mut self, byte: u8) -> bool {
        if let Some(slot) = self.message.get_mut(self.in_message) {
            *slot = byte;
        }
        self.in_message += 1;
        let [kind, a, b, c, _, _, ref random @ ..] = self.message;
        if kind == SERVER_HELLO && self.in_message == MESSAGE_START {
            if *random != RETRY_RANDOM {
                return true;
            }
            self.asked_for_retry = true;
        }
        if self.in_message == 4 + u32::from_be_bytes([0, a, b, c]) as usize {
            self.in_message = 0;
        }
        false
    }
}
