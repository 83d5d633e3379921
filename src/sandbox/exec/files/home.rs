//! The command's home folder.

use std::path::{Path, PathBuf};
use std::{env, fs};

use uzers::os::unix::UserExt;

use super::layout::{Layout, View};
use super::paths::make_folder;
use crate::config::links::resolve;
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::job::Home;

/// The real paths of `HOME` and of the account's home, which differ under `sudo` and in some CI systems.
pub fn users_homes() -> impl Iterator<Item = PathBuf> {
    let account = uzers::get_user_by_uid(rustix::process::geteuid().as_raw());
    let homes = env::home_dir().into_iter().chain(account.map(|user| user.home_dir().to_owned()));
    homes.filter_map(|home| home.canonicalize().ok())
}

impl Layout {
    /// Returns where it is: the user's own path if there is one, or else `spare`. `kind` is `None` by default.
    pub fn add_home(&mut self, kind: Option<&Home>, spare: &Path) -> Result<PathBuf, Error> {
        let own = env::home_dir().filter(|home| home.is_absolute()).and_then(|home| resolve(&home).ok());
        let own = own.filter(|home| {
            home.exists
                && home.real.is_dir()
                && home.real.parent().is_some()
                && !home.real.starts_with("/dev")
        });
        if let Some(own) = &own {
            self.show_links(own);
        }
        let place = own.map_or_else(|| spare.into(), |own| own.real);
        let is_named = self.named.contains(&place);
        let view = match kind {
            None if is_named || self.is_writable(&place) => return Ok(place),
            _ if is_named => {
                return Err(Error::Usage(format!(
                    "--home would cover {place:?}, which the command is to use; work in a subfolder of it, and \
                     name only what is needed with --read or --write"
                )));
            }
            None | Some(Home::Private) => View::Private,
            Some(Home::Kept(folder)) => View::Redirected(self.keep_home(folder, &place)?.into()),
        };
        self.layers.insert(place.clone(), view);
        Ok(place)
    }

    /// Does nothing where the command sees the host's own file.
    pub fn add_to_home(&mut self, path: PathBuf, file: View) {
        if matches!(self.view(&path), View::Private | View::Redirected(_)) {
            self.layers.entry(path).or_insert(file);
        }
    }

    /// Makes `folder` if it is missing, and returns its real path.
    fn keep_home(&mut self, folder: &Path, place: &Path) -> Result<PathBuf, Error> {
        let problem = |problem: &str| Err(Error::Usage(format!("--home {folder:?} {problem}")));
        let cannot = || format!("--home {folder:?} cannot be used");
        let path = std::path::absolute(folder).and_then(|path| resolve(&path)).context(cannot())?;
        if path.links.iter().any(|link| self.is_writable(&link.path)) {
            return problem(
                "leads through a link that an earlier command could have made; give its real path",
            );
        }
        // Your git would enter a repository there, and the rest of the folder is searched for such things.
        if self.is_writable(&path.real) {
            return problem(
                "lies in a folder that the command can write to; keep it elsewhere, as `--home project` does",
            );
        }
        make_folder(folder, 0o700)?;
        let real = fs::canonicalize(folder).context(cannot())?;
        if place.starts_with(&real) || ["/proc", "/sys", "/dev"].iter().any(|kernel| real.starts_with(kernel))
        {
            return problem("must be a folder for the sandbox alone; to write to your own home, use --write");
        }
        self.kept_home = Some(real.clone());
        Ok(real)
    }
}
