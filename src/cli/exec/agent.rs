//! What `--agent` adds to a job beside its rules: a home of its own for each project.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use aws_lc_rs::digest::{SHA256, digest};
use tracing::warn;

use crate::cli::Failure;
use crate::config::agent::{Agent, Key};
use crate::sandbox::exec::{ContainerOptions, Mount};

const HOME_IN_CONTAINER: &str = "/home/agent";

/// Fails if the agent has no key to work with.
pub fn check(agent: &Agent, command: &[OsString]) -> Result<(), Failure> {
    if let Key::Missing(variables) = &agent.key {
        let (name, variables) = (agent.name, variables.join(" or "));
        return Err(Failure::usage(format_args!(
            "--agent {name} needs a key in {variables}. {}",
            agent.login
        )));
    }
    if let Some(argument) = agent.avoid.found_in(command) {
        warn!("{argument}: {}", agent.avoid.because);
    }
    Ok(())
}

/// The folder that keeps the agent's home for the working folder. Projects share none, so that what one of
/// them plants there never runs in another, and none can read another's conversations.
pub fn home(agent: &Agent) -> Result<PathBuf, Failure> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share"))).ok_or_else(|| {
        Failure::usage("there is no home folder to keep the agent's conversations in; set XDG_DATA_HOME")
    })?;
    let project = env::current_dir()
        .map_err(|error| Failure::usage(format_args!("the working folder cannot be found: {error}")))?;
    let hash = hex::encode(digest(&SHA256, project.as_os_str().as_bytes()));
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).take(40).collect();
    Ok(data.join("outgate/homes").join(agent.name).join(format!("{name}-{hash:.32}")))
}

/// Mounts the agent's home, and makes it the container's.
pub fn add_home(agent: &mut Agent, container: &mut ContainerOptions) -> Result<(), Failure> {
    let home = home(agent)?;
    let source = create(agent, &home)
        .and_then(|()| home.canonicalize())
        .map_err(|error| Failure::usage(format_args!("the agent's home {home:?} cannot be made: {error}")))?;
    container.mounts.push(Mount { source, destination: HOME_IN_CONTAINER.into(), writable: true });
    agent.variables.insert("HOME".into(), HOME_IN_CONTAINER.into());
    Ok(())
}

/// Only a new home gets the files. An earlier command may have left links in an old one.
fn create(agent: &Agent, home: &Path) -> io::Result<()> {
    if home.exists() {
        return Ok(());
    }
    for (name, text) in &agent.files {
        let path = home.join(name);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(home))?;
        fs::write(path, format!("{text}\n"))?;
    }
    Ok(())
}
