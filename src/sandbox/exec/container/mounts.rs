//! `--mount`, and the guards on whatever of outgate's lies inside one.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::files::{Guards, Layout, View, Watch};
use crate::sandbox::exec::held::{NO_SHIELD, Shield};
use crate::sandbox::exec::job::Mount;

impl Mount {
    /// Mounts that show a container what a command without one would see of the user's files, at the same paths.
    pub fn in_place(
        has_working_folder: bool,
        read: &[PathBuf],
        write: &[PathBuf],
    ) -> Result<Vec<Self>, Error> {
        if !has_working_folder && read.is_empty() && write.is_empty() {
            return Ok(Vec::new());
        }
        let folder = std::env::current_dir().context("the working folder cannot be found")?;
        let layout = Layout::of_command(&folder, read, write)?;
        let asked = layout.layers.iter().filter(|(path, _)| layout.is_asked_for(path));
        let mount = |(path, view): (&PathBuf, &View)| Self {
            source: path.clone(),
            destination: path.clone(),
            writable: *view == View::Writable,
            is_home: false,
        };
        Ok(asked.filter(|(path, _)| has_working_folder || **path != folder).map(mount).collect())
    }

    /// The value of Podman's `--volume`.
    pub(super) fn argument(&self) -> OsString {
        // A read-only mount is not recursive, since the mounts below it would stay writable.
        let options = if self.writable { "rw,nosuid,nodev" } else { "ro,nosuid,nodev,bind" };
        [self.source.as_os_str(), self.destination.as_os_str(), options.as_ref()].join(":".as_ref())
    }

    /// Where the host's `path` is in the container.
    fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(self.destination.join(path.strip_prefix(&self.source).ok()?).components().collect())
    }
}

/// The user's mounts, each followed by those that guard something inside it.
pub fn volumes(
    mounts: &[Mount],
    guards: &Guards,
    shield: &mut Shield,
    scratch: &Path,
    watch: &mut Watch,
) -> Result<Vec<Mount>, Error> {
    let home = mounts.iter().find(|mount| mount.is_home).map(|home| home.source.as_path());
    let mut volumes = Vec::new();
    for mount in mounts {
        let mut layout =
            Layout::of_mount(&mount.source, if mount.writable { View::Writable } else { View::ReadOnly });
        layout.kept_home = home.map(PathBuf::from);
        layout.guard(guards, watch)?;
        if mount.writable && !mount.is_home {
            if let Some(home) = home.filter(|home| layout.is_writable(home)) {
                return Err(Error::Usage(format!(
                    "the home {home:?} lies in a writable mount; keep it elsewhere"
                )));
            }
            shield.begin_search(&layout).and_then(|()| shield.protect(&mut layout)).context(NO_SHIELD)?;
        }
        // A mount point can be neither renamed nor removed.
        for pin in std::mem::take(&mut layout.pins) {
            if layout.is_writable(&pin) && !pin.is_symlink() {
                layout.layers.insert(pin, View::Writable);
            }
        }
        // Each entry is a hidden folder, and the one that stands in for it.
        let mut stand_ins: Vec<(PathBuf, PathBuf)> = Vec::new();
        for (path, view) in layout.layers {
            let Some(destination) = mount.inside(&path) else { continue };
            if let Some((hidden, folder)) = stand_ins.iter().find(|(hidden, _)| path.parent() == Some(hidden))
            {
                let entry = folder.join(path.strip_prefix(hidden).unwrap_or(&path));
                add_entry(&entry, &path, &view).context("a temporary file cannot be made")?;
                if matches!(view, View::Link(_)) {
                    continue;
                }
            }
            if path.is_symlink() || path.as_os_str().as_encoded_bytes().contains(&b':') {
                return Err(Error::Unavailable(format!(
                    "Podman cannot mount {path:?}, which is a symbolic link or has a colon in it; name the real file, or move it"
                )));
            }
            let source = match &view {
                View::Hidden(text) => {
                    let source = stand_in(&path, text, scratch.join(volumes.len().to_string()))
                        .context("a temporary file cannot be made")?;
                    stand_ins.push((path, source.clone()));
                    source
                }
                View::Redirected(copy) => copy.into(),
                _ => path,
            };
            volumes.push(Mount { source, destination, writable: view.takes_writes(), is_home: false });
        }
    }
    shield.raise(home).context(NO_SHIELD)?;
    Ok(volumes)
}

/// Where the host's working folder is in the container, if it is.
pub fn working_folder(mounts: &[Mount]) -> Option<PathBuf> {
    let folder = std::env::current_dir().ok()?;
    mounts.iter().find_map(|mount| mount.inside(&folder))
}

/// A stand-in is mounted read-only, so its links and mount points must be in it beforehand.
fn add_entry(entry: &Path, real: &Path, view: &View) -> io::Result<()> {
    match view {
        View::Link(target) => std::os::unix::fs::symlink(target, entry),
        _ if real.is_dir() => fs::create_dir(entry),
        _ => fs::write(entry, ""),
    }
}

/// Makes, at `path`, an empty folder or a file that any of the container's users can read.
fn stand_in(hidden: &Path, text: &str, path: PathBuf) -> io::Result<PathBuf> {
    let mode = if hidden.is_dir() {
        fs::create_dir(&path).map(|()| 0o755)
    } else {
        fs::write(&path, text).map(|()| 0o644)
    };
    fs::set_permissions(&path, Permissions::from_mode(mode?)).map(|()| path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_written_as_for_podman() {
        let parse =
            |text: &str| text.parse::<Mount>().ok().map(|mount| mount.argument().into_string().unwrap());
        assert_eq!(parse("/").as_deref(), Some("/:/:rw,nosuid,nodev"));
        assert_eq!(parse("/.:/work/:ro").as_deref(), Some("/:/work:ro,nosuid,nodev,bind"));
        for text in ["/:work", "/:/work:z", "/no/such/folder:/work", ""] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
