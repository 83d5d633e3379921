//! The first flight of a real TLS client. The handshake goes no further, so it needs no roots and no private key.

use std::io;
use std::sync::Arc;

use rustls::crypto::{ActiveKeyExchange, GetRandomFailed, SecureRandom, SharedSecret, SupportedKxGroup};
use rustls::pki_types::ServerName;
use rustls::{Error, NamedGroup};

/// Takes its random bytes from the kernel. AWS-LC's own generator takes about 20 ms to seed itself, which would nearly
/// double a short run of `exec`.
#[derive(Debug)]
struct Kernel;

/// Any 32 bytes are an X25519 public key.
struct Share([u8; 32]);

pub fn client_hello(server_name: &str) -> io::Result<Vec<u8>> {
    let name =
        ServerName::try_from(server_name.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
    let mut provider = Arc::unwrap_or_clone(crate::net::crypto_provider());
    provider.secure_random = &Kernel;
    // rustls makes a key for the first classical group, and for the first post-quantum one if there is any.
    provider.kx_groups.retain(|group| matches!(group.name(), NamedGroup::secp256r1 | NamedGroup::secp384r1));
    provider.kx_groups.insert(0, &Kernel);
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let mut hello = Vec::new();
    rustls::ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?.write_tls(&mut hello)?;
    Ok(hello)
}

impl SecureRandom for Kernel {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        getrandom::fill(bytes).map_err(|_| GetRandomFailed)
    }
}

impl SupportedKxGroup for Kernel {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut share = [0; 32];
        self.fill(&mut share)?;
        // The last bit is unused, and real clients leave it clear.
        share[31] &= 0x7f;
        Ok(Box::new(Share(share)))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

impl ActiveKeyExchange for Share {
    fn complete(self: Box<Self>, _: &[u8]) -> Result<SharedSecret, Error> {
        Err(Error::General("a probe completes no handshake".into()))
    }

    fn pub_key(&self) -> &[u8] {
        &self.0
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}
