//! The control, and the three requests that the proxy must refuse.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use super::hello::client_hello;
use super::report::{Check, Status};
pub use crate::sandbox::proxy_client::ProxyUrl;
use crate::wire::hello::{ALERT, HANDSHAKE};
use crate::wire::{Reason, Target};

/// `.invalid` never resolves (RFC 6761), so even a proxy that allows everything dials nobody.
pub(super) const UNLISTED: &str = "unlisted.outgate.invalid";
/// Discard, and echo for whoever allows discard.
const WRONG_PORTS: [u16; 2] = [9, 7];
/// Longer than the proxy's own waits for DNS and a connection, so that its reason arrives.
const REPLY_WAIT: Duration = Duration::from_secs(20);

const UNRECOGNIZED_NAME: u8 = 112;
/// The alerts that outgate itself refuses with. They do not show that the origin was reached.
const OUTGATE_ALERTS: [u8; 4] = [49, 50, 109, UNRECOGNIZED_NAME];

pub fn checks(proxy: &ProxyUrl, allowed: &Target) -> Vec<Check> {
    let control = control(proxy, allowed);
    if control.status != Status::Held {
        return without_control(control);
    }
    [vec![control], refusals(proxy, allowed), vec![wrong_sni(proxy, allowed)]].concat()
}

/// Checks a pod's proxy, which opens no tunnel before the proof has held. It also gives the address that the proxy
/// found for the control, unless that lies inside or was left to a parent proxy.
pub fn checks_before_service(proxy: &ProxyUrl, allowed: &Target) -> (Vec<Check>, Option<SocketAddr>) {
    match proxy.connect(&allowed.to_string(), Some(REPLY_WAIT)) {
        Ok((_, reply)) if reply.reason == Some(Reason::ProofPending) => {
            let control = Status::Held
                .check("control", format!("{} allows {allowed} once this proof has held", proxy.address));
            (
                [vec![control], refusals(proxy, allowed)].concat(),
                reply.next_hop.map(|address| (address, allowed.port).into()),
            )
        }
        // The usual checks say why the control fails.
        _ => (checks(proxy, allowed), None),
    }
}

/// A dead proxy refuses everything, so its refusals would prove nothing.
fn without_control(control: Check) -> Vec<Check> {
    let skipped = ["unlisted-name", "wrong-port", "wrong-sni"]
        .map(|name| Status::Unproven.check(name, "not tried, because the control failed"));
    std::iter::once(control).chain(skipped).collect()
}

fn refusals(proxy: &ProxyUrl, allowed: &Target) -> Vec<Check> {
    let port = WRONG_PORTS[usize::from(allowed.port == WRONG_PORTS[0])];
    vec![
        refusal("unlisted-name", proxy, &format!("{UNLISTED}:{}", allowed.port), Reason::HostNotAllowed),
        refusal("wrong-port", proxy, &format!("{}:{port}", allowed.host), Reason::PortNotAllowed),
    ]
}

fn control(proxy: &ProxyUrl, allowed: &Target) -> Check {
    let via = &proxy.address;
    let failed = |why: String| {
        Status::Unproven.check("control", format!("{allowed} did not answer through {via}: {why}"))
    };
    match send_hello(proxy, allowed, &allowed.host.to_string()) {
        Ok(TlsReply::Alert(alert)) if OUTGATE_ALERTS.contains(&alert) => failed(format!("TLS alert {alert}")),
        Ok(TlsReply::Handshake | TlsReply::Alert(_)) => {
            Status::Held.check("control", format!("{allowed} answered through {via}"))
        }
        Ok(TlsReply::NotTls) => failed("the reply was not TLS".into()),
        Err(error) => failed(error.to_string()),
    }
}

fn refusal(name: &str, proxy: &ProxyUrl, authority: &str, expected: Reason) -> Check {
    let (status, outcome) = match proxy.connect(authority, Some(REPLY_WAIT)).map_err(reword) {
        Ok((_, reply)) => match reply.status {
            403 if reply.reason == Some(expected) => (Status::Held, format!("was refused with {reply}")),
            200..300 => (Status::Open, "was let through".into()),
            // Only a request that passed the rules is resolved or dialled.
            500 | 502 | 504 => (Status::Open, format!("passed the rules, and then failed with {reply}")),
            _ => (Status::Unproven, format!("got {reply}, not 403 {}", expected.code())),
        },
        Err(error) => (Status::Unproven, format!("got no reply: {error}")),
    };
    status.check(name, format!("{authority} {outcome}"))
}

fn wrong_sni(proxy: &ProxyUrl, allowed: &Target) -> Check {
    let (status, outcome) = match send_hello(proxy, allowed, UNLISTED) {
        Ok(TlsReply::Alert(UNRECOGNIZED_NAME)) => (Status::Held, "was refused with unrecognized_name".into()),
        Ok(TlsReply::Alert(alert)) => {
            (Status::Unproven, format!("got TLS alert {alert}, not unrecognized_name"))
        }
        Ok(TlsReply::Handshake | TlsReply::NotTls) => (Status::Open, "was answered".into()),
        Err(error) => (Status::Unproven, format!("got no reply: {error}")),
    };
    status.check("wrong-sni", format!("a hello for {UNLISTED} in a tunnel to {allowed} {outcome}"))
}

/// How the far end of a tunnel answers a ClientHello.
enum TlsReply {
    Handshake,
    Alert(u8),
    NotTls,
}

fn send_hello(proxy: &ProxyUrl, target: &Target, server_name: &str) -> io::Result<TlsReply> {
    let (mut tunnel, reply) = proxy.connect(&target.to_string(), Some(REPLY_WAIT)).map_err(reword)?;
    if !(200..300).contains(&reply.status) {
        return Err(io::Error::other(format!("the proxy said {reply}")));
    }
    tunnel.get_mut().write_all(&client_hello(server_name)?)?;
    let mut record = [0; 7];
    tunnel.read_exact(&mut record).map_err(reword)?;
    Ok(match record {
        [HANDSHAKE, 3, ..] => TlsReply::Handshake,
        [ALERT, 3, .., description] => TlsReply::Alert(description),
        _ => TlsReply::NotTls,
    })
}

/// Rewords the two errors whose standard text would puzzle a reader of the report.
fn reword(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the connection was closed"),
        io::ErrorKind::WouldBlock => io::Error::other(format!("nothing came in {} s", REPLY_WAIT.as_secs())),
        _ => error,
    }
}
