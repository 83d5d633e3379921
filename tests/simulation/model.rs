//! The model database, and each replica's link to it. It can be slow, locked or down, lose an answer after its commit,
//! deliver a statement that its replica has given up on, and fail over to a standby that lags.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use outgate::audit::outbox::Batch;
use outgate::store::fleet::PATIENCE;
use outgate::store::fleet::database::*;
use outgate::store::{Change, RunRow, Usage, Version};
use outgate::wire::RunId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::history::{self, Shared};
use crate::tables::{Server, Tables};

const LONGEST_SEARCH_MS: u64 = 2000;
const LONGEST_HOLD_MS: u64 = 9000;
/// For every other seed each way takes this much longer, so that replicas send rounds ahead.
const FAR_MS: u64 = 20;

pub struct Model {
    seed: u64,
    start: Instant,
    history: Shared,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub tables: Tables,
    /// This is what a failover would go back to.
    standby: Option<Tables>,
    server: Server,
    pub is_down: bool,
    /// After a failover, each replica finds the new server in its own time.
    found_at: Vec<Instant>,
    /// Another program holds the lock on the table `state` until then.
    pub locked_until: Option<Instant>,
    /// One answer in so many is lost after its commit.
    pub loses_one_answer_in: Option<u64>,
    /// One statement in so many is held up on its connection, and those that are sent later overtake it.
    pub holds_up_one_statement_in: Option<u64>,
    /// Each way of a statement takes up to so many milliseconds.
    pub latency: u64,
    /// The exports of the runs that were pruned.
    pub archive: BTreeMap<RunId, String>,
    listeners: Vec<Arc<Notify>>,
}

pub struct Link {
    model: Arc<Model>,
    number: usize,
    cable: Arc<Cable>,
    changed: Arc<Notify>,
}

/// While it is cut, nothing passes and nothing is refused. What was sent meanwhile arrives afterwards.
#[derive(Default)]
pub struct Cable {
    is_cut: AtomicBool,
    mended: Notify,
}

impl Model {
    pub fn new(seed: u64, history: Shared) -> Arc<Self> {
        Arc::new(Self {
            seed,
            start: Instant::now(),
            history,
            state: Mutex::new(State { latency: 3, ..State::default() }),
        })
    }

    pub fn link(self: &Arc<Self>, number: usize, cable: Arc<Cable>) -> Link {
        let changed = self.state.lock().listeners.push_mut(Arc::default()).clone();
        Link { model: self.clone(), number, cable, changed }
    }

    pub fn begin_to_lag(&self) {
        let state = &mut *self.state.lock();
        state.standby.get_or_insert_with(|| state.tables.clone());
    }

    /// Brings the store back, on its standby if one lags.
    pub fn come_back(&self) {
        let state = &mut *self.state.lock();
        state.is_down = false;
        state.server.start += 1;
        let Some(standby) = state.standby.take() else { return };
        state.server.identity += 1;
        let search = |number| Duration::from_millis(self.draw((number, "search", 0)) % LONGEST_SEARCH_MS);
        state.found_at = (0..state.listeners.len()).map(|number| Instant::now() + search(number)).collect();
        let lost = std::mem::replace(&mut state.tables, standby);
        let kept = &state.tables;
        let ends = |tables: &Tables| tables.runs.values().filter(|run| run.row.ended.is_some()).count();
        let lines = |tables: &Tables| tables.chains.iter().map(|chain| chain.lines.len()).sum::<usize>();
        let mut history = self.history.lock();
        for (situation, applies) in [
            (history::LOST_A_START, lost.runs.keys().any(|run| !kept.runs.contains_key(run))),
            (history::LOST_A_STOP, ends(&lost) > ends(kept) || lost.suspensions != kept.suspensions),
            (history::LOST_LINES, lines(&lost) > lines(kept)),
            (
                history::LOST_WITH_A_REPLICA,
                lost.replicas.iter().any(|replica| kept.replica(&replica.name).is_none()),
            ),
        ] {
            if applies {
                history.meet(situation);
            }
        }
    }

    /// Retention is far longer than any standby lags, so no failover undoes a pruning.
    pub fn prune(&self) {
        let state = &mut *self.state.lock();
        if state.standby.is_none() {
            for (run, export) in state.tables.prune() {
                self.history.lock().meet(history::PRUNED);
                state.archive.entry(run).or_insert(export);
            }
        }
    }

    /// Draws from the seed, the time and `what`, so that the order of the draws in one instant does not matter.
    fn draw(&self, what: (usize, &str, u8)) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one((self.seed, self.start.elapsed(), what))
    }
}

impl Cable {
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::Relaxed);
        self.mended.notify_waiters();
    }

    async fn carry(&self, milliseconds: u64) {
        sleep(Duration::from_millis(milliseconds)).await;
        while self.is_cut.load(Ordering::Relaxed) {
            self.mended.notified().await;
        }
    }
}

impl Link {
    async fn call<T: Send + 'static>(
        &self,
        name: &'static str,
        transaction: impl FnOnce(&mut Tables, Server) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call_within(PATIENCE, name, transaction).await
    }

    /// The statement travels in a task of its own, since it goes on when its sender is paused or has given up.
    async fn call_within<T: Send + 'static>(
        &self,
        time: Duration,
        name: &'static str,
        transaction: impl FnOnce(&mut Tables, Server) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (model, cable) = (self.model.clone(), self.cable.clone());
        let [there, back, loss, hold] = [0, 1, 2, 3].map(|draw| model.draw((self.number, name, draw)));
        let (sent_to, latency, is_lost, is_held_up) = {
            let state = model.state.lock();
            if state.is_down || state.found_at.get(self.number).is_some_and(|&time| Instant::now() < time) {
                return Err(DatabaseError::Refused("the connection was refused".into()));
            }
            (
                state.server.start,
                state.latency,
                state.loses_one_answer_in.is_some_and(|count| loss % count == 0),
                state.holds_up_one_statement_in.is_some_and(|count| loss % count == 0),
            )
        };
        let distance = model.seed % 2 * FAR_MS;
        let broken = || DatabaseError::Unanswered("the connection broke".into());
        let statement = tokio::spawn(async move {
            cable.carry(if is_held_up { hold % LONGEST_HOLD_MS } else { distance + there % latency }).await;
            let locked_until =
                model.state.lock().locked_until.filter(|_| ["change", "restore", "confirm"].contains(&name));
            if let Some(until) = locked_until {
                // A change gives up at its deadline.
                sleep_until(if name == "change" {
                    until.min(Instant::now() + time - PATIENCE / 2)
                } else {
                    until
                })
                .await;
            }
            let outcome = {
                let state = &mut *model.state.lock();
                if state.is_down || state.server.start != sent_to {
                    return Err(broken());
                }
                let before = state.tables.revision();
                let outcome =
                    transaction(&mut state.tables, Server { clock: model.start.elapsed(), ..state.server });
                if state.tables.revision() != before {
                    state.listeners.iter().for_each(|listener| listener.notify_one());
                }
                outcome
            };
            cable.carry(distance + back % latency).await;
            if is_lost { Err(broken()) } else { outcome }
        });
        timeout(time, statement)
            .await
            .map_or_else(|_| Err(DatabaseError::silent()), |outcome| outcome.unwrap())
    }
}

#[async_trait]
impl Database for Link {
    async fn enter(&self, replica: &str, known: &Known) -> Result<Entry> {
        let (replica, known) = (replica.to_owned(), known.clone());
        self.call("enter", move |tables, server| Ok(tables.enter(server, &replica, &known))).await
    }

    async fn runs(&self, ids: &[RunId]) -> Result<Vec<RunRow>> {
        let ids = ids.to_vec();
        self.call("runs", move |tables, _| {
            Ok(ids.iter().filter_map(|id| Some(tables.runs.get(id)?.row.clone())).collect())
        })
        .await
    }

    async fn restore(&self, seat: &Seat, repairs: &Repairs) -> Result<Restored> {
        let (seat, repairs) = (seat.clone(), repairs.clone());
        self.call("restore", move |tables, server| {
            tables.check_view(server, &seat).map(|()| tables.restore(repairs))
        })
        .await
    }

    async fn restore_leases(&self, seat: &Seat, round: u64, claims: &[(String, Claim)]) -> Result<()> {
        let (seat, claims) = (seat.clone(), claims.to_vec());
        self.call("restore leases", move |tables, server| {
            tables.check_view(server, &seat)?;
            claims
                .iter()
                .for_each(|(account, claim)| tables.hold(&seat.replica, round, account, claim, claim.floor));
            Ok(())
        })
        .await
    }

    async fn confirm(&self, seat: &Seat, is_new: bool, written: u64) -> Result<Version> {
        let seat = Seat { is_recovering: is_new, ..seat.clone() };
        self.call("confirm", move |tables, server| {
            tables.admit(server, &seat).map(|()| tables.confirm(server, &seat.replica, written))
        })
        .await
    }

    async fn beat(&self, replica: &str, progress: Option<(&Seat, Progress)>) -> Result<()> {
        let (replica, progress) =
            (replica.to_owned(), progress.map(|(seat, progress)| (seat.clone(), progress)));
        self.call("beat", move |tables, server| tables.beat(server, &replica, progress)).await
    }

    /// No promise rests on what the replicas say of themselves.
    async fn introduce(&self, _: &str, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn follow(&self, cursor: &Cursor) -> Result<News> {
        let cursor = cursor.clone();
        self.call("follow", move |tables, server| Ok(tables.follow(server, &cursor))).await
    }

    async fn changed(&self) {
        self.changed.notified().await;
    }

    async fn change(
        &self,
        seat: &Seat,
        known: Version,
        deadline: Deadline,
        changes: &[Change],
    ) -> Result<Vec<Outcome>> {
        let (seat, changes) = (seat.clone(), changes.to_vec());
        self.call_within(deadline.left + PATIENCE / 2, "change", move |tables, server| {
            tables.admit(server, &seat)?;
            if tables.revision() < known {
                return Err(DatabaseError::Rewound);
            }
            if server.clock >= deadline.at {
                return Err(DatabaseError::Late);
            }
            Ok(changes.into_iter().map(|change| tables.change(change)).collect())
        })
        .await
    }

    async fn append(&self, seat: &Seat, batches: &[Batch], holes: Holes) -> Result<u64> {
        let (seat, batches) = (seat.clone(), batches.to_vec());
        self.call("append", move |tables, server| {
            tables.admit(server, &seat)?;
            Ok(batches.into_iter().map(|batch| tables.append(&seat.replica, batch, holes)).sum())
        })
        .await
    }

    async fn lease(&self, seat: &Seat, round: u64, claims: &[(String, Claim)]) -> Result<Vec<Lease>> {
        let (seat, claims) = (seat.clone(), claims.to_vec());
        self.call("lease", move |tables, server| {
            tables.admit(server, &seat)?;
            Ok(claims
                .iter()
                .map(|(account, claim)| tables.lease(&seat.replica, round, account, claim))
                .collect())
        })
        .await
    }

    async fn spent_elsewhere(&self, _: &str, _: &[RunId]) -> Result<HashMap<RunId, Usage>> {
        unreachable!("no command of the simulation describes a run")
    }

    /// No simulation lasts a day.
    async fn forget_old_leases(&self) -> Result<()> {
        Ok(())
    }

    async fn has_run(&self, _: &RunId) -> Result<bool> {
        unreachable!("no replica of the simulation is given an id")
    }

    async fn fence(&self, seat: &Seat, silence: Duration) -> Result<()> {
        let (seat, history) = (seat.clone(), self.model.history.clone());
        self.call("fence", move |tables, server| {
            tables.check_view(server, &seat)?;
            for had_confirmed in tables.fence(server, silence) {
                history.lock().meet(if had_confirmed {
                    history::FENCED
                } else {
                    history::LOST_WITH_A_REPLICA
                });
            }
            Ok(())
        })
        .await
    }

    async fn abandoned_chains(&self, seat: &Seat) -> Result<Vec<Abandoned>> {
        let seat = seat.clone();
        self.call("abandoned", move |tables, server| {
            tables.check_view(server, &seat).map(|()| tables.abandoned_chains())
        })
        .await
    }

    async fn close_chain(&self, seat: &Seat, chain: &Abandoned, lines: &[String]) -> Result<()> {
        let (seat, chain, lines) = (seat.clone(), chain.clone(), lines.to_vec());
        self.call("close chain", move |tables, server| {
            tables.check_view(server, &seat).map(|()| tables.close_chain(&chain, lines))
        })
        .await
    }

    async fn endings(&self, seat: &Seat, run: Option<&RunId>) -> Result<Vec<Ending>> {
        let (seat, run) = (seat.clone(), run.cloned());
        let is_wanted = move |ending: &Ending| {
            run.as_ref().map_or(ending.closing == Closing::Ready, |run| *run == ending.run)
        };
        self.call("endings", move |tables, server| {
            tables.check_view(server, &seat).map(|()| tables.endings().filter(is_wanted).collect())
        })
        .await
    }

    async fn close_runs(&self, seat: &Seat, lists: &[SignedList]) -> Result<()> {
        let (seat, lists) = (seat.clone(), lists.to_vec());
        self.call("close runs", move |tables, server| {
            tables
                .check_view(server, &seat)
                .map(|()| lists.into_iter().for_each(|list| tables.close_run(list)))
        })
        .await
    }

    async fn leave(&self, seat: &Seat) -> Result<()> {
        let seat = seat.clone();
        self.call("leave", move |tables, server| {
            tables
                .check_view(server, &seat)
                .map(|()| tables.replicas.retain(|replica| replica.name != *seat.replica))
        })
        .await
    }
}
