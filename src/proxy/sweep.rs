//! One look at every open connection. It cuts what is no longer allowed or has gone idle, and notes
//! the progress of the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::conn::{ConnectionHandle, Party, Passage, State};
use super::{PolicySnapshot, Proxy};
use crate::audit::record::RunKind;
use crate::policy::Local;
use crate::state::Run;
use crate::wire::Reason;

/// How long a client that connected just before a drain has to send its first request.
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(1);

/// What the process as a whole asks of its connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DrainState {
    Serving,
    /// Requests under way may finish. Connections between requests close, and so do silent tunnels.
    Draining,
    /// A connection that has made no request stays, so that its client gets a refusal which names the cause.
    LogUnavailable,
    CutAll(Reason),
}

pub fn sweep(proxy: &Proxy, drain: DrainState) {
    let sweep = Sweep::new(proxy, drain);
    proxy.connections.for_each(|connection| sweep.visit(connection));
}

/// Judges a run's connections again. The process's own run also stands for every client that has none.
pub fn sweep_run(proxy: &Proxy, drain: DrainState, run: &Arc<Run>) {
    if run.kind == RunKind::Run {
        return sweep_party(proxy, drain, Party::of_run(run));
    }
    proxy.revalidate();
    sweep(proxy, drain);
}

/// Judges the connections of one party again, after a change that concerns no others.
pub fn sweep_party(proxy: &Proxy, drain: DrainState, party: Party) {
    let changed = proxy.next_epoch();
    let sweep = Sweep::new(proxy, drain);
    for connection in proxy.connections.of_party(party) {
        // The mark stays, so that a later sweep finds a flow that was judged before the change and opens after it.
        let mut state = connection.state.lock();
        state.party_changed = state.party_changed.max(changed);
        drop(state);
        sweep.visit(&connection);
    }
}

struct Sweep<'a> {
    proxy: &'a Proxy,
    drain: DrainState,
    all_changed: u64,
    epoch: u64,
    snapshot: Arc<PolicySnapshot>,
    local: Arc<Local>,
    now: Timestamp,
    instant: Instant,
}

impl<'a> Sweep<'a> {
    /// The epochs are read before the policy, so that a judgement never seems newer than it is.
    fn new(proxy: &'a Proxy, drain: DrainState) -> Self {
        Self {
            proxy,
            drain,
            all_changed: proxy.all_changed(),
            epoch: proxy.epoch(),
            snapshot: proxy.snapshot(),
            local: proxy.local(),
            now: crate::audit::now(),
            instant: Instant::now(),
        }
    }

    fn visit(&self, connection: &ConnectionHandle) {
        if let Err(reason) = self.check(connection) {
            connection.cut(reason);
        }
    }

    fn check(&self, connection: &ConnectionHandle) -> Result<(), Reason> {
        let state = &mut *connection.state.lock();
        match self.drain {
            DrainState::LogUnavailable if state.identity.is_some() => return Err(Reason::LogUnavailable),
            DrainState::CutAll(reason) => return Err(reason),
            // The client is told to open no more streams, and those that it has may finish.
            DrainState::Draining if state.is_multiplexed => connection.switch.cut(Reason::Shutdown),
            DrainState::Draining if self.is_between_requests(state) => return Err(Reason::Shutdown),
            _ => {}
        }
        let expired = state.expires.is_some_and(|expires| expires <= self.now);
        let is_outdated = state.epoch < self.all_changed.max(state.party_changed);
        // A connection that is newer than this sweep was judged by a newer policy than the sweep has.
        if (is_outdated || expired) && state.epoch <= self.epoch {
            self.revalidate(connection, state)?;
        }
        self.check_idle(state)
    }

    fn is_between_requests(&self, state: &State) -> bool {
        let is_late = state.unchanged_since.is_some_and(|since| self.instant - since >= FIRST_REQUEST_TIME);
        !state.judging && state.flows.is_empty() && (state.identity.is_some() || is_late)
    }

    fn revalidate(&self, connection: &ConnectionHandle, state: &mut State) -> Result<(), Reason> {
        state.epoch = self.epoch;
        state.expires = None;
        let Some(identity) = &state.identity else { return Ok(()) };
        let environment = &self.proxy.environment_of(&self.snapshot, connection, identity, self.now)?;
        self.proxy.check_not_suspended(environment)?;
        state.idle_limit = environment.limits.idle;
        let run = self.proxy.run_of(identity).clone();
        let judge = self
            .snapshot
            .config
            .policy
            .judge(environment, &self.local, self.now)
            .for_client(connection.peer.ip());
        let revalidate =
            |passage: &Passage| run.with_grants(|grants| passage.revalidate(&judge.with_grants(grants)));
        let mut hops = Vec::new();
        if let Some(tunnel) = &state.tunnel {
            hops.push(revalidate(tunnel).map_err(|denial| {
                state.denied_by.get_or_insert_with(|| (self.snapshot.clone(), environment.clone()));
                denial.reason
            })?);
        }
        for flow in &state.flows {
            flow.set_limits(&environment.limits);
            hops.extend(revalidate(&flow.passage).map_err(|denial| flow.switch.cut(denial.reason)));
        }
        state.expires = hops.iter().filter_map(|hop| hop.expires()).min();
        Ok(())
    }

    fn check_idle(&self, state: &mut State) -> Result<(), Reason> {
        for flow in &state.flows {
            let silence = flow.silence(&self.proxy.counters, self.instant);
            if !self.proxy.journal.is_failing() {
                flow.report_progress(self.instant);
            }
            if self.holds_up_the_drain(silence) && flow.is_relayed() {
                flow.switch.cut(Reason::Shutdown);
            } else if silence >= state.idle_limit {
                flow.switch.cut(Reason::IdleTimeout);
            }
        }
        if state.is_busy() {
            state.unchanged_since = None;
            return Ok(());
        }
        let silence = self.instant - *state.unchanged_since.get_or_insert(self.instant);
        if self.holds_up_the_drain(silence) {
            return Err(Reason::Shutdown);
        }
        if silence >= state.idle_limit { Err(Reason::IdleTimeout) } else { Ok(()) }
    }

    fn holds_up_the_drain(&self, silence: Duration) -> bool {
        self.drain == DrainState::Draining && silence >= self.snapshot.config.timeouts.drain_idle
    }
}
