//! Closing a network namespace from inside, so that it can send to the proxy and to nobody else.
//!
//! A container network's bridge belongs to the host, which hears a broadcast on it even without an address there.
//! No engine has an option against that, and only a rule on the sandbox's side is one that the probe can see.

mod exit;
#[cfg(target_os = "linux")]
mod filter;
#[cfg(target_os = "linux")]
mod name_server;
#[cfg(target_os = "linux")]
mod routes;

use std::net::Ipv4Addr;

pub use exit::Exit;

#[cfg(not(target_os = "linux"))]
pub fn raise(_: &[Exit], _: Option<Ipv4Addr>) -> Result<(), String> {
    Err("a fence needs Linux".into())
}

/// Raises the fence, in place of an earlier one, and then gives up the capabilities that this took.
#[cfg(target_os = "linux")]
pub fn raise(exits: &[Exit], name_server: Option<Ipv4Addr>) -> Result<(), String> {
    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

    /// The kernel shows this setting only in the network namespace that the machine started with.
    const ONLY_ON_THE_HOST: &str = "/proc/sys/net/core/netdev_max_backlog";

    if std::path::Path::new(ONLY_ON_THE_HOST).exists() {
        return Err("this is the machine's own network, which a fence would cut off; \
                    run it in the sandbox's network namespace"
            .into());
    }
    let routes = routes::to_each(exits)?;
    filter::install(exits).map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => "a fence needs the capability NET_ADMIN, as user 0".into(),
        _ => format!("cannot add the firewall rules, for which the kernel needs nf_tables: {error}"),
    })?;
    routes::keep_only(routes).map_err(|error| format!("cannot change the routes: {error}"))?;
    if let Some(server) = name_server {
        name_server::put_first(server)?;
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .map_err(|error| format!("cannot give up its capabilities: {error}"))
}
