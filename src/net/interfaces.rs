//! This host's own addresses, which the guard must know.

use std::net::IpAddr;

/// The addresses of this host's interfaces. None if they cannot be listed.
pub fn own_addresses() -> Vec<IpAddr> {
    try_own_addresses().unwrap_or_default()
}

pub fn try_own_addresses() -> std::io::Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}
