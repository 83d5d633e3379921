//! The folder in which each of a user's `exec`s has a control socket, so that commands can find them.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use super::socket::{self, Socket, SocketError};

const EXTENSION: &str = "sock";

pub struct RuntimeFolder(PathBuf);

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("the folder of control sockets, {}, cannot be used: {}; set XDG_RUNTIME_DIR to a folder of your own", .0.display(), .1)]
    Folder(PathBuf, io::Error),
    #[error(transparent)]
    Socket(#[from] SocketError),
}

impl RuntimeFolder {
    /// Chooses the user's folder. `XDG_RUNTIME_DIR` counts only if the user owns it, since `su` hands on
    /// another user's, and cron sets none.
    pub fn of_user() -> Self {
        let is_own = |folder: &PathBuf| {
            folder.is_absolute()
                && folder.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user())
        };
        match env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(is_own) {
            Some(folder) => Self(folder.join("outgate")),
            None => Self(format!("/tmp/outgate-{}", user()).into()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn create(&self) -> Result<(), DiscoveryError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.and_then(|()| self.check()).map_err(|error| self.unusable(error))
    }

    /// Adds a socket, and removes those that killed processes have left.
    pub fn add_socket(&self) -> Result<Socket, DiscoveryError> {
        // Under this lock no socket is seen between being made and listening, when it would look abandoned.
        let folder = File::open(&self.0).and_then(|folder| folder.lock().map(|()| folder));
        let _lock = folder.map_err(|error| self.unusable(error))?;
        for abandoned in self.sockets()?.iter().filter(|path| socket::is_listening(path).is_ok_and(|is| !is))
        {
            // A socket that cannot be removed does no harm, since commands pass over it.
            let _ = fs::remove_file(abandoned);
        }
        // A run's id can be longer than a socket's whole path, and two runs may share one.
        let name = crate::audit::random::<6>();
        Ok(Socket::bind(&self.0.join(hex::encode(name)).with_extension(EXTENSION))?)
    }

    /// Every socket in the folder, whether or not its process lives.
    pub fn sockets(&self) -> Result<Vec<PathBuf>, DiscoveryError> {
        let entries = match self.check().and_then(|()| self.0.read_dir()) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(self.unusable(error)),
        };
        let paths = entries.flatten().map(|entry| entry.path());
        let mut sockets: Vec<_> = paths.filter(|path| path.extension() == Some(EXTENSION.as_ref())).collect();
        sockets.sort();
        Ok(sockets)
    }

    /// Checks that only the user can write to the folder, since whoever can could pose as a run.
    fn check(&self) -> io::Result<()> {
        let found = self.0.symlink_metadata()?;
        let is_private = found.is_dir() && found.uid() == user() && found.mode() & 0o022 == 0;
        if is_private {
            Ok(())
        } else {
            Err(io::Error::other("it is not a folder that only you can write to"))
        }
    }

    fn unusable(&self, error: io::Error) -> DiscoveryError {
        DiscoveryError::Folder(self.0.clone(), error)
    }
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}
