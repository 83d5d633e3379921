//! The Python packages in a folder that `find-links` names. It may hold anything else too, as `~/Downloads` does.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

/// The archives are limited, since each one becomes a mount.
const MAX_ARCHIVES: usize = 500;

#[derive(Default)]
pub struct Archives {
    pub paths: Vec<PathBuf>,
    /// Whether the folder has some, and nothing else.
    pub are_all: bool,
}

impl Archives {
    pub fn directly_in(folder: &Path) -> Self {
        let entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().collect();
        let paths: Vec<_> = entries.iter().filter(|entry| is_package(entry)).map(DirEntry::path).collect();
        if paths.is_empty() || paths.len() > MAX_ARCHIVES {
            return Self::default();
        }
        Self { are_all: paths.len() == entries.len(), paths }
    }
}

/// A wheel, or a source archive that is named as PEP 625 says. A link could lead to any file.
fn is_package(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let name = name.to_string_lossy();
    let version = name.strip_suffix(".tar.gz").and_then(|stem| stem.rsplit_once('-')).map(|(_, end)| end);
    let is_source = version
        .and_then(|version| version.split_once('.'))
        .is_some_and(|(major, _)| major.parse::<u16>().is_ok());
    (name.ends_with(".whl") || is_source) && entry.file_type().is_ok_and(|kind| kind.is_file())
}
