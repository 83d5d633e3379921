//! HTTP/2 inside an inspected tunnel. Each stream is a client of its own to the pipeline, with its own place in
//! the run's `connections`, its own decision and its own cut.

mod pool;
mod stream;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::watch;

use self::pool::Pool;
use crate::net::Link;
use crate::net::http2::{CONNECTION_WINDOW, STREAM_WINDOW};
use crate::proxy::pipeline::{Client, IdleUpstream, InterceptedTunnel};
use crate::wire::Reason;
use crate::wire::http::MAX_HEAD;

const MAX_STREAMS: u32 = 100;
/// Of streams that are reset before they are taken up, and of those that outgate resets for a fault.
const MAX_RESETS: usize = 32;
const MAX_SEND_BUFFER: usize = 128 << 10;
/// How long a connection that is to close has for what its last streams have left.
const LINGER: Duration = Duration::from_secs(2);

pub(super) async fn serve(
    client: &Client,
    link: Link,
    tunnel: InterceptedTunnel,
    idle: Option<IdleUpstream>,
) {
    let Some(io) = link.into_client_io() else { return };
    let (connection, streams) = (&client.connection, watch::Sender::new(0_usize));
    let shared =
        Arc::new(stream::Shared { tunnel, pool: Pool::new(idle), connection: connection.clone(), streams });
    connection.state.lock().is_multiplexed = true;
    connection.set_judging(false);

    let service = service_fn(|request| stream::start(client, &shared, request));
    let mut builder = Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD as u32).auto_date_header(false);
    builder.max_pending_accept_reset_streams(MAX_RESETS).max_local_error_reset_streams(MAX_RESETS);
    builder
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(MAX_SEND_BUFFER);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(io), service));

    // A connection that breaks concerns only its streams, and each of them records that.
    let outcome =
        connection.switch.unless_cut(pin!(async { Ok::<_, Reason>(serving.as_mut().await.ok()) })).await;
    if let Err(reason) = outcome {
        // In a drain the streams may finish. After any other cut they are cut as well.
        serving.as_mut().graceful_shutdown();
        let mut streams = shared.streams.subscribe();
        let over = async {
            let _ = streams.wait_for(|&open| open == 0 || reason != Reason::Shutdown).await;
            tokio::time::sleep(LINGER).await;
        };
        futures_util::future::select(serving, pin!(over)).await;
    }
}
