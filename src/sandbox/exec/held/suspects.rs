//! What could run by itself, among the files that the command was free to change.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use super::copies::Identity;
use super::git::settings::{self, Edit};
use super::git::{self, Checkout, Part};
use super::reach::Reach;
use super::store::Record;
use super::survey::Survey;
use super::trees::{self, Anchored};
use crate::config::links::resolve;
use crate::sandbox::exec::files::{entries, walk};
use crate::sandbox::exec::git_config;

pub enum Suspect {
    /// What a shell, an editor or an agent obeys, or what git's settings name.
    Obeyed,
    /// A part of a git folder, or what leads git to one.
    Whole,
    /// A settings file of git's, and the entries in it that are not known to be harmless.
    Settings(Edit),
}

/// `is_known` says whether a git folder was guarded during the run.
pub fn find(survey: &Survey, reach: &Reach, is_known: impl Fn(&Path) -> bool) -> BTreeMap<PathBuf, Suspect> {
    let mut whole: Vec<PathBuf> = survey.strays.iter().cloned().collect();
    let mut suspects = BTreeMap::new();
    for found in survey.obeyed.iter().filter_map(|path| resolve(path).ok()) {
        // A link that leads nowhere yet is obeyed as soon as it does.
        let mut links = found.links.iter().filter(|link| found.exists || link.rest.as_os_str().is_empty());
        match links.find(|link| reach.holds(&link.path)) {
            Some(link) => whole.push(link.path.clone()),
            None if found.exists && reach.holds(&found.real) && has_files(&found.real) => {
                suspects.insert(found.real, Suspect::Obeyed);
            }
            None => {}
        }
    }
    let is_checked = |git_dir: &Path| is_known(git_dir) || survey.has_searched(git_dir, reach);
    let leads_elsewhere =
        |pointer: &&PathBuf| !git::git_dir_of(pointer).is_some_and(|git_dir| is_checked(&git_dir));
    whole.extend(survey.pointers.iter().filter(leads_elsewhere).cloned());

    for git_dir in survey.git_dirs.iter().filter(|git_dir| reach.holds(git_dir)) {
        // Git would take the working tree itself for a repository, once `.git` failed it.
        if trees::exists(&git_dir.join(".git")) && !git_dir.ends_with(".git") {
            whole.push(git_dir.join("HEAD"));
        }
        if !git::common_dir(git_dir).is_some_and(|common| is_checked(&common)) {
            whole.push(git_dir.join("commondir"));
        }
        let hooks = git_dir.join("hooks");
        match trees::is_folder(&hooks) {
            true => whole.extend(entries(&hooks).filter(|hook| !git::is_harmless_hook(hook))),
            false => whole.push(hooks),
        }
        whole.extend(
            Part::PROGRESS
                .map(|name| git_dir.join(name))
                .into_iter()
                .filter(|folder| !git::is_harmless_progress(folder)),
        );
        for file in Part::SETTINGS.map(|name| git_dir.join(name)) {
            match settings::read(&file).and_then(|text| settings::parse(&text)) {
                Ok(all) => {
                    let (_, risky) = Edit::between(&[], &all, git_dir);
                    suspects.extend((!risky.is_empty()).then_some((file, Suspect::Settings(risky))));
                }
                Err(_) => whole.push(file),
            }
        }
    }
    suspects.extend(whole.into_iter().filter(|path| trees::exists(path)).map(|path| (path, Suspect::Whole)));
    suspects.retain(|path, _| reach.holds(path));
    suspects
}

impl Suspect {
    /// Gives a text that changes whenever the suspect does.
    pub fn fingerprint(&self, path: &Path) -> String {
        let content = match self {
            Self::Obeyed | Self::Whole => trees::fingerprint(path),
            Self::Settings(risky) => hex::encode(digest(&SHA256, &git_config::write(&risky.added))),
        };
        // One that another run has held, and that the command has made again, is not the user's.
        format!("{content} {:?}", Identity::of(path).ok())
    }

    /// `checkout` is the working tree that is to leave it out.
    pub fn hold(self, path: &Path, checkout: Option<Checkout>, record: &Record) -> io::Result<()> {
        let Self::Settings(risky) = self else { return record.take_new(path, checkout) };
        // Git's own lock is not waited for, since the command may have left one behind.
        let file = Anchored::new(path)?;
        let removal = Edit { removed: risky.added.clone(), added: Vec::new() };
        let harmless = removal.apply(&trees::read(&file.path)?)?;
        // Holding comes first, so that nothing is lost, but the settings must go even if it fails.
        let held = record.add_settings(path, &risky);
        let permissions = file.path.metadata()?.permissions();
        fs::remove_file(&file.path)?;
        let mut new = File::create_new(&file.path)?;
        new.set_permissions(permissions)?;
        new.write_all(&harmless).and(held)
    }
}

/// Tells whether there is any file at or below `path`. A folder that cannot be read counts as having one.
fn has_files(path: &Path) -> bool {
    walk(path).any(|entry| !entry.is_ok_and(|(_, found)| found.is_dir()))
}
