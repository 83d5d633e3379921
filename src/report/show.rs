//! `log show`: one record as one line for people.

use serde::Deserialize;

use super::format::{self, Style, Tone};
use super::groups::Destination;
use super::summary::traffic;
use crate::audit::read::{Entry, EventKind, Fields, Text};
use crate::wire::text::printable;

/// A longer value is cut. `--json` has it whole.
const MAX_VALUE: usize = 300;

/// One of the `checks` of a `probe` record.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Check<'a> {
    pub name: Text<'a>,
    pub status: Text<'a>,
    #[serde(default)]
    pub detail: Text<'a>,
}

pub fn line(entry: &Entry<'_>, style: Style) -> String {
    let record = entry.record;
    let fields = entry.fields();
    let event = fields.text("event").unwrap_or_default();
    let word = match record.verdict {
        Some(verdict) => style.paint(verdict.into(), format_args!("{:<5}", verdict.as_str())),
        None if matches!(record.event, EventKind::Close | EventKind::Progress) => {
            style.paint(Tone::Quiet, event)
        }
        None => style.paint(Tone::Heading, event),
    };
    let mut parts =
        vec![style.paint(Tone::Quiet, format_args!("{:.3}", record.time)), record.run.to_string(), word];

    let destination = Destination { host: record.host.as_deref().map(str::to_owned), port: record.port };
    let said: &[&str] = match record.event {
        EventKind::Decision => {
            parts.extend(record.method.as_deref().map(str::to_owned));
            parts.push(destination.to_string());
            parts.extend(record.reason.as_deref().map(str::to_owned));
            &["verdict", "method", "host", "port", "reason", "policy"]
        }
        EventKind::Close | EventKind::Progress => {
            parts.push(destination.to_string());
            parts.extend(record.reason.as_deref().map(str::to_owned));
            let time =
                record.duration_ms.map(|ms| format!(" in {}", format::duration(ms))).unwrap_or_default();
            parts.push(traffic(record.bytes_up, record.bytes_down, 0) + &time);
            &["host", "port", "reason", "bytes_up", "bytes_down", "duration_ms"]
        }
        _ => {
            parts.extend(fields.text("action"));
            &["action"]
        }
    };
    let pairs: Vec<_> =
        pairs(&fields, said).into_iter().map(|(name, value)| format!("{name}={value}")).collect();
    parts.extend((!pairs.is_empty()).then(|| style.paint(Tone::Quiet, pairs.join(" "))));
    parts.join(" ")
}

/// The name and value of each of the event's own fields that is not in `said`. The policy is left out.
pub fn pairs(fields: &Fields<'_>, said: &[&str]) -> Vec<(String, String)> {
    let unsaid = fields
        .own()
        .filter(|(name, json)| !said.contains(name) && *name != "in_force" && !matches!(*json, "{}" | "[]"));
    let pair = |(name, json): (&str, &str)| {
        let checks = (name == "checks").then(|| fields.get::<Vec<Check<'_>>>(name)).flatten();
        let value = match checks {
            Some(checks) => checks
                .iter()
                .map(|check| format!("{}:{}", check.name, check.status))
                .collect::<Vec<_>>()
                .join(","),
            None if json.starts_with('"') && !json.contains([' ', '\\']) => json.trim_matches('"').to_owned(),
            None => json.to_owned(),
        };
        match value.char_indices().nth(MAX_VALUE) {
            Some((end, _)) => (name.to_owned(), format!("{}...", printable(&value[..end]))),
            None => (name.to_owned(), printable(&value).into_owned()),
        }
    };
    unsaid.map(pair).collect()
}
