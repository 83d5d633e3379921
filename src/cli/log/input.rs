//! What the `log` commands share: their sources, and what they tell the terminal while reading.

use std::borrow::Cow;
use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::audit::keys::PublicKey;
use crate::audit::read::{Order, Progress, ReadError, Reader, Reading, Signatures, Sources, Visitor};
use crate::cli::Failure;
use crate::config::folders;
use crate::report::format::{Style, bytes};
use crate::store::Places;
use crate::wire::RunId;
use crate::wire::text::{is_unprintable, printable};

/// A log that is read sooner than this shows no progress at all.
const PROGRESS_EVERY: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct Input {
    /// A log file, a log folder, a store's URL, or - for standard input [default: exec's folder, $XDG_STATE_HOME/outgate]
    #[arg(value_name = "SOURCE")]
    pub sources: Vec<PathBuf>,
    /// Only this run
    #[arg(long, value_name = "ID")]
    pub run: Option<RunId>,
    /// Only the run that started last
    #[arg(long, conflicts_with = "run")]
    last: bool,
}

/// Gives the default log folder to a command that has no source. It prints the folder's name, in case a `-`
/// was forgotten.
pub fn announce_default_folder() -> Result<PathBuf, Failure> {
    let folder = folders::state().filter(|folder| folder.is_dir()).ok_or_else(|| {
        Failure::usage("`outgate exec` has logged no run for this user; name a log file or folder, or - for standard input")
    })?;
    tell([format!("using {}", printable(&folder.to_string_lossy()))]);
    Ok(folder)
}

impl Input {
    /// Finds the sources. From then on `sources` and `run` hold what the defaults and `--last` stand for.
    pub fn open(&mut self) -> Result<Sources, Failure> {
        let places = self.places()?;
        let mut sources = places.sources(self.run.as_ref().map(std::slice::from_ref))?;
        if std::mem::take(&mut self.last) {
            self.run = Some(sources.last_run()?.ok_or_else(no_run)?);
        }
        Ok(sources)
    }

    /// Works as [`open`](Self::open) does, but fetches nothing from a store.
    pub fn places(&mut self) -> Result<Places, Failure> {
        if self.sources.is_empty() {
            self.sources.push(announce_default_folder()?);
        }
        let places = Places::parse(&self.sources)?;
        if let Some(archive) = places.only_archive().filter(|_| self.last) {
            self.run = Some(archive.last_run()?.ok_or_else(no_run)?);
            self.last = false;
        }
        Ok(places)
    }

    /// Reads every source to its end. `progress` is false where records are printed as they are read.
    pub fn read(
        &self,
        sources: Sources,
        signatures: Signatures,
        progress: bool,
        visit: &mut Visitor<'_>,
    ) -> Result<Reading, Failure> {
        let mut reader = Reader::new(self.run.clone(), signatures);
        let progress = (progress && io::stderr().is_terminal()).then(|| sources.progress());
        std::thread::scope(|scope| {
            let (reading, ended) = mpsc::channel::<()>();
            if let Some(progress) = progress {
                scope.spawn(move || show_progress(&progress, &ended));
            }
            let result = sources.read(Order::ByInput, &mut reader, visit);
            drop(reading);
            result
        })?;
        Ok(reader.finish()?)
    }
}

fn no_run() -> Failure {
    Failure::no("no run starts in this log")
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Output(error) => error.into(),
            ReadError::Empty(_) => Self::no(error),
            ReadError::Input { .. } | ReadError::UnknownRun { .. } => Self::usage(error),
        }
    }
}

pub fn signatures(keys: &[PathBuf]) -> Result<Signatures, Failure> {
    let keys = keys.iter().map(|path| PublicKey::load(path)).collect::<Result<Vec<_>, _>>();
    let keys = keys.map_err(Failure::usage)?;
    Ok(if keys.is_empty() { Signatures::AsNamed } else { Signatures::Require(keys) })
}

/// Notes go to standard error, so that they reach a person even when the output goes to a file.
pub fn tell(notes: impl IntoIterator<Item = String>) {
    for note in notes {
        let _ = writeln!(io::stderr(), "outgate: {note}");
    }
}

/// Colour on a terminal, unless `NO_COLOR` or `TERM` says otherwise.
pub fn style() -> Style {
    let unwanted = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|term| term == "dumb");
    Style { colour: io::stdout().is_terminal() && !unwanted }
}

/// JSON lets some characters stand unescaped that a terminal obeys. The result is the same JSON.
pub fn json_for_terminal(line: &str) -> Cow<'_, str> {
    if !line.contains(is_unprintable) {
        return line.into();
    }
    let escape = |character: char| match character {
        '\t' | '\r' => " ".to_owned(),
        _ if is_unprintable(character) => {
            character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        }
        _ => character.to_string(),
    };
    line.chars().map(escape).collect::<String>().into()
}

/// Runs until the other end of `ended` is dropped, and leaves the line empty.
fn show_progress(progress: &Progress, ended: &mpsc::Receiver<()>) {
    const CLEAR_LINE: &str = "\r\x1b[K";
    let mut clear = "";
    while ended.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
        let done = progress.done();
        let of = progress
            .total
            .map(|total| format!(" of {} ({}%)", bytes(total), (done * 100 / total.max(1)).min(100)));
        clear = CLEAR_LINE;
        let _ = write!(io::stderr(), "{clear}read {}{}", bytes(done), of.unwrap_or_default());
    }
    let _ = write!(io::stderr(), "{clear}");
}
