//! The one place that opens a TCP connection, and the race between a host's addresses.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::select_all;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long one address has before the next is tried beside it (RFC 8305 §5).
const STAGGER: Duration = Duration::from_millis(250);
/// How many addresses are tried at once. Each takes a descriptor.
const MAX_ATTEMPTS: usize = 3;
/// How long a socket is silent before it is probed. Some NATs forget one after four minutes.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Connects to the first of the addresses that answers.
pub(super) async fn dial(
    addresses: impl Iterator<Item = SocketAddr> + Clone,
) -> io::Result<(TcpStream, SocketAddr)> {
    let mut all = addresses.clone();
    match (all.next(), all.next()) {
        (Some(only), None) => connect(only).await,
        // IPv6 first (RFC 8305 §4).
        _ => Box::pin(race(interleave(addresses, SocketAddr::is_ipv6), STAGGER, connect))
            .await
            .map_err(|last| last.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into())),
    }
}

/// Makes an attempt for each address in turn, without waiting for the last one longer than `stagger`.
/// Gives the first success, or else the last failure.
pub(super) async fn race<T, E, F: Future<Output = Result<T, E>>>(
    addresses: Vec<SocketAddr>,
    stagger: Duration,
    attempt: impl Fn(SocketAddr) -> F,
) -> Result<T, Option<E>> {
    let mut waiting = addresses.into_iter();
    let mut attempts = Vec::new();
    let mut failure = None;
    loop {
        if let Some(address) = waiting.next() {
            if attempts.len() == MAX_ATTEMPTS {
                // The oldest stays, in case the origin is only slow.
                drop(attempts.remove(1));
            }
            attempts.push(Box::pin(attempt(address)));
        }
        if attempts.is_empty() {
            return Err(failure);
        }
        match timeout(stagger, select_all(&mut attempts)).await {
            Ok((Ok(success), ..)) => return Ok(success),
            Ok((Err(error), index, _)) => {
                failure = Some(error);
                drop(attempts.remove(index));
            }
            Err(_still_trying) => {}
        }
    }
}

/// The families take turns, starting with the one that `is_first` picks.
pub(super) fn interleave(
    addresses: impl Iterator<Item = SocketAddr>,
    is_first: fn(&SocketAddr) -> bool,
) -> Vec<SocketAddr> {
    let (mut first, mut second): (VecDeque<_>, VecDeque<_>) = addresses.partition(is_first);
    (0..first.len().max(second.len()))
        .flat_map(|_| [first.pop_front(), second.pop_front()])
        .flatten()
        .collect()
}

/// Whether an error means that the process or the system has no descriptor left.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

async fn connect(address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
    #[expect(clippy::disallowed_methods, reason = "this is the dialler")]
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok((stream, address))
}
