//! The verdict on a whole reading, and the limits of what it proves.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use super::chain::{ChainReport, Signatures};
use super::fault::{Fault, FaultKind};
use super::lists;
use super::reader::Reading;
use super::skipped::Skipped;
use super::text::{count, list, thousands};
use crate::audit::record::HeadCheck;

/// The most runs that a note names.
const MAX_NAMED: usize = 10;

#[derive(Serialize)]
pub struct Verification<'a> {
    pub ok: bool,
    pub proof: Assurance,
    pub records: u64,
    /// The faults are in the order of the input.
    pub faults: Vec<Fault>,
    /// What this verification does not show.
    pub notes: Vec<String>,
    pub chains: &'a [ChainReport],
    pub skipped: &'a Skipped,
}

/// How much a verification shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Assurance {
    /// A given key signed every record, and every chain has its end.
    Signed,
    /// A given key signed each chain, but one is open, was pruned, or was taken up unconfirmed.
    SignedInPart,
    /// The hashes agree. Anyone could have computed them.
    Hashes,
    /// There are faults.
    None,
}

impl Reading {
    /// With `allow_open`, what a crash leaves is no fault: a chain without its end, and a torn line.
    pub fn verify(&self, allow_open: bool) -> Verification<'_> {
        let keyed = matches!(self.signatures, Signatures::Require(_));
        let mut faults = self.faults();
        for chain in self.chains.iter().filter(|chain| chain.fault().is_none()) {
            faults.extend(check_end(chain, allow_open, keyed));
        }
        for chain in lists::unlisted(&self.chains).filter(|chain| !allow_open && chain.ended.is_some()) {
            let message = "no list of the run's chains follows, so any of them could be missing. The log was cut short, or \
                           the run is live; --allow-open accepts that";
            let fault = chain.head.iter().map(|head| Fault::new(FaultKind::MissingEnd, &head.place, message));
            faults.extend(fault.map(|fault| fault.in_chain(&chain.run, &chain.id)));
        }
        faults.extend(lists::gaps(&self.chains).filter(|_| !allow_open));
        let named: BTreeSet<_> = faults.iter().filter_map(|fault| fault.place.clone()).collect();
        for damage in &self.skipped.damage {
            let kind = if damage.torn { FaultKind::Torn } else { FaultKind::Damaged };
            if !(damage.harmless || (damage.torn && allow_open) || named.contains(&damage.place)) {
                faults.push(Fault::new(kind, &damage.place, &damage.cause));
            }
        }
        if self.chains.is_empty() {
            let message = "the input holds no outgate records".into();
            faults.push(Fault { kind: FaultKind::Empty, place: None, run: None, chain: None, message });
        }
        // An edit to `run` or `chain` moves a line out of its chain. Name that line first, and not the one
        // before it, which now lacks its end. A `run_start` that was moved so is itself that line.
        let starts: BTreeSet<_> =
            self.chains.iter().filter_map(|chain| Some(&chain.start.as_ref()?.place)).collect();
        faults.sort_by_key(|fault| {
            let is_start = fault.place.as_ref().is_some_and(|place| starts.contains(place));
            (fault.kind == FaultKind::MissingEnd && !is_start, fault.place.clone())
        });

        let proof = match (faults.is_empty(), keyed) {
            (false, _) => Assurance::None,
            (true, false) => Assurance::Hashes,
            (true, true) if limits(&self.chains).is_empty() => Assurance::Signed,
            (true, true) => Assurance::SignedInPart,
        };
        Verification {
            ok: faults.is_empty(),
            proof,
            records: self.chains.iter().map(|chain| chain.records).sum(),
            faults,
            notes: if proof == Assurance::None { Vec::new() } else { self.notes(keyed) },
            chains: &self.chains,
            skipped: &self.skipped,
        }
    }

    /// Everything that the reader of a report should know about its input, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.skipped.notes();
        let faults = self.faults();
        if let Some(first) = faults.first() {
            let more = match faults.len() - 1 {
                0 => String::new(),
                more => format!(" (and {} more; `outgate log verify` lists them)", thousands(more as u64)),
            };
            warnings.push(format!("this log does not verify: {first}{more}"));
        }
        warnings.extend(self.gap_note());
        warnings.extend(self.tokenless_note());
        warnings.extend(self.pruned_note());
        warnings
    }

    /// The faults that neither a crash nor a run that is still live would explain.
    fn faults(&self) -> Vec<Fault> {
        let broken: HashSet<&str> =
            self.chains.iter().filter(|chain| chain.fault().is_some()).map(|chain| &*chain.run).collect();
        let head = |chain: &ChainReport| {
            chain.prune.as_ref().map_or_else(|| chain.head_hex(), |prune| prune.last.clone())
        };
        let heads: HashSet<_> =
            self.chains.iter().filter_map(|chain| Some((&*chain.run, head(chain)?))).collect();

        let mut faults: Vec<Fault> = self.chains.iter().filter_map(ChainReport::fault).collect();
        for chain in self.chains.iter().filter(|chain| !broken.contains(&*chain.run)) {
            let Some(start) = &chain.start else { continue };
            if start.previous.clone().is_some_and(|previous| !heads.contains(&(&*chain.run, previous))) {
                let message =
                    "this chain continues an earlier one, whose last line is missing or was changed";
                let fault = Fault::new(FaultKind::MissingChain, &start.place, message);
                faults.push(fault.in_chain(&chain.run, &chain.id));
            }
        }
        faults.extend(lists::faults(&self.chains));
        faults.sort_by(|a, b| a.place.cmp(&b.place));
        faults
    }

    fn gap_note(&self) -> Option<String> {
        let runs = self.runs_where(|chain| chain.gap.is_some())?;
        Some(format!(
            "the record of {runs} may have a gap: no replica could vouch that the store kept all of it"
        ))
    }

    fn tokenless_note(&self) -> Option<String> {
        let runs = self.runs_where(|chain| chain.tokenless)?;
        Some(format!(
            "the record of {runs} may be incomplete: the sandbox could drop its token and still be served, \
             and such traffic is logged under the proxy's own run"
        ))
    }

    fn pruned_note(&self) -> Option<String> {
        let runs = self.runs_where(is_pruned)?;
        let mut rest = self.chains.iter().filter(|chain| chain.pruned.is_some());
        let from = match (rest.next(), rest.next()) {
            (Some(ChainReport { pruned: Some(pruned), first, .. }), None) => {
                format!(": what is left begins at seq {}, {first:.0}", pruned.from_seq)
            }
            _ => String::new(),
        };
        Some(format!("the older records of {runs} were pruned{from}"))
    }

    fn notes(&self, keyed: bool) -> Vec<String> {
        let mut notes = Vec::new();
        if !keyed {
            let signed = self.chains.iter().any(|chain| chain.signed > 0);
            notes.push(format!(
                "without a key the chain shows accidents, not forgery: anyone can rewrite a log and its hashes. {}",
                if signed {
                    "This log is signed, but only the key that it names itself was tried; give yours with --key"
                } else {
                    "This log is not signed"
                }
            ));
        }
        let unlisted: HashSet<_> = lists::unlisted(&self.chains).map(|chain| &chain.run).collect();
        if let Some(runs) = self.runs_where(|chain| chain.ended.is_none() || unlisted.contains(&chain.run)) {
            notes.push(format!("{runs} did not end: any number of later records could be missing"));
        }
        let unsigned: u64 = self.chains.iter().map(|chain| chain.records - chain.signed).sum();
        if keyed && unsigned > 0 {
            let records = count(unsigned, "record");
            notes.push(format!(
                "no signature covers {records} after the last seal: anyone could have written there"
            ));
        }
        let has_crashed =
            |chain: &ChainReport| chain.restarts > 0 || chain.ended.as_deref() == Some("crashed");
        let is_a_replicas =
            |chain: &ChainReport| chain.start.as_ref().is_some_and(|start| start.replica.is_some());
        if let Some(runs) = self.runs_where(|chain| has_crashed(chain) && is_a_replicas(chain)) {
            notes.push(format!(
                "a replica that served {runs} was given up for dead, and its chain was closed as the store had it. \
                 Whoever could write to the store could have changed or cut off its last records. Tunnels that \
                 were open have no final byte counts"
            ));
        }
        if let Some(runs) = self.runs_where(|chain| has_crashed(chain) && !is_a_replicas(chain)) {
            let adopted = match self.chains.iter().map(|chain| chain.adopted).sum() {
                0 => String::new(),
                records => format!(
                    " They could also have written the {} that it found unsigned.",
                    count(records, "record")
                ),
            };
            notes.push(format!(
                "{runs} went through a crash, and the next start took the log as it found it. Whoever could write \
                 the log folder meanwhile could have cut off any number of the last records, or put back \
                 an earlier copy of the whole folder.{adopted} Tunnels that were open have no final byte counts"
            ));
        }
        if let Some(runs) = self.runs_where(|chain| chain.altered) {
            notes.push(format!(
                "another program truncated or changed the live file of {runs}; this input has all its lines"
            ));
        }
        let unconfirmed = unconfirmed_runs(&self.chains);
        if let Some(runs) = self.runs_where(|chain| keyed && unconfirmed.contains(&*chain.run)) {
            notes.push(format!(
                "a start found no signed note in state/ of where {runs} had stopped, so the log may have been cut \
                 after a clean stop"
            ));
        }
        notes.extend(self.pruned_note());
        if let Some(runs) =
            self.runs_where(|chain| chain.prune.as_ref().is_some_and(|prune| prune.unverified))
        {
            notes.push(format!("the pruned records of {runs} did not verify when they were removed"));
        }
        notes.extend(self.gap_note());
        notes.extend(self.tokenless_note());
        notes.extend(self.completeness_notes());
        notes
    }

    /// A chain vouches only for its own lines and, through `previous` or a list, for other chains.
    fn completeness_notes(&self) -> Vec<String> {
        let listed: HashSet<_> =
            self.chains.iter().filter(|chain| chain.lists.is_some()).map(|list| &list.run).collect();
        let mut unlinked = BTreeMap::<&str, u64>::new();
        for chain in self.chains.iter().filter(|chain| chain.prune.is_none()) {
            let linked = chain.start.as_ref().is_some_and(|start| start.previous.is_some());
            *unlinked.entry(&chain.run).or_default() += u64::from(!linked && !listed.contains(&chain.run));
        }
        let mut notes = Vec::new();
        if let Some(runs) = self.runs_where(|chain| unlinked.get(&*chain.run).is_some_and(|&count| count > 1))
        {
            notes.push(format!(
                "the chains of {runs} are not linked, so a whole one could be missing between them"
            ));
        }
        let absent = |run: &&String| !unlinked.contains_key(run.as_str()) && !self.other_runs.contains(*run);
        let pruned: Vec<_> = self.pruned_runs.iter().filter(absent).collect();
        if !pruned.is_empty() {
            let number = count(pruned.len() as u64, "run");
            let runs = list(pruned, MAX_NAMED);
            notes.push(format!("pruning removed {number}: {runs}"));
        }
        let absent: Vec<_> = self.started_runs.difference(&self.pruned_runs).filter(absent).collect();
        if !absent.is_empty() {
            let number = count(absent.len() as u64, "run");
            let runs = list(absent, MAX_NAMED);
            notes.push(format!("the proxy started {number} that this input does not hold: {runs}"));
        }
        if self.chains.iter().any(|chain| !listed.contains(&chain.run)) {
            notes.push("a whole chain could be missing unnoticed: a later one or, if the proxy had no log folder, any other".into());
        }
        notes
    }

    /// Names the runs that have a chain which passes `test`, as `run a` or `runs a, b`.
    fn runs_where(&self, test: impl Fn(&ChainReport) -> bool) -> Option<String> {
        let runs: BTreeSet<&str> = self.chains.iter().filter(|c| test(c)).map(|chain| &*chain.run).collect();
        let noun = if runs.len() == 1 { "run" } else { "runs" };
        (!runs.is_empty()).then(|| format!("{noun} {}", list(runs, MAX_NAMED)))
    }
}

impl Verification<'_> {
    /// One sentence that claims no more than was shown.
    pub fn conclusion(&self) -> String {
        let scope =
            format!("{} in {}", count(self.records, "record"), count(self.chains.len() as u64, "chain"));
        match self.proof {
            Assurance::Signed if self.chains.iter().any(|chain| chain.restarts > 0) => {
                format!("{scope}, signed by the given key from start to end; a crash may have cost records")
            }
            Assurance::Signed => format!("{scope}, whole from start to end and signed by the given key"),
            Assurance::SignedInPart => {
                let signed = thousands(self.chains.iter().map(|chain| chain.signed).sum());
                let limits = limits(self.chains).join(", and ");
                format!("{scope}, of which the given key signed {signed}; {limits}")
            }
            Assurance::Hashes => format!("{scope}, with hashes that agree; no key was given"),
            Assurance::None => format!("{} in {scope}", count(self.faults.len() as u64, "fault")),
        }
    }
}

/// Whether more records of some run are to come.
pub fn is_open(chains: &[ChainReport]) -> bool {
    chains.iter().any(|chain| chain.ended.is_none()) || lists::unlisted(chains).next().is_some()
}

/// Why sound chains do not show their runs from start to end.
fn limits(chains: &[ChainReport]) -> Vec<&'static str> {
    let limits = [
        (is_open(chains), "the log is open"),
        (chains.iter().any(|chain| chain.gap.is_some()), "the log may have a gap"),
        (chains.iter().any(is_pruned), "the log's start was pruned"),
        (!unconfirmed_runs(chains).is_empty(), "it may have been cut while outgate was down"),
    ];
    limits.into_iter().filter_map(|(applies, limit)| applies.then_some(limit)).collect()
}

/// Finds the runs that a process continued without the head file that the process before it had kept.
fn unconfirmed_runs(chains: &[ChainReport]) -> HashSet<&str> {
    let kept_a_head: HashSet<_> =
        chains.iter().filter(|chain| chain.head_check.is_some()).filter_map(ChainReport::head_hex).collect();
    let is_unconfirmed = |chain: &&ChainReport| {
        let previous = chain.start.as_ref().and_then(|start| start.previous.as_ref());
        let lacked_it = previous.is_some_and(|previous| kept_a_head.contains(previous));
        chain.doubtful_restart || (lacked_it && chain.head_check != Some(HeadCheck::Matched))
    };
    chains.iter().filter(is_unconfirmed).map(|chain| &*chain.run).collect()
}

/// Tells whether records of this chain's run were pruned. A `prune` record of segments counts, since it may
/// have removed whole chains of its run.
fn is_pruned(chain: &ChainReport) -> bool {
    chain.pruned.is_some() || chain.prune.as_ref().is_some_and(|prune| prune.last.is_some())
}

/// Checks that a chain whose lines are sound has its end and, if a key was given, a signature.
fn check_end(chain: &ChainReport, allow_open: bool, keyed: bool) -> Option<Fault> {
    let start = chain.start.as_ref()?;
    let head = chain.head.as_ref()?;
    let fault = if chain.ended.is_none() && !allow_open {
        let message = "no run_end follows this line. The log was cut short, or the run is live or was killed; \
                       --allow-open accepts that";
        Fault::new(FaultKind::MissingEnd, &head.place, message)
    } else if keyed && chain.signed == 0 && chain.records > 1 {
        // A seal is written together with `run_start`, so no crash leaves traffic without one.
        let message = "the chain has no signature at all, so anyone could have written it";
        Fault::new(FaultKind::Unsigned, &start.place, message)
    } else {
        return None;
    };
    Some(fault.in_chain(&chain.run, &chain.id))
}
