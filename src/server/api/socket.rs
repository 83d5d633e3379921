//! The control socket, which only its owner can open. The proxy dials TCP only, so it cannot lead here.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use socket2::{Domain, SockAddr, Type};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::routes;
use crate::audit::Actor;
use crate::server::http;
use crate::server::listeners::BACK_OFF;
use crate::server::reload::Reloader;

/// Further clients wait in the backlog.
const MAX_CONNECTIONS: usize = 128;
/// Held so that they can be given up: enough to accept a request and to store what it changes.
const SPARE_DESCRIPTORS: usize = 4;

/// The socket's file, which is removed on drop.
pub struct Socket(PathBuf);

#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("another process answers on the control socket {}; stop it, or choose another path", .0.display())]
    InUse(PathBuf),
    #[error("{} is not a socket, so it is left as it is; choose another path for `control`", .0.display())]
    Occupied(PathBuf),
    #[error("cannot make the control socket {}: {}; choose a short path in a folder that this user can write", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

impl Socket {
    pub fn bind(path: &Path) -> Result<(Self, UnixListener), SocketError> {
        let failed = |error| SocketError::Io(path.to_owned(), error);
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                return Err(SocketError::Occupied(path.to_owned()));
            }
            Ok(_) => match std::os::unix::net::UnixStream::connect(path) {
                Ok(_) => return Err(SocketError::InUse(path.to_owned())),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    fs::remove_file(path).map_err(failed)?
                }
                Err(error) => return Err(failed(error)),
            },
            Err(_) => {}
        }
        listen(path).map(|listener| (Self(path.to_owned()), listener)).map_err(failed)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // If this fails, the next start removes the file.
        let _ = fs::remove_file(&self.0);
    }
}

pub async fn serve(listener: UnixListener, reloader: Arc<Reloader>) {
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
        let reloader = reloader.clone();
        tokio::spawn(async move {
            if let Ok(by) = peer(&stream).await {
                let answer = |request| routes::answer(reloader.clone(), by.clone(), request);
                http::serve_connection(stream, answer).await;
            }
            drop(place);
        });
    }
}

/// The user at the other end, as the kernel tells it.
async fn peer(stream: &UnixStream) -> io::Result<Actor> {
    let uid = stream.peer_cred()?.uid();
    // The system may ask a directory server for the name.
    let user = tokio::task::spawn_blocking(move || uzers::get_user_by_uid(uid)).await?;
    Ok(Actor::named(&user.map_or_else(|| format!("uid {uid}"), |user| user.name().to_string_lossy().into())))
}

/// Nobody can connect before `listen`, so the mode is in place in time.
fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(1024)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket.into())
}
