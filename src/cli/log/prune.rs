//! `log prune`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::input::{announce_default_folder, tell};
use crate::audit::keys::SigningKey;
use crate::audit::prune::PrunePlan;
use crate::audit::read::count;
use crate::cli::output::{answer, print_json};
use crate::cli::{Failure, Outcome};
use crate::config::values;
use crate::report::format::bytes;
use crate::store::Places;
use crate::store::postgres::{self, Archive, Pruning};

const NEEDS_KEY: &str =
    "this log is signed, so the record of its pruning must be too; give the signing key with --key";

#[derive(clap::Args)]
pub struct Args {
    /// The log folder, or a store's URL [default: exec's, $XDG_STATE_HOME/outgate]
    #[arg(value_name = "SOURCE")]
    folder: Option<PathBuf>,
    /// Remove the ended runs and the segments whose last record is older than this, such as 90d
    #[arg(long, value_name = "AGE", value_parser = values::age)]
    older_than: Duration,
    /// Sign the record of the removal with this private key [default: the key file that the log names]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// List the files that would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let key = args.key.as_deref().map(SigningKey::load).transpose().map_err(Failure::usage)?;
    let folder = args.folder.clone().map_or_else(announce_default_folder, Ok)?;
    if let Some(archive) = Places::parse(std::slice::from_ref(&folder))?.only_archive() {
        return prune_store(&args, archive, key.as_ref());
    }
    let plan = PrunePlan::make(&folder, args.older_than).map_err(Failure::usage)?;
    let removals = || plan.runs.iter().chain(&plan.segments);
    if !args.dry_run && removals().next().is_some() {
        let key = key.or_else(|| plan.named_key());
        if plan.is_signed && key.is_none() {
            return Err(Failure::usage(NEEDS_KEY));
        }
        plan.apply(key.as_ref()).map_err(Failure::no)?;
    }

    let freed = removals().map(|removal| removal.bytes).sum();
    if args.json {
        let PrunePlan { runs, segments, warnings, .. } = &plan;
        print_json(&json!({
            "dry_run": args.dry_run, "runs": runs, "segments": segments, "bytes": freed, "warnings": warnings,
        }))?;
    } else {
        let mut out = io::stdout().lock();
        for file in removals().flat_map(|removal| &removal.files).filter(|_| args.dry_run) {
            writeln!(out, "{}", file.display())?;
        }
        let verb = if args.dry_run { "would remove" } else { "removed" };
        let [runs, shortened] = [(&plan.runs, "ended run"), (&plan.segments, "other run")]
            .map(|(removals, noun)| count(removals.len() as u64, noun));
        writeln!(out, "{verb} {runs}, and old segments of {shortened}: {}", bytes(freed))?;
    }
    tell(plan.warnings.iter().cloned());
    Ok(answer(plan.warnings.is_empty()))
}

fn prune_store(args: &Args, archive: &Archive, key: Option<&SigningKey>) -> Outcome {
    if key.is_none() && !args.dry_run && archive.is_signed()? {
        return Err(Failure::usage(NEEDS_KEY));
    }
    let Pruning { runs, shortened } = postgres::prune(archive, args.older_than, key, args.dry_run)?;
    if args.json {
        let [runs, segments] =
            [runs, shortened].map(|ids| Vec::from_iter(ids.iter().map(|run| json!({"run": run}))));
        print_json(&json!({"dry_run": args.dry_run, "runs": runs, "segments": segments, "warnings": []}))?;
    } else {
        let mut out = io::stdout().lock();
        runs.iter().filter(|_| args.dry_run).try_for_each(|run| writeln!(out, "{run}"))?;
        let verb = if args.dry_run { "would remove" } else { "removed" };
        writeln!(
            out,
            "{verb} {}, and old lines of {}",
            count(runs.len() as u64, "ended run"),
            count(shortened.len() as u64, "replica")
        )?;
    }
    Ok(answer(true))
}
