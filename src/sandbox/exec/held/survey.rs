//! What programs would obey in the writable folders.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use super::git::{self, is_git_dir};
use super::list;
use super::reach::Reach;
use super::scan::{Kind, Scan, is_in_git};
use super::trees;
use crate::config::ledger::StoredPath;
use crate::sandbox::exec::files::{entries, walk};

#[derive(Default)]
pub struct Survey {
    /// Paths that would be obeyed. Not all of them exist, and links may lie on the way.
    pub obeyed: BTreeSet<PathBuf>,
    pub git_dirs: BTreeSet<PathBuf>,
    /// Each `.git` that is a file or a link.
    pub pointers: BTreeSet<PathBuf>,
    /// What is a danger as such: a link in a git folder, or a folder that lies too deep to be searched.
    pub strays: BTreeSet<PathBuf>,
    /// These are the entries of `git_dirs` and `pointers` that lie among dependencies.
    pub disposable: BTreeSet<PathBuf>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkingTree {
    pub top: PathBuf,
    pub git_dir: PathBuf,
}

/// The user's own settings for git, which hold for every repository.
pub fn global_settings() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let home = env::home_dir().unwrap_or_default();
    let config = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let files = [home.join(".gitconfig"), config.join("git/config"), "/etc/gitconfig".into()];
    files.into_iter().chain(variable("GIT_CONFIG_GLOBAL")).filter(|file| file.is_absolute()).collect()
}

/// What a scan looks for, beside the list: the paths in `more`.
pub fn names(more: &[StoredPath]) -> BTreeSet<Vec<u8>> {
    let paths = paths_from_anywhere(more).chain([".git", "head"].map(Path::new));
    paths.filter_map(|path| Some(path.iter().next()?.as_encoded_bytes().to_ascii_lowercase())).collect()
}

fn paths_from_anywhere(more: &[StoredPath]) -> impl Iterator<Item = &Path> {
    list::anywhere().map(|name| -> &Path { name.as_ref() }).chain(more.iter().map(|path| &**path))
}

impl Survey {
    pub fn of(scans: &[Scan], more: &[StoredPath]) -> Self {
        let mut survey = Self::default();
        let paths: Vec<_> = paths_from_anywhere(more).collect();
        for scan in scans {
            for (path, kind) in scan.found() {
                let is_disposable = list::is_in_dependencies(path.strip_prefix(scan.root()).unwrap_or(&path));
                match kind {
                    Kind::Named => survey.add(path, is_disposable, &paths),
                    Kind::LinkToDependencies => {
                        survey.obeyed.extend(paths.iter().map(|name| path.join(name)))
                    }
                    Kind::LinkInGit | Kind::TooDeep => drop(survey.strays.insert(path)),
                }
            }
        }
        // The search knows a git folder only by its name.
        let unnamed = survey
            .git_dirs
            .iter()
            .filter(|folder| !is_in_git(folder) && !trees::exists(&folder.join(".git")));
        let files = unnamed.flat_map(|folder| walk(folder)).flatten();
        survey.strays.extend(files.filter(|(_, found)| found.is_symlink()).map(|(link, _)| link));
        survey
    }

    fn add(&mut self, path: PathBuf, is_disposable: bool, paths: &[&Path]) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return };
        let of_git = if name.eq_ignore_ascii_case(".git") && trees::is_folder(&path) {
            Some((&mut self.git_dirs, path.as_path()))
        } else if name.eq_ignore_ascii_case(".git") {
            // uv marks its cache with an empty one, which leads git nowhere.
            if path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == 0) {
                return;
            }
            Some((&mut self.pointers, path.as_path()))
        } else if name.eq_ignore_ascii_case("head") && is_git_dir(folder) {
            Some((&mut self.git_dirs, folder))
        } else {
            None
        };
        if let Some((set, found)) = of_git {
            set.insert(found.into());
            self.disposable.extend(is_disposable.then(|| found.into()));
        } else if !is_disposable {
            for obeyed in paths {
                let mut steps = obeyed.iter();
                if steps.next().is_some_and(|first| first.eq_ignore_ascii_case(name)) {
                    self.obeyed.insert(path.iter().chain(steps).collect());
                }
            }
        }
    }

    /// Whether the search has looked into this git folder, and so has found whatever the command put there.
    pub fn has_searched(&self, git_dir: &Path, reach: &Reach) -> bool {
        reach.holds(git_dir) && self.git_dirs.contains(git_dir)
    }

    pub fn working_trees(&self) -> impl Iterator<Item = WorkingTree> {
        let dot_gits = self.git_dirs.iter().filter(|folder| folder.ends_with(".git")).chain(&self.pointers);
        dot_gits
            .filter(|dot_git| !self.disposable.contains(*dot_git))
            .filter_map(|dot_git| WorkingTree::at(dot_git.parent()?))
    }
}

impl WorkingTree {
    /// The ones that hold `folder`, and whose git would obey what lies in it.
    pub fn around(folder: &Path) -> Vec<Self> {
        folder.ancestors().skip(1).filter_map(Self::at).collect()
    }

    /// The innermost one around `path`.
    pub fn holding(path: &Path) -> Option<Self> {
        path.ancestors().skip(1).find_map(Self::at)
    }

    pub fn at(top: &Path) -> Option<Self> {
        let git_dir =
            [".git", git::WAITING_POINTER].iter().find_map(|name| git::git_dir_of(&top.join(name)))?;
        Some(Self { top: top.into(), git_dir })
    }

    /// The paths that its repository's settings and hooks make git obey. `widen` gives the folder that counts for a
    /// folder of hooks.
    pub fn obeyed(&self, widen: fn(&Path) -> PathBuf) -> Vec<PathBuf> {
        let Self { top, git_dir } = self;
        let common = git::common_dir(git_dir).unwrap_or_else(|| git_dir.clone());
        let settings = [common.join("config"), git_dir.join("config.worktree")];
        let named = git::obeyed_by(settings.clone());
        let mut obeyed: Vec<_> = named.hooks.iter().map(|hooks| top.join(widen(hooks))).collect();
        if !obeyed.is_empty() || git::has_hooks(&common.join("hooks")) {
            obeyed.extend(list::with_hooks().map(|name| top.join(name)));
        }
        // These may be links to files in the working tree.
        let folders = named.hooks.iter().map(|hooks| top.join(hooks)).chain([common.join("hooks")]);
        let hooks = folders.flat_map(|folder| entries(&folder).chain([folder]));
        obeyed.extend(hooks.chain(settings).filter(|path| path.is_symlink()));
        obeyed.extend(named.includes);
        obeyed.extend(named.programs.iter().map(|word| top.join(word)).filter(|path| path.is_file()));
        obeyed
    }

    /// The links at its top that shells, editors and agents follow.
    pub fn obeyed_at_top(&self) -> Vec<PathBuf> {
        list::anywhere().map(|name| self.top.join(name)).filter(|path| path.is_symlink()).collect()
    }
}

/// The hooks in husky's folder `_` run the files of the same names above it.
pub fn with_husky(hooks: &Path) -> PathBuf {
    let folder = hooks.parent().filter(|_| hooks.ends_with("_")).unwrap_or(hooks);
    folder.strip_prefix(".").unwrap_or(folder).into()
}
