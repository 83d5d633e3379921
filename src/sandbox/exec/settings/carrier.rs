//! Collects what each tool's files and variables give the sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::archives::Archives;
use super::formats::Format;
use super::rules::Rules;
use super::sieve::{self, Findings, Sieve};
use super::user::{Author, Found, User, is_own};
use crate::config::logins::REMOVED;
use crate::wire::text;

/// Stands for a file that could not be read. No format allows it, so the tool stops, where it would otherwise
/// go on without the user's mirror.
pub const UNREADABLE: &str = "[outgate could not read your own copy of this file\n";

#[derive(Default)]
pub struct Settings {
    /// Files for the sandbox's home, by their path below it (each tool's default place). They are written afresh
    /// at each start, also in a kept home.
    pub files: BTreeMap<PathBuf, String>,
    /// Variables to set, without logins.
    pub variables: BTreeMap<String, OsString>,
    /// Real paths of the host's files that were read and hold a login or name a proxy, with their text without
    /// those, which stands in if the file is in sight. That goes for a file of `needed` too.
    pub stand_ins: BTreeMap<PathBuf, String>,
    /// Real paths of the files that the settings need, to be shown read-only. Never a folder, a key or a login.
    pub needed: Vec<PathBuf>,
    /// What takes the place of npm's `cafile`, once the run's certificates are known.
    pub npm_bundle: Option<String>,
}

pub struct Carrier<'a> {
    pub user: &'a User,
    is_in_sight: &'a dyn Fn(&Path) -> bool,
    pub settings: Settings,
    pub warnings: Vec<String>,
}

/// A settings file that was found.
pub struct File {
    pub real: PathBuf,
    pub author: Author,
    /// This is `None` if the file is too large.
    pub bytes: Option<Vec<u8>>,
}

/// A settings file in a folder above the working folder, which the tool obeys outside and cannot find inside.
pub struct Outer {
    pub path: PathBuf,
    pub text: String,
}

/// What becomes of a file's settings.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The file's settings go into the sandbox's home.
    Carried,
    /// The same, but a file of the project's named it.
    NamedByProject,
    /// The tool finds the file in its place in the sandbox too.
    InSight,
    /// The tool would not read it, but its logins must be hidden all the same.
    Unused,
}

impl Role {
    pub fn of(self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<(PathBuf, Self)> {
        paths.into_iter().map(|path| (path, self)).collect()
    }

    /// Gives the roles of a file that a variable may move. If it is moved, the usual one is unused.
    pub fn moved(moved: Option<PathBuf>, usual: impl IntoIterator<Item = PathBuf>) -> Vec<(PathBuf, Self)> {
        let role = if moved.is_some() { Self::Unused } else { Self::Carried };
        [role.of(usual), Self::Carried.of(moved)].concat()
    }
}

impl<'a> Carrier<'a> {
    pub fn new(user: &'a User, is_in_sight: &'a dyn Fn(&Path) -> bool) -> Self {
        Self { user, is_in_sight, settings: Settings::default(), warnings: Vec::new() }
    }

    /// Merges the files, of which later ones win, into the one at `place` below the sandbox's home.
    pub fn files<F: Format>(&mut self, rules: &Rules, files: &[(PathBuf, Role)], place: &str) {
        self.files_and_outer::<F>(rules, files, &[], place);
    }

    /// Works as [`Self::files`] does. The outer files win over the user's, and are trusted no more than the
    /// project.
    pub fn files_and_outer<F: Format>(
        &mut self,
        rules: &Rules,
        files: &[(PathBuf, Role)],
        outer: &[Outer],
        place: &str,
    ) {
        let mut merged: Option<F> = None;
        let mut carried = Vec::new();
        let mut is_unreadable = false;
        for (path, role) in files {
            let named_by = if *role == Role::NamedByProject { Author::Project } else { Author::User };
            let is_carried = matches!(role, Role::Carried | Role::NamedByProject);
            let Some(file) = self.open(path, named_by, *role).filter(|file| !carried.contains(&file.real))
            else {
                continue;
            };
            let mut sieve = Sieve::new(self.user, rules, file.author, Some(path));
            let Some(sifted) =
                file.bytes.as_ref().and_then(|bytes| F::sift(&text::decode(bytes), &mut sieve))
            else {
                self.unreadable(&file, *role);
                is_unreadable |= is_carried;
                continue;
            };
            if sieve.findings.needs_stand_in {
                self.settings.stand_ins.insert(file.real.clone(), sifted.text());
            }
            self.take(sieve.findings, *role, &format!("{path:?}"));
            if is_carried {
                merged.get_or_insert_default().merge(sifted);
                carried.push(file.real);
            }
        }
        for Outer { path, text } in outer.iter().filter(|outer| !carried.contains(&outer.path)) {
            let mut sieve = Sieve::new(self.user, rules, Author::Project, Some(path));
            let Some(sifted) = F::sift(text, &mut sieve) else {
                self.warn_of_invalid(path);
                is_unreadable = true;
                continue;
            };
            let unknown = std::mem::take(&mut sieve.findings.unknown);
            if !unknown.is_empty() {
                self.warn_of_outer(path, &format!("sets `{}`", text::printable(&unknown.join("`, `"))));
            }
            self.take(sieve.findings, Role::Carried, &format!("{path:?}"));
            merged.get_or_insert_default().merge(sifted);
        }
        if is_unreadable {
            self.settings.files.insert(place.into(), UNREADABLE.into());
        } else if let Some(merged) = merged {
            self.settings.files.insert(place.into(), merged.text());
        }
    }

    /// Reads those of the files that the command cannot see. Their folders have no link in their paths.
    pub fn outer(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<Outer> {
        let user = self.user;
        let mut found = Vec::new();
        for path in paths {
            let is_of_project =
                user.is_in_project(&path) || is_own(&path) && path.parent() != Some(&user.home);
            if !is_of_project || (self.is_in_sight)(&path) || !path.is_file() {
                continue;
            }
            if !path.canonicalize().is_ok_and(|real| real == path) {
                self.warn_of_outer(&path, "is reached through a link");
            } else if let Some(bytes) = sieve::read(&path) {
                found.push(Outer { text: text::decode(&bytes).into_owned(), path });
            } else {
                self.warn_of_outer(&path, "is too large or cannot be read");
            }
        }
        found
    }

    pub fn warn_of_outer(&mut self, path: &Path, problem: &str) {
        let folder = self.user.working_folder.ancestors().find(|folder| path.starts_with(folder));
        self.warnings.push(format!(
            "{path:?} {problem}, so not all of its settings hold in the sandbox; start the command in {:?}, or show \
             it that folder with --read",
            folder.unwrap_or(path)
        ));
    }

    /// Carries the variables whose names begin with `prefix`. The rest of the name is the key.
    pub fn variables(&mut self, rules: &Rules, prefix: &str) {
        for name in self.user.variables.keys() {
            if let Some(key) = name.strip_prefix(prefix) {
                self.variable(rules, name, key);
            }
        }
    }

    /// Carries the variables of this list, whose names are their keys.
    pub fn named_variables(&mut self, rules: &Rules, names: &str) {
        for name in names.split_whitespace() {
            self.variable(rules, name, name);
        }
    }

    pub fn variable(&mut self, rules: &Rules, name: &str, key: &str) {
        if let Some(value) = self.user.variable(name) {
            self.variable_with(rules, name, key, value);
        }
    }

    pub fn variable_with(&mut self, rules: &Rules, name: &str, key: &str, value: &str) {
        let mut sieve = Sieve::new(self.user, rules, Author::User, None);
        if let Some(value) = sieve.value(key, value) {
            self.settings.variables.insert(name.into(), value.into());
        }
        self.take(sieve.findings, Role::Carried, &format!("the variable {}", text::printable(name)));
    }

    pub fn open(&mut self, path: &Path, named_by: Author, role: Role) -> Option<File> {
        match self.user.find(path, named_by) {
            Found::At(real, author) if real.is_file() => {
                let is_readable = rustix::fs::access(&real, rustix::fs::Access::READ_OK).is_ok();
                is_readable.then(|| File { bytes: sieve::read(&real), real, author })
            }
            Found::OutOfBounds if role != Role::Unused && path.is_file() => {
                self.warnings.push(format!(
                    "the settings in {path:?} are not carried into the sandbox, since the project leads there and \
                     could lead to any file of yours; name that file from outside the project"
                ));
                None
            }
            _ => None,
        }
    }

    pub fn unreadable(&mut self, file: &File, role: Role) {
        self.settings.stand_ins.insert(file.real.clone(), UNREADABLE.into());
        if role != Role::Unused {
            self.warn_of_invalid(&file.real);
        }
    }

    fn warn_of_invalid(&mut self, real: &Path) {
        self.warnings.push(format!(
            "{real:?} is not valid or is larger than {} MiB, so its tool will refuse to run in the sandbox; correct it",
            sieve::MAX_FILE >> 20
        ));
    }

    /// `origin` names the file or the variable in a warning.
    pub fn take(&mut self, mut findings: Findings, role: Role, origin: &str) {
        self.settings.stand_ins.extend(findings.stand_ins);
        if role == Role::Unused {
            return;
        }
        self.settings.needed.extend(findings.needed);
        for path in findings.unshown.iter().filter(|path| !(self.is_in_sight)(path)) {
            let archives = if findings.find_links.contains(path) {
                Archives::directly_in(path)
            } else {
                Archives::default()
            };
            if !archives.are_all {
                let seen = if archives.paths.is_empty() {
                    "does not see it"
                } else {
                    "sees only the packages in it"
                };
                self.warnings.push(format!(
                    "{path:?} is named in {origin}, but the command {seen}; if it needs more, add --read {path:?}"
                ));
            }
            self.settings.needed.extend(archives.paths);
        }
        for what in findings.replaced {
            self.warnings.push(format!(
                "{what} looks like a secret, so the sandbox has `{REMOVED}` in its place in {origin}; if the command \
                 needs that setting, set it in the project or with --pass-env"
            ));
        }
        findings.unknown.dedup();
        if !findings.unknown.is_empty() {
            self.warnings.push(format!(
                "outgate does not know `{}` in {origin}, and does not carry it into the sandbox since it may hold a \
                 secret; if the command needs it, set it in the project or with --pass-env",
                text::printable(&findings.unknown.join("`, `"))
            ));
        }
    }
}
