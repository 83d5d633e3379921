//! The working folder, and what `--read` and `--write` name.

use std::path::{Path, PathBuf};

use super::home::users_homes;
use super::layout::{Layout, View};
use crate::config::links::{Resolved, resolve};
use crate::sandbox::exec::error::Error;

/// The first that is still private holds the caches.
pub const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

impl Layout {
    /// The system's folders, private temporary ones, and what the user named. `folder` is the working folder.
    pub fn of_command(folder: &Path, read: &[PathBuf], write: &[PathBuf]) -> Result<Self, Error> {
        let read = read.iter().map(|path| find(&folder.join(path))).collect::<Result<Vec<_>, _>>()?;
        let write = write.iter().map(|path| find(&folder.join(path))).collect::<Result<Vec<_>, _>>()?;
        let folder = find(folder)?.real;
        let is_read = read.iter().any(|found| found.real == folder);
        if !is_read && !write.iter().any(|found| found.real == folder) {
            refuse_home(&folder)?;
        }

        let mut layout = Self::default();
        for folder in TEMPORARY.map(Path::new) {
            if folder.canonicalize().is_ok_and(|real| real == folder) {
                layout.layers.insert(folder.into(), View::Private);
            }
        }
        layout.name(folder.clone(), View::Writable);
        for found in &read {
            layout.name(found.real.clone(), View::ReadOnly);
        }
        for found in &write {
            layout.name(found.real.clone(), View::Writable);
        }
        layout.add_system();
        for found in read.iter().chain(&write) {
            layout.refuse_planted_link(found, &folder)?;
            layout.show_links(found);
        }
        Ok(layout)
    }

    /// A link in the working folder or a writable one is the project's or an earlier command's, and could lead anywhere.
    fn refuse_planted_link(&self, found: &Resolved, folder: &Path) -> Result<(), Error> {
        match found.links.iter().find(|link| link.path.starts_with(folder) || self.is_writable(&link.path)) {
            Some(link) => Err(Error::Usage(planted(&link.path, &found.real))),
            None => Ok(()),
        }
    }
}

/// What to say of a `path` that leads to `real` through a link that cannot be trusted.
pub fn planted(path: &Path, real: &Path) -> String {
    format!(
        "{path:?} leads through a link that an earlier command could have made; if you mean to share {real:?}, name that"
    )
}

fn refuse_home(folder: &Path) -> Result<(), Error> {
    let Some(home) = users_homes().find(|home| home.starts_with(folder)) else { return Ok(()) };
    let relation = if home == folder { "is" } else { "holds" };
    Err(Error::Usage(format!(
        "the working folder {folder:?} {relation} your home folder, so the command could read and change all your \
         files; start it in a project's subfolder, or give `--write .` if you mean that"
    )))
}

fn find(path: &Path) -> Result<Resolved, Error> {
    let found = path.metadata().and_then(|_| resolve(path));
    let found = found.map_err(|error| Error::Usage(format!("{path:?} cannot be shared: {error}")))?;
    let real = &found.real;
    if real.starts_with("/proc") || real.starts_with("/sys") || real == Path::new("/dev") {
        return Err(Error::Unavailable(format!(
            "{real:?} is the kernel's, and sharing it would open the host; use another folder"
        )));
    }
    Ok(found)
}
