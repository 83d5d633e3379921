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

#[derive(clap::Args)]
pub struct Args {
    /// The log folder [default: exec's, $XDG_STATE_HOME/outgate]
    #[arg(value_name = "DIR")]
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
    let folder = args.folder.map_or_else(announce_default_folder, Ok)?;
    let plan = PrunePlan::make(&folder, args.older_than).map_err(Failure::usage)?;
    let removals = || plan.runs.iter().chain(&plan.segments);
    if !args.dry_run && removals().next().is_some() {
        let key = key.or_else(|| plan.named_key());
        if plan.is_signed && key.is_none() {
            return Err(Failure::usage(
                "this log is signed, so the record of its pruning must be too; give the signing key with --key",
            ));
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
