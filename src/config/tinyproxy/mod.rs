//! From a tinyproxy configuration and its filter file to a policy file. Nothing here does I/O.
//!
//! The result never allows a host that tinyproxy refused. Whatever cannot be carried over exactly is
//! narrowed or left out, and gets a [`Note`]. `docs/guides/tinyproxy.md` has the rules.

mod clients;
mod dialect;
mod directives;
mod filter;
mod findings;
mod narrow;
mod pattern;

use std::fmt::{self, Write};

use serde::Serialize;

use self::directives::Settings;
use self::findings::{Findings, Note};
use super::{DEFAULT_ENVIRONMENT, Errors, Place, bounds, text};

/// A file's content, and the name that messages give it.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
}

#[derive(Debug, Serialize)]
pub struct Import {
    /// The policy file, which loads.
    pub policy: String,
    pub rules: usize,
    pub notes: Vec<Note>,
}

/// The path that the configuration's `Filter` directive gives, as written.
pub fn filter_path(configuration: &[u8]) -> Option<String> {
    let text = text::decode(configuration).ok()?;
    Settings::parse(&text, &mut Findings::new("")).filter
}

/// `filter` is the file that [`filter_path`] names, if there is one.
pub fn translate(configuration: Input, filter: Option<Input>) -> Result<Import, Errors> {
    let mut findings = Findings::new(configuration.name);
    let settings = match text::decode(configuration.bytes) {
        Ok(text) => Settings::parse(&text, &mut findings),
        Err(cause) => {
            findings.refuse(None, format_args!("cannot read it: {cause}"));
            return Err(findings.errors);
        }
    };
    findings.notes.sort_by_key(|note| note.diagnostic.place.line.unwrap_or(usize::MAX));
    let rules = match filter {
        Some(filter) if findings.errors.errors.is_empty() => {
            findings.file = Place::whole(filter.name);
            filter::translate(filter.bytes, settings.syntax, &mut findings)
        }
        None if settings.filter.is_some() => {
            findings.refuse(None, "the filter file is needed too; name it with --filter");
            Vec::new()
        }
        _ => Vec::new(),
    };
    if !findings.errors.errors.is_empty() {
        return Err(findings.errors);
    }
    let mut policy = String::new();
    write_policy(&mut policy, &settings, &rules).expect("a String takes every write");
    if policy.len() > bounds::FILE_BYTES {
        findings.refuse(None, "its rules would not fit in a policy file; import it in parts");
        return Err(findings.errors);
    }
    Ok(Import { policy, rules: rules.len(), notes: findings.notes })
}

/// Every text in it was made here, from characters that single quotes leave alone.
fn write_policy(out: &mut String, settings: &Settings, rules: &[filter::Imported]) -> fmt::Result {
    writeln!(out, "# Made by `outgate import tinyproxy`.\nversion: 1")?;
    writeln!(out, "listen: [{}]", list(&settings.listen, "'"))?;
    if settings.needs_tokens {
        writeln!(out, "control: control.sock  # `outgate run start` gets tokens here")?;
    }
    writeln!(out, "environments:\n  {DEFAULT_ENVIRONMENT}:")?;
    if let Some(clients) = &settings.clients {
        writeln!(out, "    clients: [{}]", list(clients, "'"))?;
    }
    writeln!(out, "    ports: [{}]", list(&settings.ports, ""))?;
    if let Some(idle) = settings.idle {
        writeln!(out, "    limits: {{idle: {}}}", humantime::format_duration(idle))?;
    }
    if !settings.denied.is_empty() {
        writeln!(out, "    deny: [{}]", list(&settings.denied, "'"))?;
    }
    writeln!(out, "    allow:{}", if rules.is_empty() { " []" } else { "" })?;
    for filter::Imported { rule, line, narrowed } in rules {
        let how = if *narrowed { "narrowed from" } else { "from" };
        writeln!(out, "      - {:38}  # {how} filter line {line}", format!("'{rule}'"))?;
    }
    Ok(())
}

fn list(items: impl IntoIterator<Item = impl fmt::Display>, quote: &str) -> String {
    items.into_iter().map(|item| format!("{quote}{item}{quote}")).collect::<Vec<_>>().join(", ")
}
