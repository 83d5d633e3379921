//! The files through which a container finds outgate's resolver and the SSH agent.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use crate::sandbox::exec::job::{Job, Mount};

pub const SSH_AGENT: &str = "/run/outgate-ssh-agent";

/// Makes them in `scratch`, which only this user can enter. Any of the container's users may use them.
pub fn volumes(job: &Job, scratch: &Path) -> io::Result<(Vec<Mount>, Option<UnixListener>)> {
    let mut volumes = Vec::new();
    let mut add = |destination: &str, mode, make: &mut dyn FnMut(&Path) -> io::Result<()>| {
        let source = scratch.join(format!("net{}", volumes.len()));
        make(&source)?;
        fs::set_permissions(&source, Permissions::from_mode(mode))?;
        volumes.push(Mount { source, destination: destination.into(), writable: false, is_home: false });
        io::Result::Ok(())
    };
    for (path, text) in job.resolver_files() {
        add(path, 0o644, &mut |source| fs::write(source, &text))?;
    }
    let mut ssh_agent = None;
    if job.network.ssh_agent.is_some() {
        add(SSH_AGENT, 0o666, &mut |source| UnixListener::bind(source).map(|made| ssh_agent = Some(made)))?;
    }
    Ok((volumes, ssh_agent))
}
