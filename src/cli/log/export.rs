//! `log export`.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;

use super::input::{Input, json_for_terminal, signatures, tell};
use crate::audit::read::{Reading, Signatures, Sources, Visitor};
use crate::cli::{Failure, Outcome};
use crate::report::export::Format;

#[derive(clap::Args)]
#[command(mut_arg("run", |run| run.required_unless_present("last").help("The run to export")))]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// By default the extension of --out, or else jsonl
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Check signatures against this public key, as `log verify` does. The HTML page shows the result
    #[arg(long, value_name = "PUBLIC")]
    key: Vec<PathBuf>,
}

pub fn run(mut args: Args) -> Outcome {
    let sources = args.input.open()?;
    let reading = match args.out.as_deref().filter(|path| *path != Path::new("-")) {
        Some(path) => to_file(&args, sources, path)?,
        None => export(&args, sources, io::stdout().lock(), io::stdout().is_terminal())?,
    };
    tell(reading.warnings());
    let is_open = crate::audit::read::is_open(&reading.chains);
    tell(
        is_open
            .then(|| "the run has no end in this log, so the export verifies only with --allow-open".into()),
    );
    Ok(ExitCode::SUCCESS)
}

/// The file appears whole or not at all, so a failed export never costs an earlier one.
fn to_file(args: &Args, sources: Sources, path: &Path) -> Result<Reading, Failure> {
    let failed = |error: io::Error| Failure::usage(format_args!("cannot write {}: {error}", path.display()));
    let permissions = match fs::metadata(path) {
        Ok(existing) if sources.includes(&existing) => {
            return Err(failed(io::Error::other("it is one of the logs being read; choose another --out")));
        }
        Ok(existing) if !existing.is_file() => {
            return export(args, sources, File::create(path).map_err(failed)?, false);
        }
        Ok(existing) => existing.permissions(),
        Err(_) => Permissions::from_mode(0o666),
    };
    // A link is written through, not replaced.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::metadata(folder).map_err(failed)?;
    let file = tempfile::Builder::new()
        .prefix(".export")
        .permissions(permissions)
        .tempfile_in(folder)
        .map_err(failed)?;
    let reading = export(args, sources, file.as_file(), false)?;
    file.as_file().sync_all().map_err(failed)?;
    file.persist(&target).map_err(|error| failed(error.error))?;
    Ok(reading)
}

fn export(args: &Args, sources: Sources, mut out: impl Write, terminal: bool) -> Result<Reading, Failure> {
    let extension = args.out.as_deref().and_then(|path| path.extension()?.to_str());
    let format = args.format.or_else(|| Format::from_str(extension?, true).ok()).unwrap_or(Format::Jsonl);
    let checks_signatures = format == Format::Html || !args.key.is_empty();
    let signatures = if checks_signatures { signatures(&args.key)? } else { Signatures::Ignore };
    let read = |visit: &mut Visitor<'_>| -> Result<Reading, Failure> {
        Ok(args.input.read(sources, signatures, !terminal, visit)?.require_records()?)
    };

    if format == Format::Jsonl && terminal {
        return read(&mut |entry| writeln!(out, "{}", json_for_terminal(entry.line)));
    }
    format.write(out, read)
}
