//! The parts of a listing that outgate reads.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Debug, PartialEq)]
pub enum Member {
    /// The registry's own spelling of the package's name.
    Name(String),
    File(ListedFile),
    /// npm lists the dates apart from the versions.
    Time {
        version: String,
        time: Timestamp,
    },
    Tag {
        tag: String,
        version: String,
    },
    /// Python lists the versions apart from the files.
    Version(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct ListedFile {
    /// This is the version, or for Python the file's name.
    pub id: String,
    /// Cargo repeats the package's name for each version.
    pub name: Option<String>,
    pub link: Option<String>,
    pub time: Option<Timestamp>,
}

pub enum Edit {
    Keep,
    Drop,
    /// A tag gets this version.
    Replace(String),
}

#[derive(Debug, PartialEq)]
pub struct Unreadable;

/// One look at the bytes that have come so far.
pub(super) struct Pass<'v, 'o> {
    pub visit: &'v mut dyn FnMut(Member) -> Edit,
    pub output: Option<&'o mut Vec<u8>>,
    pub is_last: bool,
}

/// A package's author writes most of a JSON member, so a field of another type is no fault.
#[derive(Default, Deserialize)]
pub(super) struct Fields<'a> {
    #[serde(borrow)]
    pub dist: Option<&'a RawValue>,
    pub tarball: Option<&'a RawValue>,
    pub filename: Option<&'a RawValue>,
    pub url: Option<&'a RawValue>,
    #[serde(rename = "upload-time", alias = "upload_time_iso_8601")]
    pub upload_time: Option<&'a RawValue>,
    pub name: Option<&'a RawValue>,
    pub vers: Option<&'a RawValue>,
    pub pubtime: Option<&'a RawValue>,
}

impl Pass<'_, '_> {
    pub fn write(&mut self, bytes: &[u8]) {
        if let Some(output) = &mut self.output {
            output.extend_from_slice(bytes);
        }
    }

    /// Writes the `bytes` of a file unless it is dropped.
    pub fn offer(&mut self, file: ListedFile, bytes: &[u8]) {
        if !matches!((self.visit)(Member::File(file)), Edit::Drop) {
            self.write(bytes);
        }
    }
}

pub(super) fn parsed<'a, T: Deserialize<'a>>(value: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(value?.get()).ok()
}
