//! Finding a secret in a text, in each way that an origin might spell it. No I/O.

use memchr::memmem;
use zeroize::Zeroizing;

/// Once this much of a secret has matched, what follows is held back whatever it is. Otherwise a client that can
/// have its guesses echoed could tell each right byte by the wait.
const TELLING_PREFIX: usize = 6;
/// The characters of a secret that a URL would escape.
const RESERVED: &str = r##" !"#$%&'()*+,/:;<=>?@[\]^`{|}"##;

/// The spellings of some secrets, the longest first.
#[derive(Clone, Default)]
pub struct Needles {
    spellings: Vec<Zeroizing<Vec<u8>>>,
}

impl Needles {
    /// Adds a secret as it is, and as JSON and a URL would quote it.
    pub fn with(mut self, secret: &str) -> Self {
        let mut spellings = vec![secret.to_owned()];
        if secret.contains(|each| RESERVED.contains(each)) {
            spellings.extend(quotations(secret));
        }
        spellings.retain(|spelling| !spelling.is_empty());
        self.spellings.extend(spellings.into_iter().map(|spelling| spelling.into_bytes().into()));
        self.spellings.sort_by(|a, b| (b.len(), &**a).cmp(&(a.len(), &**b)));
        self.spellings.dedup();
        self
    }

    pub(super) fn longest(&self) -> usize {
        self.spellings.first().map_or(0, |spelling| spelling.len())
    }

    pub(super) fn are_in(&self, text: &[u8]) -> bool {
        self.spellings.iter().any(|spelling| memmem::find(text, spelling).is_some())
    }

    /// For a text that has come whole, whose length may change. `None` if it has no secret.
    pub(super) fn replace_in(&self, text: &[u8], stand_in: &str) -> Option<Vec<u8>> {
        if !self.are_in(text) {
            return None;
        }
        let mut out = Vec::new();
        let mut from = 0;
        for (start, end) in self.matches(text) {
            out.extend([&text[from..start], stand_in.as_bytes()].concat());
            from = end;
        }
        Some([&out, &text[from..]].concat())
    }

    /// From the left, with none overlapping. Of those that start together, the longest.
    pub(super) fn matches<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, usize)> {
        // Each spelling's next place is kept, so that one which is absent is sought once.
        let mut next: Vec<_> = self.spellings.iter().map(|spelling| memmem::find(text, spelling)).collect();
        std::iter::from_fn(move || {
            let (start, index) =
                next.iter().zip(0..).filter_map(|(start, index)| Some(((*start)?, index))).min()?;
            let end = start + self.spellings[index].len();
            for (place, spelling) in next
                .iter_mut()
                .zip(&self.spellings)
                .filter(|(place, _)| place.is_some_and(|place| place < end))
            {
                *place = memmem::find(&text[end..], spelling).map(|found| end + found);
            }
            Some((start, end))
        })
    }

    /// The first place at or after `from` where a spelling may have begun that `text` is too short to hold.
    pub(super) fn unfinished(&self, text: &[u8], from: usize) -> usize {
        let of_spelling = |spelling: &Zeroizing<Vec<u8>>| {
            let first = from.max((text.len() + 1).saturating_sub(spelling.len()));
            let mut starts = memchr::memchr_iter(spelling[0], &text[first..]).map(|start| first + start);
            starts.find(|&start| {
                text[start..].iter().zip(spelling.iter()).take(TELLING_PREFIX).all(|(a, b)| a == b)
            })
        };
        self.spellings.iter().filter_map(of_spelling).min().unwrap_or(text.len())
    }
}

/// Encoders differ in which characters they escape, and in the case of their hex digits.
fn quotations(secret: &str) -> Vec<String> {
    let in_json = secret.replace('\\', r"\\").replace('"', "\\\"");
    let escape = |text: &str, marks: &str, form: fn(u32) -> String| {
        let spell = |each: char| if marks.contains(each) { form(each.into()) } else { each.into() };
        String::from_iter(text.chars().map(spell))
    };
    let in_url = |marks: &str| {
        [
            escape(secret, marks, |code| format!("%{code:02X}")),
            escape(secret, marks, |code| format!("%{code:02x}")),
        ]
    };
    let as_json = [
        in_json.replace('/', r"\/"),
        // Go, Gson and .NET.
        escape(&in_json, "<>&", |code| format!("\\u{code:04x}")),
        escape(&in_json, "<>&'=", |code| format!("\\u{code:04x}")),
        escape(&secret.replace('\\', r"\\"), "<>&'+`\"", |code| format!("\\u{code:04X}")),
        in_json,
    ];
    as_json.into_iter().chain(in_url(RESERVED)).chain(in_url(&RESERVED.replace('/', ""))).collect()
}
