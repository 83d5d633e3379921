//! What `--agent` adds to a job beside its rules.

use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::{fs, io};

use tracing::warn;

use crate::cli::Failure;
use crate::config::agent::{Agent, Key};
use crate::sandbox::exec::{ContainerOptions, Mount};

const HOME_IN_CONTAINER: &str = "/home/agent";

/// Checks that the agent can be run. A missing key is an error if the flag names the agent, and only a
/// warning if the policy does, since the command may then be something else.
pub fn check(agent: &Agent, command: &[OsString], is_flag: bool) -> Result<(), Failure> {
    if let Key::Missing(variables) = &agent.key {
        let missing = format!("{} needs a key in {}. {}", agent.name, variables.join(" or "), agent.login);
        if is_flag {
            return Err(Failure::usage(format_args!("--agent {missing}")));
        }
        warn!("{missing}");
    }
    if let Some(argument) = agent.avoid.found_in(command) {
        warn!("{argument}: {}", agent.avoid.because);
    }
    Ok(())
}

/// Mounts `home` as the container's home.
pub fn mount_home(
    home: &Path,
    agent: Option<&Agent>,
    container: &mut ContainerOptions,
) -> Result<(), Failure> {
    let source = add_files(agent, home)
        .and_then(|()| home.canonicalize())
        .map_err(|error| Failure::usage(format_args!("the home {home:?} cannot be made: {error}")))?;
    container.mounts.push(Mount {
        source,
        destination: HOME_IN_CONTAINER.into(),
        writable: true,
        is_home: true,
    });
    Ok(())
}

/// Only a new home gets the agent's files. An earlier command may have left links in an old one.
fn add_files(agent: Option<&Agent>, home: &Path) -> io::Result<()> {
    let make = |folder: &Path| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    make(home)?;
    if home.read_dir()?.next().is_some() {
        return Ok(());
    }
    for (name, text) in agent.iter().flat_map(|agent| &agent.files) {
        let path = home.join(name);
        make(path.parent().unwrap_or(home))?;
        fs::write(path, format!("{text}\n"))?;
    }
    Ok(())
}
