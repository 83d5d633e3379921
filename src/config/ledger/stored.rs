//! How the ledger keeps paths and files.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io::{self, Write};
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A path that can be written as JSON although it is not UTF-8. A sandbox chooses many of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StoredPath(pub PathBuf);

/// A file name that stands for `path`.
pub fn name_for(path: &Path) -> String {
    format!("{:.32}", hex::encode(digest(&SHA256, path.as_os_str().as_bytes())))
}

/// Makes the folders that are missing. A reader finds the old content or the new, and never a part.
pub fn write_whole(file: &Path, content: &[u8]) -> io::Result<()> {
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(content)?;
    new.persist(file)?;
    Ok(())
}

impl Deref for StoredPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Borrow<Path> for StoredPath {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

impl From<&Path> for StoredPath {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl From<String> for StoredPath {
    fn from(text: String) -> Self {
        Self(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}

impl From<StoredPath> for String {
    fn from(path: StoredPath) -> Self {
        percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
    }
}
