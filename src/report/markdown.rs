//! `log summary --format markdown`, for a CI job's summary or a comment.
//!
//! Whatever comes from the log stands in a code span, where it cannot become a link, an image, a mention or HTML.

use super::format::{self, bytes_at_least};
use super::grants::Granted;
use super::groups::condensed_note;
use super::packages::{Fetched, Packages};
use super::summary::{BACKGROUND, Row, Summary, Totals, UNTRUSTED, UNTRUSTED_ADVICE, traffic};
use super::{unenforced, withheld};
use crate::audit::read::{count, list, thousands};
use crate::wire::Verdict;
use crate::wire::text::printable;

/// Every allowed row, and up to `most` of the refused, of the failed and of the package files. `warnings` are
/// about the input.
pub fn summary(summary: &Summary, packages: &Packages, warnings: &[String], most: usize) -> String {
    let runs = list(summary.runs.iter().map(|run| code(run)), 5);
    let mut blocks = vec![format!("## Egress of {runs}")];
    if let Some((first, last)) = summary.first.zip(summary.last) {
        blocks.push(format!("From {} to {}.", format::time(first), format::time(last)));
    }
    blocks.extend(warnings.iter().map(|warning| format!("> **Warning:** {}", code(warning))));

    let Totals { sums, unclosed } = summary.totals;
    let rows_of = |verdict| summary.rows_of(verdict);
    let moved = traffic(sums.bytes_up, sums.bytes_down, unclosed);
    blocks.push(format!(
        "### Allowed: {}, {moved}",
        count(sums.allowed.saturating_sub(summary.untrusted()), "request")
    ));
    blocks.extend(table(
        "| Requests | Target | Up | Down | Notes |\n|--:|---|--:|--:|---|",
        rows_of(Verdict::Allow).map(allowed),
    ));
    for (verdict, title, total) in
        [(Verdict::Deny, "Refused", summary.refused()), (Verdict::Error, "Failed", sums.errors)]
    {
        let rows = rows_of(verdict).take(most).map(|row| format!("{} {} |", target(row), code(&row.cause())));
        if let Some(table) = table("| Requests | Target | Reason |\n|--:|---|---|", rows) {
            blocks.extend([format!("### {title}: {}", count(total, "request")), table]);
        }
        if let more @ 1.. = rows_of(verdict).skip(most).count() {
            blocks.push(format!("And {}; `--all` prints them.", count(more as u64, "more row")));
        }
    }
    let untrusted = summary.rows.iter().filter(|row| row.untrusted > 0);
    let untrusted =
        untrusted.map(|row| format!("| {} | {} |", thousands(row.untrusted), code(&row.target())));
    if let Some(table) = table("| Requests | Target |\n|--:|---|", untrusted) {
        let title = format!("### {UNTRUSTED}: {}", count(summary.untrusted(), "request"));
        blocks.extend([title, table, UNTRUSTED_ADVICE.into()]);
    }
    let suppressed =
        summary.suppressed.iter().map(|(why, number)| format!("| {} | {} |", thousands(*number), code(why)));
    if let Some(table) = table("| Requests | Reason |\n|--:|---|", suppressed) {
        blocks.extend([
            format!("### Refused and only counted: {}", count(summary.over_limits(), "request")),
            table,
        ]);
    }
    let background = summary.background.iter().map(target);
    if let Some(table) = table("| Requests | Target |\n|--:|---|", background) {
        blocks.extend([format!("### {BACKGROUND}"), table]);
    }
    if packages.was_asked_for() {
        blocks.extend(package_blocks(packages, most));
    }
    let withheld = summary.withheld.hosts().iter().map(|row| {
        format!("| {} | {} | {} |", code(&row.host), thousands(row.versions), thousands(row.listings))
    });
    if let Some(table) = table("| Host | Versions | Listings |\n|---|--:|--:|", withheld) {
        blocks.extend([format!("### {}: {}", withheld::TITLE, summary.withheld.total()), table]);
    }
    let grants = summary.grants.0.iter().map(granted);
    if let Some(table) = table("| Requests | Rule | By | Reason |\n|--:|---|---|---|", grants) {
        blocks.extend(["### Grants".into(), table]);
    }
    for (title, names) in summary.sandbox.name_lists() {
        let title = format!("### {title}: {}", count(names.count(), "name"));
        blocks.extend([title, list(names.names.iter().map(|name| code(name)), most)]);
    }
    let openings = summary
        .sandbox
        .openings
        .iter()
        .map(|opening| format!("| {} | {} |", code(&opening.title()), opening.usage()));
    if let Some(table) = table("| Opening | Used for |\n|---|--:|", openings) {
        blocks.extend(["### Openings".into(), table]);
    }
    blocks.extend(summary.sandbox.held());
    let lines: Vec<_> = summary.unenforced.lines().iter().map(|line| format!("- {}", code(line))).collect();
    if !lines.is_empty() {
        blocks.extend([format!("### {}", unenforced::TITLE), lines.join("\n")]);
    }
    blocks.extend(summary.condensed.then(|| format!("> **Note:** {}", code(&condensed_note()))));
    blocks.join("\n\n") + "\n"
}

fn package_blocks(packages: &Packages, most: usize) -> Vec<String> {
    let row = |Fetched { file, count }: &Fetched| {
        let purl = file.purl.as_deref().map_or("unnamed".into(), code);
        let hash = file.sha256.as_deref().map_or("broken off or resumed".into(), code);
        format!("| {} | {purl} | {hash} | {} |", thousands(*count), code(&file.host))
    };
    let mut blocks = vec![format!("### {}", packages.headline())];
    let rows = packages.files().take(most).map(row);
    blocks.extend(table("| Times | Package | SHA-256 | Host |\n|--:|---|---|---|", rows));
    if let more @ 1.. = packages.files().skip(most).count() {
        blocks.push(format!("And {}; `--all` prints them.", count(more as u64, "more file")));
    }
    blocks.extend(packages.left_out.iter().map(|line| format!("> **Left out:** {}", code(line))));
    blocks
}

fn table(head: &str, rows: impl Iterator<Item = String>) -> Option<String> {
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then(|| format!("{head}\n{}", rows.join("\n")))
}

fn allowed(row: &Row) -> String {
    let [up, down] = [row.bytes_up, row.bytes_down].map(|bytes| bytes_at_least(bytes, row.unclosed > 0));
    format!("{} {up} | {down} | {} |", target(row), code(&row.notes().join("; ")))
}

fn granted(Granted { grant, requests, .. }: &Granted) -> String {
    let cells = [&grant.rule, &grant.by.to_string(), &grant.reason].map(|text| code(&printable(text)));
    format!("| {} | {} |", thousands(*requests), cells.join(" | "))
}

/// A row's first two cells.
fn target(row: &Row) -> String {
    format!("| {} | {} |", thousands(row.trusted()), code(&row.target()))
}

/// A backtick would end the span, and a bar the table's cell. Line ends were escaped when the log was read.
fn code(text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("`{}`", text.replace('`', "'").replace('|', r"\u{7c}"))
    }
}
