//! A `dns_query` record, as the rules see it.

use crate::audit::read::Entry;
use crate::policy::RecordKind;
use crate::wire::{Name, Target};

pub struct Lookup {
    pub name: Name,
    pub kind: RecordKind,
    /// A rule for this allows the question.
    pub target: Target,
}

impl Lookup {
    /// Reads the record of a DNS question. Returns `None` for any other record.
    pub fn of(entry: &Entry<'_>) -> Option<Self> {
        let record = entry.record;
        if !record.is_lookup() {
            return None;
        }
        let name = record.host.as_deref()?.parse().ok()?;
        let kind: RecordKind = entry.fields().get("type")?;
        let target = Target { host: kind.host_of(&name)?, port: record.port? };
        Some(Self { name, kind, target })
    }
}
