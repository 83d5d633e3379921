//! The state of one attempt to load a policy, and typed access to the YAML tree.
//!
//! A method that meets a mistake records it and returns nothing or a default, so that reading goes
//! on. [`Loader::finish`] then throws the result away: no half-read policy ever gets out.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::agent::Agent;
use super::diagnostic::{self, NOT_SHOWN};
use super::schema::Section;
use super::setup::Setup;
use super::values::Parsed;
use super::version::{FileVersion, PinnedLinks, Stamp};
use super::yaml::{Node, Value};
use super::{Diagnostic, Errors, Overrides, Place, Sources, bounds, text};

pub struct Loader<'a> {
    pub sources: &'a Sources,
    pub overrides: &'a Overrides,
    /// The policy file, which every [`Field`] belongs to.
    pub file: File,
    /// The policy's relative paths start here.
    pub folder: PathBuf,
    pub agent: Option<Agent>,
    pub setups: BTreeMap<String, Setup>,
    pub selected: Option<String>,
    pub rules_read: usize,
    pub notes: Vec<String>,
    pub withheld_variables: Vec<&'static str>,
    pub versions: Vec<FileVersion>,
    links: PinnedLinks,
    bytes_read: usize,
    files: Vec<PathBuf>,
    short_names: HashMap<Arc<str>, PathBuf>,
    quoting: bool,
    errors: Errors,
    warnings: Vec<Diagnostic>,
}

pub struct Remarks {
    pub warnings: Vec<Diagnostic>,
    pub notes: Vec<String>,
    pub files: Vec<PathBuf>,
}

/// A file's two names.
#[derive(Clone)]
pub struct File {
    /// Messages use this name, which is the path as the user would open it.
    pub place: Place,
    /// The `rule` of a decision uses this name, which is the last part of the path unless another file has
    /// taken that.
    pub short: Arc<str>,
}

/// A value, with the key and the line that a message about it names.
#[derive(Clone, Copy)]
pub struct Field<'y> {
    pub key: &'y str,
    pub line: usize,
    pub node: &'y Node,
}

/// The known keys of one mapping.
#[derive(Default)]
pub struct Fields<'y>(Vec<Field<'y>>);

impl<'y> Fields<'y> {
    pub fn get(&self, key: &str) -> Option<Field<'y>> {
        self.0.iter().copied().find(|field| field.key == key)
    }

    pub fn all(&self) -> &[Field<'y>] {
        &self.0
    }
}

impl Field<'_> {
    pub fn is_empty_list(&self) -> bool {
        matches!(&self.node.value, Value::List(items) if items.is_empty())
    }
}

/// These methods read files and collect diagnostics.
impl<'a> Loader<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self {
            sources,
            overrides: &sources.overrides,
            file: File::named("the command line"),
            folder: PathBuf::new(),
            agent: None,
            setups: BTreeMap::new(),
            selected: None,
            rules_read: 0,
            notes: Vec::new(),
            withheld_variables: Vec::new(),
            versions: Vec::new(),
            links: PinnedLinks::default(),
            bytes_read: 0,
            files: Vec::new(),
            short_names: HashMap::new(),
            quoting: true,
            errors: Errors::default(),
            warnings: Vec::new(),
        }
    }

    /// Gives what has been `read`, unless there was a mistake, with the warnings, the notes and the files.
    pub fn finish<T>(mut self, read: Option<T>) -> Result<(T, Remarks), Errors> {
        diagnostic::tidy(&mut self.errors.errors);
        let read = read.filter(|_| self.errors.errors.is_empty()).ok_or(self.errors)?;
        diagnostic::tidy(&mut self.warnings);
        Ok((read, Remarks { warnings: self.warnings, notes: self.notes, files: self.files }))
    }

    /// Reads a file that the command line names.
    pub fn read_file(&mut self, path: &Path) -> Option<(File, String)> {
        let place = Place::whole(&path.to_string_lossy());
        self.try_read(path, "it").map_err(|message| self.error_at(place, message)).ok()
    }

    /// Reads a file that the policy file names on `line`.
    pub fn read_named_file(&mut self, path: &Path, line: usize) -> Option<(File, String)> {
        self.try_read(path, &path.to_string_lossy()).map_err(|message| self.error(line, message)).ok()
    }

    /// A message calls the file `name`.
    fn try_read(&mut self, path: &Path, name: &str) -> Result<(File, String), String> {
        let cannot_read = |cause| format!("cannot read {name}: {cause}");
        if self.bytes_read > bounds::TOTAL_BYTES {
            let limit = bounds::TOTAL_BYTES >> 20;
            return Err(format!(
                "cannot read {name}: the policy and its lists have passed the limit of {limit} MiB; name fewer lists"
            ));
        }
        let pinned = self.links.resolve(path);
        self.versions.push(FileVersion { path: path.to_owned(), stamp: Stamp::of(&pinned) });
        let bytes = text::read_bytes(&pinned);
        self.bytes_read += match &bytes {
            Ok(bytes) => bytes.len(),
            Err(text::Unreadable::TooLarge) => bounds::FILE_BYTES,
            Err(_) => 0,
        };
        let bytes = bytes.map_err(cannot_read)?;
        if let Some(ledger) = &self.sources.ledger {
            ledger.check(path, &bytes).map_err(|cause| format!("{name} {cause}"))?;
            if self.sources.working_folder.is_some()
                && ledger.folder().is_dir()
                && !pinned.starts_with("/proc")
            {
                // If it is not noted, no sandbox is kept from it, and the ledger's periods still show a change.
                let _ = ledger.accept(path, &bytes);
            }
        }
        let text = text::decode(&bytes).map_err(cannot_read)?;
        Ok((self.name_file(path), text))
    }

    pub fn name_file(&mut self, path: &Path) -> File {
        let place = Place::whole(&path.to_string_lossy());
        let last = Place::whole(&path.file_name().unwrap_or_default().to_string_lossy()).file;
        let path = absolute(path);
        let owner = self.short_names.entry(last.clone()).or_insert_with(|| path.clone());
        let short = if *owner == path { last } else { Place::whole(&path.to_string_lossy()).file };
        if !self.files.contains(&path) {
            self.files.push(path);
        }
        File { place, short }
    }

    pub fn error(&mut self, line: usize, message: impl Display) {
        self.error_at(self.file.place.at(line), message);
    }

    pub fn error_at(&mut self, place: Place, message: impl Display) {
        self.errors.push(place, message);
    }

    pub fn warn(&mut self, line: usize, message: impl Display) {
        self.warn_at(self.file.place.at(line), message);
    }

    pub fn warn_at(&mut self, place: Place, message: impl Display) {
        self.warnings.push(Diagnostic::new(place, message));
    }

    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn warn_about_clients(&mut self, line: usize, message: impl Display) {
        let warning = Diagnostic::new(self.file.place.at(line), message);
        self.warnings.push(Diagnostic { about_clients: true, ..warning });
    }

    /// Reads keys under which people paste secrets: no message made meanwhile quotes the file.
    pub fn without_quoting<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.quoting = false;
        let result = read(self);
        self.quoting = true;
        result
    }

    fn quoted(&self, text: &str) -> String {
        if self.quoting { diagnostic::quoted(text) } else { NOT_SHOWN.into() }
    }

    pub fn error_count(&self) -> usize {
        self.errors.errors.len()
    }

    /// Whether more errors were found than will be shown, so that costly work can stop.
    pub fn has_given_up(&self) -> bool {
        self.errors.truncated
    }
}

/// These methods read mappings.
impl Loader<'_> {
    /// The keys of a mapping that `section` describes. An absent or empty one has none.
    pub fn fields<'y>(&mut self, field: Option<Field<'y>>, section: &Section) -> Fields<'y> {
        let mut known = Vec::new();
        if let Some(field) = field.filter(|field| !matches!(field.node.value, Value::Map(_))) {
            self.wrong_shape(field, &format!("keys and values ({})", section.keys.join(", ")));
            return Fields(known);
        }
        for entry in self.entries(field) {
            match section.key(entry.key) {
                Some(key) => known.push(Field { key, ..entry }),
                None if self.has_given_up() => break,
                None => self.error(entry.line, section.unknown(entry.key, &self.quoted(entry.key))),
            }
        }
        Fields(known)
    }

    /// The keys under `key`, which may be absent or empty.
    pub fn section<'y>(&mut self, parent: &Fields<'y>, key: &str, section: &Section) -> Fields<'y> {
        let field = self.optional(parent, key);
        self.fields(field, section)
    }

    /// The entries of a mapping, those merged in with `<<` last. Keys that differ only in case are one key.
    pub fn entries<'y>(&mut self, field: Option<Field<'y>>) -> Vec<Field<'y>> {
        let Some(field) = field else { return Vec::new() };
        let Value::Map(pairs) = &field.node.value else {
            self.wrong_shape(field, "names with their values, as `name: value` on indented lines");
            return Vec::new();
        };
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut lines = HashMap::new();
        for (key, node) in pairs.iter() {
            let line = key.line;
            let Value::Text(key) = &key.value else {
                self.error(line, "a key must be plain text; put it in quotes");
                continue;
            };
            if let Some(flaw) = text::flaw(key) {
                self.error(line, flaw);
            } else if let Some(first) = lines.insert(key.to_ascii_lowercase(), line) {
                let key = self.quoted(key);
                self.error(line, format_args!("duplicate key {key}, also on line {first}; merge the two"));
            } else if &**key == "<<" {
                for source in self.items(Some(Field { key, line, node }), bounds::ITEMS) {
                    merged.extend(self.entries(Some(source)));
                }
            } else {
                entries.push(Field { key, line, node });
            }
        }
        merged.retain(|entry| lines.insert(entry.key.to_ascii_lowercase(), entry.line).is_none());
        entries.extend(merged);
        entries
    }

    /// A key that may be left with nothing under it, as happens when its lines are commented out.
    /// Every other empty key is an error, since its absence would mean more than it says.
    pub fn optional<'y>(&mut self, fields: &Fields<'y>, key: &str) -> Option<Field<'y>> {
        let field = fields.get(key)?;
        if matches!(field.node.value, Value::Empty) {
            self.warn(
                field.line,
                format_args!("`{key}` is empty and has no effect; fill it in or remove it"),
            );
            return None;
        }
        Some(field)
    }

    pub fn required<'y>(
        &mut self,
        parent: Field<'y>,
        fields: &Fields<'y>,
        key: &str,
        example: &str,
    ) -> Option<Field<'y>> {
        let field = fields.get(key);
        if field.is_none() && matches!(parent.node.value, Value::Map(_)) {
            self.error(parent.line, format_args!("`{key}` is missing here; add it, as `{key}: {example}`"));
        }
        field
    }
}

/// These methods read lists and single values.
impl Loader<'_> {
    /// The items of a list. A single value stands for a list of one.
    pub fn items<'y>(&mut self, field: Option<Field<'y>>, most: usize) -> Vec<Field<'y>> {
        let Some(field @ Field { key, line, node }) = field else { return Vec::new() };
        match &node.value {
            Value::Empty => self.wrong_shape(field, "a list"),
            // `-a.test` is a valid name, and under `deny` it would deny nothing that was meant.
            Value::Text(text) if text.starts_with('-') => {
                self.error(node.line, "put a space after the `-` of a list item")
            }
            Value::Text(_) | Value::Map(_) => return vec![Field { line: node.line, ..field }],
            Value::List(items) if items.len() > most => {
                self.error(line, format_args!("`{key}` has more than the limit of {most} items; shorten it"));
            }
            Value::List(items) => {
                let (empty, given): (Vec<_>, _) =
                    items.iter().partition(|item| matches!(item.value, Value::Empty));
                if !empty.is_empty() {
                    self.error(line, format_args!("`{key}` has an empty item; fill it in or remove its `-`"));
                }
                return given.into_iter().map(|node| Field { key, line: node.line, node }).collect();
            }
        }
        Vec::new()
    }

    pub fn list<T>(&mut self, field: Option<Field>, parse: impl Fn(&str) -> Parsed<T>) -> Vec<T> {
        let items = self.items(field, bounds::ITEMS);
        items.into_iter().filter_map(|item| self.value(Some(item), &parse)).collect()
    }

    pub fn value<T>(&mut self, field: Option<Field>, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        let field = field?;
        let text = self.text(field)?;
        self.parsed(field, text, parse)
    }

    /// Parses `text`, which is the value or the key of `field`.
    pub fn parsed<T>(
        &mut self,
        field: Field,
        text: &str,
        parse: impl FnOnce(&str) -> Parsed<T>,
    ) -> Option<T> {
        let report =
            |cause| self.error(field.line, format_args!("{}: {} {cause}", field.key, self.quoted(text)));
        parse(text).map_err(report).ok()
    }

    /// A value without the space around it.
    pub fn text<'y>(&mut self, field: Field<'y>) -> Option<&'y str> {
        match &field.node.value {
            Value::Text(text) if !text.trim().is_empty() => match text::flaw(text) {
                None => return Some(text.trim()),
                Some(flaw) => self.error(field.line, flaw),
            },
            _ => self.wrong_shape(field, "a single value"),
        }
        None
    }

    /// A path as the user would open it from the working folder.
    pub fn relative_path(&mut self, field: Option<Field>) -> Option<PathBuf> {
        let path = self.value(field, |text| match text.starts_with(['~', '$']) {
            true => Err("is not expanded here; write the path in full".into()),
            false => Ok(PathBuf::from(text)),
        })?;
        Some(self.folder.join(path))
    }

    pub fn path(&mut self, field: Option<Field>) -> Option<PathBuf> {
        self.relative_path(field).map(|path| absolute(&path))
    }

    fn wrong_shape(&mut self, field: Field, expected: &str) {
        let key = diagnostic::quoted(field.key);
        let message = match &field.node.value {
            Value::Text(text) if !text.trim().is_empty() => {
                format!("{key} takes {expected}, not a single value")
            }
            Value::Empty | Value::Text(_) => format!("{key} is empty; give it {expected}"),
            Value::List(_) => format!("{key} takes {expected}, not a list; remove the `-` or the brackets"),
            Value::Map(_) => format!("{key} takes {expected}; put it in quotes if it holds `{{` or `: `"),
        };
        self.error(field.line, message);
    }
}

impl File {
    pub fn named(name: &str) -> Self {
        Self { place: Place::whole(name), short: name.into() }
    }

    /// How a decision names a rule on `line`.
    pub fn source(&self, line: usize) -> Arc<str> {
        format!("{}:{line}", self.short).into()
    }
}

/// A sandbox may change the working folder, and a reload must still find the same files.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}
