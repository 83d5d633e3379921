//! What the rest of the process can see of one client connection, and the switch that cuts it.
//!
//! An open connection has no timer and watches no channel. The sweep looks at its line instead.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use parking_lot::{Mutex, RwLock};
use slab::Slab;

use super::Setup;
use super::flow::Flow;
use super::standing::Passage;
use crate::policy::Environment;
use crate::runs::Identity;
use crate::wire::Reason;

/// So that accepting seldom waits for the sweep.
const SHARDS: usize = 32;

pub(super) struct Line {
    pub client: SocketAddr,
    pub listener: Arc<Owner>,
    pub state: Mutex<State>,
    cut: OnceLock<Reason>,
    task: AtomicWaker,
}

/// The environment whose own listener a connection came to, if any. A reload can change it.
pub type Owner = RwLock<Option<Arc<str>>>;

pub(super) struct State {
    /// Set once a request has been admitted.
    pub identity: Option<Identity>,
    /// Where the connection leads: a tunnel's for its whole life, a plain request's while it lasts.
    pub passage: Option<Passage>,
    /// The oldest epoch that any of this was judged in.
    pub epoch: u64,
    /// The policy and environment that refused the passage, for the decision of a request that is cut.
    pub refused_by: Option<(Arc<Setup>, Arc<Environment>)>,
    pub phase: Phase,
    pub idle_limit: Duration,
    /// When the sweep first saw things as they are. `None` after any change.
    pub unchanged_since: Option<Instant>,
}

pub(super) enum Phase {
    /// Between requests.
    Resting,
    /// A request is being judged, under deadlines of its own.
    Judging,
    Flowing(Arc<Flow>),
}

/// Every open connection.
#[derive(Default)]
pub(super) struct Lines {
    shards: [Mutex<Slab<Arc<Line>>>; SHARDS],
    len: AtomicUsize,
}

impl Line {
    pub fn new(client: SocketAddr, listener: Arc<Owner>, epoch: u64, idle_limit: Duration) -> Arc<Self> {
        let state = State {
            identity: None,
            passage: None,
            epoch,
            refused_by: None,
            phase: Phase::Judging,
            idle_limit,
            unchanged_since: None,
        };
        Arc::new(Self {
            client,
            listener,
            state: Mutex::new(state),
            cut: OnceLock::new(),
            task: AtomicWaker::new(),
        })
    }

    /// The first reason stands.
    pub fn cut(&self, reason: Reason) {
        if self.cut.set(reason).is_ok() {
            self.task.wake();
        }
    }

    pub fn is_cut(&self) -> bool {
        self.cut.get().is_some()
    }

    /// Drives `work`, which takes no further step once the line is cut. It comes pinned because a
    /// future that is passed by value is stored twice.
    pub fn unless_cut<T, E: From<Reason>>(
        &self,
        mut work: Pin<&mut impl Future<Output = Result<T, E>>>,
    ) -> impl Future<Output = Result<T, E>> {
        poll_fn(move |cx| {
            self.task.register(cx.waker());
            match self.cut.get() {
                Some(&reason) => Poll::Ready(Err(reason.into())),
                None => work.as_mut().poll(cx),
            }
        })
    }

    pub fn enter(&self, phase: Phase) {
        let mut state = self.state.lock();
        state.phase = phase;
        state.unchanged_since = None;
    }

    /// Puts a passage that was judged in `epoch` under the sweep's watch.
    pub fn watch(&self, passage: Passage, epoch: u64) {
        let mut state = self.state.lock();
        state.passage = Some(passage);
        state.epoch = state.epoch.min(epoch);
    }
}

impl Lines {
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Gives the key for [`remove`](Self::remove).
    pub fn insert(&self, line: &Arc<Line>) -> usize {
        self.len.fetch_add(1, Ordering::Relaxed);
        self.shard(line).lock().insert(line.clone())
    }

    pub fn remove(&self, line: &Line, key: usize) {
        self.shard(line).lock().try_remove(key);
        self.len.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Line)) {
        for shard in &self.shards {
            shard.lock().iter().for_each(|(_, line)| visit(line));
        }
    }

    /// Linux hands out even ports first.
    fn shard(&self, line: &Line) -> &Mutex<Slab<Arc<Line>>> {
        &self.shards[usize::from(line.client.port() / 2) % SHARDS]
    }
}
