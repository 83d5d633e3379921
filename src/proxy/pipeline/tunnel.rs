//! A stream of bytes to one target, as CONNECT asks for.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::time::timeout;

use super::connect::Origin;
use super::first_bytes::{FirstBytes, await_client, check_hello, read_first_bytes};
use super::identify::Claim;
use super::limits::Admitted;
use super::payload::{HTTP_PORT, Observed, Payload};
use super::pool::Pool;
use super::record::{Allowed, OpenFlow};
use super::steps::{self, Caller};
use crate::audit::record::Protocol;
use crate::net::{Link, Traffic, Upstream};
use crate::policy::{Denial, Grant, Permit, Route};
use crate::proxy::conn::{Passage, Scrutiny};
use crate::state::Identity;
use crate::wire::http::Destination;
use crate::wire::{Reason, Target};

pub struct Tunnel<'a> {
    link: &'a mut Link,
    /// What tells the client that it may send. `None` once that has been said.
    go_ahead: Option<&'a [u8]>,
    observed: Observed,
}

pub enum Opened {
    /// The first bytes named the target, or its rule says `raw`.
    Relay(Upstream, OpenFlow),
    Intercepted(Box<Intercepted>),
    /// The client left before it heard the go-ahead.
    Closed,
}

/// A tunnel that carries HTTP, plain or behind a handshake.
pub struct Intercepted {
    pub tunnel: InterceptedTunnel,
    /// It has the tunnel's connection, which serves only requests that are judged.
    pub pool: Pool,
    pub handshake: Option<TlsHandshake>,
    /// The client has begun HTTP/2 without TLS.
    pub is_plain_http2: bool,
}

/// A tunnel whose requests outgate reads.
pub struct InterceptedTunnel {
    pub destination: Destination,
    identity: Identity,
    approval: Option<Arc<Grant>>,
}

/// The client's side of an inspected tunnel, still to be answered.
pub struct TlsHandshake {
    config: Arc<ServerConfig>,
    flow: OpenFlow,
}

pub(super) enum Carries {
    Opaque,
    Http1,
    Http2,
    InspectedTls(Arc<ServerConfig>),
}

impl<'a> Tunnel<'a> {
    pub fn new(link: &'a mut Link, go_ahead: &'a [u8]) -> Self {
        Self { link, go_ahead: Some(go_ahead), observed: Observed::default() }
    }

    pub async fn open(&mut self, caller: Caller<'_>, target: Target) -> Result<Opened, Denial> {
        let client = caller.client;
        let mut destination = Destination { target, secure: false };
        let (Allowed { mut flow, origin, identity }, carries) =
            steps::run(caller, &destination, &Pool::default(), self, ()).await?;
        let is_plain_http2 = matches!(carries, Carries::Http2);
        let handshake = match carries {
            Carries::Opaque => {
                client.connection.state.lock().tunnel = None;
                if self.observed.protocol == Some(Protocol::Tls) {
                    flow.watch_hellos();
                }
                return Ok(self.relay(origin.into_upstream().ok_or(Reason::InternalError)?, flow).await);
            }
            Carries::Http1 | Carries::Http2 => {
                flow.close(&Ok(()));
                None
            }
            Carries::InspectedTls(config) => Some(TlsHandshake { config, flow }),
        };
        destination.secure = handshake.is_some();
        let approval = origin.route().permit().approval().cloned();
        let pool = origin.into_pool(destination.secure);
        let tunnel = InterceptedTunnel { destination, identity, approval };
        Ok(Opened::Intercepted(Box::new(Intercepted { tunnel, pool, handshake, is_plain_http2 })))
    }

    /// Whether the client has had the go-ahead, so that a denial must be told inside the tunnel.
    pub fn is_established(&self) -> bool {
        self.go_ahead.is_none()
    }

    async fn establish(&mut self) -> Result<(), Reason> {
        let go_ahead = self.go_ahead.take().unwrap_or_default();
        self.link.split().1.send(go_ahead).await
    }

    async fn relay(&mut self, upstream: Upstream, flow: OpenFlow) -> Opened {
        if !self.is_established() {
            let said = flow.unless_cut(pin!(self.establish())).await;
            if said.is_err() {
                flow.close(&said);
                return Opened::Closed;
            }
        }
        Opened::Relay(upstream, flow)
    }

    async fn read_protocol(
        &mut self,
        admitted: &Admitted<'_>,
        origin: &mut Origin,
    ) -> Result<(Passage, Carries), Denial> {
        let (route, carrier) = origin.route_and_carrier();
        let context = admitted.context;
        let permit = route.permit();
        if permit.raw() {
            self.observed.protocol = Some(Protocol::Raw);
            return Ok((Passage::new(route, Scrutiny::Raw), Carries::Opaque));
        }
        let inspected = permit.inspection().is_some();
        let passage =
            || Passage::new(route, if inspected { Scrutiny::InspectedTunnel } else { Scrutiny::FirstBytes });
        context.client.connection.set_tunnel(passage(), context.epoch);

        let opening = async {
            self.establish().await?;
            await_client(&mut self.link.split().0, carrier).await?;
            read_first_bytes(&mut self.link.split().0).await
        };
        let opening = timeout(context.snapshot.config.timeouts.head, opening).await;
        let hello = match opening.map_err(|_| Reason::ClientTimeout)?? {
            FirstBytes::Tls(hello) => hello,
            plain => {
                self.observed.protocol = Some(Protocol::Http);
                return Ok((
                    passage(),
                    if matches!(plain, FirstBytes::Http2) { Carries::Http2 } else { Carries::Http1 },
                ));
            }
        };
        self.observed.protocol = Some(Protocol::Tls);
        self.observed.ech = hello.ech;
        let host = &permit.target().host;
        check_hello(hello, host)?;
        if !inspected {
            return Ok((passage(), Carries::Opaque));
        }
        self.observed.inspected = true;
        let config =
            context.snapshot.inspector.server_config(host, &context.account.leaves).map_err(|error| {
                tracing::error!("cannot make a certificate for {host}: {error}");
                Reason::InternalError
            })?;
        Ok((passage(), Carries::InspectedTls(config)))
    }
}

/// A stream of bytes has no request rules, and takes no credential.
impl Payload for Tunnel<'_> {
    type Incoming = ();
    type Screened = ();
    type Outgoing = ();
    type Checked = Carries;

    async fn client_left(&mut self) {
        self.link.split().0.ended().await
    }

    async fn screen(&mut self, (): (), _: &Admitted<'_>, _: &Permit) -> Result<(), Denial> {
        Ok(())
    }

    async fn add_credential(
        &mut self,
        (): (),
        _: &Admitted<'_>,
        route: &Route,
    ) -> Result<((), Traffic), Denial> {
        let expects_requests = route.permit().target().port == HTTP_PORT && !route.permit().raw();
        Ok(((), if expects_requests { Traffic::Requests } else { Traffic::Stream }))
    }

    async fn check_first_bytes(
        &mut self,
        (): (),
        admitted: &Admitted<'_>,
        origin: &mut Origin,
    ) -> Result<(Passage, Carries), Denial> {
        let (passage, carries) = self.read_protocol(admitted, origin).await?;
        if !matches!(carries, Carries::Http1) {
            origin.adapt_to(Traffic::Stream).await?;
        }
        Ok((passage, carries))
    }

    fn observed(&self) -> Observed {
        self.observed.clone()
    }
}

impl InterceptedTunnel {
    pub fn claim(&self) -> Claim {
        Claim::Tunnel(self.identity.clone(), self.approval.clone())
    }
}

impl TlsHandshake {
    /// The tunnel's own flow lasts until the first request, since some clients check the certificate
    /// only after the handshake, and then just leave.
    pub async fn accept(self, link: Link, time: Duration) -> Option<Link> {
        let Self { config, flow } = self;
        let handshake = async {
            let mut link = timeout(time, link.accept_tls(config)).await.ok()?.ok()?;
            let spoke = link.split().0.fill().await.ok()?;
            spoke.then_some(link)
        };
        let outcome = flow.unless_cut(pin!(async { handshake.await.ok_or(Reason::ClientTlsFailed) })).await;
        flow.close(&outcome);
        outcome.ok()
    }
}
