//! What can be wrong with a log, and how a broken link is traced to the line that was changed.

use std::fmt;

use serde::Serialize;

use super::Place;
use super::link::Link;

/// One reason why a log does not verify.
#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    pub kind: FaultKind,
    #[serde(flatten)]
    pub place: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Edited,
    Dropped,
    Reordered,
    Inserted,
    Damaged,
    Torn,
    MissingStart,
    MissingEnd,
    MissingChain,
    Gap,
    Unsigned,
    WrongKey,
    BadSignature,
    Empty,
}

/// The first line that does not follow its chain, with what came before and after it.
#[derive(Debug)]
pub struct Break {
    before: Option<Link>,
    before_is_signed: bool,
    at: Link,
    after: Option<Link>,
    /// An unreadable line between `before` and `at`.
    damage: Option<Place>,
    /// Where the line that `at` really follows turned up later.
    parent: Option<Place>,
    /// Whether a later line claims the `seq` of `at`.
    rivalled: bool,
}

impl Fault {
    pub(super) fn new(kind: FaultKind, place: &Place, message: impl Into<String>) -> Self {
        Self { kind, place: Some(place.clone()), run: None, chain: None, message: message.into() }
    }

    pub(super) fn in_chain(self, run: &str, chain: &str) -> Self {
        Self { run: Some(run.into()), chain: Some(chain.into()), ..self }
    }
}

impl Break {
    pub fn new(before: Option<Link>, before_is_signed: bool, at: Link, damage: Option<&Place>) -> Self {
        let damage = damage.filter(|&damage| before.as_ref().is_none_or(|before| before.place < *damage));
        let damage = damage.cloned();
        Self { before, before_is_signed, at, after: None, damage, parent: None, rivalled: false }
    }

    pub fn observe(&mut self, later: Link) {
        self.rivalled |= later.seq == self.at.seq;
        if self.at.prev == Some(later.hash) {
            self.parent = Some(later.place.clone());
        }
        self.after.get_or_insert(later);
    }

    /// The simplest change that accounts for the break. That the chain is broken is certain; how it
    /// came about is the likeliest reading.
    pub fn explain(&self) -> Fault {
        use FaultKind::{Edited, Inserted, Reordered};

        let at = &self.at;
        let before = self.before.as_ref();
        let (seq, prev) = Link::expected(before);
        let resumes = self.after.as_ref().is_some_and(|after| after.follows(before));
        let is_built_on = self.after.as_ref().is_some_and(|after| after.prev == Some(at.hash));
        let inserted = |link: &Link| {
            let message = format!("this line claims seq {}, but the chain passes it by", link.seq);
            Fault::new(Inserted, &link.place, message)
        };

        if let Some(parent) = self.parent.as_ref().filter(|_| !self.rivalled) {
            let message = format!("seq {} stands where seq {seq} should, and belongs after {parent}", at.seq);
            return Fault::new(Reordered, &at.place, message);
        }
        match before {
            Some(before) if at.seq == before.seq && is_built_on => inserted(before),
            _ if resumes => inserted(at),
            _ if at.prev == Some(prev) => {
                Fault::new(Edited, &at.place, format!("it says seq {}, in the place of seq {seq}", at.seq))
            }
            _ if at.seq < seq => {
                let message = format!("it differs from an earlier line that also claims seq {}", at.seq);
                Fault::new(Inserted, &at.place, message)
            }
            _ if at.seq > seq => self.explain_gap(seq),
            // Editing a line changes its whole hash, so a `prev` that is nearly right was itself edited.
            Some(before) if !self.before_is_signed && at.prev.is_some_and(|given| !is_near(given, prev)) => {
                let message =
                    format!("seq {} does not have the hash that the next line gives it", before.seq);
                Fault::new(Edited, &before.place, message)
            }
            _ => Fault::new(Edited, &at.place, format!("seq {seq} has the wrong `prev`")),
        }
    }

    fn explain_gap(&self, first: u64) -> Fault {
        let missing = match self.at.seq - 1 {
            last if last == first => format!("seq {first} is missing"),
            last => format!("seq {first} to {last} are missing"),
        };
        match (&self.damage, &self.before) {
            (Some(damage), _) => {
                Fault::new(FaultKind::Damaged, damage, format!("this line cannot be read, and {missing}"))
            }
            (None, Some(_)) => {
                Fault::new(FaultKind::Dropped, &self.at.place, format!("{missing} before this line"))
            }
            (None, None) => {
                let message = format!("no run_start comes before this line: {missing}");
                Fault::new(FaultKind::MissingStart, &self.at.place, message)
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        write!(f, "{}: {}", self.kind, self.message)?;
        match (&self.run, &self.chain) {
            (Some(run), Some(chain)) => write!(f, " (run {run}, chain {chain})"),
            _ => Ok(()),
        }
    }
}

/// Writes the kind's name in JSON, with spaces for its underscores.
impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::json!(self).as_str().ok_or(fmt::Error)?.replace('_', " "))
    }
}

fn is_near(a: [u8; 32], b: [u8; 32]) -> bool {
    a.iter().zip(b).filter(|(a, b)| **a == *b).count() >= 16
}
