//! A listener, as its connections see it.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::net::TcpStream;

use crate::net::ca::Authority;
use crate::proxy::proof::Proof;
use crate::state::Run;
use crate::wire::Target;

pub struct Listener {
    pub address: SocketAddr,
    /// A reload can change it.
    pub owner: RwLock<Owner>,
    /// For a listener inside a sandbox, the proof that it answers.
    pub proof: Option<Proof>,
    /// For a listener inside a sandbox, the CA that signs refusals and nothing else. Only Node is given it, so
    /// no other client can take a refused CONNECT for an answer of the origin's.
    pub refusal_ca: Option<Authority>,
    /// Its clients take it for the origin.
    pub transparent: bool,
    /// Set if its clients take it for their origin, and so name no target themselves.
    pub find_target: Option<FindTarget>,
}

/// Tells what a captured connection from this peer was meant for. `None` if it was meant for nothing outside.
pub type FindTarget = Box<dyn Fn(&TcpStream, SocketAddr) -> Option<Target> + Send + Sync>;

/// Whose the requests are that come to a listener without a token.
#[derive(Clone)]
pub enum Owner {
    /// The client's address decides.
    Shared,
    Environment(Arc<str>),
    /// Only this run's sandbox can reach the listener, so every address is the run's.
    Run(Arc<Run>),
}

impl Listener {
    pub fn new(address: SocketAddr, owner: Owner) -> Self {
        Self {
            address,
            owner: RwLock::new(owner),
            proof: None,
            refusal_ca: None,
            transparent: false,
            find_target: None,
        }
    }

    /// For the traffic of `run` that comes to no listener of the proxy's.
    pub fn unbound(run: Arc<Run>) -> Arc<Self> {
        Arc::new(Self::new((Ipv4Addr::UNSPECIFIED, 0).into(), Owner::Run(run)))
    }

    pub fn run(&self) -> Option<Arc<Run>> {
        if let Owner::Run(run) = &*self.owner.read() { Some(run.clone()) } else { None }
    }

    /// Where a client on this host connects. For a listener on every address, that is loopback.
    pub fn local_address(&self) -> SocketAddr {
        if self.address.ip().is_unspecified() {
            (Ipv4Addr::LOCALHOST, self.address.port()).into()
        } else {
            self.address
        }
    }
}

impl Owner {
    pub fn environment(&self) -> Option<&str> {
        if let Self::Environment(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "listening {}on {}", if self.transparent { "transparently " } else { "" }, self.address)?;
        self.owner.read().environment().map_or(Ok(()), |environment| write!(f, " for {environment}"))
    }
}
