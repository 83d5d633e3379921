//! From folders and guards to a list of mounts. It reads the file system, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::guards::{Guard, Guards, Kind};
use super::paths::{Mounts, Resolved, resolve, same_file, walk};
use super::watch::Watch;
use crate::sandbox::exec::error::{Context, Error};

/// The most entries that a folder may have to be screened, since each one becomes a mount.
const MAX_SCREENED: usize = 400;

/// What the command finds at a path and below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum View {
    ReadOnly,
    Writable,
    /// A new, empty, writable folder.
    Private,
    /// An empty folder, or a file with this text.
    Hidden(String),
}

const NOTHING: View = View::Hidden(String::new());

pub struct Layout {
    /// By real path. Parents sort before their children, which is the order to mount them in.
    pub layers: BTreeMap<PathBuf, View>,
    /// The layers that the user asked for.
    named: Vec<PathBuf>,
    /// Whether the host's files are in sight, where no layer says otherwise.
    shows_host: bool,
}

impl Layout {
    /// The host's files, read-only.
    pub fn of_host() -> Self {
        Self { layers: BTreeMap::new(), named: Vec::new(), shows_host: true }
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
        static OUT_OF_SIGHT: View = NOTHING;
        let base = if self.shows_host { &View::ReadOnly } else { &OUT_OF_SIGHT };
        real.ancestors().find_map(|folder| self.layers.get(folder)).unwrap_or(base)
    }

    /// Adds the layers that the guards need. What only a mount on the file itself protects goes into `watch`.
    pub fn guard(&mut self, guards: &Guards, watch: &mut Watch) -> Result<(), Error> {
        let mounts = Mounts::read().context("/proc/self/mountinfo cannot be read")?;
        // Each would show the host's processes, or take messages for them.
        for point in mounts.of_kind("proc").chain(mounts.of_kind("mqueue")) {
            if !point.starts_with("/proc") && self.is_in_sight(point) && point.is_dir() {
                self.layers.insert(point.into(), NOTHING);
            }
        }

        let (mut steps, mut hidden_files, mut exposed) = (Vec::new(), Vec::new(), BTreeSet::new());
        for guard in &guards.0 {
            let resolved = resolve(&guard.path).context(format_args!("{} {:?}", guard.what, guard.path))?;
            // What lies under /proc is a pipe, such as a shell's `<(…)`, which the command does not inherit.
            if resolved.real.starts_with("/proc") {
                continue;
            }
            steps.extend(resolved.steps.iter().cloned());
            if guard.kind == Kind::Surroundings {
                exposed.extend((*self.view(&resolved.real) == View::Writable).then_some(resolved.real));
                continue;
            }
            for real in self.names_of(guard, &resolved, &mounts)? {
                steps.extend(real.ancestors().map(PathBuf::from));
                if !self.cover(guard, &real)? || matches!(guard.kind, Kind::System | Kind::Running) {
                    continue;
                }
                if guard.kind != Kind::Fixed && real.is_file() {
                    hidden_files.push((&guard.path, real));
                } else {
                    watch.add(&real).context(format_args!("{real:?} cannot be watched"))?;
                }
            }
        }
        for folder in exposed {
            tracing::warn!(
                "the command can write to {folder:?}, from which a credential command could load a module or a \
                 setting outside the sandbox; move the policy and that command out of the writable folders"
            );
        }
        for (written, real) in hidden_files {
            // A new version may also be put beside a link to the old one, as Kubernetes does.
            if let Some(folder) = written.parent().and_then(|folder| folder.canonicalize().ok()) {
                self.screen(&folder);
            }
            if !real.parent().is_some_and(|folder| self.screen(folder)) {
                watch.add(&real).context(format_args!("{real:?} cannot be watched"))?;
            }
        }
        // A mount point can be neither renamed nor removed.
        for step in steps {
            if *self.view(&step) == View::Writable && !self.layers.contains_key(&step) {
                let view = if step.is_symlink() { View::ReadOnly } else { View::Writable };
                self.layers.insert(step, view);
            }
        }
        Ok(())
    }

    fn is_in_sight(&self, real: &Path) -> bool {
        matches!(self.view(real), View::ReadOnly | View::Writable)
    }

    /// Every real path at which the guarded file can be found.
    fn names_of(&self, guard: &Guard, resolved: &Resolved, mounts: &Mounts) -> Result<Vec<PathBuf>, Error> {
        let Guard { path, kind, what } = guard;
        let writable = *self.view(&resolved.real) == View::Writable;
        match kind {
            Kind::Shadowable if writable => {
                return Err(Error::Unavailable(format!(
                    "the command could put its own program at {path:?}, which would then run as {what}; \
                     give the program's full path in the policy"
                )));
            }
            Kind::Secret if !resolved.exists && self.is_in_sight(&resolved.real) => {
                return Err(Error::Unavailable(format!(
                    "{what} {path:?} cannot be found, so it cannot be hidden"
                )));
            }
            _ if !resolved.exists || *kind == Kind::Shadowable => return Ok(Vec::new()),
            _ => {}
        }
        let mut names = vec![resolved.real.clone()];
        if matches!(kind, Kind::Secret | Kind::Fixed | Kind::Hidden) {
            names.extend(self.hard_links(guard, &resolved.real)?);
        }
        let aliases: Vec<_> = names.iter().flat_map(|name| mounts.aliases(name)).collect();
        Ok([names, aliases].concat())
    }

    /// The other names, inside the named folders, of the file at `real` or of a secret folder's files.
    fn hard_links(&self, guard: &Guard, real: &Path) -> Result<Vec<PathBuf>, Error> {
        let is_secret = guard.kind == Kind::Secret;
        if real.is_dir() && !is_secret {
            return Ok(Vec::new());
        }
        let files = |root: &Path| walk(root).flatten().filter(|(_, found)| found.is_file());
        let mut links = Vec::new();
        for (path, file) in files(real).filter(|(_, file)| file.nlink() > 1) {
            let mut names: Vec<_> = (self.named.iter().flat_map(|root| files(root)))
                .filter_map(|(name, other)| same_file(&file, &other).then_some(name))
                .chain([path.clone()])
                .collect();
            names.sort();
            names.dedup();
            if is_secret && self.shows_host && (names.len() as u64) < file.nlink() {
                return Err(Error::Unavailable(format!(
                    "{} {path:?} has another hard link, through which it could be read; give outgate a copy that has none",
                    guard.what
                )));
            }
            links.extend(names);
        }
        Ok(links)
    }

    /// Returns whether a layer was needed.
    fn cover(&mut self, guard: &Guard, real: &Path) -> Result<bool, Error> {
        let is_named = self.named.iter().any(|named| named == real);
        let clash = |problem: &str| {
            let Guard { path, what, .. } = guard;
            Err(Error::Unavailable(format!(
                "{what} {path:?} {problem}; give it a place of its own, such as a subfolder"
            )))
        };
        let view = match &guard.kind {
            Kind::Secret if self.named.iter().any(|named| named.starts_with(real)) => {
                return clash("must be hidden, but the command is to use it or something in it");
            }
            // No mount can cover the root, and every later guard would take its files for hidden.
            Kind::Secret | Kind::Hidden if real.parent().is_none() => return clash("is the root folder"),
            Kind::Store(_) | Kind::System if real.parent().is_none() => return Ok(false),
            Kind::Hidden if is_named => return clash("is also one that the command is to use"),
            Kind::Fixed | Kind::Running if *self.view(real) != View::Writable => return Ok(false),
            Kind::Fixed | Kind::Running if is_named => {
                return clash("must stay unchanged, but the command is to write there");
            }
            Kind::Fixed | Kind::Running => View::ReadOnly,
            _ if is_named || !self.is_in_sight(real) => return Ok(false),
            Kind::Store(text) => View::Hidden(text.clone()),
            _ => NOTHING,
        };
        self.layers.insert(real.into(), view);
        Ok(true)
    }

    /// Replaces a read-only folder by a list of its present entries, so that a hidden file stays hidden when
    /// the host renames a new version over it. Returns whether that is now so.
    fn screen(&mut self, folder: &Path) -> bool {
        if !self.shows_host || folder.parent().is_none() || *self.view(folder) != View::ReadOnly {
            return self.shows_host && *self.view(folder) == NOTHING;
        }
        let entries = folder
            .read_dir()
            .and_then(|entries| entries.take(MAX_SCREENED + 1).collect::<Result<Vec<_>, _>>());
        let Some(entries) = entries.ok().filter(|entries| entries.len() <= MAX_SCREENED) else {
            return false;
        };
        self.layers.insert(folder.into(), NOTHING);
        // One that cannot even be looked at, such as a dead network mount, is left out.
        for entry in entries.into_iter().filter(|entry| entry.path().symlink_metadata().is_ok()) {
            self.layers.entry(entry.path()).or_insert(View::ReadOnly);
        }
        true
    }
}
