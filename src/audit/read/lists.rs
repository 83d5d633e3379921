//! Setting the chains of a run in a store against the list with which that run ends.

use std::collections::{HashMap, HashSet};

use super::chain::ChainReport;
use super::fault::{Fault, FaultKind};
use crate::audit::record::Gap;

/// Finds each chain that is listed but absent, or present but not as listed.
pub(super) fn faults(chains: &[ChainReport]) -> Vec<Fault> {
    let mut by_run = HashMap::<&str, Vec<&ChainReport>>::new();
    chains.iter().for_each(|chain| by_run.entry(&chain.run).or_default().push(chain));
    let mut faults = Vec::new();
    for list in chains {
        let (Some(listed), Some(start)) = (&list.lists, &list.start) else { continue };
        let of_run = &by_run[&*list.run];
        for wanted in listed {
            let message = match of_run.iter().find(|chain| chain.id == wanted.chain) {
                None => "the run's list names this chain, which is missing",
                Some(chain) if chain.fault().is_some() || chain.head_hex().as_ref() == Some(&wanted.head) => {
                    continue;
                }
                Some(_) => "this chain does not end in the line that the run's list names",
            };
            faults.push(
                Fault::new(FaultKind::MissingChain, &start.place, message).in_chain(&list.run, &wanted.chain),
            );
        }
        // A failover can lose a list that was shipped already. The run then has two, and each must hold.
        for chain in of_run
            .iter()
            .filter(|chain| chain.lists.is_none() && listed.iter().all(|each| each.chain != chain.id))
        {
            let place = chain.start.as_ref().map_or(&start.place, |start| &start.place);
            let fault = Fault::new(FaultKind::Inserted, place, "the run's list does not name this chain");
            faults.push(fault.in_chain(&chain.run, &chain.id));
        }
    }
    faults
}

/// Gives a fault for each list that says itself that records may be missing.
pub(super) fn gaps(chains: &[ChainReport]) -> impl Iterator<Item = Fault> {
    chains.iter().filter_map(|list| {
        let cause = match list.gap? {
            Gap::Failover => {
                "the store failed over during this run, and a replica did not write its records again"
            }
            Gap::Unchecked => "the replica that listed this run's chains had not seen them being written",
        };
        let message = format!("{cause}, so records may be missing; --allow-open accepts that");
        Some(Fault::new(FaultKind::Gap, &list.start.as_ref()?.place, message).in_chain(&list.run, &list.id))
    })
}

/// Gives one chain of each run that must end with a list, and has none.
pub(super) fn unlisted(chains: &[ChainReport]) -> impl Iterator<Item = &ChainReport> {
    let mut settled: HashSet<&str> =
        chains.iter().filter(|chain| chain.lists.is_some()).map(|list| &*list.run).collect();
    let needs_list = |chain: &ChainReport| {
        chain
            .start
            .as_ref()
            .is_some_and(|start| start.replica.is_some() && start.kind.as_deref() == Some("run"))
    };
    chains.iter().filter(move |chain| needs_list(chain) && settled.insert(&chain.run))
}
