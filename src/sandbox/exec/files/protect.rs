//! From guards to the layers that they need. It reads the file system, and changes nothing.
//!
//! A mount on a file lasts only until the host replaces that file, and does not cover the new version while
//! it is being written under another name. So every folder on the way to a secret is frozen as well.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git::Repository;
use super::guards::{Guard, Guards, Kind};
use super::layout::{Layout, MAX_FROZEN, View};
use super::paths::{Mounts, same_file, walk};
use super::versions::other_versions;
use super::watch::Watch;
use crate::config::links::{Resolved, resolve};
use crate::sandbox::exec::error::{Context, Error};

impl Layout {
    /// Adds the layers that the guards need. What the host could still undo goes into `watch`.
    pub fn guard(&mut self, guards: &Guards, watch: &mut Watch) -> Result<(), Error> {
        let mounts = Mounts::read()?;
        // Each would show the host's processes, or take messages for them.
        for point in mounts.of_kind("proc").chain(mounts.of_kind("mqueue")) {
            if !point.starts_with("/proc") && self.is_in_sight(point) && point.is_dir() {
                self.layers.insert(point.into(), View::NOTHING);
            }
        }

        let mut steps = Vec::new();
        let mut covered = Vec::new();
        let mut secrets = Vec::new();
        let mut surroundings = Vec::new();
        for guard in &guards.all {
            let resolved = resolve(&guard.path).context(format_args!("{} {:?}", guard.what, guard.path))?;
            // What lies under /proc is a pipe, such as a shell's `<(…)`, which the command does not inherit.
            if resolved.real.starts_with("/proc") {
                continue;
            }
            if guard.kind == Kind::Surroundings {
                surroundings.push((guard, resolved));
                continue;
            }
            steps.extend(resolved.steps.iter().cloned());
            self.keep_apart_from_home(guard, &resolved)?;
            for real in self.names_of(guard, &resolved, &mounts)? {
                steps.push(real.clone());
                if self.cover(guard, &real)? && !matches!(guard.kind, Kind::System | Kind::Running) {
                    covered.push((guard, real));
                }
            }
            if matches!(guard.kind, Kind::Secret | Kind::MissingSecret) {
                secrets.push((guard, resolved));
            }
        }
        for (guard, resolved) in &surroundings {
            self.refuse_writable_surroundings(guard, resolved)?;
        }
        for (guard, resolved) in &secrets {
            if let Some(folder) = self.freeze_way_to(guard, resolved, &mounts)? {
                if !guards.allow_secrets_in_writable {
                    return Err(in_writable_folder(guard, &folder));
                }
                watch.has_secrets_in_writable = true;
            }
            self.hide_other_versions(guard, resolved, &mounts)?;
        }
        for (guard, real) in covered {
            if !matches!(guard.kind, Kind::Fixed | Kind::Shelter) {
                self.warn_if_tracked(&real);
            }
            if !self.stays_covered(guard, &real) {
                watch.add(&real).context(format_args!("{real:?} cannot be watched"))?;
            }
        }
        steps.iter().for_each(|step| self.pin(step));
        watch.add_secrets(secrets.iter().map(|(guard, _)| guard.path.clone()).collect(), self);
        Ok(())
    }

    /// A program loads modules and settings from beside itself, and nobody has named those.
    fn refuse_writable_surroundings(&self, guard: &Guard, resolved: &Resolved) -> Result<(), Error> {
        let is_in_home = |path: &Path| self.kept_home.as_ref().is_some_and(|home| path.starts_with(home));
        let mut ends = resolved.links.iter().map(|link| &link.path).chain([&resolved.real]);
        match ends.find(|end| self.is_writable(end) || is_in_home(end)) {
            None => Ok(()),
            Some(end) => Err(Error::Unavailable(format!(
                "the command could plant a module or a program in {end:?}, which is {}, and that would run outside \
                 the sandbox; keep that folder out of the writable ones",
                guard.what
            ))),
        }
    }

    /// Freezes every folder that holds a step of the secret's path, wherever that folder is mounted.
    /// Returns one that is writable, and so cannot be frozen.
    fn freeze_way_to(
        &mut self,
        guard: &Guard,
        secret: &Resolved,
        mounts: &Mounts,
    ) -> Result<Option<PathBuf>, Error> {
        let ends = secret.links.iter().map(|link| &link.path).chain([&secret.real]);
        let holders: BTreeSet<_> = ends.flat_map(|end| end.ancestors().skip(1)).collect();
        let places: Vec<_> = holders.into_iter().flat_map(|folder| mounts.places(folder)).collect();
        let mut writable = None;
        for folder in places.iter().flat_map(|place| place.ancestors()).collect::<BTreeSet<_>>() {
            if self.is_writable(folder) {
                writable.get_or_insert_with(|| folder.to_owned());
            } else if !self.freeze(folder) {
                return Err(Error::Unavailable(format!(
                    "{} {:?} could not be kept hidden if it were replaced, since {folder:?} has more than \
                     {MAX_FROZEN} entries; keep it outside that folder",
                    guard.what, guard.path
                )));
            }
        }
        Ok(writable)
    }

    /// These are guesses, so whatever the command is to use stays.
    fn hide_other_versions(
        &mut self,
        guard: &Guard,
        secret: &Resolved,
        mounts: &Mounts,
    ) -> Result<(), Error> {
        for version in other_versions(secret).iter().filter_map(|path| resolve(path).ok()) {
            let is_used = |real: &Path| self.named.iter().any(|named| named.starts_with(real));
            if self.is_writable(&version.real) || is_used(&version.real) {
                continue;
            }
            for real in mounts.places(&version.real) {
                if version.exists && self.is_in_sight(&real) {
                    self.layers.insert(real, View::NOTHING);
                }
            }
            self.freeze_way_to(guard, &version, mounts)?;
        }
        Ok(())
    }

    fn warn_if_tracked(&self, hidden: &Path) {
        let repository = hidden.parent().and_then(Repository::around);
        if repository.is_some_and(|repository| repository.would_lose(hidden, self)) {
            tracing::warn!(
                "{hidden:?} is hidden, but it looks as if git tracks it: `git commit -a` in the sandbox would record \
                 it as emptied or deleted, and git's history still shows it; to keep it out of commits, run \
                 `git update-index --skip-worktree` on its files first"
            );
        }
    }

    /// Whether the layer at `real` outlasts the file that it covers. It freezes folders to that end.
    fn stays_covered(&mut self, guard: &Guard, real: &Path) -> bool {
        let Some(folder) = real.parent() else { return false };
        match guard.kind {
            Kind::Fixed | Kind::Shelter => false,
            Kind::Hidden | Kind::Store(_) if !self.is_one_mount && real.is_file() => {
                // A new version may also be put beside a link to the old one, as Kubernetes does.
                if let Some(beside_link) = guard.path.parent().and_then(|folder| folder.canonicalize().ok()) {
                    self.freeze(&beside_link);
                }
                self.freeze(folder)
            }
            _ => !self.is_in_sight(folder),
        }
    }

    /// The folder of `--home DIR` is mounted whole and in another place, where no guard reaches.
    fn keep_apart_from_home(&self, guard: &Guard, resolved: &Resolved) -> Result<(), Error> {
        let Some(home) = &self.kept_home else { return Ok(()) };
        let mut ends = resolved.links.iter().map(|link| &link.path).chain([&resolved.real]);
        let is_secret = matches!(guard.kind, Kind::Secret | Kind::State);
        if ends.any(|end| end.starts_with(home)) || is_secret && home.starts_with(&resolved.real) {
            return Err(Error::Usage(format!(
                "--home {home:?} overlaps {} {:?}; give the sandbox a folder of its own",
                guard.what, guard.path
            )));
        }
        Ok(())
    }

    /// Every real path at which the guarded file can be found.
    fn names_of(&self, guard: &Guard, resolved: &Resolved, mounts: &Mounts) -> Result<Vec<PathBuf>, Error> {
        let Guard { path, kind, what } = guard;
        let writable = self.is_writable(&resolved.real);
        match kind {
            Kind::Shadowable if writable => {
                return Err(Error::Unavailable(format!(
                    "the command could put its own program at {path:?}, which would then run as {what}; \
                     give the program's full path in the policy"
                )));
            }
            Kind::Secret | Kind::State if !resolved.exists && self.is_in_sight(&resolved.real) => {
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
            if is_secret && !self.is_one_mount && (names.len() as u64) < file.nlink() {
                return Err(Error::Unavailable(format!(
                    "{} {path:?} has another hard link, through which it could be read; give outgate a copy that has none",
                    guard.what
                )));
            }
            links.extend(names);
        }
        Ok(links)
    }

    /// Takes back what outgate shows there unasked, such as a toolchain.
    fn drop_layers_inside(&mut self, folder: &Path) {
        let is_asked_for =
            |path: &Path| self.named.iter().any(|named| named.starts_with(folder) && path.starts_with(named));
        self.layers.retain(|path, view| {
            let is_inside = path.starts_with(folder) && path != folder;
            !is_inside || is_asked_for(path) || !matches!(view, View::ReadOnly | View::Writable)
        });
    }

    /// Returns whether a layer was needed.
    fn cover(&mut self, guard: &Guard, real: &Path) -> Result<bool, Error> {
        let is_named = self.is_asked_for(real);
        let clash = |problem: &str| {
            let Guard { path, what, .. } = guard;
            Err(Error::Unavailable(format!(
                "{what} {path:?} {problem}; give it a place of its own, such as a subfolder"
            )))
        };
        if guard.kind == Kind::Hidden && !is_named {
            self.drop_layers_inside(real);
        }
        let view = match &guard.kind {
            Kind::Secret | Kind::State if self.named.iter().any(|named| named.starts_with(real)) => {
                return clash("must be hidden, but the command is to use it or something in it");
            }
            // No mount can cover the root, and every later guard would take its files for hidden.
            Kind::Secret | Kind::Hidden if real.parent().is_none() => return clash("is the root folder"),
            Kind::Store(_) | Kind::System if real.parent().is_none() => return Ok(false),
            Kind::Hidden if is_named => return clash("is also one that the command is to use"),
            Kind::Shelter
                if !self.is_writable(real) || self.named.iter().any(|named| named.starts_with(real)) =>
            {
                return Ok(false);
            }
            Kind::Shelter => View::ReadOnly,
            Kind::Fixed | Kind::Running if !self.is_writable(real) => return Ok(false),
            Kind::Fixed | Kind::Running if is_named => {
                return clash("must stay unchanged, but the command is to write there");
            }
            Kind::Fixed | Kind::Running => View::ReadOnly,
            _ if is_named || !self.is_in_sight(real) => return Ok(false),
            Kind::Store(text) => View::Hidden(text.clone()),
            _ => View::NOTHING,
        };
        self.layers.insert(real.into(), view);
        Ok(true)
    }
}

fn in_writable_folder(guard: &Guard, folder: &Path) -> Error {
    Error::Unavailable(format!(
        "{} {:?} is reached through {folder:?}, which the command can write to, so a new version of it could \
         not be kept hidden; move it out of the writable folders, or give --allow-secrets-in-writable if nothing \
         replaces it during the run",
        guard.what, guard.path
    ))
}
