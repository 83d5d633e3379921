//! Whose a connection is, so that a command finds those that it concerns without a look at the others.

use std::net::IpAddr;
use std::sync::Arc;

use crate::state::{Identity, Run};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    /// This is the run's address in memory, which each of its connections keeps in use.
    Run(usize),
    /// A client without a run.
    Address(IpAddr),
}

impl Party {
    pub fn of(identity: &Identity, peer: IpAddr) -> Self {
        if let Identity::Run(run) = identity { Self::of_run(run) } else { Self::Address(peer) }
    }

    pub fn of_run(run: &Arc<Run>) -> Self {
        Self::Run(Arc::as_ptr(run).addr())
    }
}
