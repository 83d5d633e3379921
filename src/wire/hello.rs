//! The TLS ClientHello (RFC 8446 §4.1.2), as far as the first-bytes check needs it.
//!
//! rustls can read one too, but it hides the ECH extension and reports an address in the SNI as no SNI.

use std::borrow::Cow;

use super::{Host, Reason};

/// The most bytes that a hello may take on the wire, its record headers included.
pub const MAX_HELLO: usize = 64 * 1024;
/// The first byte of a handshake record.
pub const HANDSHAKE: u8 = 22;
pub const ALERT: u8 = 21;

pub(super) const RECORD_HEADER: usize = 5;
const MAX_RECORD: usize = 1 << 14;
const MESSAGE_HEADER: usize = 4;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: u16 = 0;
const ENCRYPTED_CLIENT_HELLO: u16 = 0xfe0d;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub server_name: ServerName,
    /// Chromium sends a dummy one that cannot be told from a real one.
    pub ech: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerName {
    Absent,
    /// The name is not a host's, or there is more than one.
    Invalid,
    Host(Host),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidHello;

/// Puts a hello together from its records. Each is visited once, however slowly the bytes come.
#[derive(Default)]
pub struct Assembler {
    /// How many bytes of whole records are in `message` already.
    consumed: usize,
    message: Vec<u8>,
}

/// The hello at the start of `bytes`, or `None` if more must come.
pub fn parse(bytes: &[u8]) -> Result<Option<Hello>, InvalidHello> {
    Assembler::default().advance(bytes)
}

impl Hello {
    /// The SNI must be the tunnel's host. An address has none (RFC 6066 §3), though some clients send it.
    pub fn check_name(&self, host: &Host) -> Result<(), Reason> {
        match (&self.server_name, host) {
            (ServerName::Host(offered), _) if offered == host => Ok(()),
            (ServerName::Absent, Host::Address(_)) => Ok(()),
            (ServerName::Absent, Host::Name(_)) => Err(Reason::SniMissing),
            (ServerName::Host(_) | ServerName::Invalid, _) => Err(Reason::SniMismatch),
        }
    }

    pub fn host(&self) -> Option<&Host> {
        if let ServerName::Host(host) = &self.server_name { Some(host) } else { None }
    }
}

impl Assembler {
    /// How many bytes the records so far have taken, with their headers.
    pub fn consumed(&self) -> usize {
        self.consumed
    }

    /// Works as [`parse`] does. Each call must get all the bytes so far.
    pub fn advance(&mut self, bytes: &[u8]) -> Result<Option<Hello>, InvalidHello> {
        while let Some(fragment) = next_fragment(bytes, self.consumed)? {
            self.consumed += RECORD_HEADER + fragment.len();
            let message = if self.message.is_empty() {
                Cow::Borrowed(fragment)
            } else {
                self.message.extend_from_slice(fragment);
                Cow::Owned(std::mem::take(&mut self.message))
            };
            if let Some(body) = whole_body(&message)? {
                return read_body(Cursor(body)).map(Some).ok_or(InvalidHello);
            }
            self.message = message.into_owned();
        }
        Ok(None)
    }
}

fn next_fragment(bytes: &[u8], at: usize) -> Result<Option<&[u8]>, InvalidHello> {
    match *bytes.get(at..).unwrap_or_default() {
        [HANDSHAKE, 3, _, high, low, ref rest @ ..] => {
            let len = usize::from(u16::from_be_bytes([high, low]));
            let fits = (1..=MAX_RECORD).contains(&len) && at + RECORD_HEADER + len <= MAX_HELLO;
            if fits { Ok(rest.get(..len)) } else { Err(InvalidHello) }
        }
        [] | [HANDSHAKE] | [HANDSHAKE, 3, ..] => Ok(None),
        _ => Err(InvalidHello),
    }
}

/// A second message in the hello's last record is refused: it could be a hello for another name.
fn whole_body(message: &[u8]) -> Result<Option<&[u8]>, InvalidHello> {
    match *message {
        [CLIENT_HELLO, a, b, c, ref body @ ..] => {
            let len = u32::from_be_bytes([0, a, b, c]) as usize;
            if body.len() > len || MESSAGE_HEADER + len > MAX_HELLO {
                return Err(InvalidHello);
            }
            Ok((body.len() == len).then_some(body))
        }
        [CLIENT_HELLO, ..] => Ok(None),
        _ => Err(InvalidHello),
    }
}

fn read_body(mut body: Cursor<'_>) -> Option<Hello> {
    body.take(2 + 32)?; // version and random
    body.vector8()?; // session id
    body.vector16()?; // cipher suites
    body.vector8()?; // compression methods
    let mut hello = Hello { server_name: ServerName::Absent, ech: false };
    if body.is_empty() {
        return Some(hello); // Before TLS 1.3, the extensions are optional.
    }
    let mut extensions = body.vector16()?;
    while !extensions.is_empty() {
        match (extensions.u16()?, extensions.vector16()?) {
            (SERVER_NAME, data) if hello.server_name == ServerName::Absent => {
                hello.server_name = read_server_name(data).map_or(ServerName::Invalid, ServerName::Host);
            }
            (SERVER_NAME, _) => hello.server_name = ServerName::Invalid,
            (ENCRYPTED_CLIENT_HELLO, _) => hello.ech = true,
            _ => {}
        }
    }
    body.is_empty().then_some(hello)
}

/// RFC 6066 §3, with exactly one entry: of two, an origin might pick the other.
fn read_server_name(mut data: Cursor<'_>) -> Option<Host> {
    let mut list = data.vector16()?;
    let kind = list.take(1)?;
    let name = list.vector16()?;
    if kind != [0] || !list.is_empty() || !data.is_empty() {
        return None;
    }
    str::from_utf8(name.0).ok()?.parse().ok()
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    fn vector8(&mut self) -> Option<Self> {
        let len = *self.0.split_off_first()?;
        self.take(len.into()).map(Self)
    }

    fn vector16(&mut self) -> Option<Self> {
        let len = self.u16()?;
        self.take(len.into()).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sized(width: usize, body: &[u8]) -> Vec<u8> {
        [&(body.len() as u32).to_be_bytes()[4 - width..], body].concat()
    }

    fn extension(kind: u16, data: &[u8]) -> Vec<u8> {
        [kind.to_be_bytes().to_vec(), sized(2, data)].concat()
    }

    fn sni(names: &[&str]) -> Vec<u8> {
        let entries = names.iter().flat_map(|name| [vec![0], sized(2, name.as_bytes())].concat());
        extension(SERVER_NAME, &sized(2, &entries.collect::<Vec<_>>()))
    }

    fn message(extensions: &[Vec<u8>]) -> Vec<u8> {
        let start = [&[3, 3][..], &[7; 32], &[0], &sized(2, &[0x13, 1]), &[1, 0]].concat();
        [vec![CLIENT_HELLO], sized(3, &[start, sized(2, &extensions.concat())].concat())].concat()
    }

    fn records<'a>(fragments: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        fragments
            .into_iter()
            .flat_map(|fragment| [vec![HANDSHAKE, 3, 1], sized(2, fragment)].concat())
            .collect()
    }

    fn name_in(extensions: &[Vec<u8>]) -> Result<ServerName, InvalidHello> {
        parse(&records(message(extensions).chunks(MAX_RECORD))).map(|hello| hello.unwrap().server_name)
    }

    #[test]
    fn only_one_valid_name_counts() {
        assert_eq!(name_in(&[sni(&["A.test."])]), Ok(ServerName::Host("a.test".parse().unwrap())));
        assert_eq!(name_in(&[]), Ok(ServerName::Absent));
        assert_eq!(name_in(&[sni(&["a.test", "b.test"])]), Ok(ServerName::Invalid));
        assert_eq!(name_in(&[sni(&["a.test"]), sni(&["a.test"])]), Ok(ServerName::Invalid));
        assert_eq!(name_in(&[sni(&["b.test\0.a.test"])]), Ok(ServerName::Invalid));
        assert_eq!(name_in(&[sni(&[])]), Ok(ServerName::Invalid));
    }

    #[test]
    fn nothing_else_may_hide_in_or_between_the_records() {
        let hello = message(&[sni(&["a.test"])]);
        let (front, back) = hello.split_at(20);
        for wire in [
            records([&[&hello[..], &hello].concat()[..]]),
            records([front, &[], back]),
            [records([front]), vec![23, 3, 3, 0, 1, 0], records([back])].concat(),
            records([&[2, 0, 0, 0][..]]),
            vec![HANDSHAKE, 2],
        ] {
            assert_eq!(parse(&wire), Err(InvalidHello));
        }
    }

    #[test]
    fn a_hello_has_a_largest_size() {
        assert!(name_in(&[extension(21, &[0; 65_000])]).is_ok());
        assert_eq!(name_in(&[extension(21, &[0; 65_480])]), Err(InvalidHello));
        assert_eq!(parse(&records([&[CLIENT_HELLO, 1, 0, 0][..]])), Err(InvalidHello));
    }

    #[test]
    fn a_large_hello_reads_the_same_at_every_split() {
        let hello = message(&[extension(51, &[9; 1900]), extension(0xfe0d, &[1; 60]), sni(&["a.test"])]);
        let expected = Hello { server_name: ServerName::Host("a.test".parse().unwrap()), ech: true };
        for at in 1..hello.len() {
            let wire = records([&hello[..at], &hello[at..]]);
            assert_eq!(parse(&wire[..wire.len() - at]), Ok(None));
            assert_eq!(parse(&wire), Ok(Some(expected.clone())));
        }
    }

    proptest! {
            #![proptest_config(ProptestConfig {
                rng_seed: RngSeed::Fixed(8446),
                failure_persistence: None,
                ..ProptestConfig::default()
            })]

            #[test]
            fn records_and_reads_do_not_change_the_verdict(
                damage in prop::option::of((4..90usize, any::<u8>())),
                record_len in 1..120usize,
                read_len in 1..120usize,
            ) {
                let mut hello = message(&[extension(43, &[2, 3, 4]), sni(&["ok.example.test"]), extension(21, &[0; 20])]);
                if let Some((at, byte)) = damage {
                    hello[at] = byte;
                }
                let wire = records(hello.chunks(record_len));
    let mut assembler = Assembler::default();
                let mut reads = (read_len..wire.len()).step_by(read_len).chain([wire.len()]);
                let verdict = reads.find_map(|len| assembler.advance(&wire[..len]).transpose()).transpose();
                prop_assert_eq!(verdict, parse(&records([&hello[..]])));
            }
        }
}
