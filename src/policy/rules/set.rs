//! A list of rules, indexed so that a look-up costs the same however long the list is.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::key::{Chars, Key, Reach};
use super::{Pattern, Regex, Rule};
use crate::policy::address;
use crate::wire::{Host, Name};

/// The most rules in one environment's `allow` or `deny`.
pub const MAX_RULES: usize = 1_000_000;
/// Text of this length is seldom in a name by chance.
const MIN_CLUE_LENGTH: usize = 8;

/// Its clones share their rules, so thousands of runs can each add a few to one long list.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    parts: Vec<Arc<Index>>,
}

#[derive(Debug)]
struct Index {
    rules: Vec<Rule>,
    addresses: HashMap<IpAddr, Vec<usize>>,
    /// Exact names and suffixes, those written as regexes too.
    domains: HashMap<Name, Vec<(Reach, usize)>>,
    searches: Searches,
}

#[derive(Debug, thiserror::Error)]
pub enum RuleSetError {
    #[error("there are {0} rules, and the limit is {MAX_RULES}; cover whole domains with `.example.com`")]
    TooMany(usize),
    #[error("the regexes cannot be indexed ({0}); write more of them as names or `*.` wildcards")]
    Index(#[from] aho_corasick::BuildError),
}

/// The regexes that have to be run. Each is indexed by some text that a name must hold to match it, so
/// that one pass over the name finds the few that are worth running.
#[derive(Debug)]
struct Searches {
    clues: Option<AhoCorasick>,
    /// The rules under each clue.
    by_clue: Vec<Vec<usize>>,
    /// Rules that spell out nothing, such as `^.+$`.
    unindexed: Vec<usize>,
}

impl RuleSet {
    pub fn new(rules: Vec<Rule>) -> Result<Self, RuleSetError> {
        Ok(Self { parts: if rules.is_empty() { Vec::new() } else { vec![Index::new(rules)?.into()] } })
    }

    /// Gives these rules, and after them those of `more`.
    pub fn and(&self, more: &Self) -> Self {
        Self { parts: [&self.parts[..], &more.parts].concat() }
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.parts.iter().flat_map(|part| &part.rules)
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The first rule that matches `host`, on whatever port.
    pub fn find(&self, host: &Host) -> Option<&Rule> {
        self.best(host, |_| Some(()))
    }

    /// Finds a rule that surely matches every host of `pattern`, and that `fits`.
    pub fn covering(&self, pattern: &Pattern, fits: impl Fn(&Rule) -> bool) -> Option<&Rule> {
        self.best(&pattern.sample()?, |rule| (rule.pattern.covers(pattern) && fits(rule)).then_some(()))
    }

    /// Finds a rule that surely matches every host of `pattern` on all of `ports`, where one that names no port has all.
    pub fn covering_on(&self, pattern: &Pattern, ports: &[u16]) -> Option<&Rule> {
        self.covering(pattern, |rule| ports.iter().all(|&port| rule.restricts_port(port)))
    }

    /// Finds the first rule with the lowest `rank`, among those that match `host` and have one.
    pub(in crate::policy) fn best<R: Ord>(
        &self,
        host: &Host,
        rank: impl Fn(&Rule) -> Option<R>,
    ) -> Option<&Rule> {
        let mut best = None;
        for (number, part) in self.parts.iter().enumerate() {
            part.each_match(host, |index| {
                let ranked = rank(&part.rules[index]).map(|rank| (rank, number, index));
                best = best.take().into_iter().chain(ranked).min();
            });
        }
        best.map(|(_, number, index)| &self.parts[number].rules[index])
    }
}

impl Index {
    fn new(rules: Vec<Rule>) -> Result<Self, RuleSetError> {
        if rules.len() > MAX_RULES {
            return Err(RuleSetError::TooMany(rules.len()));
        }
        let mut addresses: HashMap<_, Vec<_>> = HashMap::new();
        let mut domains: HashMap<_, Vec<_>> = HashMap::with_capacity(rules.len());
        let mut regexes = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            let mut insert =
                |domain: &Name, reach| domains.entry(domain.clone()).or_default().push((reach, index));
            match &rule.pattern {
                Pattern::Address(own) => addresses.entry(address::unwrap(*own)).or_default().push(index),
                Pattern::Exact(name) => insert(name, Reach::Itself),
                Pattern::Below(domain) => insert(domain, Reach::Below(Chars::ALL)),
                Pattern::Domain(domain) => {
                    insert(domain, Reach::Itself);
                    insert(domain, Reach::Below(Chars::ALL));
                }
                Pattern::Regex(regex) => {
                    regex.keys().iter().for_each(|Key { domain, reach }| insert(domain, *reach));
                    regexes.push((index, regex));
                }
            }
        }
        let searches = Searches::new(&regexes)?;
        Ok(Self { rules, addresses, domains, searches })
    }

    /// Visits the index of each rule that matches, in no order, and some more than once.
    fn each_match(&self, host: &Host, mut visit: impl FnMut(usize)) {
        let name = match host {
            Host::Name(name) => name.as_str(),
            Host::Address(literal) => {
                let indexes = self.addresses.get(&address::unwrap(*literal));
                return indexes.into_iter().flatten().copied().for_each(visit);
            }
        };
        let under = |domain: &str| self.domains.get(domain).into_iter().flatten().copied();
        under(name).filter(|(reach, _)| *reach == Reach::Itself).for_each(|(_, index)| visit(index));
        for (dot, _) in name.bytes().enumerate().filter(|(_, byte)| *byte == b'.') {
            let labels = &name[..dot];
            let domain = &name[dot + 1..];
            for (reach, index) in under(domain) {
                if matches!(reach, Reach::Below(chars) if chars.spell(labels)) {
                    visit(index);
                }
            }
        }
        self.searches.candidates(name).filter(|&index| self.rules[index].matches_host(host)).for_each(visit);
    }
}

impl Searches {
    fn new(regexes: &[(usize, &Regex)]) -> Result<Self, aho_corasick::BuildError> {
        let branches =
            || regexes.iter().flat_map(|(index, regex)| regex.clues().iter().map(|clues| (*index, clues)));
        let mut uses: HashMap<&str, usize> = HashMap::new();
        for clue in branches().flat_map(|(_, clues)| clues) {
            *uses.entry(clue).or_default() += 1;
        }

        // The rarest clue tells rules apart, also where thousands of them end in one domain.
        let mut by_clue: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        let mut unindexed = Vec::new();
        for (index, clues) in branches() {
            let rarest =
                clues.iter().min_by_key(|clue| (uses.get(clue.as_str()), std::cmp::Reverse(clue.len())));
            let list = rarest.map_or(&mut unindexed, |clue| by_clue.entry(clue).or_default());
            if list.last() != Some(&index) {
                list.push(index);
            }
        }
        let (clues, by_clue): (Vec<_>, Vec<_>) = by_clue.into_iter().unzip();
        // The other kinds of automaton search faster, but take longer to build than a start-up should.
        let build = || {
            AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .prefilter(false)
                .build(shortened(&clues))
        };
        Ok(Self { clues: (!clues.is_empty()).then(build).transpose()?, by_clue, unindexed })
    }

    fn candidates(&self, name: &str) -> impl Iterator<Item = usize> {
        let found = self.clues.iter().flat_map(move |clues| clues.find_overlapping_iter(name));
        found.flat_map(|clue| &self.by_clue[clue.pattern().as_usize()]).chain(&self.unindexed).copied()
    }
}

/// Cuts each of the sorted clues down to the start that tells it from the others. An automaton has a state
/// for each character that is not shared, and one that outgrows the processor's cache is slow to build.
fn shortened<'a>(clues: &[&'a str]) -> impl Iterator<Item = &'a str> {
    clues.iter().enumerate().map(|(at, clue)| {
        let neighbours = [clues[..at].last(), clues.get(at + 1)].into_iter().flatten();
        let shared =
            neighbours.map(|other| clue.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count());
        let length = shared.map(|shared| shared + 1).fold(MIN_CLUE_LENGTH, usize::max);
        clue.get(..length).unwrap_or(clue)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(texts: &[&str]) -> RuleSet {
        RuleSet::new(texts.iter().map(|text| Rule::parse(text, "".into()).unwrap().0).collect()).unwrap()
    }

    #[test]
    fn a_clue_keeps_what_tells_it_from_the_others() {
        let clues = [".a", ".alone.example.test", ".shared.team1.test", ".shared.team2.test"];
        assert_eq!(Vec::from_iter(shortened(&clues)), [".a", ".alone.e", ".shared.team1", ".shared.team2"]);
    }

    #[test]
    fn only_the_regexes_that_a_name_comes_close_to_are_tried_and_each_once() {
        let set = set(&[r"^api[0-9]+\.a\.test$", r"^cdn[0-9]+\.a\.test$", r"^([a-z]+|[0-9]+)-b\.b\.test$"]);
        let candidates = |name| Vec::from_iter(set.parts[0].searches.candidates(name));
        assert_eq!((candidates("cdn1.a.test"), candidates("x-b.b.test")), (vec![1], vec![2]));
        assert!(candidates("www.a.test").is_empty());
    }
}
