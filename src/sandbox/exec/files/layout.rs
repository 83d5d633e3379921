//! What the command finds at each path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The most entries that a folder may have to be frozen, since each one becomes a mount.
pub const MAX_FROZEN: usize = 2000;

/// What the command finds at a path and below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum View {
    ReadOnly,
    Writable,
    /// The host's files. They take writes, which go to the scratch space.
    Overlay,
    /// A new, empty folder in the scratch space.
    Private,
    /// This folder of the host's, writable.
    Kept(OsString),
    /// A writable file with this text, in a private or a kept folder. One that is there already stays.
    File(String),
    /// An empty folder, or a file with this text. Both are read-only.
    Hidden(String),
    /// A symbolic link with this target, in a folder that outgate made.
    Link(OsString),
}

impl View {
    pub const NOTHING: Self = Self::Hidden(String::new());

    pub fn takes_writes(&self) -> bool {
        matches!(self, Self::Writable | Self::Overlay | Self::Private | Self::Kept(_))
    }
}

#[derive(Clone)]
pub struct Layout {
    /// By real path. Parents sort before their children, which is the order to mount them in.
    pub layers: BTreeMap<PathBuf, View>,
    /// The layers that the user asked for.
    pub(super) named: Vec<PathBuf>,
    /// Whether the host's files are in sight, where no layer says otherwise.
    pub(super) shows_host: bool,
    /// The folder of `--home DIR`.
    pub(super) kept_home: Option<PathBuf>,
}

impl Layout {
    /// The host's files, read-only.
    pub fn of_host() -> Self {
        Self { layers: BTreeMap::new(), named: Vec::new(), shows_host: true, kept_home: None }
    }

    /// One folder or file, and nothing else of the host.
    pub fn of_mount(real: &Path, view: View) -> Self {
        let mut layout = Self { shows_host: false, ..Self::of_host() };
        layout.name(real.into(), view);
        layout
    }

    /// Adds a layer that the user asked for.
    pub fn name(&mut self, real: PathBuf, view: View) {
        self.named.push(real.clone());
        self.layers.insert(real, view);
    }

    pub fn view(&self, real: &Path) -> &View {
        static OUT_OF_SIGHT: View = View::NOTHING;
        let base = if self.shows_host { &View::ReadOnly } else { &OUT_OF_SIGHT };
        real.ancestors().find_map(|folder| self.layers.get(folder)).unwrap_or(base)
    }

    pub fn is_in_sight(&self, real: &Path) -> bool {
        matches!(self.view(real), View::ReadOnly | View::Writable | View::Overlay)
    }

    /// Whether the command can change the host's file.
    pub fn is_writable(&self, real: &Path) -> bool {
        *self.view(real) == View::Writable
    }

    /// Replaces a folder by a list of its present entries, so that nothing which the host adds,
    /// renames or repoints in it later is seen. False if it is writable or too large.
    pub fn freeze(&mut self, folder: &Path) -> bool {
        let view = self.view(folder).clone();
        let frozen = match view {
            View::ReadOnly => View::NOTHING,
            View::Overlay => View::Private,
            View::Writable => return false,
            _ => return true,
        };
        let entries: Vec<_> = match folder.read_dir() {
            Ok(entries) => entries.flatten().take(MAX_FROZEN + 1).map(|entry| entry.path()).collect(),
            // A folder that can be crossed but not listed keeps only the layers that it has.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Vec::new(),
            Err(_) => return false,
        };
        if entries.len() > MAX_FROZEN {
            return false;
        }
        self.layers.insert(folder.into(), frozen);
        for entry in entries {
            // One that cannot even be looked at, such as a dead network mount, is left out.
            let Ok(found) = entry.symlink_metadata() else { continue };
            let shown = match (entry.read_link(), self.layers.get(&entry)) {
                // Programs replace their settings by renaming, which a mount on the file would prevent.
                (_, Some(View::Hidden(text))) if view == View::Overlay && found.is_file() => {
                    View::File(text.clone())
                }
                (_, Some(_)) => continue,
                (Ok(target), None) => View::Link(target.into()),
                // A named pipe of the host's must not come to lie in a folder that takes writes.
                _ if view == View::Overlay && !found.is_file() && !found.is_dir() => continue,
                _ => view.clone(),
            };
            self.layers.insert(entry, shown);
        }
        true
    }
}
