//! One HTTP request that outgate reads: plain HTTP, `GET https://…`, or a request in an intercepted tunnel.

use super::connect::{IdleUpstream, Origin};
use super::identify::RequestContext;
use super::limits::Admitted;
use super::payload::{HTTP_PORT, Observed, Payload};
use super::record::Allowed;
use super::steps::{self, Request};
use crate::audit::record::Protocol;
use crate::audit::{Action, Event};
use crate::net::{Forwarding, Traffic};
use crate::policy::inspect::DEFAULT_STAND_IN;
use crate::policy::{Denial, Permit, Route};
use crate::proxy::Proxy;
use crate::proxy::conn::{InspectedRequest, Passage, Scrutiny};
use crate::proxy::inspect::{self, Asker, Order, Preview, Reply, Scope, Screened};
use crate::wire::http::{Destination, Headers, Invalid, RequestHead, Version};
use crate::wire::{Reason, Target};

pub struct HttpRequest<'a, B> {
    head: &'a mut RequestHead,
    body: B,
    /// Where the tunnel around it leads, if there is one.
    tunnel: Option<&'a Destination>,
    as_sent: Option<Box<InspectedRequest>>,
    screened: Option<Screened>,
    observed: Observed,
    reply: Reply,
}

impl<'a, B: Preview> HttpRequest<'a, B> {
    pub fn new(head: &'a mut RequestHead, body: B, tunnel: Option<&'a Destination>) -> Self {
        Self {
            head,
            body,
            tunnel,
            as_sent: None,
            screened: None,
            observed: Observed::default(),
            reply: Reply::default(),
        }
    }

    /// Judges the request, and leaves its head ready for the origin. Also gives its destination, if
    /// it has one, whichever way the decision goes.
    pub async fn open(
        mut self,
        request: Request<'_>,
        idle: Option<IdleUpstream>,
    ) -> (Option<Destination>, Result<Allowed, Denial>) {
        let proxy = &request.client.proxy;
        let meant = |url: Destination| Destination { target: proxy.behind_stand_in(url.target), ..url };
        let url = self.head.take_destination().map(|url| url.map(meant));
        let destination = self.tunnel.or(url.as_ref().ok().and_then(Option::as_ref)).cloned();
        self.observed.protocol = match &destination {
            Some(Destination { secure: true, .. }) => Some(Protocol::Https),
            _ => self.tunnel.map(|_| Protocol::Http),
        };
        let outcome =
            match self.validate(url, proxy).and(destination.as_ref().ok_or_else(|| Invalid::Form.into())) {
                Ok(destination) => match steps::run(request, destination, idle, &mut self).await {
                    Ok((allowed, ())) => Ok(Allowed { reply: self.reply, ..allowed }),
                    Err(denial) => {
                        self.reply.refund();
                        Err(denial)
                    }
                },
                Err(fault) => {
                    let target = destination.as_ref().map(|destination| &destination.target);
                    Err(steps::reject_observed(request, target, self.observed, fault).await)
                }
            };
        (destination, outcome)
    }

    /// Outside a tunnel, outgate writes Host itself. Inside one, Host and any URL must be the tunnel's.
    fn validate(&self, url: Result<Option<Destination>, Invalid>, proxy: &Proxy) -> Result<(), Denial> {
        let (url, _) = (url?, self.head.framing()?);
        let Some(Destination { target, .. }) = self.tunnel else { return Ok(()) };
        let offered = match url {
            Some(url) if url.target.host != target.host => Some(url.target.host),
            _ => self
                .head
                .named_host()
                .map(|host| proxy.behind_stand_in(Target { host, port: target.port }).host),
        };
        match offered {
            Some(host) if host == target.host => Ok(()),
            // HTTP/1.0 needs no Host, and the origin gets the tunnel's.
            None if self.head.version == Version::Http10 && !self.head.headers.contains("host") => Ok(()),
            offered => Err(Denial { offered, ..Reason::HostMismatch.into() }),
        }
    }
}

impl<B: Preview> Payload for HttpRequest<'_, B> {
    type Checked = ();

    async fn client_left(&mut self) {
        self.body.client_left().await
    }

    async fn screen(&mut self, admitted: &Admitted<'_>, permit: &Permit) -> Result<(), Denial> {
        if self.tunnel.is_none() && !self.head.take_hop() {
            return Err(not_forwarded(&self.head.method));
        }
        let has_body = self.head.framing()?.has_body();
        self.head.headers.remove_hop_by_hop(may_upgrade(&self.head.headers));
        let Some(inspection) = permit.inspection() else { return Ok(()) };
        self.observed.inspected = true;
        let as_sent = self.as_sent.insert(Box::new(InspectedRequest {
            by: inspection.clone(),
            head: self.head.clone(),
            has_body,
        }));
        let (context, host) = (admitted.context, &permit.target().host);
        let asker = Asker {
            run: context.run().id(),
            account: &context.account,
            limits: &admitted.environment.limits,
            host,
        };
        let screened = Box::pin(inspect::screen(
            inspection,
            &as_sent.request(),
            self.head,
            &mut self.body,
            &asker,
            &mut self.reply,
        ))
        .await?;
        self.observed.rule = Some(screened.rule.clone());
        self.screened = Some(screened);
        Ok(())
    }

    async fn add_credential(&mut self, admitted: &Admitted<'_>, route: &Route) -> Result<(), Denial> {
        let Some((inspection, screened)) = route.permit().inspection().zip(self.screened.as_ref()) else {
            return Ok(());
        };
        // A secret travels only over verified TLS.
        let mut headers = (self.observed.protocol == Some(Protocol::Https)).then_some(&mut self.head.headers);
        if let Some(token) = &screened.token
            && let Some(headers) = headers.take()
        {
            headers.set(&token.field, token.value.as_bytes());
            self.reply.hide(token.secret(), DEFAULT_STAND_IN);
            self.observed.brokered = true;
        }
        if let Some(credential) = &inspection.credential {
            let (order, brokers) = (order(admitted, route.permit(), screened), headers.is_some());
            Box::pin(admitted.context.snapshot.inspector.add_credential(
                credential,
                order,
                headers,
                &mut self.reply,
            ))
            .await?;
            self.observed.brokered |= brokers;
        }
        Ok(())
    }

    fn traffic(&self, _: &Permit) -> Traffic {
        let is_plain = self.observed.protocol != Some(Protocol::Https);
        let keeps_to_its_tunnel = self.tunnel.is_some_and(|tunnel| tunnel.target.port != HTTP_PORT);
        match is_plain {
            true if !keeps_to_its_tunnel && Forwarding::suits(self.head) => Traffic::Requests,
            false if !self.head.headers.upgrades() => Traffic::Https,
            _ => Traffic::Stream,
        }
    }

    /// The head has been validated, and is written afresh from what was judged.
    async fn check_first_bytes(
        &mut self,
        _: &Admitted<'_>,
        origin: &mut Origin,
    ) -> Result<(Passage, ()), Denial> {
        let scrutiny = self.as_sent.take().map_or(Scrutiny::FirstBytes, Scrutiny::InspectedRequest);
        Ok((Passage::new(origin.route(), scrutiny), ()))
    }

    fn observed(&self) -> Observed {
        self.observed.clone()
    }
}

/// What a credential command is asked for, should one have to run.
fn order<'a>(admitted: &'a Admitted<'_>, permit: &'a Permit, screened: &'a Screened) -> Order<'a> {
    let (context @ RequestContext { client, account, .. }, target) = (admitted.context, permit.target());
    let (run, run_expires) = (context.run().id(), context.run().spec.expires);
    let Screened { repository, writes, .. } = screened;
    let scope = Scope {
        run: run.clone(),
        host: target.host.clone(),
        repository: repository.clone(),
        writes: *writes,
    };
    let mint = Action::Mint { client: client.connection.peer, host: &target.host, access: scope.access() };
    let record = Box::pin(async move {
        // The command may send on the repository's name, which the client chose.
        admitted.charge_upload(target, repository.as_deref().unwrap_or_default()).await?;
        let receipt = context.chain().append(Event::Control(&mint)).map_err(|_| Reason::RunEnded)?;
        account.quota.add_log(receipt.len);
        context.chain().commit(receipt).await.map_err(|_| Reason::LogUnavailable)
    });
    Order { scope, run_expires, share: &account.mints, record }
}

/// For a request whose last stop is outgate. TRACE is not echoed, since its fields may hold secrets.
fn not_forwarded(method: &str) -> Denial {
    const TEXT: &str = "outgate answered this request itself, since Max-Forwards was 0.\n";
    let status = if method == "OPTIONS" { 200 } else { 405 };
    Denial::from(Reason::RequestInvalid).with_reply(status, "text/plain", TEXT.into())
}

/// After a change to HTTP/2 or TLS, the connection could ask for any host unseen. Such an offer is
/// dropped, not refused, since Java's client makes one unasked.
fn may_upgrade(headers: &Headers) -> bool {
    let carries_requests = |protocol: &[u8]| {
        let starts = |prefix: &str| {
            protocol.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        ["h2", "http", "tls"].into_iter().any(starts)
    };
    headers.upgrades() && !headers.list("upgrade").any(carries_requests)
}
