//! `log summary`, `refusals`, `packages`, `suggest` and `replay`: read everything, then print one report.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;

use super::input::{Input, style, tell};
use crate::audit::read::{Entry, Reading, Signatures, Skipped, count, list};
use crate::cli::output::print_json;
use crate::cli::policy_args::{self, PolicyArgs};
use crate::cli::{Failure, Outcome};
use crate::config::Sources;
use crate::report::filter::EnvironmentFilter;
use crate::report::{markdown, packages, refusals, replay, suggest, summary};

/// Rows in one section, without `--all`.
const MAX_ROWS: usize = 50;

#[derive(clap::Args)]
pub struct Scope {
    #[command(flatten)]
    input: Input,
    /// Only this environment
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    scope: Scope,
    /// Print every row of refusals, not the first 50 of each kind
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct SummaryArgs {
    #[command(flatten)]
    list: ListArgs,
    /// How to print the report
    #[arg(long, value_enum, default_value = "text", ignore_case = true, conflicts_with = "json")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// Tables for a CI job's summary
    Markdown,
}

#[derive(clap::Args)]
pub struct PackagesArgs {
    #[command(flatten)]
    scope: Scope,
    /// How to print the list
    #[arg(long, value_enum, default_value = "text", ignore_case = true, conflicts_with = "json")]
    format: PackagesFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PackagesFormat {
    Text,
    Json,
    /// A bill of materials in CycloneDX 1.6, as JSON
    Cyclonedx,
}

#[derive(clap::Args)]
pub struct SuggestArgs {
    #[command(flatten)]
    scope: Scope,
    /// Only the rules that the policy in the log lacked
    #[arg(long)]
    new: bool,
}

#[derive(clap::Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    input: Input,
    /// Judge every decision by this environment of the policy
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Judge as `exec` would, and not as `serve` would
    #[arg(long)]
    exec: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn summary(SummaryArgs { mut list, format }: SummaryArgs) -> Outcome {
    let mut tally = summary::Tally::default();
    let mut files = packages::Collector::default();
    let reading = list.scope.read(|entry| {
        tally.add(entry);
        if format == Format::Markdown {
            files.add(entry);
        }
    })?;
    let summary = tally.finish();
    print(&reading, list.scope.json || format == Format::Json, &summary, || match format {
        Format::Markdown => {
            markdown::summary(&summary, &files.finish(&reading), &reading.warnings(), list.rows())
        }
        Format::Text | Format::Json => summary.text(style(), list.rows()),
    })
}

pub fn refusals(mut args: ListArgs) -> Outcome {
    let mut collector = refusals::Collector::default();
    let reading = args.scope.read(|entry| collector.add(entry))?;
    let refusals = collector.finish();
    print(&reading, args.scope.json, &refusals.json(), || refusals.text(style(), args.rows()))
}

pub fn packages(PackagesArgs { mut scope, format }: PackagesArgs) -> Outcome {
    let mut collector = packages::Collector::default();
    let reading = scope.read(|entry| collector.add(entry))?;
    let packages = collector.finish(&reading);
    if format != PackagesFormat::Cyclonedx {
        let json = scope.json || format == PackagesFormat::Json;
        return print(&reading, json, &packages, || packages.text(style()));
    }
    let warnings = reading.warnings();
    let printed = print_json(&packages.cyclonedx(&warnings));
    // Few programs that read the document show its properties, so a person is told as well.
    tell(warnings.into_iter().chain(packages.left_out.iter().map(|line| format!("left out: {line}"))));
    printed?;
    Ok(ExitCode::SUCCESS)
}

pub fn suggest(mut args: SuggestArgs) -> Outcome {
    let mut needs = suggest::Needs::default();
    let reading = args.scope.read(|entry| needs.add(entry))?;
    let mut suggestions = needs.finish();
    if args.new {
        suggestions.keep_new();
    }
    let outcome = print(&reading, args.scope.json, &suggestions, || suggestions.list_file());
    if !args.scope.json {
        let left_out = &suggestions.left_out;
        tell(
            left_out.iter().take(MAX_ROWS).map(|each| format!("left out {}: {}", each.destination, each.why)),
        );
        let more = left_out.len().checked_sub(MAX_ROWS).filter(|&more| more > 0);
        tell(more.map(|more| format!("left out {}; --json lists them", count(more as u64, "more target"))));
    }
    outcome
}

pub fn replay(mut args: ReplayArgs) -> Outcome {
    let config =
        policy_args::load(&Sources { is_exec: args.exec, ..args.policy.sources(args.env.as_deref())? })?;
    let environment = args.env.as_deref().map(|name| config.environment(Some(name)).map(|found| &**found));
    let mut replayer = replay::Replayer::new(&config, environment.transpose().map_err(Failure::usage)?);
    let reading = read(&mut args.input, |entry| replayer.add(entry))?;
    let replay = replayer.finish();
    print(&reading, args.json, &replay, || replay.text(style()))
}

impl ListArgs {
    fn rows(&self) -> usize {
        if self.all { usize::MAX } else { MAX_ROWS }
    }
}

impl Scope {
    fn read(&mut self, mut add: impl FnMut(&Entry<'_>)) -> Result<Reading, Failure> {
        let Some(name) = &self.env else { return read(&mut self.input, add) };
        let mut environment = EnvironmentFilter::new(name.clone());
        let mut known = BTreeSet::new();
        let reading = read(&mut self.input, |entry| {
            if let Some(name) = entry.record.env.as_deref().filter(|&name| !known.contains(name)) {
                known.insert(name.to_owned());
            }
            // A process's `run_start` names no environment, but has the rules of all.
            if environment.holds(entry) || (entry.record.seq == 1 && entry.record.env.is_none()) {
                add(entry);
            }
        })?;
        if known.contains(name) {
            return Ok(reading);
        }
        let known = if known.is_empty() { "none".into() } else { list(known, MAX_ROWS) };
        Err(Failure::usage(format_args!("no record is of the environment {name:?}; the log has {known}")))
    }
}

fn read(input: &mut Input, mut add: impl FnMut(&Entry<'_>)) -> Result<Reading, Failure> {
    let sources = input.open()?;
    let reading = input.read(sources, Signatures::Ignore, true, &mut |entry| {
        add(entry);
        Ok(())
    })?;
    Ok(reading.require_records()?)
}

fn print<R: Serialize>(reading: &Reading, json: bool, report: &R, text: impl FnOnce() -> String) -> Outcome {
    #[derive(Serialize)]
    struct Document<'a, R> {
        #[serde(flatten)]
        report: &'a R,
        skipped: &'a Skipped,
        warnings: &'a [String],
    }

    let warnings = reading.warnings();
    let printed = if json {
        print_json(&Document { report, skipped: &reading.skipped, warnings: &warnings })
    } else {
        io::stdout().write_all(text().as_bytes())
    };
    tell(warnings);
    printed?;
    Ok(ExitCode::SUCCESS)
}
