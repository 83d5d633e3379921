//! Every event that the log can hold. A chain takes nothing else.
//!
//! Text from a client can enter an event only as a [`Host`] or a [`Method`](crate::wire::http::Method), so
//! no record has room for a path, a header value or a secret. A package is named only where the operator has
//! asked for that, and only as its registry has confirmed it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::record::{
    ChainList, Check, Decision, GrantRecord, NewPolicy, Opened, Phase, Prune, Restart, RunStart,
    SandboxOpening, Suppressed, Totals, Transfer, Why,
};
use crate::policy::{RecordKind, Tripwire};
use crate::wire::{Host, Name, Reason, RunId};

/// Declares an enum for writers, and the enum of its tags for readers, who may meet those of a later version.
macro_rules! tagged {
    (
        $(#[$meta:meta])* pub enum $name:ident<$life:lifetime>, $tag:literal: $kind:ident {
            $($(#[$variant_meta:meta])* $variant:ident $fields:tt,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Serialize)]
        #[serde(tag = $tag, rename_all = "snake_case")]
        pub enum $name<$life> {
            $($(#[$variant_meta])* $variant $fields,)*
        }

        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $kind {
            $($variant,)*
            #[default]
            #[serde(other)]
            Unknown,
        }
    };
}

tagged! {
    #[derive(Clone, Copy)]
    pub enum Event<'a>, "event": EventKind {
        RunStart { #[serde(flatten)] opened: &'a Opened, #[serde(flatten)] run: &'a RunStart<'a> },
        RunEnd {
            why: Why,
            #[serde(skip_serializing_if = "Option::is_none")] tripwire: Option<&'a Tripwire>,
            totals: Totals,
        },
        Decision { id: u64, #[serde(flatten)] decision: &'a Decision<'a> },
        Progress(&'a Transfer<'a>),
        Close(&'a Transfer<'a>),
        Policy(&'a PolicyChange<'a>),
        Control(&'a Action<'a>),
        Probe { phase: Phase, held: bool, checks: &'a [Check] },
        Suppressed(&'a Suppressed<'a>),
        Seal {},
    }
}

tagged! {
    pub enum PolicyChange<'a>, "action": PolicyChangeKind {
        Reload {
            #[serde(skip_serializing_if = "Actor::is_outgate")] by: &'a Actor,
            #[serde(flatten)] terms: NewPolicy<'a>,
        },
        ReloadFailed {
            #[serde(skip_serializing_if = "Actor::is_outgate")] by: &'a Actor,
            policy: &'a str,
            error: &'a str,
        },
        Move { env: &'a str, from: &'a str, #[serde(flatten)] terms: NewPolicy<'a> },
    }
}

tagged! {
    /// An operator's command, or something that outgate did by itself.
    pub enum Action<'a>, "action": ActionKind {
        RunStart { subject: &'a RunId, env: &'a str, by: &'a Actor },
        RunStop { subject: &'a RunId, env: &'a str, by: &'a Actor },
        RunMove { subject: &'a RunId, env: &'a str, by: &'a Actor },
        EnvSuspend { env: &'a str, by: &'a Actor },
        /// This is repeated at each start, so that the newest log is enough to rebuild the suspensions.
        EnvStillSuspended { env: &'a str },
        EnvResume { env: &'a str, #[serde(skip_serializing_if = "Actor::is_outgate")] by: &'a Actor },
        Grant(&'a GrantRecord),
        GrantRevoke { grant: &'a str, #[serde(skip_serializing_if = "Actor::is_outgate")] by: &'a Actor },
        /// An operator said no to a question. A yes is recorded as a grant.
        AskDeny { host: &'a Host, port: u16, by: &'a Actor },
        /// The refusal before this record has ended the run.
        Tripwire { tripwire: &'a Tripwire },
        /// A credential command is about to run. The repository is part of a path, so it is not named.
        Mint { client: SocketAddr, host: &'a Host, access: &'a str },
        Refused {
            request: &'a str,
            error: &'a str,
            #[serde(skip_serializing_if = "Actor::is_outgate")] by: &'a Actor,
        },
        /// What `exec` set up or found. The fields come from the host, and never from a request.
        Sandbox { stage: &'static str, #[serde(flatten)] fields: &'a serde_json::Value },
        Opening(SandboxOpening),
        /// A connection to a published port, or a request for a signature. A host port has decisions instead.
        OpeningUsed(SandboxOpening),
        /// What a published port has carried since the last such record.
        OpeningTraffic { #[serde(flatten)] opening: SandboxOpening, bytes_up: u64, bytes_down: u64 },
        /// The names that a sandbox looked up and never dialled, and how many `more` there were.
        LookedUp { names: &'a [Name], more: u64 },
        /// A sandbox's question about an allowed name, before it goes to DNS.
        DnsQuery {
            env: &'a str,
            host: &'a Name,
            r#type: RecordKind,
            /// A DNS question has no port, so this is one on which the rules allow its host.
            port: u16,
            reason: Reason,
            #[serde(skip_serializing_if = "Option::is_none")] would_deny: Option<Reason>,
            #[serde(skip_serializing_if = "Option::is_none")] rule: Option<&'a str>,
        },
        Restart(Restart<'a>),
        Segment { number: u64, totals: Totals },
        /// The file was removed or replaced, and all its `bytes` were put back.
        LogRestored { bytes: u64 },
        /// The file was cut or added to in place, so there was nothing to restore it from.
        LogAltered { written: u64, found: u64 },
        Prune(Prune<'a>),
        ChainList(ChainList<'a>),
        /// The store had lost commits, and this replica has written so many `changes` and `lines` again.
        StoreRestored { changes: u64, lines: u64 },
        /// The named replicas enforce another policy. An empty list says that all agree again.
        PolicyDiffers { replicas: &'a [String] },
    }
}
