//! From what a search has found to the copies and layers that keep the command from it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::copies::{Copy, Role};
use super::git::folder::{self, GitFolder, worktree_of};
use super::git::mirror::Mirror;
use super::git::vacancy::Vacancy;
use super::git::{self, Part, submodules};
use super::journal::{Journal, about};
use super::store::Record;
use super::survey::{self, Survey, WorkingTree};
use super::{list, trees};
use crate::config::ledger::{Ledger, StoredPath};
use crate::config::links::resolve;
use crate::sandbox::exec::files::{Layout, View, users_homes};

pub struct Protection<'a> {
    pub survey: &'a Survey,
    pub layout: &'a mut Layout,
    pub journal: &'a mut Journal,
    pub record: &'a Record,
    pub ledger: &'a Ledger,
}

impl Protection<'_> {
    /// `named` are more paths that are obeyed. Returns a mirror for each git folder that it adds to the journal.
    pub fn apply(mut self, mut named: Vec<PathBuf>) -> io::Result<Vec<Mirror>> {
        let survey = self.survey;
        let exposed = self.layout.clone();
        let mut git_dirs: Vec<&Path> = Vec::new();
        for git_dir in survey.git_dirs.iter().filter(|git_dir| exposed.is_writable(git_dir)) {
            if !survey.disposable.contains(git_dir) && is_repository_in_use(git_dir, &git_dirs) {
                git_dirs.push(git_dir);
            }
        }
        let mut working_trees: Vec<_> = survey.working_trees().collect();
        let around: Vec<_> =
            exposed.writable_roots().iter().flat_map(|root| WorkingTree::around(root)).collect();
        named.extend(around.iter().flat_map(WorkingTree::obeyed_at_top));
        working_trees.extend(around);
        working_trees.sort();
        working_trees.dedup();

        let homes = users_homes().flat_map(|home| list::in_home().map(move |name| home.join(name)));
        named.extend(homes.filter(|path| exposed.is_writable(path)));
        named.extend(working_trees.iter().flat_map(|tree| tree.obeyed(survey::with_husky)));
        let pointers = survey.pointers.iter().filter(|pointer| !survey.disposable.contains(*pointer));
        let found = survey.obeyed.iter().chain(pointers).filter(|path| exposed.is_writable(path));
        let mut pending: Vec<_> = found.chain(&named).map(|path| (path.clone(), Role::Obeyed)).collect();
        pending.extend(git_dirs.iter().map(|git_dir| (git_dir.join("hooks"), Role::Hooks)));
        pending.extend(self.ledger.policies().into_iter().map(|path| (path, Role::Policy)));
        self.copy_obeyed(pending, &git_dirs)?;
        let may_appear = |path: &PathBuf| resolve(path).is_ok_and(|found| exposed.is_writable(&found.real));
        self.journal.obeyed.extend(named.into_iter().filter(may_appear).map(StoredPath));

        for tree in working_trees.iter().filter(|tree| !git_dirs.contains(&tree.git_dir.as_path())) {
            self.close_submodules(tree).map_err(|error| about(&tree.git_dir, error))?;
        }
        // A git folder is made after those that lie in it, so that it knows where they are mounted.
        let mut mirrors = Vec::new();
        for git_dir in git_dirs.iter().rev() {
            let tree = working_trees.iter().find(|tree| tree.git_dir == *git_dir);
            mirrors.extend(
                self.copy_git_folder(git_dir, tree, &exposed).map_err(|error| about(git_dir, error))?,
            );
        }
        working_trees.iter().try_for_each(|tree| self.ignore_inodes(tree))?;
        self.note_reach();
        Ok(mirrors)
    }

    fn copy_obeyed(&mut self, mut pending: Vec<(PathBuf, Role)>, git_dirs: &[&Path]) -> io::Result<()> {
        let layout = &mut *self.layout;
        // A folder comes before what lies in it.
        pending.sort_by(|(one, _), (other, _)| other.cmp(one));
        while let Some((path, role)) = pending.pop() {
            let Ok(found) = resolve(&path) else { continue };
            found.links.iter().for_each(|link| layout.pin(&link.path));
            let real = &found.real;
            if !found.exists || !layout.is_writable(real) || git_dirs.contains(&real.as_path()) {
                continue;
            }
            // What the user has named with --write is meant to be written.
            if layout.layers.contains_key(real) {
                self.journal.free.push(real.as_path().into());
                // Git replaces a file, which it could not if that were a mount of its own.
                if real.is_file() && real.parent().is_some_and(|folder| layout.is_writable(folder)) {
                    layout.layers.remove(real);
                    pending.retain(|(other, _)| !resolve(other).is_ok_and(|other| other.real == *real));
                }
                continue;
            }
            layout.pin(real.parent().unwrap_or(real));
            let copy = Copy::make(real, role, layout, self.record, self.ledger)
                .map_err(|error| about(real, error))?;
            if let Some(copy) = copy {
                pending.extend(copy.links().into_iter().map(|link| (link, Role::Obeyed)));
                self.journal.copies.push(copy);
            }
        }
        Ok(())
    }

    /// Keeps the command from making a repository where the index names a submodule. Returns those that are safe so.
    fn close_submodules(&mut self, tree: &WorkingTree) -> io::Result<BTreeSet<PathBuf>> {
        let layout = &mut *self.layout;
        let mut submodules = submodules::in_hosts_index(&tree.git_dir);
        submodules.retain(|name| name.components().all(|step| matches!(step, Component::Normal(_))));
        for name in &submodules {
            let path = tree.top.join(name);
            let dot_git = path.join(".git");
            if !layout.is_writable(&path) {
                continue;
            }
            if self.survey.disposable.contains(&dot_git) {
                layout.layers.insert(dot_git, View::ReadOnly);
                layout.pin(&path);
            } else if !layout.layers.contains_key(&path) && !trees::exists(&dot_git) {
                self.journal.vacancies.extend(Vacancy::make(&path, &tree.git_dir, layout)?);
            }
        }
        Ok(submodules)
    }

    /// `exposed` is the layout from before any copy.
    fn copy_git_folder(
        &mut self,
        git_dir: &Path,
        tree: Option<&WorkingTree>,
        exposed: &Layout,
    ) -> io::Result<Option<Mirror>> {
        self.journal.known_git_dirs.push(git_dir.into());
        self.layout.pin(git_dir.parent().unwrap_or(git_dir));
        if worktree_of(git_dir, git_dir).is_some_and(|top| !exposed.is_writable(&top)) {
            folder::stand_in_for_other_worktree(git_dir, self.layout, self.record)?;
            return Ok(None);
        }
        let submodules = match tree {
            Some(tree) => self.close_submodules(tree)?,
            None => submodules::in_hosts_index(git_dir),
        };
        let (folder, mirror) = GitFolder::make(git_dir, submodules, self.layout, self.record)?.unzip();
        self.journal.git_folders.extend(folder);
        Ok(mirror)
    }

    fn ignore_inodes(&self, tree: &WorkingTree) -> io::Result<()> {
        let is_file_in_tree = |copy: &Copy| {
            copy.path.starts_with(&tree.top) && copy.path.is_file() && !copy.path.ends_with(".git")
        };
        let common = git::common_dir(&tree.git_dir);
        match self.journal.git_folders.iter().find(|folder| Some(&folder.path.0) == common.as_ref()) {
            Some(folder) if self.journal.copies.iter().any(is_file_in_tree) => folder.ignore_inodes(),
            _ => Ok(()),
        }
    }

    fn note_reach(&mut self) {
        let Journal { reach, known_git_dirs, git_folders, vacancies, .. } = &mut *self.journal;
        let layers = &self.layout.layers;
        for (path, view) in layers {
            let is_in_writable = path.ancestors().any(|step| layers.get(step) == Some(&View::Writable));
            if is_in_writable || known_git_dirs.iter().any(|known| path.starts_with(&**known)) {
                reach.set(path, *view == View::Writable);
            }
        }
        self.layout.pins.iter().filter(|pin| pin.is_symlink()).for_each(|link| reach.set(link, false));
        git_folders.iter().for_each(|folder| folder.extend_reach(reach));
        vacancies.iter().for_each(|vacancy| reach.set(&vacancy.path, true));
    }
}

/// Leaves out what only looks like a repository: a working tree, or another run's copy. `outer` are those found so far.
fn is_repository_in_use(git_dir: &Path, outer: &[&Path]) -> bool {
    let inner_path = outer.iter().rev().find_map(|outer| git_dir.strip_prefix(outer).ok());
    let is_nested = |path: &Path| path.iter().next().is_some_and(|first| Part::of(first) == Part::Nest);
    inner_path.is_none_or(is_nested) && (git_dir.ends_with(".git") || !trees::exists(&git_dir.join(".git")))
}
