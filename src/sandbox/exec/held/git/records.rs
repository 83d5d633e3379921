//! The reflogs, and the conflicts that `git rerere` remembers.
//!
//! Git writes text of the command's choosing to these, and follows a link in their place. So the command gets a copy,
//! from which only plain files go back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::config::ledger::StoredPath;
use crate::sandbox::exec::held::trees::{self, Anchored, Copying};

const MAX_BYTES: u64 = 256 << 20;

/// Each file that was copied, by its path in the git folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Records(BTreeMap<StoredPath, Copied>);

#[derive(PartialEq, Serialize, Deserialize)]
struct Copied {
    length: usize,
    digest: String,
}

impl Records {
    pub fn copy(&mut self, host: &Path, copy: &Path, name: &Path) -> io::Result<()> {
        // A large repository has thousands of these, and git does without their history.
        let remotes = host.join("logs/refs/remotes");
        let is_wanted = name == Path::new("logs") || trees::is_small(&host.join(name));
        let choose = |path: &Path| match path {
            _ if !is_wanted || path == remotes => Copying::Placeholder,
            _ if path.is_symlink() || !path.exists() => Copying::Nothing,
            _ => Copying::Whole,
        };
        trees::copy(&host.join(name), &copy.join(name), choose)?;
        for (inner, path, _) in trees::files(&copy.join(name)).filter(|(_, _, found)| found.is_file()) {
            self.0.insert(StoredPath(name.join(inner)), Copied::of(&read(&path)?));
        }
        Ok(())
    }

    /// Takes a file out of the copy again.
    pub fn forget(&mut self, copy: &Path, file: &Path) -> io::Result<()> {
        self.0.remove(file).map_or(Ok(()), |_| fs::remove_file(copy.join(file)))
    }

    /// What the command added to a reflog is added to the host's. Any other change is made only if the host has made
    /// none. A `mirrored` file is left out.
    pub fn carry_back(
        &self,
        host: &Path,
        copy: &Path,
        name: &Path,
        mirrored: Option<&Path>,
    ) -> io::Result<()> {
        let folder = copy.join(name);
        let present =
            trees::files(&folder).filter(|(_, _, found)| found.is_file() && found.len() <= MAX_BYTES);
        let present = present.map(|(inner, _, _)| name.join(inner));
        let present: BTreeSet<_> = present.filter(|file| Some(file.as_path()) != mirrored).collect();
        let is_unchanged = |file: &Path| {
            read(&host.join(file)).is_ok_and(|text| self.0.get(file) == Some(&Copied::of(&text)))
        };
        for file in self.0.keys().filter(|file| file.starts_with(name) && !present.contains(&file.0)) {
            if is_unchanged(file) {
                fs::remove_file(&Anchored::new(&host.join(&**file))?.path)?;
                // A branch may now have the name of the folder. One that is not empty stays.
                for folder in file.ancestors().skip(1).take_while(|folder| folder.iter().count() > 3) {
                    let _ = fs::remove_dir(host.join(folder));
                }
            }
        }
        for file in &present {
            let text = read(&copy.join(file))?;
            let added = match self.0.get(file.as_path()) {
                _ if name != Path::new("logs") && trees::exists(&host.join(file)) => None,
                None => Some(&text[..]),
                Some(before) => text
                    .split_at_checked(before.length)
                    .filter(|(old, _)| Copied::of(old) == *before)
                    .map(|(_, added)| added),
            };
            let written = match added {
                Some([]) => Ok(()),
                // A run that is settled again after a kill must not add the same twice.
                Some(added) if read(&host.join(file)).is_ok_and(|text| text.ends_with(added)) => Ok(()),
                Some(added) => write(&host.join(file), added, File::options().append(true)),
                None if self.0.get(file.as_path()) == Some(&Copied::of(&text)) => Ok(()),
                None if is_unchanged(file) => {
                    write(&host.join(file), &text, File::options().write(true).truncate(true))
                }
                None => Ok(()),
            };
            // The host may have a folder of that name by now, as after a branch was renamed.
            if let Err(error) = written {
                tracing::warn!("the command's entries in {:?} are lost: {error}", host.join(file));
            }
        }
        Ok(())
    }
}

impl Copied {
    fn of(text: &[u8]) -> Self {
        Self { length: text.len(), digest: hex::encode(digest(&SHA256, text)) }
    }
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    trees::open(file)?.take(MAX_BYTES).read_to_end(&mut text)?;
    Ok(text)
}

fn write(real: &Path, text: &[u8], how: &mut fs::OpenOptions) -> io::Result<()> {
    let file = Anchored::with_folders(real)?;
    how.create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&file.path)?.write_all(text)
}
