//! What a path that names no file costs: the part of it that no file's path explains. No I/O.
//!
//! Build tools look for one file in several repositories, for its checksums, and for each parent of an import. Such a
//! miss differs from some hit by a few words, and mostly by the same ones each time. Paths are kept as keyed hashes
//! of their words.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::ops::Range;

/// These four bound the work for one request. A path with more words is not compared with any.
const MAX_WORDS: usize = 32;
const MAX_HITS: usize = 256;
const MAX_MISSES: usize = 256;
const MAX_REPRICED: usize = 128;
const MAX_DEBTS: usize = 1024;
const MAX_PAID: usize = 8192;
/// No repository's root is longer, so longer text costs its length each time.
const MAX_REUSED_LEN: u64 = 128;
/// Text that has been paid for tells the origin only which of those texts it is.
const REUSED_PHRASE: u64 = 1;
const REUSED_WORD: u64 = 2;

#[derive(Default)]
pub struct Pricing {
    key: RandomState,
    hits: VecDeque<Vec<Word>>,
    /// A later hit may explain these misses.
    debts: VecDeque<Debt>,
    /// Each word and phrase has the number of the miss that first paid for it.
    paid: HashMap<u64, u64>,
    misses: u64,
}

/// A path, and what it costs if it is a miss.
pub struct Quote {
    pub price: u64,
    words: Vec<Word>,
    unexplained: Phrases,
}

/// A folder's name, or a part of a file's, with the mark before it.
#[derive(Clone, Copy, PartialEq, Hash)]
struct Word {
    hash: u64,
    len: u64,
}

/// The words before and after those that a miss shares with a hit.
type Phrases = [Range<usize>; 2];

struct Debt {
    number: u64,
    price: u64,
    words: Vec<Word>,
    /// The origin answered with a redirect to this place.
    leads_to: Option<u64>,
}

impl Pricing {
    pub fn quote(&self, path: &str) -> Quote {
        let words = self.words(path);
        let alone = [0..words.len(), 0..0];
        // What an earlier miss has paid for is no news either.
        let missed = self.debts.iter().rev().take(MAX_MISSES).map(|debt| &debt.words);
        let explained = self.hits.iter().chain(missed).filter_map(|known| unexplained(&words, known));
        let cheapest = explained.min_by_key(|phrases| len_of(&words, phrases));
        let unexplained = cheapest.unwrap_or(alone);
        Quote { price: self.price(&words, &unexplained, u64::MAX), words, unexplained }
    }

    /// The path has been paid for. `leads_to` names the place that the origin has sent the client to, if any.
    pub fn miss(&mut self, Quote { price, words, unexplained }: Quote, leads_to: Option<impl Hash>) {
        self.misses += 1;
        self.note_paid(&words, &unexplained, self.misses);
        if self.debts.len() == MAX_DEBTS {
            self.debts.pop_front();
        }
        let leads_to = leads_to.map(|place| self.key.hash_one(place));
        self.debts.push_back(Debt { number: self.misses, price, words, leads_to });
    }

    /// Gives the price of a path that no hit can explain.
    pub fn price_alone(&self, path: &str) -> u64 {
        let words = self.words(path);
        self.price(&words, &[0..words.len(), 0..0], u64::MAX)
    }

    pub fn paid_alone(&mut self, path: &str) {
        let words = self.words(path);
        self.misses += 1;
        self.note_paid(&words, &[0..words.len(), 0..0], self.misses);
    }

    /// The place that one redirect has named answers with another.
    pub fn lead_on(&mut self, from: impl Hash, to: impl Hash) {
        let from = Some(self.key.hash_one(from));
        if let Some(debt) = self.debts.iter_mut().find(|debt| debt.leads_to == from) {
            debt.leads_to = Some(self.key.hash_one(to));
        }
    }

    /// A file was found at `place`, so the one path that led there was no miss. Gives the bytes that this returns.
    pub fn arrive(&mut self, place: impl Hash) -> u64 {
        let place = Some(self.key.hash_one(place));
        let index = self.debts.iter().position(|debt| debt.leads_to == place);
        let debt = index.and_then(|index| self.debts.remove(index));
        debt.map_or(0, |debt| debt.price + self.explain_by(debt.words))
    }

    /// The origin has a file at the path. Gives the bytes of earlier misses that this explains.
    pub fn hit(&mut self, quote: Quote) -> u64 {
        self.explain_by(quote.words)
    }

    fn explain_by(&mut self, hit: Vec<Word>) -> u64 {
        let mut debts = std::mem::take(&mut self.debts);
        let mut returned = 0;
        for debt in debts.iter_mut().rev().filter(|debt| debt.price > REUSED_WORD).take(MAX_REPRICED) {
            let Some(phrases) = unexplained(&debt.words, &hit) else { continue };
            let price = self.price(&debt.words, &phrases, debt.number);
            if price < debt.price {
                returned += debt.price - price;
                debt.price = price;
                self.note_paid(&debt.words, &phrases, debt.number);
            }
        }
        self.debts = debts;
        if self.hits.len() == MAX_HITS {
            self.hits.pop_front();
        }
        self.hits.push_back(hit);
        returned
    }

    /// Only what a miss before `number` has paid for is cheap, or a miss could explain itself.
    fn price(&self, words: &[Word], phrases: &Phrases, number: u64) -> u64 {
        let is_paid = |text: &[Word]| self.paid.get(&self.key.hash_one(text)).is_some_and(|&by| by < number);
        let of_word = |word: &Word| if is_paid(&[*word]) { word.len.min(REUSED_WORD) } else { word.len };
        let of_phrase =
            |phrase: &[Word]| if is_paid(phrase) { REUSED_PHRASE } else { phrase.iter().map(of_word).sum() };
        phrases.iter().map(|range| of_phrase(&words[range.clone()])).sum::<u64>().max(1)
    }

    fn note_paid(&mut self, words: &[Word], phrases: &Phrases, number: u64) {
        for phrase in phrases.iter().map(|range| &words[range.clone()]) {
            for text in phrase.chunks(1).chain([phrase]) {
                let len: u64 = text.iter().map(|word| word.len).sum();
                if (1..=MAX_REUSED_LEN).contains(&len) && self.paid.len() < MAX_PAID {
                    self.paid.entry(self.key.hash_one(text)).or_insert(number);
                }
            }
        }
    }

    fn words(&self, path: &str) -> Vec<Word> {
        let path = path.as_bytes();
        let (folders, file) = path.split_at(memchr::memrchr(b'/', path).unwrap_or(0));
        let folders = folders.chunk_by(|_, &next| next != b'/');
        let parts = file.chunk_by(|_, next| !b".-".contains(next));
        folders
            .chain(parts)
            .map(|word| Word { hash: self.key.hash_one(word), len: word.len() as u64 })
            .collect()
    }
}

/// What is left of `miss` without the ending, and the longest other stretch, that it shares with `hit`.
fn unexplained(miss: &[Word], hit: &[Word]) -> Option<Phrases> {
    if miss.len().max(hit.len()) > MAX_WORDS {
        return None;
    }
    let end = miss.len() - shared_len(miss.iter().rev(), hit.iter().rev());
    let mut longest = end..end;
    for start in 0..end {
        for place in (0..hit.len()).filter(|&place| hit[place] == miss[start]) {
            let len = shared_len(miss[start..end].iter(), hit[place..].iter());
            if len > longest.len() {
                longest = start..start + len;
            }
        }
        // A stretch that begins later cannot be longer.
        if start + longest.len() >= end {
            break;
        }
    }
    Some([0..longest.start, longest.end..end])
}

fn shared_len<'a>(one: impl Iterator<Item = &'a Word>, other: impl Iterator<Item = &'a Word>) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).count()
}

fn len_of(words: &[Word], phrases: &Phrases) -> u64 {
    phrases.iter().flat_map(|range| &words[range.clone()]).map(|word| word.len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It keeps the sum that an account would have paid.
    #[derive(Default)]
    struct Run {
        pricing: Pricing,
        paid: u64,
    }

    impl Run {
        fn miss(&mut self, path: &str) {
            self.redirect(path, None);
        }

        fn redirect(&mut self, path: &str, to: Option<&str>) {
            let quote = self.pricing.quote(path);
            self.paid += quote.price;
            self.pricing.miss(quote, to);
        }

        fn hit(&mut self, path: &str) {
            self.paid -= self.pricing.hit(self.pricing.quote(path));
        }
    }

    #[test]
    fn a_miss_costs_what_no_hit_explains_and_that_only_once() {
        let mut run = Run::default();
        run.miss("/private/releases/org/first/1.0/first-1.0.pom");
        run.hit("/central/org/first/1.0/first-1.0.pom");
        assert_eq!(run.paid, "/private/releases".len() as u64);

        run.paid = 0;
        run.miss("/private/releases/com/second/2.0/second-2.0.pom");
        run.hit("/central/com/second/2.0/second-2.0.pom");
        assert_eq!(run.paid, REUSED_PHRASE);
        run.miss("/central/com/second/2.0/second-2.0.pom.sha512");
        assert_eq!(run.paid, REUSED_PHRASE + ".sha512".len() as u64);
    }

    #[test]
    fn a_file_that_was_missed_costs_only_its_root_in_the_next_repository() {
        let mut run = Run::default();
        run.miss("/private/releases/org/first/1.0/first-1.0.pom");
        assert_eq!(run.pricing.quote("/central/org/first/1.0/first-1.0.pom").price, "/central".len() as u64);
    }

    #[test]
    fn no_order_of_hits_and_misses_makes_new_text_cheap() {
        let mut random = fastrand::Rng::with_seed(23);
        let mut run = Run::default();
        let mut new_text = 0;
        let mut earlier = vec!["/org/real/1.0/real-1.0.jar".to_owned()];
        for _ in 0..2000 {
            let data: String = std::iter::repeat_with(|| random.alphanumeric()).take(12).collect();
            let mut segments: Vec<_> = earlier[random.usize(..earlier.len())].split('/').take(8).collect();
            segments.insert(random.usize(1..=segments.len()), &data);
            let path = segments.join("/");
            run.miss(&path);
            new_text += data.len() as u64;
            earlier.push(path);
            if random.bool() {
                run.hit(&earlier[0]);
            }
            assert!(run.paid >= new_text);
        }
    }

    #[test]
    fn a_file_at_the_end_of_redirects_returns_the_price_of_one_path() {
        let mut run = Run::default();
        run.redirect("/first", Some("mirror"));
        run.redirect("/other", Some("mirror"));
        run.pricing.lead_on("mirror", "file");
        assert_eq!(run.pricing.arrive("elsewhere"), 0);
        assert_eq!(run.pricing.arrive("file"), "/first".len() as u64);
        assert_eq!(run.pricing.arrive("file"), 0);
    }
}
