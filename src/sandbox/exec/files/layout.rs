//! What the command finds at each path.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::links::{Resolved, resolve};

/// The most entries that a folder may have to be frozen, since each one becomes a mount.
pub const MAX_FROZEN: usize = 2000;

/// What the command finds at a path and below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum View {
    ReadOnly,
    Writable,
    /// A new, empty folder in the scratch space.
    Private,
    /// This other file or folder of the host's, writable.
    Redirected(OsString),
    /// A writable file with this text, in a folder of the sandbox's own. One that is there already stays.
    File(String),
    /// This is like `File`, but replaces a file that is there.
    FreshFile(String),
    /// An empty folder, or a file with this text. Both are read-only.
    Hidden(String),
    /// A symbolic link with this target, in a folder that outgate made.
    Link(OsString),
    /// The sandbox's own `/proc`.
    Processes,
}

impl View {
    pub const NOTHING: Self = Self::Hidden(String::new());

    pub fn takes_writes(&self) -> bool {
        matches!(self, Self::Writable | Self::Private | Self::Redirected(_) | Self::Processes)
    }
}

/// Whatever no layer shows is absent.
#[derive(Clone, Default)]
pub struct Layout {
    /// The layers are keyed by real path. Parents sort before their children, which is the order to mount
    /// them in.
    pub layers: BTreeMap<PathBuf, View>,
    /// What lies in a writable folder, and can be neither renamed nor removed.
    pub pins: BTreeSet<PathBuf>,
    /// The layers that the user asked for.
    pub(super) named: Vec<PathBuf>,
    /// Whether this is one mount of a container, and not the whole view of a command.
    pub(super) is_one_mount: bool,
    /// The folder that keeps the home between runs.
    pub kept_home: Option<PathBuf>,
}

impl Layout {
    /// Makes a layout that shows one folder or file, and nothing else of the host.
    pub fn of_mount(real: &Path, view: View) -> Self {
        let mut layout = Self { is_one_mount: true, ..Self::default() };
        layout.name(real.into(), view);
        layout
    }

    /// Adds a layer that the user asked for.
    pub fn name(&mut self, real: PathBuf, view: View) {
        self.named.push(real.clone());
        self.layers.insert(real, view);
    }

    pub fn is_asked_for(&self, real: &Path) -> bool {
        self.named.iter().any(|named| named == real)
    }

    /// Whether the user asked for `real`, or for a folder that holds it.
    pub fn is_named(&self, real: &Path) -> bool {
        self.named.iter().any(|named| real.starts_with(named))
    }

    pub fn view(&self, real: &Path) -> &View {
        static OUT_OF_SIGHT: View = View::NOTHING;
        real.ancestors().find_map(|folder| self.layers.get(folder)).unwrap_or(&OUT_OF_SIGHT)
    }

    pub fn is_in_sight(&self, real: &Path) -> bool {
        matches!(self.view(real), View::ReadOnly | View::Writable)
    }

    /// Whether the command can change the host's file.
    pub fn is_writable(&self, real: &Path) -> bool {
        *self.view(real) == View::Writable
    }

    /// The outermost of the host's folders and files that the command can change.
    pub fn writable_roots(&self) -> Vec<PathBuf> {
        let writable = self.layers.iter().filter(|(_, view)| **view == View::Writable).map(|(path, _)| path);
        writable
            .filter(|path| !path.parent().is_some_and(|parent| self.is_writable(parent)))
            .cloned()
            .collect()
    }

    /// Shows what the absolute `path` leads to, read-only, unless it has a view already.
    pub fn show(&mut self, path: &Path) {
        let Some(found) = resolve(path).ok().filter(|found| found.exists) else { return };
        self.show_links(&found);
        if !self.is_in_sight(&found.real) {
            self.layers.entry(found.real).or_insert(View::ReadOnly);
        }
    }

    /// Makes the path that was resolved lead to the same place in the sandbox.
    pub fn show_links(&mut self, found: &Resolved) {
        for link in &found.links {
            if !self.is_in_sight(&link.path)
                && !link.path.starts_with("/proc")
                && let Ok(target) = link.path.read_link()
            {
                self.layers.entry(link.path.clone()).or_insert(View::Link(target.into()));
            }
        }
    }

    /// Keeps `real`, and every folder above it, in its place.
    pub fn pin(&mut self, real: &Path) {
        for step in real.ancestors() {
            if self.is_writable(step) && !self.layers.contains_key(step) {
                self.pins.insert(step.into());
            }
        }
    }

    /// Replaces a folder by a list of its present entries, so that nothing which the host adds,
    /// renames or repoints in it later is seen. False if it is writable or too large.
    pub fn freeze(&mut self, folder: &Path) -> bool {
        match self.view(folder) {
            View::ReadOnly => {}
            View::Writable => return false,
            _ => return true,
        }
        let entries: Vec<_> = match folder.read_dir() {
            Ok(entries) => entries.flatten().take(MAX_FROZEN + 1).map(|entry| entry.path()).collect(),
            // A folder that can be crossed but not listed keeps only the layers that it has.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Vec::new(),
            Err(_) => return false,
        };
        if entries.len() > MAX_FROZEN {
            return false;
        }
        self.layers.insert(folder.into(), View::NOTHING);
        // One that cannot even be looked at, such as a dead network mount, is left out.
        for entry in entries.into_iter().filter(|entry| entry.symlink_metadata().is_ok()) {
            let view = entry.read_link().map_or(View::ReadOnly, |target| View::Link(target.into()));
            self.layers.entry(entry).or_insert(view);
        }
        true
    }
}
