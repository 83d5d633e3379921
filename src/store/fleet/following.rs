//! Taking up what the replicas have changed, and waiting for the others to take up a change.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::select;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::database::{Cursor, DatabaseError, News, Peer, Result, Seat};
use super::replica::{Enforcer, Replica, now};
use super::timing::{PACE, PATIENCE, POLL_EVERY, RETRY, TERM, pause_after};
use crate::audit::outbox::Duty;
use crate::store::{Effect, Version};

/// How long a command that gives access waits for the other replicas.
const PEER_TIME: Duration = Duration::from_secs(1);

impl Replica {
    /// Returns once a turn that began after the call has ended, and gives that turn's outcome.
    pub async fn next_turn(&self) -> Result<()> {
        let mut turns = self.turns.subscribe();
        let wanted = turns.borrow().begun + 1;
        self.turn_wanted.notify_one();
        let finished = turns.wait_for(|turns| turns.finished >= wanted).await;
        finished.or(Err(DatabaseError::Recovering))?.error.clone().map_or(Ok(()), Err)
    }

    /// While following fails, new requests are refused: a replica that cannot hear of a stop must start nothing.
    pub(super) async fn keep_following(self: Arc<Self>, enforcer: Arc<dyn Enforcer>) {
        loop {
            self.turns.send_modify(|turns| turns.begun += 1);
            let before = self.followed();
            let error = self.take_turn(&*enforcer).await.err();
            self.report(Duty::Following, error.as_ref());
            let pause = if error.is_some() { RETRY } else { POLL_EVERY };
            self.turns.send_modify(|turns| {
                turns.finished = turns.begun;
                turns.error = error;
            });
            sleep(pause_after(self.followed().abs_diff(before).max(1))).await;
            let _ = timeout(pause, select(self.database.changed(), pin!(self.turn_wanted.notified()))).await;
        }
    }

    pub(super) async fn follow_now(&self) -> Result<()> {
        timeout(2 * PATIENCE, self.next_turn()).await.unwrap_or(Err(DatabaseError::Recovering))
    }

    /// Call it as soon as the change is stored. A replica that has not followed it by the end of a term has let its
    /// term lapse, and passes nothing until it has.
    pub(super) async fn await_peers(&self, version: Version, effect: Effect) -> Vec<String> {
        let deadline = Instant::now() + if effect == Effect::TakesAway { TERM } else { PEER_TIME };
        let mut pause = PACE;
        loop {
            let has_looked = matches!(timeout_at(deadline, self.next_turn()).await, Ok(Ok(())));
            // If a failover has lost the change, it was put back under a later revision.
            let revision = version.max(self.contact.lock().confirmed_at);
            let mut behind = self.mirror.lock().peers.clone();
            behind.retain(|peer| peer.followed < revision);
            let is_awaited = |peer: &Peer| peer.is_answering || effect == Effect::TakesAway;
            if (has_looked && !behind.iter().any(is_awaited)) || Instant::now() >= deadline {
                return behind.into_iter().map(|peer| peer.name).collect();
            }
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = RETRY.min(2 * pause);
        }
    }

    async fn take_turn(&self, enforcer: &dyn Enforcer) -> Result<()> {
        let seat = match self.seat() {
            Ok(seat) => seat,
            Err(_) => self.recover(enforcer).await?,
        };
        let (asked, news) = self.read_pages(&seat, enforcer).await?;
        let suspensions = self.accept(&seat, || {
            let mut mirror = self.mirror.lock();
            mirror.take_news(&news, &seat.replica);
            mirror.suspensions()
        })?;
        enforcer.take_up(&[], &suspensions);
        if self.followed.swap(news.revision, Ordering::AcqRel) != news.revision {
            enforcer.has_followed();
            self.beat_wanted.notify_one();
        }

        let unconfirmed = news.replicas.into_iter().find(|peer| !peer.has_confirmed);
        self.note_contact(|contact| {
            contact.cursor =
                Cursor { revision: news.revision, is_first: false, chains: Some(news.chains_cursor) };
            if unconfirmed.is_none() {
                contact.followed = Some(asked);
            }
        });
        let is_settled = unconfirmed.is_none();
        self.standing.send_if_modified(|standing| {
            std::mem::replace(&mut standing.is_settled, is_settled) != is_settled
        });
        unconfirmed.map_or(Ok(()), |peer| Err(DatabaseError::Unsettled(peer.name)))
    }

    /// Puts each page's runs in force. It gives the last page with the chains of all, and when that page was asked for.
    async fn read_pages(&self, seat: &Seat, enforcer: &dyn Enforcer) -> Result<(Instant, News)> {
        let mut cursor = self.contact.lock().cursor.clone();
        let mut chains = Vec::new();
        loop {
            let known = self.mirror.lock().known.revision;
            let asked = Instant::now();
            let mut news = self.database.follow(&cursor).await?;
            self.check(seat, check_news(&news, seat, known))?;
            self.note_contact(|contact| {
                contact.clock = Some((news.time, Instant::now()));
                contact.spacing.note_reading(asked.elapsed());
            });
            self.accept(seat, || self.mirror.lock().take_runs(&news.runs, cursor.is_first, now()))?;
            enforcer.take_up(&news.runs, &[]);
            chains.append(&mut news.chains);
            let Some(revision) = news.continues_after else { return Ok((asked, News { chains, ..news })) };
            cursor = Cursor { revision, chains: Some(news.chains_cursor), ..cursor };
        }
    }
}

fn check_news(news: &News, seat: &Seat, known: Version) -> Result<()> {
    if news.view != *seat.view || news.revision < known {
        return Err(DatabaseError::Rewound);
    }
    if news.replicas.iter().any(|peer| peer.name == *seat.replica) {
        Ok(())
    } else {
        Err(DatabaseError::Fenced)
    }
}
