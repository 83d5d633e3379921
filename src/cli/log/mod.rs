//! `outgate log`.

mod export;
mod input;
mod prune;
mod reports;
mod ship;
mod show;
mod verify;

pub use input::{announce_default_folder, signatures};

use super::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print records, one a line
    Show(show::Args),
    /// Count requests and bytes for each destination
    Summary(reports::SummaryArgs),
    /// Group what was refused, and point out patterns
    Refusals(reports::ListArgs),
    /// List the package files that came in, also as CycloneDX
    Packages(reports::PackagesArgs),
    /// Print the narrowest allow-list that would have served the requests
    Suggest(reports::SuggestArgs),
    /// List the decisions that another policy would change
    Replay(reports::ReplayArgs),
    /// Write one run's evidence as JSONL, CSV, OCSF or an HTML page
    Export(export::Args),
    /// Send records to an OpenTelemetry collector, from where the last call stopped
    Ship(ship::Args),
    /// Check hash chains and signatures
    Verify(verify::Args),
    /// Remove ended runs and old segments from a log folder or a store, on the record
    Prune(prune::Args),
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Show(args) => show::run(args),
        Command::Summary(args) => reports::summary(args),
        Command::Refusals(args) => reports::refusals(args),
        Command::Packages(args) => reports::packages(args),
        Command::Suggest(args) => reports::suggest(args),
        Command::Replay(args) => reports::replay(args),
        Command::Export(args) => export::run(args),
        Command::Ship(args) => ship::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Prune(args) => prune::run(args),
    }
}
