//! A JSON listing. This steps through the outer objects and lists, and leaves each of their members to serde.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::member::{Edit, Fields, ListedFile, Member, Pass, Unreadable, parsed};

pub(super) struct Walk {
    /// This is taken when the document begins.
    root: Option<Section>,
    open: Vec<Container>,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Npm,
    Versions,
    Times,
    Tags,
    Pypi,
    Releases,
    Files,
    VersionList,
}

struct Container {
    section: Section,
    closer: u8,
    has_output: bool,
}

enum Stop {
    NeedsMore,
    Unreadable,
}

/// The bytes of one step, which counts only if it is complete.
struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Walk {
    pub fn of_npm() -> Self {
        Self { root: Some(Section::Npm), open: Vec::new() }
    }

    pub fn of_pypi() -> Self {
        Self { root: Some(Section::Pypi), open: Vec::new() }
    }

    /// Gives the number of bytes that it has used.
    pub fn read(&mut self, bytes: &[u8], pass: &mut Pass<'_, '_>) -> Result<usize, Unreadable> {
        let mut cursor = Cursor { bytes, position: 0 };
        loop {
            let used = cursor.position;
            match self.step(&mut cursor, pass) {
                Ok(()) => {}
                Err(Stop::NeedsMore) if !pass.is_last || self.has_ended() => return Ok(used),
                Err(_) => return Err(Unreadable),
            }
        }
    }

    fn has_ended(&self) -> bool {
        self.root.is_none() && self.open.is_empty()
    }

    /// Takes one bracket or one member. The commas are written afresh, since a member before one may be dropped.
    fn step(&mut self, cursor: &mut Cursor<'_>, pass: &mut Pass<'_, '_>) -> Result<(), Stop> {
        let Some(container) = self.open.last_mut() else {
            cursor.expect(b'{')?;
            let section = self.root.take().ok_or(Stop::Unreadable)?;
            self.open.push(Container { section, closer: b'}', has_output: false });
            pass.write(b"{");
            return Ok(());
        };
        if cursor.takes(container.closer)? {
            pass.write(&[container.closer]);
            self.open.pop();
            return Ok(());
        }
        cursor.takes(b',')?;
        cursor.peek()?;
        let start = cursor.position;
        let mut key = String::new();
        if container.closer == b'}' {
            key = cursor.value()?;
            cursor.expect(b':')?;
        }
        let opener = cursor.peek()?;
        if let Some(section) = container.section.below(&key).filter(|_| b"{[".contains(&opener)) {
            cursor.position += 1;
            container.write(&[cursor.since(start)], pass);
            self.open.push(Container {
                section,
                closer: if opener == b'{' { b'}' } else { b']' },
                has_output: false,
            });
            return Ok(());
        }
        let before_value = cursor.since(start);
        match container.section.member(key, cursor)?.map_or(Edit::Keep, &mut pass.visit) {
            Edit::Keep => container.write(&[cursor.since(start)], pass),
            Edit::Replace(text) => {
                container.write(&[before_value, serde_json::Value::from(text).to_string().as_bytes()], pass);
            }
            Edit::Drop => {}
        }
        Ok(())
    }
}

impl Section {
    fn below(self, key: &str) -> Option<Self> {
        match (self, key) {
            (Self::Npm, "versions") => Some(Self::Versions),
            (Self::Npm, "time") => Some(Self::Times),
            (Self::Npm, "dist-tags") => Some(Self::Tags),
            (Self::Pypi, "files" | "urls") | (Self::Releases, _) => Some(Self::Files),
            (Self::Pypi, "releases") => Some(Self::Releases),
            (Self::Pypi, "versions") => Some(Self::VersionList),
            _ => None,
        }
    }

    /// Reads the value under `key`.
    fn member(self, key: String, cursor: &mut Cursor<'_>) -> Result<Option<Member>, Stop> {
        Ok(match (self, key.as_str()) {
            (Self::Npm, "name") => cursor.leniently()?.map(Member::Name),
            // The document of a single version has its link at the top.
            (Self::Npm, "dist") => Some(Member::File(ListedFile {
                link: parsed(cursor.fields()?.tarball),
                ..ListedFile::default()
            })),
            (Self::Versions, _) => {
                let link = parsed(cursor.fields()?.dist).and_then(|dist: Fields<'_>| parsed(dist.tarball));
                Some(Member::File(ListedFile { id: key, link, ..ListedFile::default() }))
            }
            (Self::Times, _) => cursor.leniently()?.map(|time| Member::Time { version: key, time }),
            (Self::Tags, _) => cursor.leniently()?.map(|version| Member::Tag { tag: key, version }),
            (Self::Files, _) => {
                let fields = cursor.fields()?;
                Some(Member::File(ListedFile {
                    id: parsed(fields.filename).unwrap_or_default(),
                    name: None,
                    link: parsed(fields.url),
                    time: parsed(fields.upload_time),
                }))
            }
            (Self::VersionList, _) => cursor.leniently()?.map(Member::Version),
            _ => cursor.value::<IgnoredAny>().map(|_| None)?,
        })
    }
}

impl Container {
    fn write(&mut self, parts: &[&[u8]], pass: &mut Pass<'_, '_>) {
        if std::mem::replace(&mut self.has_output, true) {
            pass.write(b",");
        }
        parts.iter().for_each(|part| pass.write(part));
    }
}

impl<'a> Cursor<'a> {
    /// Moves to the next byte that is no white space.
    fn peek(&mut self) -> Result<u8, Stop> {
        let rest = self.bytes[self.position..].trim_ascii_start();
        self.position = self.bytes.len() - rest.len();
        rest.first().copied().ok_or(Stop::NeedsMore)
    }

    fn takes(&mut self, byte: u8) -> Result<bool, Stop> {
        let is_next = self.peek()? == byte;
        self.position += usize::from(is_next);
        Ok(is_next)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.takes(byte)? { Ok(()) } else { Err(Stop::Unreadable) }
    }

    fn since(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..self.position]
    }

    fn value<T: Deserialize<'a>>(&mut self) -> Result<T, Stop> {
        // A number may go on in the next piece, so serde never sees the start of one at the end.
        let rest = &self.bytes[self.position..];
        let unfinished = rest.iter().rev().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        let mut values = serde_json::Deserializer::from_slice(&rest[..rest.len() - unfinished]).into_iter();
        match values.next() {
            Some(Ok(value)) => {
                self.position += values.byte_offset();
                Ok(value)
            }
            Some(Err(error)) if !error.is_eof() => Err(Stop::Unreadable),
            _ => Err(Stop::NeedsMore),
        }
    }

    /// `None` for a value of another type.
    fn leniently<T: Deserialize<'a>>(&mut self) -> Result<Option<T>, Stop> {
        Ok(parsed(Some(self.value::<&RawValue>()?)))
    }

    fn fields(&mut self) -> Result<Fields<'a>, Stop> {
        if self.peek()? == b'{' {
            self.value()
        } else {
            self.value::<IgnoredAny>().map(|_| Fields::default())
        }
    }
}
