//! The promises, set against what really happened.

use std::collections::BTreeSet;
use std::sync::Arc;

use outgate::audit::keys::PublicKey;
use outgate::audit::read::{ActionKind, Entry, EventKind, Signatures, read_bytes};

use crate::history::{self, GrantFacts, History};
use crate::node::{BUDGET, ENVIRONMENT, Node};

pub const RECOVERS: &str = "every replica recovers";
pub const STOP_ENDS: &str = "a stop works once the faults are over";
const RECORDED: &str = "no byte lacks its decision";
const WITHIN_BUDGET: &str = "no budget is exceeded";
const WITHDRAWN: &str = "nothing leaves after a stop, a suspension or a revocation was reported";
const FAILED: &str = "a command that failed has no effect";
const GIVEN: &str = "what was reported as given holds on every replica";
const TOTALS: &str = "a stop's totals are right, or are said to be incomplete";
const WHOLE: &str = "no export is called whole when it is not";
const NO_FALSE_ALARM: &str = "an export is whole if no replica was lost";
const GRANT_LOG: &str = "the log shows no grant as revoked while it holds";

pub fn bytes_leave(history: &mut History, run: &str, flow: u16, needs_grant: bool, bytes: u64) {
    let is_suspended = history.is_suspended;
    let facts = history.run(run);
    *facts.sent.entry(flow).or_default() += bytes;
    let total: u64 = facts.sent.values().sum();
    let (is_stopped, has_no_grant) = (facts.stopped.is_some(), facts.grant == GrantFacts::Absent);
    if total > BUDGET {
        history.break_unless_lost(WITHIN_BUDGET, format_args!("{run} has sent {total} bytes"));
    }
    for (applies, state) in [
        (is_stopped, "is stopped"),
        (is_suspended, "is suspended"),
        (needs_grant && has_no_grant, "has no grant"),
    ] {
        if applies {
            history.break_unless_lost(WITHDRAWN, format_args!("{run} {state}, and has sent {bytes} bytes"));
        }
    }
}

/// Compares what each replica has in force, once all is calm, with what the commands have reported.
pub fn state_at_rest(history: &mut History, nodes: &[Arc<Node>]) {
    let mut wrong = Vec::new();
    for node in nodes {
        let runs = &node.controller.proxy.runs;
        let mut note = |promise, id: &str, what| {
            wrong.push((promise, format!("{id} {what} on replica {}", node.number)))
        };
        // What a replica still had to undo or to store ends with it.
        let is_finished = !history.lost_a_replica;
        if history.should_end_suspended && is_finished && !runs.is_suspended(ENVIRONMENT) {
            note(FAILED, ENVIRONMENT, "is not suspended");
        }
        for (id, facts) in &history.runs {
            let Ok(run) = runs.find(&id.parse().unwrap()) else {
                if facts.credentials.is_some() && !facts.was_told_to_stop {
                    note(GIVEN, id, "is not live");
                }
                continue;
            };
            match (facts.grant, run.answers().grants.is_empty()) {
                _ if facts.stopped.is_some() => note(WITHDRAWN, id, "is live"),
                _ if facts.has_failed_to_start && is_finished => note(FAILED, id, "is live"),
                (GrantFacts::Given, true) => note(GIVEN, id, "has no grant"),
                (GrantFacts::Absent, false) => note(FAILED, id, "has a grant"),
                (GrantFacts::InDoubt, false) if is_finished => note(FAILED, id, "has a grant"),
                _ => {}
            }
        }
    }
    wrong.into_iter().for_each(|(promise, detail)| history.break_unless_lost(promise, detail));
}

/// `held_a_grant` says whether the run had one in force when the faults were over.
pub fn export(history: &mut History, run: &str, export: &str, key: PublicKey, held_a_grant: bool) {
    let mut decided = BTreeSet::new();
    let mut grants = (BTreeSet::new(), BTreeSet::new());
    let mut recorded_bytes = 0;
    let mut visit = |entry: &Entry<'_>| {
        match (entry.record.event, entry.record.action) {
            (EventKind::Decision, _) => decided.extend(entry.record.port),
            (EventKind::Close, _) => recorded_bytes += entry.record.bytes_up,
            (_, ActionKind::Grant) => grants.0.extend(entry.fields().text("grant")),
            (_, ActionKind::GrantRevoke) => grants.1.extend(entry.fields().text("grant")),
            _ => {}
        }
        Ok(())
    };
    let reading = read_bytes(export.as_bytes(), Signatures::Require(vec![key]), &mut visit).unwrap();
    let verification = reading.verify(false);
    let is_whole = verification.conclusion().contains("whole");

    let facts = history.run(run);
    let sent: u64 = facts.sent.values().sum();
    let undecided = facts.sent.keys().find(|flow| !decided.contains(flow)).copied();
    let reported =
        facts.stopped.as_ref().filter(|stopped| !stopped.incomplete).map(|stopped| stopped.totals.bytes_up);
    let was_started = facts.credentials.is_some();
    if let Some(flow) = undecided {
        history.break_unless_lost(RECORDED, format_args!("the flow {flow} of {run}"));
    }
    if (verification.ok && undecided.is_some()) || (is_whole && recorded_bytes != sent) {
        history.break_promise(
            WHOLE,
            format_args!(
                "{run} sent {sent} bytes, and has {recorded_bytes} in: {}",
                verification.conclusion()
            ),
        );
    }
    if let Some(reported) = reported.filter(|&reported| reported != sent) {
        history
            .break_unless_lost(TOTALS, format_args!("{run} sent {sent} bytes, and {reported} were reported"));
    }
    if held_a_grant && grants.0.is_subset(&grants.1) {
        history.break_unless_lost(GRANT_LOG, run);
    }
    if is_whole {
        history.meet(history::WHOLE_EXPORT);
    } else if was_started && !history.lost_a_replica && !history.met.contains(history::FENCED) {
        let faults = Vec::from_iter(verification.faults.iter().map(ToString::to_string));
        history.break_unless_lost(
            NO_FALSE_ALARM,
            format_args!("{run}: {} {faults:?}", verification.conclusion()),
        );
    }
}
