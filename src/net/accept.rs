//! The accept loop of a small service.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// How long to wait after a socket fails for want of descriptors or memory.
pub(super) const BACK_OFF: Duration = Duration::from_millis(50);

/// Serves up to `most` connections at once, in the calling task, and never ends. Others wait in the listener's
/// queue. How a connection ends is of no concern to the rest, so its outcome is dropped.
pub async fn serve_each<Stream, Peer, Accepting, Serving>(
    accept: impl Fn() -> Accepting,
    most: usize,
    serve: impl Fn(Stream) -> Serving,
) where
    Accepting: Future<Output = io::Result<(Stream, Peer)>>,
    Serving: Future,
{
    let mut open = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = accept(), if open.len() < most => match accepted {
                Ok((stream, _)) => open.push(serve(stream)),
                Err(_) => tokio::time::sleep(BACK_OFF).await,
            },
            Some(_) = open.next() => {}
        }
    }
}
