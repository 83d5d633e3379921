//! What outgate remembers of a user's sandboxes, so that none of them writes the policy of the next.
//!
//! Below `$XDG_STATE_HOME/outgate/sandboxes/1`, where 1 is the format's version:
//!
//! | Folder | Holds |
//! |---|---|
//! | `periods` | For each folder, when sandboxes could write to it |
//! | `policies` | For each policy or list, the text that was last obeyed |
//! | `held` | For each run, the changes that wait for a review |
//! | `registries` | For each set of settings, the hosts that the package managers were seen to use |
//! | `scans` | For each folder, an index of its subfolders. It is only a cache. |

mod periods;
mod policies;
mod stored;

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::Access;

pub use periods::Period;
pub use policies::{Doubted, Unaccepted};
pub use stored::{StoredPath, name_for, write_whole};

use super::folders;
use super::links::resolve;

const IN_LOG_FOLDER: &str = "sandboxes/1";

/// While a run's folder below `held` has this file, the run lives or has yet to be settled.
pub const JOURNAL: &str = "journal.json";

#[derive(Clone, Debug)]
pub struct Ledger {
    folder: PathBuf,
}

impl Ledger {
    /// The user's, or for a user without a home the one in the `log` folder.
    pub fn find(log: Option<&Path>) -> Option<Self> {
        let is_usable = |state: &PathBuf| {
            let has_home =
                env::var_os("XDG_STATE_HOME").is_some() || env::home_dir().is_some_and(|home| home.is_dir());
            let nearest = state.ancestors().find(|folder| folder.exists());
            has_home && nearest.is_some_and(|folder| rustix::fs::access(folder, Access::WRITE_OK).is_ok())
        };
        let folder = folders::state().filter(is_usable).or_else(|| std::path::absolute(log?).ok())?;
        Some(Self { folder: folder.join(IN_LOG_FOLDER) })
    }

    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Fails if a sandbox may have written `file`, unless the user has accepted what it holds now.
    pub fn check(&self, file: &Path, content: &[u8]) -> Result<(), Unaccepted> {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.into());
        let Ok(found) = resolve(&file) else { return Ok(()) };
        let is_accepted =
            || policies::accepted(&self.folder, &file).is_some_and(|accepted| accepted == content);
        if !periods::has_any(&self.folder, &found) || is_accepted() {
            return Ok(());
        }
        let Some(Period { run, .. }) = periods::writer(&self.folder, &found, true) else { return Ok(()) };
        // Without the note, `review` does not list the file, and it is refused all the same.
        let _ = policies::doubt(&self.folder, &file, &run);
        Err(Unaccepted { run })
    }

    pub fn may_have_written(&self, absolute: &Path) -> bool {
        resolve(absolute).is_ok_and(|found| periods::writer(&self.folder, &found, true).is_some())
    }

    pub fn was_ever_writable(&self, absolute: &Path) -> bool {
        resolve(absolute).is_ok_and(|found| periods::has_any(&self.folder, &found))
    }

    /// Whether a sandbox that still runs may have written `real`.
    pub fn may_be_of_live_run(&self, real: &Path) -> bool {
        // Reading a folder's periods takes a while, and nearly always no other run lives.
        let mut runs = self.folder.join("held").read_dir().into_iter().flatten().flatten();
        runs.any(|run| run.path().join(JOURNAL).exists())
            && periods::writers_of(&self.folder, real).iter().any(|period| period.end.is_none())
    }

    /// The run that may have made a symbolic link on the way to `file`.
    pub fn maker_of_link(&self, file: &Path) -> Option<String> {
        let found = resolve(&std::path::absolute(file).ok()?).ok()?;
        Some(periods::writer(&self.folder, &found, false)?.run)
    }

    /// Notes that `file` is a policy or a list, and that the user stands by this content.
    pub fn accept(&self, file: &Path, content: &[u8]) -> io::Result<()> {
        policies::accept(&self.folder, &std::path::absolute(file)?, content)
    }

    pub fn accepted(&self, file: &Path) -> Option<Vec<u8>> {
        policies::accepted(&self.folder, file)
    }

    /// Puts back the text that was last obeyed, in place of whatever lies at `file`.
    pub fn restore(&self, file: &Path) -> io::Result<()> {
        let no_text =
            || io::Error::other("outgate has no earlier version of it; edit it or remove it yourself");
        write_whole(file, &self.accepted(file).ok_or_else(no_text)?)
    }

    /// The policies and lists that outgate has used or written, and that still exist.
    pub fn policies(&self) -> Vec<PathBuf> {
        policies::known(&self.folder)
    }

    /// The files that were refused, and have not been accepted or rewritten since.
    pub fn doubted(&self) -> Vec<Doubted> {
        let is_refused = |doubted: &Doubted| {
            let content = fs::metadata(&*doubted.path).and_then(|_| policies::content_of(&doubted.path));
            content.is_ok_and(|content| self.check(&doubted.path, &content).is_err())
        };
        policies::doubted(&self.folder).into_iter().filter(is_refused).collect()
    }

    /// What [`Self::check`] and [`Self::accept`] take for the content of a file that is not a policy or a list.
    pub fn content_of(file: &Path) -> io::Result<Vec<u8>> {
        policies::content_of(file)
    }
}
