//! What `exec` says when its command has ended.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use serde::Serialize;

use crate::audit::Why;
use crate::audit::read::count;
use crate::cli::Failure;
use crate::report;
use crate::sandbox::exec::{Finished, HeldChange};
use crate::state::Withheld;
use crate::wire::Reason;
use crate::wire::text::printable;

/// At most this many are listed. `--json` has them all.
const MAX_LISTED: usize = 20;

#[derive(Serialize)]
pub struct Summary<'a> {
    #[serde(flatten)]
    pub finished: &'a Finished,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_on_refusal: bool,
}

impl Summary<'_> {
    /// Words the summary. `list` is the file of `--learn`.
    pub fn text(&self, command: &[OsString], log_folder: &Path, list: Option<&Path>) -> String {
        let Finished { run, status, why, log, proofs, findings, .. } = self.finished;
        let ending = match why {
            Why::Exited => format!("exited with status {status}; the boundary held in {proofs} proofs"),
            Why::Expired => format!("was ended by --ttl; the boundary held in {proofs} proofs"),
            Why::Stopped => format!("was stopped by an operator; the boundary held in {proofs} proofs"),
            Why::Tripwire => format!("was ended by a tripwire; the boundary held in {proofs} proofs"),
            _ => "failed".into(),
        };
        let mut lines = vec![format!("outgate: run {run} {ending}")];
        lines.push(
            report::summary_text(log_folder, run, command)
                .unwrap_or_else(|error| format!("No summary: {error}")),
        );
        lines.extend(withheld(self.finished.withheld.iter().collect()));
        lines.extend(findings.iter().map(ToString::to_string));
        lines.extend(self.held());
        lines.extend(self.thrown_away());
        lines.extend(self.finished.hints.iter().map(|hint| format!("Note: {hint}")));
        if self.failed_on_refusal {
            lines.push("A request was refused, so --fail-on-refusal makes the exit status 1.".into());
        }
        if let (Some(list), Some(rules)) = (list, &self.learned) {
            let rules = if rules.is_empty() { "nothing new".into() } else { rules.join(", ") };
            lines.push(format!("Added to {}: {rules}", list.display()));
        }
        lines.extend(log.iter().map(|log| format!("Log: {}", log.display())));
        joined(&lines)
    }

    /// What `--quiet` leaves of it.
    pub fn refusals_and_held_changes(&self, log_folder: &Path) -> String {
        let refusals = report::refusal_lines(log_folder, &self.finished.run);
        let refusals = refusals.unwrap_or_else(|error| vec![format!("no summary: {error}")]);
        let mut lines: Vec<_> = refusals.iter().map(|line| format!("outgate: {line}")).collect();
        lines.extend(self.tripwire());
        // A version that only left a listing matters if the command then failed.
        let Finished { withheld: all, status, .. } = self.finished;
        lines.extend(withheld(all.iter().filter(|each| each.refused || *status != 0).collect()));
        lines.extend(self.held());
        lines.extend(self.thrown_away());
        joined(&lines)
    }

    fn tripwire(&self) -> Option<String> {
        let tripwire = self.finished.tripwire.as_ref()?.to_string();
        Some(format!("Tripwire: {}", printable(&tripwire)))
    }

    fn held(&self) -> Vec<String> {
        let Finished { run, held, .. } = self.finished;
        if held.is_empty() {
            return Vec::new();
        }
        let here = std::env::current_dir().unwrap_or_default();
        let line = |change: &HeldChange| {
            let path = Path::new(&change.path);
            let path = path.strip_prefix(&here).unwrap_or(path).to_string_lossy();
            let advice = if change.missed_by_git {
                "; git may take it for deleted, so review it before you commit"
            } else {
                ""
            };
            format!("  {}: {}{advice}", printable(&path), change.change.meaning())
        };
        let title = format!("Held, since they could run by themselves; `outgate review {run}` shows each:");
        listed(title, held.iter().map(line))
    }

    fn thrown_away(&self) -> Vec<String> {
        let paths = &self.finished.thrown_away;
        if paths.is_empty() {
            return Vec::new();
        }
        let title =
            "Thrown away with the sandbox (--home project keeps a home, and --write PATH shares a folder):";
        listed(title.into(), paths.iter().map(|path| format!("  {}", printable(path))))
    }
}

pub fn cannot_learn(list: &Path, error: impl Display) -> Failure {
    Failure::usage(format_args!("rules cannot be added to {list:?}: {error}"))
}

fn withheld(all: Vec<&Withheld>) -> Vec<String> {
    let line = |Withheld { package, reason, published, refused, others }: &Withheld| {
        let what = if *refused { "refused" } else { "left out of its listing" };
        let remedy = format!(
            "--allow-package '{package}' allows it{}",
            if *others > 0 { ", and the bare name all of them" } else { "" }
        );
        let others = if *others > 0 {
            format!(" with {}", count(*others as u64, "other version"))
        } else {
            String::new()
        };
        let why = match (reason, published) {
            (Reason::PackageDenied, _) => "it is denied".into(),
            (_, Some(time)) => {
                format!("it was published at {time:.0}; {remedy}")
            }
            (_, None) => format!("it has no date; {remedy}"),
        };
        format!("  {package} was {what}{others}: {why}")
    };
    if all.is_empty() {
        Vec::new()
    } else {
        listed("Packages that were withheld:".into(), all.into_iter().map(line))
    }
}

fn listed(title: String, items: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = items.len().checked_sub(MAX_LISTED).filter(|more| *more > 0);
    [title]
        .into_iter()
        .chain(items.take(MAX_LISTED))
        .chain(more.map(|more| format!("  and {more} more")))
        .collect()
}

fn joined(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
