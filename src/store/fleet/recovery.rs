//! Joining the fleet: at the start, after being fenced, and whenever the store may have lost commits.
//!
//! The replica puts back all that it remembers, and only then confirms. Each step is safe to do twice.

use std::sync::atomic::Ordering;

use tokio::time::{Instant, sleep};

use super::database::{DatabaseError, Entry, Holes, Known, Repairs, Result, Seat};
use super::replica::{Enforcer, Replica, Standing, now};
use super::spacing::Spacing;
use super::timing::TERM;
use crate::audit::outbox::Duty;
use crate::audit::{Action, Why};
use crate::store::{RunRow, Version};

/// How the store stands towards what this replica remembers.
struct Situation {
    is_first: bool,
    has_failed_over: bool,
    is_registered: bool,
    /// The store lacks lines that this replica no longer has.
    lacks_lines: bool,
    /// The failover has lost the registration of another replica, which nobody will therefore wait for.
    lacks_a_peer: bool,
}

impl Replica {
    pub(super) async fn recover(&self, enforcer: &dyn Enforcer) -> Result<Seat> {
        if self.has_left.load(Ordering::Relaxed) {
            return Err(DatabaseError::Recovering);
        }
        let known = self.mirror.lock().known.clone();
        let entry = self.database.enter(&self.name(), &known).await?;
        let seat = Seat { replica: self.name(), view: entry.view.as_str().into(), is_recovering: true };
        let situation = self.situation(&known, &entry);
        let mut changes = 0;
        let mut lines = 0;
        if !situation.is_first {
            let gap = situation.gap(&known, &entry);
            changes = self.restore_state(&seat, situation.has_failed_over, gap, enforcer).await?;
        }
        // A replica that was only fenced has nothing that the store once took and now lacks.
        if situation.is_registered || situation.has_failed_over {
            lines = self.restore_lines(&seat, entry.written.unwrap_or(0)).await?;
            self.restore_leases(&seat).await?;
        }
        if situation.lacks_a_peer {
            // That replica may still pass bytes, and no command would wait for it.
            sleep(TERM).await;
        }
        let seat = self.confirm(seat, &situation, entry.timeline, enforcer).await?;
        if changes + lines > 0 {
            tracing::warn!(
                "the store had lost commits; this replica has put back {changes} changes and {lines} lines"
            );
            enforcer.record(&Action::StoreRestored { changes, lines });
        }
        Ok(seat)
    }

    fn situation(&self, known: &Known, entry: &Entry) -> Situation {
        let has_failed_over = known.timeline.as_ref().is_some_and(|timeline| *timeline != entry.timeline);
        let forgotten = self.retained.lock().forgotten;
        let lacks_a_peer = self.mirror.lock().peers.iter().any(|peer| !entry.replicas.contains(&peer.name));
        Situation {
            is_first: known.timeline.is_none(),
            has_failed_over,
            is_registered: entry.written.is_some(),
            lacks_lines: has_failed_over && entry.written.is_some_and(|written| written < forgotten),
            lacks_a_peer: has_failed_over && entry.written.is_some() && lacks_a_peer,
        }
    }

    /// Puts back runs and suspensions, and counts the changes. A run that the store lacks and does not take ends here.
    async fn restore_state(
        &self,
        seat: &Seat,
        has_failed_over: bool,
        gap: Version,
        enforcer: &dyn Enforcer,
    ) -> Result<u64> {
        let ids = self.mirror.lock().run_ids();
        let stored = self.database.runs(&ids).await?;
        let difference = self.mirror.lock().compare(&stored);
        let mut runs = difference.outdated;
        // Within one timeline, a run is missing only because it has ended and was pruned.
        if has_failed_over {
            runs.extend(difference.missing.iter().cloned());
            runs.sort_by_key(|row| row.version);
        }
        let repairs = {
            let mirror = self.mirror.lock();
            Repairs { runs, suspensions: mirror.suspensions(), gap: gap.max(mirror.gap) }
        };
        let restored = self.database.restore(seat, &repairs).await?;

        let mut gone = difference.missing;
        gone.retain(|row| !has_failed_over || restored.refused.contains(&row.run.spec.id));
        let gone: Vec<_> = gone.into_iter().map(|row| RunRow { ended: Some(Why::Stopped), ..row }).collect();
        enforcer.take_up(&gone, &[]);
        enforcer.take_up(&stored, &[]);
        let mut mirror = self.mirror.lock();
        mirror.gap = repairs.gap;
        gone.iter().for_each(|row| mirror.remove(&row.run.spec.id));
        mirror.take_runs(&stored, false, now());
        Ok(restored.changes)
    }

    /// Writes the rounds after `written` again, and counts the lines that the store lacked.
    async fn restore_lines(&self, seat: &Seat, written: u64) -> Result<u64> {
        let statements = self.retained.lock().after(written);
        let mut lines = 0;
        for (replica, batches) in statements {
            lines +=
                self.database.append(&Seat { replica, ..seat.clone() }, &batches, Holes::Allowed).await?;
        }
        Ok(lines)
    }

    /// A replica whose chains cannot go on takes a new name, and the others close those chains as crashed.
    async fn confirm(
        &self,
        old: Seat,
        situation: &Situation,
        timeline: String,
        enforcer: &dyn Enforcer,
    ) -> Result<Seat> {
        let goes_on = situation.is_registered && !situation.lacks_lines;
        if !goes_on && !situation.is_first {
            // No flow may outlive its chain.
            self.report(Duty::Following, Some(&DatabaseError::Fenced));
            enforcer.cut_every_flow().await;
            self.outbox.start_afresh();
        }
        if situation.lacks_lines {
            self.database.leave(&old).await?;
        }
        let seat = Seat { replica: self.name(), view: old.view, is_recovering: false };
        let written = self.outbox.last_committed();
        let sent = Instant::now();
        let revision = self.database.confirm(&seat, !goes_on, written).await?;
        self.mirror.lock().known =
            Known { timeline: Some(timeline), revision, written, has_seen_loss: false };
        self.note_contact(|contact| {
            contact.beat = Some(sent);
            contact.followed = None;
            contact.steady_since = None;
            contact.cursor.chains = None;
            contact.confirmed_at = revision;
            contact.spacing = Spacing::default();
        });
        self.standing.send_replace(Standing { seat: Some(seat.clone()), is_settled: false });
        Ok(seat)
    }
}

impl Situation {
    /// The revision up to which runs may lack records that nobody will write again, or else zero.
    fn gap(&self, known: &Known, entry: &Entry) -> Version {
        if self.lacks_lines || self.lacks_a_peer {
            entry.revision
        } else if self.has_failed_over && !self.is_registered {
            known.revision
        } else {
            0
        }
    }
}
