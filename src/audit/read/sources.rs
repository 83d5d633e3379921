//! From the paths that a user gives to inputs in the order in which they were written.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::hash::Hash;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;

use super::lines::Lines;
use super::reader::{OpenInput, ReadError, Reader, Reading, Visitor};
use super::record::{Entry, Stamp};
use crate::audit::folder::{FileName, identity, list_runs};
use crate::wire::RunId;
use crate::wire::text::printable;

/// What outgate itself keeps in a log folder beside the logs: the state of runs, and the ledger of sandboxes.
const OWN_FOLDERS: [&str; 2] = ["state", "sandboxes"];

/// The most files that are open at once to merge them by time.
const MAX_MERGED: usize = 128;

/// Files, the logs in folders, and pipes.
pub struct Sources {
    pub(super) sources: Vec<Source>,
    ignored: Vec<String>,
    progress: Arc<AtomicU64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// The inputs are read one after another, which keeps each chain in order.
    ByInput,
    /// The runs of a folder are also interleaved as they happened.
    ByTime,
}

/// How far the reading is, for another thread to show.
pub struct Progress {
    done: Arc<AtomicU64>,
    /// The size of the input is unknown if it includes a pipe.
    pub total: Option<u64>,
}

pub(super) struct Source {
    pub name: Arc<str>,
    pub path: PathBuf,
    pub metadata: Metadata,
    /// The part of a file to read.
    pub range: Range<u64>,
    in_folder: bool,
    /// This is a pipe, or the temporary copy of one. A file has no handle, since it is opened only while it
    /// is read.
    handle: Option<File>,
    first: Option<Stamp>,
}

impl Sources {
    /// Finds the inputs at `paths`, where `-` stands for standard input.
    pub fn find(paths: &[PathBuf]) -> Result<Self, ReadError> {
        let mut found = Self { sources: Vec::new(), ignored: Vec::new(), progress: Arc::default() };
        for path in paths {
            found.add(path).map_err(|error| ReadError::Input { name: name_of(path), error })?;
        }
        Ok(found)
    }

    /// Finds only the files that outgate wrote for `run` in its log folder.
    pub fn of_run(folder: &Path, run: &RunId) -> Result<Self, ReadError> {
        // The folder may hold many thousands of runs, and need not be listed for one that never rolled.
        let newest = folder.join(format!("{run}.jsonl"));
        if first_stamp(&newest).is_some_and(|first| first.seq == 1) {
            return Self::find(&[newest]);
        }
        let mut runs =
            list_runs(folder).map_err(|error| ReadError::Input { name: name_of(folder), error })?;
        Self::find(&Vec::from_iter(runs.remove(run).into_iter().flatten().map(|file| file.path)))
    }

    /// Adds lines that were fetched from elsewhere into a temporary file.
    pub fn add_copy(&mut self, name: &str, mut copy: File) -> Result<(), ReadError> {
        let metadata = copy.rewind().and_then(|()| copy.metadata());
        let metadata = metadata.map_err(|error| ReadError::Input { name: name.into(), error })?;
        self.sources.push(Source::new(Path::new(name), metadata, Some(copy)));
        Ok(())
    }

    /// The run with the newest `run_start`.
    pub fn last_run(&mut self) -> Result<Option<RunId>, ReadError> {
        let modified = |source: &Source| {
            let time = source.metadata.modified().ok().filter(|_| source.handle.is_none());
            time.and_then(|time| Timestamp::try_from(time).ok()).unwrap_or(Timestamp::MAX)
        };
        let mut newest_first: Vec<_> = self.sources.iter_mut().collect();
        newest_first.sort_by_key(|source| Reverse(modified(source)));
        let mut last: Option<(Timestamp, String)> = None;
        for source in newest_first {
            // A file holds no start later than its last change, whose time some file systems round down.
            if last.as_ref().is_some_and(|(time, _)| time.duration_since(modified(source)).as_secs() > 2) {
                break;
            }
            source.peek()?;
            let mut lines = Lines::new(source.open()?).map_err(|error| source.failed(error))?;
            while lines.advance().unwrap_or(false) {
                let is_start =
                    memchr::memmem::find(lines.line(), br#","seq":1,"event":"run_start""#).is_some();
                let start = is_start.then(|| Stamp::peek(lines.line())).flatten();
                last = last.max(start.map(|start| (start.time, start.run)));
            }
            source.rewind()?;
        }
        Ok(last.and_then(|(_, run)| run.parse().ok()))
    }

    pub fn includes(&self, file: &Metadata) -> bool {
        self.sources.iter().any(|source| identity(&source.metadata) == identity(file))
    }

    pub fn has_pipe(&self) -> bool {
        self.sources.iter().any(Source::is_pipe)
    }

    pub fn progress(&self) -> Progress {
        let size = |source: &Source| source.metadata.is_file().then_some(source.metadata.len());
        Progress { done: self.progress.clone(), total: self.sources.iter().map(size).sum() }
    }

    /// Hands each record to `add`, one input after another.
    pub fn read_all(self, mut reader: Reader, mut add: impl FnMut(&Entry<'_>)) -> Result<Reading, ReadError> {
        self.read(Order::ByInput, &mut reader, &mut |entry| {
            add(entry);
            Ok(())
        })?;
        reader.finish()
    }

    pub fn read(
        mut self,
        order: Order,
        reader: &mut Reader,
        visit: &mut Visitor<'_>,
    ) -> Result<(), ReadError> {
        if self.sources.len() > 1 {
            self.sort()?;
        }
        if let Some(run) = &reader.only {
            self.leave_out_other_runs(run);
        }
        reader.reading.skipped.files = self.ignored;

        let most_open = if order == Order::ByTime { MAX_MERGED } else { 1 };
        let mut waiting = VecDeque::from(self.sources);
        // Each open input stands at its next line, and is filed under that line's time.
        let mut open = BTreeMap::<(Timestamp, Reverse<usize>), (Source, OpenInput<'_>)>::new();
        loop {
            let is_due = |next: &mut Source| match open.first_key_value() {
                None => true,
                Some(((now, _), _)) => {
                    let shares_run = |(source, _): &(Source, _)| source.run() == next.run();
                    open.len() < most_open && next.time() <= *now && !open.values().any(shares_run)
                }
            };
            let (time, rank, source, mut input) = if let Some(source) = waiting.pop_front_if(is_due) {
                let bytes = Metered { input: source.open()?, done: self.progress.clone() };
                let input = reader.open(source.name.clone(), bytes)?;
                (source.time(), Reverse(waiting.len()), source, input)
            } else if let Some(((time, rank), (source, mut input))) = open.pop_first() {
                reader.take(&input, visit)?;
                if order == Order::ByInput || (open.is_empty() && waiting.is_empty()) {
                    while reader.advance(&mut input)? {
                        reader.take(&input, visit)?;
                    }
                    continue;
                }
                (time, rank, source, input)
            } else {
                return Ok(());
            };
            if reader.advance(&mut input)? {
                let stamp = Stamp::peek(input.lines.line()).filter(|_| time != Timestamp::MIN);
                let time = stamp.map_or(time, |stamp| stamp.time);
                open.insert((time, rank), (source, input));
            }
        }
    }

    fn add(&mut self, path: &Path) -> io::Result<()> {
        if path == Path::new("-") {
            let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            self.sources.push(Source::new(path, stdin.metadata()?, Some(stdin)));
            return Ok(());
        }
        let metadata = fs::metadata(path)?;
        if !metadata.is_dir() {
            let pipe = if metadata.is_file() { None } else { Some(File::open(path)?) };
            self.sources.push(Source::new(path, metadata, pipe));
            return Ok(());
        }
        let mut names =
            fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        self.add_from(path, names);
        Ok(())
    }

    pub(super) fn add_from(&mut self, folder: &Path, names: impl IntoIterator<Item = OsString>) {
        for name in names {
            let path = folder.join(&name);
            let name = name.to_string_lossy();
            if OWN_FOLDERS.contains(&&*name) || name.starts_with('.') {
                continue;
            }
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_file() && (name.contains(".jsonl") || name.contains(".log")) => {
                    self.sources.push(Source { in_folder: true, ..Source::new(&path, metadata, None) });
                }
                Err(_) if !path.is_symlink() => {}
                _ => self.ignored.push(name_of(&path).to_string()),
            }
        }
    }

    /// Sorts the inputs by the time of their first records. The clock can go back between two starts, so
    /// where segment numbers or `seq` say otherwise, they win.
    fn sort(&mut self) -> Result<(), ReadError> {
        for source in &mut self.sources {
            source.peek()?;
        }
        self.sources.sort_by_key(Source::time);
        sort_within(&mut self.sources, |source| {
            let (run, number) = source.segment()?;
            Some((source.path.with_file_name(run), number))
        });
        sort_within(&mut self.sources, |source| {
            source.first.as_ref().map(|first| ((first.run.clone(), first.chain.clone()), first.seq))
        });
        Ok(())
    }

    /// In a log folder each file holds the run that it is named after.
    fn leave_out_other_runs(&mut self, run: &RunId) {
        fn owner(source: &Source) -> Option<&str> {
            source.segment().filter(|_| source.in_folder).map(|(run, _)| run)
        }
        if self.sources.iter().any(|source| owner(source) == Some(run.as_str())) {
            self.sources.retain(|source| {
                let wanted = owner(source).is_none_or(|owner| owner == run.as_str());
                self.progress.fetch_add(if wanted { 0 } else { source.metadata.len() }, Relaxed);
                wanted
            });
        }
    }
}

impl Progress {
    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }
}

impl Source {
    fn new(path: &Path, metadata: Metadata, handle: Option<File>) -> Self {
        let name = name_of(path);
        let path = path.to_owned();
        Self { name, path, metadata, range: 0..u64::MAX, in_folder: false, handle, first: None }
    }

    pub fn open_file(&self) -> io::Result<File> {
        let is_same = |metadata: Metadata| identity(&metadata) == identity(&self.metadata);
        let file = File::open(&self.path);
        if !self.in_folder || file.as_ref().is_ok_and(|file| file.metadata().is_ok_and(is_same)) {
            return file;
        }
        // The proxy has rolled the file into a segment since the folder was listed.
        let mut siblings = fs::read_dir(self.path.parent().unwrap_or(&self.path))?.flatten();
        siblings
            .find(|entry| entry.metadata().is_ok_and(is_same))
            .map_or(file, |entry| File::open(entry.path()))
    }

    fn is_pipe(&self) -> bool {
        !self.metadata.is_file() || self.path == Path::new("-")
    }

    pub fn failed(&self, error: io::Error) -> ReadError {
        ReadError::Input { name: self.name.clone(), error }
    }

    fn open(&self) -> Result<impl Read + use<>, ReadError> {
        let file = match &self.handle {
            Some(handle) => handle.try_clone(),
            None => self
                .open_file()
                .and_then(|mut file| file.seek(SeekFrom::Start(self.range.start)).map(|_| file)),
        };
        Ok(file.map_err(|error| self.failed(error))?.take(self.range.end - self.range.start))
    }

    /// Finds the first record. A pipe can be read only once, so it is copied to a temporary file.
    fn peek(&mut self) -> Result<(), ReadError> {
        let is_pipe = self.is_pipe();
        if let Some(mut pipe) = self.handle.take_if(|_| is_pipe) {
            let copy = tempfile::tempfile().and_then(|mut copy| {
                io::copy(&mut pipe, &mut copy)?;
                copy.rewind().map(|()| copy)
            });
            self.handle = Some(copy.map_err(|error| self.failed(error))?);
        }
        // Whatever is wrong with the content is reported when it is read in earnest.
        self.first = first_stamp_in(self.open()?);
        self.rewind()
    }

    fn rewind(&self) -> Result<(), ReadError> {
        self.handle.as_ref().map_or(Ok(()), |mut copy| copy.rewind()).map_err(|error| self.failed(error))
    }

    /// Gives the time by which this input is sorted. A `prune` record is newer than the lines that it vouches
    /// for, but must be read before them.
    fn time(&self) -> Timestamp {
        if self.file_name().is_some_and(|name| name.is_prune_record) {
            return Timestamp::MIN;
        }
        self.first.as_ref().map_or(Timestamp::MAX, |first| first.time)
    }

    fn file_name(&self) -> Option<FileName<'_>> {
        FileName::parse(self.path.file_name()?.to_str()?)
    }

    fn run(&self) -> Option<&str> {
        self.first.as_ref().map(|first| first.run.as_str())
    }

    /// The run and the number in a name like `RUN@000001.jsonl`, if the file does begin with a record of that
    /// run. `RUN.jsonl` is the newest.
    fn segment(&self) -> Option<(&str, u64)> {
        let name = self.file_name().filter(|name| Some(name.run) == self.run())?;
        matches!(name.suffix, "" | ".gz").then(|| (name.run, name.segment.unwrap_or(u64::MAX)))
    }
}

/// Reads the stamp of a file's first record. Returns `None` if it has none, or cannot be read.
pub fn first_stamp(path: &Path) -> Option<Stamp> {
    first_stamp_in(File::open(path).ok()?)
}

/// Reads a file's first line. Returns `None` if it has none, or cannot be read.
pub fn first_line(path: &Path) -> Option<Vec<u8>> {
    let mut lines = Lines::new(File::open(path).ok()?).ok()?;
    lines.advance().ok()?.then(|| lines.line().to_vec())
}

fn first_stamp_in(input: impl Read) -> Option<Stamp> {
    let mut lines = Lines::new(input).ok()?;
    while lines.advance().ok()? {
        if let Some(stamp) = Stamp::peek(lines.line()) {
            return Some(stamp);
        }
    }
    None
}

fn name_of(path: &Path) -> Arc<str> {
    match path.to_string_lossy().as_ref() {
        "-" => "standard input".into(),
        name => printable(name).into(),
    }
}

/// Sorts the members of each group by rank, among the positions that the group already has.
fn sort_within<G: Hash + Eq>(
    sources: &mut Vec<Source>,
    group_and_rank: impl Fn(&Source) -> Option<(G, u64)>,
) {
    let mut groups = HashMap::<G, Vec<(u64, usize)>>::new();
    for (position, source) in sources.iter().enumerate() {
        if let Some((group, rank)) = group_and_rank(source) {
            groups.entry(group).or_default().push((rank, position));
        }
    }
    let mut placed: Vec<(usize, Source)> = sources.drain(..).enumerate().collect();
    for mut members in groups.into_values() {
        let positions: Vec<usize> = members.iter().map(|&(_, position)| position).collect();
        members.sort_unstable();
        for ((_, from), to) in members.into_iter().zip(positions) {
            placed[from].0 = to;
        }
    }
    placed.sort_by_key(|&(position, _)| position);
    sources.extend(placed.into_iter().map(|(_, source)| source));
}

struct Metered<R> {
    input: R,
    done: Arc<AtomicU64>,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&read| _ = self.done.fetch_add(read as u64, Relaxed))
    }
}
