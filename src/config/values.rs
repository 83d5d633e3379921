//! Single values. Each parser's error completes the sentence "KEY: VALUE …" and gives the fix.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use url::Url;

use super::registries::check_url;
use super::{DnsServer, Transport, bounds};
use crate::policy::{Mode, networks};
use crate::wire::{Host, Name, Target};

pub type Parsed<T> = Result<T, String>;

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1_000),
    ("B", 1),
];

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("is neither true nor false; write one of them".into()),
    }
}

pub fn version(text: &str) -> Parsed<()> {
    match text {
        "1" | "1.0" => Ok(()),
        _ => Err("is not a version that this outgate reads; write `version: 1`, or upgrade outgate".into()),
    }
}

pub fn mode(text: &str) -> Parsed<Mode> {
    match text.to_ascii_lowercase().as_str() {
        "enforce" => Ok(Mode::Enforce),
        "report" => Ok(Mode::Report),
        "ask" => Ok(Mode::Ask),
        _ => Err("is not a mode; write `enforce`, `ask` or `report`".into()),
    }
}

pub fn count(text: &str) -> Parsed<u32> {
    whole(text).ok_or_else(|| format!("is not a whole number from 1 to {}; write plain digits", u32::MAX))
}

pub fn port(text: &str) -> Parsed<u16> {
    whole(text).ok_or_else(|| "is not a port; write numbers from 1 to 65535 in a list, as [80, 443]".into())
}

pub fn port_pair(text: &str) -> Parsed<(u16, u16)> {
    let (host_port, own) = text.split_once(':').unwrap_or((text, text));
    let ports = port(host_port).ok().zip(port(own).ok());
    ports.ok_or(
        "is not PORT or HOST_PORT:PORT, such as 8080:3000; the address is always the host's loopback".into(),
    )
}

/// Podman would take `NAME*` for a pattern.
pub fn variable_name(name: &str) -> Parsed<()> {
    match !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)) {
        true => Ok(()),
        false => Err("is no variable; write NAME or NAME=VALUE, with only letters, digits, `_`, `-` and `.` in the name".into()),
    }
}

/// Parses a number of bytes. `MB` is a power of 1000 and `MiB` of 1024; `M` could be either, and is refused.
pub fn size(text: &str) -> Parsed<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim_end();
    let (digits, fraction) = number.split_once('.').unwrap_or((number, ""));
    if number.contains(',') || (fraction.len() == 3 && digits != "0") {
        return Err(
            "has a separator that could mark thousands or decimals; write a whole number, as 1500MiB".into(),
        );
    }
    let not_a_size = || "is not a size; write a number and a unit, as 256KiB, 50MiB or 10GB".to_owned();
    if matches!(unit, "Kb" | "Mb" | "Gb" | "Tb") {
        return Err(format!(
            "could count bits or bytes; for bytes write {number}{}",
            unit.to_ascii_uppercase()
        ));
    }
    let scale = match unit.to_ascii_uppercase().as_str() {
        "" | "BYTES" => 1,
        prefix @ ("K" | "M" | "G" | "T") => {
            return Err(format!(
                "could count in 1000s or in 1024s; write {number}{prefix}B or {number}{prefix}iB"
            ));
        }
        _ => {
            let named =
                |name: &str| [name, name.trim_end_matches('B')].iter().any(|n| n.eq_ignore_ascii_case(unit));
            UNITS.iter().find(|(name, _)| named(name)).ok_or_else(not_a_size)?.1
        }
    };
    let all_digits = digits.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    if !all_digits || digits.is_empty() || (scale == 1 && !fraction.is_empty()) {
        return Err(not_a_size());
    }
    let bytes = || {
        let scaled = format!("{digits}{fraction}").parse::<u128>().ok()?.checked_mul(scale.into())?;
        i64::try_from(scaled / 10u128.checked_pow(fraction.len().try_into().ok()?)?).ok()
    };
    bytes().map(i64::unsigned_abs).ok_or_else(|| "is too large; write a size under 8000000TiB".into())
}

/// The shortest exact spelling that [`size`] reads back.
pub fn format_size(bytes: u64) -> String {
    let exact = UNITS.iter().find(|&&(_, scale)| bytes >= scale && bytes.is_multiple_of(scale));
    let (unit, scale) = exact.unwrap_or(&("B", 1));
    format!("{}{unit}", bytes / scale)
}

pub fn duration(text: &str) -> Parsed<Duration> {
    // Lower case first: humantime reads `30M` as thirty months.
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(Duration::ZERO) => Err("would end everything at once; write a time such as 30s".into()),
        Ok(duration) if duration <= bounds::DURATION => Ok(duration),
        Ok(_) => Err("is longer than the limit of a year; write 365d or less".into()),
        Err(_) if count(text).is_ok() => Err(format!("has no unit; write {text}s, {text}m or {text}h")),
        Err(_) => Err("is not a length of time; write a number and a unit, as 30s, 15m or 2h".into()),
    }
}

/// How old a log must be to be removed. Unlike other lengths of time, it may be many years.
pub fn age(text: &str) -> Parsed<Duration> {
    let text = text.to_ascii_lowercase();
    if text.ends_with('m') {
        return Err("could mean minutes or months, and removal cannot be undone; write 180d or 30min".into());
    }
    humantime::parse_duration(&text)
        .map_err(|_| "is not an age; write a number and a unit, as 90d or 7y".into())
}

/// How old a package's version must be. `0` switches the cut-off off.
pub fn min_age(text: &str) -> Parsed<Duration> {
    let text = text.to_ascii_lowercase();
    if text.ends_with('m') {
        return Err("could mean minutes or months; write 30min or 90d".into());
    }
    humantime::parse_duration(&text)
        .map_err(|_| "is not an age; write a number and a unit, as 12h or 3d, or 0 for none".into())
}

/// The first moment that is too late: for a date, its own midnight in UTC.
pub fn cut_off_date(text: &str) -> Parsed<Timestamp> {
    match date(text) {
        Ok(date) => Offset::UTC
            .to_timestamp(date.at(0, 0, 0, 0))
            .map_err(|_| "is too far off; write an earlier date".into()),
        Err(_) => expiry(text),
    }
}

pub fn index(text: &str) -> Parsed<Url> {
    let url = Url::parse(text).map_err(|_| "is not a URL; write it as https://pypi.example.com/simple")?;
    check_url(&url).map_err(|cause| format!("{cause}; write it as https://pypi.example.com/simple"))?;
    Ok(url)
}

/// The first moment at which something no longer holds: for a date, the next midnight in UTC.
pub fn expiry(text: &str) -> Parsed<Timestamp> {
    if text.contains(':') {
        return text.parse().map_err(|_| {
            "is not a time with its zone; write it as 2027-01-31T18:00:00Z or 2027-01-31T18:00:00+01:00"
                .into()
        });
    }
    let date = match date(text) {
        Ok(date) => date,
        // ISO 8601 has times without a colon too.
        Err(problem) => return text.parse().or(Err(problem)),
    };
    let midnight = date.tomorrow().and_then(|next| Offset::UTC.to_timestamp(next.at(0, 0, 0, 0)));
    midnight.map_err(|_| "is too far off; write an earlier date".into())
}

/// An expiry as it would be written: a date, if it is the end of a day.
pub fn format_expiry(expires: Timestamp) -> String {
    let utc = Offset::UTC.to_datetime(expires);
    match utc.date().yesterday() {
        Ok(day) if utc == utc.date().at(0, 0, 0, 0) => day.to_string(),
        _ => expires.to_string(),
    }
}

pub fn address(text: &str) -> Parsed<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse().map_err(|_| "is not an IP address; write it as 10.20.0.7 or 'fd00::7'".into())
}

/// Parses an address that can be given to clients, which a wildcard cannot.
pub fn own_address(text: &str) -> Parsed<IpAddr> {
    match address(text)? {
        wildcard if wildcard.is_unspecified() => {
            Err("is every address; write the one address that clients reach outgate at".into())
        }
        own => Ok(own),
    }
}

/// A range or one address. IPv4 written inside IPv6 is unwrapped, as the addresses that it is
/// compared with are.
pub fn network(text: &str) -> Parsed<IpNet> {
    let not_a_range = || "is not an address or a range; write it as 10.89.77.3 or 10.89.77.0/24".to_owned();
    let (start, prefix) = text.split_once('/').map_or((text, None), |(start, prefix)| (start, Some(prefix)));
    // The standard library refuses leading zeros, which other tools read as octal; ipnet does not.
    let start = address(start).map_err(|_| not_a_range())?;
    let range = match prefix {
        Some(prefix) => {
            prefix.parse().ok().and_then(|bits| IpNet::new(start, bits).ok()).ok_or_else(not_a_range)?
        }
        None => start.into(),
    };
    if range != range.trunc() {
        return Err(format!("could mean one address or its whole range; write {start} or {}", range.trunc()));
    }
    Ok(networks::canonical(range))
}

pub fn listener(text: &str) -> Parsed<SocketAddr> {
    text.parse().map_err(|_| {
        let port = text.rsplit(':').next().and_then(whole::<u16>);
        match (address(text), port) {
            (Ok(address), _) => format!("has no port; write it as '{}'", SocketAddr::new(address, 8888)),
            (_, Some(port)) => format!(
                "does not start with an IP address; write 127.0.0.1:{port} for this machine alone, \
                 or 0.0.0.0:{port} for every interface"
            ),
            _ => "is not an IP address and a port; write it as 127.0.0.1:8888".into(),
        }
    })
}

/// The `host:port` that goes into a proxy URL.
pub fn authority(text: &str) -> Parsed<String> {
    match Target::parse(text, None) {
        Ok(target) => Ok(target.to_string()),
        Err(_) => Err("is not a host and a port; write it as 10.89.77.2:8888, without `http://`".into()),
    }
}

/// Parses one exact name. A Unicode name becomes its `xn--` form, as in a rule.
pub fn name(text: &str) -> Parsed<Name> {
    let name = idna::domain_to_ascii(text).ok().and_then(|ascii| ascii.parse().ok());
    name.ok_or_else(|| "is not a host name; write one exact name, as mirror.corp.example".into())
}

/// `ADDRESS[:PORT]`, or the same after `tls://` or `https://` and before `#NAME`.
pub fn dns_server(text: &str) -> Parsed<DnsServer> {
    let not_a_server = || {
        "is not a DNS server; give it by address, as 1.1.1.1, '127.0.0.1:5353', \
         'tls://1.1.1.1#one.one.one.one' or 'https://1.1.1.1#one.one.one.one'"
            .to_owned()
    };
    let text = text.to_ascii_lowercase();
    let (scheme, rest) = text.split_once("://").unwrap_or(("", &text));
    let (server, name) = rest.split_once('#').map_or((rest, None), |(server, name)| (server, Some(name)));
    let name = name.map(|name| name.parse::<Host>().map_err(|_| not_a_server())).transpose()?;
    let (transport, default_port) = match (scheme, name.map(|name| name.to_string())) {
        ("", None) => (Transport::Plain, 53),
        ("tls", Some(name)) => (Transport::Tls { name }, 853),
        ("https", Some(name)) => (Transport::Https { name }, 443),
        ("tls" | "https", None) if server.parse::<SocketAddr>().is_ok() || address(server).is_ok() => {
            return Err(format!("lacks the name on the server's certificate; write '{text}#NAME'"));
        }
        _ => return Err(not_a_server()),
    };
    let with_default = || address(server).ok().map(|address| SocketAddr::new(address, default_port));
    let address = server.parse().ok().or_else(with_default).filter(|address| address.port() != 0);
    Ok(DnsServer { address: address.ok_or_else(not_a_server)?, transport })
}

/// Environment names go into URLs, logs and command lines.
pub fn environment_name(text: &str) -> Parsed<String> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'));
    if plain && text.len() <= 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(text.into());
    }
    Err("cannot name an environment; use up to 64 letters, digits, `-`, `_` and `.`, the first a letter or digit".into())
}

/// A date that can mean only one day: its year has four digits and comes first, or its month is a word,
/// or only one order of its day and month is possible.
fn date(text: &str) -> Parsed<Date> {
    const MONTHS: &str =
        "january february march april may june july august september october november december";
    let unclear = || "is not year-month-day, and its order is not guessed at; write it as 2027-01-31";
    let text = text.to_ascii_lowercase();
    let number = |word: &str| {
        let digits = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending));
        digits.unwrap_or(word).parse::<i8>().ok()
    };
    let named = |word: &str| {
        let mut months = MONTHS.split(' ').zip(1..);
        months.find(|(name, _)| word.len() >= 3 && name.starts_with(word)).map(|(_, month)| month)
    };
    let words: Vec<_> = text.split(['-', '/', '.', ',', ' ']).filter(|word| !word.is_empty()).collect();
    let is_year = |word: &str| word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit());
    let (year, month, day) = match words[..] {
        [year, month, day] if is_year(year) => (year, named(month).or(number(month)), number(day)),
        [a, b, year] if is_year(year) => match (named(a), named(b), number(a).zip(number(b))) {
            (Some(month), ..) => (year, Some(month), number(b)),
            (_, Some(month), _) => (year, Some(month), number(a)),
            (.., Some((a, b))) if a == b || a.max(b) > 12 => (year, Some(a.min(b)), Some(a.max(b))),
            _ => return Err(unclear().into()),
        },
        _ => return Err(unclear().into()),
    };
    let ((year, month), day) = year.parse().ok().zip(month).zip(day).ok_or_else(unclear)?;
    Date::new(year, month, day).map_err(|_| "is not a day of the calendar; write year-month-day".into())
}

/// A positive number without the sign or leading zero that YAML 1.1 reads in its own way.
fn whole<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with(['+', '0']))
}
