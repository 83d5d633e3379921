//! Keeps `--host-port` from leading to outgate itself, through which the command would get another policy.

use std::fs;

use super::options::{CAPTURE_PORT, PROXY, RESOLVER};

use crate::sandbox::exec::error::Error;
use crate::sandbox::exec::job::Job;

/// The state of a listening socket in /proc/net/tcp.
const LISTEN: &str = "0A";

pub fn check(host_ports: &[u16], job: &Job) -> Result<(), Error> {
    let Job { network: options, config, serve_ports, .. } = job;
    let in_sandbox = [PROXY.port(), RESOLVER.port(), CAPTURE_PORT];
    for &port in host_ports {
        let owner = if in_sandbox.contains(&port) {
            "outgate listens on it inside the sandbox"
        } else if options.publish.iter().any(|each| each.host_port == port || each.port == port) {
            "--publish names it too"
        } else if config.console.as_ref().is_some_and(|console| console.listen.port() == port) {
            "the console listens on it"
        } else if serve_ports.contains(&port) {
            "it is where `outgate serve` listens under this policy"
        } else if is_held_by_outgate(port) {
            "another outgate listens on it"
        } else {
            continue;
        };
        return Err(Error::Usage(format!("--host-port {port}: {owner}; move the service to another port")));
    }
    match options.publish.iter().find(|each| in_sandbox.contains(&each.port)) {
        Some(each) => Err(Error::Usage(format!(
            "--publish {}: outgate listens on it inside the sandbox; move the server to another port",
            each.port
        ))),
        None => Ok(()),
    }
}

/// It sees only the processes whose descriptors this user may list.
fn is_held_by_outgate(port: u16) -> bool {
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let suffix = format!(":{port:04X}");
    let socket = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
            Some(format!("socket:[{inode}]"))
        }
        _ => None,
    };
    let sockets: Vec<_> = tables.iter().flat_map(|table| table.lines()).filter_map(socket).collect();
    let entries = |folder: std::path::PathBuf| folder.read_dir().into_iter().flatten().flatten();
    entries("/proc".into())
        .filter(|process| fs::read(process.path().join("comm")).is_ok_and(|name| name == b"outgate\n"))
        .flat_map(|process| entries(process.path().join("fd")))
        .filter_map(|descriptor| descriptor.path().read_link().ok())
        .any(|target| sockets.iter().any(|socket| target.as_os_str() == socket.as_str()))
}
