//! One look at every open connection: cuts those that no longer stand or have gone idle, and notes
//! the progress of the rest.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::line::{Line, Phase, State};
use super::{Proxy, Setup};
use crate::policy::Local;
use crate::runs::Allowance;
use crate::wire::Reason;

/// What the process as a whole asks of its connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pressure {
    None,
    /// Requests under way may finish. Connections between requests close.
    Draining,
    CutAll(Reason),
}

struct Sweep<'a> {
    proxy: &'a Proxy,
    epoch: u64,
    setup: &'a Arc<Setup>,
    local: &'a Local,
    now: Timestamp,
    instant: Instant,
}

impl Proxy {
    pub fn sweep(&self, pressure: Pressure) {
        let epoch = self.epoch();
        let (setup, local) = (self.setup(), self.local());
        let sweep = Sweep {
            proxy: self,
            epoch,
            setup: &setup,
            local: &local,
            now: crate::audit::now(),
            instant: Instant::now(),
        };
        self.lines.for_each(|line| {
            if let Err(reason) = sweep.look_at(line, pressure) {
                line.cut(reason);
            }
        });
    }
}

impl Sweep<'_> {
    fn look_at(&self, line: &Line, pressure: Pressure) -> Result<(), Reason> {
        let state = &mut *line.state.lock();
        match (pressure, &state.phase) {
            (Pressure::CutAll(reason), _) => return Err(reason),
            (Pressure::Draining, Phase::Resting) => return Err(Reason::Shutdown),
            _ => {}
        }
        let expires = state.passage.as_ref().and_then(|passage| passage.expires);
        let expired = expires.is_some_and(|expires| expires <= self.now);
        // A line that is newer than this sweep was judged by a newer policy than the sweep has.
        if state.epoch < self.epoch || (state.epoch == self.epoch && expired) {
            self.review(line, state)?;
        }
        let busy = match &state.phase {
            Phase::Resting => false,
            Phase::Judging => true,
            Phase::Flowing(flow) => flow.observe(self.proxy, self.instant),
        };
        if busy {
            state.unchanged_since = None;
        }
        let since = *state.unchanged_since.get_or_insert(self.instant);
        let is_tunnel = state.passage.as_ref().is_some_and(|passage| passage.is_tunnel);
        if pressure == Pressure::Draining
            && is_tunnel
            && self.instant - since >= self.setup.config.timeouts.drain_idle
        {
            return Err(Reason::Shutdown);
        }
        if self.instant - since >= state.idle_limit { Err(Reason::IdleTimeout) } else { Ok(()) }
    }

    fn review(&self, line: &Line, state: &mut State) -> Result<(), Reason> {
        state.epoch = self.epoch;
        let Some(identity) = &state.identity else { return Ok(()) };
        let environment = self.proxy.environment_of(self.setup, line, identity, self.now)?;
        self.proxy.check_not_suspended(environment)?;
        state.idle_limit = environment.limits.idle;
        let Some(passage) = &mut state.passage else { return Ok(()) };
        let judge = self.setup.config.policy.judge(environment, self.local, self.now);
        if let Err(refusal) = passage.review(&judge) {
            state.refused_by.get_or_insert_with(|| (self.setup.clone(), environment.clone()));
            return Err(refusal.reason);
        }
        if let Phase::Flowing(flow) = &state.phase {
            flow.allow(Allowance::of(&environment.limits, &passage.target));
        }
        Ok(())
    }
}
