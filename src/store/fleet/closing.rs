//! What any replica does for the others: fencing a dead one, closing its chains, and ending a run with the list of
//! its chains. Each step is safe for two replicas to do at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::database::{Abandoned, Closing, DatabaseError, Ending, Result, Seat, SignedList};
use super::list::List;
use super::replica::Replica;
use super::timing::{DEAD_AFTER, PACE, RETRY, TERM};
use crate::audit::keys::SigningKey;
use crate::audit::record::{ChainList, Gap, Opened, Restart};
use crate::audit::{self, Action, Event, LineWriter, Why};
use crate::store::Closed;
use crate::wire::RunId;

const TIDY_EVERY: Duration = Duration::from_secs(1);
const TIDYINGS_PER_FORGETTING: u64 = 600;
/// How long a stop waits for the list of its run's chains. It outlasts a dead replica's fencing.
const CLOSING_TIME: Duration = Duration::from_secs(20);
/// A replica that cannot check a run's chains leaves their list to the others for this long.
const WITNESS_TIME: Duration = Duration::from_secs(10);

/// Since when each run that this replica cannot check has been ready for its list.
type Unchecked = BTreeMap<RunId, Instant>;

impl Replica {
    pub(super) async fn keep_tidying(self: Arc<Self>) {
        let mut unchecked = Unchecked::new();
        for round in 0_u64.. {
            sleep(TIDY_EVERY).await;
            self.mirror.lock().forget_old(Instant::now());
            let tidied = async {
                self.fence_the_dead().await?;
                self.close_abandoned_chains().await?;
                self.close_runs(&mut unchecked).await?;
                if round % TIDYINGS_PER_FORGETTING == 0 {
                    self.forget_unused_quotas();
                    self.database.forget_old_leases().await?;
                }
                Result::Ok(())
            };
            // While the store is away, the other duties say so.
            if let Err(error) = tidied.await
                && self.turns.borrow().error.is_none()
                && self.settled_seat().is_ok()
            {
                tracing::warn!("ended runs and dead replicas were not closed: {error}");
            }
        }
    }

    /// Writes the list of each run that is ready for one.
    pub(super) async fn close_runs(&self, unchecked: &mut Unchecked) -> Result<()> {
        loop {
            let seat = self.settled_seat()?;
            let endings = self.check(&seat, self.database.endings(&seat, None).await)?;
            unchecked.retain(|run, _| endings.iter().any(|ending| ending.run == *run));
            let mut lists = Vec::new();
            for ending in &endings {
                let list = self.list_of(ending);
                let mut waited =
                    || unchecked.entry(ending.run.clone()).or_insert_with(Instant::now).elapsed();
                if list.gap != Some(Gap::Unchecked) || waited() >= WITNESS_TIME {
                    lists.push(self.sign(ending, &list));
                }
            }
            if lists.is_empty() {
                return Ok(());
            }
            self.check(&seat, self.database.close_runs(&seat, &lists).await)?;
            sleep(PACE).await;
        }
    }

    pub(super) async fn await_list(&self, run: &RunId) -> Result<Closed> {
        let deadline = Instant::now() + CLOSING_TIME;
        let mut pause = PACE;
        loop {
            match self.close_run(run).await {
                Ok(Some(closed)) => return Ok(closed),
                unclosed if Instant::now() >= deadline => return unclosed?.ok_or(DatabaseError::Unclosed),
                _ => sleep(pause).await,
            }
            pause = RETRY.min(2 * pause);
        }
    }

    /// Writes the run's list if it is ready for one, and gives its totals if it has one.
    async fn close_run(&self, run: &RunId) -> Result<Option<Closed>> {
        let seat = self.settled_seat()?;
        let endings = self.check(&seat, self.database.endings(&seat, Some(run)).await)?;
        let gone = || DatabaseError::Refused("the store no longer has the run".into());
        let ending = endings.first().ok_or_else(gone)?;
        let list = self.list_of(ending);
        if ending.closing == Closing::Ready && list.gap != Some(Gap::Unchecked) {
            self.check(&seat, self.database.close_runs(&seat, &[self.sign(ending, &list)]).await)?;
        }
        Ok((ending.closing == Closing::Closed).then(|| list.closed()))
    }

    /// After an outage of the store every replica looks dead, so only one that has long been heard may judge.
    async fn fence_the_dead(&self) -> Result<()> {
        let seat = self.seat()?;
        let may_judge = {
            let contact = self.contact.lock();
            contact.steady_since.is_some_and(|since| since.elapsed() >= DEAD_AFTER)
                && contact.beat.is_some_and(|beat| beat.elapsed() < TERM)
        };
        if may_judge { self.check(&seat, self.database.fence(&seat, DEAD_AFTER).await) } else { Ok(()) }
    }

    async fn close_abandoned_chains(&self) -> Result<()> {
        loop {
            let seat = self.settled_seat()?;
            let chains = self.check(&seat, self.database.abandoned_chains(&seat).await)?;
            if chains.is_empty() {
                return Ok(());
            }
            try_join_all(chains.iter().map(|chain| self.close_as_crashed(&seat, chain))).await?;
            sleep(PACE).await;
        }
    }

    async fn close_as_crashed(&self, seat: &Seat, abandoned: &Abandoned) -> Result<()> {
        let &Abandoned { ref run, ref chain, seq, totals, ref last_line } = abandoned;
        let key = self.key.as_deref();
        let opened = &Opened { key: key.map(SigningKey::public_base64), ..Opened::default() };
        let restart = Action::Restart(Restart { opened, torn: None, listen: None, totals, terms: None });
        let mut writer = LineWriter::after(run, chain, seq, last_line.as_bytes());
        let lines = [
            (Event::Control(&restart), None),
            (Event::RunEnd { why: Why::Crashed, tripwire: None, totals }, key),
        ]
        .map(|(event, key)| writer.write_text(audit::now(), event, key));
        self.check(seat, self.database.close_chain(seat, abandoned, &lines).await)
    }

    fn list_of(&self, ending: &Ending) -> List {
        let mirror = self.mirror.lock();
        List::of(ending, &mirror.witness(&ending.run), mirror.gap, &mirror.peers)
    }

    fn sign(&self, ending: &Ending, List { chains, totals, gap, .. }: &List) -> SignedList {
        let key = self.key.as_deref();
        let list = ChainList {
            why: ending.why,
            totals: *totals,
            chains,
            gap: *gap,
            key: key.map(SigningKey::public_base64),
        };
        let chain = audit::new_chain_id();
        let line = LineWriter::new(&ending.run, &chain).write_text(
            audit::now(),
            Event::Control(&Action::ChainList(list)),
            key,
        );
        SignedList { run: ending.run.clone(), chain, line }
    }
}
