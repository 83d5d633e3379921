//! Text from a log that is safe to show, and the small pieces that messages are made of.

use std::borrow::{Borrow, Cow};
use std::fmt::{self, Display, Write};
use std::ops::Deref;

use serde::{Deserialize, Deserializer};

use crate::wire::text::printable;

/// A string from a log. Anyone may have written the file, so whatever could steer a terminal or
/// reorder a page is escaped as it is parsed, and no report can forget to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(Cow<'a, str>);

/// Writes a number as `1,234,567`.
pub fn thousands(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// Writes a count with its noun, such as `1 line` or `2,000 lines`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { "s" })
}

/// Lists the first `most` items, as in `a, b, c and 7 more`.
pub fn list(items: impl IntoIterator<Item: Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut text = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if let more @ 1.. = items.count() {
        let _ = write!(text, " and {} more", thousands(more as u64));
    }
    text
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Raw<'a>(#[serde(borrow)] Cow<'a, str>);

        Ok(Self(match Raw::deserialize(deserializer)?.0 {
            Cow::Borrowed(text) => printable(text),
            Cow::Owned(text) => printable(&text).into_owned().into(),
        }))
    }
}
