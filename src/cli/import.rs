//! `outgate import`: another proxy's configuration as a policy file.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::print_json;
use super::{Failure, Outcome};
use crate::config::import::{Import, Input, squid, tinyproxy};
use crate::config::text;
use crate::wire::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    from: Source,
    /// Print the policy and the differences as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Print the policy file for a tinyproxy configuration, and on standard error each difference
    Tinyproxy {
        /// The configuration, such as /etc/tinyproxy/tinyproxy.conf
        file: PathBuf,
        /// The filter file, if it is not where the configuration says
        #[arg(long, value_name = "FILE")]
        filter: Option<PathBuf>,
    },
    /// Print the policy file for a Squid configuration, and on standard error each difference
    Squid {
        /// The configuration, such as /etc/squid/squid.conf
        file: PathBuf,
    },
}

pub fn run(Args { from, json }: Args) -> Outcome {
    let import = match from {
        Source::Tinyproxy { file, filter } => from_tinyproxy(&file, filter),
        Source::Squid { file } => from_squid(&file),
    };
    let import = import.map_err(Failure::usage)?;
    if json { print_json(&import) } else { print(&import) }?;
    Ok(ExitCode::SUCCESS)
}

fn from_tinyproxy(file: &Path, filter: Option<PathBuf>) -> Result<Import, String> {
    let configuration = read(file)?;
    let filter = filter.or_else(|| tinyproxy::filter_path(&configuration).map(|named| locate(&named, file)));
    let filter_name = filter.as_deref().map(Path::to_string_lossy).unwrap_or_default();
    let filter = filter.as_deref().map(read).transpose();
    let filter = filter.map_err(|cause| format!("{cause}, or name the filter file with --filter"))?;
    let import = tinyproxy::translate(
        Input { name: &file.to_string_lossy(), bytes: &configuration },
        filter.as_deref().map(|bytes| Input { name: &filter_name, bytes }),
    );
    import.map_err(|errors| errors.to_string())
}

fn from_squid(file: &Path) -> Result<Import, String> {
    let open = |named: &str| {
        // A configuration that was copied out of a container has its files beside it, not where it says.
        let tails = named.match_indices('/').map(|(slash, _)| file.with_file_name(&named[slash + 1..]));
        let mut candidates = [locate(named, file)].into_iter().chain(tails).map(|path| matching(&path));
        let paths = candidates.find(|paths| !paths.is_empty()).unwrap_or(vec![named.into()]);
        let load =
            |path: &PathBuf| Ok(squid::File { name: path.to_string_lossy().into(), bytes: read(path)? });
        let files = paths.iter().map(load).collect::<Result<_, String>>();
        files.map_err(|cause| format!("{cause}, or put it beside the configuration"))
    };
    let import = squid::translate(Input { name: &file.to_string_lossy(), bytes: &read(file)? }, &open);
    import.map_err(|errors| errors.to_string())
}

fn print(Import { policy, rules, notes }: &Import) -> io::Result<()> {
    io::stdout().write_all(policy.as_bytes())?;
    let mut stderr = BufWriter::new(io::stderr().lock());
    notes.iter().try_for_each(|note| writeln!(stderr, "{note}"))?;
    writeln!(
        stderr,
        "outgate: rules imported: {rules}; differences to read above: {}. A name that resolves to an inside \
         address now needs an entry under `exceptions`.",
        notes.len()
    )?;
    stderr.flush()
}

/// A proxy starts a relative path at its working folder, which is usually that of its configuration.
fn locate(named: &str, configuration: &Path) -> PathBuf {
    let beside = configuration.with_file_name(named);
    if beside.exists() || !Path::new(named).exists() { beside } else { named.into() }
}

/// The file at `path`, or those that it matches as a glob, in the order of their names.
fn matching(path: &Path) -> Vec<PathBuf> {
    if path.exists() {
        return vec![path.into()];
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(&path.to_string_lossy(), options).into_iter().flatten().flatten().collect()
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    text::read_bytes(path)
        .map_err(|cause| format!("cannot read {}: {cause}", printable(&path.to_string_lossy())))
}
