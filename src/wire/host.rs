//! The one host type that rules, DNS, SNI, the Host header and the log all share.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

/// RFC 1035 §2.3.4, in presentation form and without the final dot.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A DNS name or an address literal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(Name),
    /// The address is as the client wrote it: IPv4 inside IPv6 is unwrapped by the guard, not here.
    Address(IpAddr),
}

/// A name in lower case with no final dot, made of letters, digits, `-` and `_`, that no resolver
/// could take for a number.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

/// Why some text is not a host. It never quotes the text, which may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHost {
    #[error("the name is empty or has an empty label")]
    EmptyLabel,
    #[error("a name may have 253 characters, and a label 63")]
    TooLong,
    #[error("a name may hold only ASCII letters, digits, '-', '_' and dots")]
    Character,
    #[error("the name ends in a number but is not an IPv4 address of four decimal parts")]
    Numeric,
    #[error("brackets must hold an IPv6 address and nothing else")]
    Brackets,
    #[error("the port must be a number from 1 to 65535")]
    Port,
}

impl Host {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Name(name) => Some(name),
            Self::Address(_) => None,
        }
    }
}

/// Takes the form that a URL has: an IPv6 address stands in brackets.
impl FromStr for Host {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        if let Some(rest) = text.strip_prefix('[') {
            let address = rest.strip_suffix(']').and_then(|inner| inner.parse::<Ipv6Addr>().ok());
            return address.map(|address| Self::Address(address.into())).ok_or(InvalidHost::Brackets);
        }
        match text.parse() {
            Err(InvalidHost::Numeric) => {
                // The standard library refuses leading zeros, which some resolvers read as octal.
                let address = without_final_dot(text).parse::<Ipv4Addr>();
                address.map(|address| Self::Address(address.into())).map_err(|_| InvalidHost::Numeric)
            }
            name => name.map(Self::Name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let text = without_final_dot(text);
        if text.len() > MAX_NAME {
            return Err(InvalidHost::TooLong);
        }
        let mut last: &[u8] = &[];
        for label in text.as_bytes().split(|&byte| byte == b'.') {
            check_label(label)?;
            last = label;
        }
        if is_number(last) {
            return Err(InvalidHost::Numeric);
        }
        if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return Ok(Self(text.to_ascii_lowercase().into()));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl std::borrow::Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

super::serde_as_text!(Host);
super::serde_as_text!(Name);

fn without_final_dot(text: &str) -> &str {
    text.strip_suffix('.').unwrap_or(text)
}

fn check_label(label: &[u8]) -> Result<(), InvalidHost> {
    if !label.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')) {
        return Err(InvalidHost::Character);
    }
    match label.len() {
        0 => Err(InvalidHost::EmptyLabel),
        1..=MAX_LABEL => Ok(()),
        _ => Err(InvalidHost::TooLong),
    }
}

/// `inet_aton` and URL parsers read `127.1` and `0x7f000001` as addresses, and disagree on which.
fn is_number(label: &[u8]) -> bool {
    match label {
        [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, InvalidHost> {
        text.parse::<Host>().map(|host| host.to_string())
    }

    #[test]
    fn every_spelling_of_a_host_gives_one_value() {
        for (text, expected) in [
            ("OK.Example.Test.", "ok.example.test"),
            ("my_bucket.example.test", "my_bucket.example.test"),
            ("0xg.test", "0xg.test"),
            ("a.0xg", "a.0xg"),
            ("192.0.2.1.", "192.0.2.1"),
            ("[2001:DB8:0::1]", "[2001:db8::1]"),
        ] {
            assert_eq!(parse(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn anything_ambiguous_is_refused_and_not_repaired() {
        let cases: [(&[&str], InvalidHost); 4] = [
            (&["", ".", "a..test", "a.test..", ".a.test"], InvalidHost::EmptyLabel),
            (
                &["a\0.test", "a%00.test", "u@a.test", "a\u{3002}test", "::1", "a test"],
                InvalidHost::Character,
            ),
            (&["0x7f000001", "2130706433", "127.1", "0177.0.0.1", "a.0X", "a.1"], InvalidHost::Numeric),
            (&["[a.test]", "[[::1]]", "[::1]x", "[fe80::1%eth0]", "[1.2.3.4]"], InvalidHost::Brackets),
        ];
        for (texts, expected) in cases {
            for text in texts {
                assert_eq!(parse(text), Err(expected), "{text:?}");
            }
        }
    }

    #[test]
    fn lengths_are_those_of_dns() {
        assert!(parse(&"a".repeat(63)).is_ok());
        assert_eq!(parse(&"a".repeat(64)), Err(InvalidHost::TooLong));
        assert!(parse(&format!("{}a.", "a.".repeat(126))).is_ok());
        assert_eq!(parse(&format!("{}aa", "a.".repeat(126))), Err(InvalidHost::TooLong));
    }
}
