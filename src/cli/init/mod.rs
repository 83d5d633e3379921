//! `outgate init`: a first policy file.

mod discover;
mod managers;
mod project;
mod template;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tracing::info;

use super::{Failure, Outcome, policy_args};
use crate::config::{self, Overrides, Sources};
use crate::policy::Resolve;
use crate::wire::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output. A file that exists is never changed
    #[arg(default_value = "policy.yaml")]
    file: PathBuf,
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
    let (name, to_stdout) = (file.to_string_lossy(), file == Path::new("-"));
    let name = printable(&name);
    if !to_stdout && file.symlink_metadata().is_ok() {
        let flag = if registries { " --registries" } else { "" };
        return Err(Failure::usage(format_args!(
            "{name} exists already; name another file, or print the policy with `outgate init{flag} -`"
        )));
    }
    let sources = Sources {
        overrides: Overrides { parent, parent_resolve, ..Overrides::default() },
        ..Sources::default()
    };
    let found = registries.then(|| {
        policy_args::warn_of_ignored_proxy(&policy_args::load(&sources)?);
        discover::registries(&sources).map_err(Failure::no)
    });
    let found = found.transpose()?;
    let policy = template::policy(found.as_deref(), jiff::Timestamp::now());
    if to_stdout {
        io::stdout().write_all(policy.as_bytes())?;
    } else {
        File::create_new(&file)
            .and_then(|mut file| file.write_all(policy.as_bytes()))
            .map_err(|error| Failure::usage(format_args!("cannot write {name}: {error}")))?;
        info!("wrote {name}; read it, then run `outgate exec --config {name} -- COMMAND`");
    }
    Ok(ExitCode::SUCCESS)
}
