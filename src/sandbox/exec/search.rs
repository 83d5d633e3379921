//! Searching the writable mounts, once the command has gone, for what could harm whoever uses them next:
//! a symbolic link that leads a host program elsewhere, or a passed secret that is about to be published.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use serde::Serialize;

use super::files::walk;

/// A shorter value, such as `1` or `true`, would be found everywhere.
const MIN_VALUE: usize = 6;
const MAX_LISTED: usize = 50;
/// A sparse file can be made to take any time to read.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const CHUNK: usize = 256 * 1024;

#[derive(Default, Serialize)]
pub struct Findings {
    /// Whether everything could be read in time.
    pub complete: bool,
    pub symlinks: usize,
    pub values: usize,
    /// The first of each kind. A passed value that is part of a path is blanked out.
    pub listed: Vec<Finding>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Finding {
    Symlink { path: String, target: String },
    Value { path: String, variable: String },
}

pub fn search(roots: &[PathBuf], passed: &[(String, OsString)]) -> Findings {
    let long_enough = passed.iter().filter(|(_, value)| value.len() >= MIN_VALUE);
    let values = long_enough.map(|(name, value)| (name.as_str(), Finder::new(value.as_bytes()))).collect();
    let mut search = Search {
        values,
        deadline: Instant::now() + TIME_LIMIT,
        findings: Findings { complete: true, ..Findings::default() },
    };
    for entry in roots.iter().flat_map(|root| walk(root)) {
        let visited = entry.and_then(|(path, found)| search.visit(&path, &found));
        search.findings.complete &= visited.is_ok();
        if visited.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            break;
        }
    }
    search.findings
}

struct Search<'a> {
    values: Vec<(&'a str, Finder<'a>)>,
    deadline: Instant,
    findings: Findings,
}

impl<'a> Search<'a> {
    fn visit(&mut self, path: &Path, found: &std::fs::Metadata) -> io::Result<()> {
        self.check_time()?;
        let mut variables: Vec<_> = self.within(path.file_name().unwrap_or_default().as_bytes()).collect();
        if found.is_symlink() {
            let target = path.read_link()?;
            variables.extend(self.within(target.as_os_str().as_bytes()));
            self.findings.symlinks += 1;
            if self.findings.symlinks <= MAX_LISTED {
                self.findings
                    .listed
                    .push(Finding::Symlink { path: self.blanked(path), target: self.blanked(&target) });
            }
        } else if found.is_file() && !self.values.is_empty() {
            self.read(path, &mut variables)?;
        }
        variables.sort_unstable();
        variables.dedup();
        for variable in variables {
            self.findings.values += 1;
            if self.findings.values <= MAX_LISTED {
                self.findings
                    .listed
                    .push(Finding::Value { path: self.blanked(path), variable: variable.into() });
            }
        }
        Ok(())
    }

    fn read(&self, path: &Path, variables: &mut Vec<&'a str>) -> io::Result<()> {
        let mut file =
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        // The end of each chunk is kept, since a value may lie across two.
        let overlap = self.values.iter().map(|(_, value)| value.needle().len()).max().unwrap_or(0);
        let mut window = Vec::new();
        while (&mut file).take(CHUNK as u64).read_to_end(&mut window)? > 0 {
            self.check_time()?;
            let new: Vec<_> = self.within(&window).filter(|name| !variables.contains(name)).collect();
            variables.extend(new);
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(())
    }

    /// The variables whose values are in `bytes`.
    fn within(&self, bytes: &[u8]) -> impl Iterator<Item = &'a str> {
        self.values.iter().filter(|(_, value)| value.find(bytes).is_some()).map(|(name, _)| *name)
    }

    fn blanked(&self, path: &Path) -> String {
        let blank = |text: String, (name, value): &(&str, Finder<'_>)| {
            text.replace(&*String::from_utf8_lossy(value.needle()), &format!("${name}"))
        };
        self.values.iter().fold(path.to_string_lossy().into_owned(), blank)
    }

    fn check_time(&self) -> io::Result<()> {
        if Instant::now() < self.deadline { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
    }
}

/// Writes one line for each finding. The command chose these names, so they are quoted and escaped.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { complete, symlinks, values, listed } = self;
        let caveat = if *complete { "" } else { " (some files could not be searched)" };
        writeln!(f, "In the writable mounts: symbolic links {symlinks}, passed values {values}{caveat}")?;
        listed.iter().try_for_each(|finding| match finding {
            Finding::Symlink { path, target } => writeln!(f, "  {path:?} links to {target:?}"),
            Finding::Value { path, variable } => writeln!(f, "  {path:?} holds the value of {variable}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_across_chunks_and_in_names_but_never_repeated() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("big"), [&vec![b'x'; CHUNK - 3][..], b"s3cr3t-value"].concat())
            .unwrap();
        std::fs::write(folder.path().join("clean"), "s3cr3t-valu 1").unwrap();
        std::os::unix::fs::symlink("/s3cr3t-value", folder.path().join("link")).unwrap();
        let passed = [("TOKEN".into(), "s3cr3t-value".into()), ("CI".into(), "1".into())];

        let findings = search(&[folder.path().into()], &passed);
        assert_eq!((findings.complete, findings.symlinks, findings.values), (true, 1, 2));
        let text = findings.to_string();
        assert!(
            text.contains("big\" holds the value of TOKEN") && text.contains("links to \"/$TOKEN\""),
            "{text}"
        );
        assert!(!text.contains("s3cr3t"));
    }
}
