//! `outgate init`: a first policy file.

mod template;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tracing::info;

use super::{Failure, Outcome};
use crate::config::ledger::Ledger;
use crate::config::{self, Overrides, Sources, folders};
use crate::policy::Resolve;
use crate::wire::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output. A file that exists is never changed
    /// [default: ~/.config/outgate/policy.yaml, which `exec` uses when it is given no rule]
    file: Option<PathBuf>,
    /// Allow the hosts of your npm, pip, cargo and apt, found by having each fetch one small package
    #[arg(long)]
    registries: bool,
    /// Fetch them through this proxy; `env` takes it from https_proxy and no_proxy
    #[arg(long, value_name = "URL|env", requires = "registries")]
    parent: Option<String>,
    /// Who resolves names behind that proxy [default: local]
    #[arg(long, value_name = "local|parent", value_parser = config::parent::resolve, requires = "parent")]
    parent_resolve: Option<Resolve>,
}

pub fn run(Args { file, registries, parent, parent_resolve }: Args) -> Outcome {
    let is_saved = file.is_none();
    let file = file
        .or_else(folders::saved_policy)
        .ok_or_else(|| Failure::usage("there is no home folder to save the policy in; name a file"))?;
    let to_stdout = file == Path::new("-");
    let name = file.to_string_lossy();
    let name = printable(&name);
    if !to_stdout && file.symlink_metadata().is_ok() {
        let flag = if registries { " --registries" } else { "" };
        return Err(Failure::usage(format_args!(
            "{name} exists already; name another file, or print the policy with `outgate init{flag} -`"
        )));
    }
    let sources = Sources {
        overrides: Overrides { parent, parent_resolve, ..Overrides::default() },
        ledger: Ledger::find(None),
        ..Sources::default()
    };
    let found = registries.then(|| super::registries::find(sources, true)).transpose()?;
    let policy = template::policy(found.as_deref(), jiff::Timestamp::now());
    if to_stdout {
        io::stdout().write_all(policy.as_bytes())?;
    } else {
        write(&file, &policy, is_saved)
            .map_err(|error| Failure::usage(format_args!("cannot write {name}: {error}")))?;
        let flag = if is_saved { String::new() } else { format!(" --config {name}") };
        info!("wrote {name}; read it, then run `outgate exec{flag} -- COMMAND`");
    }
    Ok(ExitCode::SUCCESS)
}

fn write(file: &Path, policy: &str, is_saved: bool) -> io::Result<()> {
    if let Some(folder) = file.parent().filter(|_| is_saved) {
        fs::create_dir_all(folder)?;
    }
    File::create_new(file)?.write_all(policy.as_bytes())?;
    // From now on, no sandbox can change it.
    Ledger::find(None).map_or(Ok(()), |ledger| ledger.accept(file, policy.as_bytes()))
}
