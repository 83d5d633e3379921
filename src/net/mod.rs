//! The resolver, the one dialler, the relay and TLS.

pub mod ca;
mod dial;
mod link;
mod name_server;
mod relay;
pub mod resolv_conf;
mod resolver;
#[cfg(target_os = "linux")]
mod splice;
mod trust;

use std::net::IpAddr;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use dial::{Upstream, dial};
pub use link::{Direction, Link, Meter, Moved, Reader, Writer};
pub use relay::{pump, relay};
pub use resolver::{Resolver, ResolverError};
pub use trust::{Trust, TrustError};

/// The addresses of this host's interfaces. None if they cannot be listed.
pub fn own_addresses() -> Vec<IpAddr> {
    try_own_addresses().unwrap_or_default()
}

pub fn try_own_addresses() -> std::io::Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}

/// The one provider of TLS's cryptography.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange; docs/internals/architecture.md says why it is used"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // A client makes a key for its first group in every handshake, and ring's first is the slowest.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(provider)
}

/// Closes the pipes that no tunnel is using.
pub fn release_idle_pipes() {
    #[cfg(target_os = "linux")]
    splice::release_idle_pipes();
}

/// Whether an error means that the process or the system has no descriptor left.
pub fn is_out_of_descriptors(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
