//! How many versions the package rules took out of each host's listings.

use serde::{Serialize, Serializer};

use super::format::{Style, Tone, columns};
use super::groups::{Groups, Key};
use crate::audit::read::{EventKind, Record, count};

pub(super) const TITLE: &str = "Withheld from package listings";
pub const HOW_COUNTED: &str =
    "A version counts each time that its listing was fetched. Where a listing names files, each file counts.";

#[derive(Default)]
pub struct Withheld(Groups<FromHost>);

#[derive(Serialize)]
pub struct FromHost {
    pub host: String,
    pub versions: u64,
    pub listings: u64,
}

impl Withheld {
    pub(super) fn add(&mut self, record: &Record<'_>) {
        if record.event != EventKind::Close || record.withheld == 0 {
            return;
        }
        let key = Key { class: 0, kind: ["", ""], host: record.host.as_deref(), port: None };
        let row = self.0.row(key, |host| FromHost { host: host.to_string(), versions: 0, listings: 0 });
        row.versions = row.versions.saturating_add(record.withheld);
        row.listings += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.hosts().is_empty()
    }

    pub fn hosts(&self) -> &[FromHost] {
        &self.0.rows
    }

    pub fn total(&self) -> String {
        count(self.hosts().iter().map(|row| row.versions).fold(0, u64::saturating_add), "version")
    }

    pub(super) fn text(&self, style: Style) -> String {
        if self.is_empty() {
            return String::new();
        }
        let rows = self.hosts().iter().map(|FromHost { host, versions, listings }| {
            (host.clone(), format!("{} from {}", count(*versions, "version"), count(*listings, "listing")))
        });
        format!("\n{}: {}\n{}", style.paint(Tone::Heading, TITLE), self.total(), columns(rows))
    }
}

impl Serialize for Withheld {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.hosts().serialize(serializer)
    }
}
