//! Having the sandbox ask the proxy's name server directly. Some releases of Docker put a resolver of their own in
//! between, and pass no look-up on from an internal network.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::net::Ipv4Addr;

use crate::net::resolv_conf::PATH;

/// The other servers stay in the file, since they can still be asked, and so the probe must try them.
pub fn put_first(server: Ipv4Addr) -> Result<(), String> {
    let rewrite = || {
        let line = format!("nameserver {server}\n");
        let text = fs::read_to_string(PATH)?;
        if text.starts_with(&line) {
            return Ok(());
        }
        if !is_mounted()? {
            return Err(io::Error::other("no engine has mounted it, so it may be the machine's own"));
        }
        // Containers share the file by its inode, and may be reading it, so it is neither replaced nor emptied.
        OpenOptions::new().write(true).open(PATH)?.write_all((line + &text).as_bytes())
    };
    rewrite().map_err(|error| format!("--dns cannot change {PATH}: {error}"))
}

fn is_mounted() -> io::Result<bool> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    Ok(mounts.lines().any(|mount| mount.split(' ').nth(1) == Some(PATH)))
}
