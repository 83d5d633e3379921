//! A way to a server of the test's own, which can be slow or be cut.

#![allow(clippy::disallowed_methods, reason = "the link connects to the test's own server")]

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::Origin;

/// While it is cut, nothing passes and nothing is refused, as when a cable is pulled.
pub struct Link {
    relay: Origin,
    /// Whether what goes to the server is held up, and whether what comes from it is.
    is_cut: Arc<[AtomicBool; 2]>,
}

impl Link {
    pub fn to(server: SocketAddr) -> Self {
        Self::with_round_trip(server, Duration::ZERO)
    }

    pub fn with_round_trip(server: SocketAddr, time: Duration) -> Self {
        Self::at("127.0.0.1:0", server, time)
    }

    pub fn at(address: impl ToString, server: SocketAddr, time: Duration) -> Self {
        let is_cut = Arc::<[AtomicBool; 2]>::default();
        let switches = is_cut.clone();
        let relay = Origin::at(address).raw(move |client| {
            let (client, Ok(server)) = (client.socket(), TcpStream::connect(server)) else { return };
            for socket in [client, &server] {
                socket.set_nodelay(true).and(socket.set_read_timeout(None)).ok();
            }
            thread::scope(|scope| {
                scope.spawn(|| carry(client, &server, time / 2, &switches[0]));
                carry(&server, client, time / 2, &switches[1]);
            });
        });
        Self { relay, is_cut }
    }

    pub fn address(&self) -> SocketAddr {
        self.relay.address()
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.iter().for_each(|way| way.store(is_cut, Ordering::Relaxed));
    }

    /// The server goes on hearing, and its answers are held up.
    pub fn cut_the_way_back(&self) {
        self.is_cut[1].store(true, Ordering::Relaxed);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.set_cut(false);
    }
}

/// What was sent during a cut arrives after it, as TCP would have it.
fn carry(mut from: &TcpStream, mut to: &TcpStream, delay: Duration, is_cut: &AtomicBool) {
    let (sender, under_way) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
            {}
        });
        for (due, bytes) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            while is_cut.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(10));
            }
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
