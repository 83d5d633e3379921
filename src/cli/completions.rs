//! `outgate completions` and `outgate man`, both made from the commands' own help.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// The folder for the pages, such as ~/.local/share/man/man1. It is made if it is missing
    dir: PathBuf,
}

pub fn run(args: Args, mut outgate: clap::Command) -> Outcome {
    // The generator panics if it cannot write, as when `head` has left.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut outgate, "outgate", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_man_pages(ManArgs { dir }: ManArgs, outgate: clap::Command) -> Outcome {
    std::fs::create_dir_all(&dir)
        .and_then(|()| clap_mangen::generate_to(outgate, &dir))
        .map_err(|error| Failure::no(format_args!("the pages cannot be written to {dir:?}: {error}")))?;
    Ok(ExitCode::SUCCESS)
}
