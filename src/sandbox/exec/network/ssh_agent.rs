//! `--ssh-agent`: lends the user's agent for listing keys and signing, and for nothing else.
//!
//! The agent's other requests would let the command remove or lock the keys, or have the agent load a
//! library outside the sandbox. The protocol is that of draft-ietf-sshm-ssh-agent.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::audit::record::SandboxOpening;
use crate::audit::{Action, Event};
use crate::proxy::Proxy;

const FAILURE: u8 = 5;
const REQUEST_IDENTITIES: u8 = 11;
const SIGN_REQUEST: u8 = 13;
/// The extension by which ssh names the server, for a key that is bound to some (`ssh-add -h`).
const SESSION_BIND: &[u8] = b"\x1b\0\0\0\x18session-bind@openssh.com";

/// OpenSSH's agent has the same limit.
const MAX_MESSAGE: u32 = 256 << 10;
const MAX_CONNECTIONS: usize = 32;
/// Signatures are limited, since each adds a record to the log.
const MAX_SIGNATURES: u32 = 10_000;

pub(super) async fn serve(listener: UnixListener, agent: PathBuf, proxy: Arc<Proxy>) {
    let signatures = AtomicU32::new(0);
    crate::net::serve_each(
        || listener.accept(),
        MAX_CONNECTIONS,
        |client| proxy.while_open(lend(client, &agent, &signatures, &proxy)),
    )
    .await;
}

async fn lend(mut client: UnixStream, agent: &Path, signatures: &AtomicU32, proxy: &Proxy) -> io::Result<()> {
    let mut agent = UnixStream::connect(agent).await?;
    loop {
        let request = read(&mut client).await?;
        let is_lent = match request.first() {
            Some(&REQUEST_IDENTITIES) => true,
            Some(&SIGN_REQUEST) => {
                count(signatures)
                    && proxy
                        .record(Event::Control(&Action::OpeningUsed(SandboxOpening::SshAgent)))
                        .await
                        .is_ok()
            }
            _ => request.starts_with(SESSION_BIND),
        };
        let reply = if is_lent {
            write(&mut agent, &request).await?;
            read(&mut agent).await?
        } else {
            vec![FAILURE]
        };
        write(&mut client, &reply).await?;
    }
}

/// Counts a signature. Returns false once they are used up.
fn count(signatures: &AtomicU32) -> bool {
    let next = |count| (count <= MAX_SIGNATURES).then_some(count + 1);
    let before = signatures.try_update(Ordering::Relaxed, Ordering::Relaxed, next);
    if before == Ok(MAX_SIGNATURES) {
        tracing::warn!("--ssh-agent: the limit of {MAX_SIGNATURES} signatures is reached; start a new run");
    }
    before.is_ok_and(|count| count < MAX_SIGNATURES)
}

async fn read(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length > MAX_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write(stream: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await
}
