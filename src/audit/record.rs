//! The fields of the larger events, as they are written.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Not;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::actor::Actor;
use crate::policy::RunRules;
use crate::wire::http::Method;
use crate::wire::{Host, Limit, Reason, RunId, Verdict};

/// Declares a record whose `Option` fields are left out when empty, and whose flags are when false.
macro_rules! record {
    ($(#[$meta:meta])* pub struct $name:ident $(<$life:lifetime>)? {
        always { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }
        $(optional { $($optional:ident: $optional_type:ty,)* })?
        $(flags { $($flag:ident,)* })?
    }) => {
        $(#[$meta])*
        #[derive(Serialize)]
        pub struct $name $(<$life>)? {
            $($(#[$field_meta])* pub $field: $type,)*
            $($(#[serde(skip_serializing_if = "Option::is_none")] pub $optional: Option<$optional_type>,)*)?
            $($(#[serde(skip_serializing_if = "Not::not")] pub $flag: bool,)*)?
        }
    };
}

record! {
    pub struct RunStart<'a> {
        always {
            version: &'static str,
            kind: RunKind,
            labels: &'a BTreeMap<String, String>,
            #[serde(flatten)]
            terms: NewPolicy<'a>,
        }
        optional {
            env: &'a str,
            expires: Timestamp,
            client: IpAddr,
            listen: &'a [SocketAddr],
        }
    }
}

record! {
    /// What a `run_start` says that only the journal knows.
    #[derive(Default)]
pub struct Opened {
        always {}
        optional {
            key: String,
            head_file: HeadCheck,
            previous: String,
            replica: String,
        }
    }
}

/// The record with which a chain goes on after a crash.
#[derive(Serialize)]
pub struct Restart<'a> {
    #[serde(flatten)]
    pub opened: &'a Opened,
    #[serde(flatten)]
    pub torn: Option<Torn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen: Option<&'a [SocketAddr]>,
    /// The totals so far are repeated here, which spares the next restart from reading further back.
    pub totals: Totals,
    #[serde(flatten)]
    pub terms: Option<NewPolicy<'a>>,
}

#[derive(Serialize)]
pub struct Torn {
    pub torn_bytes: usize,
    pub torn_sha256: String,
}

#[derive(Serialize)]
pub struct Decision<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<&'a str>,
    pub client: SocketAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a Host>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub verdict: Verdict,
    pub reason: Reason,
    #[serde(flatten)]
    pub grounds: Grounds<'a>,
    pub policy: &'a str,
}

record! {
    /// What a decision rests on.
    #[derive(Default)]
    pub struct Grounds<'a> {
        always {}
        optional {
            rule: &'a str,
            pattern: &'a str,
            address: IpAddr,
            guarded: bool,
            via: Via,
            protocol: Protocol,
            would_deny: Reason,
            offered: &'a Host,
            limit: Limit,
            ended_run: &'a RunId,
        }
        flags { ech, inspected, brokered, }
    }
}

record! {
    /// A `progress` record, or with the optional fields a `close`.
    pub struct Transfer<'a> {
        always {
            id: u64,
            host: &'a Host,
            port: u16,
            bytes_up: u64,
            bytes_down: u64,
            #[serde(flatten)]
            packages: Option<&'a PackageNote>,
        }
        optional {
            duration_ms: u64,
            reason: Reason,
            limit: Limit,
            offered: &'a Host,
        }
        flags {
            scrubbed,
        }
    }
}

record! {
    /// What a `close` says of a package's file or listing.
    #[derive(Default)]
    pub struct PackageNote {
        always {}
        optional {
            purl: String,
            sha256: String,
            withheld: usize,
        }
        flags { partial, undated, }
    }
}

record! {
    pub struct Suppressed<'a> {
        always {
            count: u64,
            reason: Reason,
        }
        optional {
            limit: Limit,
            client: IpAddr,
            env: &'a str,
            method: Method,
            host: &'a Host,
            port: u16,
        }
        flags { repeated, }
    }
}

/// A grant, as the log and the store hold it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantRecord {
    #[serde(rename = "grant")]
    pub id: String,
    pub rule: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub raw: bool,
    pub reason: String,
    pub by: Actor,
    pub given: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// This is set for the own run of `serve`, whose clients are in several environments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<Arc<str>>,
    /// There, a yes to a question holds only for the client that asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    /// It holds only for the requests that waited for it, or else for the next one.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub once: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub downloads_only: bool,
}

record! {
    /// The policy that holds from this record on.
    #[derive(Clone, Copy)]
    pub struct NewPolicy<'a> {
        always {
            policy: &'a str,
            in_force: &'a Arc<RawValue>,
        }
        optional {
            rules: &'a Arc<RunRules>,
        }
        flags { tokenless, }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunKind {
    Process,
    Run,
    Exec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tls,
    Http,
    Https,
    Raw,
}

/// A way between a sandbox and its host that a flag of `exec` opened.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SandboxOpening {
    HostPort { port: u16 },
    Publish { port: u16, host_port: u16 },
    SshAgent,
}

/// The way in, for a client that did not come to an HTTP proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Socks5,
    Transparent,
    Capture,
    /// outgate has fetched a listing itself, to date a file that the client asked for.
    Outgate,
}

#[derive(Serialize)]
pub struct Prune<'a> {
    pub before: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<&'a RunId>,
    #[serde(flatten)]
    pub segments: Option<&'a Pruned>,
}

/// The last record of a run in a store.
#[derive(Serialize)]
pub struct ChainList<'a> {
    pub why: Why,
    pub totals: Totals,
    pub chains: &'a [ListedChain],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// Why the replica that signed a list could not be sure that the list is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// The store may have lost commits, and some replica did not write its records again.
    Failover,
    /// The replica had only the store's word for the run's chains.
    #[serde(other)]
    Unchecked,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListedChain {
    pub chain: String,
    /// The hash of its last line.
    pub head: String,
}

/// What the rest of a chain needs to know of the segments that were removed.
#[derive(Default, Serialize)]
pub struct Pruned {
    pub through: u64,
    pub last: String,
    #[serde(skip_serializing_if = "Not::not")]
    pub unverified: bool,
    /// The latest value of each of the run's own fields, and the `chain_key` that signed the last line.
    #[serde(flatten)]
    pub carried: BTreeMap<&'static str, serde_json::Value>,
}

/// How a start found the run's head file, as its `run_start` or `restart` record tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeadCheck {
    /// The run had no earlier records.
    New,
    /// A head with a valid signature said where the log had stopped.
    Matched,
    Unconfirmed,
}

/// One check of a boundary proof.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Held,
    Open,
    Unproven,
    /// The check is unproven, and the user has said that this will do.
    Accepted,
    Note,
}

impl Status {
    pub fn fails(self) -> bool {
        matches!(self, Self::Open | Self::Unproven)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Before,
    During,
    After,
}

/// Why a chain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    Stopped,
    Expired,
    Shutdown,
    Crashed,
    Exited,
    ProofFailed,
    Tripwire,
}

impl Why {
    /// Gives the name that the log writes.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    /// Reads a name from the log. One that only a later release knows counts as a stop, since the run has
    /// ended either way.
    pub fn named(name: &str) -> Self {
        serde_json::from_value(name.into()).unwrap_or(Self::Stopped)
    }
}

/// What a chain's records add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub allowed: u64,
    pub denied: u64,
    pub errors: u64,
    pub suppressed: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        each.fold(Self::default(), |a, b| Self {
            allowed: a.allowed + b.allowed,
            denied: a.denied + b.denied,
            errors: a.errors + b.errors,
            suppressed: a.suppressed + b.suppressed,
            bytes_up: a.bytes_up + b.bytes_up,
            bytes_down: a.bytes_down + b.bytes_down,
        })
    }
}

impl Totals {
    pub fn count(&mut self, verdict: Verdict) {
        *match verdict {
            Verdict::Allow => &mut self.allowed,
            Verdict::Deny => &mut self.denied,
            Verdict::Error => &mut self.errors,
        } += 1;
    }
}
