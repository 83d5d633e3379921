//! The client's messages of SOCKS5 (RFC 1928) and of its password login (RFC 1929).
//!
//! Each parser gives the message at the start of its input and that message's length, or `None` if more
//! must come.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{InvalidHost, Reason, Target};

pub const VERSION: u8 = 5;
const LOGIN_VERSION: u8 = 1;

pub const NO_LOGIN: [u8; 2] = [VERSION, 0];
pub const SEND_LOGIN: [u8; 2] = [VERSION, 2];
pub const NO_METHOD: [u8; 2] = [VERSION, 0xff];
pub const LOGIN_ACCEPTED: [u8; 2] = [LOGIN_VERSION, 0];
pub const LOGIN_REFUSED: [u8; 2] = [LOGIN_VERSION, 1];
pub const SUCCEEDED: [u8; 10] = reply(0);
pub const COMMAND_REFUSED: [u8; 10] = reply(7);

pub type Parsed<T> = Result<Option<(T, usize)>, Malformed>;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// The ways to log in that the client offers.
#[derive(Debug, PartialEq, Eq)]
pub struct Greeting {
    pub none: bool,
    pub password: bool,
}

/// It has no `Debug`, since the password is a token.
#[derive(PartialEq, Eq)]
pub struct Login {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    Connect(Result<Target, InvalidHost>),
    Bind,
    Udp,
}

impl Greeting {
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        parse(bytes, VERSION, |rest| {
            let methods = take_counted(rest)?;
            Some(Ok(Self {
                none: methods.contains(&NO_LOGIN[1]),
                password: methods.contains(&SEND_LOGIN[1]),
            }))
        })
    }
}

impl Login {
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        parse(bytes, LOGIN_VERSION, |rest| {
            Some(Ok(Self { user: take_counted(rest)?.into(), password: take_counted(rest)?.into() }))
        })
    }
}

impl Command {
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        parse(bytes, VERSION, |rest| {
            let [command, _reserved, kind] = take(rest)?;
            let host = match kind {
                1 => Ipv4Addr::from(take::<4>(rest)?).to_string(),
                3 => String::from_utf8_lossy(take_counted(rest)?).into_owned(),
                4 => Ipv6Addr::from(take::<16>(rest)?).to_string(),
                _ => return Some(Err(Malformed)),
            };
            let port = u16::from_be_bytes(take(rest)?);
            Some(match command {
                1 => Ok(Self::Connect(Target::from_parts(&host, port))),
                2 => Ok(Self::Bind),
                3 => Ok(Self::Udp),
                _ => Err(Malformed),
            })
        })
    }
}

/// The nearest of the protocol's few failures (RFC 1928 §6).
pub fn failure(reason: Reason) -> [u8; 10] {
    reply(match reason {
        Reason::DnsFailed | Reason::UpstreamTimeout => 4,
        Reason::UpstreamFailed => 5,
        _ if matches!(reason.status(), 403 | 407 | 429) => 2,
        _ => 1,
    })
}

/// The bound address is left at zero, so that the client learns none of the proxy's.
const fn reply(code: u8) -> [u8; 10] {
    [VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0]
}

fn parse<T>(
    bytes: &[u8],
    version: u8,
    read: impl FnOnce(&mut &[u8]) -> Option<Result<T, Malformed>>,
) -> Parsed<T> {
    let Some((&first, mut rest)) = bytes.split_first() else { return Ok(None) };
    if first != version {
        return Err(Malformed);
    }
    Ok(read(&mut rest).transpose()?.map(|message| (message, bytes.len() - rest.len())))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// A length in one byte, and then that many bytes.
fn take_counted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let [len] = take(rest)?;
    rest.split_off(..usize::from(len))
}
