//! `outgate import`: another proxy's configuration as a policy file.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::print_json;
use super::{Failure, Outcome};
use crate::config::text;
use crate::config::tinyproxy::{self, Import, Input};
use crate::wire::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    from: Source,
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
        /// Print the policy and the differences as JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(Args { from: Source::Tinyproxy { file, filter, json } }: Args) -> Outcome {
    let configuration = read(&file, "")?;
    let filter = filter.or_else(|| tinyproxy::filter_path(&configuration).map(|named| locate(&named, &file)));
    let filter_name = filter.as_deref().map(Path::to_string_lossy).unwrap_or_default();
    let filter =
        filter.as_deref().map(|path| read(path, ", or name the filter file with --filter")).transpose()?;
    let import = tinyproxy::translate(
        Input { name: &file.to_string_lossy(), bytes: &configuration },
        filter.as_deref().map(|bytes| Input { name: &filter_name, bytes }),
    );
    let import = import.map_err(Failure::usage)?;
    if json { print_json(&import) } else { print(&import) }?;
    Ok(ExitCode::SUCCESS)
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

/// tinyproxy starts a relative path at its working folder, which is usually that of its configuration.
fn locate(named: &str, configuration: &Path) -> PathBuf {
    let beside = configuration.with_file_name(named);
    if beside.exists() || !Path::new(named).exists() { beside } else { named.into() }
}

fn read(path: &Path, otherwise: &str) -> Result<Vec<u8>, Failure> {
    text::read_bytes(path).map_err(|cause| {
        Failure::usage(format_args!("cannot read {}: {cause}{otherwise}", printable(&path.to_string_lossy())))
    })
}
