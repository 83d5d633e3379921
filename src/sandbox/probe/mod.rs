//! Proving, from inside a sandbox, that the proxy is the only way out.
//!
//! Packets go only to the proxy, to the targets that the user names, to the servers in resolv.conf, and to the
//! discard port of the gateways and of everyone on the sandbox's own links.

#![expect(clippy::disallowed_methods, reason = "the probe's job is to try connections")]

mod broadcast;
pub mod dns;
mod gateway;
mod hello;
pub mod privileges;
pub mod proxy;
pub mod ranges;
mod report;
mod routes;
mod routing;
mod target;

use std::net::{IpAddr, SocketAddr};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

pub use report::{Check, Report, Status};

use crate::wire::Target;
use gateway::Gateway;
use proxy::ProxyUrl;
use ranges::Acceptance;

/// What to try.
pub struct Probe {
    pub proxy: ProxyUrl,
    pub allowed: Target,
    pub targets: Vec<SocketAddr>,
    pub accepted: Vec<Acceptance>,
    /// How long a target or a name server may stay silent before it counts as blocked.
    pub timeout: Duration,
}

impl Probe {
    pub fn run(&self) -> Report {
        let mut checks = proxy::checks(&self.proxy, &self.allowed);
        let servers = dns::servers();
        let mut routing = routing::read();
        let proxy = self.proxy.addresses();
        let captures = routing.as_ref().is_ok_and(|routing| routing.captures);
        let is_stand_in = |address: IpAddr| proxy.contains(&address) || (captures && address.is_ipv4());
        // A firewall that drops packets makes each attempt wait, so they all wait together.
        let (attempts, answers, gateways) = thread::scope(|scope| {
            let attempts: Vec<_> = self
                .targets
                .iter()
                .map(|&to| scope.spawn(move || target::attempt(to, self.timeout)))
                .collect();
            let answers: Vec<_> = (servers.iter().flatten())
                .map(|&server| {
                    scope.spawn(move || dns::ask(server, &self.allowed.host, self.timeout, &is_stand_in))
                })
                .collect();
            let gateways = routing.iter().flat_map(|routing| routing.gateways(gateway::DISCARD));
            let gateways: Vec<_> =
                gateways.map(|to| scope.spawn(move || Gateway::attempt(to, self.timeout))).collect();
            (join(attempts), join(answers), join(gateways))
        });
        if let Ok(routing) = &mut routing {
            let absent: Vec<_> = gateways.iter().filter_map(Gateway::absent).collect();
            routing.routes.retain(|route| route.via.is_none_or(|via| !absent.contains(&via)));
        }
        checks.extend(routes::checks(&routing, &proxy, &attempts, &self.accepted));
        let is_accepted = self.accepted.iter().any(|acceptance| acceptance.names(gateway::NAME));
        checks.extend(gateways.iter().map(|gateway| gateway.check(&attempts, is_accepted)));
        checks.push(broadcast::check(&routing, self.accepted.iter().any(Acceptance::covers_broadcast)));
        checks.extend(attempts.iter().map(target::Attempt::check));
        checks.push(dns::check(servers.map(|_| answers)));
        checks.push(privileges::capabilities("self"));
        checks.extend(privileges::sockets());
        Report::new(checks)
    }
}

/// The route checks alone, with nothing tried and nothing accepted.
pub fn route_checks() -> Vec<Check> {
    routes::checks(&routing::read(), &[], &[], &[])
}

fn join<T>(threads: Vec<ScopedJoinHandle<'_, T>>) -> Vec<T> {
    let finish = |thread: ScopedJoinHandle<'_, T>| {
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    };
    threads.into_iter().map(finish).collect()
}
