//! The store of one proxy: `state/` in its log folder.

mod files;
mod recover;

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;

pub(super) use self::files::UsageFile;
use self::files::{Files, Stage};
use super::quota::Backing;
use super::{Change, Owner, Quota, Store, StoreError, StoredRun, Usage, Version};
use crate::audit;
use crate::wire::RunId;

const TOUCH_EVERY: Duration = Duration::from_hours(1);

pub struct Folder {
    files: Arc<Files>,
    /// This is held while a change is written, so that no run's file comes back after its end.
    index: Arc<Mutex<Index>>,
    touched: Mutex<Option<Instant>>,
}

/// What a start finds in a folder.
#[derive(Default)]
pub struct Kept {
    /// The oldest comes first.
    pub runs: Vec<(StoredRun, KeptRun)>,
    pub suspended: BTreeSet<Arc<str>>,
    pub clients: Vec<(IpAddr, Usage)>,
    /// This is the run of the last process, if that did not end its chain.
    pub crashed_process: Option<RunId>,
}

pub enum KeptRun {
    Live {
        spent: Usage,
    },
    /// It was being stopped, or has expired since. Its chain may still be open.
    Ending,
    Ended,
}

#[derive(Default)]
struct Index {
    version: Version,
    suspended: BTreeSet<Arc<str>>,
    /// A run is here until both its end is stored and its chain has ended.
    runs: HashMap<RunId, OpenRun>,
}

struct OpenRun {
    stage: Stage,
    has_open_chain: bool,
}

impl Folder {
    /// Takes the state of `log_folder`, which only one process can hold.
    pub fn open(log_folder: &Path, sync: bool) -> Result<(Self, Kept), StoreError> {
        let files = Files::open(log_folder, sync)?;
        let mut index = Index { suspended: files.suspended()?, ..Index::default() };
        let mut runs = Vec::new();
        for (run, stage) in files.runs()? {
            let kept = match stage {
                Stage::Live if Some(audit::now()) < run.spec.expires => {
                    KeptRun::Live { spent: files.run_usage(&run.spec.id)? }
                }
                Stage::Live | Stage::Ending => KeptRun::Ending,
                Stage::Ended => KeptRun::Ended,
            };
            if stage != Stage::Ended {
                index.runs.insert(run.spec.id.clone(), OpenRun { stage, has_open_chain: true });
            }
            runs.push((run, kept));
        }
        let kept = Kept {
            runs,
            suspended: index.suspended.clone(),
            clients: files.client_usages()?,
            crashed_process: files.process_run()?,
        };
        Ok((Self { files: files.into(), index: Arc::new(index.into()), touched: Mutex::default() }, kept))
    }

    /// Does `work` on a thread, so that a slow disk holds up no traffic.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Index, &Files) -> T + Send + 'static,
    ) -> T {
        let files = self.files.clone();
        let index = self.index.clone();
        let written = tokio::task::spawn_blocking(move || work(&mut index.lock(), &files)).await;
        written.expect("the runtime outlives every command")
    }

    fn usage_file(&self, owner: Owner<'_>) -> UsageFile {
        match owner {
            Owner::Run(run) => self.files.run_usage_file(run),
            Owner::Client(address) => self.files.client_usage_file(address),
        }
    }
}

#[async_trait]
impl Store for Folder {
    async fn save(&self, change: Change) -> Result<Version, StoreError> {
        self.write(|index, files| index.apply(change, files)).await
    }

    fn begin_run(&self, run: &RunId) -> Result<(), StoreError> {
        self.files.create_draft(run)
    }

    fn quota(&self, owner: Owner<'_>, spent: Usage) -> Arc<Quota> {
        Quota::new(spent, Backing::File(self.usage_file(owner).into()))
    }

    async fn has_run(&self, run: &RunId) -> Result<bool, StoreError> {
        Ok(self.files.has_run(run))
    }

    async fn chain_ended(&self, run: &RunId) -> Result<(), StoreError> {
        let run = run.clone();
        self.write(move |index, files| {
            index.runs.entry(run.clone()).and_modify(|open| open.has_open_chain = false);
            index.close_if_over(&run, files)
        })
        .await
    }

    fn begin_process(&self, run: &RunId) -> Result<(), StoreError> {
        self.files.set_process_run(Some(run))
    }

    async fn end_process(&self) -> Result<(), StoreError> {
        self.files.set_process_run(None)
    }

    fn forget(&self, owner: Owner<'_>) {
        match owner {
            Owner::Run(run) => self.files.forget_run(run),
            Owner::Client(_) => self.usage_file(owner).remove(),
        }
    }

    fn maintain(&self) {
        let mut touched = self.touched.lock();
        if touched.is_none_or(|touched| touched.elapsed() >= TOUCH_EVERY) {
            *touched = Some(Instant::now());
            self.files.touch();
        }
    }
}

impl Index {
    /// It compares no versions, since this process is the only writer and changes a run one step at a time.
    fn apply(&mut self, change: Change, files: &Files) -> Result<Version, StoreError> {
        match change {
            Change::Start(run) => {
                files.save_run(&run)?;
                self.runs.insert(run.spec.id, OpenRun { stage: Stage::Live, has_open_chain: true });
            }
            Change::Update(run, _) => match self.runs.get(&run.spec.id) {
                Some(OpenRun { stage: Stage::Live, .. }) => files.save_run(&run)?,
                _ => return Err(StoreError::Conflict),
            },
            Change::End(run, _) => {
                let spec = &run.spec;
                if let Some(open) = self.runs.get_mut(&spec.id).filter(|open| open.stage == Stage::Live) {
                    // A clean-up may have deleted the file.
                    if !files.has_run(&spec.id) {
                        files.save_run(&run)?;
                    }
                    files.advance_run(&spec.id, Stage::Live, Stage::Ending)?;
                    open.stage = Stage::Ending;
                }
                self.close_if_over(&spec.id, files)?;
            }
            Change::Suspend(env, _) => self.set_suspended(files, |suspended| suspended.insert(env))?,
            Change::Resume(env, _) => self.set_suspended(files, |suspended| suspended.remove(&env))?,
        }
        self.version += 1;
        Ok(self.version)
    }

    fn close_if_over(&mut self, run: &RunId, files: &Files) -> Result<(), StoreError> {
        if let Some(OpenRun { stage: Stage::Ending, has_open_chain: false }) = self.runs.get(run) {
            // If the rename fails, the next start does it.
            self.runs.remove(run);
            files.advance_run(run, Stage::Ending, Stage::Ended)?;
        }
        Ok(())
    }

    fn set_suspended(
        &mut self,
        files: &Files,
        change: impl FnOnce(&mut BTreeSet<Arc<str>>) -> bool,
    ) -> Result<(), StoreError> {
        let mut suspended = self.suspended.clone();
        change(&mut suspended);
        files.set_suspended(suspended.clone())?;
        self.suspended = suspended;
        Ok(())
    }
}
