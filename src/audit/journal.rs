//! All the chains of one process.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::task::JoinHandle;

use super::chain::{Chain, Common, Receipt, State};
use super::file::LogFile;
use super::folder::{Folder, FolderError, RunFile};
use super::head::Head;
use super::health::Health;
use super::history::{History, Last};
use super::keys::{KeyError, PublicKey, SigningKey};
use super::outbox::Outbox;
use super::output::Output;
use super::record::{Opened, Restart, RunKind, RunStart};
use super::retention::Retention;
use super::shared::Shared;
use super::stream::Stream;
use super::{Action, Event, LineWriter, LogUnavailable, Totals, Why};
use crate::config::LogSettings;
use crate::wire::RunId;

/// This is short enough that, with the wait for the next tick, a removed file is noticed within a second.
const CHECK_EVERY: Duration = Duration::from_millis(700);
/// How many lines a subscriber may fall behind before it loses the oldest.
const SUBSCRIBER_BACKLOG: usize = 1024;

pub struct Journal {
    folder: Option<Arc<Folder>>,
    common: Arc<Common>,
    health: Arc<Health>,
    chains: Mutex<Vec<Arc<Chain>>>,
    retention: Option<Arc<Retention>>,
    checking: Periodic,
    pruning: Periodic,
}

/// Work that waits for the disk, and so has a thread. One pass ends before the next begins.
#[derive(Default)]
struct Periodic(Mutex<Option<(Instant, JoinHandle<()>)>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartMode {
    /// The run's id must not have been used in the log folder.
    Fresh,
    /// An open chain is continued, and an ended one is followed by a new one.
    Resume,
}

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Unavailable(#[from] LogUnavailable),
    #[error("cannot log to standard output: {0}; name a folder with --log-dir")]
    Stdout(io::Error),
}

impl Journal {
    pub fn open(settings: &LogSettings) -> Result<Self, JournalError> {
        Self::with_outbox(settings, false)
    }

    /// Opens the journal of a fleet's replica, which writes to the store and has no log folder.
    pub fn open_shared(settings: &LogSettings) -> Result<Self, JournalError> {
        Self::with_outbox(&LogSettings { dir: None, ..settings.clone() }, true)
    }

    fn with_outbox(settings: &LogSettings, is_shared: bool) -> Result<Self, JournalError> {
        let key = settings.key.as_deref().map(SigningKey::load).transpose()?.map(Arc::new);
        let folder = settings.dir.clone().map(|path| Folder::create(path, settings.sync)).transpose()?;
        let health = Arc::<Health>::default();
        // Without a folder, standard output is the only place: there is no way to run unrecorded.
        let stdout = (settings.stdout || (settings.dir.is_none() && !is_shared))
            .then(|| Output::stdout(settings.sync));
        let stdout =
            stdout.transpose().map_err(JournalError::Stdout)?.map(|out| Stream::new(out, health.clone()));
        let retention = settings.dir.clone().zip(settings.retain);
        let retention = retention.map(|(folder, retain)| Retention::new(folder, retain, key.clone()));
        let outbox = is_shared.then(|| Arc::new(Outbox::new(health.clone())));
        let common =
            Common { key, stdout, outbox, segment_limit: settings.segment, subscribers: OnceLock::new() };
        Ok(Self {
            folder,
            common: Arc::new(common),
            health,
            chains: Mutex::default(),
            retention,
            checking: Periodic::default(),
            pruning: Periodic::default(),
        })
    }

    pub fn is_failing(&self) -> bool {
        self.health.is_failing() || self.has_lapsed()
    }

    /// Whether this is a replica that has not heard from its store for too long.
    pub fn has_lapsed(&self) -> bool {
        self.common.outbox.as_ref().is_some_and(|outbox| outbox.term.has_lapsed())
    }

    pub fn outbox(&self) -> Option<&Arc<Outbox>> {
        self.common.outbox.as_ref()
    }

    pub fn key(&self) -> Option<&Arc<SigningKey>> {
        self.common.key.as_ref()
    }

    pub fn public_key(&self) -> Option<PublicKey> {
        self.common.key.as_deref().map(SigningKey::public)
    }

    /// Gives every chain's lines from now on, as they are queued. A subscriber that falls behind loses lines,
    /// and is told how many.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<[u8]>> {
        self.common.subscribers.get_or_init(|| broadcast::Sender::new(SUBSCRIBER_BACKLOG)).subscribe()
    }

    /// The file that a run's newest records go to.
    pub fn path_of(&self, run: &RunId) -> Option<PathBuf> {
        self.place_of(run).map(|place| place.path())
    }

    /// Opens a run's chain, and queues its `run_start` or notes that it goes on.
    pub fn begin(
        &self,
        run: &RunId,
        start_mode: StartMode,
        start: &RunStart<'_>,
    ) -> Result<(Arc<Chain>, Receipt), FolderError> {
        if self.common.outbox.is_some() {
            let mut state = State::new(LineWriter::new(run, ""));
            state.shared = Some(Box::new(Shared::new(run, start)));
            let chain =
                self.chains.lock().push_mut(Arc::new(Chain::new(state, None, self.common.clone()))).clone();
            // A started run gets a chain only on the replicas that have something to record of it.
            let receipt = if start.kind == RunKind::Run { Receipt::default() } else { chain.begin() };
            return Ok((chain, receipt));
        }
        let (file, history) = self.open_file(run, start_mode, start.kind)?;
        let opened = self.opened(&history);
        let is_continued = matches!(history.last, Last::Open { .. });
        let restart = Restart {
            opened: &Opened { previous: None, ..self.opened(&history) },
            torn: history.torn(),
            listen: start.listen,
            totals: history.totals(),
            terms: Some(start.terms),
        };
        let chain = self.add_chain(run, file, history)?;
        let mut receipt = None;
        if !is_continued {
            receipt = chain.append(Event::RunStart { opened: &opened, run: start }).ok();
        }
        if is_continued || restart.torn.is_some() {
            receipt = chain.append(Event::Control(&Action::Restart(restart))).ok();
        }
        // The chain is sealed at once, so that no crash leaves a signed chain without a signature.
        let receipt = chain.seal().or(receipt);
        Ok((chain, receipt.expect("a chain that was just opened has not ended")))
    }

    /// Ends the chain that a crash left open, if there is one, for a run that will not go on.
    pub async fn end_abandoned(&self, run: &RunId) -> Result<(), JournalError> {
        if !self.place_of(run).is_some_and(|place| place.has_files()) {
            return Ok(());
        }
        let (file, history) = self.open_file(run, StartMode::Resume, RunKind::Process)?;
        if let Last::Open { totals, .. } = history.last {
            let opened = &self.opened(&history);
            let restart = Restart { opened, torn: history.torn(), listen: None, totals, terms: None };
            let chain = self.add_chain(run, file, history)?;
            // A chain that was just opened has not ended.
            let _ = chain.append(Event::Control(&Action::Restart(restart)));
            chain.end(Why::Crashed, None).await?;
        }
        Ok(())
    }

    /// Signs, writes, retries, checks the files and prunes old ones. Call it several times a second.
    pub fn maintain(&self) {
        self.chains.lock().retain(|chain| chain.maintain());
        if let Some(stdout) = &self.common.stdout {
            stdout.maintain();
        }
        if self.folder.is_some() {
            self.checking.start_if_due(|| {
                let chains = self.chains.lock().clone();
                move || chains.iter().for_each(|chain| chain.check_file())
            });
        }
        if let Some(retention) = self.retention.clone() {
            self.pruning.start_if_due(|| move || retention.prune_if_due());
        }
    }

    /// Waits until every line of every chain is written, those of ended ones included.
    /// A process calls it last, and may have been too short to prune, so it does that too.
    pub async fn flush(&self) -> Result<(), LogUnavailable> {
        let chains = self.chains.lock().clone();
        join_all(chains.iter().map(|chain| chain.flush())).await.into_iter().collect::<Result<(), _>>()?;
        if let Some(retention) = self.retention.clone() {
            // A panic there is reported by its hook, and costs no record.
            let _ = tokio::task::spawn_blocking(move || retention.prune_if_due()).await;
        }
        Ok(())
    }

    fn opened(&self, history: &History) -> Opened {
        let key = self.public_key().map(|key| key.to_string());
        let head_file = (key.is_some() && self.folder.is_some()).then_some(history.head_check);
        let previous = if let Last::Ended { hash } = &history.last { Some(hash.clone()) } else { None };
        Opened { key, head_file, previous, replica: None }
    }

    fn place_of(&self, run: &RunId) -> Option<RunFile> {
        self.folder.as_ref().map(|folder| folder.place_of(run))
    }

    fn open_file(
        &self,
        run: &RunId,
        start_mode: StartMode,
        kind: RunKind,
    ) -> Result<(Option<File>, History), FolderError> {
        let Some(place) = self.place_of(run) else { return Ok((None, History::none())) };
        let file = place.open(start_mode == StartMode::Fresh)?;
        let history = match start_mode {
            StartMode::Fresh => History::none(),
            StartMode::Resume => History::recover(&file, &place, run, kind, self.public_key())?,
        };
        Ok((Some(file), history))
    }

    fn add_chain(
        &self,
        run: &RunId,
        file: Option<File>,
        history: History,
    ) -> Result<Arc<Chain>, FolderError> {
        let (lines, totals) = match history.last {
            Last::Open { lines, totals } => (lines, totals),
            _ => (LineWriter::new(run, &super::new_chain_id()), Totals::default()),
        };
        let head = Head::new(lines.chain().to_owned(), history.segment);
        let file = file.zip(self.place_of(run)).map(|(file, place)| {
            let file = LogFile::new(file, place, head, self.common.key.clone(), self.health.clone());
            file.map(|file| (file.clone(), Stream::new(Output::File(file), self.health.clone())))
        });
        let mut state = State::new(lines);
        state.totals = totals;
        state.segment = history.segment;
        state.segment_len = history.segment_len;
        let chain = Arc::new(Chain::new(state, file.transpose()?, self.common.clone()));
        self.chains.lock().push(chain.clone());
        Ok(chain)
    }
}

impl Periodic {
    fn start_if_due<F: FnOnce() + Send + 'static>(&self, work: impl FnOnce() -> F) {
        let mut last = self.0.lock();
        if last.as_ref().is_none_or(|(started, pass)| started.elapsed() >= CHECK_EVERY && pass.is_finished())
        {
            *last = Some((Instant::now(), tokio::task::spawn_blocking(work())));
        }
    }
}
