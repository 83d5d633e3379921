//! Moving bytes that need not be looked at, once the hellos of a TLS handshake have passed.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::ready;

use futures_util::future::{Either, select};
use parking_lot::Mutex;

use super::Upstream;
use super::link::{Link, Meter, Reader, Writer, at_most, with_scratch};
use crate::wire::Reason;
use crate::wire::handshake::{Passes, Watch};

/// One direction's way to show its bytes to the [`Watch`].
type Show = fn(&mut Watch, &[u8]) -> Result<Passes, Reason>;

/// Relays both ways until both have ended. The end of one direction is passed on, and the other runs on.
pub async fn relay(
    client: &mut Link,
    origin: &mut Upstream,
    meter: &dyn Meter,
    watch: &Mutex<Watch>,
) -> Result<(), Reason> {
    if origin.forwarding().is_some() {
        // The client would be speaking to the parent proxy itself.
        return Err(Reason::InternalError);
    }
    let (mut from_client, mut to_client) = client.split();
    let (mut from_origin, mut to_origin) = origin.split(meter);
    let broken_origin = from_origin.broken();
    let one_ended = AtomicBool::new(false);
    let up = pin!(one_way(&mut from_client, &mut to_origin, watch, Watch::client_sent, &one_ended));
    let down = pin!(one_way(&mut from_origin, &mut to_client, watch, Watch::origin_sent, &one_ended));
    match select(up, down).await {
        // An origin may answer and then reset. Its answer is still the client's.
        Either::Left((Err(reason), down)) if reason == broken_origin => down.await.and(Err(reason)),
        Either::Left((up, down)) => {
            up?;
            meter.client_ended();
            down.await
        }
        Either::Right((down, up)) => {
            down?;
            up.await
        }
    }
}

/// Moves `length` bytes, or with `None` all until the end of the stream, starting with the unread ones.
pub async fn pump(from: &mut Reader<'_>, to: &mut Writer<'_>, length: Option<u64>) -> Result<(), Reason> {
    let mut left = length.unwrap_or(u64::MAX);
    let unread = at_most(from.unread().len(), left);
    to.send(&from.unread()[..unread]).await?;
    from.consume(unread);
    left -= unread as u64;
    if left > 0 {
        drop(from.take_unread());
    }
    while left > 0 {
        let copied = copy_once(from, to, left).await?;
        if copied == 0 {
            return if length.is_some() { Err(from.broken()) } else { Ok(()) };
        }
        left -= copied as u64;
        #[cfg(target_os = "linux")]
        if copied >= super::splice::BUSY {
            // Boxed, so that an idle tunnel has no room set aside for it.
            left -= Box::pin(super::splice::while_busy(from, to, left)).await?;
        }
    }
    Ok(())
}

async fn one_way(
    from: &mut Reader<'_>,
    to: &mut Writer<'_>,
    watch: &Mutex<Watch>,
    show: Show,
    one_ended: &AtomicBool,
) -> Result<(), Reason> {
    if while_watched(from, to, watch, show).await? {
        pump(from, to, None).await?;
    }
    // The close that follows the second end tells the peer, and saves a system call.
    if !one_ended.swap(true, Ordering::Relaxed) {
        // This fails only if the peer has left.
        let _ = to.finish().await;
    }
    Ok(())
}

/// Sends only what the watch passes, until it passes everything. False if the stream has ended before that.
async fn while_watched(
    from: &mut Reader<'_>,
    to: &mut Writer<'_>,
    watch: &Mutex<Watch>,
    show: Show,
) -> Result<bool, Reason> {
    loop {
        let Passes::First(len) = show(&mut watch.lock(), from.unread())? else { return Ok(true) };
        to.send(&from.unread()[..len]).await?;
        from.consume(len);
        if from.unread().is_empty() {
            // A tunnel may wait here for long, and must hold no buffer meanwhile.
            drop(from.take_unread());
        }
        if !from.fill().await? {
            // What is held back is part of a hello, which was never checked.
            drop(from.take_unread());
            return Ok(false);
        }
    }
}

/// One read, and the writing of it. Memory is taken only for what the receiver cannot take at once.
///
/// An idle tunnel waits here, twice, so this is one small state and not a nest of futures.
fn copy_once(
    from: &mut Reader<'_>,
    to: &mut Writer<'_>,
    limit: u64,
) -> impl Future<Output = Result<usize, Reason>> {
    let mut len = 0;
    let mut stalled = None::<Vec<u8>>;
    poll_fn(move |cx| {
        with_scratch(|scratch| {
            if stalled.is_none() {
                let room = at_most(scratch.len(), limit);
                len = ready!(from.poll_read(cx, &mut scratch[..room]))?;
            }
            let mut rest = stalled.as_deref().unwrap_or(&scratch[..len]);
            let sent = to.poll_send(cx, &mut rest)?;
            if sent.is_pending() {
                stalled = Some(rest.to_vec());
            }
            sent.map(|()| Ok(len))
        })
    })
}

/// Closes the pipes that no tunnel is using.
pub fn release_idle_pipes() {
    #[cfg(target_os = "linux")]
    super::splice::release_idle_pipes();
}
