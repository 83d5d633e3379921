//! What can be wrong with a rule, worded for the person who wrote it.
//!
//! No message quotes the rule: a pasted URL may hold a secret, and the caller gives the file and line.

use std::fmt;

use crate::wire::{InvalidHost, Name};

/// One regex may have this many bytes.
pub const MAX_LENGTH: usize = 4096;
/// Levels of groups, repeats and alternatives.
pub const MAX_DEPTH: u32 = 64;
/// Characters and classes once counted repeats are written out, which bounds the compiled form.
pub const MAX_SIZE: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("the rule is empty; write a name such as `example.com`")]
    Empty,
    #[error("a rule names a host, not a URL, and cannot restrict a path{0}")]
    Url(Fix),
    #[error("this reads as several rules; give each its own line or list item, and start a comment with `#`")]
    Several,
    #[error(
        "a rule cannot be a range of addresses; list each address, or open the range to a name under `exceptions`"
    )]
    Range,
    #[error("`*` may stand only at the start, as a whole label{0}")]
    Glob(Fix),
    #[error(
        "`*` alone is not a rule; to learn what a workload needs, use `mode: report`, and to match every name write `^.+$`"
    )]
    Everything,
    #[error("{cause}{fix}")]
    Host { cause: InvalidHost, fix: Fix },
    #[error("this is not a valid international name; write its `xn--` form")]
    International,
    #[error("the regex is not valid: {cause}, at character {column}{fix}")]
    Syntax { cause: String, column: usize, fix: Fix },
    #[error(
        "the regex is too large: it may have {MAX_LENGTH} bytes, {MAX_DEPTH} levels of nesting, and {MAX_SIZE} \
         characters with its repeats written out; split it into several rules"
    )]
    TooLarge,
    #[error("a regex takes no port; write `{{host: 'REGEX', ports: [PORT]}}` in the policy file")]
    RegexPort,
    #[error(
        "the regex can match no name: it sees the host alone, in ASCII, with no port, path or final dot{0}"
    )]
    Dead(Fix),
    #[error("the regex is not anchored{0}")]
    Unanchored(Advice),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleWarning {
    #[error("an unescaped dot in the regex matches any character{0}")]
    UnescapedDot(Advice),
    #[error("a wildcard in the regex reaches outside the rule's domain{0}")]
    WideWildcard(Advice),
    #[error("a regex never matches an address, which needs a rule that spells it out{0}")]
    Address(Fix),
    #[error("no name holds {0:?}, so that part of the regex never matches; remove it")]
    DeadPart(char),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    /// A name that the rule matches and the corrected rule does not.
    pub admits: Option<Name>,
    pub fix: Fix,
}

/// A rule to write instead. It is known to load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    /// What the writer most likely meant.
    Write(String),
    /// Only the writer knows which names were meant; this is a rule for one of them.
    Like(String),
    Unknown,
}

impl Fix {
    pub fn rule(&self) -> Option<&str> {
        match self {
            Self::Write(rule) | Self::Like(rule) => Some(rule),
            Self::Unknown => None,
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.admits {
            write!(f, ", so it also matches `{name}`")?;
        }
        match self.fix {
            Fix::Unknown => {
                f.write_str(r"; spell out the domain between anchors, as in `^.+\.example\.com$`")
            }
            _ => self.fix.fmt(f),
        }
    }
}

/// Writes the fix as the end of a sentence.
impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fix::Write(rule) => write!(f, "; write `{rule}`"),
            Fix::Like(rule) => write!(f, "; write a rule for each host that you mean, such as `{rule}`"),
            Fix::Unknown => Ok(()),
        }
    }
}
