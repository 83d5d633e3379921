//! What a chain keeps for a fleet's store, where it begins only with its first record, and may have to begin again.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::outbox::{About, Batch, Outbox, Slot};
use super::record::{NewPolicy, RunKind, RunStart};
use super::{Event, LineWriter, PolicyChange, Totals};
use crate::policy::RunRules;
use crate::wire::RunId;

pub(super) struct Shared {
    pub run: RunId,
    /// The replica under whose name the chain has begun.
    pub replica: Option<Arc<str>>,
    slot: Slot,
    pub start: Arc<Start>,
}

/// What the chain's `run_start` would say if it began now.
#[derive(Clone)]
pub(super) struct Start {
    kind: RunKind,
    labels: BTreeMap<String, String>,
    env: Option<String>,
    expires: Option<Timestamp>,
    client: Option<IpAddr>,
    listen: Option<Vec<SocketAddr>>,
    terms: Terms,
}

/// This is a [`NewPolicy`] that owns its fields.
#[derive(Clone)]
struct Terms {
    policy: String,
    in_force: Arc<RawValue>,
    rules: Option<Arc<RunRules>>,
    tokenless: bool,
}

impl Shared {
    pub fn new(run: &RunId, start: &RunStart<'_>) -> Self {
        let &RunStart { kind, labels, terms, env, expires, client, listen, .. } = start;
        let labels = labels.clone();
        let env = env.map(String::from);
        let listen = listen.map(Vec::from);
        let start = Start { kind, labels, env, expires, client, listen, terms: owned(terms) };
        Self { run: run.clone(), replica: None, slot: Slot::default(), start: Arc::new(start) }
    }

    /// Queues the line that `lines` has just written for `event`, and gives its round.
    pub fn queue(&mut self, outbox: &Outbox, lines: &LineWriter, totals: Totals, event: Event<'_>) -> u64 {
        let run = &self.run;
        let seq = lines.seq();
        let new = || Batch {
            run: run.clone(),
            chain: lines.shared_chain(),
            first_seq: seq,
            last_seq: seq,
            lines: Vec::new(),
            totals,
            ended: None,
            about: None,
        };
        outbox.queue(
            self.replica.as_deref().unwrap_or_default(),
            &mut self.slot,
            matches!(event, Event::Decision { .. }),
            new,
            |batch| {
                batch.lines.extend_from_slice(lines.last());
                batch.last_seq = seq;
                batch.totals = totals;
                match event {
                    Event::RunStart { .. } | Event::Policy(PolicyChange::Move { .. }) => {
                        batch.about = Some(self.start.about())
                    }
                    Event::RunEnd { why, .. } => batch.ended = Some(why),
                    _ => {}
                }
            },
        )
    }

    pub fn follow(&mut self, change: &PolicyChange<'_>) {
        let start = Arc::make_mut(&mut self.start);
        match *change {
            PolicyChange::Reload { terms, .. } => start.terms = owned(terms),
            PolicyChange::Move { env, terms, .. } => {
                start.env = Some(env.into());
                start.terms = owned(terms);
            }
            PolicyChange::ReloadFailed { .. } => {}
        }
    }
}

impl Start {
    pub fn record(&self) -> RunStart<'_> {
        let Self { kind, labels, env, expires, client, listen, terms } = self;
        let Terms { policy, in_force, rules, tokenless } = terms;
        RunStart {
            version: env!("CARGO_PKG_VERSION"),
            kind: *kind,
            labels,
            terms: NewPolicy { policy, in_force, rules: rules.as_ref(), tokenless: *tokenless },
            env: env.as_deref(),
            expires: *expires,
            client: *client,
            listen: listen.as_deref(),
        }
    }

    fn about(&self) -> About {
        About { kind: self.kind, env: self.env.clone().unwrap_or_default(), labels: self.labels.clone() }
    }
}

fn owned(NewPolicy { policy, in_force, rules, tokenless }: NewPolicy<'_>) -> Terms {
    Terms { policy: policy.to_owned(), in_force: in_force.clone(), rules: rules.cloned(), tokenless }
}
