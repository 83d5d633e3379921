//! Plain HTTP requests that the parent proxy forwards.

use std::net::SocketAddr;
use std::sync::Arc;

use super::fault::Fault;
use super::parent::ParentProxy;
use crate::wire::http::{Headers, RequestHead, ResponseHead};
use crate::wire::{Reason, Target};

/// How requests for one target are put to the parent, and how its answers are read.
pub struct Forwarding {
    parent: Arc<ParentProxy>,
    target: Target,
    /// The address that passed the guard, unless the parent resolves the name.
    address: Option<SocketAddr>,
}

impl Forwarding {
    /// Whether a parent may be given this request to forward. Proxies drop an upgrade, and the answer to a
    /// TRACE would show the client the parent's login.
    pub fn suits(head: &RequestHead) -> bool {
        !head.headers.upgrades() && !head.method.eq_ignore_ascii_case("TRACE")
    }

    /// Puts a head from origin form into absolute form (RFC 9112 §3.2.2), and adds the login.
    pub fn address(&self, head: &mut RequestHead) {
        let Target { host, port } = self.address.map_or_else(|| self.target.clone(), Target::from);
        let path = if head.target == "*" { "" } else { &head.target };
        head.target = match port {
            80 => format!("http://{host}{path}"),
            _ => format!("http://{host}:{port}{path}"),
        };
        if let Some(value) = &self.parent.authorization {
            head.headers.push("Proxy-Authorization", value.as_bytes());
        }
    }

    /// Keeps the parent's own error pages from the client. Squid's can quote the request, login and all.
    pub fn screen(&self, head: &mut ResponseHead) -> Result<(), Reason> {
        if head.status == 407 || (head.status >= 400 && is_a_proxys_own(&head.headers)) {
            return Err(self.parent.report(&Fault::of_answer(head), &self.target));
        }
        if matches!(head.status, 400 | 403 | 404 | 421)
            && self.address.is_some()
            && self.target.host.name().is_some()
        {
            self.parent.report(&Fault::HostMayBeLost(head.status), &self.target);
        }
        // tinyproxy closes after each answer without saying so.
        if !["connection", "proxy-connection"].iter().any(|field| head.headers.lists(field, "keep-alive")) {
            head.headers.push("Connection", b"close");
        }
        Ok(())
    }

    pub(super) fn new(parent: Arc<ParentProxy>, target: Target, address: Option<SocketAddr>) -> Self {
        Self { parent, target, address }
    }
}

/// Whether a proxy wrote the response itself. Squid, tinyproxy and RFC 9209 each mark such responses.
fn is_a_proxys_own(headers: &Headers) -> bool {
    headers.contains("x-squid-error")
        || headers.all("server").any(|server| server.starts_with(b"tinyproxy"))
        || headers.all("proxy-status").any(|status| memchr::memmem::find(status, b"error=").is_some())
}
