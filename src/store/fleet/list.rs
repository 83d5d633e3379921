//! The list of chains that ends a run, and how far this replica can vouch for it. No I/O.
//!
//! Whoever can write to the store can change any of its rows. So the list is made from the chains' own last lines,
//! which are signed, and from what this replica saw while the run was live.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::database::{Ending, Peer};
use super::mirror::Witness;
use crate::audit::record::{Gap, ListedChain};
use crate::audit::{Totals, Why, sha256_hex};
use crate::store::{Closed, Version};

/// The clocks of two replicas may differ by this much.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

pub(super) struct List {
    pub chains: Vec<ListedChain>,
    pub totals: Totals,
    pub gap: Option<Gap>,
    /// Whether every chain was ended by the replica that wrote it.
    is_cleanly_ended: bool,
}

#[derive(Deserialize)]
struct RunEnd {
    time: Timestamp,
    why: Why,
    totals: Totals,
}

impl List {
    /// `gap` is the highest that this replica has ever read from the store.
    pub fn of(ending: &Ending, witness: &Witness, gap: Version, peers: &[Peer]) -> Self {
        // A chain that has been removed is listed all the same, so that the run does not verify without it.
        let mut last_lines: BTreeMap<_, _> = witness.chains.keys().map(|chain| (chain, "")).collect();
        last_lines.extend(ending.chains.iter().map(|(chain, line)| (chain, line.as_str())));
        let ends: BTreeMap<_, RunEnd> = last_lines
            .iter()
            .filter_map(|(chain, line)| Some((*chain, serde_json::from_str(line).ok()?)))
            .collect();

        let is_plausible = |(chain, end): (&&String, &RunEnd)| match end.why {
            Why::Shutdown => true,
            // A replica that is still registered has not crashed, so somebody has cut its chain short.
            Why::Crashed => !peers.iter().any(|peer| Some(&peer.name) == witness.chains.get(*chain)),
            // A run that had ended before this replica saw it live has been brought back.
            _ => witness.since.is_some_and(|since| end.time + CLOCK_SKEW >= since),
        };
        let is_checked = witness.since.is_some() && !last_lines.is_empty() && ends.iter().all(is_plausible);
        let gap = gap.max(ending.gap);
        let listed = |(chain, line): (&&String, &&str)| ListedChain {
            chain: (*chain).clone(),
            head: sha256_hex(line.as_bytes()),
        };
        Self {
            chains: last_lines.iter().map(listed).collect(),
            totals: ends.values().map(|end| end.totals).sum(),
            gap: match (gap > 0 && ending.first_version <= gap, is_checked) {
                (true, _) => Some(Gap::Failover),
                (false, false) => Some(Gap::Unchecked),
                (false, true) => None,
            },
            is_cleanly_ended: ends.values().filter(|end| end.why != Why::Crashed).count() == last_lines.len(),
        }
    }

    pub fn closed(&self) -> Closed {
        Closed { totals: self.totals, is_complete: self.is_cleanly_ended && self.gap.is_none() }
    }
}
