//! Finding a secret in a stream, however the stream is split, and putting the stand-in in its place. No I/O.

use memchr::memmem;

use zeroize::Zeroizing;

/// Once this much of a secret has matched, what follows is held back whatever it is. Otherwise a client that can
/// have its guesses echoed could tell each right byte by the wait.
const TELLING_PREFIX: usize = 6;
/// The characters of a secret that a URL would escape.
const RESERVED: &str = r##" !"#$%&'()*+,/:;<=>?@[\]^`{|}"##;

/// The spellings of the secrets of one request, and what takes their place.
#[derive(Default)]
pub struct Needles {
    /// The longest first.
    spellings: Vec<Zeroizing<Vec<u8>>>,
    stand_in: String,
}

/// Its output is as long as its input, so every length that frames the stream still holds.
#[derive(Default)]
pub struct Scrubber {
    pub needles: Needles,
    held: Zeroizing<Vec<u8>>,
    pub has_found: bool,
}

impl Needles {
    /// Adds a secret as it is, and as JSON and a URL would quote it.
    pub fn add(&mut self, secret: &str, stand_in: &str) {
        let mut spellings = vec![secret.to_owned()];
        if secret.contains(|each| RESERVED.contains(each)) {
            spellings.extend(quotations(secret));
        }
        self.spellings.extend(
            spellings
                .into_iter()
                .filter(|spelling| !spelling.is_empty())
                .map(|spelling| spelling.into_bytes().into()),
        );
        self.spellings.sort_by(|a, b| (b.len(), &**a).cmp(&(a.len(), &**b)));
        self.spellings.dedup();
        stand_in.clone_into(&mut self.stand_in);
    }

    /// For a text that has come whole, whose length may change. `None` if it has no secret.
    pub fn replace_in(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.matches(text).next()?;
        let (mut out, mut from) = (Vec::new(), 0);
        for (start, end) in self.matches(text) {
            out.extend([&text[from..start], self.stand_in.as_bytes()].concat());
            from = end;
        }
        Some([&out, &text[from..]].concat())
    }

    /// From the left, with none overlapping. Of those that start together, the longest.
    fn matches<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, usize)> {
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
    fn unfinished(&self, text: &[u8], from: usize) -> usize {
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

impl Scrubber {
    pub fn piece(&mut self, input: &[u8], out: &mut dyn FnMut(&[u8])) {
        if self.held.is_empty() {
            return self.pass(input, false, out);
        }
        let mut joined = std::mem::take(&mut self.held);
        joined.extend_from_slice(input);
        self.pass(&joined, false, out);
    }

    /// Gives what was held back. It can then take another stream.
    pub fn end(&mut self, out: &mut dyn FnMut(&[u8])) {
        let held = std::mem::take(&mut self.held);
        self.pass(&held, true, out);
    }

    /// For a whole text that stands in the midst of the stream, and is no part of it.
    pub fn aside(&mut self, text: &[u8], out: &mut dyn FnMut(&[u8])) {
        self.pass(text, true, out);
    }

    fn pass(&mut self, text: &[u8], is_last: bool, out: &mut dyn FnMut(&[u8])) {
        let needles = &self.needles;
        let unfinished = |from| if is_last { text.len() } else { needles.unfinished(text, from) };
        let (mut from, mut until) = (0, unfinished(0));
        for (start, end) in needles.matches(text) {
            if start >= until {
                break;
            }
            out(&text[from..start]);
            out(&Vec::from_iter(needles.stand_in.bytes().chain(std::iter::repeat(b'*')).take(end - start)));
            (from, self.has_found) = (end, true);
            until = if until < from { unfinished(from) } else { until };
        }
        out(&text[from..until]);
        self.held.extend_from_slice(&text[until..]);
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
