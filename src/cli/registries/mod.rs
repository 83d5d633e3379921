//! `outgate registries`: what the presets `npm`, `pypi`, `cargo` and `apt` stand for.

mod managers;
mod search;

use std::io::{self, Write};
use std::process::ExitCode;

use tracing::warn;

use super::output::print_json;
use super::policy_args::{self, PolicyArgs};
use super::{Failure, Outcome};
use crate::config::Sources;
use crate::config::registries::settings::Settings;
use crate::config::registries::{Document, Finder, Finding, Kind, Lookup};

pub use search::quietly;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, which --registries takes
    #[arg(long)]
    json: bool,
    /// Search only as a run would: quietly, and where nothing is saved for your settings
    #[arg(long)]
    cached: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(Args { json, cached, policy }: Args) -> Outcome {
    let sources = policy.sources_here(None);
    let registries = match &sources.registries {
        Lookup::File(_) => {
            let presets = Kind::ALL.map(|kind| kind.name().into()).into();
            policy_args::load(&Sources { presets, registries: sources.registries, ..Sources::default() })?
                .registries
        }
        _ => find(sources, !cached)?.into_iter().flat_map(|(finding, _)| finding.registries).collect(),
    };
    if json {
        print_json(&Document::new(registries))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = io::stdout().lock();
    for registry in registries {
        let role = if registry.index { "index" } else { "files" };
        writeln!(out, "{:5}  {role}  {}", registry.preset.name(), registry.url)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The policy says only how to reach the outside. A search that `is_forced` runs whatever was saved, and shows its errors.
pub fn find(sources: Sources, is_forced: bool) -> Result<Vec<(Finding, Settings)>, Failure> {
    let config = policy_args::load(&Sources { registries: Lookup::Saved, is_exec: true, ..sources.clone() })?;
    policy_args::warn_of_ignored_proxy(&config);
    let ledger = sources.ledger.as_ref();
    let settings = Kind::ALL.map(Settings::read);
    let finder = Finder {
        ledger,
        searcher: Some(if is_forced { search::aloud } else { quietly }),
        way_out: &config.way_out(),
        is_forced,
    };
    let findings = finder.find_all(&settings);
    findings.iter().filter_map(Finding::note).for_each(|note| warn!("{note}"));
    Ok(findings.into_iter().zip(settings).collect())
}
