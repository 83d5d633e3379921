//! One run's protection, from the search of its writable folders to the end of the run.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use jiff::Timestamp;

use super::copies::{Copy, Role};
use super::git::folder::{GitFolder, worktree_of};
use super::git::mirror::Mirror;
use super::git::vacancy::Vacancy;
use super::git::{self, Part, submodules};
use super::journal::{Journal, Settled, about, wait_for_file_clock};
use super::list;
use super::scan::Scan;
use super::store::{JOURNAL, Record};
use super::survey::{self, Survey};
use super::trees;
use crate::config::ledger::{Ledger, Period, StoredPath};
use crate::config::links::resolve;
use crate::sandbox::exec::files::{Layout, View, users_homes};

/// How soon a change to the index or to `HEAD` shows on the other side.
const MIRROR_PAUSE: Duration = Duration::from_millis(20);
/// With many repositories, the pause is this many times as long as the work.
const MIRROR_SHARE: u32 = 20;

/// Dropping it settles the run, if that has not been done.
pub struct Shield {
    ledger: Ledger,
    start: Timestamp,
    record: Option<Record>,
    journal: Journal,
    /// Paths that the user's own settings make git obey.
    obeyed_by_git: Vec<PathBuf>,
    /// The search that has begun, and whose result [`Shield::protect`] takes.
    search: Option<JoinHandle<io::Result<Vec<Scan>>>>,
    scans: Vec<Scan>,
    /// The tops of the working trees.
    tops: Vec<PathBuf>,
    mirrors: Vec<Mirror>,
    /// The thread that has the mirrors while the command runs. It ends when the sender is dropped.
    mirroring: Option<(mpsc::Sender<()>, JoinHandle<Vec<Mirror>>)>,
}

/// Settles the runs that were killed. Gives each one's id, and what it left.
pub fn settle_abandoned(ledger: &Ledger) -> Vec<(String, io::Result<Settled>)> {
    let mut all = Vec::new();
    for folder in Record::folders(ledger).filter(|folder| folder.join(JOURNAL).exists()) {
        let Some(mut record) = Record::open(&folder) else { continue };
        let journal = match Journal::load(&folder) {
            Ok(journal) => journal,
            // Another start has just settled it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => {
                all.push((folder.display().to_string(), Err(error)));
                continue;
            }
        };
        record.run.clone_from(&journal.run);
        let scans = journal.roots.iter().map(|root| journal.scan(root, ledger)).collect();
        let mirrors = journal.git_folders.iter().map(GitFolder::resume_mirror).collect();
        all.push((journal.run.clone(), journal.settle(scans, mirrors, record, ledger)));
    }
    all
}

impl Shield {
    pub fn new(ledger: &Ledger, run: &str) -> io::Result<Self> {
        let global = survey::global_settings();
        let named = git::obeyed_by(global.clone());
        let (hooks, anywhere): (Vec<_>, Vec<_>) =
            named.hooks.iter().map(|hooks| survey::with_husky(hooks)).partition(|hooks| hooks.is_absolute());
        let programs = named.programs.into_iter().filter(|path| path.is_absolute() && path.is_file());
        Ok(Self {
            ledger: ledger.clone(),
            start: Timestamp::now(),
            record: Some(Record::create(ledger, run)?),
            journal: Journal {
                run: run.into(),
                anywhere: anywhere.into_iter().map(StoredPath).collect(),
                ..Journal::default()
            },
            obeyed_by_git: global.into_iter().chain(hooks).chain(named.includes).chain(programs).collect(),
            search: None,
            scans: Vec::new(),
            tops: Vec::new(),
            mirrors: Vec::new(),
            mirroring: None,
        })
    }

    /// Searches the layout's writable folders on another thread, while the sandbox is being made.
    pub fn begin_search(&mut self, layout: &Layout) -> io::Result<()> {
        let roots = layout.writable_roots();
        let names = survey::names(&self.journal.anywhere);
        let ledger = self.ledger.clone();
        let search = move || {
            let scan = |root: &PathBuf| {
                let mut scan = Scan::new(root, names.clone(), ledger.folder());
                scan.refresh(None).map(|()| scan)
            };
            roots.iter().map(scan).collect()
        };
        self.search = Some(thread::Builder::new().name("search".into()).spawn(search)?);
        Ok(())
    }

    /// Adds the layers that keep the command from what is obeyed. The search must have begun.
    pub fn protect(&mut self, layout: &mut Layout) -> io::Result<()> {
        let search = self.search.take().ok_or_else(|| io::Error::other("the search has not begun"))?;
        let scans = search.join().map_err(|_| io::Error::other("the search crashed"))??;
        let survey = Survey::of(&scans, &self.journal.anywhere);
        let writable = layout.clone();
        // Only sandboxes use a kept home, and an agent must be able to keep its settings there.
        let is_exposed = |path: &Path| {
            writable.is_writable(path)
                && !writable.kept_home.as_ref().is_some_and(|home| path.starts_with(home))
        };
        let mut git_dirs: Vec<&Path> = Vec::new();
        for git_dir in survey.git_dirs.iter().filter(|git_dir| is_exposed(git_dir)) {
            if !survey.disposable.contains(git_dir) && is_repository_in_use(git_dir, &git_dirs) {
                git_dirs.push(git_dir);
            }
        }

        let homes = users_homes().flat_map(|home| list::in_home().map(move |name| home.join(name)));
        let mut named: Vec<_> = homes.filter(|path| is_exposed(path)).collect();
        named.extend(survey.obeyed_by_repositories());
        named.extend(self.obeyed_by_git.iter().cloned());
        let pointers = survey.pointers.iter().filter(|pointer| !survey.disposable.contains(*pointer));
        let obeyed = survey.obeyed.iter().chain(pointers).filter(|path| is_exposed(path)).chain(&named);
        let mut pending: Vec<_> = obeyed.map(|path| (path.clone(), Role::Obeyed)).collect();
        pending.extend(git_dirs.iter().map(|git_dir| (git_dir.join("hooks"), Role::Hooks)));
        pending.extend(self.ledger.policies().into_iter().map(|path| (path, Role::Policy)));
        self.copy_obeyed(pending, &git_dirs, layout)?;
        self.journal.obeyed.extend(named.into_iter().map(StoredPath));

        // A git folder is made after those that lie in it, so that it knows where they are mounted.
        let working_trees: Vec<_> = survey.working_trees().filter(|(top, _)| is_exposed(top)).collect();
        for git_dir in git_dirs.iter().rev() {
            let top = working_trees.iter().find(|(_, own)| own == git_dir).map(|(top, _)| *top);
            self.close_submodules(git_dir, top, &survey, layout)
                .and_then(|submodules| self.copy_git_folder(git_dir, submodules, &writable, layout))
                .map_err(|error| about(git_dir, error))?;
        }
        for (top, git_dir) in &working_trees {
            let is_file_in_tree = |copy: &Copy| {
                copy.path.starts_with(top) && copy.path.is_file() && !copy.path.ends_with(".git")
            };
            let common = git::common_dir(git_dir);
            let folder =
                self.journal.git_folders.iter().find(|folder| Some(&folder.path.0) == common.as_ref());
            if let Some(folder) = folder.filter(|_| self.journal.copies.iter().any(is_file_in_tree)) {
                folder.ignore_inodes()?;
            }
        }
        self.tops.extend(
            working_trees.iter().map(|(top, _)| top.to_path_buf()).filter(|top| !git::is_git_dir(top)),
        );
        self.note_reach(layout);
        self.scans.extend(scans);
        Ok(())
    }

    /// Writes the journal, and starts the mirrors. After this the command may start. `home` is its kept home.
    pub fn raise(&mut self, home: Option<&Path>) -> io::Result<()> {
        let Self { journal, scans, ledger, .. } = self;
        journal.roots = scans.iter().map(|scan| scan.root().into()).collect();
        let suspects = journal.suspects(scans).into_iter();
        journal.tolerated =
            suspects.map(|(path, suspect)| (path.as_path().into(), suspect.fingerprint(&path))).collect();
        let folders: Vec<_> = scans.iter().map(Scan::root).chain(home).collect();
        let period =
            Period::new(&journal.run, self.start, &folders, &journal.reach.exceptions().collect::<Vec<_>>());
        journal.period = Some(period.clone());
        journal.save(self.record.as_ref().ok_or(io::ErrorKind::NotFound)?)?;
        period.write(ledger.folder(), None)?;

        if !self.mirrors.is_empty() {
            let (stop, stopped) = mpsc::channel();
            let mirrors = mem::take(&mut self.mirrors);
            let thread =
                thread::Builder::new().name("mirror".into()).spawn(move || follow(mirrors, &stopped))?;
            self.mirroring = Some((stop, thread));
        }
        wait_for_file_clock(self.start);
        Ok(())
    }

    /// Why the run must end. A command can make `.git` fail the host's git for a moment, and git then takes the top of
    /// the working tree itself for a repository if it looks like one.
    pub fn breach(&self) -> Option<String> {
        let top = self.tops.iter().find(|top| git::is_git_dir(top))?;
        Some(format!(
            "the command made {top:?} look like a bare repository, whose settings your git could obey"
        ))
    }

    /// The sandbox must be gone.
    pub fn settle(&mut self) -> io::Result<Settled> {
        let Some(record) = self.record.take() else { return Ok(Settled::default()) };
        let journal = mem::take(&mut self.journal);
        let mut mirrors = mem::take(&mut self.mirrors);
        if let Some((stop, thread)) = self.mirroring.take() {
            drop(stop);
            mirrors = thread.join().unwrap_or_default();
        }
        if mirrors.len() != journal.git_folders.len() {
            mirrors = journal.git_folders.iter().map(GitFolder::resume_mirror).collect();
        }
        // Without a period no command has run, and all that lies in the folders is the user's.
        let scans = if journal.period.is_some() { mem::take(&mut self.scans) } else { Vec::new() };
        let journal =
            if journal.period.is_some() { journal } else { Journal { obeyed: Vec::new(), ..journal } };
        journal.settle(scans, mirrors, record, &self.ledger)
    }

    fn copy_obeyed(
        &mut self,
        mut pending: Vec<(PathBuf, Role)>,
        git_dirs: &[&Path],
        layout: &mut Layout,
    ) -> io::Result<()> {
        let record = self.record.as_ref().ok_or(io::ErrorKind::NotFound)?;
        // A folder comes before what lies in it.
        pending.sort_by(|(one, _), (other, _)| other.cmp(one));
        while let Some((path, role)) = pending.pop() {
            let Ok(found) = resolve(&path) else { continue };
            found.links.iter().for_each(|link| layout.pin(&link.path));
            let real = &found.real;
            // What the user has named with --write is meant to be written.
            let is_free = layout.layers.contains_key(real) || git_dirs.contains(&real.as_path());
            if !found.exists || !layout.is_writable(real) || is_free {
                continue;
            }
            layout.pin(real.parent().unwrap_or(real));
            if let Some(copy) = Copy::make(real, role, layout, record).map_err(|error| about(real, error))? {
                pending.extend(copy.links().into_iter().map(|link| (link, Role::Obeyed)));
                self.journal.copies.push(copy);
            }
        }
        Ok(())
    }

    /// Keeps the command from making a repository where the index names a submodule. Returns those that are safe so.
    /// Without a `top`, the working tree is not the command's.
    fn close_submodules(
        &mut self,
        git_dir: &Path,
        top: Option<&Path>,
        survey: &Survey,
        layout: &mut Layout,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let mut submodules = submodules::in_hosts_index(git_dir);
        let Some(top) = top else { return Ok(submodules) };
        submodules.retain(|name| name.components().all(|step| matches!(step, Component::Normal(_))));
        for name in &submodules {
            let path = top.join(name);
            let dot_git = path.join(".git");
            if survey.disposable.contains(&dot_git) {
                layout.layers.insert(dot_git, View::ReadOnly);
                layout.pin(&path);
            } else if layout.is_writable(&path)
                && !layout.layers.contains_key(&path)
                && !trees::exists(&dot_git)
            {
                self.journal.vacancies.extend(Vacancy::make(&path, git_dir, layout)?);
            }
        }
        Ok(submodules)
    }

    /// `writable` is the layout from before any copy.
    fn copy_git_folder(
        &mut self,
        git_dir: &Path,
        submodules: BTreeSet<PathBuf>,
        writable: &Layout,
        layout: &mut Layout,
    ) -> io::Result<()> {
        let record = self.record.as_ref().ok_or(io::ErrorKind::NotFound)?;
        self.journal.known_git_dirs.push(git_dir.into());
        layout.pin(git_dir.parent().unwrap_or(git_dir));
        // Git must know the other working trees, and would prune one that it cannot see.
        if worktree_of(git_dir, git_dir).is_some_and(|top| !writable.is_writable(&top)) {
            layout.layers.retain(|path, _| !path.starts_with(git_dir));
            layout.layers.insert(git_dir.into(), View::ReadOnly);
        } else if let Some((folder, mirror)) = GitFolder::make(git_dir, submodules, layout, record)? {
            self.journal.git_folders.push(folder);
            self.mirrors.push(mirror);
        }
        Ok(())
    }

    fn note_reach(&mut self, layout: &Layout) {
        let reach = &mut self.journal.reach;
        for (path, view) in &layout.layers {
            let is_in_writable =
                path.ancestors().any(|step| layout.layers.get(step) == Some(&View::Writable));
            let is_copied = matches!(view, View::Redirected(_))
                && self.journal.known_git_dirs.iter().any(|known| path.starts_with(&**known));
            if is_in_writable || is_copied {
                reach.set(path, *view == View::Writable);
            }
        }
        let links = layout.pins.iter().filter(|pin| pin.is_symlink());
        links.chain(&layout.kept_home).for_each(|path| reach.set(path, false));
        self.journal.git_folders.iter().for_each(|folder| folder.extend_reach(reach));
        self.journal.vacancies.iter().for_each(|vacancy| reach.set(&vacancy.path, true));
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        if let Err(error) = self.settle() {
            tracing::error!("the run's copies of git folders cannot be removed: {error}");
        }
    }
}

/// Leaves out what only looks like a repository: a working tree, or another run's copy. `outer` are those found so far.
fn is_repository_in_use(git_dir: &Path, outer: &[&Path]) -> bool {
    let inner_path = outer.iter().rev().find_map(|outer| git_dir.strip_prefix(outer).ok());
    let is_nested = |path: &Path| path.iter().next().is_some_and(|first| Part::of(first) == Part::Nest);
    inner_path.is_none_or(is_nested) && (git_dir.ends_with(".git") || !trees::exists(&git_dir.join(".git")))
}

fn follow(mut mirrors: Vec<Mirror>, stopped: &mpsc::Receiver<()>) -> Vec<Mirror> {
    let mut pause = MIRROR_PAUSE;
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let started = Instant::now();
        mirrors.iter_mut().for_each(Mirror::follow);
        pause = (started.elapsed() * MIRROR_SHARE).clamp(MIRROR_PAUSE, MIRROR_PAUSE * 5);
    }
    mirrors
}
