//! Accepting the clients of a control socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::routes::Api;
use crate::audit::Actor;
use crate::server::http;
use crate::server::listeners::BACK_OFF;

/// Further clients wait in the backlog.
const MAX_CONNECTIONS: usize = 128;
/// This many descriptors are held back, and released when the process runs out. They are enough to accept a
/// request and to store what it changes.
const SPARE_DESCRIPTORS: usize = 4;

pub async fn serve(listener: UnixListener, api: Arc<Api>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut spare: Vec<OwnedFd> = Vec::new();
    while let Ok(place) = places.clone().acquire_owned().await {
        if places.available_permits() + 1 == MAX_CONNECTIONS {
            spare.extend(
                (spare.len()..SPARE_DESCRIPTORS).map_while(|_| listener.as_fd().try_clone_to_owned().ok()),
            );
        }
        let mut accepted = listener.accept().await;
        if accepted.as_ref().is_err_and(crate::net::is_out_of_descriptors) {
            spare.clear();
            accepted = listener.accept().await;
        }
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(BACK_OFF).await;
            continue;
        };
        let api = api.clone();
        tokio::spawn(async move {
            if let Ok(by) = peer(&stream).await {
                let answer = |request| api.clone().answer(by.clone(), request);
                http::serve_connection(stream, answer).await;
            }
            drop(place);
        });
    }
}

/// The user at the other end, as the kernel tells it.
async fn peer(stream: &UnixStream) -> io::Result<Actor> {
    let uid = stream.peer_cred()?.uid();
    // This runs on a thread, since the system may ask a directory server for the user's name.
    Ok(tokio::task::spawn_blocking(move || Actor::of_user(uid)).await?)
}
