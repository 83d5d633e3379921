//! outgate's side of the sandbox's network, from the flags to the last record.

use std::collections::BTreeSet;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, io};

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::options::Publish;
use super::sockets::{self, Capture, Role, Sockets, Wanted};
use super::stand_ins::StandIns;
use super::zone::SandboxZone;
use super::{host_ports, publish, redirect, ssh_agent};
use crate::audit::record::SandboxOpening;
use crate::audit::{Action, Event, LogUnavailable};
use crate::policy::Environment;
use crate::proxy::{FindTarget, Proxy};
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::job::Job;
use crate::server::Server;
use crate::wire::Target;

/// A network that has been asked for and found possible.
pub struct Network {
    pub wanted: Wanted,
    /// These listeners are on the host's loopback.
    published: Vec<(Publish, TcpListener)>,
    openings: Vec<SandboxOpening>,
    ssh_agent: Option<PathBuf>,
    stand_ins: Option<Arc<Mutex<StandIns>>>,
}

/// The resolver and the openings, at work until this is dropped.
pub struct Services {
    /// The log records this, which is `all`, `ports` or `off`.
    pub capture: &'static str,
    pub not_enforced: Option<String>,
    ssh_agent: Option<PathBuf>,
    stand_ins: Option<Arc<Mutex<StandIns>>>,
    proxy: Arc<Proxy>,
    tasks: JoinSet<()>,
}

impl Network {
    pub fn new(job: &Job, environment: &Environment) -> Result<Self, Error> {
        let options = &job.network;
        let host_ports = environment.host_ports.clone();
        host_ports::check(&host_ports, job)?;
        let mut openings: Vec<_> = host_ports.iter().map(|&port| SandboxOpening::HostPort { port }).collect();
        let mut published = Vec::new();
        for &ports @ Publish { host_port, port } in &options.publish {
            let listeners = sockets::listen_on_loopback(host_port)
                .context(format_args!("--publish cannot listen on the host's port {host_port}"))
                .map_err(|error| error.remedy(&format!("Choose another, as in --publish 18080:{port}")))?;
            published.extend(listeners.into_iter().map(|listener| (ports, listener)));
            openings.push(SandboxOpening::Publish { port, host_port });
        }
        openings.extend(options.ssh_agent.is_some().then_some(SandboxOpening::SshAgent));

        let try_redirect = env::var_os("OUTGATE_REDIRECT").is_none_or(|value| value != "off");
        let capture =
            options.capture.map(|range| Capture { range, try_redirect, ports: ports_of(environment) });
        Ok(Self {
            wanted: Wanted { capture, host_ports, publishes: !published.is_empty() },
            published,
            openings,
            ssh_agent: options.ssh_agent.clone(),
            stand_ins: options.capture.map(|range| Arc::new(Mutex::new(StandIns::new(range)))),
        })
    }

    /// Records the openings, and then serves them and the captured connections.
    pub async fn start(self, mut sockets: Sockets, server: &Server) -> io::Result<Services> {
        let proxy = server.controller.proxy.clone();
        let mut tasks = JoinSet::new();
        for &opening in &self.openings {
            proxy.record(Event::Control(&Action::Opening(opening))).await.map_err(io::Error::other)?;
        }
        let is_captured =
            |(role, _): &mut (Role, _)| matches!(role, Role::Redirected | Role::Port | Role::HostPort(_));
        for (role, socket) in sockets.all.extract_if(.., is_captured) {
            server.accept_captured(socket.into(), self.find_target(role))?;
        }
        if let Some(stand_ins) = &self.stand_ins {
            let table = stand_ins.clone();
            proxy.set_stand_ins(Box::new(move |dialled| table.lock().dial(dialled)));
            while let Some((udp, tcp)) = sockets.take(Role::DnsOverUdp).zip(sockets.take(Role::DnsOverTcp)) {
                let udp = UdpSocket::from(udp);
                udp.set_nonblocking(true)?;
                let zone = SandboxZone { stand_ins: stand_ins.clone(), proxy: proxy.clone() };
                tasks.spawn(crate::net::answer_dns(
                    udp.try_into()?,
                    TcpListener::from(tcp).try_into()?,
                    zone,
                ));
            }
        }
        if let Some(helper) = sockets.take(Role::SocketMaker) {
            let helper = Arc::new(Mutex::new(helper.into()));
            for (ports, listener) in self.published {
                tasks.spawn(publish::serve(listener.try_into()?, ports, helper.clone(), proxy.clone()));
            }
        }
        let capture = match (&self.stand_ins, &sockets.no_redirect) {
            (None, _) => "off",
            (Some(_), None) => "all",
            (Some(_), Some(_)) => "ports",
        };
        let not_enforced = sockets.no_redirect.map(|why| {
            format!(
                "the record of connections to ports outside the policy, which are refused unseen \
                 (no nftables redirect: {why}), \
                 as are those to the ports that outgate or a host port holds in the sandbox"
            )
        });
        Ok(Services {
            capture,
            not_enforced,
            ssh_agent: self.ssh_agent,
            stand_ins: self.stand_ins,
            proxy,
            tasks,
        })
    }

    fn find_target(&self, role: Role) -> FindTarget {
        let stand_ins = self.stand_ins.clone();
        Box::new(move |stream, peer| {
            let dialled = match role {
                Role::HostPort(port) => return Some(Target::localhost(port)),
                Role::Redirected => redirect::original_destination(stream, peer)?,
                _ => stream.local_addr().ok()?,
            };
            // It was meant for a server of the sandbox's own, and there is none.
            if dialled.ip().to_canonical().is_loopback() {
                return None;
            }
            Some(stand_ins.as_ref()?.lock().dial(dialled))
        })
    }
}

impl Services {
    /// `listener` is the socket that the command takes for its agent.
    pub async fn lend_ssh_agent(&mut self, listener: UnixListener) -> io::Result<()> {
        if let Some(agent) = self.ssh_agent.take() {
            listener.set_nonblocking(true)?;
            self.tasks.spawn(ssh_agent::serve(listener.try_into()?, agent, self.proxy.clone()));
        }
        Ok(())
    }

    /// Closes the openings, and records the names that were looked up and never dialled.
    pub async fn stop(&mut self) -> Result<(), LogUnavailable> {
        self.tasks.shutdown().await;
        match self.stand_ins.take().map(|stand_ins| stand_ins.lock().undialled()) {
            Some((names, more)) if !names.is_empty() || more > 0 => {
                self.proxy.record(Event::Control(&Action::LookedUp { names: &names, more })).await
            }
            _ => Ok(()),
        }
    }
}

/// Every port that some rule opens.
fn ports_of(environment: &Environment) -> Vec<u16> {
    let Environment { allow, exceptions, inspect, ports, .. } = environment;
    let rules = (allow.rules())
        .chain(exceptions.iter().map(|each| &each.rule))
        .chain(inspect.iter().map(|each| &each.rule));
    let ports: BTreeSet<_> =
        rules.flat_map(|rule| environment.ports_of(rule)).chain(ports).copied().collect();
    ports.into_iter().collect()
}
