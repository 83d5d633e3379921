//! What the sweep can see of one client connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::cut::CutSwitch;
use super::{Flow, Listener, Party, Passage};
use crate::policy::Environment;
use crate::proxy::PolicySnapshot;
use crate::state::Identity;
use crate::wire::Reason;

pub struct ConnectionHandle {
    pub peer: SocketAddr,
    pub listener: Arc<Listener>,
    pub state: Mutex<State>,
    pub switch: CutSwitch,
}

#[derive(Default)]
pub struct State {
    /// Set once a request has been admitted.
    pub identity: Option<Identity>,
    /// The table lists the connection under this.
    pub party: Option<Party>,
    /// A tunnel that no flow stands for: it awaits its first bytes, or outgate reads its requests.
    pub tunnel: Option<Box<Passage>>,
    pub flows: Vec<Arc<Flow>>,
    /// The oldest epoch that any of this was judged in.
    pub epoch: u64,
    /// This is the epoch of the last change to its party alone.
    pub party_changed: u64,
    /// When the first of the exceptions that it leans on ends.
    pub expires: Option<Timestamp>,
    /// The policy and environment that denied the tunnel, for its decision's record.
    pub denied_by: Option<(Arc<PolicySnapshot>, Arc<Environment>)>,
    /// A request is being read or judged, under deadlines of its own.
    pub judging: bool,
    /// It speaks HTTP/2.
    pub is_multiplexed: bool,
    /// Each open stream has a switch, which stops it while it is judged.
    pub streams: Vec<Arc<CutSwitch>>,
    pub idle_limit: Duration,
    /// When the sweep first saw things as they are. `None` after any change.
    pub unchanged_since: Option<Instant>,
}

impl ConnectionHandle {
    pub fn new(peer: SocketAddr, listener: Arc<Listener>, epoch: u64, idle_limit: Duration) -> Self {
        let state = State { epoch, idle_limit, judging: true, ..State::default() };
        Self { peer, listener, state: Mutex::new(state), switch: CutSwitch::default() }
    }

    /// Cuts the connection and all its streams and flows.
    pub fn cut(&self, reason: Reason) {
        self.switch.cut(reason);
        let state = self.state.lock();
        state.streams.iter().for_each(|stream| stream.cut(reason));
        state.flows.iter().for_each(|flow| flow.switch.cut(reason));
    }

    pub fn set_judging(&self, judging: bool) {
        let mut state = self.state.lock();
        state.judging = judging;
        state.unchanged_since = None;
    }

    /// Puts a tunnel that was judged in `epoch` under the sweep's watch.
    pub fn set_tunnel(&self, passage: Passage, epoch: u64) {
        let mut state = self.state.lock();
        state.watch(epoch, passage.expires);
        state.tunnel = Some(Box::new(passage));
    }

    /// `judged_under` is the switch that could have stopped the request until now.
    pub fn add_flow(&self, flow: &Arc<Flow>, epoch: u64, judged_under: &CutSwitch) {
        let mut state = self.state.lock();
        state.watch(epoch, flow.passage.expires);
        state.flows.push(flow.clone());
        state.judging = false;
        if let Some(reason) = judged_under.reason() {
            flow.switch.cut(reason);
        }
    }

    pub fn remove_flow(&self, flow: &Arc<Flow>) {
        let mut state = self.state.lock();
        state.flows.retain(|other| !Arc::ptr_eq(other, flow));
        state.judging = true;
        state.unchanged_since = None;
    }
}

impl State {
    /// Whether a request is under way, which has time limits of its own.
    pub fn is_busy(&self) -> bool {
        if self.is_multiplexed { !self.streams.is_empty() } else { self.judging || !self.flows.is_empty() }
    }

    /// Has the sweep judge the connection again after `epoch`, or at `expires`.
    pub fn watch(&mut self, epoch: u64, expires: Option<Timestamp>) {
        self.epoch = self.epoch.min(epoch);
        self.expires = self.expires.into_iter().chain(expires).min();
    }
}
