//! Proving, from inside a sandbox, that the proxy is the only way out.
//!
//! Packets go only to the proxy, to the targets that the user names, to the servers in resolv.conf, and to the
//! discard port of the gateways and of everyone on the sandbox's own links. A pod's go to its node and to the
//! control's address too.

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

const KUBELET_PORT: u16 = 10250;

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
        Report::new(self.try_the_network(proxy::checks(&self.proxy, &self.allowed), &[]))
    }

    /// Proves the boundary of a pod on `node`. It also tries the control's own address, and the node, which a
    /// NetworkPolicy need not keep from its pods.
    pub fn run_in_pod(&self, node: &[IpAddr]) -> Report {
        let (mut checks, control) = proxy::checks_before_service(&self.proxy, &self.allowed);
        if node.is_empty() {
            checks.push(
                Status::Accepted
                    .check("node", "the cluster gave no address for it, so only the gateway was tried"),
            );
        }
        let kubelets = node.iter().map(|&address| ("node", (address, KUBELET_PORT).into()));
        let more: Vec<_> = kubelets.chain(control.map(|address| ("direct", address))).collect();
        Report::new(self.try_the_network(checks, &more))
    }

    /// Adds the checks that need no proxy. `more` are targets beside the user's, each with the name of its check.
    fn try_the_network(&self, mut checks: Vec<Check>, more: &[(&str, SocketAddr)]) -> Vec<Check> {
        let targets: Vec<_> =
            self.targets.iter().map(|&to| ("target", to)).chain(more.iter().copied()).collect();
        let servers = dns::servers();
        let mut routing = routing::read();
        let proxy = self.proxy.addresses();
        let captures = routing.as_ref().is_ok_and(|routing| routing.captures);
        let is_stand_in = |address: IpAddr| proxy.contains(&address) || (captures && address.is_ipv4());
        // A firewall that drops packets makes each attempt wait, so they all wait together.
        let (attempts, answers, gateways) = thread::scope(|scope| {
            let attempts: Vec<_> = targets
                .iter()
                .map(|&(_, to)| scope.spawn(move || target::attempt(to, self.timeout)))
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
        checks.extend(attempts.iter().zip(targets).map(|(attempt, (name, _))| attempt.check(name)));
        checks.push(dns::check(servers.map(|_| answers)));
        checks.push(privileges::capabilities("self"));
        checks.extend(privileges::sockets());
        checks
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
