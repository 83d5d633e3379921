//! Tells the forms of a rule apart, and reads those that are not regexes.

use std::borrow::Cow;
use std::net::Ipv6Addr;

use ipnet::IpNet;

use super::{Fix, Pattern, Regex, RuleError, RuleWarning};
use crate::wire::{Host, InvalidHost, Target};

/// Characters that only a regex has.
const REGEX_SIGNS: [char; 12] = ['^', '$', '\\', '(', ')', '[', ']', '{', '}', '|', '+', '?'];

pub(super) struct Parsed {
    pub pattern: Pattern,
    pub ports: Option<Vec<u16>>,
    pub warnings: Vec<RuleWarning>,
}

pub(super) fn rule(text: &str) -> Result<Parsed, RuleError> {
    let text = text.trim();
    if text.is_empty() {
        return Err(RuleError::Empty);
    }
    if is_regex(text) {
        let (regex, warnings) = Regex::parse(text)?;
        return Ok(Parsed { pattern: Pattern::Regex(regex), ports: None, warnings });
    }
    plain(text).map_err(|error| diagnose(text, error))
}

/// The plain rule for the host in a URL or in a mistaken rule, if there is one.
pub(super) fn salvage(text: &str) -> Fix {
    let text =
        text.trim_start_matches("- ").trim_matches(|c: char| is_punctuation(c) || "\"'`,;<> ".contains(c));
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    // A password may hold any of those three, and then a part of it would pass for the host.
    if rest[authority.len()..].contains('@') && authority.contains(':') {
        return Fix::Unknown;
    }
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let Ok(Parsed { pattern, ports, .. }) = plain(host) else {
        return Fix::Unknown;
    };
    match (scheme.to_ascii_lowercase().as_str(), ports.as_deref()) {
        (_, None) | ("http", Some([80])) | ("https", Some([443])) => Fix::Write(pattern.to_string()),
        (_, Some([port])) => Fix::Write(format!("{pattern}:{port}")),
        _ => Fix::Unknown,
    }
}

fn is_regex(text: &str) -> bool {
    if text.starts_with(['^', '(']) || text.starts_with(".*") {
        return true;
    }
    // A URL's password and query, and an IPv6 literal's brackets, are no signs of a regex.
    let before_path = text.split('/').next().unwrap_or(text);
    let is_ipv6 = |inner: &str| inner.matches(':').count() >= 2 && !inner.starts_with("[:");
    before_path.contains(REGEX_SIGNS)
        && !before_path.contains('@')
        && !text.strip_prefix('[').is_some_and(is_ipv6)
}

fn plain(text: &str) -> Result<Parsed, RuleError> {
    let invalid = |cause| RuleError::Host { cause, fix: Fix::Unknown };
    if let Ok(address) = text.parse::<Ipv6Addr>() {
        return Ok(Parsed { pattern: Pattern::Address(address.into()), ports: None, warnings: Vec::new() });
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
    Ok(Parsed { pattern, ports, warnings: Vec::new() })
}

/// `a.test:22`, or `a.test:22,443` as reports print it.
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

/// Names the usual mistakes, which say more than "invalid character".
fn diagnose(text: &str, error: RuleError) -> RuleError {
    let is_address_glob = text.contains('*')
        && text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || ".*".contains(c));
    match error {
        _ if text == "*" || text == "*.*" => RuleError::Everything,
        _ if is_address_glob || text.parse::<IpNet>().is_ok() => RuleError::Range,
        _ if text.contains(['/', '@']) => RuleError::Url(salvage(text)),
        RuleError::Host { cause: cause @ (InvalidHost::Character | InvalidHost::Brackets), .. } => {
            match salvage(text) {
                Fix::Unknown if text.contains(|c: char| c.is_whitespace() || c == ',') => RuleError::Several,
                Fix::Unknown if text.contains('*') => RuleError::Glob(unglob(text)),
                fix => RuleError::Host { cause, fix },
            }
        }
        error => error,
    }
}

/// The rule that a glob such as `api-*.example.com` most likely stands for.
fn unglob(text: &str) -> Fix {
    let rest = text.trim_start_matches('*');
    let guess = match rest.chars().next() {
        Some('.') if !rest.contains('*') => format!("*{rest}"),
        Some(first) if first.is_alphanumeric() && !rest.contains('*') => format!(".{rest}"),
        _ => format!("^{}$", text.replace('.', r"\.").replace('*', "[a-z0-9-]*")),
    };
    let loads_cleanly = match guess.starts_with('^') {
        true => Regex::parse(&guess).is_ok_and(|(_, warnings)| warnings.is_empty()),
        false => plain(&guess).is_ok(),
    };
    if loads_cleanly {
        return Fix::Write(guess);
    }
    let example = text.strip_suffix(".*").map_or_else(|| text.replace('*', ""), |name| format!("{name}.com"));
    plain(&example).map_or(Fix::Unknown, |_| Fix::Like(example))
}
