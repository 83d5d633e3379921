//! The command's home folder.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::guards::make_folder;
use super::layout::{Layout, View};
use super::paths::{Mounts, entries, resolve};
use super::toolchains;
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::job::Home;
use crate::sandbox::exec::settings::Settings;

impl Layout {
    /// Returns where it is: the user's own path if there is one, or else `spare`.
    pub fn add_home(
        &mut self,
        kind: &Home,
        program: Option<&Path>,
        spare: &Path,
        settings: &Settings,
    ) -> Result<PathBuf, Error> {
        let own = env::home_dir().and_then(|home| home.canonicalize().ok());
        let own = own.filter(|home| home.is_dir() && home.parent().is_some() && !home.starts_with("/dev"));
        let place = own.clone().unwrap_or_else(|| spare.into());
        let is_settled = self.layers.contains_key(&place) || self.is_writable(&place);
        let view = match kind {
            Home::Overlay if is_settled => return Ok(place),
            Home::Overlay if own.is_some() => {
                self.layers.insert(place.clone(), View::Overlay);
                return Ok(place);
            }
            _ if self.named.contains(&place) => {
                return Err(Error::Usage(format!(
                    "--home would cover {place:?}, which the command is to use; work in a subfolder of it, and \
                     name only what is needed with --read or --write"
                )));
            }
            Home::Overlay | Home::Private => View::Private,
            Home::Kept(folder) => View::Kept(self.kept_home(folder, &place)?.into()),
        };
        self.layers.insert(place.clone(), view);

        for (path, view) in toolchains::inside(&place, program) {
            if !self.is_in_sight(&path) {
                self.layers.entry(path).or_insert(view);
            }
        }
        for (name, text) in &settings.files {
            let path = place.join(name);
            if !self.is_in_sight(&path) {
                self.layers.insert(path, View::File(text.clone()));
            }
        }
        Ok(place)
    }

    /// The folders to mount an overlay on, so that each [`View::Overlay`] layer at or below `folder` is a part
    /// of one. The kernel refuses a folder that has mounts below it, so such a one is taken apart.
    pub fn overlays(&mut self, folder: &Path, mounts: &Mounts) -> Vec<PathBuf> {
        let mut below = self.layers.iter().filter(|(path, _)| path.starts_with(folder));
        if !below.any(|(_, view)| *view == View::Overlay) || !folder.is_dir() {
            return Vec::new();
        }
        if !mounts.has_any_below(folder) || !self.freeze(folder) {
            return vec![folder.into()];
        }
        entries(folder).flat_map(|entry| self.overlays(&entry, mounts)).collect()
    }

    /// Makes `folder` if it is missing, and returns its real path.
    fn kept_home(&mut self, folder: &Path, place: &Path) -> Result<PathBuf, Error> {
        let problem = |problem: &str| Err(Error::Usage(format!("--home {folder:?} {problem}")));
        let cannot = || format!("--home {folder:?} cannot be used");
        let path = std::path::absolute(folder).and_then(|path| resolve(&path)).context(cannot())?;
        if path.links.iter().any(|link| self.is_writable(&link.path)) {
            return problem(
                "leads through a link that an earlier command could have made; give its real path",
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
