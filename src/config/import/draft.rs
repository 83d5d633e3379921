//! The policy that an import arrives at, and its text.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;

use super::findings::{Findings, Kind, Note};
use crate::config::{Errors, Place, bounds};
use crate::wire::Target;

/// What to do about a configuration that lists no hosts.
pub const LEARN_A_LIST: &str = "outgate works from an allow-list, and will not guess one. To learn it, run the \
    workload with `outgate exec --learn allow.txt`, or serve with `mode: report` and use `outgate log suggest`";

/// What takes the place of clients' passwords.
pub const USE_TOKENS: &str = "outgate has tokens, not passwords, so the policy says `clients: []`; \
    `outgate run start --env default --control control.sock` gives a proxy URL with a token";

#[derive(Debug, Serialize)]
pub struct Import {
    /// The policy file, which loads.
    pub policy: String,
    pub rules: usize,
    pub notes: Vec<Note>,
}

#[derive(Default)]
pub struct Draft {
    pub listen: BTreeSet<SocketAddr>,
    pub needs_tokens: bool,
    pub parent: Option<Parent>,
    pub block: Vec<IpNet>,
    pub idle: Option<Duration>,
    pub environments: Vec<Environment>,
}

pub struct Parent {
    pub address: Target,
    pub tls: bool,
    pub user: Option<String>,
    pub bypass: Vec<String>,
}

#[derive(Default)]
pub struct Environment {
    pub name: String,
    pub clients: Option<Vec<IpNet>>,
    pub ports: BTreeSet<u16>,
    pub allow: Vec<Imported>,
    pub deny: Vec<Imported>,
}

pub struct Imported {
    pub rule: String,
    pub ports: Option<BTreeSet<u16>>,
    /// This says where the rule came from.
    pub comment: String,
}

/// What a note says about a port whose tunnels seldom carry TLS or HTTP.
pub fn raw_advice(port: u16) -> Option<String> {
    (![80, 443, 563, 8080, 8443].contains(&port)).then(|| {
        format!(
            "a tunnel must carry TLS or HTTP; for anything else, such as SSH, \
             add {{host: NAME, ports: [{port}], raw: true}}"
        )
    })
}

impl Draft {
    /// Fails if the import has been refused, or if the policy would be too large to load.
    pub fn finish(mut self, mut findings: Findings) -> Result<Import, Errors> {
        let wildcards: Vec<_> = self.listen.iter().copied().filter(|any| any.ip().is_unspecified()).collect();
        self.listen.retain(|own| {
            !wildcards
                .iter()
                .any(|any| any != own && (any.port(), any.is_ipv4()) == (own.port(), own.is_ipv4()))
        });
        if self.listen.len() > bounds::LISTENERS {
            let limit = bounds::LISTENERS;
            findings.refuse(
                None,
                format_args!("there are more than the limit of {limit} listeners; use 0.0.0.0"),
            );
        }
        let mut policy = String::new();
        self.write(&mut policy, findings.proxy).expect("a String takes every write");
        let count = |rules: fn(&Environment) -> usize| self.environments.iter().map(rules).sum::<usize>();
        let rules = count(|each| each.allow.len());
        let denials = count(|each| each.deny.len());
        if policy.len() > bounds::FILE_BYTES || rules + denials > bounds::IMPORTED_RULES + bounds::DIRECTIVES
        {
            findings.refuse(None, "its rules would not fit in a policy file; import it in parts");
        }
        findings.finish().map(|notes| Import { policy, rules, notes })
    }

    fn write(&self, out: &mut String, proxy: &str) -> fmt::Result {
        writeln!(out, "# Made by `outgate import {}`.\nversion: 1", proxy.to_lowercase())?;
        writeln!(out, "listen: [{}]", quoted(&self.listen))?;
        if self.needs_tokens {
            writeln!(out, "control: control.sock  # `outgate run start` gets tokens here")?;
        }
        if let Some(parent) = &self.parent {
            parent.write(out)?;
        }
        if !self.block.is_empty() {
            writeln!(out, "block: [{}]", quoted(&self.block))?;
        }
        writeln!(out, "environments:")?;
        for Environment { name, clients, ports, allow, deny } in &self.environments {
            writeln!(out, "  {name}:")?;
            if let Some(clients) = if self.needs_tokens { Some(&[][..]) } else { clients.as_deref() } {
                writeln!(out, "    clients: [{}]", quoted(clients))?;
            }
            writeln!(out, "    ports: [{}]", list(ports))?;
            if let Some(idle) = self.idle {
                writeln!(out, "    limits: {{idle: {}}}", humantime::format_duration(idle))?;
            }
            if !deny.is_empty() {
                writeln!(out, "    deny:")?;
                deny.iter().try_for_each(|rule| rule.write(out))?;
            }
            writeln!(out, "    allow:{}", if allow.is_empty() { " []" } else { "" })?;
            allow.iter().try_for_each(|rule| rule.write(out))?;
        }
        Ok(())
    }
}

impl Environment {
    pub fn has_rules_of(&self, other: &Self) -> bool {
        let same = |a: &[Imported], b: &[Imported]| {
            a.iter().map(|each| (&each.rule, &each.ports)).eq(b.iter().map(|each| (&each.rule, &each.ports)))
        };
        self.ports == other.ports && same(&self.allow, &other.allow) && same(&self.deny, &other.deny)
    }
}

impl Parent {
    /// The file that the policy reads the password from. No password is ever copied.
    const PASSWORD_FILE: &str = "proxy-login";

    /// The parent that the `directive` at `place` names.
    pub fn new(
        address: Target,
        user: Option<&str>,
        directive: &str,
        place: &Place,
        findings: &mut Findings,
    ) -> Self {
        let message = format!(
            "{directive}: outgate resolves each name itself and asks the parent for the address, so that the \
             guard holds; if the parent filters by name, write `resolve: parent`"
        );
        findings.note_at(Kind::Changed, place, message);
        if user.is_some() {
            let file = Self::PASSWORD_FILE;
            let message = format!(
                "{directive}: the password is not copied; put it in the file {file}, beside the policy"
            );
            findings.note_at(Kind::NotCarriedOver, place, message);
        }
        let is_usable = |user: &&str| {
            !user.is_empty()
                && user.len() < 256
                && user.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
        };
        let user = user.map(|user| Some(user).filter(is_usable).unwrap_or("USER").into());
        Self { address, tls: false, user, bypass: Vec::new() }
    }

    fn write(&self, out: &mut String) -> fmt::Result {
        writeln!(out, "parent:\n  url: 'http{}://{}'", if self.tls { "s" } else { "" }, self.address)?;
        if let Some(user) = &self.user {
            writeln!(out, "  user: {}\n  password: {{file: {}}}", quoted([user]), Self::PASSWORD_FILE)?;
        }
        if !self.bypass.is_empty() {
            writeln!(out, "  bypass: [{}]", quoted(&self.bypass))?;
        }
        writeln!(
            out,
            "  resolve: local  # write `parent` if it filters by name, or if only it can resolve names"
        )
    }
}

impl Imported {
    fn write(&self, out: &mut String) -> fmt::Result {
        let host = quoted([&self.rule]);
        let item = match &self.ports {
            Some(ports) => format!("{{host: {host}, ports: [{}]}}", list(ports)),
            None => host,
        };
        writeln!(out, "      - {item:38}  # {}", self.comment)
    }
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn quoted(items: impl IntoIterator<Item: ToString>) -> String {
    list(items.into_iter().map(|item| format!("'{}'", item.to_string().replace('\'', "''"))))
}
