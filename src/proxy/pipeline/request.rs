//! One HTTP request that outgate reads: plain HTTP, `GET https://…`, or a request in an intercepted tunnel.

use super::connect::Origin;
use super::identify::RequestContext;
use super::limits::Admitted;
use super::payload::{HTTP_PORT, Observed, Payload};
use super::pool::Pool;
use super::record::Allowed;
use super::steps::{self, Caller};
use crate::audit::record::Protocol;
use crate::audit::{Action, Event};
use crate::net::http::Requester;
use crate::net::{Forwarding, Traffic};
use crate::policy::{Denial, Permit, Route};
use crate::proxy::Proxy;
use crate::proxy::conn::Passage;
use crate::proxy::inspect::{self, Asker, Fetcher, Order, Outgoing, Scope, Screened};
use crate::wire::http::{Destination, Invalid, RequestHead, Version};
use crate::wire::{Reason, Target};

/// A request as it came, in whichever version of HTTP.
pub struct Incoming {
    head: RequestHead,
    /// It goes where the tunnel around it leads, or else where its URL says.
    destination: Option<Destination>,
    is_in_tunnel: bool,
    /// This is set if the request is too malformed to be judged.
    fault: Option<Denial>,
}

struct HttpPayload<'r, 'a> {
    requester: &'r mut Requester<'a>,
    destination: &'r Destination,
    is_in_tunnel: bool,
    fetcher: Option<&'r dyn Fetcher>,
    observed: Observed,
}

impl Incoming {
    pub fn new(mut head: RequestHead, tunnel: Option<&Destination>, proxy: &Proxy) -> Self {
        let meant = |url: Destination| Destination { target: proxy.behind_stand_in(url.target), ..url };
        let url = head.take_destination().map(|url| url.map(meant));
        let fault = validate(&head, &url, tunnel, proxy).err();
        let destination = tunnel.cloned().or(url.ok().flatten());
        Self { head, destination, is_in_tunnel: tunnel.is_some(), fault }
    }

    pub fn target(&self) -> Option<&Target> {
        self.destination.as_ref().map(|destination| &destination.target)
    }

    /// Takes the request to its decision, which is on record when this returns.
    pub async fn judge(
        self,
        caller: Caller<'_>,
        requester: &mut Requester<'_>,
        pool: &Pool,
        fetcher: Option<&dyn Fetcher>,
    ) -> Result<(Allowed, Outgoing), Denial> {
        let Self { head, destination, is_in_tunnel, fault } = self;
        let protocol = match &destination {
            Some(Destination { secure: true, .. }) => Some(Protocol::Https),
            _ => is_in_tunnel.then_some(Protocol::Http),
        };
        let observed = Observed { protocol, ..Observed::default() };
        match (&destination, fault) {
            (Some(destination), None) => {
                let mut payload = HttpPayload { requester, destination, is_in_tunnel, fetcher, observed };
                steps::run(caller, destination, pool, &mut payload, head).await
            }
            (destination, fault) => {
                let target = destination.as_ref().map(|destination| &destination.target);
                let fault = fault.unwrap_or_else(|| Invalid::Form.into());
                Err(Box::pin(steps::reject_observed(caller, target, observed, fault)).await)
            }
        }
    }
}

impl HttpPayload<'_, '_> {
    fn traffic(&self, head: &RequestHead) -> Traffic {
        let Destination { target, secure } = self.destination;
        let keeps_to_its_tunnel = self.is_in_tunnel && target.port != HTTP_PORT;
        match (secure, head.version) {
            (true, _) if !head.headers.upgrades() => Traffic::Https,
            (false, Version::Http2) => Traffic::PlainHttp2,
            (false, _) if !keeps_to_its_tunnel && Forwarding::suits(head) => Traffic::Requests,
            _ => Traffic::Stream,
        }
    }
}

impl Payload for HttpPayload<'_, '_> {
    type Incoming = RequestHead;
    type Screened = Screened;
    type Outgoing = Outgoing;
    type Checked = Outgoing;

    async fn client_left(&mut self) {
        self.requester.body.sender_left().await
    }

    async fn screen(
        &mut self,
        mut head: RequestHead,
        admitted: &Admitted<'_>,
        permit: &Permit,
    ) -> Result<Screened, Denial> {
        if !self.is_in_tunnel && !head.take_hop() {
            return Err(not_forwarded(&head.method));
        }
        self.observed.inspected = permit.inspection().is_some();
        let context = admitted.context;
        let asker = Asker {
            run: context.run().id(),
            account: &context.account,
            environment: admitted.environment,
            host: &permit.target().host,
            destination: self.destination,
            fetcher: self.fetcher,
            memory: &context.client.proxy.body_memory,
            patience: context.snapshot.config.timeouts.head,
        };
        let screened = inspect::screen(head, self.requester, permit, asker).await?;
        self.observed.rule = screened.rule().cloned();
        Ok(screened)
    }

    async fn add_credential(
        &mut self,
        screened: Screened,
        admitted: &Admitted<'_>,
        route: &Route,
    ) -> Result<(Outgoing, Traffic), Denial> {
        let traffic = self.traffic(screened.head());
        let order = |repository, writes| order(admitted, route.permit().target(), repository, writes);
        let inspector = &admitted.context.snapshot.inspector;
        let outgoing = screened.authorize(route, self.destination.secure, inspector, order).await?;
        self.observed.brokered = outgoing.is_brokered();
        Ok((outgoing, traffic))
    }

    /// The head has been validated, and is written afresh from what was judged.
    async fn check_first_bytes(
        &mut self,
        mut outgoing: Outgoing,
        _: &Admitted<'_>,
        origin: &mut Origin,
    ) -> Result<(Passage, Outgoing), Denial> {
        Ok((Passage::new(origin.route(), outgoing.take_scrutiny()), outgoing))
    }

    fn observed(&self) -> Observed {
        self.observed.clone()
    }
}

/// Outside a tunnel, outgate writes Host itself. Inside one, Host and any URL must be the tunnel's.
fn validate(
    head: &RequestHead,
    url: &Result<Option<Destination>, Invalid>,
    tunnel: Option<&Destination>,
    proxy: &Proxy,
) -> Result<(), Denial> {
    let url = url.as_ref().map_err(|invalid| *invalid)?;
    head.framing()?;
    let Some(Destination { target, .. }) = tunnel else { return Ok(()) };
    let offered = match url {
        Some(url) if url.target.host != target.host => Some(url.target.host.clone()),
        _ => head.named_host().map(|host| proxy.behind_stand_in(Target { host, port: target.port }).host),
    };
    match offered {
        Some(host) if host == target.host => Ok(()),
        // HTTP/1.0 needs no Host, and the origin gets the tunnel's.
        None if head.version == Version::Http10 && !head.headers.contains("host") => Ok(()),
        offered => Err(Denial { offered, ..Reason::HostMismatch.into() }),
    }
}

/// What a credential command is asked for, should one have to run.
fn order<'a>(
    admitted: &'a Admitted<'_>,
    target: &'a Target,
    repository: Option<String>,
    writes: bool,
) -> Order<'a> {
    let context @ RequestContext { client, account, .. } = admitted.context;
    let run = context.run();
    let scope =
        Scope { run: run.id().clone(), host: target.host.clone(), repository: repository.clone(), writes };
    let mint = Action::Mint { client: client.connection.peer, host: &target.host, access: scope.access() };
    let record = Box::pin(async move {
        // The command may send on the repository's name, which the client chose.
        admitted.charge_upload(target, repository.as_deref().unwrap_or_default()).await?;
        let receipt = context.chain().append(Event::Control(&mint)).map_err(|_| Reason::RunEnded)?;
        account.quota.add_log(receipt.len);
        context.chain().commit(receipt).await.map_err(|_| Reason::LogUnavailable)
    });
    Order { scope, run_expires: run.spec.expires, share: &account.mints, record }
}

/// For a request whose last stop is outgate. TRACE is not echoed, since its fields may hold secrets.
fn not_forwarded(method: &str) -> Denial {
    const TEXT: &str = "outgate answered this request itself, since Max-Forwards was 0.\n";
    let status = if method == "OPTIONS" { 200 } else { 405 };
    Denial::from(Reason::RequestInvalid).with_reply(status, "text/plain", TEXT.into())
}
