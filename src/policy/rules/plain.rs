//! Rules that are not regexes: a name, a wildcard or an address.

use std::borrow::Cow;
use std::net::Ipv6Addr;

use super::{Fix, Pattern, RuleError};
use crate::wire::{Host, InvalidHost, Target};

/// The hosts of a rule, and its ports if it names any.
pub fn parse(text: &str) -> Result<(Pattern, Option<Vec<u16>>), RuleError> {
    let invalid = |cause| RuleError::Host { cause, fix: Fix::Unknown };
    if let Ok(address) = text.parse::<Ipv6Addr>() {
        return Ok((Pattern::Address(address.into()), None));
    }
    let (wildcard, authority): (Option<fn(_) -> _>, _) =
        match (text.strip_prefix("*."), text.strip_prefix('.')) {
            (Some(rest), _) => (Some(Pattern::Below), rest),
            (_, Some(rest)) => (Some(Pattern::Domain), rest),
            _ => (None, text),
        };
    let authority = to_ascii(authority)?;
    let (host, ports) = match authority.parse::<Host>() {
        Ok(host) => (host, None),
        Err(_) => with_ports(&authority).map(|(host, ports)| (host, Some(ports))).map_err(invalid)?,
    };
    let pattern = match (host, wildcard) {
        (Host::Name(name), _) => wildcard.unwrap_or(Pattern::Exact)(name),
        (Host::Address(address), None) => Pattern::Address(address),
        (Host::Address(_), Some(_)) => return Err(RuleError::Range),
    };
    Ok((pattern, ports))
}

/// The plain rule for the host in a URL or in a mistaken rule, if there is one.
pub fn salvage(text: &str) -> Fix {
    let text =
        text.trim_start_matches("- ").trim_matches(|c: char| is_punctuation(c) || "\"'`,;<> ".contains(c));
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    // A password may hold any of those three, and then a part of it would pass for the host.
    if rest[authority.len()..].contains('@') && authority.contains(':') {
        return Fix::Unknown;
    }
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let Ok((pattern, ports)) = parse(host) else {
        return Fix::Unknown;
    };
    match (scheme.to_ascii_lowercase().as_str(), ports.as_deref()) {
        (_, None) | ("http", Some([80])) | ("https", Some([443])) => Fix::Write(pattern.to_string()),
        (_, Some([port])) => Fix::Write(format!("{pattern}:{port}")),
        _ => Fix::Unknown,
    }
}

/// Parses `a.test:22`, or `a.test:22,443` as reports print it.
fn with_ports(authority: &str) -> Result<(Host, Vec<u16>), InvalidHost> {
    let mut parts = authority.split(',');
    let first = parts.next().filter(|first| first.contains(':')).unwrap_or(authority);
    let Target { host, port } = Target::parse(first, None)?;
    let more = parts.map(|port| Target::parse(&format!("{host}:{port}"), None).map(|target| target.port));
    let ports = std::iter::once(Ok(port)).chain(more).collect::<Result<_, _>>();
    Ok((host, ports.or(Err(InvalidHost::Character))?))
}

fn to_ascii(authority: &str) -> Result<Cow<'_, str>, RuleError> {
    if authority.is_ascii() {
        return Ok(authority.into());
    }
    // IDNA would make a valid but useless name of the quotes and dashes that word processors put in.
    if authority.contains(is_punctuation) {
        return Err(RuleError::Host { cause: InvalidHost::Character, fix: Fix::Unknown });
    }
    let (name, port) = authority.split_at(authority.rfind(':').unwrap_or(authority.len()));
    let name = idna::domain_to_ascii(name).map_err(|_| RuleError::International)?;
    Ok((name + port).into())
}

fn is_punctuation(character: char) -> bool {
    matches!(character, '\u{2010}'..='\u{2027}' | '«' | '»')
}
