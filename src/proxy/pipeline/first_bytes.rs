//! The check of what a client sends first, so that an allowed tunnel cannot carry it to another site
//! on the same server.

use std::time::Duration;

use tokio::time::timeout;

use crate::net::{Carrier, HeadError, Reader, read_until};
use crate::policy::Denial;
use crate::wire::hello::{self, Assembler, Hello};
use crate::wire::http::{Invalid, RequestHead};
use crate::wire::{Host, Reason};

/// How long a client still has once its server has spoken. In SSH both sides speak first, and a client that
/// shows its protocol can be refused in it.
const AFTER_GREETING: Duration = Duration::from_secs(1);

/// A client that knows its origin to speak HTTP/2 begins with this line (RFC 9113 §3.4).
const HTTP2_LINE: &[u8] = b"PRI * HTTP/2.0\r\n";

/// What a tunnel turns out to carry.
pub enum FirstBytes {
    Tls(Hello),
    /// Each request is checked in its turn, in HTTP/1 and in HTTP/2.
    Http1,
    Http2,
}

pub fn check_hello(hello: Hello, host: &Host) -> Result<(), Denial> {
    hello.check_name(host).map_err(|reason| Denial { offered: hello.host().cloned(), ..reason.into() })
}

/// Waits for the client's first bytes. Neither TLS nor HTTP lets the server speak first, so if it does, a silent
/// client is waiting for just that, and is refused without the long wait.
pub async fn await_client(from: &mut Reader<'_>, origin: &mut Carrier) -> Result<(), Denial> {
    if !from.unread().is_empty() {
        return Ok(());
    }
    tokio::select! {
        biased;
        spoke = from.fill() => return if spoke? { Ok(()) } else { Err(from.broken().into()) },
        () = origin.greeting() => {}
    }
    match Box::pin(timeout(AFTER_GREETING, from.fill())).await {
        Ok(Ok(true)) => Ok(()),
        _ => Err(Reason::ProtocolNotAllowed.into()),
    }
}

/// Reads until it is clear what the tunnel carries. The bytes stay unread.
pub async fn read_first_bytes(from: &mut Reader<'_>) -> Result<FirstBytes, Denial> {
    if from.unread().is_empty() && !from.fill().await? {
        return Err(from.broken().into());
    }
    if !is_tls(from.unread()) {
        return match read_until(from, version_of).await {
            Ok(version) => Ok(version),
            Err(HeadError::Invalid(Invalid::TooLarge)) => Ok(FirstBytes::Http1),
            Err(HeadError::Invalid(_) | HeadError::Ended) => Err(Reason::ProtocolNotAllowed.into()),
            Err(HeadError::Failed(cause)) => Err(cause.into()),
        };
    }
    let mut assembler = Assembler::default();
    loop {
        if let Some(hello) = assembler.advance(from.unread()).map_err(|_| Reason::ProtocolNotAllowed)? {
            return Ok(FirstBytes::Tls(hello));
        }
        if !from.fill().await? {
            return Err(Reason::ProtocolNotAllowed.into());
        }
    }
}

pub fn is_tls(first_bytes: &[u8]) -> bool {
    first_bytes.first() == Some(&hello::HANDSHAKE)
}

/// Methods are upper case in practice. Asking for that refuses most other protocols at their first byte.
fn version_of(bytes: &[u8]) -> Result<Option<FirstBytes>, Invalid> {
    if bytes.starts_with(HTTP2_LINE) {
        return Ok(Some(FirstBytes::Http2));
    } else if HTTP2_LINE.starts_with(bytes) {
        return Ok(None);
    }
    let mut method = bytes.iter().take_while(|&&byte| byte != b' ');
    if !method.all(|byte| byte.is_ascii_uppercase() || matches!(byte, b'-' | b'_')) {
        return Err(Invalid::Syntax);
    }
    let line = memchr::memchr(b'\n', bytes).map(|end| &bytes[..=end]);
    RequestHead::parse(line.unwrap_or(bytes))?;
    Ok(line.map(|_| FirstBytes::Http1))
}
