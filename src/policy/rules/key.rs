//! The names that can be found by a look-up, however their rule was written.

use crate::wire::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Key {
    pub domain: Name,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Itself,
    /// Names below the domain, whose part before it holds only these characters. The set keeps a regex's
    /// meaning: `^[a-z0-9-]+\.a\.test$` admits neither an underscore nor a second label.
    Below(Chars),
}

/// A set of the characters that a name can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Chars(u128);

impl Key {
    pub fn matches(&self, name: &Name) -> bool {
        match self.reach {
            Reach::Itself => self.domain == *name,
            Reach::Below(chars) => {
                labels_before(name, &self.domain).is_some_and(|labels| chars.spell(labels))
            }
        }
    }
}

impl Chars {
    pub const ALL: Self = Self::of(Self::ALPHABET);

    /// The characters are in the order in which they look best in an example.
    const ALPHABET: &str = "xabcdefghijklmnopqrstuvwyz1234567890-_.";

    /// The characters of the ASCII `text`.
    pub const fn of(text: &str) -> Self {
        let mut bits = 0;
        let mut rest = text.as_bytes();
        while let [byte, tail @ ..] = rest {
            bits |= 1 << *byte;
            rest = tail;
        }
        Self(bits)
    }

    pub fn matching(wanted: impl Fn(u8) -> bool) -> Self {
        Self(Self::ALPHABET.bytes().filter(|&byte| wanted(byte)).map(|byte| 1 << byte).sum())
    }

    pub fn contains(self, byte: u8) -> bool {
        byte.is_ascii() && self.0 >> byte & 1 == 1
    }

    /// Whether `text` can be written with these alone.
    pub fn spell(self, text: &str) -> bool {
        text.bytes().all(|byte| self.contains(byte))
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn iter(self) -> impl Iterator<Item = char> {
        Self::ALPHABET.bytes().filter(move |&byte| self.contains(byte)).map(char::from)
    }
}

/// `a.b`, for the name `a.b.example.test` and the domain `example.test`.
pub(super) fn labels_before<'a>(name: &'a Name, domain: &Name) -> Option<&'a str> {
    name.as_str().strip_suffix(domain.as_str())?.strip_suffix('.')
}
