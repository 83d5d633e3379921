//! Listening sockets from systemd (sd_listen_fds(3)). It keeps them open across a restart, so clients
//! wait in the backlog and none is refused.

use std::io;
use std::net::{SocketAddr, TcpListener};

use listenfd::ListenFd;

use crate::config::{Config, DEFAULT_LISTENER, Overrides, Transparent};

#[derive(Default)]
pub struct ActivatedSockets(Vec<(SocketAddr, TcpListener)>);

#[derive(Debug, thiserror::Error)]
pub enum ActivationError {
    #[error("cannot use a socket that systemd passed: {0}; use `ListenStream=ADDRESS:PORT` and `Accept=no`")]
    Unusable(#[from] io::Error),
    #[error(
        "systemd passed a socket on {0}, which the policy does not name; \
         add that address to a `listen` key, or remove it from the socket unit"
    )]
    Unnamed(SocketAddr),
}

impl ActivatedSockets {
    /// Takes the sockets that systemd passed. Call it before any thread starts, since it removes `LISTEN_FDS`
    /// from the environment.
    pub fn take() -> Result<Self, ActivationError> {
        let mut passed = ListenFd::from_env();
        let mut sockets = Vec::new();
        for index in 0..passed.len() {
            let Some(socket) = passed.take_tcp_listener(index)? else { continue };
            // With `Accept=yes`, systemd passes one client's connection.
            if socket2::SockRef::from(&socket).peer_addr().is_ok() {
                return Err(io::Error::other("it is not listening").into());
            }
            sockets.push((socket.local_addr()?, socket));
        }
        Ok(Self(sockets))
    }

    /// Makes the sockets that `config` does not name its shared listeners, as `--listen` would. That is
    /// refused if it chooses any listener itself, since a slip in an address would then let in more clients.
    pub fn fill_in(&self, config: &mut Config, overrides: &mut Overrides) -> Result<(), ActivationError> {
        let own = config.policy.environments.iter().flat_map(|environment| &environment.listen);
        let transparent: Vec<_> = config.transparent.iter().flat_map(Transparent::addresses).collect();
        let named: Vec<_> = config
            .listen
            .iter()
            .chain(own.clone())
            .chain(&config.metrics)
            .chain(config.console.iter().map(|console| &console.listen))
            .chain(config.kubernetes.iter().map(|kubernetes| &kubernetes.listen))
            .chain(&transparent)
            .collect();
        let passed = self.0.iter().map(|(address, _)| *address);
        let unnamed: Vec<_> = passed.filter(|address| !named.contains(&address)).collect();
        let Some(&first) = unnamed.first() else { return Ok(()) };
        match config.listen[..] {
            _ if own.count() > 0 => Err(ActivationError::Unnamed(first)),
            [only] if only.port() == 0 || (only == DEFAULT_LISTENER && self.on(only).is_none()) => {
                config.listen = unnamed.clone();
                overrides.listen = unnamed;
                Ok(())
            }
            _ => Err(ActivationError::Unnamed(first)),
        }
    }

    pub(super) fn on(&self, address: SocketAddr) -> Option<&TcpListener> {
        self.0.iter().find_map(|(bound, socket)| (*bound == address).then_some(socket))
    }
}
