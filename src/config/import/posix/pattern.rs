//! What a pattern means for a host name in lower case, whichever dialect it was written in.

use std::fmt;

/// The characters of a host name, in the order in which a class is written.
const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789_.-";

/// Alternatives, each a sequence. With none, nothing matches.
pub type Branches = Vec<Vec<Part>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Start,
    End,
    /// `\b`, `\B`, `\<` or `\>`, by its second character.
    Boundary(char),
    /// A character of [`ALPHABET`].
    Char(char),
    /// A regex's `.`.
    Any,
    /// Two or more characters of [`ALPHABET`], in its order.
    Class(String),
    Group(Branches),
    Repeat {
        part: Box<Part>,
        min: u32,
        max: Option<u32>,
    },
}

impl Part {
    /// What stands for a character that no name holds.
    pub const NEVER: Self = Self::Group(Vec::new());

    /// Builds a part that matches any character of a name that `wanted` picks.
    pub fn one_of(wanted: impl Fn(u8) -> bool) -> Self {
        let chars: String = ALPHABET.iter().copied().filter(|&byte| wanted(byte)).map(char::from).collect();
        match chars.as_bytes() {
            [] => Self::NEVER,
            &[only] => Self::Char(only.into()),
            _ => Self::Class(chars),
        }
    }

    /// Builds `.*` or `.+`.
    pub fn run(min: u32) -> Self {
        Self::Repeat { part: Box::new(Self::Any), min, max: None }
    }
}

/// Drops whatever can never match, and the groups that only wrap a sequence.
pub fn pruned(branches: Branches) -> Branches {
    let branch = |parts: Vec<Part>| parts.into_iter().map(pruned_part).collect::<Option<Vec<_>>>();
    branches.into_iter().filter_map(branch).map(|parts| parts.concat()).collect()
}

/// The sequence that stands for `part`, or `None` if it can never match.
fn pruned_part(part: Part) -> Option<Vec<Part>> {
    match part {
        Part::Group(branches) => match pruned(branches) {
            mut few if few.len() <= 1 => few.pop(),
            several => Some(vec![Part::Group(several)]),
        },
        Part::Repeat { part, min, max } => match pruned_part(*part).map(<[Part; 1]>::try_from) {
            None => (min == 0).then(Vec::new),
            Some(one) => {
                let part = one.map_or_else(|sequence| Part::Group(vec![sequence]), |[part]| part);
                Some(vec![Part::Repeat { part: Box::new(part), min, max }])
            }
        },
        other => Some(vec![other]),
    }
}

/// A sequence in outgate's regex syntax.
pub fn regex(parts: &[Part]) -> String {
    parts.iter().map(Part::to_string).collect()
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => f.write_str("^"),
            Self::End => f.write_str("$"),
            Self::Boundary(kind) => write!(f, "\\{kind}"),
            Self::Char('.') => f.write_str(r"\."),
            Self::Char(character) => character.fmt(f),
            Self::Any => f.write_str("."),
            Self::Class(chars) => {
                write!(
                    f,
                    "[{}]",
                    chars.replace("abcdefghijklmnopqrstuvwxyz", "a-z").replace("0123456789", "0-9")
                )
            }
            Self::Group(branches) => {
                write!(f, "({})", branches.iter().map(|parts| regex(parts)).collect::<Vec<_>>().join("|"))
            }
            Self::Repeat { part, min, max } => {
                match **part {
                    // To POSIX `a+?` is an optional repeat, and to outgate a lazy one.
                    Self::Repeat { .. } | Self::Start | Self::End | Self::Boundary(_) => {
                        write!(f, "({part})")
                    }
                    _ => part.fmt(f),
                }?;
                match (min, max) {
                    (0, None) => f.write_str("*"),
                    (1, None) => f.write_str("+"),
                    (0, Some(1)) => f.write_str("?"),
                    (_, None) => write!(f, "{{{min},}}"),
                    (_, Some(max)) if max == min => write!(f, "{{{min}}}"),
                    (_, Some(max)) => write!(f, "{{{min},{max}}}"),
                }
            }
        }
    }
}
