//! The control socket, which only its owner can open. The proxy dials TCP only, so it cannot lead here.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use socket2::{Domain, SockAddr, Type};

/// A socket that listens. Its file is removed on drop.
pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

/// A name for a socket's file that fits in an address, which holds about a hundred bytes.
pub(super) struct ShortPath {
    path: PathBuf,
    /// The folder that `path` names by its descriptor.
    _folder: Option<File>,
}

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
    pub fn bind(path: &Path) -> Result<Self, SocketError> {
        let failed = |error| SocketError::Io(path.to_owned(), error);
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                return Err(SocketError::Occupied(path.to_owned()));
            }
            Ok(_) if is_listening(path).map_err(failed)? => return Err(SocketError::InUse(path.to_owned())),
            Ok(_) => fs::remove_file(path).map_err(failed)?,
            Err(_) => {}
        }
        listen(path).map(|listener| Self { path: path.to_owned(), listener }).map_err(failed)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the socket as a tokio listener, and so must be called on the runtime.
    pub(in crate::server) fn listener(&self) -> io::Result<tokio::net::UnixListener> {
        self.listener.try_clone()?.try_into()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // If this fails, the next start removes the file.
        let _ = fs::remove_file(&self.path);
    }
}

impl ShortPath {
    pub fn to(path: &Path) -> io::Result<Self> {
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if cfg!(target_os = "linux") && SockAddr::unix(path).is_err() => {
                let folder = File::open(folder)?;
                let path = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
                Ok(Self { path, _folder: Some(folder) })
            }
            _ => Ok(Self { path: path.to_owned(), _folder: None }),
        }
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// Returns false for a socket that its process has left behind. It does not wait for one that is busy.
pub(super) fn is_listening(path: &Path) -> io::Result<bool> {
    let socket = new_socket()?;
    let short = ShortPath::to(path)?;
    match rustix::net::connect(&socket, &SocketAddrUnix::new(short.as_ref())?) {
        Ok(()) | Err(Errno::AGAIN) => Ok(true),
        Err(Errno::CONNREFUSED) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Nobody can connect before `listen`, so the mode is in place in time.
fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let socket = new_socket()?;
    let short = ShortPath::to(path)?;
    socket.bind(&SockAddr::unix(&short)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(1024)?;
    Ok(socket.into())
}

fn new_socket() -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}
