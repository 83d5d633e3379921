//! The fields of each event, as they are written.
//!
//! Text from a client can enter only as a [`Host`] or a [`Method`], so no record has room for a path,
//! a header value or a secret.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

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

/// The chain puts an `id` in front.
#[derive(Serialize)]
pub struct Decision<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<&'a str>,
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
            address: IpAddr,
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
        }
        optional {
            duration_ms: u64,
            reason: Reason,
            limit: Limit,
        }
    }
}

record! {
    pub struct Suppressed {
        always {
            count: u64,
            reason: Reason,
        }
        optional {
            limit: Limit,
            client: IpAddr,
        }
    }
}

record! {
    /// The policy that holds from this record on.
    #[derive(Clone, Copy)]
    pub struct NewPolicy<'a> {
        always {
            policy: &'a str,
            in_force: &'a RawValue,
        }
        flags { tokenless, }
    }
}

/// A `policy` record.
#[derive(Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum PolicyChange<'a> {
    Reload {
        #[serde(flatten)]
        terms: NewPolicy<'a>,
    },
    ReloadFailed {
        policy: &'a str,
        error: &'a str,
    },
    Move {
        env: &'a str,
        from: &'a str,
        #[serde(flatten)]
        terms: NewPolicy<'a>,
    },
}

/// A `control` record of an operator's action.
#[derive(Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action<'a> {
    RunStart {
        subject: &'a RunId,
        env: &'a str,
    },
    RunStop {
        subject: &'a RunId,
        env: &'a str,
    },
    RunMove {
        subject: &'a RunId,
        env: &'a str,
    },
    EnvSuspend {
        env: &'a str,
    },
    /// Repeated at each start, so that the newest log is enough to rebuild the suspensions.
    EnvStillSuspended {
        env: &'a str,
    },
    EnvResume {
        env: &'a str,
    },
    /// A credential command is about to run. The repository is part of a path, so it is not named.
    Mint {
        client: SocketAddr,
        host: &'a Host,
        access: &'a str,
    },
    Refused {
        request: &'a str,
        error: &'a str,
    },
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

/// The way in, for a client that did not come to an HTTP proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Socks5,
    Transparent,
    Capture,
}

/// Why a chain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    Stopped,
    Expired,
    Shutdown,
    Crashed,
    Exited,
    ProofFailed,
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

impl Totals {
    pub fn count(&mut self, verdict: Verdict) {
        *match verdict {
            Verdict::Allow => &mut self.allowed,
            Verdict::Deny => &mut self.denied,
            Verdict::Error => &mut self.errors,
        } += 1;
    }
}
