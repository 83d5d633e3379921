//! The tripwires that have ended the runs of a log.

use serde::Serialize;

use super::format::{Style, Tone, columns};
use crate::audit::read::{ActionKind, Entry};
use crate::policy::Tripwire;
use crate::wire::text::printable;

/// A log of many runs, or a forged one, may name any number.
const MAX_TRIPWIRES: usize = 10_000;

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Tripwires(pub Vec<Tripped>);

#[derive(Serialize)]
pub struct Tripped {
    pub run: String,
    #[serde(flatten)]
    pub tripwire: Tripwire,
}

impl Tripwires {
    pub fn add(&mut self, entry: &Entry<'_>) {
        if entry.record.action == ActionKind::Tripwire && self.0.len() < MAX_TRIPWIRES {
            let run = entry.record.run.to_string();
            self.0.extend(entry.fields().get("tripwire").map(|tripwire| Tripped { run, tripwire }));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self, style: Style) -> String {
        if self.is_empty() {
            return String::new();
        }
        let row = |Tripped { run, tripwire }: &Tripped| {
            (printable(run).into_owned(), printable(&tripwire.to_string()).into_owned())
        };
        format!(
            "\n{}\n{}",
            style.paint(Tone::Heading, "Ended by a tripwire"),
            columns(self.0.iter().map(row))
        )
    }
}
