//! Tells the forms of a rule apart, and names the usual mistakes.

use std::sync::Arc;

use ipnet::IpNet;

use super::plain::{self, salvage};
use super::{Fix, Pattern, Regex, Rule, RuleError, RuleWarning};
use crate::wire::InvalidHost;

/// Characters that only a regex has.
const REGEX_SIGNS: [char; 12] = ['^', '$', '\\', '(', ')', '[', ']', '{', '}', '|', '+', '?'];

impl Rule {
    /// Parses one rule, without its comment.
    pub fn parse(text: &str, source: Arc<str>) -> Result<(Self, Vec<RuleWarning>), RuleError> {
        let ((pattern, ports), warnings) = match text.trim() {
            "" => return Err(RuleError::Empty),
            text if is_regex(text) => {
                Regex::parse(text).map(|(regex, warnings)| ((Pattern::Regex(regex), None), warnings))?
            }
            text => (plain::parse(text).map_err(|error| diagnose(text, error))?, Vec::new()),
        };
        Ok((Self { pattern, ports, raw: false, source, marks: Vec::new() }, warnings))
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
        false => plain::parse(&guess).is_ok(),
    };
    if loads_cleanly {
        return Fix::Write(guess);
    }
    let example = text.strip_suffix(".*").map_or_else(|| text.replace('*', ""), |name| format!("{name}.com"));
    plain::parse(&example).map_or(Fix::Unknown, |_| Fix::Like(example))
}
