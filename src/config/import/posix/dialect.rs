//! Three kinds of pattern, read as glibc's `regcomp` and `fnmatch` read them.
//!
//! No dialect can negate a whole pattern, so reading a doubtful piece as [`Part::NEVER`] can only
//! narrow the result.

use std::fmt;

use super::pattern::{Branches, Part};

/// The kinds of pattern, in tinyproxy's order of precedence, should a configuration choose several.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    #[default]
    Basic,
    Extended,
    Glob,
}

#[derive(Clone, Copy, Default)]
pub struct Syntax {
    pub dialect: Dialect,
    pub case_sensitive: bool,
}

pub struct Parsed {
    pub branches: Branches,
    /// The first piece that does not match what it seems to.
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// A character that stands for itself here, and that no name holds.
    Foreign(u8),
    UpperCase,
    /// A backslash before a letter, such as `\d`.
    Escape(u8),
    BackslashInClass,
    /// glibc could match this, but a rule cannot.
    BackReference,
}

/// `regcomp` refuses the pattern, or it uses what only a locale could settle.
pub struct Invalid;

impl Dialect {
    pub fn named(name: &str) -> Option<Self> {
        let all = [("bre", Self::Basic), ("ere", Self::Extended), ("fnmatch", Self::Glob)];
        all.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, dialect)| dialect)
    }
}

impl Syntax {
    pub fn choose(&mut self, dialect: Dialect) {
        self.dialect = self.dialect.max(dialect);
    }

    pub fn parse(self, pattern: &[u8]) -> Result<Parsed, Invalid> {
        let folds_case = !self.case_sensitive && self.dialect != Dialect::Glob;
        let mut parser = Parser { rest: pattern, dialect: self.dialect, folds_case, flaw: None };
        let branches =
            if self.dialect == Dialect::Glob { vec![parser.glob()?] } else { parser.branches(false)? };
        Ok(Parsed { branches, flaw: parser.flaw })
    }
}

/// Recursion is bounded by the length of a pattern.
struct Parser<'a> {
    rest: &'a [u8],
    dialect: Dialect,
    folds_case: bool,
    flaw: Option<Flaw>,
}

impl Parser<'_> {
    fn glob(&mut self) -> Result<Vec<Part>, Invalid> {
        let mut parts = vec![Part::Start];
        while let Some(byte) = self.next() {
            parts.push(match byte {
                b'*' if parts.last() == Some(&Part::run(0)) => continue,
                b'*' => Part::run(0),
                b'?' => Part::one_of(|_| true),
                b'[' => self.class()?,
                b'\\' => self.next().map(|escaped| self.literal(escaped)).ok_or(Invalid)?,
                other => self.literal(other),
            });
        }
        parts.push(Part::End);
        Ok(parts)
    }

    fn branches(&mut self, in_group: bool) -> Result<Branches, Invalid> {
        let mut branches = Vec::new();
        let mut parts = Vec::new();
        loop {
            if self.operator(b'|') {
                branches.push(std::mem::take(&mut parts));
            } else if (in_group && self.operator(b')')) || (!in_group && self.rest.is_empty()) {
                branches.push(parts);
                return Ok(branches);
            } else {
                let atom = self.atom(parts.is_empty())?;
                parts.push(self.repeats(atom)?);
            }
        }
    }

    fn atom(&mut self, first: bool) -> Result<Part, Invalid> {
        if self.operator(b'(') {
            return self.branches(true).map(Part::Group);
        }
        let extended = self.dialect == Dialect::Extended;
        Ok(match self.next().ok_or(Invalid)? {
            b'.' => Part::Any,
            b'[' => self.class()?,
            b'\\' => self.escape()?,
            b'^' if extended || first => Part::Start,
            b'$' if extended || matches!(self.rest, [] | [b'\\', b')' | b'|', ..]) => Part::End,
            b'*' | b'+' | b'?' | b'{' if extended => return Err(Invalid),
            other => self.literal(other),
        })
    }

    /// GNU's additions to both dialects.
    fn escape(&mut self) -> Result<Part, Invalid> {
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        Ok(match self.next().ok_or(Invalid)? {
            b'w' => Part::one_of(is_word),
            b'W' => Part::one_of(|byte| !is_word(byte)),
            b'S' => Part::one_of(|_| true),
            b'`' => Part::Start,
            b'\'' => Part::End,
            kind @ (b'b' | b'B' | b'<' | b'>') => Part::Boundary(kind.into()),
            b')' | b'{' if self.dialect == Dialect::Basic => return Err(Invalid),
            b'1'..=b'9' => self.never(Flaw::BackReference),
            letter if letter.is_ascii_alphabetic() => self.never(Flaw::Escape(letter)),
            other => self.literal(other),
        })
    }

    /// What follows an anchor starts afresh, so a `*` there repeats nothing.
    fn repeats(&mut self, mut part: Part) -> Result<Part, Invalid> {
        while !matches!(part, Part::Start | Part::End | Part::Boundary(_)) {
            let only_once =
                self.dialect == Dialect::Basic && matches!(self.rest, [b'*', ..] | [b'\\', b'{', ..]);
            if only_once && matches!(part, Part::Repeat { .. }) {
                return Err(Invalid);
            }
            let Some((min, max)) = self.repeat()? else { break };
            part = Part::Repeat { part: Box::new(part), min, max };
        }
        Ok(part)
    }

    fn repeat(&mut self) -> Result<Option<(u32, Option<u32>)>, Invalid> {
        Ok(if self.eat(b"*") {
            Some((0, None))
        } else if self.operator(b'+') {
            Some((1, None))
        } else if self.operator(b'?') {
            Some((0, Some(1)))
        } else {
            self.operator(b'{').then(|| self.interval()).transpose()?
        })
    }

    fn interval(&mut self) -> Result<(u32, Option<u32>), Invalid> {
        let (min, max) = match (self.number()?, self.eat(b",")) {
            (min, true) => (min.unwrap_or(0), self.number()?),
            (Some(count), false) => (count, Some(count)),
            (None, false) => return Err(Invalid),
        };
        (self.operator(b'}') && max.is_none_or(|max| min <= max)).then_some((min, max)).ok_or(Invalid)
    }

    /// glibc's counts end where an `i16` does.
    fn number(&mut self) -> Result<Option<u32>, Invalid> {
        let (digits, rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.rest = rest;
        let count = || String::from_utf8_lossy(digits).parse::<i16>().map_err(|_| Invalid);
        Ok((!digits.is_empty()).then(count).transpose()?.map(|count| count.unsigned_abs().into()))
    }

    /// A bracket expression, after its `[`. To ignore case, glibc compares in upper case, ranges included.
    fn class(&mut self) -> Result<Part, Invalid> {
        let negated = self.eat(b"^") || (self.dialect == Dialect::Glob && self.eat(b"!"));
        let folds_case = self.folds_case;
        let fold = |byte: u8| if folds_case { byte.to_ascii_uppercase() } else { byte };
        let mut members = Vec::new();
        while members.is_empty() || !self.eat(b"]") {
            if self.eat(b"[:") {
                let is_member = self.named_class()?;
                members.extend((0..=u8::MAX).filter(is_member).map(fold));
            } else {
                let low = fold(self.member()?);
                let high = if self.is_at_range() && self.eat(b"-") { fold(self.member()?) } else { low };
                members.extend((low <= high).then_some(low..=high).ok_or(Invalid)?);
            }
            if self.is_at_range() {
                return Err(Invalid);
            }
        }
        let class = Part::one_of(|byte| members.contains(&fold(byte)) != negated);
        Ok(if class == Part::NEVER { self.never(Flaw::Foreign(members[0])) } else { class })
    }

    fn is_at_range(&self) -> bool {
        matches!(self.rest, [b'-', next, ..] if *next != b']')
    }

    fn member(&mut self) -> Result<u8, Invalid> {
        match (self.next().ok_or(Invalid)?, self.rest) {
            (b'[', [b'.' | b'=' | b':', ..]) => Err(Invalid),
            (b'\\', _) if self.dialect == Dialect::Glob => self.next().ok_or(Invalid),
            (b'\\', [next, ..]) if next.is_ascii_alphabetic() => {
                self.flaw.get_or_insert(Flaw::BackslashInClass);
                Ok(b'\\')
            }
            (byte, _) => Ok(byte),
        }
    }

    fn named_class(&mut self) -> Result<fn(&u8) -> bool, Invalid> {
        type Test = fn(&u8) -> bool;
        const CLASSES: [(&[u8], Test); 12] = [
            (b"alnum:]", u8::is_ascii_alphanumeric),
            (b"alpha:]", u8::is_ascii_alphabetic),
            (b"blank:]", u8::is_ascii_whitespace),
            (b"cntrl:]", u8::is_ascii_control),
            (b"digit:]", u8::is_ascii_digit),
            (b"graph:]", u8::is_ascii_graphic),
            (b"lower:]", u8::is_ascii_lowercase),
            (b"print:]", u8::is_ascii_graphic),
            (b"punct:]", u8::is_ascii_punctuation),
            (b"space:]", u8::is_ascii_whitespace),
            (b"upper:]", u8::is_ascii_uppercase),
            (b"xdigit:]", u8::is_ascii_hexdigit),
        ];
        CLASSES.into_iter().find(|(name, _)| self.eat(name)).map(|(_, test)| test).ok_or(Invalid)
    }

    fn literal(&mut self, written: u8) -> Part {
        let byte = if self.folds_case { written.to_ascii_lowercase() } else { written };
        match Part::one_of(|other| other == byte) {
            character @ Part::Char(_) => character,
            _ if byte.is_ascii_uppercase() => self.never(Flaw::UpperCase),
            _ => self.never(Flaw::Foreign(byte)),
        }
    }

    fn never(&mut self, flaw: Flaw) -> Part {
        self.flaw.get_or_insert(flaw);
        Part::NEVER
    }

    /// A basic regex puts a backslash before each operator that an extended one writes bare.
    fn operator(&mut self, sign: u8) -> bool {
        if self.dialect == Dialect::Basic { self.eat(&[b'\\', sign]) } else { self.eat(&[sign]) }
    }

    fn eat(&mut self, prefix: &[u8]) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Foreign(byte) if byte.is_ascii_graphic() => {
                write!(f, "`{}` stands for itself there, and no name holds it", char::from(byte))
            }
            Self::Foreign(_) => {
                f.write_str("no name holds such a character; an international name needs its `xn--` form")
            }
            Self::UpperCase => f.write_str("case counts, and clients send names in lower case"),
            Self::Escape(letter) => {
                write!(
                    f,
                    "`\\{}` is no class of characters, and stands at most for that letter",
                    char::from(letter)
                )
            }
            Self::BackslashInClass => f.write_str("a backslash in brackets stands for itself"),
            Self::BackReference => f.write_str("it has a back-reference, which a rule cannot have"),
        }
    }
}
