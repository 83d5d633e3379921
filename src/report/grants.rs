//! The grants in a log, and what became of each.

use jiff::Timestamp;
use serde::Serialize;

use super::format::{Style, Tone, columns};
use crate::audit::read::{ActionKind, Entry, EventKind, count};
use crate::audit::record::GrantRecord;
use crate::wire::text::printable;

/// A log of many runs, or a forged one, may name any number.
const MAX_GRANTS: usize = 1000;

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Grants(pub Vec<Granted>);

#[derive(Serialize)]
pub struct Granted {
    #[serde(flatten)]
    pub grant: GrantRecord,
    pub requests: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Timestamp>,
}

impl Grants {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        match (record.event, record.action) {
            (EventKind::Decision, _) => {
                let id = record.rule.as_deref().and_then(|rule| rule.strip_prefix("grant:"));
                if let Some(granted) = id.and_then(|id| self.find(id)) {
                    granted.requests += 1;
                }
            }
            (_, ActionKind::Grant) if self.0.len() < MAX_GRANTS => {
                let grant = serde_json::from_str(entry.line).ok();
                self.0.extend(grant.map(|grant| Granted { grant, requests: 0, revoked: None }));
            }
            (_, ActionKind::GrantRevoke) => {
                let id = entry.fields().text("grant").unwrap_or_default();
                if let Some(granted) = self.find(&id) {
                    granted.revoked = Some(record.time);
                }
            }
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self, style: Style) -> String {
        if self.is_empty() {
            return String::new();
        }
        let row = |Granted { grant, requests, .. }: &Granted| {
            let detail = format!("{}; by {}: {}", count(*requests, "request"), grant.by, grant.reason);
            (printable(&grant.rule).into_owned(), printable(&detail).into_owned())
        };
        format!("\n{}\n{}", style.paint(Tone::Heading, "Grants"), columns(self.0.iter().map(row)))
    }

    fn find(&mut self, id: &str) -> Option<&mut Granted> {
        self.0.iter_mut().rfind(|granted| granted.grant.id == id)
    }
}
