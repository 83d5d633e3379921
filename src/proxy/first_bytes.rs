//! The check of what a client sends first, so that an allowed tunnel cannot carry it to another site
//! on the same server.

use super::head::{HeadError, read_until};
use crate::net::Reader;
use crate::policy::Denial;
use crate::policy::Permit;
use crate::wire::hello::{self, Assembler, Hello, ServerName};
use crate::wire::http::{Destination, Invalid, RequestHead, Version};
use crate::wire::{Host, Reason, Target};

/// Proof that what goes to the origin names the host that was judged, or that its rule says `raw`.
pub(super) struct Checked(());

/// What a tunnel turns out to carry.
pub(super) enum Opening {
    Tls(Hello),
    /// Each request is checked in its turn.
    Http,
}

impl Checked {
    pub fn raw(permit: &Permit) -> Option<Self> {
        permit.raw().then_some(Self(()))
    }

    /// For the CONNECT of a tunnel that carries HTTP, which sends nothing itself.
    pub fn by_each_request() -> Self {
        Self(())
    }

    /// The SNI must be the CONNECT host. An address has none (RFC 6066 §3), though some clients send it.
    pub fn hello(hello: Hello, host: &Host) -> Result<Self, Denial> {
        match (hello.server_name, host) {
            (ServerName::Host(offered), _) if offered == *host => Ok(Self(())),
            (ServerName::Absent, Host::Address(_)) => Ok(Self(())),
            (ServerName::Absent, Host::Name(_)) => Err(Reason::SniMissing.into()),
            (ServerName::Host(offered), _) => {
                Err(Denial { offered: Some(offered), ..Reason::SniMismatch.into() })
            }
            (ServerName::Invalid, _) => Err(Reason::SniMismatch.into()),
        }
    }

    /// Outside a tunnel, outgate writes Host itself. Inside one, Host and any URL must be the tunnel's.
    pub fn request(
        head: &RequestHead,
        url: Option<&Destination>,
        tunnel: Option<&Target>,
    ) -> Result<Self, Denial> {
        let Some(tunnel) = tunnel else { return Ok(Self(())) };
        let offered = match url {
            Some(url) if url.target.host != tunnel.host => Some(url.target.host.clone()),
            _ => head.named_host(),
        };
        match offered {
            Some(host) if host == tunnel.host => Ok(Self(())),
            // HTTP/1.0 needs no Host, and the origin gets the tunnel's.
            None if head.version == Version::Http10 && !head.headers.contains("host") => Ok(Self(())),
            offered => Err(Denial { offered, ..Reason::HostMismatch.into() }),
        }
    }
}

/// Reads until it is clear what the tunnel carries. The bytes stay unread.
pub(super) async fn read(from: &mut Reader<'_>) -> Result<Opening, Denial> {
    if from.unread().is_empty() && !from.fill().await? {
        return Err(from.broken().into());
    }
    if !is_tls(from.unread()) {
        return match read_until(from, has_request_line).await {
            Ok(()) | Err(HeadError::Invalid(Invalid::TooLarge)) => Ok(Opening::Http),
            Err(HeadError::Invalid(_) | HeadError::Ended) => Err(Reason::ProtocolNotAllowed.into()),
            Err(HeadError::Failed(cause)) => Err(cause.into()),
        };
    }
    let mut assembler = Assembler::default();
    loop {
        if let Some(hello) = assembler.advance(from.unread()).map_err(|_| Reason::ProtocolNotAllowed)? {
            return Ok(Opening::Tls(hello));
        }
        if !from.fill().await? {
            return Err(Reason::ProtocolNotAllowed.into());
        }
    }
}

pub(super) fn is_tls(first_bytes: &[u8]) -> bool {
    first_bytes.first() == Some(&hello::HANDSHAKE)
}

/// Methods are upper case in practice. Asking for that refuses most other protocols at their first byte.
fn has_request_line(bytes: &[u8]) -> Result<Option<()>, Invalid> {
    let mut method = bytes.iter().take_while(|&&byte| byte != b' ');
    if !method.all(|byte| byte.is_ascii_uppercase() || matches!(byte, b'-' | b'_')) {
        return Err(Invalid::Syntax);
    }
    let line = memchr::memchr(b'\n', bytes).map(|end| &bytes[..=end]);
    RequestHead::parse(line.unwrap_or(bytes))?;
    Ok(line.map(drop))
}
