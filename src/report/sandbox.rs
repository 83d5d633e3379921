//! What a sandbox's log holds beside its requests: the openings, and the names that were only looked up.

use std::collections::BTreeSet;

use serde::Serialize;

use super::format::{Style, Tone, bytes, columns, is_zero};
use crate::audit::read::{ActionKind, Entry, EventKind, Text, count, list};
use crate::wire::Reason;

/// A log of many runs, or a forged one, may name any number.
const MAX_OPENINGS: usize = 100;
const MAX_NAMES: usize = 1000;

#[derive(Default, Serialize)]
pub struct Sandbox {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub openings: Vec<OpeningUse>,
    /// Names that went no further, and that no request named.
    #[serde(skip_serializing_if = "LookedUp::is_empty")]
    pub looked_up: LookedUp,
    /// Allowed names whose SRV, TXT or MX records were asked for in real DNS.
    #[serde(skip_serializing_if = "LookedUp::is_empty")]
    pub dns_queries: LookedUp,
    /// Changes to files that could have run by themselves, and were held for a review.
    #[serde(skip_serializing_if = "is_zero")]
    pub held_changes: u64,
}

#[derive(Default, Serialize)]
pub struct OpeningUse {
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_port: Option<u16>,
    /// Connections, or for the SSH agent signatures.
    uses: u64,
    /// Only a published port counts bytes. Up means out of the sandbox.
    #[serde(skip_serializing_if = "is_zero")]
    bytes_up: u64,
    #[serde(skip_serializing_if = "is_zero")]
    bytes_down: u64,
}

/// Names that the sandbox's resolver was asked for.
#[derive(Default, Serialize)]
pub struct LookedUp {
    pub names: BTreeSet<String>,
    pub more: u64,
}

impl Sandbox {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        match (record.event, record.action) {
            (EventKind::Decision, _) if record.reason.as_deref() == Some(Reason::AllowedByOpening.code()) => {
                self.add_opening(OpeningUse {
                    kind: "host_port".into(),
                    port: record.port,
                    uses: 1,
                    ..OpeningUse::default()
                });
            }
            (
                EventKind::Control,
                action @ (ActionKind::Opening | ActionKind::OpeningUsed | ActionKind::OpeningTraffic),
            ) => {
                let fields = entry.fields();
                self.add_opening(OpeningUse {
                    kind: fields.text("kind").unwrap_or_default(),
                    port: record.port,
                    host_port: fields.get("host_port"),
                    uses: (action == ActionKind::OpeningUsed).into(),
                    bytes_up: record.bytes_up,
                    bytes_down: record.bytes_down,
                });
            }
            (EventKind::Control, ActionKind::LookedUp) => {
                let fields = entry.fields();
                self.looked_up.add(fields.get("names").unwrap_or_default(), fields.get("more").unwrap_or(0));
            }
            (EventKind::Control, ActionKind::Sandbox) => {
                self.held_changes =
                    self.held_changes.saturating_add(entry.fields().get("changes").unwrap_or(0));
            }
            (EventKind::Control, ActionKind::DnsQuery) => {
                self.dns_queries.add(Vec::from_iter(record.host.clone()), 0)
            }
            _ => {}
        }
    }

    /// Each list of names that is not empty, with its title.
    pub fn name_lists(&self) -> impl Iterator<Item = (&'static str, &LookedUp)> {
        let lists = [
            ("Looked up, and never dialled", &self.looked_up),
            ("Asked of real DNS, for SRV, TXT or MX", &self.dns_queries),
        ];
        lists.into_iter().filter(|(_, names)| !names.is_empty())
    }

    pub fn held(&self) -> Option<String> {
        let changes = count(self.held_changes, "change");
        (self.held_changes > 0)
            .then(|| format!("Held for a review: {changes} to files that could run by themselves."))
    }

    /// Up to `most` of the names.
    pub fn text(&self, style: Style, most: usize) -> String {
        let mut text = String::new();
        for (title, names) in self.name_lists() {
            text += &format!("\n{}: {}\n", style.paint(Tone::Heading, title), count(names.count(), "name"));
            text += &format!("  {}\n", list(&names.names, most));
        }
        if !self.openings.is_empty() {
            text += &format!("\n{}\n", style.paint(Tone::Heading, "Openings"));
            text += &columns(self.openings.iter().map(|opening| (opening.title(), opening.usage())));
        }
        if let Some(held) = self.held() {
            text += &format!("\n{held}\n");
        }
        text
    }

    fn add_opening(&mut self, new: OpeningUse) {
        let is_same = |old: &&mut OpeningUse| {
            (&old.kind, old.port, old.host_port) == (&new.kind, new.port, new.host_port)
        };
        if let Some(old) = self.openings.iter_mut().find(is_same) {
            old.uses += new.uses;
            old.bytes_up = old.bytes_up.saturating_add(new.bytes_up);
            old.bytes_down = old.bytes_down.saturating_add(new.bytes_down);
        } else if self.openings.len() < MAX_OPENINGS {
            self.openings.push(new);
        }
    }
}

impl OpeningUse {
    pub fn title(&self) -> String {
        match (self.kind.as_str(), self.port, self.host_port) {
            ("host_port", Some(port), _) => format!("localhost:{port} of the host"),
            ("publish", Some(port), Some(host_port)) => {
                format!("port {port}, on port {host_port} of the host")
            }
            ("ssh_agent", ..) => "the SSH agent".into(),
            (other, ..) => other.into(),
        }
    }

    pub fn usage(&self) -> String {
        let uses = count(self.uses, if self.kind == "ssh_agent" { "signature" } else { "connection" });
        if self.bytes_up == 0 && self.bytes_down == 0 {
            return uses;
        }
        format!("{uses}, {} up, {} down", bytes(self.bytes_up), bytes(self.bytes_down))
    }
}

impl LookedUp {
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    pub fn count(&self) -> u64 {
        self.more.saturating_add(self.names.len() as u64)
    }

    fn add(&mut self, names: Vec<Text<'_>>, more: u64) {
        self.more = self.more.saturating_add(more);
        for name in names {
            if self.names.len() < MAX_NAMES {
                self.names.insert(name.to_string());
            } else if !self.names.contains(&*name) {
                self.more = self.more.saturating_add(1);
            }
        }
    }
}
